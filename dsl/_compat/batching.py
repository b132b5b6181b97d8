"""Changing a `cond` or a `while_loop` just before `vmap` has it run for every example."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
from jax.extend.core.primitives import cond_p, while_p
from jax.interpreters import batching

from dsl._compat.rewriting import run

RunIf: TypeAlias = Callable[[Any, Any, Sequence[Any]], list[Any]]
"""Runs a jaxpr on its arguments, given first whether its results are kept."""


def tell_discarded_code(is_concerned: Callable[[Any], bool], run_if: RunIf) -> None:
    """From now on, a branch or a loop's body that is concerned goes through `run_if` when `vmap` meets it."""
    batch_cond, batch_while = (batching.fancy_primitive_batchers[primitive] for primitive in (cond_p, while_p))

    def cond(axis: Any, operands: Any, dims: Any, *, branches: Any, **params: Any) -> Any:
        if dims[0] is None or not any(map(is_concerned, branches)):
            return batch_cond(axis, operands, dims, branches=branches, **params)

        def told(case: int, branch: Any) -> Any:
            index = jax.ShapeDtypeStruct((), operands[0].dtype)
            return jax.make_jaxpr(lambda which, *rest: run_if(which == case, branch, rest))(index, *branch.in_avals)

        branches = tuple(told(*item) for item in enumerate(branches))
        return batch_cond(axis, [operands[0], *operands], [dims[0], *dims], branches=branches, **params)

    def loop(axis: Any, operands: Any, dims: Any, **params: Any) -> Any:
        test, body, count = params["cond_jaxpr"], params["body_jaxpr"], params["cond_nconsts"]
        if test.out_avals[0].shape or not is_concerned(body):  # an inner `vmap` has told it already
            return batch_while(axis, operands, dims, **params)
        fixed = count + params["body_nconsts"]

        def told(*all_: Any) -> list[Any]:
            (goes_on,) = run(test, [*all_[:count], *all_[fixed:]])
            return run_if(goes_on, body, all_[count:])

        params |= {"body_jaxpr": jax.make_jaxpr(told)(*test.in_avals[:count], *body.in_avals), "body_nconsts": fixed}
        return batch_while(axis, [*operands[:count], *operands], [*dims[:count], *dims], **params)

    batching.fancy_primitive_batchers[cond_p], batching.fancy_primitive_batchers[while_p] = cond, loop


def while_if(is_kept: Any, equation: Any, operands: Sequence[Any], run_if: RunIf) -> list[Any]:
    """A `while` equation's results, with its test and its body under `run_if`. The test may be a mapped one."""
    params, count = dict(equation.params), equation.params["cond_nconsts"]
    for part in ("cond", "body"):
        jaxpr = params[f"{part}_jaxpr"]
        told = jax.make_jaxpr(lambda flag, *rest, jaxpr=jaxpr: run_if(flag, jaxpr, rest))
        params |= {f"{part}_jaxpr": told(is_kept, *jaxpr.in_avals), f"{part}_nconsts": params[f"{part}_nconsts"] + 1}
    return list(while_p.bind(is_kept, *operands[:count], is_kept, *operands[count:], **params))
