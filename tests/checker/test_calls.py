"""Proofs of a call's family, by `dsl.check` and at a first call."""

import dataclasses
import gc
import io
import warnings
import weakref
from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jaxtyping import Array, Float, Int

import dsl
from dsl import Tensor, nn

KEY = jax.random.key(0)
Vector, Matrix = Float[Array, "n"], Float[Array, "n m"]
both = pytest.mark.parametrize("decorator", [dsl.typed, dsl.jit])


def struct(*shape, dtype=jnp.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


def held(report):
    assert report.verdict == "proved", report
    return report.covers.get("held", [])


def test_a_call_is_proved_at_all_sizes_of_the_named_dimensions():
    def right(x: Matrix) -> Vector:
        return x.sum(1)

    def wrong(x: Float[Tensor, "n m"]) -> Float[Tensor, "n"]:
        return x.sum(0)

    assert held(dsl.check(right, jnp.ones((3, 3)))) == []
    assert dsl.check(wrong, x=struct(3, 3)).diagnostics[0].counterexample == {"n": 2, "m": 3}


def test_arguments_that_the_signature_does_not_admit_raise_as_in_a_call():
    def square(x: Float[Array, "n n"]) -> Float[Array, "n n"]:
        return x

    with pytest.raises(dsl.ShapeError, match="`n` is 2"):
        dsl.check(square, struct(2, 3))


def test_only_the_calls_own_options_dtypes_and_lengths_are_proved():
    def reduce(xs: list[Matrix], how: Literal["rows", "columns"]) -> Vector:
        return (xs[0] if len(xs) < 5 else xs[0].T).sum(1 if how == "rows" else 0)

    x = struct(2, 2, dtype=jnp.bfloat16)
    calls = [([x], "rows"), ([x], "columns"), ([x] * 5, "rows")]

    assert [dsl.check(reduce, *call).verdict for call in calls] == ["proved", "refuted", "refuted"]


@pytest.mark.parametrize("size", [1, 4])
def test_an_equinox_model_holds_the_size_that_its_weights_fix(size):
    def predict(model, x: Float[Array, "batch d"]) -> Float[Array, "batch"]:
        return jax.vmap(model)(x)[:, 0]

    assert held(dsl.check(predict, eqx.nn.MLP(size, 1, 8, 1, key=KEY), struct(5, size))) == [f"d == {size}"]


def test_a_closures_weights_and_an_int_in_a_config_hold_sizes():
    weights = jnp.ones((6, 2))

    @dataclasses.dataclass
    class Config:
        heads: int

    def project(x: Matrix) -> Float[Array, "n 2"]:
        return x @ weights

    def split(config, x: Matrix) -> Float[Array, "n _ _"]:
        return x.reshape(x.shape[0], config.heads, -1)

    assert held(dsl.check(project, struct(3, 6))) == ["m == 6"]
    assert held(dsl.check(split, Config(4), struct(3, 8))) == ["m == 8"]


def test_a_size_that_follows_from_the_weights_by_arithmetic_is_held():
    def differences(weights, x: Vector) -> Float[Array, ""]:
        return (x[7:] - x[:-7]) @ weights

    assert held(dsl.check(differences, struct(20), struct(27))) == ["n == 27"]


def test_an_untyped_value_excuses_neither_a_transposition_nor_a_literal():
    def transposed(weights, x: Float[Array, "b d"], y: Float[Array, "t"]) -> Float[Array, "b"]:
        return (x @ weights)[:, 0] - y

    def literal(weights, x: Float[Array, "b d"]) -> Float[Array, "_ 7"]:
        return (x @ weights)[:, 0].reshape(-1, 7)

    assert dsl.check(transposed, struct(4, 1), struct(5, 4), struct(5)).verdict == "refuted"
    assert dsl.check(literal, struct(4, 2), struct(14, 4)).verdict == "refuted"


def test_where_the_proof_cannot_go_a_size_is_still_held_and_a_fault_still_found():
    def right(weights, x: Matrix) -> Vector:
        return x @ weights / len(range(len(x)))

    def wrong(weights, x: Matrix) -> Vector:
        return x.sum(0) * weights.sum() / len(range(len(x)))

    report = dsl.check(right, struct(4), struct(3, 4))

    assert (report.verdict, report.covers["held"]) == ("tested", ["m == 4"])
    assert dsl.check(wrong, struct(4), struct(3, 3)).verdict == "refuted"


def test_a_training_step_is_proved_for_the_state_that_it_is_given():
    optimizer, model = optax.adam(1e-3), nn.Linear.init(KEY, 4, 2)

    def step(model: Annotated[nn.Linear, dsl.dims(d_in="d")], state, x: Float[Tensor, "batch d"]):
        updates, state = optimizer.update(dsl.grad(lambda m: m(x).sum())(model), state)
        return optax.apply_updates(model, updates), state

    assert held(dsl.check(step, model, optimizer.init(model), struct(3, 4))) == ["d == 4"]


def test_private_dimensions_keep_their_sizes_but_are_named_in_an_error():
    def chain(layers: list[nn.Linear], x: Float[Tensor, "b 3"]) -> Float[Tensor, "b _"]:
        return layers[1](layers[0](x))

    def untied(layer: nn.Linear, x: Float[Tensor, "b d"]) -> Float[Tensor, "b _"]:
        return layer(x)

    layers = [nn.Linear.init(KEY, 3, 4), nn.Linear.init(KEY, 4, 5)]

    assert held(dsl.check(chain, layers, struct(2, 3))) == []
    assert "`layer.d_in` is private" in str(dsl.check(untied, layers[0], struct(2, 3)))


def test_a_model_is_checked_as_a_call_of_itself():
    assert held(dsl.check(nn.Linear.init(KEY, 3, 4), struct(5, 3))) == []


def test_an_empty_axis_is_held():
    def first(x: Matrix) -> Float[Array, "m"]:
        return x.sum(0)

    assert held(dsl.check(first, struct(0, 3))) == ["n == 0"]


def test_a_numpy_array_is_only_tested():
    def first(x: Vector) -> Vector:
        return x.at[0].set(0)

    assert dsl.check(first, np.ones(3, np.float32)).verdict == "tested"


class Pair(NamedTuple):
    w: Float[Array, "*b n"]
    scale: Float[Array, "#n"]


def test_variadic_and_stretched_axes_keep_their_ranks():
    def scaled(pair: Pair, x: Float[Array, "*b n"]) -> Float[Array, "*b"]:
        return (pair.w * pair.scale * x).sum(1)

    verdicts = [dsl.check(scaled, Pair(struct(*s), struct(1)), struct(*s)).verdict for s in [(2, 2), (2, 2, 2)]]

    assert verdicts == ["proved", "refuted"]


@both
def test_each_family_is_proved_at_its_first_call(decorator):
    @decorator
    def reduce(x: Matrix, flip: bool) -> Vector:
        return x.sum(0 if flip else 1)

    assert reduce(jnp.ones((2, 2)), False).shape == (2,)
    with pytest.raises(dsl.ShapeError, match="n == m"):
        reduce(jnp.ones((2, 2)), True)


@both
def test_beside_an_untyped_argument_a_fault_is_one_warning_and_the_call_runs(decorator):
    @decorator
    def reduce(state, x: Matrix) -> Vector:
        return x.sum(0) * state["gain"]

    with pytest.warns(dsl.TensorTypeWarning, match="returns f32.m., but declares") as caught:
        results = [reduce({"gain": jnp.float32(2)}, jnp.ones((n, n))).tolist() for n in (1, 2)]

    assert (results, len(caught)) == ([[2], [4, 4]], 1)


def test_an_int_that_jit_traces_stays_an_int():
    @dsl.jit
    def scale(x: Int[Tensor, "n"], gain: Int[Tensor, ""] | float) -> Int[Tensor, "n"]:
        return x * gain

    assert scale(dsl.arange(2), 3).tolist() == [0, 3]


def test_two_closures_of_one_def_are_two_families():
    @dsl.typed
    def apply(f: Callable, x: Matrix) -> Vector:
        return f(x)

    def along(axis):
        return lambda x: x.sum(axis) if axis else x.T.sum(1)

    with warnings.catch_warnings(action="error"):
        apply(along(1), jnp.ones((2, 2)))
    with pytest.warns(dsl.TensorTypeWarning):
        apply(along(0), jnp.ones((2, 2)))


def test_new_numbers_and_new_closures_do_not_cost_a_proof_each():
    out = io.StringIO()

    @dsl.typed
    def apply(f: Callable, x: Float[Tensor, "n"], step: int) -> Float[Tensor, "n"]:
        print(file=out)
        return f(x) + step

    for step in range(50):
        apply(lambda x: x, dsl.ones(2), step)

    assert 50 < len(out.getvalue()) <= 50 + 8


def test_a_family_does_not_keep_a_function_alive():
    @dsl.typed
    def apply(f: Callable, x: Vector) -> Vector:
        return f(x)

    def scaling(weights):
        return lambda x: x * weights.sum()

    apply(f := scaling(jnp.ones(3)), jnp.ones(2))
    alive = weakref.ref(f)
    del f
    gc.collect()

    assert alive() is None


def test_a_proof_changes_no_argument():
    class Counter:
        count = 0

    @dsl.typed
    def draw(counter, rng, log: list, batches, x: Vector) -> Vector:
        counter.count += 1
        log.append(next(batches))
        return x + rng.normal()

    counter, log = Counter(), []
    result = draw(counter, np.random.default_rng(0), log, iter([1, 2, 3]), jnp.zeros(1))

    assert (counter.count, log) == (1, [1])
    np.testing.assert_allclose(result, [np.random.default_rng(0).normal()], rtol=1e-6)


STEPS = 0


def test_a_proof_leaves_closures_and_globals_as_they_were():
    log, rng, key = [], np.random.default_rng(0), KEY

    def next_key():
        nonlocal key
        key, fresh = jax.random.split(key)
        return fresh

    @dsl.typed
    def noisy(draw: Callable, x: Vector) -> Vector:
        global STEPS
        STEPS += 1
        log.append(x)
        return x + rng.normal() + jax.random.normal(draw(), x.shape)

    before, result = STEPS, noisy(next_key, jnp.zeros(2))
    expected = np.random.default_rng(0).normal() + jax.random.normal(jax.random.split(KEY)[1], (2,))

    assert (STEPS - before, len(log)) == (1, 1)
    np.testing.assert_allclose(result, expected, rtol=1e-6)


def test_an_iterator_in_a_closure_is_not_advanced():
    numbers = iter(range(10))

    @dsl.typed
    def shift(state, x: Vector) -> Vector:
        return x + next(numbers)

    assert shift(None, jnp.zeros(1)).tolist() == [0]


def test_a_typed_method_of_a_linen_module_makes_each_layer_once():
    linen = pytest.importorskip("flax.linen")

    class Net(linen.Module):
        @linen.compact
        @dsl.typed
        def __call__(self, x: Matrix) -> Float[Array, "n 2"]:
            return linen.Dense(2)(x)

    assert list(Net().init(KEY, jnp.ones((3, 4)))["params"]) == ["Dense_0"]


def test_an_int_of_a_class_holds_a_size_and_objects_keep_their_identity():
    class Config:
        heads = 2

    config = Config()

    def split(x: Matrix) -> Float[Array, "n _ _"]:
        return x.reshape(x.shape[0], config.heads, x.shape[1] // config.heads)

    def reduce(given, x: Matrix) -> Vector:
        return x.sum({config: 1}[given])

    assert held(dsl.check(split, struct(3, 4))) == ["m == 4"]
    assert held(dsl.check(reduce, config, struct(3, 4))) == []


def test_a_typed_constructor_runs_before_its_fields_exist():
    class Layer(eqx.Module):
        w: Matrix

        @dsl.typed
        def __init__(self, n: int, m: int):
            self.w = jnp.ones((n, m))

    assert Layer(2, 3).w.shape == (2, 3)


def test_an_argument_that_cannot_be_copied_is_left_alone():
    @dsl.typed
    def shift(batches, x: Vector) -> Vector:
        return x + next(batches)

    assert dsl.check(shift, (n for n in [1]), struct(2)).verdict == "skipped"
    assert shift((n for n in [1, 2]), jnp.zeros(1)).tolist() == [1]


def test_a_body_that_needs_values_runs():
    @dsl.typed
    def pad(x: Vector, counts: jax.Array) -> Float[Array, "_"]:
        return jnp.concatenate([x[: counts[0]], jnp.zeros(counts[1])])

    assert pad(jnp.ones(3), jnp.array([2, 1])).tolist() == [1, 1, 0]


def test_a_record_that_its_class_rejects_is_no_counterexample():
    @dsl.record
    class Even:
        x: Vector

        def __post_init__(self):
            if self.x.shape[0] % 2:
                raise ValueError("odd")

        def pairs(self) -> Float[Array, "n//2 2"]:
            return self.x.reshape(-1, 2)

    assert dsl.check(Even.pairs).verdict == dsl.check(Even.pairs, Even(jnp.ones(4))).verdict == "proved"


@pytest.mark.parametrize(
    "body", [lambda w, x: x.T @ w, lambda w, x: (x @ w).T, lambda w, x: (x @ w).T + w[0, 0]], ids=range(3)
)
def test_square_weights_do_not_excuse_a_transposed_result(body):
    def layer(weights, x: Matrix) -> Matrix:
        return body(weights, x)

    report = dsl.check(layer, struct(3, 3), struct(3, 3))

    assert report.verdict == "refuted"
    sizes = report.diagnostics[0].counterexample
    assert body(np.ones((3, 3)), np.ones((sizes["n"], sizes["m"]))).shape != (sizes["n"], sizes["m"])


def test_square_weights_that_fix_both_dimensions_are_no_fault():
    def layer(weights, x: Matrix) -> Matrix:
        return (x + weights).T

    assert held(dsl.check(layer, struct(3, 3), struct(3, 3))) == ["n == 3", "m == 3"]
