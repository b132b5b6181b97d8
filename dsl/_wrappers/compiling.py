"""`@dsl.jit`."""

import functools
import inspect
import types
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import Any, ParamSpec, TypeVar, overload

import jax

from dsl._compat.fusions import guard_fusions
from dsl._core import proof
from dsl._core.alarms import raise_carried
from dsl._core.frames import boundary, hide_internals
from dsl._core.guards import check_level
from dsl._core.precision import NeedsX64, Width, as_body, require_widened, settings, widening
from dsl._core.sizes import describe
from dsl._core.tensor import TensorBase, set_array
from dsl._ops import Tensor
from dsl._signatures.likeness import is_array
from dsl._signatures.promises import Names
from dsl._signatures.reading import is_static
from dsl._signatures.signature import Signature
from dsl._signatures.types import FLOAT
from dsl._wrappers.callables import Boxed, box, has_settings, takes_callables
from dsl._wrappers.contract import ATTRIBUTE, contract_of
from dsl._wrappers.guarding import run_with_guards
from dsl._wrappers.memory import remember
from dsl._wrappers.pickling import picklable
from dsl._wrappers.results import pack, require_returnable, settling
from dsl._wrappers.typed import is_callable_record, typed
from typeclasses import DTypeError, TensorTypeError, string

P = ParamSpec("P")
R = TypeVar("R")

DONATED = "__dsl_donated__"
_new = object.__new__


@overload
def jit(
    function: Callable[P, R],
    /,
    *,
    where: str = "",
    prove: bool = True,
    independent: Names = (),
    causal: Names = (),
    trusted: bool = False,
    donate: str | Sequence[str] = (),
) -> Callable[P, R]: ...
@overload
def jit(
    *,
    where: str = "",
    prove: bool = True,
    independent: Names = (),
    causal: Names = (),
    trusted: bool = False,
    donate: str | Sequence[str] = (),
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
@picklable
@boundary
def jit(
    function: Any = None,
    /,
    *,
    where: str = "",
    prove: bool = True,
    independent: Names = (),
    causal: Names = (),
    trusted: bool = False,
    donate: str | Sequence[str] = (),
) -> Any:
    """`typed` plus `jax.jit`. Parameters of type `int`, `bool`, `str` or `Literal` are static, and so are functions.

    A layer is traced, whether it is an argument of type `Callable` or the very thing that is compiled.
    Types are checked while JAX traces, so a call at shapes that were seen before pays nothing for them.
    `donate` names the parameters whose memory the result may take over; they cannot be used after the call.
    """
    options: dict[str, Any] = {"where": where, "prove": prove, "independent": independent, "causal": causal}
    options |= {"trusted": trusted}
    if function is None:
        return functools.partial(jit, donate=donate, **options)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(jit(function.__func__, donate=donate, **options))
    if isinstance(function, types.MethodType):
        return types.MethodType(jit(function.__func__, donate=donate, **options), function.__self__)
    if is_callable_record(function):
        method = jit(type(function).__call__, donate=donate, **options)
        getattr(method, ATTRIBUTE).boxes_receiver = not all(map(is_array, jax.tree.leaves(function)))
        return types.MethodType(method, function)
    checked = typed(function, **options)
    getattr(checked, ATTRIBUTE).is_compiled = True
    return compile_typed(checked, donate)


def compile_typed(checked: Callable[..., Any], donate: str | Sequence[str]) -> Callable[..., Any]:
    """Compile a function that is under `typed`, whose checks and proofs then run while JAX traces."""
    compiled = _Compiled(checked, (donate,) if isinstance(donate, str) else tuple(donate))

    @functools.wraps(checked)
    def call(*args: Any, **kwargs: Any) -> Any:
        # Every call pays for these lines, so they make no call that they can do without.
        try:
            if proof.checks_running and proof.state.checking:
                return compiled.run_in_check(args, kwargs)
            try:
                result = compiled.run(*args, **kwargs) if kwargs else compiled.run(*args)
            except NeedsX64:
                result = compiled.widen(args, kwargs)
            except TypeError as error:
                refuse_strings(checked.__name__, (args, kwargs))
                if not isinstance(error, TensorTypeError) and compiled.box_models(args, kwargs):
                    return call(*args, **kwargs)
                raise
            if type(result) is tuple:
                return result[1].run(result[0])
        except (TypeError, ValueError, IndexError, ZeroDivisionError, jax.errors.JaxRuntimeError) as error:
            raise_carried(error)
            hide_internals(error)
            raise
        tensor = _new(Tensor)
        set_array(tensor, result)
        return tensor

    setattr(call, DONATED, compiled.donated)
    getattr(checked, ATTRIBUTE).compiled = call
    return call


class _Compiled:
    def __init__(self, checked: Callable[..., Any], donated: tuple[str, ...]) -> None:
        guard_fusions()
        self.donated, self._checked, self._name = donated, checked, checked.__name__
        parameters = inspect.signature(checked).parameters
        for unknown in (parameter for parameter in donated if parameter not in parameters):
            raise TypeError(f"{self._name} has no parameter {unknown!r} to donate; it has {', '.join(parameters)}")
        self._has_checks = check_level() != "off"
        self.run: Callable[..., Any] = self._run_first
        self._jitted: Callable[..., Any]
        self._wide_calls: dict[tuple[Any, ...], list[Width]] = {}
        self._models: list[str] = []
        """The parameters that have been given a model with leaves that cannot be traced."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Compiled, (self._checked, self.donated)

    def run_in_check(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Convert arguments and results as `jax.jit` does, but stay in the caller's trace, where lemmas serve."""
        signature = self._signature(args)
        call, static, boxed = signature.bind(args, kwargs), _static_names(signature), self._boxed(signature)
        models = self._new_models(signature, call) + self._models
        for name, value in call.arguments.items():
            if name in boxed or name in models:
                call.arguments[name] = Boxed.of(value).open()
            elif name not in static:
                call.arguments[name] = _as_traced(value)
            elif not isinstance(value, Hashable):
                hash(value)
        args, kwargs = _with_floats(signature, call)
        result = widening(self._name, lambda: as_body(self._checked)(*args, **kwargs), (args, kwargs))
        require_returnable(self._name, result, kept := _settings_of(call, models))
        return _as_traced(result, jax.Array | str, kept)

    def box_models(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """After JAX has refused a call: trace only the arrays of its models from now on. Gives whether it has any."""
        signature = self._signature(args)
        if found := self._new_models(signature, signature.bind(args, kwargs)):
            self._models += found
            self.run = self._run_first
        return bool(found)

    def _new_models(self, signature: Signature, call: inspect.BoundArguments) -> list[str]:
        untraced = (*_static_names(signature), *self._boxed(signature))
        return [n for n in _single_names(signature) if n not in untraced and has_settings(call.arguments.get(n))]

    def widen(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """JAX does not cache a trace that failed, so the calls that need 64 bits are remembered here."""
        remember(self._wide_calls, _dtypes(args, kwargs), [])
        self.run = self._run_by_width
        return self.run(*args, **kwargs)

    def _run_by_width(self, /, *args: Any, **kwargs: Any) -> Any:
        if (found := self._wide_calls.get(_dtypes(args, kwargs))) is None:
            return self._jitted(*args, **kwargs)
        return widening(self._name, lambda: self._jitted(*args, **kwargs), (args, kwargs), found)

    def _run_first(self, /, *args: Any, **kwargs: Any) -> Any:
        signature = self._signature(args)
        boxed = self._boxed(signature)

        @functools.wraps(self._checked)
        def traced(*args: Any, **kwargs: Any) -> Any:
            require_widened(self._name, (args, kwargs))
            call = signature.bind(args, kwargs)
            call.arguments |= {name: value.open() for name, value in call.arguments.items() if name in boxed}
            args, kwargs = _with_floats(signature, call)

            @functools.wraps(self._checked)
            def compute() -> Any:
                result = as_body(self._checked)(*args, **kwargs)
                require_returnable(self._name, result, kept := _settings_of(call, self._models))
                return pack(result, kept)

            packed, checked = run_with_guards(compute) if self._has_checks else (compute(), None)
            return packed if checked is None else settling(packed, checked)

        jitted = jax.jit(traced, static_argnames=_static_names(signature), donate_argnames=self.donated)

        def run_boxed(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = box(boxed, signature.positional, args, kwargs)
            return jitted(*args, **kwargs)

        self.run = self._jitted = run_boxed if boxed else jitted
        return self.run(*args, **kwargs)

    def _boxed(self, signature: Signature) -> list[str]:
        receiver = signature.positional[:1] if getattr(contract_of(self._checked), "boxes_receiver", False) else []
        return receiver + _boxed_names(signature) + self._models

    def _signature(self, args: tuple[Any, ...]) -> Signature:
        contract = contract_of(self._checked)
        assert contract is not None
        return contract.signature(args[0] if args else None)


def _settings_of(call: inspect.BoundArguments, models: Iterable[str]) -> set[int]:
    return {id(leaf) for name in models for leaf in jax.tree.leaves(call.arguments.get(name)) if not is_array(leaf)}


def _as_traced(tree: Any, classes: Any = jax.Array, kept: Container[int] = ()) -> Any:
    if all(isinstance(leaf, classes) for leaf in jax.tree.leaves(tree)):
        return tree
    return jax.tree.map(lambda x: x if isinstance(x, classes) or id(x) in kept else _through_jit(x), tree)


@jax.jit
def _through_jit(value: Any) -> Any:
    return value


def _with_floats(signature: Signature, call: inspect.BoundArguments) -> tuple[tuple[Any, ...], dict[str, Any]]:
    floats = (name for name in call.arguments if signature.declared.types[name] == FLOAT)
    call.arguments |= {name: _as_scalar(call.arguments[name]) for name in floats}
    return call.args, call.kwargs


def _as_scalar(value: Any) -> Any:
    """An int or a NumPy scalar for a `float` parameter is traced as what it is; make it a weakly typed float."""
    if not isinstance(value, jax.Array) or value.shape:
        return value
    is_float = jax.typeof(value).weak_type and jax.numpy.issubdtype(value.dtype, jax.numpy.floating)
    return value if is_float else jax.lax.full_like(jax.numpy.asarray(1.0), value)


def refuse_strings(name: str, inputs: Any) -> None:
    for leaf in jax.tree.leaves(inputs, lambda node: isinstance(node, TensorBase)):
        if isinstance(leaf, TensorBase) and getattr(leaf.array, "dtype", None) == string.dtype:
            raise DTypeError(
                f"{name} cannot be compiled for {describe(leaf)}: string tensors stay on the host",
                "turn the text into integers first, or use `dsl.typed`",
                code="host-only",
            ) from None


def _static_names(signature: Signature) -> list[str]:
    names: list[str] = []
    for name, parameter in signature.python.parameters.items():
        is_plain = parameter.annotation is parameter.empty and type(parameter.default) in (int, bool, str)
        is_class = signature.owner is not None and signature.owner.receiver == "class" and not names
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if not is_variadic and (is_plain or is_class or is_static(signature.declared.types[name], floats=False)):
            names.append(name)
    return [name for name in names if name not in _boxed_names(signature)]


def _boxed_names(signature: Signature) -> list[str]:
    """The parameters that may be given a function or a layer."""
    return [name for name in _single_names(signature) if takes_callables(signature.declared.types[name])]


def _single_names(signature: Signature) -> list[str]:
    return [p.name for p in signature.python.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _dtypes(args: Any, kwargs: Any) -> tuple[Any, ...]:
    """The dtypes of a call, with the static values, such as a `dtype=`, that may ask for 64 bits."""
    leaves = jax.tree.leaves((args, kwargs))
    return settings(), *(x if isinstance(x, type | str | bool) else getattr(x, "dtype", None) for x in leaves)
