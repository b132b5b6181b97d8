"""What an exception in a trace says about the program."""

import dataclasses
import dis
import enum
import re
from types import TracebackType

import jax

from dsl._checker.assertions import asserts_on_a_result
from dsl._checker.case import InitFailed
from dsl._checker.report.places import place_of
from dsl._checker.trace.tracing import Trace
from dsl._compat.frames import Owner, Site, is_own, owner_of, traceback_entries
from dsl._compat.symbolic import SizeAsNumber
from dsl._ops.host import NeedsValues
from dsl._signatures.signature import Signature
from typeclasses import DTypeError, TensorTypeError


class Kind(enum.Enum):
    FAULT = enum.auto()
    """An error about shapes or dtypes."""
    EXCLUDED = enum.auto()
    """No such arguments exist, so there is nothing to check."""
    ASSERTED = enum.auto()
    """An `assert` that is a precondition."""
    REFUSED = enum.auto()
    """The function's own `raise`."""
    UNTRACEABLE = enum.auto()
    """The body needs the values of its data."""
    OTHER = enum.auto()
    """A fault only if other sizes get past it."""


@dataclasses.dataclass(frozen=True)
class Failure:
    kind: Kind
    error: BaseException
    site: Site | None
    """The innermost instruction of the user's code. A result has none."""
    callers: tuple[Site, ...]
    code: str
    message: str
    notes: tuple[str, ...]
    is_dtype: bool
    guards_a_result: bool

    @property
    def needs_values(self) -> bool:
        """Whether Python asked for the values of something traced."""
        return isinstance(self.error, _NEEDS_VALUES)

    def is_like(self, other: "Failure | None") -> bool:
        return other is not None and (self.site, self.kind, self.code) == (other.site, other.kind, other.code)

    @property
    def is_shape_assertion(self) -> bool:
        source = "".join(place_of(self.site).lines) if self.site and self.kind is Kind.ASSERTED else ""
        return "shape" in source or "ndim" in source

    def __str__(self) -> str:
        return f"{place_of(self.site)}: {self.message}" if self.site else self.message


_NEEDS_VALUES = (
    NeedsValues,
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.UnexpectedTracerError,
)
_ABOUT_VALUES = re.compile(r"concrete|must be static|static (start|slice|argument)|unhashable|non-hashable", re.I)
_ABOUT_SYMBOLS = re.compile(r"symbolic|_DimExpr")
_SYMBOLIC = "symbolic"
"""In place of a code, so that no failure at concrete sizes is taken for the same one."""
_ABOUT_CALLS = re.compile(
    r"keyword argument|(required|\d) positional argument|not callable|NoneType|no attribute|valid JAX type"
)
_ABOUT_SHAPES = re.compile(
    r"shape|dimension|\bn?dims?\b|\bax[ei]s\b|_axes|\bsizes?\b|\brank|broadcast|\bind(ex|ices)|\blength|\b\d-?d\b|scalar"
    r"|truth value|tree structure|output character|\bsquare|\bmatri|equal types|same type|type-check|\[\d*(,\d+)*\]",
    re.I,
)
_ABOUT_DTYPES = re.compile(
    r"dtype|\b(u?int|b?float|complex)\d+\b(?!\[)|\b(integer|integral|boolean|floating|inexact)\b", re.I
)
PROMISE = 'state the sizes that it needs with `@dsl.typed(where="...")`, so that callers must prove them'


def failure_of(signature: Signature, trace: Trace) -> Failure | None:
    error = trace.error
    if error is None:
        return None
    entries = traceback_entries(error)
    home = getattr(getattr(signature.function, "__code__", None), "co_filename", "")
    sites = [Site(e.tb_frame.f_code, e.tb_lasti) for e in entries if is_own(e.tb_frame.f_code.co_filename, home)]
    if isinstance(error, TensorTypeError):
        code, message, notes = error.code, error.summary, error.notes
        is_dtype = isinstance(error, DTypeError)
    else:
        message, notes = _lines(error)[0], tuple(_lines(error)[1:])
        is_dtype = _is_about_dtypes(str(error))
        notes = (*trace.operands, *notes)
        code = "dtype" if is_dtype else "index" if isinstance(error, IndexError) else "shape"
        if isinstance(error, jax.errors.InconclusiveDimensionOperation | SizeAsNumber) or _ABOUT_SYMBOLS.search(
            message
        ):
            code = _SYMBOLIC
    kind = _kind(signature, trace, error, entries)
    if kind in (Kind.ASSERTED, Kind.REFUSED) or isinstance(error, AssertionError):
        code, is_dtype = "assertion", False
        notes = (*notes, PROMISE if signature.uses_tensors else "assert it at the top of the function")
    elif kind is Kind.OTHER and not isinstance(error, TypeError | ValueError):
        message = f"{type(error).__name__}: {message}"
    guards = kind is Kind.ASSERTED and asserts_on_a_result(error, trace.arrays)
    return Failure(kind, error, sites[-1] if sites else None, tuple(sites[:-1]), code, message, notes, is_dtype, guards)


def _kind(signature: Signature, trace: Trace, error: BaseException, entries: list[TracebackType]) -> Kind:
    if trace.stage == "arguments":
        return Kind.EXCLUDED if isinstance(error, TensorTypeError | InitFailed) else Kind.UNTRACEABLE
    if isinstance(error, TensorTypeError):
        return Kind.FAULT
    text, last = str(error), entries[-1]
    raiser, is_raised = owner_of(last.tb_frame.f_code.co_filename), was_raised(last)
    if isinstance(
        error, (*_NEEDS_VALUES, SystemExit, OSError, ImportError, NotImplementedError, RecursionError, MemoryError)
    ):
        return Kind.UNTRACEABLE
    if re.search(r"of integer type, got [(\[][^T]*\d\.\d", text):  # a size that was divided with `/`
        return Kind.FAULT
    if _ABOUT_VALUES.search(text) or _ABOUT_CALLS.search(text):
        return Kind.UNTRACEABLE
    if raiser is Owner.LANGUAGE and is_raised:
        return Kind.FAULT
    own = [entry for entry in entries if entry.tb_frame.f_code in signature.codes]
    if raiser is Owner.USER and is_raised and own and (own[-1] is last or _opname(own[-1], 1) == "POP_TOP"):
        # A call whose result is dropped, such as `check_shapes(x, y)`, speaks for the function itself.
        return Kind.ASSERTED if isinstance(error, AssertionError) else Kind.REFUSED
    is_deliberate = is_raised and not isinstance(error, AssertionError) and not signature.uses_tensors
    if is_deliberate and is_own(last.tb_frame.f_code.co_filename, signature.function.__code__.co_filename):
        return Kind.REFUSED
    if raiser is Owner.USER and not is_raised:  # Python's own error, as from `batch, d = x.shape`
        source = "".join(place_of(Site(last.tb_frame.f_code, last.tb_lasti)).lines)
        is_of_shape = isinstance(error, IndexError) and "shape" in source
        return Kind.FAULT if is_of_shape or (isinstance(error, ValueError) and "to unpack" in text) else Kind.OTHER
    is_about_types = _ABOUT_SHAPES.search(text) or _ABOUT_DTYPES.search(text)
    is_usual = isinstance(error, TypeError | ValueError | IndexError | AssertionError | RuntimeError)
    if is_usual and is_about_types:
        return Kind.FAULT
    return Kind.REFUSED if raiser is Owner.USER and not isinstance(error, AssertionError) else Kind.OTHER


def _is_about_dtypes(text: str) -> bool:
    return bool(_ABOUT_DTYPES.search(text)) and "shape" not in text


def was_raised(entry: TracebackType) -> bool:
    """Whether a frame stopped at a `raise` or an `assert`."""
    return _opname(entry) == "RAISE_VARARGS"


def _opname(entry: TracebackType, ahead: int = 0) -> str:
    """The instruction that a frame stopped at, or one after it."""
    instructions = list(dis.get_instructions(entry.tb_frame.f_code))
    index = sum(instruction.offset <= entry.tb_lasti for instruction in instructions) - 1 + ahead
    return instructions[index].opname if 0 <= index < len(instructions) else ""


def _lines(error: BaseException) -> list[str]:
    """An exception's text as a message and a few notes."""
    if isinstance(error, _NEEDS_VALUES[1:]):
        return ["the body needs the values of traced data, as in a Python `if`; use `where` or `cond`"]
    if isinstance(error, SystemExit):
        return ["the body exits"]
    lines = [line.strip().removeprefix("= ") for line in str(error).splitlines() if line.strip()]
    lines = [line if len(line) < 400 else line[:400] + "..." for line in lines[:6]]
    return lines or ["an assertion fails" if isinstance(error, AssertionError) else f"it raises {type(error).__name__}"]
