"""The one case of a signature that is exported. Where the checker tries every choice, here the caller makes it."""

import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from dsl._checker.case import Build, CannotBuild, Case
from dsl._checker.plan.signatures import RANKS, Planner
from dsl._core.records import is_record_class
from dsl._core.sizes import is_size
from dsl._signatures.binding import Binder
from dsl._signatures.namespace import DTypeVariable, Namespace
from dsl._signatures.reading import Declared, holds_arrays
from dsl._signatures.shapes import Axis
from dsl._signatures.signature import Signature, argument_error
from dsl._signatures.types import (
    NONE,
    ArrayType,
    CallableType,
    CollectionType,
    ElementType,
    LikeType,
    RecordType,
    ScalarType,
    Type,
    UnionType,
    show_type,
)
from dsl._sizes.expressions import Expr
from typeclasses import DTypeError, ShapeError, string
from typeclasses._elements import dtype_name, element_of
from typeclasses._sets import admits

Option = TypeVar("Option")

_MISSING: Any = inspect.Parameter.empty


class Choices:
    """One keyword of `export`. A key is a name, or the last parts of many: `heads` serves `blocks[3].heads`."""

    def __init__(self, keyword: str, given: Mapping[Any, Any] | None) -> None:
        if not isinstance(given, Mapping | None):
            raise TypeError(f"`{keyword}` must be a dict from names to values, but it is {given!r}")
        self.keyword = keyword
        self._given = {str(getattr(key, "__name__", key)).replace("*", ""): v for key, v in (given or {}).items()}
        self._asked: dict[str, None] = {}
        self._used: set[str] = set()

    def get(self, name: str, form: str = "{}") -> Any:
        parts = name.replace("*", "").strip("{}").split(".") if not name.endswith("...") else [name]
        keys = [form.format(".".join(parts[start:])) for start in range(len(parts))]
        self._asked[keys[-1]] = None
        keys = [key for key in keys if key in self._given]
        self._used.update(keys)
        return self._given[keys[0]] if keys else _MISSING

    def refuse_unused(self, function: str) -> None:
        for key in self._given.keys() - self._used:
            raise TypeError(
                f"`{self.keyword}` names `{key}`, which {function} does not have\n"
                f"  = it can name {', '.join(self._asked) or 'nothing'}"
            )


def plan_inputs(
    signature: Signature, bound: Mapping[str, Any], sizes: Choices, dtypes: Choices, static: Choices
) -> tuple[Case, dict[str, int]]:
    """The case to export, and the sizes that are fixed. `bound` has the arguments that the function comes with."""
    # A given value may settle a dtype or a rank that an earlier parameter uses, so a first pass collects them.
    known = Binder()
    for _ in range(2):
        planner = _ExportPlanner(bound, sizes, dtypes, static, known)
        try:
            planner.plan_signature(signature)
        except CannotBuild as error:
            raise TypeError(f"{signature.name} cannot be exported: {error}") from None
        known = planner.binder
        known.settle()
        if known.faults:
            raise argument_error(signature.name, known.faults[0])
    fixed = planner.fixed_sizes()
    for choices in (sizes, dtypes, static):
        choices.refuse_unused(signature.name)
    return planner.case, fixed


class _ExportPlanner(Planner):
    def __init__(self, bound: Mapping[str, Any], sizes: Choices, dtypes: Choices, static: Choices, known: Binder):
        super().__init__((), RANKS)
        self.binder = Binder()
        """What the given values say of sizes and dtypes."""
        self._bound, self._sizes, self._dtypes, self._static, self._known = bound, sizes, dtypes, static, known
        self._defaults: dict[str, int] = {}
        self._spread: dict[str, int] = {}

    def plan_signature(self, signature: Signature) -> Case:
        self._sized_paths = set(signature.computed)
        self.case.arguments = self._plan_parameters(signature, signature.namespace, "")
        for name, source in signature.computed.items():
            with contextlib.suppress(NameError):  # it reads an input
                self.binder.bind_size(name, eval(source, dict(self._bound)), source)
        self.case.is_pinned, self.case.traced = True, tuple(self.case.floats)
        return self.case

    def fixed_sizes(self) -> dict[str, int]:
        fixed = {}
        for name in self.case.names:
            given = self._spread.get(name, self._known.sizes.get(name, _MISSING))
            asked = _MISSING if name in self._spread else self._sizes.get(name)
            if _MISSING not in (given, asked) and given != asked:
                raise ShapeError(f"`sizes` makes `{name}` {asked}, but a given value makes it {given}", code="export")
            for size in (given, asked, self._defaults.get(name, _MISSING)):
                if size is not _MISSING:
                    fixed[name] = _as_size(name, size)
                    break
        return fixed

    def choose(self, label: str, options: Sequence[Option], show: Callable[[Option], str], minor: bool) -> Option:
        return options[0]  # the usual dtype, and the full size of a `#n` axis

    def _plan_entry(self, scope: Declared, name: str, type_: Type, path: str, names: Namespace, default: Any) -> Build:
        value = self._bound[path] if path in self._bound and not self._records else self._static.get(path)
        is_size_entry = name in scope.int_entries and (name in names.named or path in self._sized_paths)
        if value is _MISSING and is_size_entry and default is not None:
            if type(default) is int and isinstance(size := names.resolve(name), str):
                self._defaults[size] = default
            return super()._plan_entry(scope, name, type_, path, names, default)
        if value is _MISSING and name in scope.int_entries:
            value = self._sizes.get(path)
        if value is _MISSING and ((holds_arrays(type_) and not isinstance(type_, CallableType)) or default is _MISSING):
            return self.plan(type_, path, names)
        if value is _MISSING and isinstance(type_, ElementType) and isinstance(type_.dtype_set, TypeVar):
            return self.plan(type_, path, names)  # the tensors of that dtype decide, and not the default
        value = default if value is _MISSING else value
        if value is not None or default is not None:
            self.binder.bind_entries(scope, {name: value}, names, lambda _: path)
        return lambda inputs: value

    def plan(self, type_: Type, path: str, names: Namespace, default: Any = _MISSING) -> Build:
        if isinstance(type_, LikeType | CallableType):
            example = f"`static={{{_key(path)!r}: ...}}`"
            raise CannotBuild(f"`{path}` is {show_type(type_)}, which gives no inputs; give its value, as in {example}")
        if type_ == ScalarType(float) and not self._records:
            return super().plan(type_, path, names)
        if isinstance(type_, UnionType) and holds_arrays(type_):
            return self.plan(min(type_.options, key=_preference), path, names)
        if isinstance(type_, RecordType | ElementType) or holds_arrays(type_):
            return super().plan(type_, path, names)
        if type_ == NONE:
            return lambda inputs: None
        kind = show_type(type_)
        advice = "annotate it as a tensor, or give" if kind == "anything" else f"it is {kind}, so give"
        raise CannotBuild(f"`{path}` cannot be an input; {advice} its value, as in `static={{{_key(path)!r}: ...}}`")

    def _plan_instance(self, type_: RecordType, path: str, names: Namespace) -> Build:
        if not is_record_class(type_.cls):
            raise CannotBuild(f"{type_.cls.__name__} is not a record; export the method of an instance")
        return super()._plan_instance(type_, path, names)

    def _plan_by_init(self, cls: type, type_: RecordType, path: str) -> Build:
        raise CannotBuild(f"the fields of {cls.__name__} do not give its shapes; pass an instance for `{path}`")

    def _plan_collection(self, type_: CollectionType, path: str, names: Namespace, default: Any) -> Build:
        if type_.kind in ("dict", "pytree"):
            raise CannotBuild(f"the structure of `{path}` is unknown; a record or a TypedDict would give it")
        length = self._sizes.get(path, "len({})")
        if length is _MISSING:
            raise CannotBuild(f"the length of `{path}` is unknown; fix it, as in `sizes={{'len({_key(path)})': 2}}`")
        items = names.item_types(type_, _as_size(f"len({path})", length), path)
        builds = [self.plan(item, f"{path}[{i}]", names) for i, item in enumerate(items)]
        container = tuple if type_.kind == "tuple" else list
        return lambda inputs: container(build(inputs) for build in builds)

    def _plan_array(self, type_: ArrayType, path: str, names: Namespace) -> Build:
        if not type_.has_shape:
            raise CannotBuild(f'`{path}` has no shape; annotate it as in `Float[Tensor, "batch d"]`')
        return super()._plan_array(type_, path, names)

    def _plan_axis(self, axis: Axis, anonymous: str, path: str) -> list[Expr]:
        if not axis.variadic:
            return super()._plan_axis(axis, anonymous, path)
        name = f"{path}..." if axis.size is None else str(axis.size)
        asked = [self._sizes.get(key) for key in ((name, "...") if axis.size is None else (name,))]
        shape = self._known.sizes.get(name, next((shape for shape in asked if shape is not _MISSING), (None,)))
        if not isinstance(shape, tuple | list):
            raise TypeError(f"`{name}` is any number of axes, so its size is a tuple, such as `(None, 8)`")
        name = name.replace("*", "")
        parts: list[Expr] = [name] if len(shape) == 1 else [f"{name}[{index}]" for index in range(len(shape))]
        for part, size in zip(parts, shape, strict=True):
            self.case.declare(part)
            self._spread[str(part)] = _MISSING if size is None else size
        return parts

    def _choose_dtype(self, type_: ArrayType, path: str, names: Namespace) -> Any:
        allowed = names.resolve_dtype(type_)
        if isinstance(allowed, DTypeVariable):
            asked, known = [self._dtypes.get(allowed.name)], self._known.dtypes.get(allowed.name, _MISSING)
            asked, allowed = [*asked, known], allowed.variable
        else:
            asked = [self._dtypes.get(path), *([self._dtypes.get(type_.category)] if allowed is Any else ())]
        dtype = next((element_of(dtype).dtype for dtype in asked if dtype is not _MISSING), None)
        if dtype is None:
            return super()._choose_dtype(type_, path, names)
        if dtype == string.dtype or not type_.in_category(dtype) or not (allowed is Any or admits(allowed, dtype)):
            raise DTypeError(f"`{path}` is {type_}, which cannot be exported as {dtype_name(dtype)}", code="export")
        return dtype


def _preference(option: Type) -> int:
    """Of a union, a tensor is the input, and a key is preferred to its raw forms."""
    if isinstance(option, ArrayType):
        return 0 if option.is_key else 2 if option.kind == "numpy" else 1
    return 1 if holds_arrays(option) else 3


def _key(path: str) -> str:
    return path.rpartition(".")[2]


def _as_size(name: str, size: Any) -> int:
    if not is_size(size) or not 0 <= size <= np.iinfo(np.int32).max:
        raise ShapeError(f"`{name}` must be a size, but it is {size!r}", code="export")
    return int(size)
