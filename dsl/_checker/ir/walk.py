"""Read a jaxpr into flat steps. What the rules know of JAX's internals, beyond primitives' names, is here."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jax.extend.core import Literal

from dsl._checker.ir.program import Step, Value
from dsl._compat.frames import Site
from dsl._compat.jaxprs import frames_of, opened

_CALLS = frozenset(
    {"jit", "pjit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat", "remat2"}
)
_RANDOM = frozenset({"random_bits", "random_gamma", "threefry2x32", "rng_bit_generator"})

MAX_STEPS = 200_000
"""A function that is traced once is opened at each call, so nested calls could multiply without this limit."""


class _Frames:
    __slots__ = ("equation", "outer")

    def __init__(self, equation: Any, outer: "_Frames | None") -> None:
        self.equation = equation
        self.outer = outer

    def stack(self) -> Iterator[Site | str]:
        yield from frames_of(self.equation)
        if self.outer is not None:
            if "name" in self.outer.equation.params:
                yield str(self.outer.equation.params["name"])
            yield from self.outer.stack()

    def is_derivative(self) -> bool:
        if "transpose(" in str(self.equation.source_info.name_stack):
            return True
        return self.outer is not None and self.outer.is_derivative()


def flatten(closed: Any) -> list[Step]:
    """The steps of a trace at concrete sizes, each after those that make its inputs."""
    reader = _Reader()
    arguments = [_value(variable) for variable in opened(closed).invars]
    for argument in arguments:
        argument.is_data = bool(argument.kind)
    for result in reader.read(closed, arguments, None, False):
        result.is_result = True
    return reader.steps


def _value(variable: Any, literal: Any = None) -> Value:
    return Value(getattr(variable.aval, "shape", ()), getattr(variable.aval, "dtype", None), literal)


def as_numpy(value: Value) -> np.ndarray[Any, Any] | None:
    """The elements of a literal or of a captured array, unless they are traced."""
    try:
        return np.asarray(value.literal) if value.kind and value.literal is not None else None
    except (TypeError, RuntimeError):
        return None


def _stride(body: Any, counter: Any, following: Any) -> int | None:
    """The constant that a loop's body adds to a part of its carry. `fori_loop` counts in its first equation."""
    for equation in body.eqns[:1]:
        if equation.primitive.name == "add" and equation.outvars[0] is following and equation.invars[0] is counter:
            return int(equation.invars[1].val) if isinstance(equation.invars[1], Literal) else None
    return None


class _Reader:
    def __init__(self) -> None:
        self.steps: list[Step] = []

    def read(self, closed: Any, arguments: Sequence[Value], outer: _Frames | None, may_not_run: bool) -> list[Value]:
        jaxpr = opened(closed)
        known = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, constant in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=False):
            known[variable] = _value(variable, constant)

        def look_up(variables: Sequence[Any]) -> list[Value]:
            return [_value(v, v.val) if isinstance(v, Literal) else known.get(v) or _value(v) for v in variables]

        for equation in jaxpr.eqns:
            name, inputs, frames = equation.primitive.name, look_up(equation.invars), _Frames(equation, outer)
            outputs = self._open_up(name, inputs, frames, may_not_run) if len(self.steps) < MAX_STEPS else None
            if outputs is None:
                outputs = [_value(variable) for variable in equation.outvars]
                self._add(Step(name, inputs, outputs, equation.params, frames, may_not_run))
            known.update(zip(equation.outvars, outputs, strict=True))
        return look_up(jaxpr.outvars)

    def _add(self, step: Step) -> None:
        is_data, is_random = False, False
        for value in step.inputs:
            value.users.append(step)
            is_data |= value.is_data
            is_random |= value.is_random
        if step.name in _RANDOM:
            is_data, is_random = False, True
        for value in step.outputs:
            value.source, value.is_data, value.is_random = step, is_data, is_random
        self.steps.append(step)

    def _seam(self, name: str, inputs: Sequence[Value], variables: Sequence[Any], frames: _Frames) -> list[Value]:
        outputs = [_value(variable) for variable in variables]
        if outputs:
            self._add(Step(name, list(inputs), outputs, {}, frames, False))
        return outputs

    def _open_up(self, name: str, inputs: list[Value], frames: _Frames, may_not_run: bool) -> list[Value] | None:
        """The results of an equation that holds jaxprs, or None to keep it as one opaque step."""
        params, results = frames.equation.params, frames.equation.outvars
        if name in _CALLS or name == "scan":
            body = params.get("jaxpr", params.get("call_jaxpr"))
            if body is None or (len(opened(body).invars), len(opened(body).outvars)) != (len(inputs), len(results)):
                return None
            if name == "scan":
                return self._scan(body, inputs, frames, may_not_run or params["length"] == 0)
            return self.read(body, inputs, frames, may_not_run)
        if name == "while":
            body = params["body_jaxpr"]
            variables = opened(body).invars
            fixed = len(variables) - len(results)
            inputs = inputs[len(inputs) - len(variables) :]
            carry = self._carry(inputs[fixed:], variables[fixed:], inputs, frames)
            return self._join([self.read(body, inputs[:fixed] + carry, frames, True), carry], results, frames)
        if name == "cond":
            may_not_run = may_not_run or not inputs[0].is_data
            branches = [self.read(branch, inputs[1:], frames, may_not_run) for branch in params["branches"]]
            return self._join(branches, results, frames)
        return None

    def _scan(self, body: Any, inputs: list[Value], frames: _Frames, may_not_run: bool) -> list[Value]:
        # JAX's versions spell the numbers of operands differently, but ranks tell them: what is scanned has one more.
        variables, results = opened(body).invars, frames.equation.outvars
        whole = sum(len(x.shape) == len(_value(v).shape) for x, v in zip(inputs, variables, strict=True))
        carried = sum(_value(a).shape == _value(b).shape for a, b in zip(results, opened(body).outvars, strict=True))
        fixed = whole - carried
        carry = self._carry(inputs[fixed:whole], variables[fixed:whole], inputs, frames)
        for counter, variable, following in zip(carry, variables[fixed:whole], opened(body).outvars, strict=False):
            stride = _stride(opened(body), variable, following) if counter.kind == "i" and not counter.shape else None
            if stride is not None and counter.source is not None:
                counter.source.params = {"stride": stride, "length": frames.equation.params["length"]}
                counter.is_data = counter.source.inputs[0].is_data
        slices = self._seam("scan_in", inputs[whole:], variables[whole:], frames)
        for piece, scanned in zip(slices, inputs[whole:], strict=True):
            piece.is_data, piece.is_random = scanned.is_data, scanned.is_random
        outputs = self.read(body, inputs[:fixed] + carry + slices, frames, may_not_run)
        final = self._join([outputs[:carried], carry], results[:carried], frames)
        stacked = zip(outputs[carried:], results[carried:], strict=True)
        return final + [self._seam("scan_out", [y, *inputs[whole:][:1]], [v], frames)[0] for y, v in stacked]

    def _carry(
        self, initial: list[Value], variables: Sequence[Any], operands: list[Value], frames: _Frames
    ) -> list[Value]:
        carry = [self._seam("carry", [x], [v], frames)[0] for x, v in zip(initial, variables, strict=True)]
        is_data = any(operand.is_data for operand in operands)
        for value in carry:
            value.is_data = is_data
        return carry

    def _join(self, options: list[list[Value]], variables: Sequence[Any], frames: _Frames) -> list[Value]:
        return [self._seam("join", values, [v], frames)[0] for v, *values in zip(variables, *options, strict=True)]
