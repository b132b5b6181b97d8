"""The type of each assignment and expression in a function, in the names of its signature."""

import ast
import contextlib
import dataclasses
import functools
import itertools
import linecache
from collections.abc import Callable, Iterator
from types import FrameType, ModuleType
from typing import Any

from dsl._checker.case import CannotBuild, Case
from dsl._checker.ir.sizing import Sizing
from dsl._checker.plan.enumerating import cases_of
from dsl._checker.reach import reach_of
from dsl._checker.report.inferred import Inferred
from dsl._checker.report.places import column_of
from dsl._checker.trace.deadline import TimedOut
from dsl._checker.trace.exploring import MAX_PATHS, start_path
from dsl._checker.trace.noting import Spot, noting
from dsl._checker.trace.subject import Subject
from dsl._checker.trace.tracing import Trace, trace
from dsl._core.records import is_record_class
from dsl._core.sizes import is_size, is_symbolic
from dsl._signatures.signature import Signature
from dsl._sizes.solver import Undecided
from typeclasses._elements import dtype_name

_ITEMS_SHOWN = 4


def infer(signature: Signature, *, of_expressions: bool = False) -> list[Inferred]:
    """Follow the usual case at generic sizes, as far as it goes. Where a loop changes a type, the first is kept."""
    try:
        subject = Subject(signature, reach_of(signature))
        case = dataclasses.replace(next(cases_of(signature, subject.reach)), is_pinned=True, is_bare=True)
        found = _infer(subject, case, of_expressions)
    except (CannotBuild, TimedOut, Undecided):
        return []
    return [Inferred(*spot, type_, of_expressions) for spot, type_ in sorted(found.items())]


def _infer(subject: Subject, case: Case, of_expressions: bool) -> dict[Spot, str]:
    statements = _statements(subject.code.co_filename, "".join(linecache.getlines(subject.code.co_filename)))

    def follow(at: Any, name_size: Callable[[Any], str], is_whole: bool = False) -> tuple[Trace, dict[Spot, str]]:
        recorder = _Recorder({} if of_expressions else statements, name_size)
        with noting(subject.signature.body, recorder.note) if of_expressions else contextlib.nullcontext():
            return trace(subject, case, at, is_whole=is_whole, observer=recorder.observe), recorder.found

    pending, found = [(case.space(), dict[str, int]())], dict[Spot, str]()
    for space, known in itertools.islice(pending, MAX_PATHS):
        if (path := start_path(subject, case, space, known)) is None:
            continue
        result, symbolic = follow(path, str)
        found = symbolic | found
        sizing = Sizing.concrete(path.space, path.space.complete(path.sample), subject.reach.constants)
        if result.error is not None and sizing.is_generic:
            result, concrete = follow(sizing.sample, lambda size: path.space.show(sizing.size(size)), True)  # noqa: B023
            found = concrete | found
        if result.has_arguments and not isinstance(result.exception, AssertionError):
            break
        pending += path.others
    return found


class _Recorder:
    def __init__(self, statements: dict[int, tuple[range, list[Spot]]], name_size: Callable[[Any], str]) -> None:
        self.found: dict[Spot, str] = {}
        self._statements = statements
        self._name_size = name_size
        self._open: dict[FrameType, tuple[range, list[Spot]]] = {}

    def note(self, spot: Spot, value: Any) -> None:
        with contextlib.suppress(Exception):  # a value may compute its attributes, and the body must not see that fail
            if spot not in self.found and (text := self._show(value)):
                self.found[spot] = text

    def observe(self, frame: FrameType, event: str, argument: Any) -> None:
        lines, targets = self._open.get(frame, (range(0), []))
        if event == "exception":
            self._open.pop(frame, None)
        elif event == "return" or (event == "line" and frame.f_lineno not in lines):
            self._open.pop(frame, None)
            for target in targets:
                self.note(target, argument if target.name == "return" else frame.f_locals.get(target.name))
            is_statement = frame.f_code.co_name[0] != "<"  # not a lambda or a comprehension inside one
            if event == "line" and is_statement and frame.f_lineno in self._statements:
                self._open[frame] = self._statements[frame.f_lineno]

    def _show(self, value: Any) -> str | None:
        if is_symbolic(value) or (is_size(value) and self._name_size(value) != str(value)):
            return f"int = {self._name_size(value)}"
        if is_record_class(type(value)):
            return type(value).__name__
        if isinstance(value, tuple | list):
            items = [self._show(item) for item in value[:_ITEMS_SHOWN]]
            text = ", ".join([(item or "_").removeprefix("int = ") for item in items] + ["..."][: len(value[4:])])
            return None if not any(items) else f"({text})" if isinstance(value, tuple) else f"[{text}]"
        if (
            not is_size(value)
            and not isinstance(value, type | ModuleType)
            and hasattr(value, "shape")
            and hasattr(value, "dtype")
        ):
            return f"{dtype_name(value.dtype)}[{' '.join(map(self._name_size, value.shape))}]"
        return None


@functools.lru_cache(maxsize=8)
def _statements(file: str, source: str) -> dict[int, tuple[range, list[Spot]]]:
    """For each line of an assignment, a `for` header or a `return`: its lines and what it binds."""
    found: dict[int, tuple[range, list[Spot]]] = {}
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:  # the file was edited after it was imported, or is a cell with magics
        return found
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.For | ast.Return):
            last = (node.iter if isinstance(node, ast.For) else node).end_lineno or node.lineno
            lines = range(node.lineno, last + 1)
            earlier = found.get(node.lineno, (lines, []))[1]
            found.update(dict.fromkeys(lines, (lines, [*earlier, *_targets(file, node)])))
    return found


def _targets(file: str, node: ast.Assign | ast.AnnAssign | ast.AugAssign | ast.For | ast.Return) -> Iterator[Spot]:
    if isinstance(node, ast.Return):
        start = column_of(file, node.lineno, node.col_offset)
        yield Spot(node.lineno, start, start + len("return"), "return")
        return
    for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
        for name in ast.walk(target):
            if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store) and name.id != "_":
                start = column_of(file, name.lineno, name.col_offset)
                yield Spot(name.lineno, start, start + len(name.id), name.id)
