"""Folders that Orbax itself writes."""

import json
import shutil
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import dsl
from dsl._cli.main import main
from dsl.io import CheckpointError, load
from tests.io.models import Linear, Model, weights
from tests.io.support import assert_same, values

ocp = pytest.importorskip("orbax.checkpoint")


def training(start):
    model = Linear(dsl.tensor(values(2, 3, dtype=jnp.bfloat16, start=start)), dsl.tensor(values(3, dtype=jnp.bfloat16)))
    optimizer = optax.masked(optax.adam(0.1), lambda tree: jax.tree.map(lambda array: array.ndim > 1, tree))
    return {
        "model": model,
        "optimizer": jax.tree.map(lambda array: array + start, optimizer.init(model)),
        "keys": jax.random.split(jax.random.key(start, impl="rbg"), 3),
        "host": {"wide": values(2, dtype=np.int64, start=2**40 + start), "array": values(1, start=start)},
        "only": {"array": values(2, start=start)},
        "run": {"step": start, "loss": start / 3, "name": f"run {start}", "done": bool(start), "window": (start, 2)},
        "losses": [0.5] * start,
    }


@pytest.mark.parametrize("options", [{}, {"use_ocdbt": False, "use_zarr3": True}], ids=["ocdbt", "files"])
def test_a_training_state_loads_exactly_and_quietly(tmp_path, options, caplog):
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options)).save(tmp_path / "run", training(3))
    caplog.clear()

    assert_same(load(tmp_path / "run", like=training(0)), training(3))
    assert_same(load(tmp_path / "run", like=Linear, part="model"), training(3)["model"])
    assert dsl.io.open(tmp_path)["run.step"].item() == 3
    assert not caplog.records


def test_what_equinox_filtered_out_comes_from_the_template(tmp_path):
    def model(start):
        return [eqx.nn.Lambda(jnp.tanh), eqx.nn.Dropout(0.25), jnp.asarray(values(2, dtype=jnp.int4, start=start))]

    ocp.v1.save(tmp_path / "run", eqx.filter(model(3), eqx.is_array))

    assert_same(load(tmp_path / "run", like=model(0)), model(3))


def test_orbax_alone_restores_records_into_a_template(tmp_path):
    mesh = jax.make_mesh((2,), ("model",), devices=jax.devices("cpu")[:2])
    layer = jax.device_put(dsl.nn.LayerNorm.init(4, eps=0.5), jax.NamedSharding(mesh, jax.P("model")))
    run = {"model": layer, "optimizer": optax.scale_by_adam().init(layer)}
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "run", run)
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "run", jax.tree.map(ocp.utils.to_shape_dtype_struct, run))

    assert_same(restored, run)
    assert restored["optimizer"].mu.scale.array.sharding == layer.scale.array.sharding


def test_a_misfit_is_reported_as_for_any_other_file(tmp_path):
    ocp.PyTreeCheckpointer().save(tmp_path / "run", {"weight": values(2, 3), "bias": values(4), "extra": 1})

    with pytest.raises(dsl.ShapeError, match="1 surplus, 1 misshapen"):
        load(tmp_path / "run", like=Linear)


def test_a_managers_folder_gives_its_latest_finished_step(tmp_path):
    with ocp.CheckpointManager(tmp_path, options=ocp.CheckpointManagerOptions(best_fn=len)) as manager:
        for step in (9, 10):
            manager.save(step, args=ocp.args.StandardSave({"w": values(2, start=step)}), metrics={"loss": 1.0})
    unfinished = shutil.copytree(tmp_path / "9", tmp_path / "11.orbax-checkpoint-tmp")
    uncommitted = shutil.copytree(tmp_path / "9", tmp_path / "12", ignore=shutil.ignore_patterns("commit_success.txt"))
    (uncommitted / "_CHECKPOINT_METADATA").write_text(json.dumps({"commit_timestamp_nsecs": None}))

    assert_same(load(tmp_path, like={"w": values(2)}), {"w": values(2, start=10)})
    assert dsl.io.open(tmp_path / "9")["w"].tolist() == [9, 10]
    for step in (unfinished, uncommitted):
        with pytest.raises(CheckpointError, match="not finished"):
            dsl.io.open(step)


def test_each_item_of_a_step_lies_under_its_name(tmp_path):
    state = {"state": {"w": values(2)}, "data": {"epoch": 3, "seed": 2**100, "files": ["a", "b"]}, "x": values(3)}
    items = ocp.args.Composite(
        state=ocp.args.StandardSave(state["state"]),
        data=ocp.args.JsonSave(state["data"]),
        x=ocp.args.ArraySave(state["x"]),
        key=ocp.args.JaxRandomKeySave(jax.random.key(7)),
    )
    ocp.Checkpointer(ocp.CompositeCheckpointHandler()).save(tmp_path / "run", items)

    like = state | {"data": {"epoch": 0, "seed": 0, "files": []}, "key": jax.random.key(0)}
    assert_same(load(tmp_path / "run", like=like), state | {"key": jax.random.key(7)})
    shutil.rmtree(tmp_path / "run" / "data")
    with pytest.raises(CheckpointError, match="data"):
        dsl.io.open(tmp_path / "run")


# After a failed read, Orbax closes its event loop while other reads are pending.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("use_ocdbt", [True, False])
def test_no_truncated_or_missing_file_gives_other_values(tmp_path, use_ocdbt):
    tree = {"w": jnp.asarray(np.random.default_rng(0).normal(size=2000), jnp.float32), "key": jax.random.key(1)}
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_ocdbt=use_ocdbt)).save(folder := tmp_path / "run", tree)
    files, refused = [path for path in folder.rglob("*") if path.is_file()], set()

    for file in files:
        data = file.read_bytes()
        for damage in (lambda: file.write_bytes(data[: len(data) // 2]), file.unlink):  # noqa: B023
            damage()
            try:
                assert_same(load(folder, like=tree), tree)
            except CheckpointError:
                refused.add(file)
        file.write_bytes(data)

    assert {folder / "_METADATA", max(files, key=lambda file: file.stat().st_size)} <= refused


def test_orbax_args_keep_static_fields_and_shardings(tmp_path):
    np.savez(tmp_path / "weights.npz", **weights())
    mesh = jax.make_mesh((2, 2), ("data", "model"), devices=jax.devices("cpu")[:4])
    split = jax.NamedSharding(mesh, jax.P("model"))
    model = load(tmp_path / "weights.npz", like=Model, static={"heads": 2}, device=jax.NamedSharding(mesh, jax.P()))
    run = {"model": model, "keys": jax.device_put(jax.random.split(jax.random.key(0)), split), "step": 5}
    run["wide"] = dsl.tensor(values(4, dtype=np.int64, start=2**40))
    with ocp.CheckpointManager(tmp_path / "run") as manager:
        manager.save(5, args=dsl.io.orbax_args(run))

    like = {"model": Model, "keys": jax.random.split(jax.random.key(1)), "step": 0, "wide": dsl.zeros(4, dsl.i64)}
    loaded = load(tmp_path / "run", like=like)

    assert_same(loaded, run)
    assert (loaded["model"].blocks[1].heads, loaded["keys"].sharding) == (2, split)
    assert loaded["model"].table.array.sharding == model.table.array.sharding


def test_the_commands_take_a_folder(tmp_path, capsys):
    ocp.PyTreeCheckpointer().save(tmp_path / "run", training(3) | {"only": None})

    assert main(["inspect", str(tmp_path / "run"), "--verify"]) == 0
    assert main(["convert", str(tmp_path / "run"), str(tmp_path / "run.safetensors")]) == 0

    assert "bf16[2 3]" in capsys.readouterr().out
    assert_same(load(tmp_path / "run.safetensors", like=training(0) | {"only": None}), training(3) | {"only": None})


def test_without_orbax_the_error_gives_the_command(tmp_path, monkeypatch):
    (tmp_path / "_METADATA").write_text("{}")
    monkeypatch.setitem(sys.modules, "orbax.checkpoint", None)

    with pytest.raises(CheckpointError, match=r"pip install .*\[orbax\]"):
        dsl.io.open(tmp_path)


def test_a_converted_copy_does_not_hide_the_steps_beside_it(tmp_path):
    ocp.PyTreeCheckpointer().save(tmp_path / "200", {"w": values(2, start=200)})
    dsl.io.save(tmp_path / "old.safetensors", {"w": values(2, start=100)})

    with pytest.raises(CheckpointError, match=r"pass one of `old\.safetensors`, `200`"):
        dsl.io.open(tmp_path)


def test_an_item_that_the_user_called_metrics_is_kept(tmp_path):
    items = ocp.args.Composite(data=ocp.args.JsonSave({"epoch": 3}), metrics=ocp.args.JsonSave({"best": 0.5}))
    ocp.Checkpointer(ocp.CompositeCheckpointHandler()).save(tmp_path / "run", items)

    assert sorted(dsl.io.open(tmp_path / "run")) == ["data.epoch", "metrics.best"]


def test_a_container_that_was_saved_empty_loads_empty(tmp_path):
    saved = {"w": values(2), "files_left": [], "tags": {}, "layers": []}
    ocp.PyTreeCheckpointer().save(tmp_path / "run", saved | {"not in the template": {}})
    assert main(["convert", str(tmp_path / "run"), str(tmp_path / "run.safetensors")]) == 0

    like = {"w": values(2), "files_left": ["a", "b"], "tags": {"a": True}, "layers": list[Linear]}
    for name in ("run", "run.safetensors"):
        assert_same(load(tmp_path / name, like=like), saved)


def test_a_record_without_tensors_takes_its_fields_from_static(tmp_path):
    ocp.PyTreeCheckpointer().save(tmp_path / "run", {"w": values(2), "drop": dsl.nn.Dropout(0.25)})

    run = load(tmp_path / "run", like={"w": values(2), "drop": dsl.nn.Dropout}, static={"rate": 0.25})

    assert run["drop"] == dsl.nn.Dropout(0.25)
