"""Choosing the shape and the dtype of each array in a case."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from dsl._checker.case import Build, CannotBuild, Case, Extent, Guess, Inputs
from dsl._compat.symbolic import active_path
from dsl._ops import Tensor
from dsl._signatures.namespace import DTypeVariable, Namespace
from dsl._signatures.shapes import Axis
from dsl._signatures.types import ArrayType, Type, parts
from dsl._sizes.expressions import Expr, evaluate, holds, names_in
from typeclasses import bool_, c64, f32, i32, string, u32
from typeclasses._elements import ELEMENTS, dtype_name
from typeclasses._sets import members

Option = TypeVar("Option")

NO_DEFAULT: Any = inspect.Parameter.empty
LENGTH = "length of every list"
FREE_RANK = "rank of ..."
ON_THE_HOST = "NumPy"
"""The choice of an array that has data at concrete sizes."""
_USUAL = (f32, i32, u32, c64, bool_)
_MOST_WRITABLE = 2**22


class ArrayPlanner:
    def __init__(self, picks: tuple[int, ...], ranks: Sequence[int]) -> None:
        """`picks` has the option to take at each choice in turn. Past its end, the first is taken."""
        self.case = Case()
        self.counts: list[int] = []
        self._picks = picks
        self._ranks = ranks
        self.picked: dict[str, int] = {}
        self._preset: dict[str, int] = {}
        self._group: str | None = None
        self._is_plain_jax = False
        self._variadics: dict[str, list[Expr]] = {}
        self._variables: dict[str, Any] = {}
        """What each `*name` and each dtype variable was taken for."""
        self._callables: list[tuple[str, list[Expr]]] = []
        """The path of each callable, and the dimensions of its arguments."""

    def choose(self, label: str, options: Sequence[Option], show: Callable[[Option], str], minor: bool) -> Option:
        if label not in self.picked:
            position = len(self.counts)
            pick = self._picks[position] if position < len(self._picks) else self._preset.get(label, 0)
            self.picked[label] = min(pick, len(options) - 1)
            self.counts.append(len(options))
            self.case.choices.taken[label] = show(options[self.picked[label]])
            if self.picked[label]:
                self.case.choices.unusual[label] = self.case.choices.taken[label]
            if minor:
                self.case.choices.minor.add(label)
        return options[min(self.picked[label], len(options) - 1)]

    def choose_alone(self, label: str, options: Mapping[str, Option], advice: str) -> Option:
        """A choice whose other options most code was never meant for. A failure with one is no fault."""
        self.case.choices.alone.add(label)
        name = self.choose(label, list(options), str, minor=True)
        if label in self.case.choices.unusual:
            self.case.guesses.append(Guess(advice, is_gap=False))
        return options[name]

    def choose_guess(self, label: str, options: Sequence[Option], show: Callable[[Option], str]) -> Option:
        """A choice whose later options are tried only if the earlier ones do not fit."""
        self.case.choices.fallbacks.add(label)
        return self.choose(label, options, show, minor=False)

    def takes_int_for(self, path: str) -> bool:
        """An int is admitted for a `float`, and leaves an integer array's dtype as it is."""
        advice = f"`{path}` may be given an int; write `{path} * 1.0` to have a float"
        return self.choose_alone("kind of every float", {"float": False, "int": True}, advice)

    def _extent(self, name: str, shared: Extent) -> int:
        """Extents share one choice, or their number would multiply the cases. Later cases set each apart in turn."""
        value = self.case.choices.apart.get(name, shared.value)
        others = tuple(other for other in shared.others if other != value)
        self.case.choices.extents[name] = shared._replace(value=value, others=others)
        return value

    def _plan_array(self, type_: ArrayType, path: str, names: Namespace) -> Build:
        if type_.kind == "numpy":
            self.case.choices.taken[f"kind of {path}"] = ON_THE_HOST
            self.case.gaps.append(f"`{path}` is a NumPy array, which was tried at a few sizes; annotate a JAX array")
            return on_the_host(self._plan_array(dataclasses.replace(type_, kind="jax"), path, names))
        if not type_.has_shape:
            example = f'Float[{"Tensor" if type_.kind == "tensor" else "Array"}, "n d"]'
            advice = f"`{path}` has no shape; annotate it as in `{example}`"
            self.case.guesses.append(Guess(advice, is_gap=False, knows_dtypes=type_.dtype_set is not Any))
        shape: tuple[Expr, ...] = ()
        for index, axis in enumerate(axes := names.resolve_axes(type_.axes)):
            sizes = self._plan_axis(axis, f"{path}.shape[{index}]", path)
            shape += tuple(sizes)
            # In existing code `_` and `...` mostly mean "whatever fits", and are no promise for all sizes.
            if axis.size is None and (self._is_plain_jax or not type_.has_shape):
                is_batch = axis.variadic and len(axes) > 1
                self.case.loose.unnamed |= dict.fromkeys(map(str, sizes), path if is_batch else None)
                self.case.loose.has_free_rank |= axis.variadic and not is_batch
        self.case.arrays.append((shape, self._plan_dtype(type_, path, names)))
        index, wrap = len(self.case.arrays) - 1, Tensor if type_.kind == "tensor" else lambda array: array
        return lambda inputs: wrap(inputs.arrays[index])

    def _plan_axis(self, axis: Axis, anonymous: str, path: str) -> list[Expr]:
        sizes: list[Expr] = [anonymous if axis.size is None else axis.size]
        if axis.variadic:
            sizes = self._plan_variadic(axis, path)
        for size in sizes:
            self.case.declare(size)
            self.case.facts.append((">=", size, 0))
        if axis.broadcasts and sizes and self.choose(f"{axis} of {path}", ("full", "1"), str, minor=False) == "1":
            return [1] * len(sizes)
        if axis.broadcasts and len(sizes) > 1:
            choice = Extent(f"rank of {axis.size}", path, -1, tuple(range(len(sizes))))
            stretched = self._extent(f"axis of size 1 in {axis} of {path}", choice)
            return [1 if index == stretched else size for index, size in enumerate(sizes)]
        return sizes

    def _plan_variadic(self, axis: Axis, path: str) -> list[Expr]:
        family = f"rank of {axis.size or '...'}"
        rank = self.choose(family, self._ranks, str, minor=True)
        if axis.size is None:
            rank = self._extent(f"rank of ... in {path}", Extent(family, path, rank, tuple(self._ranks)))
            return [f"{path}...[{index}]" for index in range(rank)]
        lower = tuple(range(rank)) if axis.broadcasts else ()  # broadcasting adds axes in front
        kept = self._extent(f"rank of {axis} in {path}", Extent(family, path, rank, lower))
        sizes: list[Expr] = [f"{str(axis.size).replace('*', '')}[{index}]" for index in range(rank - kept, rank)]
        self._variadics[str(axis.size)] = max(sizes, self._variadics.get(str(axis.size), []), key=len)
        return sizes

    def _plan_dtype_argument(self, path: str, default: Any, result: Type) -> Build:
        """Like `Float`, a dtype is taken at its usual member: the default, or else one that the result can have."""
        arrays = [part for part in parts(result) if isinstance(part, ArrayType) and part.category_dtypes]
        fitting = (element.dtype for element in _USUAL if any(array.in_category(element.dtype) for array in arrays))
        dtype = default if isinstance(default, str | type | np.dtype) and default is not NO_DEFAULT else None
        if dtype is None and (dtype := next(fitting, None)) is None:
            dtype = f32.dtype
            self.case.guesses.append(Guess(f"`{path}` was taken for f32; give it a default", is_gap=False))
        self.case.choices.taken[path] = dtype_name(np.dtype(dtype))
        return lambda inputs: dtype

    def _plan_dtype(self, type_: ArrayType, path: str, names: Namespace) -> Any:
        self.case.dtypes.add(dtype := self._choose_dtype(type_, path, names))
        if isinstance(variable := names.resolve_dtype(type_), DTypeVariable):
            self._variables[variable.name] = dtype
        return dtype

    def _choose_dtype(self, type_: ArrayType, path: str, names: Namespace) -> Any:
        dtype_set = names.resolve_dtype(type_)
        variable = dtype_set if isinstance(dtype_set, DTypeVariable) else None
        listed = ELEMENTS if dtype_set is Any else members(variable.variable if variable else dtype_set)
        allowed = [element for element in listed if type_.in_category(element.dtype) and element is not string]
        allowed.sort(key=lambda element: (*_USUAL, element).index(element))
        if not allowed:
            if type_.is_key:
                return jax.eval_shape(jax.random.key, 0).dtype
            if dtype_set is Any and hasattr(jnp, str((type_.category_dtypes or [""])[0])):
                return np.dtype(getattr(jnp, str((type_.category_dtypes or [""])[0])))
            cause = "which cannot be traced" if string in listed else f"and no such dtype is {type_.category}"
            raise CannotBuild(f"`{path}` is {type_}, {cause}")
        if not variable.is_private if variable else dtype_set is not Any and allowed[1:]:
            label = variable.name if variable else f"dtype of {self._group or path}"
            self.case.choices.of_dtypes.add(label)
            return self.choose(label, allowed, dtype_name, minor=True).dtype
        if allowed[1:]:
            label = variable.variable.__name__ if variable else type_.category
            self.case.choices.taken.setdefault(label, dtype_name(allowed[0]))
        return allowed[0].dtype


def as_weak_int(number: Any) -> Any:
    """Only an unknown number changes its type. An operator could refuse a known int, such as a rate of 2."""
    return jax.lax.full_like(jnp.asarray(1), number) if isinstance(number, jax.core.Tracer) else number


def on_the_host(build: Build) -> Build:
    """At concrete sizes, a NumPy array: of zeros if it could be indices, else of ones. None can have symbolic sizes."""

    def build_on_host(inputs: Inputs) -> Any:
        array = build(inputs)
        if active_path() is not None or not isinstance(array.dtype, np.dtype):
            return array
        if inputs.alternates and array.size <= _MOST_WRITABLE:
            return np.resize(np.array([1, 0] if array.dtype.kind in "iu" else [0, 2], array.dtype), array.shape)
        element = np.full((), array.dtype.kind not in "iu", array.dtype)
        whole = np.broadcast_to(element, array.shape)  # it takes no memory, but cannot be written to
        return whole.copy() if whole.size <= _MOST_WRITABLE else whole

    return build_on_host


def size_of(size: Expr) -> Build:
    return lambda inputs: evaluate(size, inputs.sizes)


def admitted_empty(condition: Expr) -> list[str]:
    """The names that a condition lets be 0 in so many words. `n % 2 == 0` and `n <= 4` do not."""
    match condition:
        case ("or" | "and", left, right):
            return admitted_empty(left) + admitted_empty(right)
        case (">=" | ">" | "==", str(name), bound) | ("<=" | "<" | "==", bound, str(name)) if not names_in(bound):
            return [name] if holds(condition, {name: 0}) else []
    return []
