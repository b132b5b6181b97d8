"""Planning an instance of a class: from its fields' annotations, or by tracing its `__init__`."""

import abc
import dataclasses
import inspect
import itertools
import typing
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, TypeVar

from dsl._checker.case import Build, CannotBuild, Guess, Inputs
from dsl._checker.plan.arrays import NO_DEFAULT, admitted_empty
from dsl._checker.plan.blanks import Blanks
from dsl._checker.plan.callables import CallablePlanner
from dsl._checker.plan.classes import (
    construct,
    filling_in,
    has_python_init,
    has_validator,
    instance_of,
    is_abstract,
    later_stores,
    stand_ins,
)
from dsl._checker.plan.unknowns import built_once
from dsl._compat.bytecode import looks_into
from dsl._compat.symbolic import active_path
from dsl._core.records import class_names, field_defaults, is_record_class
from dsl._core.sizes import surely_equal
from dsl._signatures.attributes import has_annotated_state
from dsl._signatures.namespace import Namespace, field_path
from dsl._signatures.protocols import is_protocol
from dsl._signatures.reading import Declared, holds_arrays, read_fields, read_record
from dsl._signatures.signature import Signature, read_signature
from dsl._signatures.types import (
    FLOAT,
    INT,
    ArrayType,
    CallableType,
    ChoiceType,
    FunctionType,
    OtherType,
    RecordType,
    Type,
    UnionType,
)

Found = TypeVar("Found")

_STAND_INS_TRIED = 3
_OPTIONALS = "optional arguments of constructors"


class InstancePlanner(CallablePlanner, abc.ABC):
    _read: Collection[str] | None

    def __init__(self, picks: tuple[int, ...], ranks: Sequence[int], groups: bool, blanks: Blanks | None) -> None:
        super().__init__(picks, ranks)
        self._groups, self._blanks = groups, blanks
        self._is_trial = False
        self._records: list[type] = []
        self._signature: Signature | None = None

    @abc.abstractmethod
    def _trial(self) -> "InstancePlanner":
        """A planner whose case is thrown away."""

    @abc.abstractmethod
    def plan(self, type_: Type, path: str, names: Namespace, default: Any = NO_DEFAULT) -> Build: ...

    @abc.abstractmethod
    def _plan_parameters(self, signature: Signature, names: Namespace, prefix: str) -> dict[str, Build]: ...

    @abc.abstractmethod
    def _plan_entry(self, scope: Declared, name: str, type_: Type, path: str, names: Namespace, default: Any) -> Build:
        """Plan a parameter or a field."""

    def _plan_blank(self, path: str) -> Build:
        assert self._blanks is not None
        self.case.has_blanks, blank = True, self._blanks.make(path)
        return lambda inputs: blank

    def _look_up(self, read: Callable[..., Found], *keys: Hashable) -> Found:
        """`read` must leave the case alone, since only the first plan runs it."""
        known = self._blanks.lookups if self._blanks else {}
        if (key := (read.__name__, *keys)) not in known:
            known[key] = read(*keys)
        return typing.cast(Found, known[key])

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
            if has_python_init(cls) and not self._fields_suffice(type_, path, names.enter(type_, path)):
                return self._plan_by_init(cls, type_, path)
            return self._plan_fields(type_, path, names.enter(type_, path))
        finally:
            self._records.pop()

    def _take_for_key(self, signature: Signature, name: str, path: str) -> None:
        """Code that only hands a key on works alike for any kind of key."""
        is_array = isinstance(signature.declared.types[name], ArrayType)
        advice = f"`{path}` was taken for a random key; annotate it as PRNGKeyArray"
        if is_array:
            self.case.assumed.append(f"the array {path} is a random key")
        if looks_into(signature.body.__code__, name):
            self.case.guesses.append(Guess(advice, is_gap=not is_array))
        elif not is_array:
            self.case.gaps.append(advice)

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
        classes = self._look_up(stand_ins, type_.cls, method) if len(self._records) <= 4 else ()
        concrete = (dataclasses.replace(type_, cls=cls) for cls in classes)
        buildable = (option for option in concrete if self._can_plan(option, path, names))
        if not (options := list(itertools.islice(buildable, 1 if self._is_trial else _STAND_INS_TRIED))):
            raise CannotBuild(f"`{path}` is of the abstract class {type_.cls.__name__}; check a concrete one")
        chosen = self.choose_guess(label := f"class of {path}", options, lambda option: option.cls.__name__)
        advice = f"`{path}` was taken for a {chosen.cls.__name__}, as its class is abstract"
        self.case.guesses.append(Guess(advice, label=label))
        return self._plan_instance(chosen, path, names)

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
            if self._signature and set(record.names).isdisjoint(self._signature.declared.names):
                self.case.loose.foreign.add(type_.cls)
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
            return self._before_its_methods(cls, path, lambda inputs: construct(cls))
        signature = self._init_of(cls)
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
        alike = self._named_alike(signature) if len(self._records) == 1 else []
        names = dataclasses.replace(names, named=names.named.union(alike), links={name: name for name in alike})
        self.case.assumed += [f"{path} was made with {name}={name}" for name in alike if not type_.is_self]
        kept, blanks = self._parameters_to_plan(cls, signature, names)
        signature = dataclasses.replace(signature, python=signature.python.replace(parameters=kept))
        before, options = set(self.case.names), set(self.case.choices.unusual) | self.case.choices.minor
        try:
            builds = self._plan_parameters(signature, names, f"{cls.__name__}.")
        except CannotBuild as error:
            raise CannotBuild(f"no {cls.__name__} can be built for `{path}`: in `__init__`, {error}") from None
        named = (set(self.case.names) - before) | {str(names.resolve(size)) for size in (*sizes, *alike)}
        self.case.loose.of_init = named | (self.case.loose.of_init or set())
        self.case.loose.init_ints |= {prefix + size for size in sizes if size not in signature.declared.names}
        self.case.loose.of_result.update((*sizes, *alike) if type_.is_self else alike)
        choices = self.case.choices
        for label in sorted(choices.unusual.keys() - options - choices.minor - choices.fallbacks):
            self.case.guesses.append(Guess(f"`{label}` was taken for {choices.taken[label]}", is_gap=False))
        builds |= blanks
        at_default = [p.name for p in parameters if p not in kept and p.name not in blanks]
        self.case.gaps += [f"`{cls.__name__}.{name}` was checked only at its default" for name in at_default]
        choices.of_defaults.update(f"{cls.__name__}.{p.name}" for p in kept if p.default is not p.empty)
        stored = [name for name in alike if self._signature and name in self._signature.computed]
        return self._before_its_methods(
            cls,
            path,
            lambda inputs: _storing(construct(cls, **{n: b(inputs) for n, b in builds.items()}), stored, inputs),
        )

    def _before_its_methods(self, cls: type, path: str, build: Build) -> Build:
        """Blanks stand for what `__init__` leaves to a method, such as `fit`, that the function does not call."""
        stores, blanks = self._look_up(later_stores, cls), {}
        runs = {*(self._read or ()), self._signature.body.__name__ if self._signature else ""}
        self.case.assumed += [f"the attributes of {path} are as `__init__` left them"] if stores else []
        for name, methods in stores.items():
            if self._blanks is None or not runs.isdisjoint(methods):
                continue
            if self._blanks.offer(place := f"{path}.{name}", is_guess=True):
                blanks[name] = self._plan_blank(place)
            else:
                self.case.guess(f"`{place}` was checked before `{methods[0]}` has set it; check a call")
        return lambda inputs: filling_in(build(inputs), {name: blank(inputs) for name, blank in blanks.items()})

    def _parameters_to_plan(
        self, cls: type, init: Signature, names: Namespace
    ) -> tuple[list[inspect.Parameter], dict[str, Build]]:
        """And the blanks among the rest, which keep their defaults. Options vary only if that leaves none of those."""
        parameters = list(init.python.parameters.values())
        optional = {p.name: p.default for p in parameters if p.default is not p.empty and p.name not in names.named}
        if self._blanks is None:
            return [p for p in parameters if p.name not in optional], {}
        fixed = (n for n, default in optional.items() if not _starts_at_default(init.declared.types[n], default))
        paths = {name: f"{cls.__name__}.{name}" for name in fixed}
        blanks = {name: self._plan_blank(path) for name, path in paths.items() if self._blanks.offer(path, is_gap=True)}
        left_out = set(optional if len(blanks) < len(paths) else blanks)
        types = init.declared.types
        absent = (name for name in left_out - blanks.keys() if optional[name] is None)
        if (data := {name for name in absent if holds_arrays(types[name]) or name in init.declared.int_entries}) and (
            self.choose_guess(_OPTIONALS, ("left out", "given"), str) == "given"  # it may need one of them
        ):
            self.case.guess(f"`{cls.__name__}.{min(data)}` was given, though it is optional")
            left_out -= data
        return [p for p in parameters if p.name not in left_out], blanks

    def _named_alike(self, init: Signature) -> list[str]:
        """The ints of an `__init__`, or of a config that it takes, that the function's signature has as dimensions."""
        configs = (read_record(t.cls) for t in init.declared.types.values() if isinstance(t, RecordType))
        ints = {name for scope in (init.declared, *configs) for name in scope.int_entries}
        return [name for name in self._signature.declared.names if name in ints] if self._signature else []

    def _init_of(self, cls: type) -> Signature:
        return self._look_up(_read_init, cls)

    def _fields_suffice(self, type_: RecordType, path: str, names: Namespace) -> bool:
        """Whether every field can be built from its annotation with no guess."""

        def suffice(trial: InstancePlanner) -> bool:
            trial._plan_fields(type_, path, names)
            case = trial.case
            return not (case.guesses or case.ints or case.loose.of_init is not None or case.gaps)

        return self._try(("fields", type_.cls, path), suffice)

    def _can_plan(self, type_: Type, path: str, names: Namespace) -> bool:
        return self._try((type_, path), lambda trial: bool(trial.plan(type_, path, names)))

    def _try(self, question: tuple[Any, ...], ask: Callable[["InstancePlanner"], bool]) -> bool:
        answers, question = self._blanks.trials if self._blanks else {}, (*question, *self._records)
        if question not in answers:
            try:
                answers[question] = ask(self._trial())
            except (CannotBuild, KeyError):  # a subclass may have dtype variables of its own
                answers[question] = False
        return answers[question]


def _read_init(cls: type) -> Signature:
    return read_signature(inspect.unwrap(cls.__init__), local_names=class_names(cls))  # type: ignore[misc]


def _storing(instance: Any, names: list[str], inputs: Inputs) -> Any:
    """`{self.d}` was taken for the `d` of `__init__`. If it is another size, only some calls pass their check."""
    for name in names:
        if (path := active_path()) and not surely_equal(getattr(instance, name, -1), inputs.sizes[name]):
            path.give_up(f"`self.{name}` is not the `{name}` that `__init__` was given; give that axis a name")
    return instance


def _starts_at_default(type_: Type, default: Any) -> bool:
    """Whether every value of a type can be planned, and the first case has the default."""
    if isinstance(type_, UnionType):
        first, *others = type_.options
        return first == FLOAT and type(default) is float and all(isinstance(o, ArrayType) for o in others)
    return (type_ == FLOAT and type(default) is float) or (isinstance(type_, ChoiceType) and default in type_.values)


def is_key(signature: Signature, name: str) -> bool:
    """Whether a parameter with no type of any use is a random key by its name, and not attention's."""
    type_, parameters = signature.declared.types[name], signature.python.parameters
    is_untyped = type_ == OtherType(Any) or (
        isinstance(type_, ArrayType) and type_.kind == "jax" and not type_.has_shape
    )
    is_named = name.endswith(("key", "rng")) and parameters.keys().isdisjoint(("query", "value"))
    return is_untyped and is_named and parameters[name].default is not None
