"""What the source of a function's `assert` statements says."""

import functools
import linecache
import re
from collections.abc import Sequence
from types import CodeType
from typing import Any

import jax

from dsl._checker.report.places import place_of
from dsl._compat.frames import Site, traceback_entries


@functools.lru_cache(maxsize=256)
def asserted_divisors(code: CodeType) -> frozenset[str]:
    """The ints that an `assert` divides by, as `heads` in `d % self.heads == 0`: a precondition makes them sizes."""
    last = max((line for _, _, line in code.co_lines() if line is not None), default=0)
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : last]
    statements = (line.partition("#")[0] for line in lines if line.lstrip().startswith("assert"))
    return frozenset(name for text in statements for name in re.findall(r"%\s*(?:self\.)?([^\W\d][\w.]*)\s*==", text))


def asserts_on_a_result(error: BaseException, arguments: Sequence[Any]) -> bool:
    """Whether a failed `assert` looks at an array that the body computed, and not only at its arguments."""
    entry = traceback_entries(error)[-1]
    code, values = entry.tb_frame.f_code, entry.tb_frame.f_locals
    names = re.findall(r"(?<![\w.])(\w+)\.shape", "".join(place_of(Site(code, entry.tb_lasti)).lines))
    arrays = {id(values[name]) for name in names if isinstance(values.get(name), jax.Array)}
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return bool(arrays.difference(map(id, (*arguments, *map(values.get, parameters)))))
