"""Calling a function as a user would, between the checks of its arguments and of its result."""

import contextlib
import dataclasses
import inspect
import itertools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from dsl._checker.plan.blanks import Blank, use
from dsl._checker.plan.callables import StandIn
from dsl._checker.plan.fitting import holding, try_out
from dsl._checker.plan.frameworks import linen
from dsl._core.guards import Role
from dsl._core.precision import as_body, widening
from dsl._core.proof import state
from dsl._signatures.binding import Binder
from dsl._signatures.bounding import hold_to_bounds
from dsl._signatures.faults import Fault
from dsl._signatures.reading import holds_arrays
from dsl._signatures.signature import Signature, argument_error
from dsl._signatures.types import RecordType

_MOST_ITEMS = 32


@dataclasses.dataclass
class Progress:
    has_arguments: bool = False
    """Whether they were built, and passed their check."""
    unchecked: str | None = None
    """A part of the result that its check let through unread."""
    faults: list[Fault] = dataclasses.field(default_factory=list)
    """All those of the result. Its error names only the first."""


def call_checked(
    signature: Signature, built: dict[str, Any], progress: Progress, keywords: Collection[str] = (), /, **sizes: Any
) -> Any:
    """`sizes` has those that the result is held to, though no argument's annotation gives them."""
    arguments = inspect.BoundArguments(signature.python, dict(built))
    arguments.apply_defaults()
    binder = signature.check_arguments(arguments.arguments)
    binder.unchecked.clear()
    binder.sizes = sizes | binder.sizes
    given = len(binder.callables)
    progress.has_arguments, state.scope = True, signature.scope(binder)
    hold_to_bounds(signature.name, binder, None, Role.PREMISE)
    with holding(signature, binder, *_as_passed(signature, built, keywords)) as (args, kwargs):
        function = linen.applying(signature) if linen.is_method(signature) else signature.function
        value = args[0](*args[1:], **kwargs) if signature.is_init else function(*args, **kwargs)
        if is_drained := signature.can_be_drained and inspect.isgenerator(value):
            value = _drain(signature, binder, value)
        if _has_rules(inspect.unwrap(signature.function, stop=_has_rules)):
            _differentiate(function, args, kwargs)
    state.scope = None
    if signature.is_init:
        _check_instance(signature, binder, value)
    elif not is_drained:
        progress.faults = binder.faults
        signature.check_result(binder, value)
        for returned in binder.callables[given:]:
            # One trace speaks for all calls only of a stand-in, which has nothing but its type.
            if type(getattr(returned.value, "__self__", returned.value)) is not StandIn or not try_out(
                returned, binder
            ):
                binder.unchecked.append(f"the shapes inside `{returned.path}`, a callable, are not checked")
    hold_to_bounds(signature.name, binder, None)
    progress.unchecked = next(iter(binder.unchecked), None)
    return value


def _drain(signature: Signature, binder: Binder, generator: Any) -> list[Any]:
    def relayed() -> Iterator[Any]:
        if (yield from generator) is not None:
            binder.unchecked.append("what it returns after its last item is not checked")

    with contextlib.closing(generator):
        items = []
        for item in itertools.islice(relayed(), _MOST_ITEMS):
            own = signature.check_item(binder, item)
            hold_to_bounds(signature.name, own, None)
            binder.unchecked = own.unchecked
            if len(own.callables) > len(binder.callables):
                binder.unchecked.append("the shapes inside a callable that it yields are not checked")
            items.append(item)
    if len(items) == _MOST_ITEMS:
        binder.unchecked.append(f"only the first {_MOST_ITEMS} items that it yields were checked")
    return items


def _as_passed(signature: Signature, built: dict[str, Any], keywords: Collection[str]) -> tuple[Any, dict[str, Any]]:
    """Leave out what is at its default, since `jax.jit` traces a number only if it is passed."""
    rest, named, is_in_front = {}, {}, False
    for name, parameter in reversed([*signature.python.parameters.items()]):
        if name not in built or (built[name] is parameter.default and not is_in_front):
            continue
        if name in keywords and not is_in_front:
            named[name] = built[name]
        else:
            rest[name] = built[name]
            is_in_front |= parameter.kind < parameter.KEYWORD_ONLY
    call = inspect.BoundArguments(signature.python, rest)
    return call.args, call.kwargs | named


def _has_rules(function: Any) -> bool:
    """`dsl.custom_vjp` gives a plain function with JAX's method."""
    return isinstance(function, jax.custom_jvp) or hasattr(function, "defvjp")


def _differentiate(function: Callable[..., Any], args: Any, kwargs: Any) -> None:
    """Run a function's own rules for its derivative, which a plain call never does."""
    leaves, tree = jax.tree.flatten((args, kwargs))

    def forward(inexact: dict[int, Any]) -> list[Any]:
        args, kwargs = jax.tree.unflatten(tree, [inexact.get(index, leaf) for index, leaf in enumerate(leaves)])
        return list(filter(_is_inexact, jax.tree.leaves(function(*args, **kwargs))))

    def both_ways() -> None:
        results, backward = jax.vjp(as_body(forward), {i: leaf for i, leaf in enumerate(leaves) if _is_inexact(leaf)})
        backward(results)

    widening("a derivative", both_ways, (args, kwargs))


def _is_inexact(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jnp.inexact) and not jax.typeof(leaf).weak_type


def _check_instance(signature: Signature, binder: Binder, instance: Any) -> None:
    if signature.record is not None:
        fields = (getattr(instance, name, None) for name, t in signature.record.types.items() if holds_arrays(t))
        for blank in (field for field in fields if type(field) is Blank):
            use(blank)
        binder.bind(RecordType(type(instance), is_self=True), instance, "self", signature.namespace)
        binder.settle()
        # Libraries wrap arrays in markers of their own, such as "not trainable", and leave the annotation alone.
        for fault in (fault for fault in binder.faults if fault.kind != "type" and "." not in fault.path):
            raise argument_error(type(instance).__name__, fault, "field")
