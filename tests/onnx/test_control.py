import jax
import numpy as np
import pytest
from jaxtyping import Float32

import dsl
from dsl import Tensor
from dsl.onnx import opset
from tests.onnx.support import ints, load, ramp

op = opset(18)
DOUBLE_UNTIL = """
g (float x, int64 most) => (float y) {
    go = Constant <value = bool {1}> ()
    y = Loop (most, go, x) <body = b (int64 i, bool c, float v) => (bool more, float w) {
        limit = Constant <value = float {100}> ()
        w = Add(v, v)
        more = Less(w, limit)
    }>
}"""


@pytest.mark.parametrize(("most", "expected"), [(0, 3), (2, 12), (5, 96), (50, 192), (2**63 - 1, 192)])
def test_a_loop_stops_at_its_count_or_its_condition(tmp_path, most, expected):
    model = load(tmp_path, DOUBLE_UNTIL)
    x, count = dsl.tensor(3.0), ints(most)

    assert model(x=x, most=count)["y"].item() == expected
    assert dsl.jit(lambda x: model(x=x, most=count))(x)["y"].item() == expected
    assert dsl.jit(lambda x, count: model(x=x, most=count))(x, count)["y"].item() == expected


def test_a_long_loop_is_one_scan_and_has_a_gradient():
    def powers(x):
        return op.Loop(100, None, x, body=lambda i, going, v: (going, v * 1.01, v))

    with jax.enable_x64(True):
        assert len(jax.make_jaxpr(powers)(dsl.tensor(1.0)).eqns) < 10
    np.testing.assert_allclose(dsl.jit(powers)(dsl.tensor(1.0))[1], 1.01 ** np.arange(100), rtol=1e-4)
    np.testing.assert_allclose(dsl.jit(dsl.grad(lambda x: powers(x)[0]))(dsl.tensor(1.0)), 1.01**100, rtol=1e-4)


def test_a_loop_that_grows_its_state_is_unrolled():
    def grow(x):
        return op.Loop(6, None, x, body=lambda i, going, v: (going, dsl.concat([v, v])))

    assert dsl.jit(grow)(dsl.ones(1)).shape == (64,)


def test_scan_outputs_of_unknown_length_need_to_run_outside_jit():
    def halve(x):
        return op.Loop(None, True, x, body=lambda i, going, v: (v > 2, v / 2, v))[1]

    assert halve(dsl.tensor(8.0)).tolist() == [8, 4, 2]
    with pytest.raises(TypeError, match="cannot be compiled"):
        dsl.jit(halve)(dsl.tensor(8.0))


def test_a_loop_that_never_runs_gives_empty_scan_outputs():
    _, history = op.Loop(0, None, dsl.ones(3), body=lambda i, going, v: (going, v, v))

    assert history.shape == (0, 3)


@pytest.mark.parametrize("run", [lambda f: f, jax.jit])
def test_scan_follows_axes_and_directions(run):
    def totals(x):
        return op.Scan(
            dsl.zeros(2),
            x,
            body=lambda total, column: (total + column,) * 2,
            num_scan_inputs=1,
            scan_input_axes=[1],
            scan_input_directions=[1],
            scan_output_axes=[-1],
            scan_output_directions=[1],
        )[1]

    data = ramp(2, 6)

    np.testing.assert_array_equal(run(totals)(dsl.tensor(data)), data[:, ::-1].cumsum(1)[:, ::-1])


def test_loops_are_proved_for_any_length():
    def count_up(x: Float32[Tensor, "n d"]) -> tuple[Float32[Tensor, "n d"], Float32[Tensor, "n d"]]:
        looped = op.Loop(x.shape[0], None, x[0], body=lambda i, going, v: (going, v + 1, v))
        return looped[1], op.Scan(x[0], x, body=lambda v, row: (v + row, v), num_scan_inputs=1)[1]

    assert dsl.check(count_up).verdict == "proved"


def test_if_compiles_on_a_traced_condition():
    choose = jax.jit(lambda x: op.If(x.sum() > 0, then_branch=lambda: x * 2, else_branch=lambda: -x))

    assert choose(dsl.tensor([1.0])).tolist() == [2]
    assert choose(dsl.tensor([-3.0])).tolist() == [3]


def test_a_branch_that_is_not_taken_may_fail_or_have_another_shape(tmp_path):
    model = load(
        tmp_path,
        """g (float[n] x) => (float[m] y) {
            total = ReduceSum <keepdims = 0> (x)
            c = Cast <to = 9> (total)
            y = If (c) <
                then_branch = t () => (float[1] a) { i = Constant <value_ints = [2]> () a = Gather(x, i) },
                else_branch = e () => (float[n] b) { b = Identity(x) }>
        }""",
    )

    assert model(x=dsl.tensor([1.0, 2.0, 3.0]))["y"].tolist() == [3]
    assert model(x=dsl.zeros(3))["y"].tolist() == [0, 0, 0]
    assert model(x=dsl.zeros(2))["y"].tolist() == [0, 0]
    with pytest.raises(IndexError):
        model(x=dsl.ones(2))


def test_an_index_out_of_range_in_a_compiled_loop_is_an_error(tmp_path):
    model = load(
        tmp_path,
        """g (float[n] x) => (float[6] y) {
            six = Constant <value_int = 6> ()
            y = Loop (six, "") <body = b (int64 i, bool c) => (bool d, float v) { d = Identity(c) v = Gather(x, i) }>
        }""",
    )

    assert model(x=dsl.tensor(ramp(7)))["y"].tolist() == [0, 1, 2, 3, 4, 5]
    with pytest.raises(IndexError, match=r"(?s)got index 5 .* gives 'v'.* gives 'y'"):
        model(x=dsl.tensor(ramp(5)))


def test_a_divisor_of_zero_in_a_compiled_loop_is_a_zero_division_error(tmp_path):
    model = load(
        tmp_path,
        """g (int64 x) => (int64[6] y) {
            six = Constant <value_int = 6> ()
            y = Loop (six, "") <body = b (int64 i, bool c) => (bool d, int64 v) {
                d = Identity(c) left = Sub(x, i) v = Div(six, left)
            }>
        }""",
    )

    assert model(x=ints(6))["y"].tolist() == [1, 1, 1, 2, 3, 6]
    for run in (model, dsl.jit(lambda x: model(x=x))):
        with pytest.raises(ZeroDivisionError):
            run(x=ints(3))
