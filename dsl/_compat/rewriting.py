"""Changing a jaxpr, and running its equations one at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import source_info_util
from jax.extend.core import Literal

from dsl._compat.jaxprs import opened


def rewrite(closed: Any, change: Callable[[tuple[Any, ...]], Any], around: tuple[Any, ...] = ()) -> Any:
    """Replace each equation, at any depth, by `change` of it and of those that hold it.

    None in its place removes an equation whose one result is its first operand. What holds no change is kept as it is.
    """
    jaxpr, equations = opened(closed), []
    aliases: dict[Any, Any] = {}

    def renamed(atoms: Sequence[Any]) -> list[Any]:
        return [atom if isinstance(atom, Literal) else aliases.get(atom, atom) for atom in atoms]

    def inside(param: Any, path: tuple[Any, ...]) -> Any:
        if type(param) is tuple and param and hasattr(param[0], "eqns"):
            parts = tuple(inside(part, path) for part in param)
            return param if _are_same(parts, param) else parts
        return rewrite(param, change, path) if hasattr(param, "eqns") else param

    for old in jaxpr.eqns:
        if (new := change((old, *around))) is None:
            aliases[old.outvars[0]] = renamed(old.invars)[0]
            continue
        params, operands = {n: inside(p, (old, *around)) for n, p in new.params.items()}, renamed(new.invars)
        is_same = _are_same([*params.values(), *operands], [*new.params.values(), *new.invars])
        equations.append(new if is_same else new.replace(params=params, invars=operands))
    if _are_same(equations, jaxpr.eqns):
        return closed
    changed = jaxpr.replace(eqns=equations, outvars=renamed(jaxpr.outvars))
    return changed if jaxpr is closed else closed.replace(jaxpr=changed)


def _are_same(new: Sequence[Any], old: Sequence[Any]) -> bool:
    return len(new) == len(old) and all(a is b for a, b in zip(new, old, strict=True))


def run(closed: Any, arguments: Sequence[Any]) -> list[Any]:
    return list(jax.core.eval_jaxpr(opened(closed), closed.consts, *arguments))


def interpret(closed: Any, arguments: Sequence[Any], step: Callable[[Any, list[Any]], Sequence[Any]]) -> list[Any]:
    """As `run`, with `step` to give the results of each equation."""
    jaxpr = opened(closed)
    known = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*getattr(closed, "consts", ()), *arguments), strict=True))

    def look_up(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else known[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        names = source_info_util.current_name_stack() + equation.source_info.name_stack
        with source_info_util.user_context(equation.source_info.traceback, name_stack=names), equation.ctx.manager:
            known.update(zip(equation.outvars, step(equation, look_up(equation.invars)), strict=True))
    return look_up(jaxpr.outvars)


def bind(equation: Any, operands: Sequence[Any], params: Any = None) -> list[Any]:
    """An equation's results for these operands."""
    primitive = equation.primitive
    results = primitive.bind(*operands, **primitive.get_bind_params(equation.params if params is None else params))
    return list(results) if primitive.multiple_results else [results]
