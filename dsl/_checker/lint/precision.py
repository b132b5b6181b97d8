"""Values that their dtype cannot hold: constants, counts, and fractions that are written, cast or divided away."""

import math

import jax.numpy as jnp
import numpy as np

from dsl._checker.analyses.constants import run_at, scalar, size_in
from dsl._checker.analyses.masks import mask_of
from dsl._checker.analyses.softmaxes import softmax_of
from dsl._checker.analyses.subscripts import count_of
from dsl._checker.ir.graph import Node
from dsl._checker.ir.primitives import COPIES, FORMS, MOVES, ORDERINGS, SCATTERS, VIEWS, named
from dsl._checker.lint.rules import Fault, rule
from dsl._compat.frames import Owner
from dsl._sizes.expressions import Expr
from typeclasses._elements import dtype_name

_KEEPING_WHOLE = MOVES | COPIES | named("add sub mul max min select_n")
_SHIFTS = VIEWS | {"neg", "add", "sub"}


@rule("constant-range", "convert_element_type")
def constant_is_converted_out_of_range(node: Node) -> Fault | None:
    fault = _misfit(scalar(node.inputs[0]), node) if _is_narrow(node) else None
    return None if fault is None or node.feeds({"and", "or", "xor"}, VIEWS) else fault  # `x & ~7` is a bit pattern


@rule("constant-range", ORDERINGS | named("add sub mul div rem max eq ne"))
def operand_is_out_of_range(node: Node) -> Fault | None:
    operand = node.inputs[1]
    if not _is_narrow(operand) or (held := scalar(operand)) is None or not node.call.sites:
        return None
    written = node.call.last_literal()
    if written is not None and (fault := _misfit(written, operand)) and held == _cast(written, operand):
        wraps_back = operand.kind != "f" and written < 0 and node.name in ("add", "sub", "mul")  # to the right result
        return None if wraps_back else fault
    # A named constant's value is gone before the trace, but only a lost one explains adding 0 to a divisor.
    is_zero = node.name == "add" and node.kind == "f" and held == 0 and operand.before(VIEWS).name == "literal"
    notes = ("f16 holds nothing below 6e-08", "compute in f32, or use at least `jnp.finfo(dtype).tiny`")
    message = "the constant that guards against zero is itself 0 in f16"
    return Fault(message, *notes) if is_zero and _needs_non_zero(node) else None


def _is_narrow(node: Node) -> bool:
    return node.dtype.itemsize < 4 if node.kind in ("i", "u") else node.kind == "f" and node.dtype == np.float16


def _cast(number: float, like: Node) -> float:
    with np.errstate(all="ignore"):
        return float(np.asarray(number).astype(like.dtype))


def _misfit(written: float | None, like: Node) -> Fault | None:
    """The fault, if a dtype turns a number into a very different one rather than rounding it."""
    if written is None or not abs(written) < (math.inf if like.kind == "f" else 2**63):
        return None
    held = _cast(written, like)
    if like.kind != "f" and abs(held - written) >= 1:
        repair = "convert the array to a wider dtype first"
    elif like.kind == "f" and held == 0 != written:
        repair = "compute in f32, or use a constant of at least `jnp.finfo(dtype).tiny`"
    elif math.isinf(held):
        repair = "use `jnp.finfo(dtype).min` or `.max`, or write `inf` if you mean it"
    else:
        return None
    return Fault(f"{written:g} does not fit {dtype_name(like.dtype)}, and becomes {held:g}", repair)


@rule("constant-range", "mul")
def mask_is_scaled_by_infinity(node: Node) -> Fault | None:
    for x in (x for x in node.inputs if math.isinf(scalar(x) or 0) and mask_of(node.other(x))):
        if node.is_result or node.feeds({"add", "sub"}, FORMS):  # with nothing to replace its NaNs
            message = f"a mask is scaled by a constant that is {scalar(x)} in {dtype_name(x.dtype)}"
            return Fault(message, "0 times infinity is NaN", "select with `where(mask, x, jnp.finfo(dtype).min)`")
    return None


@rule("constant-range", "min")
def margin_below_one_is_lost(node: Node) -> Fault | None:
    """`clip(p, eps, 1 - eps)` where `1 - eps` rounds to 1, followed by `log(1 - p)`."""

    def needs_less_than_one(user: Node) -> bool:
        is_complement = user.name == "sub" and scalar(user.inputs[0]) == 1
        return (is_complement and _needs_non_zero(user)) or (user.name == "neg" and user.feeds({"log1p"}))

    floors = [node.other(top) for top in node.inputs if top.kind == "f" and scalar(top) == 1]
    has_margin = any((scalar(x) or 0) > 0 for floor in floors if floor.name == "max" for x in floor.inputs)
    if not has_margin or not any(map(needs_less_than_one, node.users)):
        return None
    notes = ("so `1 - p` can still be 0", "keep a margin of at least `jnp.finfo(dtype).eps`, or use logits")
    return Fault(f"the upper bound of this clip is exactly 1 in {dtype_name(node.dtype)}", *notes)


def _needs_non_zero(node: Node) -> bool:
    uses = node.downstream(VIEWS | {"sqrt"})
    return any(user.name in ("rsqrt", "log") or (user.name == "div" and user.inputs[1] is x) for user, x in uses)


@rule("narrow-count", "iota cumsum convert_element_type", in_libraries=False)
def positions_are_counted_in_a_narrow_dtype(node: Node) -> Fault | None:
    if (limit := _exact_up_to(node)) is None or _is_ramp(node):
        return None
    if node.name == "cumsum" and mask_of(node.inputs[0]):
        size = node.shape[node.params["axis"]]
    elif node.name != "cumsum" and (iota := count_of(node)) and "arange" in iota.call.names:
        size = iota.shape[iota.params["dimension"]]
    else:
        return None
    if (sizes := node.graph.sizing.near(node.graph.sizing.sample, (">", size, limit + 1))) is None:
        return None
    message = f"positions along `{node.graph.show(size)}` are counted in {dtype_name(node.dtype)}"
    notes = ("beyond that, different positions get the same value", "count in i32 or f32, and convert the result")
    return Fault(f"{message}, which is exact only up to {limit}", *notes, sizes=sizes)


@rule("narrow-count", "convert_element_type", in_libraries=False)
def integers_are_rounded_into_an_angle_or_an_index(node: Node) -> Fault | None:
    whole, limit = node.inputs[0], _exact_up_to(node)
    is_given = whole.kind in ("i", "u") and whole.dtype.itemsize > 1 and whole.before(VIEWS).name == "argument"
    if limit is None or node.kind != "f" or not is_given:
        return None
    is_restored = any(user.name in FORMS and user.kind == "i" for user, _ in node.downstream(FORMS))
    if not (is_restored or node.feeds({"sin", "cos"}, FORMS | {"mul", "div", "dot_general"})):
        return None
    notes = ("beyond that, different integers get the same value", "compute in i32 or f32, and convert the result")
    return Fault(f"{whole} is converted to {dtype_name(node.dtype)}, which is exact only up to {limit}", *notes)


def _exact_up_to(node: Node) -> int | None:
    if node.kind == "f" and node.dtype.itemsize <= 2:
        return int(2 ** (jnp.finfo(node.dtype).nmant + 1))
    return int(jnp.iinfo(node.dtype).max) if node.kind in ("i", "u") and node.dtype.itemsize == 1 else None


def _is_ramp(count: Node) -> bool:
    """Whether a count is only scaled, as for frequencies and grids, where rounding is an ordinary relative error."""
    uses = ((user, x) for user, x in count.downstream(_SHIFTS) if user.name not in _SHIFTS)
    is_scaled = all(user.name in ("mul", "div", "pow") and set(user.other(x).shape) <= {1} for user, x in uses)
    return count.kind == "f" and is_scaled and any(not user.is_result for user in count.users)


@rule("lossy-write", "convert_element_type")
def values_are_written_into_a_poorer_dtype(node: Node) -> Fault | None:
    write = node.inputs[0]
    if write.name not in SCATTERS or write.kind == node.kind or not write.shares_call(node):
        return None
    if not (write.kind == "c" or (write.kind == "f" and node.kind in ("i", "u") and not _is_whole(write.inputs[2]))):
        return None
    return Fault(
        f"{dtype_name(write.dtype)} values are written into {node}",
        f"the array keeps its dtype, so their {'imaginary parts' if write.kind == 'c' else 'fractions'} are dropped",
        "give the array the values' dtype (`zeros_like` copies its argument's), or convert them explicitly",
    )


def _is_whole(node: Node) -> bool:
    """Whether floats are whole numbers by construction."""
    parts = node.upstream(lambda x: x.kind == "f" and x.name in _KEEPING_WHOLE)
    opaque = (x for x in parts if x.kind == "f" and x.name not in _KEEPING_WHOLE | named("floor ceil round sign iota"))
    return all(x is not None and np.all(x == np.floor(x)) for x in map(run_at(node.graph).elements, opaque))


@rule("lossy-write", "broadcast_in_dim pad", in_libraries=False)
def array_is_filled_with_what_it_cannot_hold(node: Node) -> Fault | None:
    """`full_like` and `pad` give a constant their array's dtype."""
    if node.kind not in ("b", "i", "u") or (filler := node.inputs[-1]).shape:
        return None
    is_full = filler.name == "literal" and node.call.jax_function == "full_like" and node.call.caller is Owner.USER
    written = (scalar(filler.before(FORMS)) if node.name == "pad" else is_full and node.call.last_literal()) or 0
    if written in (0, 1) or (node.kind != "b" and (written % 1 == 0 or math.isinf(written))):  # an infinity saturates
        return None
    notes = ("the array keeps its dtype, which cannot hold that", "give the array a floating dtype")
    return Fault(f"{written:g} is written into {node}", *notes)


@rule("lossy-cast", "convert_element_type", in_libraries=False)
def conversion_loses_nearly_all(node: Node) -> Fault | None:
    value, kinds = node.inputs[0].before(VIEWS), node.inputs[0].kind + node.kind
    if kinds in ("fi", "fu") and _is_probability(value):
        notes = ("every one below 1 becomes 0", "scale, round or compare them first")
        return Fault(f"probabilities are converted to {dtype_name(node.dtype)}", *notes)
    if kinds == "fu" and value.is_random and any(x.name == "erf_inv" for x in value.upstream(_keeps_signs)):
        notes = ("its negative half is lost", "add it in a floating dtype, clip, and convert the sum")
        return Fault(f"normal noise is converted to {dtype_name(node.dtype)}", *notes)
    if kinds == "cf" and value.name == "fft" and value.params["fft_type"].name in ("FFT", "RFFT"):
        notes = ("its imaginary parts are dropped", "take `abs` for the magnitude, or `.real` if you mean it")
        return Fault(f"a spectrum is converted to {dtype_name(node.dtype)}", *notes)
    return None


def _is_probability(node: Node) -> bool:
    softmax = softmax_of(node.inputs[0].before(FORMS)) if node.name == "div" else None
    return node.name == "logistic" or (softmax is not None and softmax.weights is node)


def _keeps_signs(node: Node) -> bool:
    return node.name in FORMS or node.name == "round" or (node.name == "mul" and len(set(node.inputs)) == 2)


@rule("integer-division", "div", in_libraries=False)
def part_is_floor_divided_by_its_whole(node: Node) -> Fault | None:
    whole = size_in(node.inputs[1]) if node.kind in ("i", "u") else None
    if whole is None or whole in (0, 1) or not _is_part_of(node.inputs[0], whole):
        return None
    users = (user for user, _ in node.downstream(VIEWS | {"select_n", "mul", "neg"}))
    if not any((x.name in COPIES and x.kind == "f") or x.call.names & {"power", "_power"} for x in users):
        return None
    message = f"`//` divides a part of `{node.graph.show(whole)}` by the whole"
    return Fault(message, "the fraction is rounded down to 0", "write `/`")


def _is_part_of(part: Node, whole: Expr) -> bool:
    """Whether a node counts some of the elements of an axis, or its positions short of the end."""
    sizing = part.graph.sizing
    if (total := part.before(FORMS)).name == "reduce_sum":
        terms = total.inputs[0]
        return bool(mask_of(terms)) and sizing.product(terms.shape[axis] for axis in total.params["axes"]) == whole
    positions = None if isinstance(whole, int) else run_at(part.graph).elements(part)
    if positions is None or positions.size < 2 or positions.min() != 0:
        return False
    return bool(0 < sizing.at_sample(whole) - positions.max() <= np.diff(np.unique(positions)).max(initial=0))
