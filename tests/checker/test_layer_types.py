import dataclasses
from collections.abc import Callable
from typing import Annotated, Generic, Protocol, TypeVar

import jax
import numpy as np
import optax
import pytest
from jaxtyping import Float, Int, PRNGKeyArray, Shaped

import dsl
from dsl import Tensor, nn
from tests.checker.support import error_of, verdict
from typeclasses import Floating

KEY = dsl.random.key(0)
T, L = TypeVar("T", bound=Floating), TypeVar("L")
Rows = Float[Tensor, "b d"]


def linear(d_in, d_out):
    return nn.Linear.init(KEY, d_in, d_out)


@dsl.record
class Chained:
    layers: Annotated[list[nn.Linear], dsl.chain("d_in", "d_out", first="d", last="o")]

    @dsl.typed
    def __call__(self, x: Rows) -> Float[Tensor, "b o"]:
        for layer in self.layers:
            x = layer(x)
        return x

    def backwards(self, x: Rows) -> Float[Tensor, "b o"]:
        for layer in reversed(self.layers):
            x = layer(x)
        return x

    def only_the_ends(self, x: Rows) -> Float[Tensor, "b o"]:
        x = self.layers[0](x)
        return self.layers[-1](x) if self.layers[1:] else x


def test_a_chain_is_proved_only_in_its_order():
    assert [verdict(f) for f in (Chained.__call__, Chained.backwards, Chained.only_the_ends)] == [
        "proved", "refuted", "refuted"
    ]  # fmt: skip


def test_a_chain_is_checked_when_it_is_built_called_and_loaded(tmp_path):
    model = Chained([linear(2, 3), linear(3, 4), linear(4, 5), linear(5, 6)])
    dsl.io.save(tmp_path / "broken.safetensors", {"layers": [linear(2, 3), linear(4, 5)]})

    assert dsl.check(model, dsl.ones((1, 2))).verdict == "proved"
    assert model(dsl.ones((1, 2))).shape == (1, 6)
    with pytest.raises(dsl.ShapeError, match=r"`layers\[0\].d_out` is 3.*here it is 4"):
        Chained([linear(2, 3), linear(4, 5)])
    with pytest.raises(dsl.ShapeError):
        dsl.io.load(tmp_path / "broken.safetensors", Chained)


def test_a_chain_of_unknown_dimensions_is_refused():
    def misspelt(layers: Annotated[list[nn.Linear], dsl.chain("d_in", "out")]): ...

    with pytest.raises(dsl.TensorTypeError, match="Linear has no such dimension"):
        dsl.typed(misspelt)


@dsl.record
class Residual:
    layer: Callable[[Rows], Rows]

    @dsl.typed
    def __call__(self, x: Rows) -> Rows:
        return x + self.layer(x)

    def transposed(self, x: Rows) -> Rows:
        return self.layer(x.T).T

    def special(self, x: Rows) -> Rows:
        return x.T if isinstance(self.layer, nn.Linear) else x


def test_a_proof_relies_on_the_signature_of_a_callable():
    report = dsl.check(Residual.__call__)

    assert report.verdict == "proved"
    assert report.covers["assumed"] == ["layer fits its signature, and nothing depends on which weights it holds"]
    assert "`layer` expects" in error_of(Residual.transposed).message
    assert verdict(Residual.special) == "tested"


def test_a_record_in_a_callable_field_is_data_and_a_function_is_static(tmp_path):
    model, x = Residual(Residual(linear(3, 3))), dsl.ones((2, 3))
    dsl.io.save(tmp_path / "model.safetensors", model)

    assert dsl.grad(lambda m: m(x).sum())(model).layer.layer.bias.tolist() == [2, 2, 2]
    assert dsl.io.load(tmp_path / "model.safetensors", jax.eval_shape(lambda: model))(x).equals(model(x))
    assert jax.tree.leaves(Residual(dsl.relu)) == []
    assert dsl.jit(lambda m: m)(Residual(dsl.relu)).layer is dsl.relu
    assert dsl.jit(Residual(dsl.relu))(x).equals(x * 2)


@pytest.mark.parametrize("prove", [True, False])
@pytest.mark.parametrize("decorator", [dsl.typed, dsl.jit])
@pytest.mark.parametrize("layer", [lambda x: x[:, :1], linear(3, 1)])
def test_a_callable_is_held_to_its_signature(decorator, prove, layer):
    @decorator(prove=prove)
    def total(f: Callable[[Rows], Rows], x: Rows) -> Float[Tensor, ""]:
        return f(x).sum()

    assert total(dsl.relu, dsl.ones((2, 3))).item() == 6
    with pytest.raises(dsl.ShapeError, match="`f` returns"):
        total(layer, dsl.ones((2, 3)))
    with pytest.raises(dsl.ShapeError, match="`layer` returns"):
        Residual(layer)(dsl.ones((2, 3)))
    with pytest.raises(dsl.DTypeError, match="expects f"):
        total(3, dsl.ones((2, 3)))


@pytest.mark.parametrize(
    "layer", [lambda x: x[:, :4], lambda x: x.reshape(x.shape[0], 2, 2).reshape(x.shape), linear(4, 4)]
)
def test_a_callable_need_only_fit_at_the_sizes_of_its_call(layer):
    def apply(f: Callable[[Rows], Rows], x: Rows) -> Rows:
        return f(x)

    assert dsl.check(apply, layer, dsl.ones((3, 4))).verdict == "proved"
    assert dsl.typed(apply)(layer, dsl.ones((3, 4))).shape == Residual(layer)(dsl.ones((3, 4))).shape


def test_names_that_only_callables_have():
    Up, Down = (
        Callable[[Float[Tensor, "*n d"]], Float[Tensor, "*n h"]],
        Callable[[Float[Tensor, "*n h"]], Float[Tensor, "*n d"]],
    )

    def right(up: Up, down: Down, x: Rows) -> Rows:
        return down(up(x)) + down(up(x[0]))

    def wrong(up: Up, down: Down, x: Rows) -> Rows:
        return down(x)

    assert (verdict(right), verdict(wrong)) == ("proved", "refuted")
    assert dsl.typed(right)(linear(3, 5), linear(5, 3), dsl.ones((2, 3))).shape == (2, 3)


def test_code_that_picks_out_one_callable_is_not_proved():
    def by_identity(f: Callable[[Rows], Rows], x: Rows) -> Rows:
        return x[1:] if f is dsl.relu else x

    def by_equality(f: Callable[[Rows], Rows], x: Rows) -> Rows:
        return x[1:] if f in (dsl.relu, dsl.gelu) else x

    def by_attribute(f: Callable[[Rows], Rows], x: Rows) -> Rows:
        return x[1:] if hasattr(f, "weight") else x

    assert {verdict(f) for f in (by_identity, by_equality, by_attribute)} == {"tested"}


def test_a_callable_may_take_and_return_keys_and_integers():
    Draw = Callable[[Rows, PRNGKeyArray], tuple[Rows, Int[Tensor, "b"], PRNGKeyArray]]

    def slope(f: Draw, x: Rows, key: PRNGKeyArray) -> Rows:
        return dsl.grad(lambda x: f(x, key)[0].sum())(x)

    def first(fs: list[Draw], x: Rows, key: PRNGKeyArray) -> Rows:
        return x

    assert verdict(slope) == "proved"
    with pytest.raises(dsl.ShapeError, match=r"`fs\[0\]` returns"):
        dsl.typed(first)([lambda x, key: (x, x.argmax(0), key)], dsl.ones((2, 3)), KEY)


def test_a_promise_is_neither_proved_nor_replayed_through_a_callable(caplog):
    @dsl.typed(independent="b")
    def apply(f: Callable[[Rows], Rows], x: Rows) -> Rows:
        return f(x)

    assert (verdict(apply), caplog.records) == ("tested", [])


def test_a_callable_has_the_dtype_of_its_scope():
    Vector = Shaped[Tensor[T], "n"]

    def right(f: Callable[[Vector, PRNGKeyArray], Vector], x: Vector, key: PRNGKeyArray) -> Vector:
        return dsl.grad(lambda x: f(x, key).sum())(x)

    def wrong(f: Callable[[Vector], Vector], x: Vector) -> Vector:
        return f(x.astype(dsl.f32)).astype(x.dtype)

    assert (verdict(right), verdict(wrong)) == ("proved", "refuted")


class Layer(Protocol):
    def __call__(self, x: Float[Tensor, "*batch d_in"]) -> Float[Tensor, "*batch d_out"]: ...


@dsl.record
class LowRank:
    down: Float[Tensor, "d_in rank"]
    up: Float[Tensor, "rank d_out"]

    def __call__(self, x):
        return x @ self.down @ self.up


@dsl.record
class Sequential:
    layers: Annotated[list[Layer], dsl.chain("d_in", "d_out", first="d", last="o")]

    @dsl.typed
    def __call__(self, x: Rows) -> Float[Tensor, "b o"]:
        for layer in self.layers:
            x = layer(x)
        return x

    def twice(self, x: Rows) -> Float[Tensor, "b o"]:
        return self(self.layers[0](x))


def test_any_layers_that_fit_a_protocol_make_a_model_that_trains():
    adam = optax.adam(0.1)
    State = Annotated[optax.OptState, dsl.like("model", through=adam.init)]

    @dsl.jit
    def step(model: Sequential, state: State, x: Rows) -> tuple[Annotated[Sequential, dsl.like("model")], State]:
        updates, state = adam.update(dsl.grad(lambda m: (m(x) ** 2).sum())(model), state)
        return optax.apply_updates(model, updates), state

    model = Sequential([linear(3, 4), dsl.relu, LowRank(dsl.ones((4, 1)), dsl.ones((1, 2)))])
    trained, _ = step(model, adam.init(model), dsl.ones((5, 3)))

    assert [verdict(f) for f in (step, Sequential.__call__, Sequential.twice)] == ["proved", "proved", "refuted"]
    assert trained.layers[1] is dsl.relu
    np.testing.assert_allclose(trained.layers[2].up, 0.9, rtol=1e-4)


def test_each_layer_of_a_chain_is_held_to_the_protocol():
    with pytest.raises(dsl.ShapeError, match=r"`layers\[1\]` returns"):
        Sequential([linear(3, 4), lambda x: x[:1], lambda x: x * dsl.ones((5, 4))])(dsl.ones((5, 3)))


def test_a_protocol_with_several_members():
    class Codec(Protocol):
        scale: Float[Tensor, "z"]

        def encode(self, x: Float[Tensor, "d"], *, noisy: bool = False) -> Float[Tensor, "z"]: ...
        def decode(self, code: Float[Tensor, "z"]) -> Float[Tensor, "d"]: ...

    @dsl.record
    class Halving:
        scale: Float[Tensor, "z"]

        def encode(self, x, *, noisy=False):
            return x[::2]

        def decode(self, code):
            return dsl.repeat(code, 2)

    def right(codec: Codec, x: Float[Tensor, "d"]) -> Float[Tensor, "d"]:
        return codec.decode(codec.encode(x, noisy=True) * codec.scale)

    def wrong(codec: Codec, x: Float[Tensor, "d"]) -> Float[Tensor, "d"]:
        return codec.decode(x)

    assert (verdict(right), verdict(wrong)) == ("proved", "refuted")
    assert dsl.typed(right)(Halving(dsl.ones(2)), dsl.ones(4)).shape == (4,)
    with pytest.raises(dsl.ShapeError, match=r"`codec\.encode` returns"):
        dsl.typed(right)(Halving(dsl.ones(1)), dsl.ones(4))
    with pytest.raises(dsl.DTypeError, match="it has no `scale`"):
        dsl.typed(right)(linear(2, 2), dsl.ones(4))


@dsl.record
class Skip(Generic[L]):
    inner: Annotated[L, dsl.dims(d_in="d", d_out="d")]

    def __call__(self, x):
        return x + self.inner(x)


@dsl.record
class Step(Generic[L]):
    seen: L
    history: list[L]


def test_dims_apply_to_a_type_argument():
    @dsl.typed
    def run(block: Skip[nn.Linear], x: Rows) -> Rows:
        return block(x)

    assert verdict(run) == "proved"
    with pytest.raises(dsl.ShapeError, match=r"block\.inner\.weight"):
        run(Skip(linear(3, 1)), dsl.ones((2, 3)))


def test_type_arguments_hold_in_stacks_results_and_subclasses():
    @dsl.record
    class Seen(Step[Float[Tensor, "d"]]): ...

    def right(steps: Annotated[Step[Float[Tensor, "d"]], dsl.dims("b")]) -> Step[Rows]:
        return Step(steps.seen + steps.history[0], steps.history)

    def wrong(x: Rows) -> Step[Rows]:
        return Step(x, [x.T])

    assert (verdict(right), verdict(wrong)) == ("proved", "refuted")
    with pytest.raises(dsl.ShapeError):
        Seen(dsl.ones(2), [dsl.ones(3)])


@dsl.typed(trusted=True)
def on_host(x: Shaped[Tensor[T], "*b n"]) -> Shaped[Tensor[T], "*b n-1"]:
    try:
        return dsl.tensor(np.diff(np.asarray(x)))
    except MemoryError:
        return x


def test_callers_take_the_word_of_a_trusted_function():
    @dsl.typed(where="n >= 2")
    def right(x: Shaped[Tensor[T], "b n"]) -> Shaped[Tensor[T], "b n-1"]:
        return on_host(x) + x[:, 1:]

    def wrong(x: Float[Tensor, "b n"]) -> Float[Tensor, "b n"]:
        return on_host(x)

    report = dsl.check(right)

    assert (report.verdict, report.covers["assumed"]) == ("proved", ["on_host runs and returns what it declares"])
    assert (verdict(wrong), verdict(on_host)) == ("refuted", "skipped")
    assert right(dsl.tensor([[1.0, 3.0]])).tolist() == [[5]]


def test_a_trusted_function_is_listed_under_transforms_and_from_caches():
    @dsl.typed(trusted=True)
    def solve(x: Float[Tensor, ""]) -> Float[Tensor, ""]:
        raise AssertionError

    cached = jax.jit(solve)

    def slopes(x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
        return dsl.vmap(dsl.grad(solve))(x)

    def value(x: Float[Tensor, ""]) -> Float[Tensor, ""]:
        return cached(x)

    assert any(text.endswith("and has a derivative") for text in dsl.check(slopes).covers["assumed"])
    assert [len(dsl.check(value).covers["assumed"]) for _ in range(2)] == [1, 1]


def test_the_result_of_a_trusted_function_is_checked_and_never_made_up():
    @dsl.typed(trusted=True)
    def lies(x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
        return x[1:]

    @dsl.typed(trusted=True)
    def some(x: Float[Tensor, "n"]) -> Float[Tensor, "k"]:
        return x[1:]

    def caller(x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
        return some(x)

    with pytest.raises(dsl.ShapeError, match="lies returns"):
        lies(dsl.ones(3))
    assert verdict(caller) == "skipped"
    assert "no argument gives `k`" in dsl.check(caller).reason


def test_a_buffer_has_no_gradient():
    @dsl.record
    class Scaled:
        weight: Float[Tensor, "n"]
        scale: Annotated[Float[Tensor, "n"], dsl.buffer]

    grads = dsl.grad(lambda m: (m.weight * m.scale).sum())(Scaled(dsl.ones(1), dsl.ones(1) * 3))

    assert (grads.weight.tolist(), grads.scale.tolist()) == ([3], [0])
    with pytest.raises(dsl.ShapeError):
        dataclasses.replace(grads, scale=dsl.ones(2))
