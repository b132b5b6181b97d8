"""`lossy-write`, `lossy-cast` and `integer-division`: fractions that are dropped without a word."""

import ast
import math
from collections.abc import Iterator

import numpy as np

from dsl._checker.analyses.axes import COPIES, MOVES, VIEWS, is_form
from dsl._checker.analyses.constants import fold, scalar, unviewed
from dsl._checker.ir.program import Program, Step, Value, downstream, upstream
from dsl._checker.lint.finding import Fault
from dsl._checker.lint.masks import mask_origin
from typeclasses._elements import dtype_name

_WHOLE = ("floor", "ceil", "round", "sign", "iota")
_SPECIAL = {"inf": math.inf, "nan": math.nan}


def lossy_write(program: Program) -> Iterator[Fault]:
    for step in program.named("convert_element_type"):
        promoted, target = step.inputs[0], step.output
        write = promoted.source
        if write is None or not write.name.startswith("scatter") or not write.call.is_same(step.call):
            continue
        update = write.inputs[2]
        if promoted.kind == "c" and target.kind != "c":
            loss = "their imaginary parts are dropped"
        elif promoted.kind == "f" and target.kind in ("i", "u") and not _is_whole(program, update):
            loss = "their fractions are dropped"
        else:
            continue
        yield Fault(
            step,
            "lossy-write",
            f"{dtype_name(promoted.dtype)} values are written into {program.show(target)}",
            (
                f"the array keeps its dtype, so {loss}",
                "give the array the values' dtype (`zeros_like` copies its argument's), or convert them explicitly",
            ),
        )


def _is_whole(program: Program, value: Value) -> bool:
    """Whether floats are whole numbers by construction."""

    def keeps_whole(step: Step) -> bool:
        is_closed = step.name in MOVES or step.name in COPIES or step.name in ("add", "sub", "mul", "max", "min")
        return step.output.kind == "f" and (is_closed or step.name == "select_n")

    for part in upstream(value, keeps_whole):
        if part.kind == "f" and not part.made_by(*_WHOLE) and not (part.source and keeps_whole(part.source)):
            elements = fold(program, part)
            if elements is None or np.any(elements != np.floor(elements)):
                return False
    return True


def lossy_fill(program: Program) -> Iterator[Fault]:
    """`full_like` and `pad` give a constant their array's dtype."""
    for step in program.named("broadcast_in_dim", "pad"):
        filled, filler = step.output, step.inputs[-1]
        if filled.kind not in ("b", "i", "u") or filler.shape or filler.is_data:
            continue
        if step.name == "pad":
            written = scalar(program, upstream(filler, is_form)[-1])
        else:
            is_written = filler.source is None and step.call.jax_function == "full_like" and step.call.user_frames
            written = _fill_value(step.call.source()[1]) if is_written else None
        if written is None:
            continue
        # An infinity saturates an integer, which serves as well.
        is_lost = written not in (0, 1) if filled.kind == "b" else not math.isinf(written) and written % 1 != 0
        if is_lost and not program.is_foreign(step):
            yield Fault(
                step,
                "lossy-write",
                f"{written:g} is written into {program.show(filled)}",
                ("the array keeps its dtype, which cannot hold that", "give the array a floating dtype"),
            )


def _fill_value(text: str) -> float | None:
    """The number as it was typed in a call of `full_like`. JAX casts it before anything is traced."""
    try:
        call = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError):
        return None
    if not isinstance(call, ast.Call) or not ast.unparse(call.func).endswith("full_like"):
        return None
    values = [*call.args[1:2], *(keyword.value for keyword in call.keywords if keyword.arg == "fill_value")]
    return _number(values[0]) if values else None


def _number(node: ast.expr) -> float | None:
    match node:
        case ast.Constant(value=float() as number):
            return number
        case ast.Attribute(attr=name):
            return _SPECIAL.get(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand) if (size := _number(operand)) is not None:
            return -size
    return None


def lossy_cast(program: Program) -> Iterator[Fault]:
    for step in program.named("convert_element_type"):
        value, target = step.inputs[0], step.output
        if value.kind == "f" and target.kind in ("i", "u") and _is_probability(value):
            message = f"probabilities are converted to {dtype_name(target.dtype)}"
            notes = ("every one below 1 becomes 0", "scale, round or compare them first")
        elif value.kind == "f" and target.kind == "u" and _is_centred_noise(value):
            message = f"normal noise is converted to {dtype_name(target.dtype)}"
            notes = ("its negative half is lost", "add it in a floating dtype, clip, and convert the sum")
        elif value.kind == "c" and target.kind == "f" and _is_spectrum(value):
            message = f"a spectrum is converted to {dtype_name(target.dtype)}"
            notes = ("its imaginary parts are dropped", "take `abs` for the magnitude, or `.real` if you mean it")
        else:
            continue
        if not program.is_foreign(step):
            yield Fault(step, "lossy-cast", message, notes)


def _is_probability(value: Value) -> bool:
    step = unviewed(value).source
    if step is None or step.name != "div":
        return step is not None and step.name == "logistic"
    weight, total = (upstream(operand, is_form)[-1] for operand in step.inputs)
    return weight.made_by("exp") is not None and total.made_by("reduce_sum") in weight.users


def _is_centred_noise(value: Value) -> bool:
    def scales(step: Step) -> bool:
        return is_form(step) or step.name == "round" or (step.name == "mul" and len(set(step.inputs)) == 2)

    return value.is_random and any(factor.made_by("erf_inv") for factor in upstream(value, scales))


def _is_spectrum(value: Value) -> bool:
    transform = unviewed(value).made_by("fft")
    return transform is not None and transform.params["fft_type"].name in ("FFT", "RFFT")


def integer_division(program: Program) -> Iterator[Fault]:
    """A part that is divided by its whole with `//`, and then used as a float or an exponent."""
    for step in program.named("div"):
        part, whole = step.inputs
        size = scalar(program, whole) if part.kind in ("i", "u") else None
        if size is None or size < 2 or not _is_part_of(program, part, int(size)):
            continue
        uses = downstream(step.output, lambda user, _: user.name in VIEWS or user.name in ("select_n", "mul", "neg"))
        if any(_takes_fractions(user) for user, _ in uses) and not program.is_foreign(step):
            yield Fault(
                step,
                "integer-division",
                f"`//` divides a part of `{program.name_size(int(size))}` by the whole",
                ("the fraction is rounded down to 0", "write `/`"),
            )


def _takes_fractions(step: Step) -> bool:
    return (step.name in COPIES and step.output.kind == "f") or not step.call.names.isdisjoint({"power", "_power"})


def _is_part_of(program: Program, part: Value, size: int) -> bool:
    """Whether a value counts some of the elements of an axis, or its positions short of the end."""
    if total := upstream(part, is_form)[-1].made_by("reduce_sum"):
        terms = total.inputs[0]
        is_whole = math.prod(terms.shape[axis] for axis in total.params["axes"]) == size
        return is_whole and mask_origin(program, terms) is not None
    positions = fold(program, part) if part.shape and program.is_dimension(size) else None
    if positions is None or positions.size < 2 or positions.min() != 0 or positions.max() >= size:
        return False
    return bool(positions.max() + np.diff(np.unique(positions)).max(initial=0) >= size)
