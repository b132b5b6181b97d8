"""One stretch at one set of shapes, compiled as quickly as can be, since the next call may bring other shapes.

XLA's CPU compiler spends tens of milliseconds on each distinct kernel. ONNX puts the channels first and the core puts
them last, which would add several transpositions to each convolution. So weights are reordered outside the program,
and the values between convolutions keep their channels last.
"""

import collections
import math
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params

from dsl._compat.fusions import IS_BEFORE_0_12
from dsl._compat.traces import forget_library_traces
from dsl._ops.kernels.primitive import kernel_p
from dsl.onnx._columns import Columns
from dsl.onnx._compiling import cpu_options
from dsl.onnx._reordering import Recipe, reordered_weights
from dsl.onnx._weights import Weights

_WORTH_OPTIMISING = 2**20
"""LLVM's optimiser takes about 1 ms an equation, and saves 0.4 ns an element. From this mean size, three calls pay."""
_QUICK: dict[str, Any] = {"xla_backend_optimization_level": 0}
if IS_BEFORE_0_12:
    _QUICK["xla_cpu_use_fusion_emitters"] = False  # the older emitters take a fifth less time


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

        effort = {} if _is_worth_optimising(closed.jaxpr) else _QUICK
        return jax.jit(stretch, compiler_options=cpu_options("CONVOLUTION") | effort), list(found.values())


class Recent:
    """The executables that were used last, up to a total cost."""

    def __init__(self, budget: int) -> None:
        self._budget = self._room = budget
        self._dropped = 0
        self._entries: collections.OrderedDict[Hashable, tuple[Executable, int]] = collections.OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, function: Callable[..., Any], cost: int) -> Executable:
        with self._lock:
            if key not in self._entries:
                self._room -= cost
                while self._room < 0 and self._entries:
                    self._drop_oldest()
                self._entries[key] = Executable(function), cost
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def _drop_oldest(self) -> None:
        _, (_, cost) = self._entries.popitem(last=False)
        self._room += cost
        self._dropped += cost
        if self._dropped >= self._budget:
            self._dropped = 0
            forget_library_traces()


def _is_worth_optimising(jaxpr: Any) -> bool:
    """Products and convolutions run in libraries, at one speed either way. A loop's work is unknown."""
    sizes = [math.prod(result.aval.shape) for equation in jaxpr.eqns for result in equation.outvars]
    return sum(sizes) > _WORTH_OPTIMISING * len(sizes) or _has_loop(jaxpr)


def _has_loop(jaxpr: Any) -> bool:
    return any(
        equation.primitive.name in ("scan", "while") or any(map(_has_loop, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
        if equation.primitive is not kernel_p  # whose work goes with its size
    )
