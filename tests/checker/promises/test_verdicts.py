import ast
import re
from collections.abc import Callable
from typing import Annotated, Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Array, Float, Float32, Int32, Key, Shaped

import dsl
from dsl import Tensor
from tests.checker.support import error_of, verdict

Rows = Float32[Array, "batch d"]
Steps = Float32[Array, "seq"]


def line_in(function, error):
    return error.line - getattr(function, "__wrapped__", function).__code__.co_firstlineno


def test_the_two_inputs_of_a_leak_give_the_two_results_that_it_shows():
    def centre(x: Steps) -> Steps:
        return jnp.tanh(x) - x.mean()

    error = error_of(dsl.typed(causal="seq")(centre))

    first = np.float32(ast.literal_eval(error.notes[1].removeprefix("with x = ")))
    source, before, after, target, *results = map(float, re.findall(r"-?\d[\d.]*", error.notes[2]))
    second = np.where(np.arange(len(first)) == source, np.float32(after), first)
    assert (first[int(source)], len(first)) == (before, error.counterexample["seq"])
    assert source > target
    np.testing.assert_allclose([centre(first)[int(target)], centre(second)[int(target)]], results, rtol=1e-5)
    assert abs(results[0] - results[1]) > 0.01


def test_a_leak_is_blamed_on_its_own_line_and_not_on_the_right_layers_around_it():
    def layer(x):
        return jax.nn.softmax(jnp.where(jnp.tri(x.shape[0], dtype=bool), x @ x.T, -jnp.inf)) @ x

    @dsl.typed(causal="seq")
    def model(x: Float32[Array, "seq d"]) -> Float32[Array, "seq d"]:
        x = layer(x)
        x = x + jnp.roll(x, -1, 0)
        return layer(x)

    assert line_in(model, error_of(model)) == 3


def test_a_leak_inside_a_scan_over_layers_is_blamed_on_the_layer():
    @dsl.typed(independent="batch")
    def model(x: Rows, weights: Float32[Array, "layers d d"]) -> Rows:
        def layer(y, w):
            y = y @ w
            return y - y.mean(0), None

        return jax.lax.scan(layer, x, weights)[0]

    assert line_in(model, error_of(model)) == 4


def test_a_promise_is_held_on_every_branch_and_with_every_option():
    @dsl.typed(independent="batch")
    def by_size(x: Rows) -> Rows:
        return x - x.mean(0) if x.shape[0] > 40 else x

    @dsl.typed(independent="batch")
    def by_option(x: Rows, scale: Float32[Array, ""] | None, first: bool, second: bool) -> Rows:
        return x - x.mean(0) if first and second and scale is not None else x

    assert error_of(by_size).counterexample["batch"] > 40
    assert error_of(by_option).code == "leak"


def test_a_typed_callee_is_read_at_each_call_and_never_taken_on_its_type():
    @dsl.typed
    def total(x: Float32[Tensor, "n"]) -> Float32[Tensor, "n"]:
        return x * x.sum()

    @dsl.typed(causal="seq")
    def model(x: Float32[Tensor, "seq"], first: bool, second: bool) -> Float32[Tensor, "seq"]:
        total(x)
        return total(x) if first and second else x

    assert error_of(model).code == "leak"


def test_a_function_that_is_only_tested_can_still_be_refuted():
    @dsl.typed(causal="seq")
    def smooth(x: Steps) -> Steps:
        return jnp.stack([x[max(i - 1, 0) : i + 2].mean() for i in range(len(x))])

    assert error_of(smooth).code == "leak"


@pytest.mark.parametrize("decorator", [dsl.typed, dsl.jit])
def test_a_first_call_raises_on_a_leak_and_runs_without_one(decorator):
    @decorator(independent="batch")
    def centre(x: Float[Tensor, "batch d"], axis: int) -> Float[Tensor, "batch d"]:
        return x - x.mean(axis, keepdims=True)

    x = dsl.tensor([[1.0, 3.0]])  # one example, so this call's own result is not wrong
    assert centre(x, 1).tolist() == [[-1.0, 1.0]]
    assert dsl.check(centre, x, 1).verdict == "proved"
    with pytest.raises(dsl.ShapeError, match='promises `independent="batch"`') as caught:
        centre(x, 0)
    assert caught.value.code == "leak"


def test_a_call_with_an_untyped_argument_warns_and_runs():
    @dsl.typed(causal="seq")
    def model(params: Any, x: Steps) -> Steps:
        return params["gain"] * x[::-1]

    with pytest.warns(dsl.TensorTypeWarning, match="promises"):
        assert model({"gain": jnp.float32(2)}, jnp.arange(2.0)).tolist() == [2, 0]


@dsl.record
class Batch:
    ids: Int32[Tensor, "batch"]
    table: Float32[Tensor, "vocab d"]


def test_a_promise_reaches_into_records_and_a_replay_shrinks_their_private_sizes():
    def embed(given: Batch, flips: bool) -> tuple[Float32[Tensor, "batch _"], Float32[Tensor, ""]]:
        rows = dsl.take(given.table, given.ids[::-1] if flips else given.ids, axis=0)
        return rows, rows.sum()

    embed = dsl.typed(independent="batch")(embed)
    given = Batch(dsl.zeros((2,), dsl.i32), Tensor(jax.ShapeDtypeStruct((50_000, 768), jnp.float32)))

    assert [dsl.check(embed, given, flips).verdict for flips in (False, True)] == ["proved", "refuted"]


def test_a_variadic_name_covers_each_of_its_axes():
    def centre(axis):
        @dsl.typed(independent="batch")
        def centre(x: Float32[Array, "*batch d"]) -> Float32[Array, "*batch d"]:
            return x - x.mean(axis, keepdims=True)

        return centre

    assert verdict(centre(-1)) == "proved"
    assert dsl.check(centre(1), jnp.ones((2, 3, 4))).verdict == "refuted"


def test_each_name_of_a_tuple_is_held_and_stacked_decorators_keep_theirs():
    def running(x: Float32[Array, "a b"]) -> Float32[Array, "a b"]:
        return x.cumsum(1)

    assert verdict(dsl.typed(causal=("a", "b"), independent="a")(running)) == "proved"
    assert verdict(dsl.jit(dsl.typed(independent=("a", "b"))(running))) == "refuted"


def test_an_element_of_a_matrix_of_pairs_belongs_to_both_positions():
    def pairs(x: Steps, mask: Float32[Array, "seq seq"]) -> Float32[Array, "seq seq"]:
        return x[:, None] * x[None, :] + mask

    def shares(x: Steps) -> Float32[Array, "seq seq"]:
        return jax.nn.softmax(x[:, None] * x[None, :])

    assert [verdict(dsl.typed(causal="seq")(f)) for f in (pairs, shares)] == ["proved", "refuted"]


def test_each_example_may_have_a_key_of_its_own():
    @dsl.typed(independent="batch")
    def noisy(keys: Key[Array, "batch"], x: Rows) -> Rows:
        return jax.vmap(lambda key, row: row + jax.random.normal(jax.random.split(key)[0], row.shape))(keys, x)

    @dsl.typed(independent="batch")
    def shared(keys: Key[Array, "batch"], x: Rows) -> Rows:
        return x + jax.random.normal(keys[0], x.shape)

    assert (verdict(noisy), verdict(shared)) == ("proved", "refuted")


@pytest.mark.parametrize("dtype", [dsl.bf16, dsl.f64, dsl.i64, dsl.c64])
def test_a_replay_runs_at_the_dtype_of_its_case(dtype):
    @dsl.typed(causal="seq")
    def flipped(x: Shaped[Tensor[dtype], "seq"]) -> Shaped[Tensor[dtype], "seq"]:
        return x + x[::-1]

    assert error_of(flipped).code == "leak"


def test_a_promise_that_has_no_clear_meaning_is_not_proved():
    def shifted(x: Float32[Array, "seq+1"]) -> Steps:
        return x[1:]

    def total(x: Steps) -> Float32[Array, ""]:
        return x.sum()

    shifted, total = (dsl.check(dsl.typed(causal="seq")(f)) for f in (shifted, total))

    assert (shifted.verdict, total.verdict) == ("tested", "tested")
    assert "an axis `seq+1`" in shifted.reason
    assert "a result that each have an axis `seq`" in total.reason


@pytest.mark.parametrize(
    ("names", "message"), [("sequence", "has no dimension `sequence`"), (True, 'as in `causal="seq"`')]
)
def test_a_promise_of_no_dimension_is_refused_at_once(names, message):
    def same(x: Steps) -> Steps:
        return x

    with pytest.raises(dsl.TensorTypeError, match=message):
        dsl.jit(causal=names)(same)


def test_a_function_that_is_known_only_by_its_type_may_mix_all_that_it_can_see():
    @dsl.typed(trusted=True)
    def solve(field: Callable[..., Any], start: Float32[Array, ""]) -> Float32[Array, ""]:
        return field(start)

    def closes_over(x: Steps) -> Steps:
        return x + solve(lambda y: y + x.sum(), jnp.float32(0))

    def applies(f: Callable[[Steps], Steps], x: Steps) -> Steps:
        return f(x)

    assert [verdict(dsl.typed(causal="seq")(f)) for f in (closes_over, applies)] == ["tested", "tested"]


def test_a_promise_over_a_protocol_is_left_to_each_call_and_runs_no_stand_in(capfd, caplog):
    class Layer(Protocol):
        def __call__(self, x: Steps) -> Steps: ...

    @dsl.record
    class Model:
        layer: Layer

        @dsl.typed(causal="seq")
        def __call__(self, x: Steps) -> Steps:
            return self.layer(x)

    assert "only the type is known at test_verdicts.py" in dsl.check(Model.__call__).reason
    assert dsl.check(Model(jnp.cumsum), jnp.ones(3)).verdict == "proved"
    assert (capfd.readouterr().err, caplog.text) == ("", "")


def test_what_is_proved_of_one_layer_or_dtype_says_nothing_of_another_with_its_own_mask():
    def attend(x, ahead):
        places = jnp.arange(x.shape[0])
        return jnp.where(places[:, None] + ahead >= places[None, :], jnp.outer(x, x), 0).sum(1)

    def layers(x: Steps) -> Steps:
        return attend(attend(x, 0), 1)

    T = TypeVar("T", dsl.f32, dsl.f16)

    def dtypes(x: Shaped[Tensor[T], "seq"]) -> Shaped[Tensor[T], "seq"]:
        return dsl.tensor(attend(x.array, int(x.dtype == jnp.float16)))

    assert [error_of(dsl.typed(causal="seq")(f)).code for f in (layers, dtypes)] == ["leak", "leak"]


def test_the_promise_of_a_closure_is_proved_or_else_its_caller_is_not():
    def around(mix):
        @dsl.typed
        def outer(x: Steps, scale: Float32[Array, ""]) -> Steps:
            @dsl.typed(causal="seq")
            def inner(y: Steps) -> Steps:
                return mix(y) * scale

            return inner(x)

        return outer

    right, leaky = around(jnp.cumsum), around(jnp.flip)

    assert (verdict(right), verdict(leaky)) == ("proved", "tested")
    assert right(jnp.ones(3), jnp.float32(2)).tolist() == [2, 4, 6]
    with pytest.raises(dsl.ShapeError, match='inner promises `causal="seq"`'):
        leaky(jnp.ones(3), jnp.float32(2))


def test_a_closure_over_traced_arrays_is_refuted_at_their_values_or_else_warned_of():
    def outer(x, scale):
        @dsl.typed(causal="seq")
        def inner(y: Steps) -> Steps:
            return y[::-1] * scale

        return inner(x).sum()

    with pytest.raises(dsl.ShapeError, match='inner promises `causal="seq"`'):
        jax.grad(outer, 1)(jnp.ones(3), jnp.float32(2))
    with pytest.warns(dsl.TensorTypeWarning, match="(?s)depends on position.*captures traced arrays"):
        assert jax.jit(outer)(jnp.ones(3), jnp.float32(2)) == 6


@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_no_values_are_made_up_for_a_captured_mask(dtype, recwarn):
    def outer(x, mask):
        @dsl.typed(causal="seq")
        def inner(y: Steps) -> Steps:
            return mask[: y.shape[0], : y.shape[0]].astype(y.dtype) @ y

        return inner(x)

    assert jax.jit(outer)(jnp.ones(3), np.tri(8, dtype=dtype)).tolist() == [1, 2, 3]
    assert not recwarn


def test_a_value_that_is_typed_like_another_has_that_ones_dimensions():
    Same = Annotated[Any, dsl.like("x")]

    def given(x: Rows, y: Same) -> Rows:
        return x + y[::-1]

    def returned(x: Rows) -> tuple[Rows, Same]:
        return x, x[::-1]

    def kept(x: Rows, y: Same) -> tuple[Rows, Same]:
        return x + y, x * y

    verdicts = [verdict(dsl.typed(independent="batch")(f)) for f in (given, returned, kept)]

    assert verdicts == ["tested", "tested", "proved"]
