"""What a function's bytecode says, in terms that do not change with the version of Python.

Verdicts read this and never the source, so that comments and spacing cannot change them.
"""

import bisect
import dis
import functools
import itertools
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

_SILENT = frozenset(("CACHE", "EXTENDED_ARG", "KW_NAMES", "NOP", "NOT_TAKEN", "PRECALL", "PUSH_NULL", "RESUME"))
_KINDS = {
    **dict.fromkeys(("LOAD_GLOBAL", "LOAD_NAME"), "global"),
    **dict.fromkeys(("LOAD_ATTR", "LOAD_METHOD"), "attribute"),
    **dict.fromkeys(("LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST"), "constant"),
    **dict.fromkeys(("CALL", "CALL_KW", "CALL_FUNCTION_EX"), "call"),
    **dict.fromkeys(("COMPARE_OP", "CONTAINS_OP"), "compare"),
    **dict.fromkeys(("UNPACK_SEQUENCE", "UNPACK_EX"), "unpack"),
    **dict.fromkeys(("CHECK_EXC_MATCH", "CHECK_EG_MATCH"), "except"),
    "LOAD_DEREF": "local",
    "LOAD_CLOSURE": "local",
    "BINARY_SUBSCR": "[]",
    "IS_OP": "is",
    "MATCH_CLASS": "match",
    "POP_TOP": "drop",
    "PUSH_EXC_INFO": "handler",
    "RAISE_VARARGS": "raise",
    "RETURN_VALUE": "jump",
    "YIELD_VALUE": "jump",
}
_OUTSIDE = ("_ATTR", "_SUBSCR", "_SLICE", "_GLOBAL")
_CHANGERS = frozenset(
    {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "popitem", "popleft", "remove"}
    | {"reverse", "setattr", "setdefault", "sort", "update"}
)
_OF_AN_INDEX = ("constant", "BUILD_SLICE", "BUILD_TUPLE")
_LOOKS = ("attribute", "unpack", "GET_ITER", "[]", "BINARY_SLICE", "@", "*", "/", "+", "-")
_ENDS = ("drop", "store", "jump", "raise")


class Step(NamedTuple):
    """One instruction. An arithmetic one has its symbol for a kind, as in `%`."""

    kind: str
    argument: Any
    offset: int
    lines: range


@functools.lru_cache(maxsize=4096)
def steps_of(code: CodeType) -> tuple[Step, ...]:
    steps = []
    for instruction in dis.get_instructions(code):
        first, last = (instruction.positions or (None, None))[:2]
        lines = range(first, (last or first) + 1) if first else range(0)
        steps += [Step(kind, argument, instruction.offset, lines) for kind, argument in _read(instruction)]
    return tuple(steps)


def _read(instruction: dis.Instruction) -> Iterator[tuple[str, Any]]:
    name, argument = instruction.opname, instruction.argval
    if "_FAST" in name and not name.startswith("DELETE"):  # Python 3.13 joins two of these into one
        kinds = ("local" if word == "LOAD" else "store" for word in name.split("_") if word in ("LOAD", "STORE"))
        yield from zip(kinds, argument if isinstance(argument, tuple) else (argument,), strict=True)
    elif name == "LOAD_ASSERTION_ERROR" or (name, instruction.argrepr) == ("LOAD_COMMON_CONSTANT", "AssertionError"):
        yield "global", "AssertionError"
    elif name == "BINARY_OP":
        yield instruction.argrepr, None
    elif name not in _SILENT:
        yield _KINDS.get(name, "store" if name.startswith("STORE") else "jump" if "JUMP" in name else name), argument


def steps_from(code: CodeType, offset: int) -> Sequence[Step]:
    """The instruction that a frame is at, and those after it."""
    return steps_of(code)[_index(code, offset) :]


def _index(code: CodeType, offset: int) -> int:
    # A frame may be at a cache entry behind its instruction, or at the `PRECALL` in front of it.
    is_ahead = dis.opname[code.co_code[offset]] == "PRECALL"
    return bisect.bisect_right(steps_of(code), offset, key=lambda step: step.offset) - (not is_ahead)


def kind_at(code: CodeType, offset: int) -> str:
    return steps_of(code)[_index(code, offset)].kind


def dropped_call(code: CodeType, offset: int) -> str | None:
    """If an instruction is part of a call whose result is dropped, what is called: `info` in `log.info(...)`."""
    steps, index = steps_of(code), _index(code, offset)
    end = next((i for i in range(index, len(steps)) if steps[i].kind in _ENDS), None)
    if end is None or (steps[end - 1].kind, steps[end].kind) != ("call", "drop"):
        return None
    start = next((i + 1 for i in range(index - 1, -1, -1) if steps[i].kind in _ENDS), 0)
    first, *rest = itertools.dropwhile(lambda step: step.kind not in ("global", "local"), steps[start : end + 1])
    last = [first, *itertools.takewhile(lambda step: step.kind == "attribute", rest)][-1]
    return None if last.kind == "local" else str(last.argument)


def looks_into(code: CodeType, name: str) -> bool:
    """Whether code indexes a parameter, unpacks it, computes with it or reads an attribute, before it rebinds it."""
    steps = list(itertools.takewhile(lambda step: step[:2] != ("store", name), steps_of(code)))
    loads = (index for index, step in enumerate(steps) if step[:2] == ("local", name))
    uses = (next((s.kind for s in steps[index + 1 :] if s.kind not in _OF_AN_INDEX), None) for index in loads)
    return any(use in _LOOKS for use in uses)


def stored_attributes(code: CodeType) -> Iterator[str]:
    """The attributes of its first parameter that a method assigns to or fills, as in `self.items.append(x)`."""
    receiver, steps = ("local", code.co_varnames[0] if code.co_argcount else None), steps_of(code)
    for index in (index for index, step in enumerate(steps, 1) if step[:2] == receiver):
        member, *after = steps[index : index + 3]
        names = [dis.opname[code.co_code[step.offset]] for step in (member, *after)]
        is_filled = "STORE_SUBSCR" in names[2:] or any(
            s.kind == "attribute" and s.argument in _CHANGERS for s in after[:1]
        )
        if names[0] == "STORE_ATTR" or (member.kind == "attribute" and is_filled):
            yield member.argument


def writes_outside(code: CodeType) -> bool:
    """Whether code, other than a constructor's, may change an object or a variable that outlives its call."""
    stores = (i for i in dis.get_instructions(code) if i.opname.startswith(("STORE_", "DELETE_")))
    is_storing = any(i.opname.endswith(_OUTSIDE) or i.argval in code.co_freevars for i in stores)
    return (is_storing and code.co_name not in ("__init__", "__post_init__")) or not _CHANGERS.isdisjoint(code.co_names)


def stored_globals(code: CodeType) -> list[str]:
    stores = (step for step in steps_of(code) if step.kind == "store")
    return [step.argument for step in stores if dis.opname[code.co_code[step.offset]] == "STORE_GLOBAL"]


def assertions(code: CodeType) -> list[list[Step]]:
    """The instructions of each `assert`, also after pytest has rewritten it."""
    steps = steps_of(code)
    spans = (step.lines for step in steps if step[:2] == ("global", "AssertionError"))
    return [_inlined([step for step in steps if step.lines and step.lines[0] in lines]) for lines in spans]


def assertion_at(code: CodeType, offset: int) -> list[Step]:
    """The instructions of the `assert` that a frame stopped at, if it did."""
    stop = steps_from(code, offset)[0]
    return next((steps for steps in assertions(code) if stop in steps), [])


def _inlined(steps: list[Step]) -> list[Step]:
    """pytest gives each part of an assertion a variable of its own. Put back the name that it was read from."""
    sources: dict[str, Step] = {}
    for before, step in itertools.pairwise(steps):
        if step.kind == "store" and not str(step.argument).isidentifier():
            sources.setdefault(step.argument, before)
    return [sources.get(step.argument, step) if step.kind == "local" else step for step in steps]
