"""`@dsl.jit`."""

import functools
import inspect
import threading
import types
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, overload

import jax

from dsl._compat.fusions import guard_fusions
from dsl._core.frames import boundary, hide_internals
from dsl._core.precision import NeedsX64, Width, as_body, require_widened, settings, widening
from dsl._core.proof import checks_running, state
from dsl._core.sizes import describe
from dsl._core.tensor import TensorBase, set_array
from dsl._ops import Tensor
from dsl._signatures.reading import is_static
from dsl._signatures.signature import Signature
from dsl._signatures.types import FLOAT
from dsl._wrappers.contract import ATTRIBUTE, check_level, contract_of, is_enclosed
from dsl._wrappers.memory import remember
from dsl._wrappers.overlapping import prove_while_compiling
from dsl._wrappers.results import pack
from dsl._wrappers.typed import typed
from typeclasses import DTypeError, string

P = ParamSpec("P")
R = TypeVar("R")

DONATED = "__dsl_donated__"
_new = object.__new__


@overload
def jit(
    function: Callable[P, R], /, *, where: str = "", prove: bool = True, donate: str | Sequence[str] = ()
) -> Callable[P, R]: ...
@overload
def jit(
    *, where: str = "", prove: bool = True, donate: str | Sequence[str] = ()
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
@boundary
def jit(function: Any = None, /, *, where: str = "", prove: bool = True, donate: str | Sequence[str] = ()) -> Any:
    """`typed` plus `jax.jit`. Parameters of type `int`, `bool`, `str`, `Literal` or `Callable` are static.

    Types are checked while JAX traces, so a call at shapes that were seen before pays nothing for them.
    `donate` names the parameters whose memory the result may take over; they cannot be used after the call.
    """
    if function is None:
        return functools.partial(jit, where=where, prove=prove, donate=donate)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(jit(function.__func__, where=where, prove=prove, donate=donate))
    if isinstance(function, types.MethodType):
        return types.MethodType(jit(function.__func__, where=where, prove=prove, donate=donate), function.__self__)
    checked = typed(function, where=where, prove=False)
    getattr(checked, ATTRIBUTE).is_compiled = True
    return compile_typed(checked, donate, prove and not is_enclosed(function))


def compile_typed(checked: Callable[..., Any], donate: str | Sequence[str], prove: bool = False) -> Callable[..., Any]:
    """Compile a function that is under `typed`. With `prove`, the proof is left to this wrapper."""
    guard_fusions()
    contract, name = contract_of(checked), checked.__name__
    assert contract is not None
    contract.proves |= prove
    prove = prove and check_level() == "full"
    donated = (donate,) if isinstance(donate, str) else tuple(donate)
    parameters = inspect.signature(checked).parameters
    for unknown in (parameter for parameter in donated if parameter not in parameters):
        raise TypeError(f"{name} has no parameter {unknown!r} to donate; it has {', '.join(parameters)}")
    run: Callable[..., Any]
    compiled: Callable[..., Any]
    proving = threading.RLock()
    wide_calls: dict[tuple[Any, ...], list[Width]] = {}

    @functools.wraps(checked)
    def traced(*args: Any, **kwargs: Any) -> Any:
        require_widened(name, (args, kwargs))
        signature = contract.signature(args[0] if args else None)
        call = signature.bind(args, kwargs)
        floats = (name for name in call.arguments if signature.declared.types[name] == FLOAT)
        call.arguments |= {name: _as_scalar(call.arguments[name]) for name in floats}
        return pack(as_body(checked)(*call.args, **call.kwargs))

    def compile_first(*args: Any, **kwargs: Any) -> Any:
        nonlocal run, compiled
        signature = contract.signature(args[0] if args else None)
        jitted = jax.jit(traced, static_argnames=_static_names(signature), donate_argnames=donated)
        if prove:
            if contract.postpone((args, kwargs)):
                return jitted(*args, **kwargs)
            with proving:  # another thread would find this one's trace, and miss the callees whose proofs wait
                prove_while_compiling(contract, jitted, args, kwargs)
        run = compiled = jitted
        return run(*args, **kwargs)

    def run_by_width(*args: Any, **kwargs: Any) -> Any:
        """JAX does not cache a trace that failed, so the calls that need 64 bits are remembered here."""
        if (found := wide_calls.get(_dtypes(args, kwargs))) is None:
            return compiled(*args, **kwargs)
        return widening(name, lambda: compiled(*args, **kwargs), (args, kwargs), found)

    run = compiled = compile_first

    @functools.wraps(checked)
    def call(*args: Any, **kwargs: Any) -> Any:
        # Every call pays for these lines, so they make no call that they can do without.
        nonlocal run
        try:
            if checks_running and state.checking:
                return checked(*args, **kwargs)
            try:
                result = run(*args, **kwargs) if kwargs else run(*args)
            except NeedsX64:
                remember(wide_calls, _dtypes(args, kwargs), [])
                run = run_by_width
                result = run(*args, **kwargs)
            except TypeError:
                refuse_strings(name, (args, kwargs))
                raise
        except (TypeError, ValueError, IndexError) as error:
            hide_internals(error)
            raise
        if type(result) is tuple:
            return result[1].run(result[0])
        tensor = _new(Tensor)
        set_array(tensor, result)
        return tensor

    setattr(call, DONATED, donated)
    return call


def _as_scalar(value: Any) -> Any:
    """A NumPy scalar for a `float` parameter is traced as an array; make it weakly typed, as a Python float is."""
    is_array = isinstance(value, jax.Array) and not value.shape and not jax.typeof(value).weak_type
    return jax.lax.full_like(jax.numpy.asarray(1.0), value) if is_array else value


def refuse_strings(name: str, inputs: Any) -> None:
    for leaf in jax.tree.leaves(inputs, lambda node: isinstance(node, TensorBase)):
        if isinstance(leaf, TensorBase) and leaf.dtype == string.dtype:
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
    return names


def _dtypes(args: Any, kwargs: Any) -> tuple[Any, ...]:
    """The dtypes of a call, with the static values, such as a `dtype=`, that may ask for 64 bits."""
    leaves = jax.tree.leaves((args, kwargs))
    return settings(), *(x if isinstance(x, type | str | bool) else getattr(x, "dtype", None) for x in leaves)
