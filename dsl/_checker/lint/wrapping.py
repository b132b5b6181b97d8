"""`wrap-around`: arithmetic in a narrow or unsigned integer type that is then read as the true value."""

import enum

from dsl._checker.analyses.constants import scalar, size_in
from dsl._checker.analyses.ranges import exact_range, limits_of, overflows, range_of
from dsl._checker.ir.graph import Node
from dsl._checker.ir.primitives import COPIES, FORMS, MOVES, ORDERINGS, SCATTERS, VIEWS, named
from dsl._checker.lint.rules import Fault, rule
from typeclasses._elements import dtype_name

_NOUNS = {"add": "sum", "sub": "difference", "mul": "product", "neg": "negation", "integer_pow": "power"}
_NOUNS |= {"square": "square", "dot_general": "matrix product", "conv_general_dilated": "convolution"}
_NOUNS |= {"reduce_sum": "sum", "reduce_window_sum": "sum", "cumsum": "running sum"}
_KEEPING = MOVES | COPIES | {"abs", "pad", "loop_out", "branch_out", *_NOUNS}
_RANKING = named("max min reduce_max reduce_min argmax argmin top_k sort")
_RAISING = VIEWS | named("max reduce_max reduce_window_max cummax cumsum or")
_LOWERING = VIEWS | named("min reduce_min reduce_window_min cummin rem and div shift_right_logical")


class Evidence(enum.IntEnum):
    """What is done with a result, from what says least about its author's intent to what says most."""

    NONE = enum.auto()
    ORDERED = enum.auto()  # compared, or widened to another integer
    FLOATED = enum.auto()
    DIVIDED = enum.auto()
    CLIPPED = enum.auto()  # at the very edge of the dtype


@rule("wrap-around", frozenset(_NOUNS), spreads=True)
def wrapped_result_is_read_as_true(node: Node) -> Fault | None:
    is_narrow = node.kind in ("i", "u") and node.dtype.itemsize < 4
    can_wrap = is_narrow or (node.kind == "u" and node.name in ("sub", "neg"))  # overflow at 32 bits is for hashes
    if not can_wrap or node.is_random or not overflows(node) or _is_bounded(node):
        return None
    needed, uses = _evidence_needed(node), node.downstream(lambda x: x.name in _KEEPING and x.dtype == node.dtype)
    reader = next((user for user, x in uses if _evidence(node, user, x) >= needed), None)
    # A library call that both wraps and reads a value, as floor division does, knows of it.
    if reader is None or (reader.shares_call(node) and node.name != "dot_general"):
        return None
    noun, dtype = _NOUNS[node.name], dtype_name(node.dtype)
    message = f"this {noun} is computed in {dtype}, and wraps around outside {limits_of(node)}"
    effect = f"it can range from {exact_range(node)}, and is later read as the true value"
    return Fault(message, effect, "convert the operands to a wider signed or floating dtype first")


@rule("wrap-around", "shift_left")
def shift_loses_every_bit(node: Node) -> Fault | None:
    bits = scalar(node.inputs[1]) or 0
    is_lost = node.is_data and node.dtype.itemsize < 4 and bits >= 8 * node.dtype.itemsize
    if not is_lost or node.call.names.isdisjoint({"_operator_lshift", "left_shift"}):
        return None
    message = f"shifting {node} left by {bits} loses all of its bits"
    return Fault(message, "the result is 0", "convert it to a wider dtype first")


def _evidence_needed(node: Node) -> Evidence:
    """An argument's range is only its dtype's: bytes also hold masks and labels, which stay small."""
    first, last = node.inputs[0], node.inputs[-1]
    constant = next((number for x in node.inputs if (number := scalar(x)) is not None), None)
    is_known = all(x.kind == "b" or range_of(x) != limits_of(x) for x in node.inputs)
    if node.dtype.itemsize >= 4:
        is_pairwise = node.name == "sub" and all(x.shape not in ((), node.shape) for x in node.inputs)
        is_likely = constant is None and (is_pairwise or (is_known and not _common_arrays(first, last)))
        is_sort_key = node.name == "neg" and node.feeds({"sort", "top_k"})
        return Evidence.ORDERED if is_likely or is_sort_key else Evidence.CLIPPED
    if is_known:
        return Evidence.ORDERED
    if node.name == "mul" and first is not last:
        return Evidence.CLIPPED if constant is None else Evidence.DIVIDED
    if constant is not None:
        is_signing = node.name == "sub" and node.kind == "u" and "mul" in (first.name, last.name)  # as in `2 * y - 1`
        is_relabelling = constant in (1, -1, limits_of(node).high) and not is_signing  # as in `y + 1` and `1 - mask`
        return Evidence.CLIPPED if is_relabelling else Evidence.FLOATED
    if node.name not in ("add", "sub") or (node.kind == "u" and node.name == "sub"):
        return Evidence.CLIPPED if node.name == "neg" and node.kind == "i" else Evidence.ORDERED
    may_be_signs = node.dtype == "int8" and (node.name == "add" or first.shape == last.shape)
    return Evidence.DIVIDED if may_be_signs else Evidence.FLOATED


def _evidence(origin: Node, user: Node, operand: Node) -> Evidence:
    """How strongly a use of a result says that its author did not expect it to wrap."""
    if _clips_at_the_edge(origin, user, operand) or _indexes_beyond(origin, operand):
        return Evidence.CLIPPED
    if user.name == "div" and user.inputs[0] is operand:
        return Evidence.DIVIDED
    if user.name == "convert_element_type" and {x.name for x in user.users} != {"select_n"}:
        if user.kind == "f":
            is_scaled = any(x.name == "div" and x.inputs[1].is_data for x in user.users)
            return Evidence.DIVIDED if is_scaled else Evidence.FLOATED
        is_wider = user.kind in ("i", "u") and user.dtype.itemsize > operand.dtype.itemsize
        return Evidence.ORDERED if is_wider and not _is_hashed(user) else Evidence.NONE
    is_compared = user.name in ORDERINGS and user.other(operand) not in origin.inputs  # or it is a test for a carry
    return Evidence.ORDERED if is_compared or user.name in _RANKING else Evidence.NONE


def _clips_at_the_edge(origin: Node, user: Node, operand: Node) -> bool:
    """Whether a node clips or tests at the very edge of the dtype, which does nothing once the value has wrapped."""
    limits, bounds = limits_of(origin), {scalar(x) for x in user.inputs if x is not operand}
    at_bottom = limits.low in bounds and user.name in ("max", "clamp", "lt", "ge")
    if at_bottom and origin.name not in ("sub", "neg") and origin.kind == "u":  # `clip` applies its lower bound first
        return any(_clips_at_the_edge(origin, following, user) for following in user.users)
    return at_bottom or (limits.high in bounds and user.name in ("min", "clamp", "gt", "le") and origin.name != "sub")


def _indexes_beyond(origin: Node, index: Node) -> bool:
    """Whether a product goes on to index an axis that is longer than its dtype can count, as a pair of labels does."""
    uses = index.downstream(FORMS | {"max", "select_n"}) if origin.name == "mul" else ()
    tables = [user.inputs[0] for user, x in uses if user.name in SCATTERS | {"gather"} and user.inputs[1] is x]
    is_open = any(isinstance(size_in(x), str | tuple) for x in origin.inputs)
    return any(is_open or origin.graph.sizing.at_sample(x.shape[0]) > limits_of(origin).high + 1 for x in tables)


def _is_hashed(node: Node) -> bool:
    """Whether only the bits of a widened value go on to matter."""
    users = [user for user, _ in node.downstream(MOVES | {"add", "mul", "reduce_sum"})]
    is_narrowed = any(x.name == "convert_element_type" and x.dtype.itemsize == 1 for x in users)
    return is_narrowed or any(x.name in ("and", "xor", "rem", "shift_left") for x in users)


def _is_bounded(node: Node) -> bool:
    """Whether the operands are related so that the result fits, as in `x - x.min()` or `a + minimum(b, 255 - a)`."""

    def lowers(x: Node) -> bool:
        rounds_down = x.name == "mul" and any(y.name in ("div", "shift_right_logical") for y in x.inputs)
        return x.name in _LOWERING or rounds_down or (x.name == "select_n" and "remainder" in x.call.names)

    first, last = node.inputs[0], node.inputs[-1]
    if node.name == "add":
        is_held = any(x.name == "min" and node.other(x) in x.upstream({"min", "sub"}) for x in node.inputs)
        masked = [x.name == "select_n" or (x.name == "mul" and all(y.is_data for y in x.inputs)) for x in node.inputs]
        return is_held or all(masked)
    if node.name == "sub" and set(first.upstream(_RAISING)).isdisjoint(last.upstream(lowers)):
        return any(x.name in ("sort", "cumsum", "cummax") for x in _common_arrays(first, last))
    is_diagonal = node.name == "reduce_sum" and "diagonal" in node.call.names  # JAX sums one element and zeros
    return is_diagonal or (node.name == "sub" and first.before(VIEWS) is not last.before(VIEWS))


def _common_arrays(first: Node, second: Node) -> set[Node]:
    """The arrays of which both are parts."""
    return set(first.upstream(MOVES | {"gather"})).intersection(second.upstream(MOVES | {"gather"}))
