"""Planning a case of a signature: one choice of each dtype, variadic rank, list length and option."""

import contextlib
import dataclasses
import inspect
import itertools
import re
from collections.abc import Collection, Sequence
from types import CodeType
from typing import Any

from dsl._checker.case import Build, CannotBuild, Case, Extent, Guess
from dsl._checker.plan.arrays import LENGTH, ArrayPlanner, admitted_empty, as_weak_int, size_of
from dsl._checker.plan.classes import (
    construct,
    has_python_init,
    has_validator,
    instance_of,
    is_abstract,
    overriding_subclass,
    stand_ins,
)
from dsl._checker.plan.numbers import values_for_numbers
from dsl._compat.bytecode import assertions, steps_of
from dsl._core.records import field_defaults, is_named_tuple, is_record_class
from dsl._signatures.namespace import Namespace, field_path
from dsl._signatures.reading import Declared, holds_arrays, is_static, read_fields
from dsl._signatures.signature import Signature, read_signature
from dsl._signatures.types import (
    INT,
    NONE,
    ArrayType,
    ChoiceType,
    CollectionType,
    ElementType,
    FunctionType,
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
_NO_DEFAULT: Any = inspect.Parameter.empty


class Planner(ArrayPlanner):
    def __init__(
        self, picks: tuple[int, ...], ranks: Sequence[int], groups: bool = False, read: Collection[str] | None = None
    ) -> None:
        """With `groups`, like fields of like records deep in a model take their options together.

        `read` has every name in the code that the function may run.
        """
        super().__init__(picks, ranks)
        self._groups = groups
        self._read = read
        self._divisors: frozenset[str] = frozenset()
        self._records: list[type] = []
        self._sized_paths: set[str] = set()
        self._signature: Signature | None = None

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
        owner = signature.owner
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
            if _is_key(signature, name):
                self.case.gaps.append(f"`{prefix}{name}` was taken for a random key; annotate it as PRNGKeyArray")
                type_ = _KEY
            builds[name] = self._plan_entry(signature.declared, name, type_, prefix + name, names, parameter.default)
        self._assume(signature.declared, names)
        return builds

    def _assume(self, scope: Declared, names: Namespace) -> None:
        for condition in map(names.resolve, scope.conditions):
            self.case.declare(condition)
            self.case.facts.append(condition)
            self.case.names |= dict.fromkeys(admitted_empty(condition), 0)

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
            if default is _NO_DEFAULT:
                raise
            if self._is_plain_jax or not self._records or self._may_be_read(name):
                self.case.gaps.append(f"`{path}` was checked only at its default")
            return _constant(default)

    def plan(self, type_: Type, path: str, names: Namespace, default: Any = _NO_DEFAULT) -> Build:
        type_, names = names.open(type_)
        match type_:
            case ArrayType():
                return self._plan_array(type_, path, names)
            case ElementType(dtype_set):
                return _constant(element_of(self._plan_dtype(ArrayType("tensor", (), dtype_set), path, names)))
            case RecordType():
                return self._plan_instance(type_, path, names)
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
            case ScalarType(cls) if cls in (int, float):
                (self.case.ints if cls is int else self.case.floats)[path] = (
                    default if type(default) in (int, cls) else None
                )
                if cls is float and self._is_traced_by_jit(path):
                    self.case.jit_floats.append(path)
                is_int = cls is float and not self._records and self.takes_int_for(path)
                return lambda inputs: as_weak_int(inputs.numbers[path]) if is_int else inputs.numbers[path]
            case ScalarType(cls) if cls is str and default is _NO_DEFAULT:
                self.case.guess(f"the values of `{path}` were guessed; a Literal would name them")
                return _constant(self.choose(path, self._words() or ["text"], repr, minor=False))
            case OtherType(annotation, None) if has_python_init(annotation) or is_abstract(annotation):
                return self._plan_instance(RecordType(annotation), path, names)
            case OtherType(annotation, str(cause)):
                raise CannotBuild(f"the annotation of `{path}` cannot be evaluated ({cause})")
            case OtherType(annotation) if annotation is Any:
                raise CannotBuild(f"`{path}` has no type; annotate it, or give it a default")
            case FunctionType(result) if default is _NO_DEFAULT and _is_settled(result, names):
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
            numbers = {o.cls.__name__: o for o in options if isinstance(o, ScalarType) and o.cls in (int, float)}
            if all(dataclasses.replace(option, kind="jax") in arrays for option in on_host):  # ArrayLike
                self.case.assumed.append(f"{path} is no NumPy array")
            else:
                self.case.gaps.append(f"`{path}` was not checked as a NumPy array, which cannot be traced")
            advice = f"`{path}` may be a Python number; convert it with `jnp.asarray`"
            number = self.choose_alone(f"kind of {path}", {"array": None, **numbers}, advice) if numbers else None
            options = [number] if number else [option for option in options if option in arrays or option == NONE]
        buildable = [option for option in dict.fromkeys(options) if not isinstance(option, OtherType | FunctionType)]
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
            if default is not _NO_DEFAULT or type_.kind in ("dict", "pytree"):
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
        builds = [self.plan(type_.item, f"{path}[{index}]", names) for index in range(length)]
        container: Any = tuple if type_.kind == "tuple" else list
        if type_.kind in ("sequence", "iterable"):
            advice = f"`{path}` may be a tuple; annotate it as a `list`, or convert it"
            container = self.choose_alone("kind of every sequence", {"list": list, "tuple": tuple}, advice)
            self.case.assumed += [f"{path} is a list or a tuple"] if type_.kind == "iterable" else []
        return lambda inputs: container(build(inputs) for build in builds)

    def _plan_instance(self, type_: RecordType, path: str, names: Namespace) -> Build:
        """Build from the fields' annotations if they say enough, or else by tracing `__init__`."""
        cls = type_.cls
        if cls in self._records:
            raise CannotBuild(f"`{path}` contains its own type, {cls.__name__}")
        self._records.append(cls)
        try:
            if is_abstract(cls):
                return self._plan_stand_in(type_, path, names)
            if not is_record_class(cls):
                return self._plan_by_init(cls, type_, path)
            if has_python_init(cls) and not _fields_suffice(type_, names.enter(type_, path)):
                return self._plan_by_init(cls, type_, path)
            return self._plan_fields(type_, path, names.enter(type_, path))
        finally:
            self._records.pop()

    def _plan_stand_in(self, type_: RecordType, path: str, names: Namespace) -> Build:
        method = self._signature.name.rpartition(".")[2] if self._signature and type_.is_self else ""
        for cls in stand_ins(type_.cls, method) if len(self._records) <= 4 else ():
            trial, concrete = Planner((), RANKS), dataclasses.replace(type_, cls=cls)
            trial._records = list(self._records)
            with contextlib.suppress(CannotBuild, KeyError):  # the subclass may have dtype variables of its own
                trial._plan_instance(concrete, path, names)
                self.case.guess(f"`{path}` was taken for a {cls.__name__}, as its class is abstract")
                return self._plan_instance(concrete, path, names)
        raise CannotBuild(f"`{path}` is of the abstract class {type_.cls.__name__}; check a concrete one")

    def _plan_fields(self, type_: RecordType, path: str, names: Namespace) -> Build:
        record, defaults, builds = read_fields(type_), field_defaults(type_.cls), {}
        outer = self._group
        for name, field in record.types.items():
            is_deep = len(self._records) > 1 or path.endswith("]")
            self._group = f"every {record.name}.{name}" if self._groups and is_deep else None
            place = field_path(type_, path, name)
            builds[name] = self._plan_entry(record, name, field, place, names, defaults.get(name, _NO_DEFAULT))
        self._group = outer
        if self._is_plain_jax:
            self.case.loose.owners |= {
                names.prefix + n: type_.cls for n in record.names if names.prefix and n not in names.links
            }
        self._assume(record, names)
        self.case.has_validators |= has_validator(type_.cls)
        return lambda inputs: instance_of(type_.cls, {n: b(inputs) for n, b in builds.items()}, inputs.validates)

    def _plan_by_init(self, cls: type, type_: RecordType, path: str) -> Build:
        prefix = "" if type_.is_self else f"{path}."
        if not has_python_init(cls):
            return lambda inputs: construct(cls)
        function = inspect.unwrap(cls.__init__)  # type: ignore[misc]
        signature = read_signature(function)
        _, *parameters = signature.python.parameters.values()
        signature = dataclasses.replace(signature, python=signature.python.replace(parameters=parameters))
        required = [p for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
        untyped = [p.name for p in required if p.annotation is p.empty and not _is_key(signature, p.name)]
        for name in sorted(set(untyped).difference(self._signature.declared.names if self._signature else ())):
            self.case.guess(f"`{cls.__name__}.{name}` has no type, and was taken for a size")
        types = {**signature.declared.types, **dict.fromkeys(untyped, INT)}
        signature = dataclasses.replace(signature, declared=dataclasses.replace(signature.declared, types=types))
        # An int with no default is taken for a size. One with a default may be anything, so it keeps it.
        sizes = [p.name for p in parameters if p.name in signature.declared.int_entries and p.default is p.empty]
        names = dataclasses.replace(signature.namespace, named=signature.namespace.named.union(sizes), prefix=prefix)
        kept = [p for p in parameters if p.default is p.empty or p.name in names.named]
        signature = dataclasses.replace(signature, python=signature.python.replace(parameters=kept))
        before, options = set(self.case.names), set(self.case.choices.unusual) | self.case.choices.minor
        try:
            builds = self._plan_parameters(signature, names, f"{cls.__name__}.")
        except CannotBuild as error:
            raise CannotBuild(f"no {cls.__name__} can be built for `{path}`: in `__init__`, {error}") from None
        named = (set(self.case.names) - before) | {prefix + size for size in sizes}
        self.case.loose.of_init = named | (self.case.loose.of_init or set())
        self.case.loose.init_ints |= {prefix + size for size in sizes if size not in signature.declared.names}
        for label in self.case.choices.unusual.keys() - options - self.case.choices.minor:
            self.case.guesses.append(Guess(f"`{label}` was taken for {self.case.choices.taken[label]}", is_gap=False))
        self.case.gaps += [
            f"`{cls.__name__}.{p.name}` was checked only at its default" for p in parameters if p not in kept
        ]
        return lambda inputs: construct(cls, **{name: build(inputs) for name, build in builds.items()})


def _constant(value: Any) -> Build:
    return lambda inputs: value


def _fields_suffice(type_: RecordType, names: Namespace) -> bool:
    """Whether every field can be built from its annotation with no guess."""
    trial = Planner((), RANKS)
    try:
        trial._plan_fields(type_, "trial", names)
    except CannotBuild:
        return False
    return not (trial.case.guesses or trial.case.ints or trial.case.loose.of_init is not None or trial.case.gaps)


def _asserted_divisors(code: CodeType) -> frozenset[str]:
    """The ints that an `assert` divides by, as `heads` in `d % self.heads == 0`: a precondition makes them sizes."""
    divisors = set()
    for steps in assertions(code):
        for end in (index for index, step in enumerate(steps) if step.kind == "%"):
            fields = list(itertools.takewhile(lambda step: step.kind == "attribute", reversed(steps[:end])))
            path = [str(step.argument) for step in steps[end - len(fields) - 1 : end]]
            divisors |= {".".join(path), ".".join(path[1:])}  # the fields of `self` go by their own names
    return frozenset(divisors)


def _is_key(signature: Signature, name: str) -> bool:
    """Whether a parameter with no type of any use is a random key by its name, and not attention's."""
    type_, parameters = signature.declared.types[name], signature.python.parameters
    is_untyped = type_ == OtherType(Any) or (
        isinstance(type_, ArrayType) and type_.kind == "jax" and not type_.has_shape
    )
    is_named = name.endswith(("key", "rng")) and parameters.keys().isdisjoint(("query", "value"))
    return is_untyped and is_named and parameters[name].default is not None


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
