"""One stretch at one set of shapes, compiled as quickly as can be, since the next call may bring other shapes.

XLA's CPU compiler spends tens of milliseconds on each distinct kernel. ONNX puts the channels first and the core puts
them last, which would add several transpositions to each convolution. So weights are reordered outside the program,
and the values between convolutions keep their channels last.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params

from dsl.onnx._columns import Columns
from dsl.onnx._compiling import cpu_options
from dsl.onnx._reordering import Recipe, reordered_weights
from dsl.onnx._weights import Weights

_WORTH_OPTIMISING = 2**18
"""LLVM's optimiser takes about 1 ms an equation, and saves 0.4 ns an element. From this mean size, ten calls pay."""


class Executable:
    """A function of arrays, traced at its first call. JAX frees the compiled program when this object goes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiled: tuple[Callable[..., Any], list[tuple[int, Recipe]]] | None = None

    def __call__(self, arrays: Sequence[Any], weights: Weights, kernels: Mapping[int, str]) -> Any:
        """`kernels` has the positions of the arrays that are among `weights.kernels`, and their names."""
        if self._compiled is None:
            self._compiled = self._compile(arrays, kernels)
        run, recipes = self._compiled
        return run(arrays, [weights.reordered(kernels[position], recipe) for position, recipe in recipes])

    def _compile(
        self, arrays: Sequence[Any], kernels: Mapping[int, str]
    ) -> tuple[Callable[..., Any], list[tuple[int, Recipe]]]:
        function = self._function
        if jax.default_backend() != "cpu" or not all(jax.typeof(x).sharding.mesh.empty for x in arrays):
            return jax.jit(lambda arrays, _: function(*arrays), compiler_options=cpu_options("CONVOLUTION")), []
        closed, types = jax.make_jaxpr(function, return_shape=True)(*arrays)
        found = reordered_weights(closed.jaxpr, kernels)

        def stretch(arrays: Sequence[Any], copies: Sequence[Any]) -> Any:
            columns = Columns({}, dict(zip(found, copies, strict=True)), defers=True)
            return jax.tree.unflatten(jax.tree.structure(types), columns.evaluate(closed, arrays))

        effort = {} if _is_worth_optimising(closed.jaxpr) else {"xla_backend_optimization_level": 0}
        return jax.jit(stretch, compiler_options=cpu_options("CONVOLUTION") | effort), list(found.values())


def _is_worth_optimising(jaxpr: Any) -> bool:
    """Products and convolutions run in libraries, at one speed either way. A loop's work is unknown."""
    sizes = [math.prod(result.aval.shape) for equation in jaxpr.eqns for result in equation.outvars]
    return sum(sizes) > _WORTH_OPTIMISING * len(sizes) or _has_loop(jaxpr)


def _has_loop(jaxpr: Any) -> bool:
    return any(
        equation.primitive.name in ("scan", "while") or any(map(_has_loop, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )
