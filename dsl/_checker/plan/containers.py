"""Planning a value that has several forms: one option of a union, or a collection of some length."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any

from dsl._checker.case import Build, CannotBuild, Extent, Guess
from dsl._checker.plan.arrays import LENGTH, NO_DEFAULT, ON_THE_HOST, on_the_host
from dsl._checker.plan.classes import has_python_init
from dsl._checker.plan.instances import InstancePlanner
from dsl._signatures.namespace import Namespace
from dsl._signatures.reading import holds_arrays
from dsl._signatures.types import (
    DTYPE,
    NONE,
    ArrayType,
    CallableType,
    CollectionType,
    FunctionType,
    OtherType,
    ScalarType,
    Type,
    UnionType,
    show_type,
)

LENGTHS = (2, 1, 3)
_WORDS = 6


class ContainerPlanner(InstancePlanner):
    @abc.abstractmethod
    def _plan_number(self, cls: type, path: str, default: Any, *, may_be_array: bool) -> Build: ...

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
        buildable: list[Type] = [
            o for o in dict.fromkeys(options) if o == DTYPE or not isinstance(o, OtherType | FunctionType)
        ]
        if len(buildable) < len(set(options)):
            self.case.gaps.append(f"`{path}` was checked only at the options that can be built")
            buildable = self._instead_of(buildable, options, path, names)
        ordered: Sequence[Type] = sorted(buildable, key=lambda option: option == NONE) or options
        is_scalar = all(isinstance(o, ScalarType) or (isinstance(o, ArrayType) and not o.axes) for o in ordered)
        label = f"each {show_type(union)}" if is_scalar else self._group or path
        chosen = self.choose(label, ordered, show_type, is_scalar) if ordered[1:] else ordered[0]
        self.case.has_overloads |= sum(isinstance(option, CallableType) for option in ordered) > 1
        if isinstance(chosen, ScalarType) and chosen.cls in (int, float) and self._is_plain_jax:
            return self._plan_number(chosen.cls, path, default, may_be_array=any(not a.axes for a in arrays))
        group, self._group = self._group, f"{self._group or path} as {show_type(chosen)}"
        try:
            return self.plan(chosen, path, names, default)
        finally:
            self._group = group

    def _instead_of(self, usual: list[Type], options: list[Type], path: str, names: Namespace) -> list[Type]:
        """If a union's arrays do not fit, the function may want one of its classes, in all of a parameter's fields."""
        classes = (o for o in options if isinstance(o, OtherType) and has_python_init(o.annotation))
        if self._is_plain_jax and usual and (cls := next((c for c in classes if self._can_plan(c, path, names)), None)):
            label = f"options in {path.partition('.')[0]}"
            if self.choose_guess(label, ("arrays", "classes"), str) == "classes":
                advice = f"`{path}` was taken for a {cls.annotation.__name__}"
                self.case.guesses.append(Guess(advice, has_sizes=False, label=label))
                return [cls]
        return usual

    def _plan_collection(self, type_: CollectionType, path: str, names: Namespace, default: Any) -> Build:
        if not holds_arrays(type_.item):
            unknown = f"the length of `{path}` is unknown; give it a default, or a tuple type of fixed length"
            if default is not NO_DEFAULT or type_.kind in ("dict", "pytree"):
                raise CannotBuild(unknown)
            self.case.guess(unknown)
        if type_.kind == "pytree":
            return self._plan_pytree(type_.item, path, names)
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

    def _plan_pytree(self, leaf: Type, path: str, names: Namespace) -> Build:
        label = f"structure of {path}"
        self.case.guesses.append(Guess(f"the structure of `{path}` is unknown", label=label, opposite="dict"))
        structure = self.choose_guess(label, ("leaf", "dict", "list"), str)
        if structure == "leaf":
            return self.plan(leaf, path, names)
        keys: Sequence[Any] = (0, 1) if structure == "list" else self._words() or ("first", "second")
        items = {key: self.plan(leaf, f"{path}[{key!r}]", names) for key in keys}
        if structure == "list":
            return lambda inputs: [build(inputs) for build in items.values()]
        return lambda inputs: {key: build(inputs) for key, build in items.items()}
