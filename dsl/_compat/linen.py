"""Flax's Linen wraps each method, to keep the module in progress in a private stack and hand it each new layer."""

import functools
import sys
from collections.abc import Callable
from typing import Any


def is_building_module() -> bool:
    module = sys.modules.get("flax.linen.module")
    return module is not None and module._context.module_stack[-1] is not None


def is_method_wrapper(function: Any) -> bool:
    code = getattr(function, "__code__", None)
    return hasattr(function, "method_handler_wrapped") and code is not None and code.co_name == "wrapped_module_method"


def without_wrapper(member: Any) -> Any:
    """The property that Linen has wrapped, or any other member as it is."""
    is_wrapper = type(member).__module__ == "flax.linen.module" and type(member).__name__.endswith("DescriptorWrapper")
    return member.wrapped if is_wrapper else member


def as_method(function: Callable[..., Any], member: Any) -> Any:
    """Wrap a function again that was taken out of a module's `member`, along with its other decorators."""
    if hasattr(function, "method_handler_wrapped"):
        return function
    module, inner = sys.modules["flax.linen.module"], functools.wraps(function)(functools.partial(function))
    return module.wrap_method_once(module.compact(inner) if hasattr(member, "compact") else inner)


def is_of_linen(value: Any) -> bool:
    """A bound module counts its random draws."""
    return "flax.linen" in sys.modules and isinstance(value, sys.modules["flax.linen"].Module)
