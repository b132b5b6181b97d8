"""Planning a case of a signature: one choice of each dtype, variadic rank, list length and option."""

import collections.abc
import contextlib
import itertools
import re
import types
import typing
from collections.abc import Collection, Iterable, Iterator, Sequence
from types import CodeType
from typing import Any

import jax.numpy as jnp
import jaxtyping

from dsl._checker.case import Build, CannotBuild, Case
from dsl._checker.plan.arrays import NO_DEFAULT, as_weak_int, size_of
from dsl._checker.plan.blanks import Blanks, LeftBlank
from dsl._checker.plan.classes import (
    has_python_init,
    is_abstract,
    overriding_subclass,
)
from dsl._checker.plan.containers import ContainerPlanner
from dsl._checker.plan.frameworks.planner import FrameworkPlanner
from dsl._checker.plan.instances import is_key
from dsl._checker.plan.namesakes import type_of_namesakes
from dsl._checker.plan.numbers import assumed_of, values_for_numbers
from dsl._checker.plan.unknowns import built_once, plan_like
from dsl._compat.bytecode import assertions, steps_of
from dsl._core.records import is_named_tuple
from dsl._core.sizes import is_symbolic
from dsl._signatures.arrays import foreign_class
from dsl._signatures.attributes import has_annotated_state
from dsl._signatures.decorators import decorators_of
from dsl._signatures.namespace import Namespace
from dsl._signatures.reading import Declared, deep_parts, holds_arrays, is_static, read_record, read_type
from dsl._signatures.shapes import Axis
from dsl._signatures.signature import RESULT, Signature
from dsl._signatures.types import (
    DTYPE,
    NONE,
    ArrayType,
    CallableType,
    ChoiceType,
    CollectionType,
    ElementType,
    FunctionType,
    LikeType,
    OtherType,
    RecordType,
    ScalarType,
    TupleType,
    Type,
    UnionType,
    dimension_names,
    dtype_variables,
    show_type,
)
from dsl._sizes.expressions import names_in
from typeclasses._elements import element_of

RANKS = (1, 0, 2)
HIGHER_RANKS = (3, 4, 5)
_KEY = ArrayType("jax", (), category="Key", category_dtypes=("prng_key",))
_LARGEST_EXPONENT = 3
_ANY_ARRAY = read_type(jnp.ndarray, {})


class Planner(FrameworkPlanner, ContainerPlanner):
    def __init__(
        self,
        picks: tuple[int, ...],
        ranks: Sequence[int],
        groups: bool = False,
        read: Collection[str] | None = None,
        blanks: Blanks | None = None,
    ) -> None:
        """With `groups`, like fields of like records deep in a model take their options together.

        `read` has every name in the code that the function may run. With `blanks`, planning may raise `LeftBlank`.
        """
        super().__init__(picks, ranks, groups, blanks)
        self._read = read
        self._divisors: frozenset[str] = frozenset()
        self._sized_paths: set[str] = set()

    def varied(self, apart: dict[str, int]) -> Case:
        """The case that was planned, with some extents apart."""
        assert self._signature is not None
        while True:
            with contextlib.suppress(LeftBlank):
                planner = Planner((), self._ranks, self._groups, self._read, self._blanks)
                planner._preset, planner.case.choices.apart = self.picked, apart
                return planner.plan_signature(self._signature)

    def plan_signature(self, signature: Signature) -> Case:
        self._sized_paths = set(signature.computed)
        self._signature, self._is_plain_jax = signature, not signature.uses_tensors
        if self._is_plain_jax:
            self._divisors = _asserted_divisors(signature.body.__code__)
        self.case.arguments = self._plan_parameters(signature, signature.namespace, "")
        self._assume_callables_fit()
        self.case.loose.shared = (self.case.loose.of_init or set()).intersection(signature.declared.names)
        self.case.loose.of_result &= self.case.loose.shared
        for name in self._sized_paths & self.case.names.keys() - self.case.loose.of_result:
            raise CannotBuild(f"the size `{signature.computed[name]}` is no `int` field; give that axis a name")
        for name, unresolved in signature.declared.unresolved:
            if not (self._blanks and self._blanks.leaves(name)):
                self.case.gaps.append(f"an annotation cannot be evaluated ({unresolved.unresolved})")
        if self._is_plain_jax and (exponents := _exponents(signature) & self.case.names.keys()):
            self.case.facts += [("<=", name, _LARGEST_EXPONENT) for name in sorted(exponents)]
            self.case.gaps.append(f"`{min(exponents)}` is an exponent, and was tried only up to {_LARGEST_EXPONENT}")
        self.case.numbers = values_for_numbers(self.case)[0]
        self.case.assumed += assumed_of(self.case.numbers)
        for cls in signature.classes:
            if overriding := self._look_up(self._overriding_subclass, cls):
                self.case.assumed.append(f"no {cls.__name__} is of a subclass such as {overriding.__name__}")
        return self.case

    def _overriding_subclass(self, cls: type) -> type | None:
        return overriding_subclass(cls, self._read or ())

    def _plan_parameters(self, signature: Signature, names: Namespace, prefix: str) -> dict[str, Build]:
        builds: dict[str, Build] = {}
        owner, names = signature.owner, names.holding(signature.declared, builds)
        for index, (name, parameter) in enumerate(signature.python.parameters.items()):
            type_ = signature.declared.types[name]
            if index == 0 and owner is not None and owner.receiver != "nothing":
                if owner.receiver == "class" or signature.is_init:
                    builds[name] = _constant(owner.cls)
                    continue
                type_ = RecordType(owner.cls, is_self=True)
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) and not holds_arrays(type_):
                if any(step[:2] == ("local", name) for step in steps_of(signature.body.__code__)):
                    advice = f"it was checked with nothing in `{prefix}{name}`"
                    is_of_parts = prefix and parameter.kind is parameter.VAR_POSITIONAL  # as in `Sequential(*layers)`
                    (self.case.guess if is_of_parts else self.case.gaps.append)(advice)
                continue
            if parameter.default is None and holds_arrays(type_) and not isinstance(type_, UnionType):
                type_ = UnionType((type_, NONE))
            path, is_idle = prefix + name, self._blanks is not None and not prefix and _never_reads(signature, name)
            if is_idle and self._blanks and self._may_be_blank(signature.declared, name, path, names):
                self._blanks.offer(path, is_guess=not isinstance(type_, ScalarType | ChoiceType))
            with self._disregarding(signature, type_) if is_idle else contextlib.nullcontext():
                if is_key(signature, name):
                    self._take_for_key(signature, name, path)
                    type_ = _KEY
                builds[name] = self._plan_entry(signature.declared, name, type_, path, names, parameter.default)
        self._assume(signature.declared, names)
        return built_once(signature.declared, builds)

    @contextlib.contextmanager
    def _disregarding(self, signature: Signature, type_: Type) -> Iterator[None]:
        """No guess matters about a parameter that the body never reads. Its options do if they bind other sizes."""
        case, first_choice, has_free_rank = self.case, len(self.counts), self.case.loose.has_free_rank
        before = [(listed, len(listed)) for listed in (case.guesses, case.gaps, case.assumed)]
        yield
        for listed, count in before:
            del listed[count:]
        case.loose.has_free_rank = has_free_rank
        binds = not _names_in(type_).isdisjoint(_names_in(signature.declared.types[RESULT]))
        binds |= any(isinstance(axis.size, tuple) for axis in _axes_in([type_]))  # `n-5` rules out sizes
        for position, label in list(enumerate(self.picked))[first_choice:]:
            if label not in case.choices.minor and (label in case.choices.fallbacks or not binds):
                self.counts[position] = 1
                del case.choices.taken[label]

    def _plan_entry(self, scope: Declared, name: str, type_: Type, path: str, names: Namespace, default: Any) -> Build:
        if name in scope.int_entries and (name in names.named or path in self._sized_paths or path in self._divisors):
            size = names.resolve(name)
            self.case.declare(size)
            if type(default) is int and default == 0 and isinstance(size, str):
                self.case.names[size] = 0
            if path in self._sized_paths:
                self._sized_paths.remove(path)
                self.case.declare(path)
                self.case.facts.append(("==", path, size))
            if isinstance(type_, UnionType) and self.choose(path, ("int", "None"), str, minor=False) == "None":
                return _constant(None)
            return size_of(size)
        if self._blanks is None or not self._may_be_blank(scope, name, path, names):
            return self._plan_value(name, type_, path, names, default)
        if self._blanks.leaves(path):
            return self._plan_blank(path)
        guesses, gaps = len(self.case.guesses), len(self.case.gaps)
        try:
            build = self._plan_value(name, type_, path, names, default)
        except CannotBuild:
            if not self._blanks.offer(path, is_guess=True):
                raise
        else:
            is_guess, is_gap = len(self.case.guesses) > guesses, len(self.case.gaps) > gaps
            if not self._blanks.offer(path, is_guess=is_guess, is_gap=is_gap):
                return build
        if not self._is_trial:
            raise LeftBlank
        del self.case.guesses[guesses:], self.case.gaps[gaps:]
        return self._plan_blank(path)

    def _may_be_blank(self, scope: Declared, name: str, path: str, names: Namespace) -> bool:
        """Whether a check of arguments learns nothing from an entry."""
        type_, computed = scope.types[name], self._signature.computed.values() if self._signature else ()
        is_named = bool(scope.likes) or any(path in source for source in computed)
        return not (is_named or holds_arrays(type_)) and names.named.isdisjoint(_names_in(type_))

    def _plan_value(self, name: str, type_: Type, path: str, names: Namespace, default: Any) -> Build:
        try:
            return self.plan(type_, path, names, default)
        except CannotBuild as error:
            if default is NO_DEFAULT:
                return self._plan_guess(name, type_, path, names, error)
            if self._is_plain_jax or not self._records or self._may_be_read(name):
                self.case.gaps.append(f"`{path}` was checked only at its default")
            return _constant(default)

    def _plan_guess(self, name: str, type_: Type, path: str, names: Namespace, error: CannotBuild) -> Build:
        """In plain JAX, try something for a value whose annotation says next to nothing, or else raise the error."""
        if self._blanks is None or self._signature is None or self._is_trial:
            raise error
        annotation = type_.annotation if isinstance(type_, OtherType) else None
        if isinstance(type_, FunctionType) or (typing.get_origin(annotation) or annotation) is collections.abc.Callable:
            self.case.guess(str(error))
            return _constant(_FUNCTIONS[self.choose_guess(path, list(_FUNCTIONS), str)])
        is_unread = isinstance(type_, OtherType) and type_.unresolved is not None
        if not (annotation is Any or is_unread or annotation is jaxtyping.PyTree):
            raise error
        self.case.guess(str(error))
        likely = type_of_namesakes(self._signature, name)
        options = [likely, _ANY_ARRAY] if likely and self._can_plan(likely, path, names) else [_ANY_ARRAY]
        return self.plan(self.choose_guess(path, options, show_type), path, names)

    def plan(self, type_: Type, path: str, names: Namespace, default: Any = NO_DEFAULT) -> Build:
        type_, names = names.open(type_)
        match type_:
            case ArrayType():
                return self._plan_array(type_, path, names)
            case ElementType(dtype_set):
                return _constant(element_of(self._plan_dtype(ArrayType("tensor", (), dtype_set), path, names)))
            case RecordType():
                return self._plan_instance(type_, path, names)
            case LikeType():
                return plan_like(type_, path, names)
            case CallableType():
                return self._plan_callable({"__call__": type_}, {}, path, names)
            case TupleType(items):
                builds = [self.plan(item, f"{path}[{index}]", names) for index, item in enumerate(items)]
                return lambda inputs: tuple(build(inputs) for build in builds)
            case CollectionType():
                return self._plan_collection(type_, path, names, default)
            case UnionType():
                return self._plan_union(type_, path, names, default)
            case ChoiceType(values):
                ordered = sorted(values, key=lambda value: value is not default)
                return _constant(self.choose(self._group or path, ordered, repr, False) if values[1:] else values[0])
            case ScalarType(cls) if cls is int and f"{{{path}}}" in self._sized_paths:  # as in `{shape[0]}`
                self._sized_paths.remove(size := f"{{{path}}}")
                self.case.declare(size)
                return size_of(size)
            case ScalarType(cls) if cls in (int, float):
                return self._plan_number(cls, path, default, may_be_array=False)
            case ScalarType(cls) if cls is str and default is NO_DEFAULT:
                self.case.guess(f"the values of `{path}` were guessed; a Literal would name them")
                return _constant(self.choose(path, self._words() or ["text"], repr, minor=False))
            case _ if type_ == DTYPE:
                result = self._signature.declared.types[RESULT] if self._signature else NONE
                return self._plan_dtype_argument(path, default, result)
            case _ if foreign := foreign_class(type_):
                library = f"{foreign.__module__.partition('.')[0]}.{foreign.__name__}"
                raise CannotBuild(f"`{path}` is a `{library}`, and only JAX is traced; check its calls with `jaxtyped`")
            case OtherType(collections.abc.Callable):
                raise CannotBuild(f"`{path}` is a function; give it a default, or check a caller")
            case OtherType(cls, None) if has_python_init(cls) or is_abstract(cls) or has_annotated_state(cls):
                return self._plan_instance(RecordType(cls), path, names)
            case OtherType(annotation, str(cause)):
                raise CannotBuild(f"the annotation of `{path}` cannot be evaluated ({cause})")
            case OtherType(annotation) if annotation is Any:
                raise CannotBuild(f"`{path}` has no type; annotate it, or check a call, as in `dsl.check(fn, *args)`")
            case OtherType(annotation) if typing.get_origin(annotation) in (typing.Union, types.UnionType):
                like = 'as in `Annotated[..., dsl.like("model", through=optimizer.init)]`'
                raise CannotBuild(f"`{path}` may be any tree of arrays; say which, {like}, or check a call")
            case FunctionType(result) if default is NO_DEFAULT and _is_settled(result, names):
                self.case.guess(f"`{path}` was taken for a function that ignores its arguments")
                returned = self.plan(result, f"{path}()", names)
                return lambda inputs: lambda *args, **kwargs: returned(inputs)
            case FunctionType():
                raise CannotBuild(f"`{path}` is a function; give it a default, or check a caller")
        raise CannotBuild(f"no `{_name_of(type_)}` can be built for `{path}`; give it a default, or check a caller")

    def _plan_number(self, cls: type, path: str, default: Any, *, may_be_array: bool) -> Build:
        """With `may_be_array`, the annotation admits a scalar array too, so the code is written for either."""
        (self.case.ints if cls is int else self.case.floats)[path] = default if type(default) in (int, cls) else None
        if cls is float and self._is_traced_by_jit(path):
            self.case.jit_floats.append(path)
        if cls is int and may_be_array:
            self.case.assumed.append(f"an int for {path}, tried at one value, acts as a scalar array")
            return lambda inputs: jnp.asarray(n) if is_symbolic(n := inputs.numbers[path]) else n
        is_int = cls is float and not (self._records or may_be_array) and self.takes_int_for(path)
        return lambda inputs: as_weak_int(inputs.numbers[path]) if is_int else inputs.numbers[path]

    def _is_traced_by_jit(self, path: str) -> bool:
        """A default that is left alone is not, and neither is a static field or a NamedTuple of settings."""
        signature = self._signature
        if signature is None or not signature.is_compiled:
            return False
        parameter = signature.python.parameters.get(re.split(r"\W", path)[0])
        is_passed = parameter is not None and parameter.default is parameter.empty
        is_leaf = all(is_named_tuple(cls) or issubclass(cls, dict) for cls in self._records)
        return is_passed and is_leaf and not is_static(signature.declared.types[parameter.name], floats=False)  # type: ignore[union-attr]

    def _may_be_read(self, field: str) -> bool:
        return self._read is None or any(name in self._read for name in (field, "getattr", "vars"))

    def _trial(self) -> "Planner":
        trial = Planner((), RANKS, blanks=self._blanks)
        trial._is_trial, trial._records = True, list(self._records)
        return trial


def _constant(value: Any) -> Build:
    return lambda inputs: value


_FUNCTIONS: dict[str, Any] = {
    "its first argument": lambda first=0.0, /, *args, **kwargs: first,
    "a scalar": lambda *args, **kwargs: jnp.zeros(()),
}
"""Guesses at a function, by what it returns."""


def _never_reads(signature: Signature, name: str) -> bool:
    code, decorators = signature.body.__code__, decorators_of(signature.function)
    sees_all = "__class__" in code.co_freevars or not {"locals", "vars", "eval"}.isdisjoint(code.co_names)
    is_wrapped = decorators.bare is not signature.body or not decorators.only_check
    # The body has other names for a field in a `__post_init__`, and may have for a parameter of an overload.
    is_renamed = name not in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return not (sees_all or is_wrapped or is_renamed or any(step[:2] == ("local", name) for step in steps_of(code)))


def _exponents(signature: Signature) -> set[str]:
    """The dimensions in an exponent, as in `k**d`. At the usual sizes, the body would fill the memory."""
    sizes: list[Any] = [axis.size for axis in _axes_in(signature.declared.types.values())]
    for size in sizes:  # grows as it is read
        sizes += size[1:] if isinstance(size, tuple) else ()
    return {name for size in sizes if isinstance(size, tuple) and size[0] == "**" for name in names_in(size[2])}


def _axes_in(types_: Iterable[Type]) -> Iterator[Axis]:
    return (axis for part in deep_parts(types_) if isinstance(part, ArrayType) for axis in part.axes)


def _names_in(type_: Type) -> set[str]:
    """The dimensions that a value of a type may bind."""
    records = (read_record(part.cls) for part in deep_parts([type_]) if isinstance(part, RecordType))
    return {*dimension_names(type_), *(name for record in records for name in record.linkable)}


def _asserted_divisors(code: CodeType) -> frozenset[str]:
    """The ints that an `assert` divides by, as `heads` in `d % self.heads == 0`: a precondition makes them sizes."""
    divisors = set()
    for steps in assertions(code):
        for end in (index for index, step in enumerate(steps) if step.kind == "%"):
            fields = list(itertools.takewhile(lambda step: step.kind == "attribute", reversed(steps[:end])))
            path = [str(step.argument) for step in steps[end - len(fields) - 1 : end]]
            divisors |= {".".join(path), ".".join(path[1:])}  # the fields of `self` go by their own names
    return frozenset(divisors)


def _is_settled(type_: Type, names: Namespace) -> bool:
    """Whether a type is made of arrays whose sizes and dtypes the rest of the scope gives."""
    arrays = type_.items if isinstance(type_, TupleType) else (type_,)
    is_shaped = all(isinstance(a, ArrayType) and all(axis.size is not None for axis in a.axes) for a in arrays)
    return (
        is_shaped
        and names.named.issuperset(dimension_names(type_))
        and names.dtypes.keys() >= {*dtype_variables(type_)}
    )


def _name_of(type_: Type) -> str:
    annotation = type_.annotation if isinstance(type_, OtherType) else None
    return show_type(type_) if annotation is None else getattr(annotation, "__name__", str(annotation))
