"""Files that Flax and Equinox themselves write."""

import json
import sys
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import dsl
from dsl import nn
from dsl.io import CheckpointError, load
from tests.io.models import Linear
from tests.io.support import assert_same, values


@pytest.fixture
def serialization():
    return pytest.importorskip("flax.serialization")


def test_flaxs_train_state_loads_exactly(tmp_path, serialization):
    from flax.training.train_state import TrainState

    optimizer = optax.chain(optax.clip(1.0), optax.adam(0.1))

    def state(start):
        params = {"Dense_0": {"kernel": jnp.asarray(values(2, 3, dtype=jnp.bfloat16, start=start))}}
        train = TrainState.create(apply_fn=print, params=params, tx=optimizer)
        return {"train": train, "key": jax.random.PRNGKey(start), "best": start / 3, "name": str(start), "no": None}

    saved = state(5)
    saved["train"] = saved["train"].replace(step=7, opt_state=jax.tree.map(lambda x: x + 2, saved["train"].opt_state))
    (tmp_path / "checkpoint_7").write_bytes(serialization.to_bytes(saved))

    assert_same(load(tmp_path, like=state(0)), saved)
    assert load(tmp_path, like=jax.eval_shape(lambda: state(0)["train"]), part="train").step.dtype == jnp.int32


def test_flaxs_shards_and_chunks_are_joined_and_its_square_kernels_are_not_transposed(
    tmp_path, serialization, monkeypatch
):
    monkeypatch.setattr(serialization, "MAX_CHUNK_SIZE", 8)
    files = {"kernel": "flax_model-1.msgpack", "bias": "flax_model-2.msgpack"}
    (tmp_path / files["kernel"]).write_bytes(serialization.to_bytes({"kernel": values(3, 3)}))
    (tmp_path / files["bias"]).write_bytes(serialization.to_bytes({"bias": values(3)}))
    (tmp_path / "flax_model.msgpack.index.json").write_text(json.dumps({"weight_map": files}))

    for path in (tmp_path, tmp_path / files["bias"]):
        assert load(path, like=nn.Linear, rename={"kernel": "weight"}).weight.tolist() == values(3, 3).tolist()
    dsl.io.save(tmp_path / "model.safetensors", {"preferred": values(1)})
    assert list(dsl.io.open(tmp_path)) == ["preferred"]


def test_a_truncated_msgpack_is_refused(tmp_path, serialization):
    data = serialization.to_bytes({"a": values(2), "b": {"c": 1}})

    for size in range(len(data)):
        (tmp_path / "model.msgpack").write_bytes(data[:size])
        with pytest.raises(CheckpointError):
            dsl.io.open(tmp_path / "model.msgpack")


def test_without_flax_the_error_gives_the_command(tmp_path, monkeypatch):
    (tmp_path / "model.msgpack").write_bytes(b"\x81\xa1a\1")
    monkeypatch.setitem(sys.modules, "flax.serialization", None)

    with pytest.raises(CheckpointError, match=r"pip install .*\[flax\]"):
        dsl.io.open(tmp_path)


def test_equinoxs_leaves_load_exactly_and_in_jaxs_order(tmp_path):
    def state(start):
        model = eqx.nn.Sequential([eqx.nn.LayerNorm(3), eqx.nn.Dropout(start / 10), eqx.nn.Lambda(jnp.tanh)])
        model = jax.tree.map(lambda x: (x + start).astype(jnp.bfloat16) if eqx.is_array(x) else x, model)
        return {
            "z": jnp.full(2, start),
            "key": jax.random.PRNGKey(start),
            "model": model,
            "optimizer": optax.scale_by_adam().init(eqx.filter(model, eqx.is_array)),
            "run": {"step": start, "name": "kept", "done": bool(start)},
            "fortran": values(2, 3, dtype=np.float64, start=start).T,
            "a": jnp.full(2, -start),
        }

    eqx.tree_serialise_leaves(tmp_path / "run.eqx", state(3))

    assert_same(load(tmp_path, like=state(0)), state(3))


def test_equinoxs_layers_load_into_ours_with_pytorchs_layout(tmp_path):
    layers = [eqx.nn.Linear(2, 2, key=jax.random.key(seed)) for seed in range(3)]
    with (path := tmp_path / "model.ckpt").open("wb") as file:
        file.write(b'{"depth": 3}\n')
        eqx.tree_serialise_leaves(file, layers)

    like = tuple[nn.Linear, nn.Linear, nn.Linear]
    with pytest.raises(dsl.ShapeError, match="layout"):
        load(path, like)
    with pytest.raises(dsl.ShapeError, match="would load as a shorter list"):
        load(path, list[nn.Linear], layout="torch")
    for ours, theirs in zip(load(path, like, layout="torch"), layers, strict=True):
        np.testing.assert_allclose(ours(dsl.tensor([1.0, 2.0])), theirs(jnp.array([1.0, 2.0])), rtol=1e-6)


def test_a_class_takes_its_numbers_from_the_leaves_and_its_static_fields_from_elsewhere(tmp_path):
    class Run(NamedTuple):
        step: int
        norms: tuple[nn.LayerNorm, nn.LayerNorm]
        done: bool

    eqx.tree_serialise_leaves(tmp_path / "run.eqx", (7, [eqx.nn.LayerNorm(3), eqx.nn.LayerNorm(3)], True))

    assert_same(load(tmp_path / "run.eqx", like=Run), Run(7, (nn.LayerNorm.init(3), nn.LayerNorm.init(3)), True))


def test_truncated_leaves_are_refused(tmp_path):
    eqx.tree_serialise_leaves(path := tmp_path / "model.eqx", [values(2, 3), values(3)])
    data = path.read_bytes()
    between = data.rindex(b"\x93NUMPY")

    for size in [*range(0, len(data), 7), between]:
        path.write_bytes(data[:size])
        with pytest.raises(dsl.ShapeError if size == between else CheckpointError):
            load(path, like=Linear)


def test_a_pickled_leaf_is_never_loaded(tmp_path):
    eqx.tree_serialise_leaves(tmp_path / "model.eqx", [np.array([{}], object)])

    with pytest.raises(CheckpointError, match="pickled"):
        dsl.io.open(tmp_path / "model.eqx")


def test_a_list_that_flax_saved_empty_loads_empty(tmp_path, serialization):
    (tmp_path / "run.msgpack").write_bytes(serialization.to_bytes({"run": {"w": values(2), "left": []}}))

    run = load(tmp_path, like={"w": values(2), "files": ["a"]}, part="run", rename={"left": "files"})

    assert run["files"] == []


def test_leaves_that_are_cut_between_two_numbers_are_refused(tmp_path):
    eqx.tree_serialise_leaves(path := tmp_path / "run.eqx", (values(2), (700, 3)))
    path.write_bytes(path.read_bytes().rpartition(b"\x93NUMPY")[0])

    with pytest.raises(dsl.ShapeError, match="missing: a number for `1`; the file ends after 2"):
        load(path, like=(values(2), (0, 0)))


def test_equinoxs_transposed_convolution_is_not_taken_for_pytorchs(tmp_path):
    theirs = eqx.nn.ConvTranspose1d(2, 2, 3, use_bias=False, key=jax.random.key(0))
    eqx.tree_serialise_leaves(path := tmp_path / "model.eqx", theirs)
    options = {"like": nn.ConvTranspose1d, "layout": "torch", "static": {"bias": None}}

    with pytest.raises(dsl.ShapeError, match="misordered") as caught:
        load(path, **options)
    repair = eval(str(caught.value).split("`")[-4])
    ours = load(path, rename={"0": repair}, **options)

    np.testing.assert_allclose(ours(dsl.tensor(values(4, 2))), theirs(jnp.asarray(values(4, 2).T)).T, atol=1e-5)
