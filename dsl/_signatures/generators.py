"""Generators, whose results exist only as they are consumed."""

import dis
import itertools
from collections.abc import Callable, Generator
from types import CodeType
from typing import Any


def relayed(generator: Generator[Any, Any, Any], check: Callable[[Any], object]) -> Generator[Any, Any, Any]:
    """`yield from generator`, with a check of each item."""
    step: Callable[[Any], Any] = generator.send
    given = None
    try:
        while True:
            try:
                item = step(given)
            except StopIteration as stop:
                return stop.value
            check(item)
            try:
                step, given = generator.send, (yield item)
            except GeneratorExit:
                raise
            except BaseException as error:
                step, given = generator.throw, error
    finally:
        generator.close()


def receives(code: CodeType) -> bool:
    """Whether a generator uses what is sent to it, as in `reply = yield x`."""
    names = (step.opname for step in dis.get_instructions(code) if step.opname != "RESUME")
    dropping = ("POP_TOP", "JUMP_BACKWARD_NO_INTERRUPT")  # the second is `yield from`'s
    return any(first == "YIELD_VALUE" and second not in dropping for first, second in itertools.pairwise(names))
