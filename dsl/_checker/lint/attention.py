"""`softmax-axis`, `additive-mask` and `mask-axis`: a softmax along the wrong axis, or a mask that hides nothing."""

from dsl._checker.analyses.axes import contractions, lineage, repeats_a_size, varying_axes
from dsl._checker.analyses.masks import mask_of
from dsl._checker.analyses.softmaxes import hides_scores, softmax_of, uses_of
from dsl._checker.analyses.subscripts import windows
from dsl._checker.ir.graph import Node
from dsl._checker.ir.primitives import COPIES, ELEMENTWISE, FORMS, MOVES, VIEWS
from dsl._checker.lint.rules import Fault, rule

_MASKING = COPIES | {"add", "sub", "mul", "div", "select_n"}


@rule("softmax-axis", "exp")
def softmax_of_one_score(exp: Node) -> Fault | None:
    """Only an argument's last axis counts: a sequence that grows has length 1 at first."""
    if not (softmax := softmax_of(exp)) or exp.shape[softmax.axis] != 1 or set(exp.shape) == {1}:
        return None
    if not any(x.name == "argument" and axis == len(x.shape) - 1 for x, axis in lineage(exp, softmax.axis)):
        return None
    message = f"the softmax of {softmax.scores} runs along axis {softmax.axis}, which has size 1"
    return Fault(message, "every weight is 1, whatever the scores", "name the axis to normalise, or use a sigmoid")


@rule("softmax-axis", "exp")
def labels_pick_along_another_axis(exp: Node) -> Fault | None:
    shifted, softmax = exp.inputs[0], softmax_of(exp)
    if not softmax or softmax.weights or exp.shape[softmax.axis] == 1:
        return None
    for logs in (user for user in shifted.users if user.name == "sub" and user.inputs[0] is shifted):
        picks = [(x, at, axis) for user, x, at in uses_of(logs, softmax.axis) for axis in _class_axis(user, x)]
        if picks and all(x.shape[axis] != x.shape[at] for x, at, axis in picks):
            message = "the log-softmax of {} runs along axis {}, but labels pick along axis {}".format(*picks[0])
            effect = "the examples compete with each other, not the classes"
            return Fault(message, effect, "take it along the axis of the classes")
    return None


def _class_axis(node: Node, logs: Node) -> list[int]:
    """The axis, if there is one, along which a node picks an element for each example, by labels that are data."""
    axes = []
    if node.name == "gather" and node.inputs[0] is logs and not node.params["dimension_numbers"].offset_dims:
        axes = [window.axis for window in windows(node) if window.start.is_data]
    elif node.name == "mul" and (test := node.other(logs).before(COPIES)).name == "eq" and test.shape == logs.shape:
        axes = [axis for x in test.inputs if x.before(VIEWS).name == "iota" for axis in varying_axes(x)]
    return axes if len(axes) == 1 else []


@rule("softmax-axis", "exp")
def weights_are_summed_along_another_axis(exp: Node) -> Fault | None:
    softmax = softmax_of(exp)
    if not softmax or not softmax.weights or softmax.weights.is_result or exp.shape[softmax.axis] == 1:
        return None
    mixes = [(*use, axes) for use in uses_of(softmax.weights, softmax.axis) if (axes := _summed_axes(*use[:2]))]
    if any(at in axes for _, _, at, axes in mixes):
        return None
    for mix, weights, at, (summed, *more) in mixes:
        is_attention = mix.name == "dot_general" and _is_attention(softmax.scores, mix, weights, at, summed)
        if not more and (is_attention or _is_pooling(softmax.scores, mix.other(weights), weights.shape[at])):
            message = f"the weights {weights} sum to 1 along axis {at}, but mix the values along axis {summed}"
            return Fault(message, "the result is not a weighted average", "take the softmax along the axis of the keys")
    return None


def _summed_axes(node: Node, weights: Node) -> list[int]:
    totals = [user for user in node.users if user.name == "reduce_sum"] if node.name == "mul" else []
    if any(total.feeds({"reduce_sum"}) for total in totals):
        return list(range(len(weights.shape)))
    contracted = [axis for pair in contractions(node) for x, axis in pair if x is weights]
    return contracted + [axis for total in totals for axis in total.params["axes"]]


def _is_attention(scores: Node, product: Node, weights: Node, normalised: int, summed: int) -> bool:
    """Whether query-key scores weigh values, so that nothing else explains the choice of axis.

    A softmax across slots or clusters has another size than the inputs, and a Markov chain's matrix meets a
    distribution's last axis.
    """
    terms = scores.upstream(ELEMENTWISE | MOVES)
    is_scored = any(hides_scores(x) or (x.name == "dot_general" and weights.shape[summed] in x.shape) for x in terms)
    side, values = product.inputs.index(weights), product.other(weights)
    contracted, batch = product.params["dimension_numbers"]
    if not is_scored or min(len(values.shape), len(weights.shape)) < len(batch[side]) + 2:
        return False
    is_chain = not batch[side] and contracted[1 - side][0] == len(values.shape) - 1
    return normalised in batch[side] or (weights.shape[normalised] == weights.shape[summed] and not is_chain)


def _is_pooling(scores: Node, values: Node, size: object) -> bool:
    """Whether each value gets a score from parameters that all along the normalised axis share.

    Capsules and clusters are normalised one way and summed another on purpose, but have parameters for each.
    """
    product = scores.before(FORMS | {"static_gather", "slice"})
    scored = [x for x in product.inputs if size in x.shape] if product.name == "dot_general" else []
    return len(scored) == 1 and size in values.shape and values.before(FORMS) in scored[0].upstream(bool)


@rule("additive-mask", "add sub mul")
def mask_of_ones_moves_the_scores(node: Node) -> Fault | None:
    for mask, scores in (node.inputs, node.inputs[::-1]):
        given = mask.before(FORMS)  # tokenizers give masks as integers
        is_given = node.name == "add" and given.name == "argument" and given.shape and given.kind in ("i", "u")
        origin = mask_of(mask) or (given if is_given else None)
        if not (origin and scores.is_data and scores.shape) or mask_of(scores) or _is_not_for_masking(origin, scores):
            continue
        if _is_a_score(node) and not (node.name == "mul" and _is_used_elsewhere(origin, node)):
            verb = {"mul": "multiplied into", "add": "added to", "sub": "taken from"}[node.name]
            effect = "a score of 0 still gets weight" if node.name == "mul" else "a score that moves by 1 keeps weight"
            notes = (f"{effect}, so nothing is masked out", "select with `where(mask, scores, -inf)`")
            return Fault(f"a mask of 0 and 1 is {verb} the scores of a softmax", *notes)
    return None


def _is_a_score(start: Node) -> bool:
    """A product that is only one term of the scores does not count: it is a bias, or gets the real mask added."""

    def goes_on(node: Node) -> bool:
        is_scaled = node.name in ("mul", "div") and any(not (x.is_data or x.before(VIEWS).shape) for x in node.inputs)
        return node.name in FORMS or is_scaled or (node.name in ("add", "sub") and start.name != "mul")

    terms = {start, *(user for user, _ in start.downstream(goes_on) if goes_on(user))}
    exps = (user for term in terms for user, _ in term.downstream({"sub"}))
    return any(softmax.scores in terms for exp in exps if (softmax := softmax_of(exp)))


def _is_not_for_masking(origin: Node, scores: Node) -> bool:
    """Whether a 0/1 array is dropout, a one-hot margin, or a test of the scores themselves."""
    compared = [form for x in origin.inputs for form in x.upstream(FORMS | {"add"})]
    is_one_hot = origin.name == "eq" and any(x.name == "iota" for x in compared)
    return origin.is_random or is_one_hot or scores.before(VIEWS) in compared


def _is_used_elsewhere(origin: Node, product: Node) -> bool:
    """Whether the mask is also used by another call, which may do the real masking."""

    def is_mask(node: Node) -> bool:
        return node.name in FORMS or (node.name in ELEMENTWISE and node.kind == "b")

    uses = {user for user, _ in origin.downstream(is_mask) if not is_mask(user)}
    return not all(map(product.shares_call, uses.difference(product.upstream(bool))))


@rule("additive-mask", "ne convert_element_type")
def bias_is_used_as_a_condition(node: Node) -> Fault | None:
    bias = node.inputs[0]
    if node.kind != "b" or bias.kind != "f" or not _is_bias(bias) or node.call.jax_function != "where":
        return None
    if not any(user.name == "select_n" and hides_scores(user.inputs[1]) for user, _ in node.downstream(VIEWS)):
        return None
    effect = "it is 0, and so false, just where a position should be kept"
    return Fault(f"an additive mask, {bias}, is used as a condition", effect, "add it to the scores")


def _is_bias(node: Node) -> bool:
    maker = node.before(FORMS)
    is_huge = maker.name in ("mul", "select_n") and any(hides_scores(x) or hides_scores(x, 1) for x in maker.inputs)
    return is_huge and sum(x.is_data for x in maker.inputs) <= 1


@rule("mask-axis", "add sub select_n")
def mask_lies_along_the_queries(node: Node) -> Fault | None:
    """The keys have the size of the queries, and no mask of their own."""
    masked = _masked_axes(node) if repeats_a_size(node) else None
    for exp, _ in node.downstream(_MASKING) if masked else ():
        if not (softmax := softmax_of(exp)) or softmax.scores.shape != node.shape:
            continue
        scores, axis = softmax.scores, softmax.axis
        terms = [x for x in scores.upstream(lambda x: x.name in _MASKING and x.shape == node.shape) if x.inputs]
        sums = (x for x in terms if x.name in ("add", "sub") and x.shape == node.shape)
        has_bias = any(all(x.is_data and axis in varying_axes(x) for x in total.inputs) for total in sums)
        queries = [at for at in sorted(masked or ()) if node.shape[at] == node.shape[axis]]
        if queries and node in terms and not has_bias and not any(axis in _masked_axes(term) for term in terms):
            message = f"the mask lies along axis {queries[-1]} of {scores}, but the softmax runs along axis {axis}"
            repair = "put the mask's own axis where the keys are, as in `mask[:, None, :]`"
            return Fault(message, "it lowers whole rows alike, so no key is masked out", repair)
    return None


def _masked_axes(node: Node) -> set[int]:
    """The axes of the operands with which a node sends some scores far down."""
    if node.name == "select_n" and any(map(hides_scores, node.inputs[1:])):
        return varying_axes(node.inputs[0])
    return {axis for x in node.inputs if node.name in ("add", "sub") and _is_bias(x) for axis in varying_axes(x)}
