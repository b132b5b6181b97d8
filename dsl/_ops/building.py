"""`dsl.tensor`: data becomes a tensor through its builder."""

import math
from collections.abc import Sequence
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np

from dsl._core.frames import boundary
from dsl._core.precision import WIDE, exactly, is_transformed, x64_enabled
from dsl._core.sizes import describe, is_size, show_shape
from dsl._ops.concatenation import concatenate
from dsl._ops.creation import Shape, read_shape
from dsl._ops.declare import is_traced_scalar
from dsl._ops.placing import placed
from dsl._ops.tensor import Tensor
from dsl._ops.variables import E, NumpyDType
from typeclasses import DTypeError, ShapeError, i32, string
from typeclasses._blocks import Block, Site, Unknown
from typeclasses._builder import add_instance, instance_for
from typeclasses._elements import ELEMENTS, dtype_name, element_of
from typeclasses._fitting import DEFAULTS, kind_of, storable
from typeclasses._instances import NUMPY
from typeclasses._nesting import Derived, build

_ORDINARY = frozenset(element.dtype for element in ELEMENTS)
_NUMBERS = _ORDINARY - {string.dtype}


@overload
def tensor(data: Tensor[E], dtype: None = None, shape: Shape | None = None) -> Tensor[E]: ...
@overload
def tensor(data: object, dtype: type[E], shape: Shape | None = None) -> Tensor[E]: ...
@overload
def tensor(data: object, dtype: NumpyDType | type | None = None, shape: Shape | None = None) -> Tensor[Any]: ...
@boundary
def tensor(data: object, dtype: Any = None, shape: Shape | None = None) -> Tensor[Any]:
    """Build a tensor from scalars, sequences, arrays and registered types, nested in any mix.

    Python floats give f32 and ints i32; arrays keep their dtype. With `dtype`, each value must fit it: floats
    may round, and nothing else may change. `shape` lays out flat data in row-major order, and may hold one -1.

    >>> tensor(range(6), dsl.u8, shape=(2, -1)).shape
    (2, 3)
    >>> tensor([[1, 2], [3, 300]], dsl.u8)
    Traceback (most recent call last):
    dsl.DTypeError: data[1][1] is 300, which does not fit u8
      = u8 holds 0 to 255: pass `dtype=dsl.i32`
    """
    if dtype is None and shape is None:
        array: Any = data
        instance = instance_for(type(data))
        if instance is _JAX and array.dtype in _ORDINARY and not array.weak_type:
            return Tensor(array)
        if instance is NUMPY and type(data) is np.ndarray and array.dtype in _NUMBERS and not is_transformed():
            with jax.enable_x64(True):
                return Tensor(placed(array, array.dtype))
    block = build(data, None if dtype is None else element_of(dtype).dtype)
    if shape is not None:
        block.shape = _lay_out(block, shape)
    if block.dtype == string.dtype:
        strings = np.concatenate(block.parts, axis=None).reshape(block.shape)
        strings.flags.writeable = False
        return Tensor(strings)
    parts = [part.value if isinstance(part, Unknown) else part for part in block.parts]
    if block.dtype in WIDE and not x64_enabled():
        return Tensor(exactly("tensor", lambda: _assemble(parts, block), parts, [block.dtype]))
    if len(parts) == 1 and isinstance(parts[0], np.ndarray):
        # A constant keeps its values in a trace, so that an index built there is still checked.
        with jax.ensure_compile_time_eval():
            return Tensor(_assemble(parts, block))
    return Tensor(_assemble(parts, block))


def _lay_out(block: Block, shape: Any) -> tuple[int, ...]:
    sizes = list(shape) if isinstance(shape, Sequence) and not isinstance(shape, str | bytes) else [shape]
    free = next((axis for axis, size in enumerate(sizes) if isinstance(size, int | np.integer) and size == -1), None)
    if free is not None:
        sizes[free] = 1
    laid = list(read_shape("tensor", sizes if is_size(shape) or isinstance(shape, tuple | list) else shape))
    count, known = math.prod(block.shape), math.prod(laid)
    fits = count == known if free is None else known != 0 and count % known == 0
    wanted = show_shape(-1 if axis == free else size for axis, size in enumerate(laid))
    if not fits:
        notes = ["to repeat one value, use `dsl.full`"] if not block.shape else []
        has = f"which has {known}" if free is None else f"whose other axes have {known}"
        raise ShapeError(f"tensor cannot lay out {count} elements as {wanted}, {has}", *notes, code="reshape")
    if free is not None:
        laid[free] = count // known
    if len(block.shape) > 1 and tuple(laid) != block.shape:
        raise ShapeError(
            f"tensor lays out flat data as {wanted}, but this data has the shape {show_shape(block.shape)}",
            "leave out `shape=`, then `.reshape` or `.transpose` the tensor",
            code="reshape",
        )
    return tuple(laid)


def _assemble(parts: list[Any], block: Block) -> Any:
    if len(parts) > 1:
        return concatenate([_on_device(part, block.dtype).ravel() for part in parts], 0).reshape(block.shape)
    (part,) = parts
    if isinstance(part, np.ndarray) and all(type(size) is int for size in block.shape):
        part = part.reshape(block.shape)
    array = _on_device(part, block.dtype)
    return array if array.shape == block.shape else array.reshape(block.shape)


def _on_device(part: Any, dtype: np.dtype[Any]) -> Any:
    if not isinstance(part, np.ndarray):
        array = part if isinstance(part, jax.Array) else jnp.asarray(part)
        return array if array.dtype == dtype and not array.weak_type else jax.lax.convert_element_type(array, dtype)
    try:
        return placed(part, dtype)
    except (TypeError, jax.errors.JaxRuntimeError) as error:
        if dtype in _ORDINARY:
            raise
        raise DTypeError(
            f"JAX cannot store {dtype_name(dtype)} here", "pass `dtype=dsl.f32`", code="element"
        ) from error


def _read_jax(array: Any, site: Site, wanted: object) -> Block:
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        raise DTypeError(
            f"{site} is a random key, {describe(array)}, which stays a JAX array",
            "pass it to `dsl.random` as it is, and annotate it with `PRNGKeyArray`",
            code="element",
        )
    dtype = storable(array.dtype, site)
    if is_traced_scalar(array):
        return Block((), DEFAULTS[kind_of(dtype)], [Unknown(array)], is_weak=True)
    return Block(array.shape, dtype, [Unknown(array) if isinstance(array, jax.core.Tracer) else array])


_JAX = Derived(_read_jax)
_INSTANCES: dict[type, Derived] = {
    jax.Array: _JAX,
    jax.core.Tracer: _JAX,
    Tensor: Derived(lambda x, site, wanted: x.array),
    type(jax.export.symbolic_shape("n")[0]): Derived(
        lambda size, site, wanted: Block((), i32.dtype, [Unknown(size)], is_weak=True)
    ),
}
for _class, _builder in _INSTANCES.items():
    add_instance(_class, _builder, built_in=True)
