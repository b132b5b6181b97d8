import gc
import pickle

import jax
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import dsl
from dsl.onnx import _stretches
from dsl.onnx._executable import Executable
from tests.onnx.support import load, parse, ramp


def numbers(count, seed):
    return ", ".join(map(str, np.random.default_rng(seed).normal(size=count).round(2)))


# Each element lasts for its own number of frames, which a decoder then makes twice as many.
VOICE = f"""
g (float[1, 2, n] x, float[n] durations) => (float[1, 2, m] audio, int64 frames)
<float[3, 2, 3] w = {{{numbers(18, 0)}}}, float[3] b = {{1, 2, 3}}, float[3, 2, 4] up = {{{numbers(24, 1)}}},
 int64 zero = {{0}}, int64 one = {{1}}, int64[1] first = {{0}}, int64[1] second = {{1}}, int64[1] back = {{-1}},
 int64[1] front = {{-99}}, int64[6] widths = {{0, 0, 2, 0, 0, 1}}> {{
    rounded = Ceil(durations)
    whole = Cast <to = 7> (rounded)
    ends = CumSum(whole, zero)
    frames = ReduceMax <keepdims = 0> (ends)
    times = Range(zero, frames, one)
    column = Unsqueeze(times, second)
    is_past = GreaterOrEqual(column, ends)
    past = Cast <to = 7> (is_past)
    owners = ReduceSum <keepdims = 0> (past, second)
    spread = Gather <axis = 2> (x, owners)
    hidden = Conv <dilations = [2], pads = [2, 2]> (spread, w, b)
    flipped = Slice(hidden, back, front, second, back)
    gated = Mul(hidden, flipped)
    padded = Pad(gated, widths)
    audio = ConvTranspose <strides = [2], pads = [1, 1]> (padded, up)
}}"""


def speech(durations):
    return {"x": np.sin(ramp(1, 2, len(durations))), "durations": np.array(durations, np.float32)}


def run(model, inputs):
    return list(model({name: dsl.tensor(np.asarray(data)) for name, data in inputs.items()}).values())


def assert_as_reference(model, proto, inputs):
    for found, expected in zip(run(model, inputs), ReferenceEvaluator(proto).run(None, inputs), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, strict=True)


def compilations(caplog, call):
    caplog.clear()
    with jax.log_compiles():
        call()
    return sum("Finished XLA compilation" in message for message in caplog.messages)


@pytest.fixture(scope="module")
def voice(tmp_path_factory):
    return load(tmp_path_factory.mktemp("voice"), VOICE)


@pytest.mark.parametrize("durations", [[1.5, 0.2, 3], [3, 2, 0.5], [2, 2]])
def test_a_length_that_the_model_computes_is_read_at_each_call(voice, durations):
    assert_as_reference(voice, parse(VOICE), speech(durations))


def test_only_the_stretches_that_see_a_new_length_are_compiled(voice, caplog):
    run(voice, speech([1, 2, 3]))

    assert compilations(caplog, lambda: run(voice, speech([2, 2, 2]))) == 0
    assert compilations(caplog, lambda: run(voice, speech([2, 2, 5]))) == 2  # the range, and the decoder


def test_new_weights_are_used_without_compiling(voice, caplog):
    inputs, proto = speech([1, 2, 3]), parse(VOICE)
    proto.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(ramp(3, 2, 3), "w"))
    run(voice, inputs)
    changed = voice.with_weights({"w": dsl.tensor(ramp(3, 2, 3))})

    assert compilations(caplog, lambda: assert_as_reference(changed, proto, inputs)) == 0
    assert_as_reference(voice, parse(VOICE), inputs)


def test_a_model_that_has_run_can_be_pickled(voice):
    run(voice, speech([2, 2]))

    assert_as_reference(pickle.loads(pickle.dumps(voice)), parse(VOICE), speech([2, 2]))


def selections(*scales):
    steps = "".join(
        f"""k{i} = Constant <value_float = {scale}> ()  scaled{i} = Mul(x{i}, k{i})  is_kept{i} = Less(x{i}, scaled{i})
        x{i + 1} = Compress(scaled{i}, is_kept{i})\n"""
        for i, scale in enumerate(scales)
    )
    return f"g (float[n] x0) => (float[m] x{len(scales)}) {{ {steps} }}"


def test_a_repeated_block_is_compiled_once_unless_its_constants_differ(tmp_path, caplog):
    graph, inputs = selections(2.0, 2.0, 3.0, 2.0), {"x0": ramp(5) + 1}
    assert_as_reference(load(tmp_path, graph), parse(graph), inputs)

    assert compilations(caplog, lambda: run(load(tmp_path, graph), inputs)) == 2


def test_old_programs_are_freed(tmp_path, monkeypatch):
    def live():
        gc.collect()
        return len(jax.devices()[0].client.live_executables()), sum(type(x) is Executable for x in gc.get_objects())

    monkeypatch.setattr(_stretches, "_BUDGET", 0)
    model = load(tmp_path, "g (float[n] x) => (int64[1, k] y) { negated = Neg(x)  y = NonZero(negated) }")
    for length in range(1, 6):
        run(model, {"x": ramp(length)})
    before = live()

    for length in range(6, 10):
        run(model, {"x": ramp(length)})

    assert all(now <= then for now, then in zip(live(), before, strict=True))


def test_a_new_number_of_selected_elements_compiles_nothing(tmp_path, caplog):
    graph = "g (float[2, n] x, bool[n] mask) => (float[2, m] y) { y = Compress <axis = -1> (x, mask) }"
    model, inputs = load(tmp_path, graph), {"x": ramp(2, 23), "mask": np.arange(23) % 3 == 1}

    assert compilations(caplog, lambda: assert_as_reference(model, parse(graph), inputs)) == 0


CASES = {
    "a branch that selects": """(float[n] x, bool c) => (float[m] y) { doubled = Add(x, x)  size = Shape(x)
        chosen = If(c) <
            then_branch = t () => (float[m] a) { same = Reshape(doubled, size)  big = Less(x, same)
                a = Compress(same, big) },
            else_branch = e () => (float[m] b) { b = Concat <axis = 0> (x, doubled) }>
        y = Exp(chosen) }""",
    "a loop that grows": """(float[n] x, bool c) => (float[m] y) <int64 trips = {2}> { start = Neg(x)
        grown = Loop(trips, c, start) <body = b (int64 i, bool go, float[k] v) => (bool on, float[l] w) {
            on = Identity(go)  w = Concat <axis = 0> (v, x) }>
        y = Abs(grown) }""",
    "a sequence across a cut": """(float[n] x, bool c) => (float[m] y) { negated = Neg(x)
        pair = SequenceConstruct(x, negated)  found = NonZero(x)  count = Size(found)  two = SequenceLength(pair)
        place = Mod(count, two)  y = SequenceAt(pair, place) }""",
    "strings on the way": """(float[n] x, bool c) => (int64[m] y) { whole = Cast <to = 7> (x)
        text = Cast <to = 8> (whole)  same = Identity(text)  back = Cast <to = 7> (same)  y = Neg(back) }""",
    "an input that is an output": "(float[n] x, bool c) => (int64[1, m] y, float[n] x) { y = NonZero(x) }",
}


@pytest.mark.parametrize("case", CASES)
def test_a_graph_is_cut_wherever_values_are_needed(tmp_path, case):
    graph = f"g {CASES[case]}"
    model = load(tmp_path, graph)

    for x, c in [([1, -2, 3], True), ([0, 2, 3], False), ([0, 0, 0], True)]:
        assert_as_reference(model, parse(graph), {"x": np.array(x, np.float32), "c": np.array(c)})


@pytest.mark.parametrize(
    "guarded",
    [
        """Loop(one, some, x) <body = b (int64 i, bool go, float[k] v) => (bool on, float[k] w) {
            on = Identity(go)  first = Gather(kept, zero)  w = Add(v, first) }>""",
        """If(some) <else_branch = e () => (float[k] b) { b = Identity(x) }, then_branch = t () => (float[k] a) {
            size = Size(kept)  whole = Div(size, size)  step = Cast <to = 1> (whole)  a = Add(x, step) }>""",
    ],
    ids=["Loop", "If"],
)
def test_a_body_that_is_not_run_may_be_unfit_for_an_empty_selection(tmp_path, guarded):
    model = load(
        tmp_path,
        f"""g (float[n] x, bool[n] mask, bool some) => (float[n] y) <int64 zero = {{0}}, int64 one = {{1}}> {{
            kept = Compress(x, mask)  y = {guarded} }}""",
    )
    x = np.array([1, 5], np.float32)

    assert run(model, {"x": x, "mask": [False, False], "some": False})[0].tolist() == [1, 5]
    assert run(model, {"x": x, "mask": [True, False], "some": True})[0].tolist() == [2, 6]
    with pytest.raises((IndexError, ZeroDivisionError)):
        run(model, {"x": x, "mask": [False, False], "some": True})


def test_dropout_of_a_constant_draws_a_new_mask_at_each_call(tmp_path):
    model = load(
        tmp_path,
        f"""g (float x) => (float[n] y) <float ratio = {{0.5}}, bool training = {{1}}> {{
            fixed = Constant <value_floats = [{numbers(64, 0)}]> ()
            kept = Dropout(fixed, ratio, training)  y = Add(kept, x) }}""",
    )

    assert run(model, {"x": np.float32(0)})[0].tolist() != run(model, {"x": np.float32(0)})[0].tolist()


def test_an_input_replaces_a_constant_that_was_folded(tmp_path):
    model = load(
        tmp_path,
        """g (float[n] x, float least) => (float[m] y) <float least = {1}> {
            bound = Neg(least)  is_kept = Greater(x, bound)  y = Compress(x, is_kept) }""",
    )
    x = dsl.tensor([-2.0, 0.0, 2.0])

    assert model(x=x)["y"].tolist() == [0, 2]
    assert model(x=x, least=dsl.tensor(-1.0))["y"].tolist() == [2]


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_each_node_draws_new_numbers_at_each_call(tmp_path, caplog, name, dtype):
    model = load(
        tmp_path,
        f"""g ({name}[n] x) => ({name}[n] a, {name}[n] b) {{
            noise = RandomNormalLike <scale = 2.0> (x)  a = Add(x, noise)  b = RandomNormalLike <scale = 2.0> (x) }}""",
    )
    inputs = {"x": np.zeros(1000, dtype)}
    draws = run(model, inputs)

    assert compilations(caplog, lambda: draws.extend(run(model, inputs))) == 0
    assert {x.dtype for x in draws} == {np.dtype(dtype)}
    np.testing.assert_allclose(np.cov(np.array(draws)), 4 * np.eye(4), atol=1.2)


def test_an_error_after_a_cut_names_its_node_and_its_value(tmp_path):
    model = load(
        tmp_path,
        """g (int64[n] ids, bool[n] mask, int64[k] shape) => (int64[a, b] y) <int64[3] table = {6, 0, 2}> {
            kept = Compress(ids, mask)  words = Gather(table, kept)  shares = Div(kept, words)
            y = Reshape(shares, shape) }""",
    )

    def call(ids, shape=(2, 1)):
        return run(model, {"ids": ids, "mask": [True, False, True], "shape": shape})[0].tolist()

    assert call([0, 9, 2]) == [[0], [1]]
    with pytest.raises(IndexError, match=r"(?s)Gather got index 7 .* gives 'words'.* the inputs 'ids' and 'mask'"):
        call([0, 9, 7])
    with pytest.raises(ZeroDivisionError, match="the node that gives 'shares'"):
        call([0, 9, 1])
    with pytest.raises(dsl.ShapeError, match="the node that gives 'y'"):
        call([0, 9, 2], (3, 1))
