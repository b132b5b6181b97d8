"""One of the two processes of `test_processes.py`. It trains, saves, and dies in the middle of a later save."""

import os
import signal
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from jaxtyping import Float

import dsl
from dsl import Tensor

OPTIMIZER = optax.adam(0.1)
X = np.linspace(-1, 1, 32, dtype=np.float32).reshape(8, 4)


@dsl.record
class Model:
    up: Float[Tensor, "d hidden"]
    down: Float[Tensor, "hidden d"]
    power: int


def step(run):
    def loss(model):
        return ((jax.nn.tanh(X @ model.up.array) @ model.down.array - X) ** model.power).mean()

    value, gradient = jax.value_and_grad(loss)(run["model"])
    updates, state = OPTIMIZER.update(gradient, run["optimizer"])
    return run | {"model": jax.tree.map(jax.numpy.add, run["model"], updates), "optimizer": state}, value


def train(run, steps):
    losses = []
    for _ in range(steps):
        run, value = jax.jit(step)(run)
        losses.append(float(value))
    return run, losses


def untrained():
    up, down = np.random.default_rng(0).normal(size=(2, 32)).astype(np.float32)
    model = Model(dsl.tensor(up.reshape(4, 8)), dsl.tensor(down.reshape(8, 4)), power=2)
    return {"model": model, "optimizer": OPTIMIZER.init(model)}


def on_mesh(shape, *spec):
    """The matrices get `spec`, and all else is replicated."""
    mesh = jax.sharding.Mesh(np.reshape(jax.devices()[:4], shape), ("data", "model"))
    return lambda tree: jax.tree.map(lambda x: jax.NamedSharding(mesh, jax.P(*spec[: 2 * (np.ndim(x) == 2)])), tree)


def resume(path, device):
    like = {"model": Model, "optimizer": jax.eval_shape(untrained)["optimizer"], "key": jax.random.key(0), "step": 0}
    run = dsl.io.load(path, like=like, device=device)
    assert (run.pop("step"), jax.random.key_data(run.pop("key")).addressable_data(0).tolist()) == (2, [0, 7])
    return run


def read_only_own_shards(path):
    table = np.arange(1 << 20, dtype=np.int64).reshape(1024, 1024) << 20
    sharding = on_mesh((4, 1), "data", None)(table)
    dsl.io.save(
        own := path.with_suffix(f".{jax.process_index()}"),
        {"table": table, "keys": jax.random.split(jax.random.key(0), 4)},
    )
    like = {"table": Tensor, "keys": jax.random.split(jax.random.key(1), 4)}
    device = {"table": sharding, "keys": jax.NamedSharding(sharding.mesh, jax.P("data"))}
    with own.open("r+b") as file:  # damage that only a process which reads the other's half would meet
        file.seek(own.stat().st_size * (3, 1)[jax.process_index()] // 4)
        file.write(b"damage")
    with jax.set_mesh(sharding.mesh):
        loaded = dsl.io.load(own, like=like, device=device)
        dsl.io.save(path, loaded)
    whole = dsl.io.open(path)
    np.testing.assert_array_equal(whole["table"], table, strict=True)
    assert (whole["keys"].array == jax.random.split(jax.random.key(0), 4)).all()


def main(address, process, folder):
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(address, 2, process, coordinator_bind_address=address)
    read_only_own_shards(folder / "table")

    run = untrained()
    run, _ = train(jax.device_put(run, on_mesh((1, 4), None, "model")(run)), 2)
    saved, file = run | {"key": jax.random.key(7), "step": 2}, folder / "run.safetensors"
    dsl.io.save(file, saved)
    with ocp.CheckpointManager(folder / "steps") as manager:
        manager.save(2, args=dsl.io.orbax_args(saved))
    with pytest.raises(dsl.io.CheckpointError, match="`step` differs between the processes"):
        dsl.io.save(file, saved | {"step": process})
    with pytest.raises(dsl.io.CheckpointError, match="this is a folder"):
        dsl.io.save(folder, saved)

    assert resume(folder / "steps", None)["model"].up.array.sharding == run["model"].up.array.sharding
    for path in (file, folder / "steps"):
        later, losses = train(resume(path, on_mesh((2, 2), "data", "model")), 2)
        print(losses, flush=True)

    os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)  # process 0 has written all, and not yet renamed
    dsl.io.save(file, saved | later | {"step": 4})


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
