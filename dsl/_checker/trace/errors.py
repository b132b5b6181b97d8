"""What an exception in a trace says about the program. Its class and its frames decide, and never its text."""

import itertools
from collections.abc import Sequence
from types import FrameType, TracebackType
from typing import Any

import jax

from dsl._checker.case import Case, InitFailed
from dsl._checker.outcome import Error, Kind
from dsl._checker.plan.arrays import LENGTH, ON_THE_HOST
from dsl._checker.plan.frameworks.errors import kind_of, unprepared
from dsl._checker.report.wording import PROMISE, word_exception
from dsl._compat import raising
from dsl._compat.axes import unbound_axis
from dsl._compat.bytecode import assertion_at, kind_at, steps_from
from dsl._compat.frames import Owner, Site, is_own, is_unknown, owner_of, traceback_entries
from dsl._compat.symbolic import active_path
from dsl._signatures.signature import Signature
from typeclasses import TensorTypeError

_OF_THE_ENVIRONMENT = (SystemExit, OSError, ImportError, NotImplementedError, RecursionError, MemoryError)
_OF_STRUCTURES = ("branch-type", "carry-type", "tangent-type", "tree-type")
_OF_ARRAYS = (TypeError, ValueError, IndexError, AssertionError)


def read_error(
    signature: Signature, case: Case, exception: BaseException, has_arguments: bool, arrays: Sequence[Any]
) -> Error:
    """`arrays` are those of the arguments. Call it while the path is watching, so that sizes have their names."""
    entries, home = traceback_entries(exception), signature.body.__code__.co_filename
    sites = [_site(entry) for entry in entries if is_own(entry.tb_frame.f_code.co_filename, home)]
    needs_values = not isinstance(exception, TensorTypeError) and raising.needs_values(exception)
    if not has_arguments:
        kind = Kind.EXCLUDED if isinstance(exception, TensorTypeError | InitFailed) else Kind.UNTRACEABLE
    elif _pairs_extents(exception, entries) if case.choices.apart else _pairs_records(case, exception):
        kind = Kind.EXCLUDED
    else:
        kind = Kind.UNTRACEABLE if needs_values else _kind(signature, case, exception, entries)

    code, message, notes = word_exception(exception, sites[-1:], needs_values, kind is Kind.OTHER)
    if kind is Kind.FAULT and (advice := unprepared([entry.tb_frame for entry in entries])):
        kind, message = Kind.UNTRACEABLE, f"{advice} ({message})"
    asserted = assertion_at(*_site(entries[-1])) if kind is Kind.ASSERTED else []
    asserts_shapes = any(step.kind == "attribute" and step.argument in ("shape", "ndim") for step in asserted)
    if kind in (Kind.ASSERTED, Kind.REFUSED) or isinstance(exception, AssertionError):
        code = "assertion"
        notes = (*notes, PROMISE if signature.uses_tensors else "assert it at the top of the function")
    if kind is Kind.ASSERTED and signature.uses_tensors:
        kind = Kind.FAULT if asserts_shapes else Kind.OTHER
    shaped = [a.argument for a, b in itertools.pairwise(asserted) if a.kind == "local" and b.argument == "shape"]
    return Error(
        *(kind, type(exception), sites[-1] if sites else None, tuple(sites[:-1]), code, message, notes),
        needs_values=needs_values,
        asserts_shapes=asserts_shapes,
        asserts_on_a_result=_has_result(entries[-1].tb_frame, shaped, arrays),
        unbound=unbound_axis(exception),
        is_of_another_package=_is_of_another_package(signature, entries[-1]),
        needs_where=kind is Kind.REFUSED and signature.uses_tensors,
    )


def _kind(signature: Signature, case: Case, exception: BaseException, entries: list[TracebackType]) -> Kind:
    if isinstance(exception, TensorTypeError):
        return Kind.FAULT
    if isinstance(exception, _OF_THE_ENVIRONMENT) or raising.is_about_devices(exception):
        return Kind.UNTRACEABLE
    last = entries[-1]
    if (of_flax := kind_of(exception, last.tb_frame)) is not None:
        return of_flax
    raiser, step = _owner(last), kind_at(*_site(last))
    if step != "raise":  # Python's own error
        has_lists = LENGTH in case.choices.taken
        is_of_shape = isinstance(exception, IndexError) and "shape" in last.tb_frame.f_code.co_names and not has_lists
        is_of_rank = isinstance(exception, ValueError) and (step == "unpack" or raiser is Owner.JAX)
        return Kind.FAULT if is_of_shape or is_of_rank else Kind.OTHER
    steps = [kind_at(*_site(entry)) for entry in entries if _owner(entry) is Owner.USER]
    if raiser is Owner.JAX and type(exception) is ValueError and active_path() and steps[-1:] == ["unpack"]:
        return Kind.OTHER  # JAX refuses `a, b = x` for a symbolic length, whether or not it is 2
    if raiser is not Owner.USER:
        return Kind.FAULT if isinstance(exception, (*_OF_ARRAYS, ArithmeticError)) else Kind.OTHER
    own = [entry for entry in entries if entry.tb_frame.f_code in signature.codes]
    # A call whose result is dropped, such as `check_shapes(x, y)`, speaks for the function itself.
    if own and (own[-1] is last or [step.kind for step in steps_from(*_site(own[-1]))[1:2]] == ["drop"]):
        return Kind.ASSERTED if isinstance(exception, AssertionError) else Kind.REFUSED
    if isinstance(exception, AssertionError):
        asserted = assertion_at(*_site(last))
        return Kind.FAULT if any(step.argument in ("shape", "ndim") for step in asserted) else Kind.OTHER
    is_neighbour = _package(last.tb_frame.f_globals) == _package(signature.body.__globals__)
    if is_neighbour and is_unknown(last.tb_frame.f_code.co_filename, signature.body.__code__.co_filename):
        return Kind.REFUSED
    if ON_THE_HOST in case.choices.taken.values():  # it may be about our data, as with a singular matrix
        return Kind.UNTRACEABLE
    is_libraries_own = isinstance(exception, RuntimeError) and type(exception) is not RuntimeError
    return Kind.FAULT if isinstance(exception, _OF_ARRAYS) or is_libraries_own else Kind.REFUSED


def _is_of_another_package(signature: Signature, entry: TracebackType) -> bool:
    is_foreign = _package(entry.tb_frame.f_globals) != _package(signature.body.__globals__)
    is_known = not is_unknown(entry.tb_frame.f_code.co_filename, signature.body.__code__.co_filename)
    return is_foreign and not (is_known or signature.uses_tensors) and kind_at(*_site(entry)) == "raise"


def _pairs_extents(exception: BaseException, entries: list[TracebackType]) -> bool:
    """Whether lists or ranks that differ were turned away on purpose, which no annotation can ask for."""
    if isinstance(exception, TensorTypeError) and exception.code in _OF_STRUCTURES:
        return True  # `cond` and the loops pair two trees, as `jax.tree.map` does
    last = entries[-1]
    if _owner(last) is not Owner.USER:
        return not isinstance(exception, TensorTypeError) and raising.is_about_trees(exception)
    if (step := kind_at(*_site(last))) == "raise":
        return True
    keywords = (names for entry in entries if _owner(entry) is Owner.USER for names in entry.tb_frame.f_code.co_consts)
    zips_strictly = any(type(names) is tuple and "strict" in names for names in keywords)
    return zips_strictly and isinstance(exception, ValueError) and step != "unpack"


def _pairs_records(case: Case, exception: BaseException) -> bool:
    """Whether a map over several trees met records of one class with different options, such as a bias and None."""
    is_of_trees = (
        exception.code == "tree-type" if isinstance(exception, TensorTypeError) else raising.is_about_trees(exception)
    )
    return is_of_trees and bool(case.choices.unlike_peers)


def _has_result(frame: FrameType, names: list[str], arguments: Sequence[Any]) -> bool:
    code, values = frame.f_code, frame.f_locals if names else {}
    arrays = {id(values[name]) for name in names if isinstance(values.get(name), jax.Array)}
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return bool(arrays.difference(map(id, (*arguments, *map(values.get, parameters)))))


def _site(entry: TracebackType) -> Site:
    return Site(entry.tb_frame.f_code, entry.tb_lasti)


def _owner(entry: TracebackType) -> Owner:
    return owner_of(entry.tb_frame.f_code.co_filename)


def _package(names: dict[str, Any]) -> str:
    return str(names.get("__name__")).partition(".")[0]
