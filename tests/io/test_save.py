import dataclasses
import json
import os
import random
import resource
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import NotRequired, TypedDict

import equinox
import jax
import numpy as np
import optax
import pytest
from jaxtyping import Float, PyTree
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import dsl
from dsl import ShapeError, Tensor, TensorTypeError
from dsl.io import CheckpointError, load, save
from tests.io.models import Everything, Linear, Model, contents, everything, weights
from tests.io.support import SAMPLES, values


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def model(tmp_path_factory):
    np.savez(source := tmp_path_factory.mktemp("source") / "a.npz", **weights())
    return load(source, like=Model, static={"heads": 2, "epsilon": 0.25})


@pytest.mark.parametrize("like", [Everything, everything()], ids=["class", "instance"])
def test_a_record_comes_back_with_its_static_fields(path, like):
    save(path, everything())

    assert contents(load(path, like=like)) == contents(everything())


def test_a_file_of_the_first_format_version_still_opens():
    assert contents(load(SAMPLES / "saved" / "version_1.safetensors", like=Everything)) == contents(everything())


def test_a_file_of_a_later_version_asks_for_an_upgrade(path):
    save_file({"w": values(2)}, path, {"tensor-dsl": '{"version": 3}'})

    with pytest.raises(CheckpointError, match="a later release saved it"):
        dsl.io.open(path)


def test_the_safetensors_library_reads_what_was_saved(path, model):
    save(path, model)

    assert contents(load_file(path)) == contents(weights())


def test_saved_static_fields_replace_a_templates_and_yield_to_the_callers(path, model):
    save(path, {"model": model, "step": 100})
    like = {"model": dataclasses.replace(model, epsilon=1.0), "step": 0}

    assert contents(load(path, like=like)) == contents({"model": model, "step": 100})
    assert load(path, like=like, static={"epsilon": 2.0})["model"].epsilon == 2.0
    assert contents(load(path, like=Model, part="model")) == contents(model)
    with pytest.raises(ShapeError, match="surplus: `step`, a static field, 100"):
        load(path, like={"model": Model})


def test_optax_states_and_equinox_modules_come_back(path):
    def state(seed):
        network = equinox.nn.MLP(2, 3, 4, depth=1, key=jax.random.key(seed))
        parameters = equinox.filter(network, equinox.is_array)
        optimizer = optax.adamw(0.1)
        return network, optimizer.update(parameters, optimizer.init(parameters), parameters)[1]

    save(path, state(0))

    assert equinox.tree_equal(load(path, like=state(1)), state(0), typematch=True)


@dataclasses.dataclass
class Gated:
    gain: Float[Tensor, "n"]
    gate: Callable = np.tanh


@dataclasses.dataclass
class Leaky(Gated):
    pass


def test_a_function_is_kept_only_if_it_is_the_default_or_given_again(path):
    save(path, Gated(dsl.tensor([1.0])))
    assert load(path, like=Gated).gate is np.tanh

    save(path, Gated(dsl.tensor([1.0]), np.sin))
    with pytest.raises(ShapeError, match="`gate` was `sin`, which a file cannot hold"):
        load(path, like=Gated)
    with pytest.raises(ShapeError, match="`gate` was `sin`"):
        load(path, like=Gated(dsl.tensor([0.0]), np.cos))
    assert load(path, like=Gated, static={"gate": np.sin}).gate is np.sin


def test_a_subclass_comes_back_even_under_another_name(path):
    save(path, {"old": [Leaky(dsl.tensor([1.0]))]})

    assert type(load(path, like={"new": list[Gated]}, rename={"old": "new"})["new"][0]) is Leaky


def test_a_record_in_an_untyped_field_needs_an_example(path):
    layer = Linear(dsl.tensor(values(2, 3)), dsl.tensor(values(3)))
    save(path, dataclasses.replace(everything(), state=layer))

    with pytest.raises(ShapeError, match="`state`: it was saved as a Linear"):
        load(path, like=Everything)


@pytest.mark.parametrize("tree", [dsl.tensor([1, 2]), {}, [values(2), [values(3)]], {"": values(1)}])
def test_the_smallest_trees_come_back(path, tree):
    save(path, tree)

    assert contents(load(path, like=tree)) == contents(tree)


def test_an_absent_key_of_a_typed_dict_stays_absent(path):
    class Pair(TypedDict):
        a: Float[Tensor, "n"]
        b: NotRequired[Float[Tensor, "n"]]

    save(path, {"a": values(2)})

    assert list(load(path, like=Pair)) == ["a"]


def test_a_pytree_annotation_takes_the_saved_structure_and_checks_its_leaves(path):
    like = PyTree[Float[Tensor, "n"]]
    save(path, tree := {"a": [dsl.tensor([1.0]), (dsl.tensor([2.0]),)]})
    assert contents(load(path, like=like)) == contents(tree)

    save(path, tree | {"b": values(2)})
    with pytest.raises(ShapeError, match="`b` is f32\\[2\\]"):
        load(path, like=like)


def test_a_tree_that_holds_itself_is_refused(path):
    tree = [values(1)]
    tree.append(tree)

    with pytest.raises(CheckpointError, match="holds itself"):
        save(path, tree)


class Opaque:
    def __init__(self):
        self.weight = values(2)


@pytest.mark.parametrize(
    ("tree", "cause"),
    [
        ({"a.b": values(1), "a": {"b": values(1)}}, "two parts of the tree have this name"),
        ({"w": values(1), "layers": [Opaque()]}, "Opaque at `layers` is no tensor, record or pytree"),
        ({"w": values(1), "seen": {1, 2}}, "a set at `seen` is no tensor"),
        ({"a": np.array([object()])}, "only a pickle could store"),
        ({"a": np.array(["2020"], "datetime64[Y]")}, "safetensors cannot hold"),
        ({"a": jax.ShapeDtypeStruct((2,), np.float32)}, "no values yet"),
        ("model.safetensors", "a str is no tensor, record or pytree"),
    ],
)
def test_what_would_be_lost_is_refused_and_the_earlier_file_stays(path, tree, cause):
    path.write_bytes(b"earlier")

    with pytest.raises(CheckpointError, match=cause):
        save(path, tree)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"earlier"]


def test_a_write_that_runs_out_of_room_leaves_the_earlier_file_whole(path):
    save(path, {"w": values(2)})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(CheckpointError, match="any earlier file is untouched"):
            save(path, {"w": values(1 << 20)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert os.listdir(path.parent) == [path.name]
    assert load_file(path)["w"].tolist() == [0, 1]


def test_a_kill_in_the_middle_leaves_the_earlier_file_whole(path):
    save(path, {"w": values(2)})
    # Past the limit on a file's size, the system kills the process in the middle of its write.
    script = f"""
import resource, signal, numpy, dsl.io
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
dsl.io.save({str(path)!r}, {{"w": numpy.ones(1 << 20)}})
"""

    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGXFSZ
    assert len(os.listdir(path.parent)) == 2
    assert dsl.io.open(path.parent)["w"].tolist() == [0, 1]


def test_damaged_metadata_raises_nothing_but_the_documented_errors(path):
    sample = SAMPLES / "saved" / "version_1.safetensors"
    with safe_open(sample, "numpy") as opened:
        text = opened.metadata()["tensor-dsl"]
    tensors, choose, refused = load_file(sample), random.Random(0), 0
    junk = [None, -1, "x", [], [[]], {}, {"dict": [[[], 1]]}, {"dict": [[]]}, {"operator": "io"}, {"class": 1}, "list"]
    for _ in range(150):
        metadata = json.loads(text)
        section = metadata[choose.choice(["static", "nodes", "encoded"])]
        name = choose.choice([*section, *tensors, "state.moments.7", "layers.2"])
        section[name] = choose.choice([*junk, *section.values()])
        save_file(tensors, path, {"tensor-dsl": json.dumps(metadata)})
        try:
            load(path, like=Everything)
        except (CheckpointError, TensorTypeError):
            refused += 1
    assert refused > 50


@pytest.mark.parametrize("bias", [True, False])
def test_layers_of_the_library_come_back_from_their_class(path, bias):
    layer = dsl.nn.MLP.init(dsl.random.key(0), 2, 5, 3, activation="silu", bias=bias)
    save(path, layer)

    assert contents(load(path, like=dsl.nn.MLP)) == contents(layer)
