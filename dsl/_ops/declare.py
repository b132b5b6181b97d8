"""`@operator`: the signature gives the dtype sets; the body holds the preconditions and the kernel."""

import dataclasses
import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jaxtyping import AbstractArray

from dsl._compat.fusions import guard_fusions
from dsl._core.mistakes import explain_malformed, is_malformed, raw_array_repair
from dsl._core.precision import WIDE, exactly
from dsl._core.sizes import describe, is_symbolic
from dsl._core.tensor import TensorBase, dtype_set_of
from dsl._ops.dispatch import checked_call
from dsl._ops.keys import is_key
from dsl._ops.strings import move_strings
from dsl._ops.tensor import Tensor
from typeclasses import DTypeError, Element, bool_, f32, i32, string
from typeclasses._elements import dtype_name, element_of
from typeclasses._sets import admits, members, set_name

P = ParamSpec("P")
Result = TypeVar("Result")


@dataclasses.dataclass
class Slot:
    """A parameter that carries a dtype: a tensor, a sequence of tensors, or `dtype: type[E]`."""

    name: str
    position: int | None
    default: Any
    dtype_set: Any
    is_dtype: bool
    is_variadic: bool
    takes_sequence: bool
    takes_other: bool
    """Whether the annotation admits more than tensors and None, such as scalars, which the body reads."""
    takes_none: bool
    accepted: set[np.dtype[Any]] = dataclasses.field(default_factory=set)
    """Beartype's verdicts so far."""

    def value(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.is_variadic:
            return args[self.position :]
        if self.position is not None and self.position < len(args):
            return args[self.position]
        return kwargs.get(self.name, self.default)


class Declaration:
    """What the run-time checks, the reference page and the property tests know of an operator."""

    def __init__(self, kernel: Callable[..., Any]) -> None:
        self.kernel = kernel
        self.name = kernel.__name__
        self.is_built_in = kernel.__module__.startswith(("dsl._ops.", "dsl.random"))

    def ignores_values(self, dtype: np.dtype[Any]) -> bool:
        """Whether the kernel checks only types. Others also check indices, labels or divisors when they are known."""
        reads = dtype.kind in "iu" and getattr(self.kernel, "reads_integers", False)
        return self.kernel.__module__.startswith("dsl._ops.math.") and not reads

    @functools.cached_property
    def hints(self) -> dict[str, Any]:
        return typing.get_type_hints(self.kernel)

    @functools.cached_property
    def slots(self) -> tuple[Slot, ...]:
        parameters = enumerate(inspect.signature(self.kernel).parameters.values())
        slots = (_read_slot(position, p, self.hints.get(p.name)) for position, p in parameters)
        return tuple(slot for slot in slots if slot is not None)

    def operands(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[tuple[Slot, str, Any]]:
        """Each tensor or dtype among the arguments, with its slot and its name."""
        for slot in self.slots:
            value = slot.value(args, kwargs)
            if value is inspect.Parameter.empty or (value is None and slot.takes_none):
                continue  # Python reports a missing argument when the kernel is called
            if slot.is_dtype or (isinstance(value, TensorBase) and not slot.takes_sequence):
                yield slot, slot.name, value
            elif slot.takes_sequence and isinstance(value, Sequence):
                for index, item in enumerate(value):
                    if not isinstance(item, TensorBase):
                        raise self._not_a_tensor(f"{slot.name}[{index}]", item, "a tensor")
                    yield slot, f"{slot.name}[{index}]", item
            elif not slot.takes_other or value is None or _is_raw_array(value):
                wanted = "a list of tensors" if slot.takes_sequence else "a tensor"
                raise self._not_a_tensor(slot.name, value, wanted)

    def check(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> set[np.dtype[Any]]:
        """Enforce the dtype sets, and return the dtypes that the call involves."""
        dtypes = set()
        bound: dict[Any, tuple[str, Any, np.dtype[Any]]] = {}
        for slot, name, value in self.operands(args, kwargs):
            if is_malformed(value):
                content, notes = explain_malformed(value)
                summary = f"{self.name} got a Tensor for {name} that holds {content}, not an array"
                raise DTypeError(summary, *notes, code="not-a-tensor")
            dtype = element_of(value).dtype if slot.is_dtype else value.dtype
            if dtype not in slot.accepted:
                if not admits(slot.dtype_set, dtype):
                    raise self._outside_set(slot, name, value, self.operands(args, kwargs))
                slot.accepted.add(dtype)
            if isinstance(slot.dtype_set, TypeVar):
                first_name, first, first_dtype = bound.setdefault(slot.dtype_set, (name, value, dtype))
                if first_dtype != dtype:
                    raise mixed_dtypes(self.name, first_name, first, name, value)
            dtypes.add(dtype)
        return dtypes

    def run_checked(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        guard_fusions()
        if (on_keys := getattr(self.kernel, "on_keys", None)) and any(map(is_key, args)):
            return on_keys(*args, **kwargs)
        dtypes = self.check(args, kwargs)
        if string.dtype in dtypes and self.is_built_in:
            compute = functools.partial(move_strings, self, args, kwargs)
        else:
            compute = functools.partial(self.kernel, *args, **kwargs)
        return exactly(self.name, compute, (args, [*kwargs.values()]), dtypes)

    def is_routine(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether a call that passed its checks vouches for all calls with the same classes and dtypes."""
        for slot in self.slots:
            value = slot.value(args, kwargs)
            if type(value) is Tensor and not slot.is_dtype:
                if value.dtype in _SPECIAL:
                    return False
            elif value is not None and (slot.is_dtype or type(value) not in (bool, int, float)):
                return False
        return True

    def _not_a_tensor(self, name: str, value: Any, wanted: str) -> DTypeError:
        if _is_raw_array(value):
            found = f"a raw {'NumPy' if isinstance(value, np.ndarray) else 'JAX'} array {describe(value)}"
        else:
            found = f"one tensor, {describe(value)}" if isinstance(value, TensorBase) else describe(value)
        repair = raw_array_repair() if _is_raw_array(value) else "wrap it in `dsl.tensor(...)`"
        if wanted.startswith("a list"):
            repair = "pass a list"
        elif is_key(value):
            repair = "keys are not tensors: write `keys[index]`, `dsl.where(mask, a, b)` or `dsl.tree.stack([a, b])`"
        return DTypeError(f"{self.name} needs {wanted} for {name}, but got {found}", repair, code="not-a-tensor")

    def _outside_set(self, slot: Slot, name: str, value: Any, operands: Iterable[tuple[Slot, str, Any]]) -> DTypeError:
        allowed = members(slot.dtype_set)
        shared = isinstance(slot.dtype_set, TypeVar)
        peers = [
            element_of(x.dtype) for s, _, x in operands if shared and s.dtype_set is slot.dtype_set and not s.is_dtype
        ]
        target = next(element for element in (*peers, f32, i32, *allowed) if element in allowed)
        if slot.is_dtype:
            found, notes = dtype_name(value), [f"pass `{name}=dsl.{target.__name__}`"]
        elif value.dtype == string.dtype:
            found, notes = describe(value), ["turn the strings into numbers first, as in `x.map(float)`"]
        elif value.dtype.kind == "c" and target is not bool_:
            found, notes = describe(value), ["take `dsl.real(x)` or `abs(x)` first"]
        elif target is bool_:
            found, notes = describe(value), ["make a mask by comparing, as in `x != 0`"]
        else:
            found, notes = describe(value), [f"convert it with `.astype(dsl.{target.__name__})`"]
        if not slot.is_dtype and target not in peers:
            notes += [note for refused, note in getattr(self.kernel, "repairs", ()) if admits(refused, value.dtype)]
        return DTypeError(
            f"{self.name} needs {name} to be {set_name(slot.dtype_set)}, but it is {found}", *notes, code="dtype-set"
        )


_SPECIAL = WIDE | {string.dtype}

OPERATORS: list[Declaration] = []
"""The language's own operators."""


def operator(kernel: Callable[P, Result]) -> Callable[P, Result]:
    """Declare an operator: a function from tensors to tensors whose body calls JAX.

    The dtype sets in its annotations are enforced on each call, parameters that share a `TypeVar` must
    share a dtype, and 64-bit operands keep their bits. Write preconditions as `if` statements that raise
    `ShapeError`; the checker proves them for the caller, and finds result shapes by tracing the body.
    """
    declaration = Declaration(kernel)
    if declaration.is_built_in:
        OPERATORS.append(declaration)

    return functools.wraps(kernel)(checked_call(declaration))


def compiled(function: Callable[..., Any], *static: str) -> Callable[..., Any]:
    """A JAX function whose eager calls skip its handling of arguments. A trace sees the function itself."""
    return jax.jit(function, static_argnames=static, inline=True)


def repair(refused: Any, note: str) -> Callable[[Callable[P, Result]], Callable[P, Result]]:
    """Below `@operator`: add a note to the error for operands in the dtype set `refused`."""

    def attach(kernel: Callable[P, Result]) -> Callable[P, Result]:
        vars(kernel).setdefault("repairs", []).append((refused, note))
        return kernel

    return attach


def reads_integers(kernel: Callable[P, Result]) -> Callable[P, Result]:
    """Below `@operator`: the body checks the values of known integers, so an eager call on them may not skip it."""
    vars(kernel)["reads_integers"] = True
    return kernel


def mixed_dtypes(name: str, first_name: str, first: Any, second_name: str, second: Any) -> DTypeError:
    a, b = (element_of(getattr(value, "dtype", value)) for value in (first, second))
    # Suggest the conversion that loses least.
    narrow, target = (first_name, b) if _capacity(a) < _capacity(b) else (second_name, a)
    return DTypeError(
        f"{name} needs one dtype, but {first_name} is {describe(first)} and {second_name} is {describe(second)}",
        f"nothing is promoted implicitly: convert {narrow} with `.astype(dsl.{target.__name__})`",
        code="dtype-mismatch",
    )


def _capacity(element: type[Element]) -> tuple[int, int]:
    return {"b": 0, "u": 1, "i": 1, "c": 3}.get(element.dtype.kind, 2), element.dtype.itemsize


def is_traced_scalar(value: Any) -> bool:
    """Whether a value is a Python scalar that JAX is tracing: a `float` argument under jit, or `d ** -0.5`."""
    return isinstance(value, jax.core.Tracer) and value.shape == () and bool(jax.typeof(value).weak_type)


def _is_raw_array(value: Any) -> bool:
    return not is_symbolic(value) and isinstance(value, np.ndarray | jax.Array) and not is_traced_scalar(value)


def _read_slot(position: int, parameter: inspect.Parameter, hint: Any) -> Slot | None:
    options = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)
    for option in options:
        origin, (inner, *_) = typing.get_origin(option), typing.get_args(option) or (option,)
        is_dtype = origin is type and inner is not np.generic
        is_list = origin in (Sequence, list) or (origin is tuple and ... in typing.get_args(option))
        is_tensor = (origin is None or is_list) and isinstance(inner, type) and issubclass(inner, TensorBase)
        if isinstance(inner, type) and issubclass(inner, AbstractArray):
            raise TypeError(
                f"an operator's annotations give dtype sets only, but that of {parameter.name} has a shape\n"
                "  = write `Tensor[T]`, and an `if` that raises `ShapeError`; or declare shapes with `@dsl.typed`"
            )
        if is_dtype or is_tensor:
            is_variadic = parameter.kind is parameter.VAR_POSITIONAL
            return Slot(
                name=parameter.name,
                position=None if parameter.kind is parameter.KEYWORD_ONLY else position,
                default=parameter.default,
                dtype_set=inner if is_dtype else dtype_set_of(inner),
                is_dtype=is_dtype,
                is_variadic=is_variadic,
                takes_sequence=is_variadic or (is_tensor and origin is not None),
                takes_other=not is_dtype and any(other not in (option, types.NoneType) for other in options),
                takes_none=types.NoneType in options,
            )
    return None
