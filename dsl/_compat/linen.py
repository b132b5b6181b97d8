"""Flax's Linen keeps the module in progress in a private stack, and hands each new layer to it."""

import sys
from typing import Any


def is_building_module() -> bool:
    module = sys.modules.get("flax.linen.module")
    return module is not None and module._context.module_stack[-1] is not None


def is_of_linen(value: Any) -> bool:
    """A bound module counts its random draws."""
    return "flax.linen" in sys.modules and isinstance(value, sys.modules["flax.linen"].Module)
