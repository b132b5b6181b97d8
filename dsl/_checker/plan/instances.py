"""Planning an instance of a class: from its fields' annotations, or by tracing its `__init__`."""

import abc
import contextlib
import dataclasses
import inspect
import typing
from collections.abc import Sequence
from typing import Any

from dsl._checker.case import Build, CannotBuild, Guess
from dsl._checker.plan.arrays import NO_DEFAULT, admitted_empty
from dsl._checker.plan.callables import CallablePlanner
from dsl._checker.plan.classes import (
    construct,
    has_python_init,
    has_validator,
    instance_of,
    is_abstract,
    stand_ins,
)
from dsl._checker.plan.unknowns import built_once
from dsl._core.records import class_names, field_defaults, is_record_class
from dsl._signatures.attributes import has_annotated_state
from dsl._signatures.namespace import Namespace, field_path
from dsl._signatures.protocols import is_protocol
from dsl._signatures.reading import Declared, holds_arrays, read_fields, read_record
from dsl._signatures.signature import Signature, read_signature
from dsl._signatures.types import (
    INT,
    ArrayType,
    CallableType,
    FunctionType,
    OtherType,
    RecordType,
    Type,
    UnionType,
)


class InstancePlanner(CallablePlanner, abc.ABC):
    def __init__(self, picks: tuple[int, ...], ranks: Sequence[int], groups: bool) -> None:
        super().__init__(picks, ranks)
        self._groups = groups
        self._records: list[type] = []
        self._signature: Signature | None = None

    @abc.abstractmethod
    def _trial(self) -> "InstancePlanner":
        """A planner whose case is thrown away."""

    @abc.abstractmethod
    def _plan_parameters(self, signature: Signature, names: Namespace, prefix: str) -> dict[str, Build]: ...

    @abc.abstractmethod
    def _plan_entry(self, scope: Declared, name: str, type_: Type, path: str, names: Namespace, default: Any) -> Build:
        """Plan a parameter or a field."""

    def _assume(self, scope: Declared, names: Namespace) -> None:
        for condition in map(names.resolve, scope.conditions):
            self.case.declare(condition)
            self.case.facts.append(condition)
            self.case.names |= dict.fromkeys(admitted_empty(condition), 0)

    def _plan_instance(self, type_: RecordType, path: str, names: Namespace) -> Build:
        """Build from the fields' annotations if they say enough, or else by tracing `__init__`."""
        cls = type_.cls
        if cls in self._records:
            raise CannotBuild(f"`{path}` contains its own type, {cls.__name__}")
        self._records.append(cls)
        try:
            if is_protocol(cls) and not type_.is_self and holds_arrays(type_):
                return self._plan_protocol(type_, path, names.enter(type_, path))
            if is_abstract(cls):
                return self._plan_stand_in(type_, path, names)
            if has_annotated_state(cls):
                self.case.assumed.append(f"the attributes of a {cls.__name__} are as its annotations say")
            elif not is_record_class(cls):
                return self._plan_by_init(cls, type_, path)
            if has_python_init(cls) and not self._fields_suffice(type_, names.enter(type_, path)):
                return self._plan_by_init(cls, type_, path)
            return self._plan_fields(type_, path, names.enter(type_, path))
        finally:
            self._records.pop()

    def _plan_protocol(self, type_: RecordType, path: str, names: Namespace) -> Build:
        members = read_fields(type_)
        methods = {name: t for name, t in members.types.items() if isinstance(t, CallableType | FunctionType)}
        fields: dict[str, Build] = {}
        names = names.holding(members, fields)
        for name in (name for name in members.types if name not in methods):
            fields[name] = self._plan_entry(members, name, members.types[name], f"{path}.{name}", names, NO_DEFAULT)
        return self._plan_callable(methods, built_once(members, fields), path, names)

    def _plan_stand_in(self, type_: RecordType, path: str, names: Namespace) -> Build:
        method = self._signature.name.rpartition(".")[2] if self._signature and type_.is_self else ""
        for cls in stand_ins(type_.cls, method) if len(self._records) <= 4 else ():
            trial, concrete = self._trial(), dataclasses.replace(type_, cls=cls)
            trial._records = list(self._records)
            with contextlib.suppress(CannotBuild, KeyError):  # the subclass may have dtype variables of its own
                trial._plan_instance(concrete, path, names)
                self.case.guess(f"`{path}` was taken for a {cls.__name__}, as its class is abstract")
                return self._plan_instance(concrete, path, names)
        raise CannotBuild(f"`{path}` is of the abstract class {type_.cls.__name__}; check a concrete one")

    def _plan_fields(self, type_: RecordType, path: str, names: Namespace) -> Build:
        record, defaults, builds = read_fields(type_), field_defaults(type_.cls), dict[str, Build]()
        outer, names = self._group, names.holding(record, builds)
        for name, field in record.types.items():
            is_deep = len(self._records) > 1 or path.endswith("]")
            self._group = f"every {record.name}.{name}" if self._groups and is_deep else None
            place = field_path(type_, path, name)
            builds[name] = self._plan_entry(record, name, field, place, names, defaults.get(name, NO_DEFAULT))
            if isinstance(field, UnionType) and (option := self.case.choices.taken.get(self._group or place)):
                self.case.choices.peers.setdefault((type_.cls, name), {})[self._group or place] = option
        self._group = outer
        built_once(record, builds)
        if self._is_plain_jax:
            self.case.loose.owners |= {
                names.prefix + n: type_.cls for n in record.names if names.prefix and n not in names.links
            }
        self._assume(record, names)
        self.case.has_validators |= has_validator(type_.cls)
        if typing.is_typeddict(type_.cls) and len(builds) > 1:
            advice = f"the keys of `{path}` may come in any order; read its items by their keys"
            orders = {"declared": list(builds), "reversed": list(builds)[::-1], "sorted": sorted(builds)}
            builds = {name: builds[name] for name in self.choose_alone("order of every TypedDict", orders, advice)}
        return lambda inputs: instance_of(type_.cls, {n: b(inputs) for n, b in builds.items()}, inputs.validates)

    def _plan_by_init(self, cls: type, type_: RecordType, path: str) -> Build:
        prefix = "" if type_.is_self else f"{path}."
        if not has_python_init(cls):
            return lambda inputs: construct(cls)
        function = inspect.unwrap(cls.__init__)  # type: ignore[misc]
        signature = read_signature(function, local_names=class_names(cls))
        _, *parameters = signature.python.parameters.values()
        signature = dataclasses.replace(signature, python=signature.python.replace(parameters=parameters))
        required = [p for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
        untyped = [p.name for p in required if p.annotation is p.empty and not is_key(signature, p.name)]
        # A parameter with no type of its own most likely has that of the attribute of its name.
        fields = {n: t for n, t in read_record(cls).types.items() if n in untyped and t != OtherType(Any)}
        untyped = [name for name in untyped if name not in fields]
        for name in fields:
            self.case.guess(f"`{cls.__name__}.{name}` has no type, and was given that of the attribute")
        for name in sorted(set(untyped).difference(self._signature.declared.names if self._signature else ())):
            self.case.guess(f"`{cls.__name__}.{name}` has no type, and was taken for a size")
        types = {**signature.declared.types, **fields, **dict.fromkeys(untyped, INT)}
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

    def _fields_suffice(self, type_: RecordType, names: Namespace) -> bool:
        """Whether every field can be built from its annotation with no guess."""
        trial = self._trial()
        try:
            trial._plan_fields(type_, "trial", names)
        except CannotBuild:
            return False
        case = trial.case
        return not (case.guesses or case.ints or case.loose.of_init is not None or case.gaps)


def is_key(signature: Signature, name: str) -> bool:
    """Whether a parameter with no type of any use is a random key by its name, and not attention's."""
    type_, parameters = signature.declared.types[name], signature.python.parameters
    is_untyped = type_ == OtherType(Any) or (
        isinstance(type_, ArrayType) and type_.kind == "jax" and not type_.has_shape
    )
    is_named = name.endswith(("key", "rng")) and parameters.keys().isdisjoint(("query", "value"))
    return is_untyped and is_named and parameters[name].default is not None
