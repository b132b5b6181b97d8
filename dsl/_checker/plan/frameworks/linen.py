"""Calling a method of a Linen module, which runs only inside `init` or `apply`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from dsl._checker.plan.frameworks.loaded import derives_from, loaded
from dsl._compat.linen import as_method
from dsl._signatures.signature import Signature

MODULE = "flax.linen.Module"
OWN_FIELDS = ("parent", "name")
"""Linen adds these to every module."""

_BINDING = "_dsl_binding"


class _Binding(NamedTuple):
    variables: Any
    streams: tuple[str, ...]
    """The names of its random streams."""


def detached(value: Any) -> Any:
    """A bound module as one that can be copied: without its scope, and with its variables as a further attribute."""
    if not derives_from(type(value), MODULE) or value.scope is None:
        return value
    module, variables = value.unbind()
    # While it is being initialised, its variables are those that the call will make.
    if not value.is_initializing():
        vars(module)[_BINDING] = _Binding(variables, tuple(value.scope.rngs))
    return module


def method_of_apply(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any, Any]:
    """`model.apply(variables, x, method="encode")` as `bound.encode(x)`. Any other call is left as it is."""
    module = getattr(function, "__self__", None)
    if not derives_from(type(module), MODULE) or function.__func__ is not loaded(MODULE).apply or not args:
        return function, args, kwargs
    own = {name: value for name, value in kwargs.items() if name not in ("capture_intermediates", "mutable")}
    method, rngs = own.pop("method", None) or "__call__", own.pop("rngs", None)
    method = getattr(type(module), method) if isinstance(method, str) else getattr(method, "__func__", method)
    bound = module.bind(args[0], rngs=_keys(tuple(rngs) if isinstance(rngs, dict) else (), 0))  # type: ignore[union-attr]
    return method, (bound, *args[1:]), own


def is_method(signature: Signature) -> bool:
    owner = None if signature.builds_self else signature.owner
    return owner is not None and owner.receiver == "instance" and derives_from(owner.cls, MODULE)


def applying(signature: Signature) -> Callable[..., Any]:
    """The method, run on the module's variables, or else on those that `init` makes for the same arguments."""
    assert signature.owner is not None
    method = as_method(signature.function, getattr(signature.owner.cls, signature.body.__name__, None))

    def apply(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        def run(bound: Any) -> Any:
            return method(bound, *args, **kwargs)

        variables, streams = vars(module).get(_BINDING) or (module.init(_keys((), 0), method=run), ())
        all_but_parameters = loaded("flax.core.DenyList")("params")
        return module.apply(variables, rngs=_keys(streams, 1), method=run, mutable=all_but_parameters)[0]

    return apply


def _keys(streams: tuple[str, ...], seed: int) -> dict[str, Any]:
    """Linen draws from `params` for any stream that is missing."""
    names = dict.fromkeys(("params", "dropout", *streams))
    return dict(zip(names, jax.random.split(jax.random.key(seed), len(names)), strict=True))
