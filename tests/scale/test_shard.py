import functools
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import PartitionSpec as P
from jaxtyping import Float, PRNGKeyArray

import dsl
from dsl import Tensor
from tests.scale.support import close, data


@pytest.fixture(scope="module")
def mesh():
    return jax.make_mesh((4, 2), ("data", "model"), devices=jax.devices("cpu"))


@dsl.record
class Linear:
    weight: Float[Tensor, "d_in d_out"]
    bias: Float[Tensor, "d_out"]


@dsl.record
class MLP:
    up: Annotated[Linear, dsl.dims(d_in="d", d_out="hidden")]
    down: Annotated[Linear, dsl.dims(d_in="hidden", d_out="d")]

    @dsl.typed
    def __call__(self, x: Float[Tensor, "*batch d"]) -> Float[Tensor, "*batch d"]:
        return dsl.tanh(x @ self.up.weight + self.up.bias) @ self.down.weight + self.down.bias


def apply(
    model: MLP, x: Float[Tensor, "batch d"], scale: float = 1.0, negate: bool = False
) -> Float[Tensor, "batch d"]:
    return model(x) * (-scale if negate else scale)


def make_mlp(d=3, hidden=6, dtype=np.float32):
    up, down = (
        [dsl.tensor(data(*shape, dtype=dtype)) for shape in ((a, b), (b,))] for a, b in [(d, hidden), (hidden, d)]
    )
    return MLP(Linear(*up), Linear(*down))


def in_numpy(model, x):
    up, up_bias, down, down_bias = map(np.asarray, jax.tree.leaves(model))
    return np.tanh(x @ up + up_bias) @ down + down_bias


def specs(tree):
    return [getattr(leaf, "sharding", leaf).spec for leaf in jax.tree.leaves(tree)]


MLP_SPECS = [P(None, "model"), P("model"), P("model"), P()]


def test_names_give_the_shardings_of_fields_and_results(mesh):
    model, x = make_mlp(), data(8, 3)
    sharded = dsl.shard(apply, mesh, batch="data", hidden="model")

    result = sharded(model, dsl.tensor(x), 0.5, negate=True)

    close(result, -0.5 * in_numpy(model, x))
    assert specs(result) == [P("data")]
    assert {shard.data.shape for shard in result.array.addressable_shards} == {(2, 3)}
    assert specs(sharded.shardings("model")(model)) == MLP_SPECS


def test_the_work_is_split_and_not_only_the_result(mesh):
    sharded = dsl.shard(apply, mesh, batch="data", hidden="model")

    program = jax.jit(sharded).lower(make_mlp(hidden=14), dsl.tensor(data(20, 3))).compile().as_text()

    assert "f32[5,7]" in program  # a quarter of the batch by half of the hidden units
    assert "f32[20,14]" not in program


def test_an_instance_is_sharded_by_the_first_of_its_batch_axes(mesh):
    model = make_mlp()
    sharded = dsl.shard(model, mesh, batch=("data", "model"))

    for shape, spec in [((8, 5, 3), P(("data", "model"))), ((3,), P())]:
        result = sharded(dsl.tensor(data(*shape)))
        close(result, in_numpy(model, data(*shape)))
        assert specs(result) == [spec]


def test_products_are_split_and_other_arithmetic_is_not(mesh):
    def mix(
        x: Float[jax.Array, "n d"], gain: Float[jax.Array, "#n 1"]
    ) -> tuple[Float[jax.Array, "n*d"], Float[jax.Array, "n+1 2*d"]]:
        return (x * gain).reshape(-1), jnp.pad(jnp.tile(x, (1, 2)), ((0, 1), (0, 0)))

    results = dsl.shard(mix, mesh, n="data", d="model")(data(4, 2), data(1, 1))

    assert specs(results) == [P(("data", "model")), P(None, "model")]
    close(results[0], (data(4, 2) * data(1, 1)).ravel())


def test_one_tensor_can_fill_two_places(mesh):
    def twice(x: Float[Tensor, "a b"], y: Float[Tensor, "c d"]) -> tuple[Float[Tensor, "a b"], Float[Tensor, "c d"]]:
        return x, y

    x = dsl.tensor(data(4, 4))

    assert specs(dsl.shard(twice, mesh, a="data", d="data")(x, x)) == [P("data"), P(None, "data")]


@pytest.mark.parametrize("optimizer", [optax.adam(0.1), optax.adafactor(0.1, min_dim_size_to_factor=2)])
def test_an_optimiser_state_follows_the_model_and_compiles_once(mesh, optimizer):
    traces = []

    @dsl.jit(prove=False)
    def step(model: MLP, state: Any, x: Float[Tensor, "batch d"]) -> tuple[MLP, Any]:
        traces.append(None)
        updates, state = optimizer.update(dsl.grad(lambda m: dsl.sum(m(x)))(model), state, model)
        return optax.apply_updates(model, updates), state

    sharded, x = dsl.shard(step, mesh, batch="data", hidden="model"), dsl.tensor(data(4, 3))
    ours = theirs = (make_mlp(), optimizer.init(make_mlp()))
    for _ in range(3):
        ours = sharded(*ours, x)
    assert len(traces) == 1
    for _ in range(3):
        theirs = step(*theirs, x)

    jax.tree.map(close, ours, theirs)
    assert specs(ours[0]) == MLP_SPECS
    if hasattr(ours[1][0], "mu"):
        assert specs(ours[1][0].mu) == MLP_SPECS


def test_a_checkpoint_is_loaded_onto_the_shardings_and_donated(mesh, tmp_path):
    def halve(model: MLP) -> MLP:
        return jax.tree.map(lambda x: x / 2, model)

    dsl.io.save(tmp_path / "mlp.safetensors", make_mlp())
    sharded = dsl.shard(halve, mesh, donate="model", hidden="model")

    model = dsl.io.load(tmp_path / "mlp.safetensors", like=MLP, device=sharded.shardings("model"))

    assert specs(model) == MLP_SPECS
    close(sharded(model).up.weight, data(3, 6) / 2)
    assert model.up.weight.array.is_deleted()  # so it was not moved first


def test_it_runs_under_a_transform_a_proof_and_the_callers_mesh(mesh):
    model, x = make_mlp(), dsl.tensor(data(4, 3))
    sharded = dsl.shard(apply, mesh, batch="data", hidden="model")

    def caller(model: MLP, x: Float[Tensor, "n d"]) -> Float[Tensor, ""]:
        return dsl.sum(sharded(model, x))

    assert dsl.check(caller).verdict == "proved"
    jax.tree.map(close, dsl.grad(caller)(model, x), dsl.grad(lambda m: dsl.sum(m(x)))(model))
    with jax.set_mesh(mesh):
        close(sharded(model, x), in_numpy(model, data(4, 3)))


def test_64_bits_are_kept(mesh):
    model, x = make_mlp(dtype=np.float64), data(4, 3, dtype=np.float64)

    result = dsl.shard(apply, mesh, batch="data", hidden="model")(model, dsl.tensor(x))

    np.testing.assert_allclose(result, in_numpy(model, x), rtol=1e-13, strict=True)


def test_random_numbers_do_not_depend_on_the_mesh(mesh):
    def noise(key: PRNGKeyArray, batch: int, d: int) -> Float[Tensor, "batch d"]:
        return dsl.random.normal(key, (batch, d))

    result = dsl.shard(functools.partial(noise, d=3), mesh, batch="data")(jax.random.key(0), 8)

    close(result, noise(jax.random.key(0), 8, 3))
    assert specs(result) == [P("data")]


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"hiden": "model"}, r"(?s)apply has no axis `hiden`.*d, hidden, batch"),
        ({"batch": "dta"}, r"(?s)'dta', which is not an axis of the mesh.*data=4, model=2"),
        (
            {"d": "model", "hidden": "model"},
            r"model.up.weight cannot be sharded over 'model' twice, by `d` and by `hid",
        ),
    ],
)
def test_a_bad_name_is_refused_at_once(mesh, split, message):
    with pytest.raises(dsl.ShapeError, match=message):
        dsl.shard(apply, mesh, **split)


@pytest.mark.parametrize(
    ("hidden", "shape", "message"),
    [
        (6, (6, 3), r"(?s)`batch` is 6, which the 4 devices of 'data' do not divide.*x is f32\[6 3\]"),
        (5, (4, 3), r"(?s)`hidden` is 5, which the 2 devices of 'model'.*model.up.weight is f32\[3 5\]"),
        (6, (4,), r"apply expects x: Float\[batch d\], but got f32\[4\]"),
    ],
)
def test_a_bad_size_is_refused_in_our_words(mesh, hidden, shape, message):
    sharded = dsl.shard(apply, mesh, batch="data", hidden="model")

    with pytest.raises(dsl.ShapeError, match=message):
        sharded(make_mlp(hidden=hidden), dsl.tensor(data(*shape)))


def test_a_gradient_is_sharded_as_its_argument(mesh):
    def energy(w: Float[Tensor, "d"], x: Float[Tensor, "n d"]) -> Float[Tensor, ""]:
        return dsl.sum(x @ w)

    result = dsl.shard(dsl.grad(energy), mesh, n="data", d="model")(dsl.ones((2,)), dsl.tensor(data(4, 2)))

    close(result, data(4, 2).sum(0))
    assert specs(result) == [P("model")]
