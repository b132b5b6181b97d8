"""The words for an exception. Nothing here decides a verdict."""

import re
from collections.abc import Sequence

import jax

from dsl._checker.report.places import place_of
from dsl._compat.frames import Site, traceback_entries
from dsl._core.records import is_record_class
from dsl._core.sizes import describe
from dsl._core.tensor import TensorBase
from dsl._ops.host import ReadByJax, SizedByValues
from typeclasses import TensorTypeError

PROMISE = 'state the sizes that it needs with `@dsl.typed(where="...")`, so that callers must prove them'
_NEEDS_VALUES = "the body needs the values of traced data, as in a Python `if`; use `where` or `cond`"
_ABOUT_DTYPES = re.compile(
    r"dtype|\b(u?int|b?float|complex)\d+\b(?!\[)|\b(integer|integral|boolean|floating|inexact)\b", re.I
)
_LONGEST_LINE = 400


def word_exception(
    exception: BaseException, site: Sequence[Site], needs_values: bool, names_class: bool
) -> tuple[str, str, tuple[str, ...]]:
    """A diagnostic's code, message and notes. `site` has the user's instruction that failed, if there is one."""
    if isinstance(exception, TensorTypeError):
        return exception.code, exception.summary, exception.notes
    text = str(exception)
    lines = [line.strip().removeprefix("= ") for line in text.splitlines() if line.strip()]
    lines = [line if len(line) < _LONGEST_LINE else line[:_LONGEST_LINE] + "..." for line in lines[:6]]
    is_generic = isinstance(exception, jax.errors.JAXTypeError | jax.errors.JAXIndexError)
    if needs_values and is_generic and not isinstance(exception, ReadByJax | SizedByValues):
        lines = [_NEEDS_VALUES]
    elif isinstance(exception, SystemExit):
        lines = ["the body exits"]
    elif not lines:
        lines = ["an assertion fails" if type(exception) is AssertionError else f"it raises {type(exception).__name__}"]
    elif names_class and not isinstance(exception, TypeError | ValueError | AssertionError):
        lines[0] = f"{type(exception).__name__}: {lines[0]}"
    is_dtype = _ABOUT_DTYPES.search(text) and "shape" not in text
    code = "dtype" if is_dtype else "index" if isinstance(exception, IndexError) else "shape"
    return code, lines[0], (*(note for at in site for note in _operands(exception, at)), *lines[1:])


def _operands(exception: BaseException, site: Site) -> list[str]:
    """JAX's messages give bare shapes, so we add the types of the variables in the expression that failed."""
    frame = next(e.tb_frame for e in reversed(traceback_entries(exception)) if e.tb_frame.f_code is site.code)
    types = {}
    for name in re.findall(r"(?<![\w.])[^\W\d][\w.]*", place_of(site).text):
        root, *fields = name.split(".")
        value = frame.f_locals.get(root)
        while fields and not isinstance(value, jax.Array | TensorBase):
            field = fields.pop(0)
            value = getattr(value, field, None) if is_record_class(type(value)) else None
            root += f".{field}"
        if isinstance(value, jax.Array | TensorBase):
            types[root] = describe(value)
    return [", ".join(f"{name}: {type_}" for name, type_ in types.items())] if types else []
