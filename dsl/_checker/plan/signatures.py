"""Planning a case of a signature: one choice of each dtype, variadic rank, list length and option."""

import dataclasses
import itertools
import re
import types
import typing
from collections.abc import Collection, Sequence
from types import CodeType
from typing import Any

from dsl._checker.case import Build, CannotBuild, Case, Extent
from dsl._checker.plan.arrays import LENGTH, NO_DEFAULT, ON_THE_HOST, as_weak_int, on_the_host, size_of
from dsl._checker.plan.classes import (
    has_python_init,
    is_abstract,
    overriding_subclass,
)
from dsl._checker.plan.instances import InstancePlanner, is_key
from dsl._checker.plan.numbers import values_for_numbers
from dsl._checker.plan.unknowns import built_once, plan_like
from dsl._compat.bytecode import assertions, steps_of
from dsl._core.records import is_named_tuple
from dsl._signatures.arrays import foreign_class
from dsl._signatures.attributes import has_annotated_state
from dsl._signatures.namespace import Namespace
from dsl._signatures.reading import Declared, holds_arrays, is_static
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
from typeclasses._elements import element_of

RANKS = (1, 0, 2)
HIGHER_RANKS = (3, 4, 5)
LENGTHS = (2, 1, 3)
_KEY = ArrayType("jax", (), category="Key", category_dtypes=("prng_key",))
_WORDS = 6


class Planner(InstancePlanner):
    def __init__(
        self, picks: tuple[int, ...], ranks: Sequence[int], groups: bool = False, read: Collection[str] | None = None
    ) -> None:
        """With `groups`, like fields of like records deep in a model take their options together.

        `read` has every name in the code that the function may run.
        """
        super().__init__(picks, ranks, groups)
        self._read = read
        self._divisors: frozenset[str] = frozenset()
        self._sized_paths: set[str] = set()

    def varied(self, apart: dict[str, int]) -> Case:
        """The case that was planned, with some extents apart."""
        assert self._signature is not None
        planner = Planner((), self._ranks, self._groups, self._read)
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
        for name in self._sized_paths & self.case.names.keys():
            raise CannotBuild(f"the size `{signature.computed[name]}` is no `int` field; give that axis a name")
        for _, unresolved in signature.declared.unresolved:
            self.case.gaps.append(f"an annotation cannot be evaluated ({unresolved.unresolved})")
        self.case.numbers = values_for_numbers(self.case)[0]
        if names := dict.fromkeys(name.rpartition(".")[2] for name in self.case.numbers):
            self.case.assumed.append(f"operators accept the value of {', '.join(names)}")
        for cls in signature.classes:
            if overriding := overriding_subclass(cls, self._read or ()):
                self.case.assumed.append(f"no {cls.__name__} is of a subclass such as {overriding.__name__}")
        return self.case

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
                    self.case.gaps.append(f"it was checked with nothing in `{prefix}{name}`")
                continue
            if parameter.default is None and holds_arrays(type_) and not isinstance(type_, UnionType):
                type_ = UnionType((type_, NONE))
            if is_key(signature, name):
                self.case.gaps.append(f"`{prefix}{name}` was taken for a random key; annotate it as PRNGKeyArray")
                type_ = _KEY
            builds[name] = self._plan_entry(signature.declared, name, type_, prefix + name, names, parameter.default)
        self._assume(signature.declared, names)
        return built_once(signature.declared, builds)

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
        try:
            return self.plan(type_, path, names, default)
        except CannotBuild:
            if default is NO_DEFAULT:
                raise
            if self._is_plain_jax or not self._records or self._may_be_read(name):
                self.case.gaps.append(f"`{path}` was checked only at its default")
            return _constant(default)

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
                (self.case.ints if cls is int else self.case.floats)[path] = (
                    default if type(default) in (int, cls) else None
                )
                if cls is float and self._is_traced_by_jit(path):
                    self.case.jit_floats.append(path)
                is_int = cls is float and not self._records and self.takes_int_for(path)
                return lambda inputs: as_weak_int(inputs.numbers[path]) if is_int else inputs.numbers[path]
            case ScalarType(cls) if cls is str and default is NO_DEFAULT:
                self.case.guess(f"the values of `{path}` were guessed; a Literal would name them")
                return _constant(self.choose(path, self._words() or ["text"], repr, minor=False))
            case _ if type_ == DTYPE:
                result = self._signature.declared.types[RESULT] if self._signature else NONE
                return self._plan_dtype_argument(path, default, result)
            case _ if foreign := foreign_class(type_):
                library = f"{foreign.__module__.partition('.')[0]}.{foreign.__name__}"
                raise CannotBuild(f"`{path}` is a `{library}`, and only JAX is traced; check its calls with `jaxtyped`")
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

    def _words(self) -> list[str]:
        """The short strings in the function's code: the likely keys of a dict, and values of a `str`."""
        codes = sorted(self._signature.codes if self._signature else (), key=lambda code: code.co_firstlineno)
        words = (c for code in codes for c in code.co_consts if isinstance(c, str) and c.isidentifier())
        return list(dict.fromkeys(words))[:_WORDS]

    def _plan_union(self, union: UnionType, path: str, names: Namespace, default: Any) -> Build:
        options = list(union.options)
        arrays = [option for option in options if isinstance(option, ArrayType) and option.kind != "numpy"]
        if any(array.is_key for array in arrays):  # the raw forms of a key are not data
            options = [option for option in options if not isinstance(option, ArrayType) or option.is_key]
        if arrays and (on_host := [o for o in options if isinstance(o, ArrayType) and o.kind == "numpy"]):
            if all(dataclasses.replace(option, kind="jax") in arrays for option in on_host):  # ArrayLike
                self.case.assumed.append(f"a NumPy array for {path}, tried at a few sizes, acts as a JAX array")
            else:
                self.case.gaps.append(f"`{path}` was not checked as a NumPy array, which cannot be traced")
            numbers = {o.cls.__name__: o for o in options if isinstance(o, ScalarType) and o.cls in (int, float)}
            advice = f"`{path}` may be a NumPy array or a number; convert it with `jnp.asarray`"
            kind = self.choose_alone(f"kind of {path}", {"JAX": None, ON_THE_HOST: on_host[0], **numbers}, advice)
            if isinstance(kind, ArrayType):
                return on_the_host(self.plan(arrays[0], path, names))
            options = [kind] if kind else [option for option in options if option in arrays or option == NONE]
        buildable = [o for o in dict.fromkeys(options) if o == DTYPE or not isinstance(o, OtherType | FunctionType)]
        if len(buildable) < len(set(options)):
            self.case.gaps.append(f"`{path}` was checked only at the options that can be built")
        ordered: Sequence[Type] = sorted(buildable, key=lambda option: option == NONE) or options
        is_scalar = all(isinstance(o, ScalarType) or (isinstance(o, ArrayType) and not o.axes) for o in ordered)
        label = f"each {show_type(union)}" if is_scalar else self._group or path
        chosen = self.choose(label, ordered, show_type, is_scalar) if ordered[1:] else ordered[0]
        group, self._group = self._group, f"{self._group or path} as {show_type(chosen)}"
        try:
            return self.plan(chosen, path, names, default)
        finally:
            self._group = group

    def _plan_collection(self, type_: CollectionType, path: str, names: Namespace, default: Any) -> Build:
        if not holds_arrays(type_.item):
            unknown = f"the length of `{path}` is unknown; give it a default, or a tuple type of fixed length"
            if default is not NO_DEFAULT or type_.kind in ("dict", "pytree"):
                raise CannotBuild(unknown)
            self.case.guess(unknown)
        if type_.kind == "pytree":
            self.case.guess(f"the structure of `{path}` is unknown")
            return self.plan(type_.item, path, names)
        length = self.choose(LENGTH, LENGTHS, str, minor=True)
        if type_.kind == "dict":
            self.case.gaps.append(f"the keys of `{path}` are unknown; a TypedDict would name them")
            keys = self._words() or [f"item{index}" for index in range(length)]
            items = {key: self.plan(type_.item, f"{path}[{key!r}]", names) for key in keys}
            return lambda inputs: {key: build(inputs) for key, build in items.items()}
        is_loose = any(map(has_python_init, self._records))  # an `__init__` may make its lists to match
        length = self._extent(f"len({path})", Extent(LENGTH, path, length, LENGTHS, is_loose))
        builds = [
            self.plan(item, f"{path}[{i}]", names) for i, item in enumerate(names.item_types(type_, length, path))
        ]
        container: Any = tuple if type_.kind == "tuple" else list
        if type_.kind in ("sequence", "iterable"):
            advice = f"`{path}` may be a tuple; annotate it as a `list`, or convert it"
            container = self.choose_alone("kind of every sequence", {"list": list, "tuple": tuple}, advice)
            self.case.assumed += [f"{path} is a list or a tuple"] if type_.kind == "iterable" else []
        return lambda inputs: container(build(inputs) for build in builds)

    def _trial(self) -> "Planner":
        return Planner((), RANKS)


def _constant(value: Any) -> Build:
    return lambda inputs: value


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
