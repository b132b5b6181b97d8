"""What stands for a `Callable` with shapes or a `Protocol` in the proof of a signature: a record that just fits."""

import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

import jax

from dsl._checker.case import Build, Inputs
from dsl._checker.plan.arrays import ArrayPlanner
from dsl._checker.plan.fitting import check_arguments, own_names
from dsl._checker.plan.unknowns import Undetermined, dtypes_of, filled, value_of
from dsl._compat.frames import Owner, library_of, owner_of
from dsl._compat.symbolic import active_path
from dsl._core.sizes import describe
from dsl._signatures.binding import Binder, TypedCallable
from dsl._signatures.namespace import Namespace
from dsl._signatures.shapes import Axis
from dsl._signatures.types import ArrayType, CallableType, Type, parts
from dsl._sizes.expressions import evaluate, names_in


class CallablePlanner(ArrayPlanner):
    def _plan_callable(
        self, methods: Mapping[str, Type], fields: dict[str, Build], path: str, names: Namespace
    ) -> Build:
        """`fields` builds the attributes that a protocol declares."""
        typed = {name: type_ for name, type_ in methods.items() if isinstance(type_, CallableType)}
        for type_ in typed.values():
            for name in own_names(type_)[1]:
                self._plan_axis(Axis(names.resolve(name), variadic=name.startswith("*")), "", path)
        self.case.has_stand_ins = True
        self._callables.append((path, [names.resolve(n) for type_ in typed.values() for n in own_names(type_)[0]]))
        arrays = (part for type_ in typed.values() for part in parts(type_) if isinstance(part, ArrayType))
        kind: Any = next((array.kind for array in arrays if array.kind != "numpy"), "tensor")
        # Weights of two ranks, since the body may train them, and must then take whatever it finds.
        shapes = {"matrix": ("rows", "columns"), "vector": ("length",)}
        weights = {
            name: ArrayType(kind, tuple(Axis(f"{path}.{axis}") for axis in axes), category="Float")
            for name, axes in shapes.items()
        }
        plain = Namespace(frozenset(), {})
        builds = {f"_{name}": self._plan_array(type_, f"{path}.{name}", plain) for name, type_ in weights.items()}

        def build(inputs: Inputs) -> Any:
            held = {name: field(inputs) for name, field in (builds | fields).items()}
            return StandIn(_Declared(methods, path, names, self._bindings(inputs), held), held)

        return build

    def _bindings(self, inputs: Inputs) -> Binder:
        """The sizes and the dtypes of the whole case. A callable must take any others."""
        known = Binder()
        known.sizes |= {name: inputs.sizes[name] for name in self.case.names}
        known.sizes |= {
            name: tuple(evaluate(s, inputs.sizes) for s in sizes) for name, sizes in self._variadics.items()
        }
        known.dtypes |= self._variables
        return known

    def _assume_callables_fit(self) -> None:
        for path, sizes in self._callables:
            names = dict.fromkeys(name for size in sizes for name in names_in(size))
            free = [n.rpartition(".")[2] for n in names if n not in self.case.names and n not in self._variadics]
            at_any = f" at any {', '.join(free)}" if free else ""
            self.case.assumed.append(
                f"{path} fits its signature{at_any}, and nothing depends on which weights it holds"
            )


class _Declared:
    """What a stand-in knows of itself. It is static, and compared by identity."""

    def __init__(
        self, methods: Mapping[str, Type], path: str, names: Namespace, known: Binder, held: dict[str, Any]
    ) -> None:
        self.methods, self.path, self.names, self.known, self.fields = methods, path, names, known, tuple(held)
        self.weights = _types_of_weights(held)


def _types_of_weights(fields: Mapping[str, Any]) -> list[str]:
    return [describe(fields[name]) for name in ("_matrix", "_vector")]


@jax.tree_util.register_pytree_with_keys_class
class StandIn:
    def __init__(self, declared: _Declared, fields: dict[str, Any]) -> None:
        vars(self).update(fields, _declared=declared)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if "__call__" not in self._declared.methods:
            raise TypeError(f"the type of `{self._declared.path}` has no `__call__`")
        return self._method("__call__")(self, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in self._declared.methods:
            return types.MethodType(self._method(name), self)
        self._note_question()
        raise AttributeError(f"the type of `{self._declared.path}` does not declare `{name}`")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        self._note_question()
        return StandIn

    def __eq__(self, other: object) -> bool:
        self._note_question()
        return self is other

    __hash__ = object.__hash__

    def _note_question(self) -> None:
        """The real value may give another answer to `isinstance`, `hasattr` or `==`."""
        frame: Any = sys._getframe(2)
        while frame.f_code.co_filename.startswith("<frozen abc"):
            frame = frame.f_back
        file, path = frame.f_code.co_filename, active_path()
        if path is not None and owner_of(file) is Owner.USER and library_of(file) is None:
            path.give_up(f"the code asks what `{self._declared.path}` is, beyond its declared type")

    def _method(self, name: str) -> Callable[..., Any]:
        declared = self._declared
        type_, path = declared.methods[name], f"{declared.path}.{name}".removesuffix(".__call__")

        def call(this: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not isinstance(type_, CallableType):
                raise Undetermined(f"the annotations of `{path}` do not give the shapes of its result")
            if (symbolic := active_path()) is not None and _types_of_weights(vars(this)) != declared.weights:
                symbolic.give_up(f"`{declared.path}` is called after its weights were stacked, cast or taken out")
            binder = check_arguments(TypedCallable(type_, this, path, declared.names), declared.known, args, kwargs)
            result = value_of(type_.result, f"{path}(...)", declared.names, binder, dtypes_of((args, kwargs)))
            return filled(result, (this, args, kwargs))

        return call

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], _Declared]:
        return [(jax.tree_util.GetAttrKey(name), vars(self)[name]) for name in self._declared.fields], self._declared

    @classmethod
    def tree_unflatten(cls, declared: _Declared, children: Any) -> "StandIn":
        return cls(declared, dict(zip(declared.fields, children, strict=True)))
