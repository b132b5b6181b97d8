"""`integer-not` and `boolean-sum`: numbers that are taken for masks, and masks that are taken for numbers."""

from dsl._checker.analyses.constants import scalar
from dsl._checker.analyses.masks import mask_of
from dsl._checker.ir.graph import Node
from dsl._checker.ir.primitives import FORMS, VIEWS
from dsl._checker.lint.rules import Fault, rule

_INVERSIONS = ("", "invert", "bitwise_not", "bitwise_invert", "_operator_invert")
_CONVERT_FIRST = "convert the operands to integers first"


@rule("integer-not", "not", in_libraries=False)
def inverted_integers_are_used_as_a_mask(node: Node) -> Fault | None:
    def takes_a_mask(user: Node, operand: Node) -> bool:
        is_cast = user.name == "convert_element_type" and user.kind in ("b", "f")
        return is_cast or user.name in ("mul", "reduce_sum") or (user.name == "ne" and scalar(user.other(operand)) == 0)

    is_suspect = node.kind == "i" or (node.kind == "u" and mask_of(node.inputs[0]))  # an image may well be inverted
    is_used = is_suspect and any(takes_a_mask(*use) for use in node.downstream(VIEWS))
    if not is_used or node.call.jax_function not in _INVERSIONS:
        return None
    message = f"`~` flips every bit of {node}, and the result is used as a mask"
    return Fault(message, "~0 and ~1 are both non-zero, so both count as true", "write `mask == 0`")


@rule("boolean-sum", "or dot_general ne")
def boolean_arithmetic_is_used_as_a_number(node: Node) -> Fault | None:
    uses = node.downstream(FORMS) if node.kind == node.inputs[0].kind == "b" else ()
    counts = [user for user, x in uses if x.kind != "b" and _expects_a_count(user, x)]
    if node.name == "ne":
        if not counts or "diff" not in node.call.names:
            return None
        message = f"a difference of booleans stays {node}, but is used as a number"
        return Fault(message, "False - True is True, not -1", _CONVERT_FIRST)
    if counts and node.name == "or" and node.call.names.isdisjoint({"_operator_add", "_operator_radd"}):
        counts = [user for user in counts if user.name != "div"]  # it may be `logical_or`, and a mask may be scaled
    if not counts and not (node.name == "dot_general" and node.kind == "b" and _is_shared_out(node)):
        return None
    message = f"a sum of booleans stays {node}, but is used as a count"
    return Fault(message, "True + True is True, not 2", _CONVERT_FIRST)


def _expects_a_count(node: Node, operand: Node) -> bool:
    """Whether a node makes sense only if its operand can be other than 0 or 1."""
    if len(node.inputs) != 2 or node.inputs[0] is not operand or (bound := scalar(node.inputs[1])) is None:
        return False
    if node.name in ("eq", "ne", "lt", "ge"):
        return not 0 <= bound <= 1 or (bound == 0 and node.name == "lt")
    return (node.name in ("gt", "le") and bound >= 1) or (node.name == "div" and bound > 1)


def _is_shared_out(mask: Node) -> bool:
    """Whether a mask is divided by other counts, as an intersection is by a union, and not by its own sum."""
    uses = mask.downstream(lambda x: x.name in FORMS or (x.name == "mul" and any(map(scalar, x.inputs))))
    divisors = (user.inputs[1] for user, x in uses if user.name == "div" and user.inputs[0] is x)
    terms = (term for divisor in divisors for term in divisor.upstream(FORMS | {"add", "sub"}))
    return any(term.name == "reduce_sum" and mask_of(term.inputs[0]) not in (None, mask) for term in terms)
