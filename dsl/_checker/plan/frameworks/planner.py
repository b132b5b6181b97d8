"""Planning the instances that a framework makes in its own way."""

import abc
import dataclasses
import functools
from typing import Any

from dsl._checker.case import Build, CannotBuild, Guess, Inputs
from dsl._checker.plan.arrays import NO_DEFAULT
from dsl._checker.plan.classes import construct
from dsl._checker.plan.frameworks import linen
from dsl._checker.plan.frameworks.loaded import derives_from, gradient_descent, is_of_framework, loaded
from dsl._checker.plan.instances import InstancePlanner
from dsl._checker.plan.unknowns import once
from dsl._signatures.namespace import Namespace, field_path
from dsl._signatures.reading import read_fields
from dsl._signatures.signature import Signature
from dsl._signatures.types import INT, ChoiceType, OtherType, RecordType, Type, UnionType

_EQUINOX, _NNX = "equinox.Module", "flax.nnx.Module"
_RNGS, _OPTIMIZER, _STATE = "flax.nnx.Rngs", "flax.nnx.Optimizer", "equinox.nn.State"
_OF_MODES = frozenset({"Dropout", "BatchNorm", "dropout_rate", "deterministic", "use_running_average"})
_READ_VARIABLES = frozenset({"get_variable", "variables"})


class FrameworkPlanner(InstancePlanner, abc.ABC):
    @functools.cached_property
    def _modules(self) -> list[Build]:
        """The modules among the arguments. A state and an optimiser are made from them, whichever comes first."""
        return []

    def _plan_instance(self, type_: RecordType, path: str, names: Namespace) -> Build:
        cls = type_.cls
        if cls in map(loaded, (_EQUINOX, _NNX, linen.MODULE)):
            raise CannotBuild(f"`{path}` may be any module; annotate it with its own class, or check a call")
        if cls is loaded(_RNGS):
            return lambda inputs: cls(0)
        if cls is loaded(_STATE):
            self.case.assumed.append(f"{path} is the initial state of the modules among the arguments")
            return lambda inputs: cls([build(inputs) for build in self._modules])
        if cls is loaded(_OPTIMIZER):
            self.case.gaps.append(f"`{path}` was taken for plain gradient descent; check a call to prove your own")
            return self._build_optimizer
        if derives_from(cls, linen.MODULE):
            return self._plan_linen(type_, path, names)
        build = super()._plan_instance(type_, path, names)
        if derives_from(cls, _NNX) and not self._records:
            self.case.assumed.append(f"the variables of {path} are as `__init__` made them")
            build = self._in_each_mode(build)
        if derives_from(cls, _EQUINOX) or derives_from(cls, _NNX):
            self._modules.append(build := once(build))
        return build

    def _init_of(self, cls: type) -> Signature:
        signature = super()._init_of(cls)
        types, parameters = dict(signature.declared.types), dict(signature.python.parameters)
        if derives_from(cls, _NNX) and types.get("rngs") == OtherType(Any):
            types["rngs"], parameters["rngs"] = OtherType(loaded(_RNGS)), parameters["rngs"].replace(annotation=_RNGS)
        for name in ("num_embeddings", "embedding_size", "key") if cls is loaded("equinox.nn.Embedding") else ():
            parameters[name] = parameters[name].replace(default=NO_DEFAULT)  # None is for a given `weight`
        if is_of_framework(cls):
            self.case.guess(f"only a {cls.__name__} with the default options was checked; check a call")
            parameters = {name: p for name, p in parameters.items() if p.default is NO_DEFAULT}
        for name in parameters if is_of_framework(cls) else ():
            if (usual := _usual_type(name, types[name])) != types[name]:
                self.case.guess(f"`{cls.__name__}.{name}` was taken for the usual kind of value; check a call")
                types[name] = usual
        return dataclasses.replace(
            signature,
            python=signature.python.replace(parameters=list(parameters.values())),
            declared=dataclasses.replace(signature.declared, types=types),
        )

    def _in_each_mode(self, build: Build) -> Build:
        has_modes = self._read is None or not _OF_MODES.isdisjoint(self._read)
        if not has_modes or self.choose("mode", ("as built", "eval"), str, minor=True) != "eval":
            return build

        def build_for_eval(inputs: Inputs) -> Any:
            (module := build(inputs)).eval()
            return module

        return build_for_eval

    def _build_optimizer(self, inputs: Inputs) -> Any:
        modules = [module for build in self._modules if derives_from(type(module := build(inputs)), _NNX)]
        if len(modules) != 1:
            raise ValueError("an optimiser can be made only for a function of one module; check a call")
        return loaded(_OPTIMIZER)(modules[0], gradient_descent(), wrt=loaded("flax.nnx.Param"))

    def _plan_linen(self, type_: RecordType, path: str, outer: Namespace) -> Build:
        """Its fields are settings and not weights, so an int with no default is a size, like one for an `__init__`."""
        cls, record, names = type_.cls, read_fields(type_), outer.enter(type_, path)
        if cls in self._records:
            raise CannotBuild(f"`{path}` contains its own type, {cls.__name__}")
        fields = (field for field in dataclasses.fields(cls) if field.init and field.name not in linen.OWN_FIELDS)
        defaults = {field.name: _default_of(field) for field in fields}
        ints = (name for name in record.int_entries if name in defaults)
        sizes = [name for name in ints if defaults[name] is NO_DEFAULT or name in names.named]
        names = dataclasses.replace(names, named=names.named.union(sizes))
        self._records.append(cls)
        try:
            builds = {
                name: self._plan_entry(record, name, record.types[name], field_path(type_, path, name), names, default)
                for name, default in defaults.items()
            }
        finally:
            self._records.pop()
        if resolved := {size for size in map(names.resolve, sizes) if isinstance(size, str)}:
            self.case.loose.of_init = resolved | (self.case.loose.of_init or set())
            self.case.loose.init_ints |= resolved - set(names.links.values())
        if not _READ_VARIABLES.isdisjoint(self._read or ()):
            advice = f"`{path}` reads variables that another method may make; check a call of `apply`"
            self.case.guesses.append(Guess(advice, is_gap=False, has_sizes=False))
        if type_.is_self:
            self.case.loose.of_result.update(sizes)
            self.case.assumed.append("its variables are those that `init` makes for the same arguments")
        return lambda inputs: construct(cls, **{name: build(inputs) for name, build in builds.items()})


def _usual_type(name: str, type_: Type) -> Type:
    """A layer of the framework's own has an int for a size, where it also takes `"scalar"` or a tuple."""
    if name == "depth":  # a number of layers, which has no bearing on the shapes at the two ends
        return ChoiceType((1,))
    return INT if isinstance(type_, UnionType) and INT in type_.options else type_


def _default_of(field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return NO_DEFAULT if field.default is dataclasses.MISSING else field.default
