"""A function that places its arguments on a mesh and runs there."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

import jax
from jax.sharding import Mesh, NamedSharding

from dsl._core.frames import boundary
from dsl._core.precision import is_traced, widening
from dsl._core.proof import state
from dsl._signatures.signature import RESULT
from dsl._wrappers.checking import Callee
from dsl._wrappers.compiling import DONATED, compile_typed, refuse_strings
from dsl._wrappers.contract import contract_of
from dsl._wrappers.memory import remember
from dsl._wrappers.sharding.layout import Layout, is_array
from dsl._wrappers.typed import typed

P = ParamSpec("P")
R = TypeVar("R")


@boundary
def shard(
    function: Callable[P, R],
    mesh: Mesh,
    /,
    *,
    donate: str | Sequence[str] | None = None,
    **split: str | Sequence[str] | None,
) -> "Sharded[P, R]":
    """Compile a function for a mesh, with each named dimension split over mesh axes, as in `batch="data"`.

    A name applies wherever the signature or a record in it uses it, and the other axes are replicated.
    Arguments are moved to their shardings if they are not there yet. `donate` is as in `jit`.
    """
    return Sharded(function, mesh, split, donate)


class Sharded(Generic[P, R]):
    def __init__(self, function: Callable[P, R], mesh: Mesh, split: dict[str, Any], donate: Any) -> None:
        callee = Callee.of("shard", function)
        self._layout = Layout(callee.signature, mesh, split)
        self._held = callee.args, callee.kwargs
        self._plans: dict[Any, list[NamedSharding | None]] = {}
        self.__name__, self.__doc__ = callee.function.__name__, callee.function.__doc__
        self._checked = checked = callee.function if contract_of(callee.function) else typed(callee.function)

        @functools.wraps(checked)
        def constrained(*args: Any, **kwargs: Any) -> Any:
            # Inside a caller's `jit`, moving the arguments tells the partitioner nothing.
            positional, named = _constrain((args, kwargs), self._plan_call)
            return _constrain(checked(*positional, **named), functools.partial(self._plan_entry, RESULT))

        self._compiled = compile_typed(constrained, getattr(checked, DONATED, ()) if donate is None else donate)

    @boundary
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        held_args, held_kwargs = self._held
        call = (*held_args, *args), held_kwargs | kwargs
        if state.checking:
            return self._checked(*call[0], **call[1])  # type: ignore[no-any-return]
        # A mesh that the caller has set may have explicit axes.
        is_other = jax.sharding.get_abstract_mesh().explicit_axes
        with jax.set_mesh(self._layout.mesh) if is_other else contextlib.nullcontext():
            positional, named = self._place(*call)
            if held_args or held_kwargs:
                self._hold(
                    positional[: len(held_args)], {n: v if n in kwargs else named[n] for n, v in held_kwargs.items()}
                )
            return self._compiled(*positional, **named)  # type: ignore[no-any-return]

    def shardings(self, parameter: str) -> Callable[[Any], Any]:
        """A function from a value of this parameter, or its shapes alone, to the same tree with a sharding a leaf.

        Pass it to `dsl.io.load` as `device`, or its result to `jax.device_put` or to `jax.jit` as `out_shardings`.
        """
        signature = self._layout.signature
        if parameter not in signature.python.parameters:
            known = ", ".join(signature.python.parameters)
            raise TypeError(f"{signature.name} has no parameter {parameter!r}; it has {known}")

        @boundary
        def shardings(like: Any) -> Any:
            leaves, tree = jax.tree.flatten(like)
            plan = widening("shard", lambda: self._plan_entry(parameter, leaves, tree), leaves)
            return jax.tree.unflatten(tree, [sharding or self._layout.replicated for sharding in plan])

        return shardings

    def _hold(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Keep what a method or a partial holds where it was placed, so that it is moved once."""
        if not is_traced((args, kwargs)):
            self._held = args, kwargs

    def _plan_entry(self, name: str, leaves: list[Any], tree: Any) -> list[NamedSharding | None]:
        return self._layout.shardings(leaves, lambda stand_ins: {name: tree.unflatten(stand_ins)})

    def _place(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        leaves, tree = jax.tree.flatten((args, kwargs))
        key = (tree, *((leaf.shape, leaf.dtype) if is_array(leaf) else None for leaf in leaves))
        if (plan := self._plans.get(key)) is None:
            refuse_strings(self.__name__, (args, kwargs))
            plan = remember(self._plans, key, widening("shard", lambda: self._plan_call(leaves, tree), leaves))
        moves = {i: to for i, pair in enumerate(zip(leaves, plan, strict=True)) if (to := self._destination(*pair))}
        if not moves:
            return args, kwargs
        arrays = [leaves[index] for index in moves]
        moved = widening("shard", lambda: jax.device_put(arrays, list(moves.values())), arrays)
        for index, array in zip(moves, moved, strict=True):
            leaves[index] = array
        return jax.tree.unflatten(tree, leaves)

    def _plan_call(self, leaves: list[Any], tree: Any) -> list[NamedSharding | None]:
        arguments = self._layout.signature.arguments
        return self._layout.shardings(leaves, lambda stand_ins: arguments(*tree.unflatten(stand_ins)))

    def _destination(self, leaf: Any, planned: NamedSharding | None) -> NamedSharding | None:
        """Where a leaf must be moved to, if anywhere. One that no type describes stays, if it is on the mesh."""
        if not is_array(leaf):
            return None
        present = None if isinstance(leaf, jax.core.Tracer) else getattr(leaf, "sharding", None)
        if planned is None:
            is_there = isinstance(present, NamedSharding) and present.mesh == self._layout.mesh
            return None if is_there else self._layout.replicated
        return None if present == planned else planned


def _constrain(value: Any, plan: Callable[[list[Any], Any], list[NamedSharding | None]]) -> Any:
    leaves, tree = jax.tree.flatten(value)
    pairs = zip(leaves, plan(leaves, tree), strict=True)
    return jax.tree.unflatten(tree, [x if to is None else jax.lax.with_sharding_constraint(x, to) for x, to in pairs])
