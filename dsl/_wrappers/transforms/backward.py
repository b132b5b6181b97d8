"""`dsl.checkpoint` and `dsl.custom_vjp`, which change how a function's gradient is computed."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar

import jax

from dsl._core.frames import boundary
from dsl._core.precision import as_body, widening
from dsl._wrappers.compiling import refuse_strings
from dsl._wrappers.transforms.deriving import Original
from dsl._wrappers.transforms.gradients import is_inexact, zero_gradient
from dsl._wrappers.transforms.linearizing import tangents_for
from dsl._wrappers.transforms.trees import (
    Parts,
    difference,
    is_array,
    is_data,
    require_function,
    show,
    take_result,
)
from typeclasses import DTypeError

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


@boundary
def checkpoint(
    fun: Callable[P, R],
    *,
    prevent_cse: bool = True,
    policy: Callable[..., bool] | None = None,
    static_argnums: int | Sequence[int] = (),
) -> Callable[P, R]:
    """The same function, whose gradient computes its inner values again in place of keeping them in memory.

    `policy` is one of `jax.checkpoint_policies`. Arguments that are not tensors or arrays are always static.

    >>> dsl.grad(checkpoint(lambda x: (x * x).sum()))(dsl.tensor([1.0, 3.0])).tolist()
    [2.0, 6.0]
    """
    require_function("checkpoint", "its first argument", fun)
    original = Original(fun)
    numbers = _read_numbers("checkpoint", "static_argnums", static_argnums, original)

    @boundary
    def call(*args: Any, **kwargs: Any) -> Any:
        static = {n + (len(args) if n < 0 else len(original.receiver)) for n in numbers}
        inputs = Parts(([None if index in static else arg for index, arg in enumerate(args)], kwargs), is_data)
        refuse_strings("checkpoint", inputs.value)
        results: list[Parts] = []

        def compute(arrays: list[Any]) -> list[Any]:
            traced, named = inputs.rebuild(arrays)
            values = (args[index] if index in static else arg for index, arg in enumerate(traced))
            results.append(take_result("checkpoint", as_body(original.function)(*values, **named)))
            return results[-1].arrays

        def run() -> Any:
            return jax.checkpoint(compute, prevent_cse=prevent_cse, policy=policy)(inputs.arrays)

        arrays = widening("checkpoint", run, (args, kwargs, inputs.arrays))
        return results[-1].rebuild(arrays)

    return original.finish("checkpoint", call, lambda signature: signature, original.is_typed)  # type: ignore[no-any-return]


class WithRules(Protocol[P, R_co]):
    """What `custom_vjp` makes of a function."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any], *, optimize_remat: bool = False) -> None: ...


@boundary
def custom_vjp(
    fun: Callable[P, R], nondiff_argnums: Sequence[int] = (), nondiff_argnames: Sequence[str] = ()
) -> WithRules[P, R]:
    """The same function, with a gradient of your own, which its method `defvjp(fwd, bwd)` sets.

    `fwd(*args)` gives `(value, residuals)`. `bwd(*nondiff_args, residuals, cotangent)` gives a tuple with a gradient
    for each other argument, of that argument's type, or None for zeros.

    >>> straight = custom_vjp(dsl.round)
    >>> straight.defvjp(lambda x: (dsl.round(x), None), lambda _, cotangent: (cotangent,))
    >>> dsl.grad(straight)(dsl.tensor(0.3)).item()
    1.0
    """
    require_function("custom_vjp", "its first argument", fun)
    original = Original(fun)
    if original.receiver:  # the rules do not get it, so it stays in the closure, where JAX refuses its gradient
        original = Original(functools.partial(fun))
    for name in nondiff_argnames:
        if name not in original.positional:
            known = ", ".join(original.positional)
            raise TypeError(f"custom_vjp's nondiff_argnames has `{name}`, but the positional parameters are {known}")
    fixed = {*_read_numbers("custom_vjp", "nondiff_argnums", nondiff_argnums, original)}
    fixed |= {*map(original.positional.index, nondiff_argnames)}
    rules: list[Any] = []

    @boundary
    def call(*args: Any, **kwargs: Any) -> Any:
        if not rules:
            raise TypeError("a function under custom_vjp has no gradient yet: first call its `.defvjp(fwd, bwd)`")
        bound = original.python.bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise TypeError(f"custom_vjp passes arguments by position, but `{next(iter(bound.kwargs))}` has none")
        refuse_strings("custom_vjp", bound.args)
        return _Call(original, bound.args, sorted({n % len(bound.args) for n in fixed}), *rules).run()

    @boundary
    def defvjp(fwd: Any, bwd: Any, *, optimize_remat: bool = False) -> None:
        require_function("defvjp", "fwd", fwd)
        require_function("defvjp", "bwd", bwd)
        rules[:] = fwd, bwd, optimize_remat

    finished = original.finish("custom_vjp", call, lambda signature: signature, original.is_typed)
    finished.defvjp = defvjp
    return finished  # type: ignore[no-any-return]


class _Call:
    """One call of a function with rules. JAX may run the rules after it has returned, when its trace is over."""

    def __init__(
        self, original: Original, args: tuple[Any, ...], fixed: list[int], fwd: Any, bwd: Any, optimize_remat: bool
    ) -> None:
        self._original, self._fixed, self._fwd, self._bwd = original, fixed, fwd, bwd
        self._inputs, self._optimize_remat = Parts(args), optimize_remat
        self._result: Parts | None = None
        self._kept: Parts

    def run(self) -> Any:
        def compute() -> Any:
            self._result = None
            function = jax.custom_vjp(self._primal)
            function.defvjp(self._forward, self._backward, optimize_remat=self._optimize_remat)
            return function(self._inputs.arrays)

        arrays = widening("custom_vjp", compute, self._inputs.arrays)
        assert self._result is not None
        return self._result.rebuild(arrays)

    def _primal(self, arrays: list[Any]) -> list[Any]:
        self._result = take_result("custom_vjp", as_body(self._original.function)(*self._inputs.rebuild(arrays)))
        return self._result.arrays

    def _forward(self, arrays: list[Any]) -> tuple[list[Any], list[Any]]:
        args = self._inputs.rebuild(arrays)
        pair = as_body(self._fwd)(*args)
        if type(pair) not in (tuple, list) or len(pair) != 2:
            summary = f"custom_vjp's fwd must return a pair, the value and the residuals, but it returns {show(pair)}"
            raise DTypeError(summary, "with no residuals, write `return value, None`", code="result-type")
        if self._result is None:  # under `grad` alone, JAX never runs the function itself
            try:
                jax.eval_shape(lambda: self._primal(arrays))
            except jax.errors.JAXTypeError:  # it reads values, which an eager call allows
                self._result = Parts(pair[0])
        assert self._result is not None
        if found := difference(self._result.value, pair[0], "the value"):
            summary = f"custom_vjp's fwd gives {found.second} for {found.path}, but the function gives {found.first}"
            raise found.error("result", summary, "let fwd call the function")
        self._kept = take_result("custom_vjp", ([args[index] for index in self._fixed], pair[1]))
        return take_result("custom_vjp", pair[0]).arrays, self._kept.arrays

    def _backward(self, kept: list[Any], seeds: list[Any]) -> tuple[list[Any]]:
        assert self._result is not None
        fixed, residuals = self._kept.rebuild(kept)
        floating = [seed for leaf, seed in zip(self._result.leaves, seeds, strict=True) if is_inexact(leaf)]
        cotangent = Parts(self._result.value, lambda x: is_array(x) and is_inexact(x)).rebuild(floating, zero_gradient)
        gradients = as_body(self._bwd)(*fixed, residuals, cotangent)
        args = self._inputs.value
        free = [index for index in range(len(args)) if index not in self._fixed]
        if type(gradients) not in (tuple, list) or len(gradients) != len(free):
            wanted = f"a tuple with a gradient for each of {', '.join(map(self._original.name_at, free))}"
            repair = "for one argument, write `return (gradient,)`" if len(free) == 1 else "None stands for zeros"
            summary = f"custom_vjp's bwd must return {wanted}, but it returns {show(gradients)}"
            raise DTypeError(summary, repair, code="result-type")
        given = dict(zip(free, gradients, strict=True))
        return ([x for index, arg in enumerate(args) for x in self._arrays_for(index, arg, given.get(index))],)

    def _arrays_for(self, index: int, arg: Any, gradient: Any) -> list[Any]:
        """A gradient for each array of an argument, or None, which JAX takes for zeros."""
        leaves = Parts(arg).leaves
        if gradient is None or not any(map(is_inexact, leaves)):
            return [None] * len(leaves)
        parts, label = Parts(arg, is_inexact), f"the gradient of {self._original.name_at(index)}"
        arrays = tangents_for("custom_vjp's bwd", parts, gradient, label, "that argument")
        found = (array for leaf, array in zip(parts.leaves, arrays, strict=True) if is_array(leaf))
        return [next(found) if is_inexact(leaf) else None for leaf in leaves]


def _read_numbers(name: str, role: str, given: Any, original: Original) -> list[int]:
    numbers = list(given) if isinstance(given, tuple | list) else [given]
    known = original.positional[len(original.receiver) :]
    for number in numbers:
        if type(number) is not int or not (original.variadic or -len(known) <= number < len(known)):
            raise TypeError(f"{name} got {role}={given!r}, but the positional parameters are {', '.join(known)}")
    return numbers
