"""Annotations inside a body: those of local variables and of nested functions.

Python never evaluates the first, and enforces neither, so a wrong one breaks no call and changes no verdict.
"""

import ast
import contextlib
import dataclasses
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from dsl._checker.case import Case, Sizes
from dsl._checker.report.diagnostics import Diagnostic
from dsl._checker.report.places import column_of
from dsl._checker.trace.exploring import start_path, unknown_ints
from dsl._checker.trace.path import SymbolicPath
from dsl._checker.trace.subject import Subject
from dsl._checker.trace.tracing import trace
from dsl._compat.symbolic import active_path
from dsl._core.syntax import Function, first_line, own_statements, syntax_of_function
from dsl._signatures.binding import Binder
from dsl._signatures.faults import Fault
from dsl._signatures.formulas import with_braces_read
from dsl._signatures.namespace import Namespace
from dsl._signatures.reading import Declared, read_type
from dsl._signatures.signature import Signature, names_for
from dsl._signatures.validating import states_shapes
from dsl._sizes.expressions import names_in
from dsl._sizes.solver import Undecided
from typeclasses import TensorTypeError

_MOST_PATHS = 8


class WrongAnnotation(NamedTuple):
    warning: Diagnostic
    dimensions: tuple[str, ...]
    """Those whose sizes it rests on."""
    is_symbolic: bool


class _Annotations(NamedTuple):
    """Those of one function."""

    parameters: list[ast.arg]
    result: ast.expr | None
    assignments: dict[int, ast.AnnAssign]
    """By each of their lines."""


def wrong_annotations(subject: Subject, case: Case) -> Iterator[WrongAnnotation]:
    """Each is seen at concrete sizes, in a trace that runs to its end."""
    if not (annotated := _annotated_codes(subject.signature)):
        return

    def follow(sizes: Sizes | SymbolicPath) -> dict[ast.expr, tuple[Fault, Any]] | None:
        follower = _Follower(subject.signature, annotated)
        return None if trace(subject, case, sizes, is_whole=True, observer=follower.observe).error else follower.faults

    pending = [(case.space(*unknown_ints(case)), dict[str, int]())]
    for space, known in itertools.islice(pending, _MOST_PATHS):
        with contextlib.suppress(Undecided):
            if (path := start_path(subject, case, space, known)) is None:
                continue
            symbolic, sizes = follow(path), path.space.complete(path.sample)
            pending += path.others
            if symbolic == {} and not path.gap:
                continue
            symbolic = symbolic or {}
            for node, (replayed, _) in (follow(sizes) or {}).items():
                fault, claim = symbolic.get(node, (replayed, None))
                names = names_in(path.space.declared(claim)) if claim else () if node in symbolic else tuple(sizes)
                shown = {name: size for name, size in (sizes | case.fixed).items() if name in case.names}
                yield WrongAnnotation(_warning(subject.code.co_filename, node, fault, shown), names, node in symbolic)


def _warning(file: str, node: ast.expr, fault: Fault, sizes: Sizes) -> Diagnostic:
    last = node.end_lineno or node.lineno
    span = column_of(file, node.lineno, node.col_offset), last, column_of(file, last, node.end_col_offset or 0)
    message = f"`{fault.path}` is {fault.found}, but is annotated {fault.declared}"
    notes = (*fault.notes, "correct the value or the annotation")
    return Diagnostic("warning", "local-annotation", file, node.lineno, message, sizes, notes, span)


def _annotated_codes(signature: Signature) -> dict[CodeType, _Annotations]:
    """Empty unless the body has a shape in an annotation."""
    top, names = signature.body.__code__, names_for(signature.body, signature.owner, {})
    codes = {(code.co_name, code.co_firstlineno): code for code in signature.codes}
    found: dict[CodeType, _Annotations] = {}
    for node in ast.walk(syntax_of_function(top)):
        if isinstance(node, Function) and (code := codes.get((node.name, first_line(node)))):
            is_bare = code is not top and not node.decorator_list and not inspect.CO_GENERATOR & code.co_flags
            parameters = [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs] if is_bare else []
            statements = (each for each in own_statements(node) if isinstance(each, ast.AnnAssign) and each.value)
            lines = {line: each for each in statements for line in range(each.lineno, (each.end_lineno or 0) + 1)}
            found[code] = _Annotations(
                [p for p in parameters if p.annotation], node.returns if is_bare else None, lines
            )
    written = [own.result for own in found.values()]
    written += (parameter.annotation for own in found.values() for parameter in own.parameters)
    written += (assignment.annotation for own in found.values() for assignment in own.assignments.values())
    return found if any(states_shapes(read_type(ast.unparse(w), names)) for w in written if w) else {}


@dataclasses.dataclass
class _Activation:
    binder: Binder
    running: ast.AnnAssign | None = None
    bound: dict[ast.expr, set[str]] = dataclasses.field(default_factory=dict)
    """The names that each annotation was the first to use. In a loop they are bound anew."""


class _Follower:
    def __init__(self, signature: Signature, annotated: dict[CodeType, _Annotations]) -> None:
        self.faults: dict[ast.expr, tuple[Fault, Any]] = {}
        """For each wrong annotation, its first fault and the comparison behind that."""
        self._signature, self._annotated = signature, annotated
        self._outermost = Binder()
        self._active: dict[FrameType, _Activation] = {}

    def observe(self, frame: FrameType, event: str, argument: Any) -> None:
        if (own := self._annotated.get(frame.f_code)) is None:
            return
        if frame not in self._active:
            self._enter(frame, own)
        active = self._active[frame]
        running, reached = active.running, own.assignments.get(frame.f_lineno) if event == "line" else None
        if running is not None and running is not reached and event != "exception":
            with contextlib.suppress(NameError, AttributeError):  # an error cut the assignment short
                if not isinstance(running.target, ast.Subscript):
                    target = ast.unparse(running.target)
                    self._hold(frame, running.annotation, target, eval(target, frame.f_globals, frame.f_locals))
        active.running = reached
        if event == "return" and own.result is not None:
            self._hold(frame, own.result, f"{frame.f_code.co_name}(...)", argument)

    def _enter(self, frame: FrameType, own: _Annotations) -> None:
        """A nested function with annotated parameters has names of its own, as in jaxtyping."""
        signature = self._signature
        if frame.f_code is signature.body.__code__:
            with contextlib.suppress(TensorTypeError):  # a decorator may have changed the arguments
                given = {name: value for name, value in frame.f_locals.items() if name in signature.python.parameters}
                self._outermost = signature.check_arguments(given)
            self._active[frame] = _Activation(self._outermost)
        else:
            self._active[frame] = _Activation(Binder() if own.parameters else self._outermost.fork())
        for parameter in own.parameters:
            assert parameter.annotation is not None
            self._hold(frame, parameter.annotation, parameter.arg, frame.f_locals.get(parameter.arg))

    def _hold(self, frame: FrameType, annotation: ast.expr, label: str, value: Any) -> None:
        signature, active, variables = self._signature, self._active[frame], dict(frame.f_locals)
        scope = names_for(signature.body, signature.owner, variables)
        type_ = with_braces_read(read_type(ast.unparse(annotation), scope), {}, scope)
        if value is None or not states_shapes(type_):
            return
        own, outer = Namespace.outermost(Declared(label, {label: type_}, ())), signature.namespace
        names = Namespace(own.named | outer.named, {**own.dtypes, **outer.dtypes}, entries=variables)
        for name in active.bound.pop(annotation, ()):
            del active.binder.sizes[name]
        trial, path = active.binder.fork(), active_path()
        claim = getattr(path, "last_claim", None)
        trial.bind(type_, value, label, names)
        trial.settle()
        if trial.faults:
            latest = getattr(path, "last_claim", None)
            self.faults.setdefault(annotation, (trial.faults[0], None if latest is claim else latest))
        else:
            active.bound[annotation] = trial.sizes.keys() - active.binder.sizes.keys()
            vars(active.binder).update(vars(trial))
