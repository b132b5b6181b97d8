"""What a lowering rule can learn of the program that it is part of, and the log of a callback's errors."""

import logging
from typing import Any


def is_for_export(context: Any) -> bool:
    return bool(context.module_context.lowering_parameters.for_export)


def device_count(context: Any) -> int:
    axes = context.module_context.axis_context
    return int(axes.mesh.size if hasattr(axes, "mesh") else getattr(axes, "num_devices", 1))


def platforms_of(context: Any) -> tuple[str, ...]:
    return tuple(context.platforms or context.module_context.platforms)


def is_partitioned(context: Any) -> bool:
    """Whether XLA may split this operation among devices, as it does not inside a `shard_map` over the whole mesh."""
    axes = context.module_context.axis_context
    if hasattr(axes, "manual_axes"):
        return set(axes.manual_axes) != set(axes.mesh.axis_names)
    return getattr(axes, "num_devices", None) != 1


def keep_out_of_log(cls: type[Exception]) -> None:
    """JAX logs the traceback of what a callback raises, and then raises it as well."""
    logging.getLogger("jax._src.callback").addFilter(lambda record: not isinstance((record.exc_info or [0, 0])[1], cls))
