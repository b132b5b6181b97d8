import dataclasses
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jaxtyping import Float, Int, PRNGKeyArray

import dsl
from dsl import Tensor, nn, tree

KEY = dsl.random.key(0)
Layer = Annotated[nn.Linear, dsl.dims(d_in="d", d_out="o")]


@dsl.record
class Step:
    obs: Float[Tensor, "d"]
    reward: Float[Tensor, ""]
    name: str = "step"


@dsl.record
class Model:
    layers: list[Annotated[nn.Linear, dsl.dims(d_in="d", d_out="d")]]
    mean: Annotated[Float[Tensor[dsl.f32], "d"], dsl.buffer]
    steps: Int[Tensor, ""]
    key: PRNGKeyArray


def model():
    return Model([nn.Linear.init(key, 3, 3) for key in dsl.random.split(KEY)], dsl.ones(3), dsl.tensor(7), KEY)


def rollout(steps=5):
    return tree.stack(Step(dsl.tensor([i, -i, 1.0]), dsl.tensor(float(i))) for i in range(steps))


def paths(value):
    return [line.split()[0] for line in tree.summary(value).splitlines()[:-2]]


def test_map_hands_out_whole_tensors_and_keys():
    seen = []

    tree.map(seen.append, model())

    assert [type(leaf) for leaf in seen[:-1]] == [Tensor] * 6
    assert seen[-1] is KEY


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (nn.Linear(dsl.ones((2, 3)), None), r"tree.bias is f32\[3\] in the first and None in number 2"),
        ([1], "tree is Linear in the first and a list of 1"),
    ],
)
def test_map_names_the_place_where_structures_differ(other, message):
    with pytest.raises(dsl.DTypeError, match=message):
        tree.map(dsl.add, nn.Linear.init(KEY, 2, 3), other)


def test_partition_by_default_chooses_floats_that_are_no_buffers():
    whole = model()

    chosen, rest = tree.partition(whole)

    assert paths(chosen) == ["layers.0.weight", "layers.0.bias", "layers.1.weight", "layers.1.bias"]
    assert paths(rest) == ["mean", "steps", "key"]
    assert (len(jax.tree.leaves(chosen)), len(jax.tree.leaves(rest))) == (4, 3)
    assert all(map(lambda a, b: a is b, jax.tree.leaves(tree.combine(rest, chosen)), jax.tree.leaves(whole)))


def test_a_buffer_that_is_a_record_is_left_out_whole():
    @dsl.record
    class Pair:
        online: nn.Linear
        target: Annotated[nn.Linear, dsl.buffer]

    layer = nn.Linear.init(KEY, 2, 3)

    assert paths(tree.partition({"pair": Pair(layer, layer)})[0]) == ["pair.online.weight", "pair.online.bias"]


def test_a_half_is_saved_under_the_paths_that_the_predicate_saw(tmp_path):
    chosen, _ = tree.partition(model(), lambda path, x: path == "layers.1.weight")

    dsl.io.save(tmp_path / "part.safetensors", chosen)

    assert list(dsl.io.open(tmp_path / "part.safetensors")) == ["layers.1.weight"]


def test_a_predicate_on_values_is_refused():
    with pytest.raises(dsl.DTypeError, match="must give a Python bool"):
        tree.partition({"w": dsl.ones(1)}, lambda path, x: x > 0)


def test_combine_drops_no_value():
    whole = model()

    with pytest.raises(dsl.DTypeError, match=r"two values for tree.layers\[0\].weight"):
        tree.combine(tree.partition(whole)[0], whole)


def test_a_step_with_frozen_weights_is_proved_and_leaves_them_alone():
    optimizer = optax.adamw(0.1, weight_decay=0.5)

    @dsl.jit
    def step(layer: Layer, x: Float[Tensor, "b d"]) -> Layer:
        chosen, rest = tree.partition(layer, lambda path, x: x.ndim == 2)
        grads = dsl.grad(lambda part: tree.combine(part, rest)(x).sum())(chosen)
        updates, _ = optimizer.update(grads, optimizer.init(chosen), chosen)
        return tree.combine(optax.apply_updates(chosen, updates), rest)

    before = nn.Linear(dsl.ones((2, 3)), dsl.ones(3))
    after = step(before, dsl.ones((4, 2)))

    assert dsl.check(step).verdict == "proved"
    assert after.bias.equals(before.bias)
    np.testing.assert_allclose(after.weight, np.full((2, 3), 0.85), rtol=1e-4)


def test_stack_agrees_with_numpy_and_keeps_64_bits():
    items = [{"wide": dsl.tensor(2**40 + i, dsl.i64), "raw": jnp.full(2, i), "n": i, "key": KEY} for i in range(3)]

    stacked = tree.stack(items)

    assert stacked["wide"].tolist() == [2**40, 2**40 + 1, 2**40 + 2]
    np.testing.assert_array_equal(stacked["raw"], np.stack([item["raw"] for item in items]), strict=True)
    assert (stacked["n"].tolist(), stacked["key"].shape) == ([0, 1, 2], (3,))


def test_stack_refuses_static_fields_that_differ():
    a, b = (Step(dsl.ones(2), dsl.tensor(0.0), name) for name in "ab")

    with pytest.raises(dsl.DTypeError, match=r"records\[1\].name is 'b', and 'a' in records\[0\]"):
        tree.stack([a, b])


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_replace_checks_the_new_field_at_any_depth(depth):
    record = Step(dsl.ones(3), dsl.tensor(2.0))
    for size in range(4, 4 + depth):
        record = tree.stack([record] * size)

    new = tree.replace(record, reward=record.reward * 3, name="new")

    assert (new.reward.shape, new.name) == (record.reward.shape, "new")
    assert (new.reward == 6).all()
    with pytest.raises(dsl.ShapeError, match="expects reward"):
        tree.replace(record, reward=record.reward[..., None])
    with pytest.raises(dsl.DTypeError, match="expects reward"):
        tree.replace(record, reward=record.reward > 0)


def test_replace_runs_post_init_on_each_record_of_a_stack():
    @dsl.record
    class Even:
        x: Float[Tensor, "n"]

        def __post_init__(self):
            if self.x.shape[0] % 2:
                raise ValueError("odd")

    stack = tree.stack([Even(dsl.ones(2))] * 3)

    assert tree.replace(stack, x=dsl.ones((3, 4))).x.shape == (3, 4)
    with pytest.raises(ValueError, match="odd"):
        tree.replace(stack, x=dsl.ones((2, 3)))


def test_replace_checks_a_named_tuple_and_a_half():
    class Pair(NamedTuple):
        a: Float[Tensor, "n"]
        b: Float[Tensor, "n"]

    half = tree.partition(nn.Linear.init(KEY, 2, 3), lambda path, x: path == "bias")[0]

    assert tree.replace(half, bias=dsl.ones(3)).bias.tolist() == [1, 1, 1]
    with pytest.raises(dsl.ShapeError, match=r"from f32\[3\] to f32\[4\]"):
        tree.replace(half, bias=dsl.ones(4))
    with pytest.raises(dsl.ShapeError, match="expects b"):
        tree.replace(Pair(dsl.ones(2), dsl.ones(2)), b=dsl.ones(3))
    with pytest.raises(TypeError, match="no field `c`; its fields are a, b"):
        tree.replace(Pair(dsl.ones(2), dsl.ones(2)), c=1)


def test_dataclasses_replace_on_a_stack_names_the_repair():
    stack = rollout()

    with pytest.raises(dsl.ShapeError, match=r"dsl\.tree\.replace.*dsl\.vmap\(Step\)"):
        dataclasses.replace(stack, reward=stack.reward * 2)
    assert dsl.vmap(Step)(stack.obs, stack.reward).reward.shape == (5,)


def test_cast_leaves_what_is_not_floating_or_is_declared_otherwise():
    cast = tree.cast(model(), dsl.bf16)

    assert [leaf.dtype.name for leaf in jax.tree.leaves(cast)[:-1]] == ["bfloat16"] * 4 + ["float32", "int32"]
    assert tree.cast([dsl.ones(2)], dsl.f64)[0].dtype == np.float64
    with pytest.raises(dsl.DTypeError, match="needs a floating dtype"):
        tree.cast(cast, dsl.i32)


def test_summary_needs_no_values():
    assert tree.summary(jax.eval_shape(model)) == tree.summary(model())
    assert tree.summary(model()).split()[-4:] == ["total", "29", "trainable", "24"]


Rollout = Annotated[Step, dsl.dims("steps", d="d")]


def average(a: Rollout, b: Rollout, decay: float) -> Rollout:
    return tree.map(lambda p, q: decay * p + (1 - decay) * q, a, b)


def rescale(steps: Rollout) -> Rollout:
    return tree.replace(steps, reward=steps.reward * 0.5)


def pair(a: Layer) -> Annotated[nn.Linear, dsl.dims("2", d_in="d", d_out="o")]:
    return tree.stack([a, a])


def halve(a: Layer) -> Layer:
    assert "weight" in tree.summary(a)
    return tree.cast(a, dsl.bf16)


def shorten(steps: Rollout) -> Rollout:
    return tree.replace(steps, reward=steps.reward[1:])


@pytest.mark.parametrize("function", [average, rescale, pair, halve])
def test_it_can_be_used_in_a_proof(function):
    report = dsl.check(function)

    assert report.verdict == "proved", str(report)


def test_a_wrong_field_of_a_stack_is_refuted():
    assert [found.code for found in dsl.check(shorten).diagnostics] == ["field-shape"]
