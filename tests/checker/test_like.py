import dataclasses
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
import pytest
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

import dsl
from dsl import Tensor, nn
from tests.checker.support import error_of, verdict

KEY = dsl.random.key(0)
ADAM = optax.adamw(1e-2)


@dsl.record
class Net:
    first: Annotated[nn.Linear, dsl.dims(d_in="d", d_out="hidden")]
    norm: Annotated[nn.RMSNorm, dsl.dims(d="hidden")]
    last: Annotated[nn.Linear, dsl.dims(d_in="hidden", d_out=1)]

    def __call__(self, x):
        return self.last(self.norm(self.first(x)))[:, 0]


def net(hidden=4, bias=True):
    return Net(nn.Linear.init(KEY, 3, hidden), nn.RMSNorm.init(hidden), nn.Linear.init(KEY, hidden, 1, bias=bias))


Same = Annotated[Net, dsl.like("model")]
State = Annotated[optax.OptState, dsl.like("model", through=ADAM.init)]


def step(model: Net, state: State, x: Float[Tensor, "b d"]) -> tuple[Same, State, Float[Tensor, ""]]:
    loss, grads = dsl.value_and_grad(lambda m: (m(x) ** 2).mean())(model)
    updates, state = ADAM.update(grads, state, model)
    return optax.apply_updates(model, updates), state, loss


@dsl.record
class Training:
    model: Net
    state: State
    average: Same


def training(hidden=4):
    return Training(net(hidden), ADAM.init(net(hidden)), net(hidden))


def test_a_training_step_is_proved_from_its_signature():
    report = dsl.check(step)

    assert report.verdict == "proved", report
    assert "held" not in report.covers


def test_the_proof_of_a_call_holds_no_size_for_a_state_that_has_a_type():
    report = dsl.check(step, net(), ADAM.init(net()), dsl.ones((5, 3)))

    assert (report.verdict, report.covers) == ("proved", {})


def test_a_compiled_step_trains():
    model, state, compiled, losses = net(), ADAM.init(net()), dsl.jit(step), []
    for _ in range(5):
        model, state, loss = compiled(model, state, dsl.ones((5, 3)))
        losses.append(loss.item())

    assert losses == sorted(losses, reverse=True)


def test_a_step_that_changes_the_type_of_what_it_returns_is_refuted():
    def forgets_the_state(model: Net, state: State) -> State:
        return state[0]

    def narrows_the_model(model: Net) -> Same:
        return jax.tree.map(lambda p: p.astype(jnp.bfloat16), model)

    def drops_a_bias(model: Net) -> Same:
        return dataclasses.replace(model, last=nn.Linear(model.last.weight))

    def returns_another(model: Net, other: Net) -> Same:
        return other

    assert error_of(forgets_the_state).code == "result-type"
    assert error_of(narrows_the_model).code == "result-dtype"
    assert "result.last.bias" in error_of(drops_a_bias).message
    assert "other.hidden" in str(error_of(returns_another)) or "other.d" in str(error_of(returns_another))


def test_a_static_field_is_part_of_the_type():
    @dsl.typed(prove=False)
    def same(a: nn.RMSNorm, b: Annotated[nn.RMSNorm, dsl.like("a")]) -> None: ...

    with pytest.raises(dsl.DTypeError, match=r"b\.eps: 0\.5, but got 0\.25"):
        same(nn.RMSNorm.init(2, eps=0.5), nn.RMSNorm.init(2, eps=0.25))


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (lambda: ADAM.init(net(5)), r"state\[0\].mu.first.weight: f32\[3 4\], but got f32\[3 5\]"),
        (lambda: ADAM.init(net(bias=False)), r"mu.last.bias: f32\[1\], but got None"),
        (lambda: optax.sgd(0.1).init(net()), "a tuple of 3, but got a tuple of 2"),
        (lambda: None, "but got None"),
    ],
)
def test_a_call_with_another_state_is_refused(state, message):
    with pytest.raises(dsl.TensorTypeError, match=message):
        dsl.jit(step)(net(), state(), dsl.ones((5, 3)))


def test_several_names_are_several_arguments_in_any_order():
    Outer = Annotated[Any, dsl.like("a", "b", through=jnp.outer)]

    def right(c: Outer, a: Float[Array, "n"], b: Float[Array, "m"]) -> Float[Array, "n"]:
        return c @ b

    def wrong(c: Outer, a: Float[Array, "n"], b: Float[Array, "m"]) -> Float[Array, "n"]:
        return c @ a

    assert (verdict(right), verdict(wrong)) == ("proved", "refuted")


def test_like_keeps_keys_and_64_bits():
    class Walker(NamedTuple):
        key: PRNGKeyArray
        at: Shaped[Tensor[dsl.f64], "n"]

    def mean(a: Walker, b: Annotated[Walker, dsl.like("a", through=lambda a: a)]) -> Annotated[Walker, dsl.like("a")]:
        return Walker(dsl.random.split(b.key)[0], a.at + b.at)

    walker = Walker(KEY, dsl.ones(2, dsl.f64))

    assert verdict(mean) == "proved"
    assert dsl.jit(mean)(walker, walker).at.tolist() == [2, 2]


def test_the_values_of_a_like_parameter_are_unknown():
    def count(model: Net, state: State) -> Same:
        return model if state[0].count == 0 else None

    def counts(
        x: Float[Tensor, "n"], state: Annotated[Any, dsl.like("x", through=lambda x: (x, 0))]
    ) -> Float[Tensor, "n"]:
        return x[1:] if state[1] else x

    assert (verdict(count), verdict(counts)) == ("skipped", "tested")


def test_a_body_cannot_change_what_its_result_is_compared_with():
    def grow(xs: list[Float[Tensor, "n"]]) -> Annotated[list, dsl.like("xs")]:
        xs.append(xs[0])
        return xs

    assert verdict(grow) == "refuted"


def test_fields_are_checked_and_proved():
    def advance(t: Training, x: Float[Tensor, "b 3"]) -> Annotated[Training, dsl.like("t")]:
        updates, state = ADAM.update(t.average, t.state, t.model)
        return Training(optax.apply_updates(t.model, updates), state, t.model)

    assert verdict(advance) == "proved"
    with pytest.raises(dsl.ShapeError, match=r"average\.first\.weight"):
        dataclasses.replace(training(), average=net(5))


def test_a_method_names_a_field_or_self():
    @dsl.record
    class Holder:
        model: nn.Linear

        def right(self, other: Annotated[nn.Linear, dsl.like("model")]) -> Annotated[Any, dsl.like("self")]:
            return Holder(other)

        def wrong(self) -> Annotated[nn.Linear, dsl.like("self.model")]:
            return nn.Linear(self.model.weight.T)

    assert (verdict(Holder.right), verdict(Holder.wrong)) == ("proved", "refuted")


def test_a_stack_of_records_has_a_stack_of_states():
    @dsl.typed
    def counts(runs: Annotated[Training, dsl.dims("runs")]) -> Shaped[Array, "runs"]:
        return runs.state[0].count

    assert verdict(counts) == "proved"
    assert counts(dsl.tree.stack([training(), training()])).shape == (2,)


def test_a_step_can_be_mapped():
    states = dsl.tree.stack([ADAM.init(net())] * 2)
    mapped = dsl.vmap(dsl.typed(step), "runs", in_axes={"x": None})

    assert mapped(dsl.tree.stack([net(), net()]), states, dsl.ones((5, 3)))[2].shape == (2,)


def test_a_checkpoint_restores_the_state_that_its_model_implies(tmp_path):
    saved = training(hidden=6)
    dsl.io.save(tmp_path / "run.safetensors", saved)
    dsl.io.save(tmp_path / "wrong.safetensors", {"model": net(6), "state": ADAM.init(net(5))})

    assert jax.tree.structure(dsl.io.load(tmp_path / "run.safetensors", Training)) == jax.tree.structure(saved)
    template = {"state": State, "model": Net, "average": Same}
    assert dsl.io.load(tmp_path / "run.safetensors", template)["state"][0].mu.first.weight.shape == (3, 6)
    with pytest.raises(dsl.ShapeError, match=r"state\.0\.mu\.first\.weight"):
        dsl.io.load(tmp_path / "wrong.safetensors", {"model": Net, "state": State})


def test_a_name_that_is_missing_or_circular_is_refused():
    def missing(a: Annotated[Net, dsl.like("modle")], model: Net): ...

    def circular(a: Annotated[Net, dsl.like("b")], b: Annotated[Net, dsl.like("a")]): ...

    with pytest.raises(dsl.TensorTypeError, match="names `modle`"):
        dsl.typed(missing)
    with pytest.raises(dsl.TensorTypeError, match="like itself"):
        dsl.typed(circular)


def test_an_untyped_state_is_skipped_with_the_repair_and_no_trace():
    def untyped(model: Net, state: optax.OptState) -> Net:
        raise AssertionError

    assert "dsl.like" in dsl.check(untyped).reason


def test_records_that_a_tree_map_pairs_are_assumed_to_have_the_same_options():
    Layer = Annotated[nn.Linear, dsl.dims(d_in="d", d_out="o")]

    def average(a: Layer, b: Layer) -> Layer:
        return jax.tree.map(lambda p, q: (p + q) / 2, a, b)

    def needs_a_bias(a: Layer, b: Layer) -> Layer:
        return jax.tree.map(jnp.add, nn.Linear(a.weight, a.weight[0]), b)

    assert dsl.check(average).covers["assumed"] == ["a.bias and b.bias have the same option"]
    assert (verdict(average), verdict(needs_a_bias)) == ("proved", "refuted")


def test_a_library_that_tests_the_type_of_an_unknown_float_gives_no_proof():
    def decay(x: Float[Array, "n"], rate: float) -> Float[Array, "n"]:
        return optax.add_decayed_weights(rate).update(x, optax.EmptyState(), x)[0]

    tests_types = "isinstance" in optax.add_decayed_weights(0.1).update.__code__.co_names
    assert verdict(decay) == ("tested" if tests_types else "proved")
