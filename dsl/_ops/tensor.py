"""`Tensor`: an immutable array whose methods are operators."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, overload

import jax
import numpy as np
from typing_extensions import TypeVar

from dsl._core.frames import boundary
from dsl._core.sizes import is_symbolic
from dsl._core.spellings import no_attribute
from dsl._core.tensor import TensorBase, tensor_of
from dsl._ops.symbols import binary_method
from dsl._ops.variables import Axes, Axis, E, N, NumpyDType, R, Scalar
from typeclasses import Element, Inexact, Integral, Numeric, Real, bool_, c64, c128, f32, f64, i32, i64, u32, u64

Element_co = TypeVar("Element_co", bound=Element, covariant=True, default=Any)
# mypy checks the bound of a variable that is the whole of `self`, but not that of `X` in `self: Tensor[X]`.
NumericTensor = TypeVar("NumericTensor", bound="Tensor[Numeric]")
WideTensor = TypeVar("WideTensor", bound="Tensor[Inexact | i32 | i64 | u32 | u64]")
InexactTensor = TypeVar("InexactTensor", bound="Tensor[Inexact]")
RealTensor = TypeVar("RealTensor", bound="Tensor[Real]")
IntegralTensor = TypeVar("IntegralTensor", bound="Tensor[Integral]")
BitsTensor = TypeVar("BitsTensor", bound="Tensor[Integral | bool_]")
OrderedTensor = TypeVar("OrderedTensor", bound="Tensor[Real | bool_]")


class Tensor(TensorBase, Generic[Element_co]):
    """An immutable tensor. Build one with `dsl.tensor`."""

    __slots__ = ()
    __module__ = "dsl"
    __hash__: ClassVar[None] = None  # type: ignore[assignment]
    __array_priority__ = 1000  # so that `array + tensor` reaches `__radd__`, and is not computed by NumPy

    if not TYPE_CHECKING:

        def __class_getitem__(cls, dtype_set):
            return tensor_of(Tensor, dtype_set)

        def __getattr__(self, name):
            if name == "__jax_array__":
                host.refuse_jax(self)
            operators = (op.name for op in declare.OPERATORS if op.name in vars(sys.modules["dsl"]))
            raise no_attribute(self, "a tensor", name, operators)

    @property
    def size(self) -> int:
        """The number of elements."""
        return arguments.count(self.shape)

    @property
    @boundary
    def T(self) -> Tensor[Element_co]:
        """The tensor with its axes in reverse order."""
        return self.transpose()

    @property
    @boundary
    def mT(self) -> Tensor[Element_co]:
        """The tensor with its last two axes swapped."""
        return shaping.matrix_transpose(self)

    @property
    def device(self) -> Any:
        """The JAX device, or the sharding over several. None for strings, and while the tensor is being traced."""
        return devices.device_of(self)

    @boundary
    def to_device(self, device: Any, /, *, stream: None = None) -> Tensor[Element_co]:
        """The tensor on a JAX device, or under a sharding."""
        if stream is not None:
            raise ValueError("to_device takes no stream: JAX orders its own transfers")
        return devices.moved(self, device)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        from dsl import _array_api

        return _array_api.of_version(api_version)

    @boundary
    def astype(self, dtype: type[E] | NumpyDType) -> Tensor[E]:
        """Convert the elements, as `dsl.astype` does."""
        return shaping.astype(self, dtype)

    @boundary
    def reshape(self, shape: int | Sequence[int], *more: int) -> Tensor[Element_co]:
        """Lay the elements out in a new shape, in row-major order. One size may be -1."""
        return shaping.reshape(self, (shape, *more) if more else shape)  # type: ignore[arg-type]

    @boundary
    def transpose(self, axes: Sequence[int] | None = None) -> Tensor[Element_co]:
        """Put the axes in the given order, or in reverse order."""
        return shaping.permute_dims(self, tuple(reversed(range(self.ndim))) if axes is None else axes)

    @boundary
    def squash(self) -> Tensor[Element_co]:
        """Drop every axis of size 1. Where a size may happen to be 1, name the axes with `dsl.squeeze`."""
        return shaping.squeeze(self, [axis for axis, size in enumerate(self.shape) if size == 1])

    @boundary
    def broadcast(self, axis: Axis, times: int) -> Tensor[Element_co]:
        """Tile a whole axis: `[1, 2]` twice is `[1, 2, 1, 2]`."""
        return moving.tile_axis(self, axis, times)

    @boundary
    def pad(self: Tensor[E], value: Tensor[E] | Scalar | str | bytes, widths: Sequence[tuple[int, int]]) -> Tensor[E]:
        """Add `(before, after)` copies of `value` to each axis."""
        return moving.pad(self, widths, fill=value)

    @boundary
    def map(self, fn: Callable[[Any], Any]) -> Tensor[Any]:
        """Apply `fn` to each element. It is traced on a tensor with no axes; strings reach it one by one."""
        return mapping.map_elements(self, fn)

    @boundary
    def require_nonempty(self) -> Tensor[Element_co]:
        """The tensor itself, or a `ShapeError` if it has no elements."""
        return shaping.require_nonempty(self)

    @boundary
    def __getitem__(self, index: Any) -> Tensor[Element_co]:
        return indexing.read("indexing", self, selection.select("indexing", self, index))

    @boundary
    def get(self, index: Any) -> Any:
        """The element at `index`, as a Python scalar."""
        return indexing.get(self, index)

    @boundary
    def set(
        self: Tensor[E], index: Any, value: Tensor[E] | Scalar | str | bytes, *, mode: positions.Mode = None
    ) -> Tensor[E]:
        """A new tensor, with `value` in the elements that `index` selects. `mode` is as in `dsl.scatter`."""
        chosen = selection.select("set", self, index, positions.read_mode("set", mode))
        return indexing.write("set", self, chosen, value)

    @boundary
    def address(self, index: Any, base: int = 0, page_size: int = 1) -> Tensor[Any]:
        """A vector of `base + offset // page_size` for each selected element, where offsets count in row-major order.

        It is i32, or i64 if `base` or the tensor's size needs that.
        """
        return indexing.address(self, index, base, page_size)

    if not TYPE_CHECKING:  # so that static checkers refuse `x[i] = v` too

        @boundary
        def __setitem__(self, index, value):
            raise TypeError("a tensor is immutable: write `x = x.set(index, value)` for `x[index] = value`")

    @boundary
    def __len__(self) -> int:
        return indexing.length(self)

    @boundary
    def __iter__(self) -> Iterator[Tensor[Element_co]]:
        return indexing.rows(self)

    @boundary
    def __contains__(self, value: Any) -> bool:
        return bool(reductions.any(comparison.equal(self, value)))

    @boundary
    def item(self) -> Any:
        """The only element, as a Python scalar."""
        return host.item("item", self)

    @boundary
    def tolist(self, rank: int | None = None) -> Any:
        """The elements in nested lists. With `rank`, a tensor of another rank is a `ShapeError`."""
        return host.tolist(self, rank)

    @boundary
    def equals(self: Tensor[E], other: Tensor[E], tolerance: float = 0) -> bool:
        """Whether the shapes are the same and every `|a - b| <= tolerance`. NaN equals nothing."""
        return host.equals(self, other, tolerance)

    @boundary
    def fingerprint(self) -> str:
        """A SHA-256 of the dtype, the shape and the bits of the elements, the same in every process."""
        return host.fingerprint(self)

    @boundary
    def __bool__(self) -> bool:
        return host.truth(self)

    @boundary
    def __int__(self) -> int:
        return int(host.number(int, self))

    @boundary
    def __float__(self) -> float:
        return float(host.number(float, self))

    @boundary
    def __complex__(self) -> complex:
        return complex(host.number(complex, self))

    @boundary
    def __index__(self) -> int:
        return host.as_index(self)

    def __repr__(self) -> str:
        return display.show(self)

    def _repr_html_(self) -> str | None:
        return notebook.as_html(self)

    @boundary
    def __format__(self, spec: str) -> str:
        return format(host.item(f"the format {spec!r}", self), spec) if spec else repr(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return host.reduce(self)

    @boundary
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return host.to_numpy(self, dtype, copy)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        return host.call_numpy(function, args, kwargs)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
    ) -> Any:
        version = max_version if max_version and max_version[0] else None  # every 0.x has one layout; JAX refuses some
        return host.dlpack_source(self).__dlpack__(stream=stream, max_version=version, dl_device=dl_device, copy=copy)

    def __dlpack_device__(self) -> Any:
        return host.dlpack_source(self).__dlpack_device__()

    @overload
    def sum(self: WideTensor, axis: Axes = None, *, dtype: None = None, keepdims: bool = False) -> WideTensor: ...
    @overload
    def sum(self: NumericTensor, axis: Axes = None, *, dtype: type[N], keepdims: bool = False) -> Tensor[N]: ...
    @overload
    def sum(
        self: NumericTensor, axis: Axes = None, *, dtype: NumpyDType | None = None, keepdims: bool = False
    ) -> Tensor[Any]: ...
    @boundary
    def sum(self, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Any:
        """Add up along the given axes, or all of them. Integers of 8 and 16 bits give 32, unless `dtype` is given."""
        return totals.sum(self, axis, dtype=dtype, keepdims=keepdims)

    @boundary
    def mean(self: InexactTensor, axis: Axes = None, *, keepdims: bool = False) -> InexactTensor:
        """Average along the given axes, or all of them."""
        return reductions.mean(self, axis, keepdims=keepdims)  # type: ignore[return-value]

    @boundary
    def max(self: OrderedTensor, axis: Axes = None, *, keepdims: bool = False) -> OrderedTensor:
        """The largest element along the given axes, or all of them."""
        return reductions.max(self, axis, keepdims=keepdims)  # type: ignore[return-value]

    @boundary
    def min(self: OrderedTensor, axis: Axes = None, *, keepdims: bool = False) -> OrderedTensor:
        """The smallest element along the given axes, or all of them."""
        return reductions.min(self, axis, keepdims=keepdims)  # type: ignore[return-value]

    @boundary
    def all(self: Tensor[Numeric | bool_], axis: Axes = None, *, keepdims: bool = False) -> Tensor[bool_]:
        """Whether every element is true along the given axes, or all of them."""
        return reductions.all(self, axis, keepdims=keepdims)

    @boundary
    def any(self: Tensor[Numeric | bool_], axis: Axes = None, *, keepdims: bool = False) -> Tensor[bool_]:
        """Whether some element is true along the given axes, or all of them."""
        return reductions.any(self, axis, keepdims=keepdims)

    @boundary
    def argmax(self: OrderedTensor, axis: Axis | None = None, *, keepdims: bool = False) -> Tensor[i32]:
        """The position of the first largest element along an axis, or in row-major order."""
        return reductions.argmax(self, axis, keepdims=keepdims)

    if TYPE_CHECKING:  # the end of this file defines them

        def __neg__(self: NumericTensor) -> NumericTensor: ...
        def __pos__(self: NumericTensor) -> NumericTensor: ...
        @overload
        def __abs__(self: Tensor[R]) -> Tensor[R]: ...
        @overload
        def __abs__(self: Tensor[c64]) -> Tensor[f32]: ...
        @overload
        def __abs__(self: Tensor[c128]) -> Tensor[f64]: ...
        def __abs__(self: Tensor[Any]) -> Tensor[Any]: ...
        def __invert__(self: BitsTensor) -> BitsTensor: ...
        def __add__(self: NumericTensor, other: NumericTensor | Scalar) -> NumericTensor: ...
        def __radd__(self: NumericTensor, other: Scalar) -> NumericTensor: ...
        def __sub__(self: NumericTensor, other: NumericTensor | Scalar) -> NumericTensor: ...
        def __rsub__(self: NumericTensor, other: Scalar) -> NumericTensor: ...
        def __mul__(self: NumericTensor, other: NumericTensor | Scalar) -> NumericTensor: ...
        def __rmul__(self: NumericTensor, other: Scalar) -> NumericTensor: ...
        def __truediv__(self: InexactTensor, other: InexactTensor | Scalar) -> InexactTensor: ...
        def __rtruediv__(self: InexactTensor, other: Scalar) -> InexactTensor: ...
        def __floordiv__(self: RealTensor, other: RealTensor | Scalar) -> RealTensor: ...
        def __rfloordiv__(self: RealTensor, other: Scalar) -> RealTensor: ...
        def __mod__(self: RealTensor, other: RealTensor | Scalar) -> RealTensor: ...
        def __rmod__(self: RealTensor, other: Scalar) -> RealTensor: ...
        def __pow__(self: NumericTensor, other: NumericTensor | Scalar) -> NumericTensor: ...
        def __rpow__(self: NumericTensor, other: Scalar) -> NumericTensor: ...
        def __matmul__(self: NumericTensor, other: NumericTensor) -> NumericTensor: ...
        def __rmatmul__(self: NumericTensor, other: NumericTensor) -> NumericTensor: ...
        def __and__(self: BitsTensor, other: BitsTensor | Scalar) -> BitsTensor: ...
        def __rand__(self: BitsTensor, other: Scalar) -> BitsTensor: ...
        def __or__(self: BitsTensor, other: BitsTensor | Scalar) -> BitsTensor: ...
        def __ror__(self: BitsTensor, other: Scalar) -> BitsTensor: ...
        def __xor__(self: BitsTensor, other: BitsTensor | Scalar) -> BitsTensor: ...
        def __rxor__(self: BitsTensor, other: Scalar) -> BitsTensor: ...
        def __lshift__(self: IntegralTensor, other: IntegralTensor | Scalar) -> IntegralTensor: ...
        def __rlshift__(self: IntegralTensor, other: Scalar) -> IntegralTensor: ...
        def __rshift__(self: IntegralTensor, other: IntegralTensor | Scalar) -> IntegralTensor: ...
        def __rrshift__(self: IntegralTensor, other: Scalar) -> IntegralTensor: ...
        def __lt__(self: OrderedTensor, other: OrderedTensor | Scalar) -> Tensor[bool_]: ...
        def __le__(self: OrderedTensor, other: OrderedTensor | Scalar) -> Tensor[bool_]: ...
        def __gt__(self: OrderedTensor, other: OrderedTensor | Scalar) -> Tensor[bool_]: ...
        def __ge__(self: OrderedTensor, other: OrderedTensor | Scalar) -> Tensor[bool_]: ...

    @boundary
    def __eq__(self, other: Any) -> Tensor[bool_]:  # type: ignore[override]
        return comparison.equal(self, other) if _is_comparable(other) else NotImplemented

    @boundary
    def __ne__(self, other: Any) -> Tensor[bool_]:  # type: ignore[override]
        return comparison.not_equal(self, other) if _is_comparable(other) else NotImplemented


def _is_comparable(other: object) -> bool:
    """Whether `==` is about elements. To None, or any other object that is not data, a tensor is simply unequal."""
    return isinstance(other, Tensor | int | float | complex | np.generic | np.ndarray | jax.Array | Sequence) or (
        is_symbolic(other)
    )


jax.tree_util.register_dataclass(Tensor, data_fields=["array"], meta_fields=[])

# The one import cycle: methods call operators, and operators' signatures need `Tensor`.
from dsl._ops import declare, devices, display, host, mapping, notebook  # noqa: E402
from dsl._ops.layout import arguments, indexing, moving, positions, raw, selection, shaping  # noqa: E402
from dsl._ops.math import arithmetic, comparison, logic, products, reductions, totals  # noqa: E402


def _define_symbols() -> None:
    unary: dict[str, Any] = {
        "neg": arithmetic.negative,
        "pos": arithmetic.positive,
        "abs": arithmetic.abs,
        "invert": logic.bitwise_invert,
    }
    orderings: dict[tuple[str, str], Any] = {
        ("lt", "gt"): comparison.less,
        ("le", "ge"): comparison.less_equal,
        ("gt", "lt"): comparison.greater,
        ("ge", "le"): comparison.greater_equal,
    }
    two_sided: dict[str, Any] = {
        "add": arithmetic.add,
        "sub": arithmetic.subtract,
        "mul": arithmetic.multiply,
        "truediv": arithmetic.divide,
        "floordiv": arithmetic.floor_divide,
        "mod": arithmetic.remainder,
        "pow": arithmetic.pow,
        "matmul": products.matmul,
        "and": logic.bitwise_and,
        "or": logic.bitwise_or,
        "xor": logic.bitwise_xor,
        "lshift": logic.bitwise_left_shift,
        "rshift": logic.bitwise_right_shift,
    }
    for name, operator in unary.items():
        setattr(Tensor, f"__{name}__", operator)
    for (name, mirrored), operator in orderings.items():
        setattr(Tensor, f"__{name}__", binary_method(operator, f"__{mirrored}__"))
    for name, operator in two_sided.items():
        setattr(Tensor, f"__{name}__", binary_method(operator, f"__r{name}__"))
        setattr(Tensor, f"__r{name}__", binary_method(operator, f"__{name}__", is_reflected=True))


_define_symbols()
raw.let_tensors_index_keys()
