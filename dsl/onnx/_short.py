"""When a product of a few rows by a weight is computed as `(w.T @ x.T).T`.

On the CPU, XLA packs a weight afresh for each product, which matters if there are few rows. It is fastest with the
weight on the left and stored as `w.T`. `Gemm` often has it stored so; otherwise a transposed copy is made once. The
results then stay transposed, so that sums over features run down columns, where they vectorise.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np

from dsl.onnx._columns import Columns
from dsl.onnx._values import Value

_ROWS = range(8, 385)
"""With more rows, packing the weight is too small a part of the work."""
_SMALLEST = 256 * 256
_MOST_BYTES = 2**29
"""The memory that the copies may take."""
_WORK_PER_MOVE = 1000
"""The multiplications that must be turned round to pay for reordering one element."""

Values = Mapping[str, Value]


def is_candidate(array: Any) -> bool:
    """Whether a weight is a large matrix on the CPU."""
    is_large = (
        isinstance(array, jax.Array) and array.ndim == 2 and array.dtype == np.float32 and array.size >= _SMALLEST
    )
    return is_large and all(device.platform == "cpu" for device in array.devices())


def plan(closed: Any, values: Values, weights: Collection[str]) -> dict[str, bool]:
    """The weights whose products are worth turning round, and whether each needs a transposed copy."""
    products = _products(closed.jaxpr, _variables(closed.jaxpr, values, weights))
    copied = {name: equation.invars[1].aval.size * 4 for equation, name, is_direct in products if is_direct}
    if not products or sum(copied.values()) > _MOST_BYTES:
        return {}
    columns = Columns({equation.outvars[0]: None for equation, _, _ in products})
    jax.eval_shape(lambda leaves: columns.evaluate(closed, leaves), jax.tree.leaves(values))
    work = sum(equation.invars[0].aval.size * equation.invars[1].aval.shape[1] for equation, _, _ in products)
    return {name: name in copied for _, name, _ in products} if work >= _WORK_PER_MOVE * columns.reordered else {}


def turned(traced: jax.stages.Traced, values: Values, copies: Mapping[str, Any]) -> Any:
    """The result of a traced call on `values`. `copies` has the weights of a plan, with their copies or None."""
    closed = traced.jaxpr
    products = _products(closed.jaxpr, _variables(closed.jaxpr, values, copies))
    columns = Columns({e.outvars[0]: copies[name] if is_direct else None for e, name, is_direct in products})
    return jax.tree.unflatten(jax.tree.structure(traced.out_info), columns.evaluate(closed, jax.tree.leaves(values)))


def _variables(jaxpr: Any, values: Values, weights: Collection[str]) -> dict[Any, str]:
    variables: Any = jax.tree.unflatten(jax.tree.structure(values), jaxpr.invars)
    return {variables[name].array: name for name in weights}


def _products(jaxpr: Any, weights: Mapping[Any, str]) -> list[tuple[Any, str, bool]]:
    """Each short product, with the name of its weight and whether it reads that as stored, and not transposed."""
    if not all(variable.aval.sharding.mesh.empty for variable in jaxpr.invars):
        return []  # the rules do not reorder partitions
    sources = {id(variable): (name, True) for variable, name in weights.items()}
    found = []
    for equation in jaxpr.eqns:
        if equation.primitive.name == "transpose" and id(equation.invars[0]) in sources:
            name, is_direct = sources[id(equation.invars[0])]
            sources[id(equation.outvars[0])] = name, is_direct == (equation.params["permutation"] == (0, 1))
        elif equation.primitive.name == "dot_general" and id(equation.invars[1]) in sources and _is_short(equation):
            found.append((equation, *sources[id(equation.invars[1])]))
    return found


def _is_short(equation: Any) -> bool:
    """Whether it is `x @ w`, where the rows of `x` lie along one axis."""
    leading = equation.invars[0].aval.shape[:-1]
    rows = math.prod(leading)
    is_plain = equation.params["dimension_numbers"] == (((len(leading),), (0,)), ((), ()))
    return is_plain and rows in _ROWS and rows in leading
