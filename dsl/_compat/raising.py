"""Why JAX raised, where it has no class of error to say so: told by what the frames that raised it hold."""

import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any

import jax
import jax.numpy as jnp

from dsl._compat.bytecode import kind_at
from dsl._compat.frames import Owner, owner_of, traceback_entries

_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.UnexpectedTracerError,
)
_DEVICES = (jax.sharding.Mesh, jax.sharding.AbstractMesh, jax.sharding.PartitionSpec, jax.Device)
_TREE_FILE = inspect.getfile(jax.tree_util.tree_map)


def needs_values(exception: BaseException) -> bool:
    """Whether the same call could run on real arrays, as `jnp.zeros(counts.max())` or `x[: counts[0]]` does."""
    if any(isinstance(error, _NEEDS_VALUES) for error in (exception, exception.__cause__, exception.__context__)):
        return True
    if isinstance(exception, AttributeError):
        return isinstance(exception.obj, jax.core.Tracer) and hasattr(jax.Array, exception.name or "")
    frames = _jax_frames(exception)
    if isinstance(exception, IndexError):
        slices = (value for frame in frames for value in _held(frame) if isinstance(value, slice))
        return any(isinstance(end, jax.core.Tracer) for cut in slices for end in (cut.start, cut.stop, cut.step))
    if not frames or not isinstance(exception, TypeError | ValueError):
        return False
    # A static argument is hashed in C, so the frame that passes it has no `raise`.
    is_raised = kind_at(frames[-1].f_code, frames[-1].f_lasti) == "raise"
    return (isinstance(exception, TypeError) or not is_raised) and any(map(_is_traced_size, _held(frames[-1])))


def is_about_devices(exception: BaseException) -> bool:
    """Whether the call may run with other devices, or inside a mesh."""
    return any(isinstance(value, _DEVICES) for frame in _jax_frames(exception)[-1:] for value in _held(frame))


def is_about_trees(exception: BaseException) -> bool:
    """Whether two pytrees that must have one structure do not."""
    for frame in _jax_frames(exception)[-1:]:
        held = (getattr(value, "tree", value) if _is_flat_tree(value) else value for value in _held(frame))
        trees = [value for value in held if isinstance(value, jax.tree_util.PyTreeDef)]
        return frame.f_code.co_filename == _TREE_FILE or any(tree != trees[0] for tree in trees)
    return False


def _jax_frames(exception: BaseException) -> list[FrameType]:
    """Those below the last of anyone else's."""
    frames: list[FrameType] = []
    for entry in traceback_entries(exception):
        owner = owner_of(entry.tb_frame.f_code.co_filename)
        frames = [*frames, entry.tb_frame] if owner is Owner.JAX else frames if owner is Owner.PYTHON else []
    return frames


def _held(frame: FrameType) -> Iterator[Any]:
    for value in frame.f_locals.values():
        yield from value if type(value) in (tuple, list) else (value,)


def _is_flat_tree(value: Any) -> bool:
    """JAX's private pair of leaves and structure."""
    return hasattr(type(value), "unflatten")


def _is_traced_size(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer) and value.ndim <= 1 and jnp.issubdtype(value.dtype, jnp.integer)
