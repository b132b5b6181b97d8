"""What happens when a program is called. Nothing here asks the checker."""

import functools
import math

import jax
import numpy as np

import dsl
from tests.checker.programs.calls import abstractly, dtype_name, holds

FLOATING = ("f16", "bf16", "f32", "f64")


class Oracle:
    def __init__(self, program, names):
        self.program, self.names = program, names

    def callee(self, scope):
        """The object that users call."""
        return self.names["Child"](scope["array"]()) if self.program.override else self.names["program"]

    def failure(self, call, is_real=False):
        """How the call fails, or None if it returns the declared type."""

        def run(is_real):
            scope, args, keywords = call.values(self.program, self.names, is_real)
            callee = self.callee(scope)
            try:
                result = callee(*args, **keywords)
            except Exception as error:
                if is_real and isinstance(error, NotImplementedError):  # a kernel that the device lacks
                    return None
                return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
            return self._mismatch(result, call, scope)

        return self._run(run, call, is_real)

    def admits(self, call):
        def run(is_real):
            _, args, keywords = call.values(self.program, self.names, is_real)
            try:
                self._gate(*args, **keywords)
            except dsl.TensorTypeError:
                return False
            return True

        return holds(self.program.where, call.sizes) and self._run(run, call, is_real=False)

    def needs_data(self, call):
        """A trace of 64 bits needs JAX's flag, which would hide what code on raw arrays does without it."""
        return call.is_wide and any("jnp." in line or ".array" in line for line in self.program.body)

    def _run(self, run, call, is_real):
        if (is_real or self.needs_data(call)) and is_small(call):
            return run(is_real=True)
        return abstractly(lambda: run(is_real=False), call.is_wide)

    @functools.cached_property
    def _gate(self):
        return self.program.gate()

    def _mismatch(self, result, call, scope):
        program = self.program
        if program.container == "or NumPy" and isinstance(result, np.ndarray):
            return None
        if program.container in ("tuple", "named", "list", "iterable", "dict"):
            result = result["value" if program.container == "dict" else 0]
        # The checks of a call take NumPy's arrays and Python's numbers for an `Array`, so the oracle does too.
        result = np.asarray(result) if program.is_plain and isinstance(result, float) else result
        if not isinstance(result, jax.Array | np.ndarray | np.generic if program.is_plain else dsl.Tensor):
            return f"it returns a {type(result).__name__}"
        element, dtype = program.result_element, dtype_name(result)
        if element.is_category:
            allowed = FLOATING
        else:
            allowed = [call.picks["dtype"].word if element == program.element else element.choice.options[0].word]
        shape = []
        for axis in program.result_shape.split():
            shape += scope["batch"] if axis == "*batch" else [None if axis == "_" else eval(axis, {}, call.sizes)]
        fits = len(shape) == result.ndim and all(n in (None, m) for n, m in zip(shape, result.shape, strict=True))
        return None if fits and dtype in allowed else f"it returns {dtype}{list(result.shape)}"


def is_small(call):
    return math.prod(call.sizes.values()) <= 10**5
