"""A trace as the rules see it: one flat list of steps, with every call, loop and branch opened up."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from dsl._checker.ir.calls import Call, Frames
from typeclasses._elements import dtype_name

_KINDS = {"b": jnp.bool_, "u": jnp.unsignedinteger, "i": jnp.signedinteger, "f": jnp.floating, "c": jnp.complexfloating}


class Value:
    """An array in the trace."""

    __slots__ = ("dtype", "is_data", "is_random", "is_result", "literal", "shape", "source", "users")

    def __init__(self, shape: tuple[int, ...], dtype: Any, literal: Any = None) -> None:
        self.shape = shape
        self.dtype = dtype
        self.literal = literal
        self.source: Step | None = None
        self.users: list[Step] = []
        self.is_data = False  # depends on an argument other than a random key
        self.is_random = False
        self.is_result = False

    @property
    def kind(self) -> str:
        """NumPy's letter for the kind of dtype, with "f" for bfloat16 too, and "" for keys and tokens."""
        return _kind(self.dtype)

    def made_by(self, *names: str) -> "Step | None":
        return self.source if self.source is not None and self.source.name in names else None


@functools.cache
def _kind(dtype: Any) -> str:
    if not isinstance(dtype, np.dtype):
        return ""
    return next((letter for letter, kind in _KINDS.items() if jnp.issubdtype(dtype, kind)), "")


class Step:
    """One primitive, or one of the seams of control flow: `scan_in`, `scan_out`, `carry` and `join`."""

    __slots__ = ("_call", "frames", "inputs", "may_not_run", "name", "outputs", "params")

    def __init__(
        self,
        name: str,
        inputs: list[Value],
        outputs: list[Value],
        params: Mapping[str, Any],
        frames: Frames,
        may_not_run: bool,
    ) -> None:
        self.name = name
        self.inputs = inputs
        self.outputs = outputs
        self.params = params
        self.frames = frames
        self.may_not_run = may_not_run  # under a branch or a loop that the sizes alone may rule out
        self._call: Call | None = None

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def call(self) -> Call:
        """Who made this step. Reading a traceback costs more than any rule, so ask last."""
        if self._call is None:
            self._call = Call(self.frames)
        return self._call

    def other(self, operand: Value) -> Value:
        """The other operand of a binary step."""
        return self.inputs[-1] if self.inputs[0] is operand else self.inputs[0]


class Program:
    """The steps in order, with what is needed to speak of them in the user's terms."""

    def __init__(self, steps: list[Step], name_size: Callable[[int], str], home: str) -> None:
        self.steps = steps
        self.name_size = name_size
        self.home = home
        self.folded: dict[Value, Any] = {}
        self._by_name: dict[str, list[Step]] = defaultdict(list)
        for step in steps:
            self._by_name[step.name].append(step)

    def named(self, *names: str) -> Iterator[Step]:
        for name in names:
            yield from self._by_name.get(name, ())

    def is_dimension(self, size: int) -> bool:
        """Whether a size depends on the signature's dimensions, and so may be as large as a caller likes."""
        return not self.name_size(size).isdigit()

    def is_foreign(self, step: Step) -> bool:
        """Whether a library other than the one being checked made the step."""
        users = step.call.user_frames
        return not users or users[0] != step.call.site(self.home)

    def show_shape(self, shape: tuple[int, ...]) -> str:
        return f"[{' '.join(map(self.name_size, shape))}]"

    def show(self, value: Value) -> str:
        return dtype_name(value.dtype) + self.show_shape(value.shape)


def downstream(start: Value, through: Callable[[Step, Value], bool], limit: int = 64) -> Iterator[tuple[Step, Value]]:
    """Each use of a value, and of what is made from it by the steps that `through` accepts.

    The limit on the values visited keeps a rule that searches from every step linear.
    """
    queue, seen = [start], {start}
    for value in queue:
        for step in value.users[:limit]:
            yield step, value
            if len(seen) < limit and through(step, value):
                fresh = [output for output in step.outputs if output not in seen]
                seen.update(fresh)
                queue.extend(fresh)


def upstream(start: Value, through: Callable[[Step], bool], limit: int = 32) -> list[Value]:
    """A value and those that it is made from by the steps that `through` accepts, nearest first."""
    found = [start]
    for value in found:
        if len(found) < limit and value.source is not None and through(value.source):
            found.extend(operand for operand in value.source.inputs[:limit] if operand not in found)
    return found
