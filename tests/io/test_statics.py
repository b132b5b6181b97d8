"""What is loaded beside the tensors is what was saved, or an error."""

import collections
import dataclasses
import enum
import functools
import os
import re
import subprocess
import sys
from typing import Annotated, Any

import equinox
import jax
import numpy as np
import optax
import pytest
from jaxtyping import Float
from safetensors.numpy import save_file

import dsl
from dsl import ShapeError, Tensor, nn
from dsl.io import load, save
from dsl.io._fingerprints import fingerprint
from tests.io.models import contents, training
from tests.io.support import SAMPLES, values

KEY = dsl.random.key(0)
W = dsl.ones(1)
TRIPLE = functools.partial(dsl.multiply, 3.0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def refusal(*arguments, **options):
    with pytest.raises(ShapeError) as caught:
        load(*arguments, **options)
    return str(caught.value)


def ordered(*names):
    return collections.OrderedDict((name, nn.Linear.init(KEY, 1, 2)) for name in names)


@pytest.mark.parametrize("annotation", [collections.OrderedDict[str, nn.Linear], dict[str, nn.Linear]])
def test_an_ordered_dict_comes_back_in_its_order(path, annotation):
    cls = dataclasses.make_dataclass("Net", [("layers", annotation)])
    save(path, cls(ordered("stem", "body", "head")))

    for like in (cls, cls(ordered("body", "head", "stem"))):
        layers = load(path, like=like).layers
        assert (type(layers), list(layers)) == (collections.OrderedDict, ["stem", "body", "head"])
    assert "does not tell the order" in refusal(path, like=cls, rename={"layers.stem": "layers.first"})


def test_the_order_of_a_foreign_files_keys_is_taken_only_where_the_format_keeps_it(path):
    cls = dataclasses.make_dataclass("Net", [("layers", collections.OrderedDict[str, Tensor])])
    arrays = {"layers.stem": values(1), "layers.head": values(2)}
    save_file(arrays, path)
    np.savez(path.with_suffix(".npz"), **arrays)

    assert "does not tell the order" in refusal(path, like=cls)
    assert list(load(path.with_suffix(".npz"), like=cls).layers) == ["stem", "head"]


def test_keys_that_are_enums_do_not_come_back_as_text(path):
    side = enum.Enum("Side", "LEFT RIGHT")
    save(path, tree := {side.LEFT: W})

    assert "keys of this dict" in refusal(path, like=dict[side, Tensor])
    assert list(load(path, like=tree)) == [side.LEFT]


class Config:
    def __init__(self, rate):
        self.rate = rate

    def scale(self, x):
        return self.rate * x

    @functools.cached_property
    def twice(self):
        return 2 * self.rate


class Slotted:
    __slots__ = ("rate",)
    __init__ = Config.__init__


def scaling(rate):
    def scale(x):
        return rate * x

    return scale


@dataclasses.dataclass
class Layer:
    weight: Float[Tensor, "n"]
    extra: Any = TRIPLE


MAKERS = {
    "partial": lambda rate: functools.partial(dsl.multiply, rate),
    "keyword": lambda rate: functools.partial(dsl.leaky_relu, slope=rate),
    "closure": scaling,
    "compiled closure": lambda rate: jax.jit(scaling(rate)),
    "closure of a tensor": lambda rate: scaling(dsl.tensor(rate)),
    "lambda": lambda rate: (lambda x: x + 1) if rate == 1 else (lambda x: x - 1),
    "method": lambda rate: Config(rate).scale,
    "object": Config,
    "slots": Slotted,
    "set": lambda rate: {"a", "b", rate},
    "pattern": lambda rate: re.compile(str(rate)),
    "dict with a function": lambda rate: {"rate": rate, "activation": np.tanh},
    "schedule": lambda rate: optax.cosine_decay_schedule(rate, 10),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_templates_object_stands_in_only_for_an_equal_one(path, make):
    save(path, Layer(W, make(5.0)))
    equal = make(5.0)

    assert load(path, like=Layer(W, equal)).extra is equal
    assert "differs from it" in refusal(path, like=Layer(W, make(1.0)))
    assert "unset: `extra`" in refusal(path, like=Layer)
    assert load(path, like=Layer, static={"extra": equal}).extra is equal


def test_a_saved_default_comes_back_in_place_of_the_templates_namesake(path):
    save(path, Layer(W))

    assert load(path, like=Layer(W, functools.partial(dsl.multiply, 1.0))).extra is TRIPLE


def test_use_does_not_change_a_fingerprint():
    config, compiled, schedule = Config(2.0), dsl.jit(scaling(2.0)), optax.cosine_decay_schedule(1.0, 10)
    config.self = config
    before = fingerprint([config, compiled, schedule])

    assert (config.twice, compiled(W).tolist(), schedule(0)) == (4, [2], 1)
    assert fingerprint([config, compiled, schedule]) == before


def test_a_fingerprint_is_the_same_in_another_process(pytestconfig):
    script = "from tests.io.test_statics import *; print([fingerprint(make(5.0)) for make in MAKERS.values()])"
    options = {"cwd": pytestconfig.rootpath, "env": os.environ | {"PYTHONHASHSEED": "1"}, "text": True}

    printed = subprocess.check_output([sys.executable, "-c", script], **options)

    assert printed.strip() == str([fingerprint(make(5.0)) for make in MAKERS.values()])


def test_a_pytrees_static_data_must_be_the_saved_data(path):
    save(path, {"f": jax.tree_util.Partial(dsl.add, W)})

    assert load(path, like={"f": jax.tree_util.Partial(dsl.add, W * 0)})["f"](W).tolist() == [2]
    assert "`f` has other static data" in refusal(path, like={"f": jax.tree_util.Partial(dsl.subtract, W)})


@dataclasses.dataclass
class State:
    w: Float[Tensor, "n"]
    step: int


@pytest.mark.parametrize("like", [{"w": W, "step": 0}, {"w": W, "step": {"epoch": 0.5}}, State(W, 0)])
def test_a_step_that_was_not_saved_is_not_the_templates(path, like):
    save(path, {"w": W})

    assert "`step` was not saved" in refusal(path, like=like)
    assert contents(load(path, like=like, static={"step": 7})) in [contents({"w": W, "step": 7}), contents(State(W, 7))]


def test_a_step_that_was_saved_as_a_tensor_fills_a_number_in_the_template(path):
    save(path, {"w": W, "step": dsl.tensor(3)})

    assert load(path, like={"w": W, "step": 0})["step"] == 3
    assert "`step` is a tensor in the file" in refusal(path, like={"w": W, "step": None})


@pytest.mark.parametrize("like", [{"w": W, "step": 1}, {"w": W, "step": {"best": 0.5}}, State(W, 1)])
def test_a_count_that_another_programs_file_lacks_is_not_the_templates(tmp_path, like):
    np.savez(tmp_path / "w.npz", w=np.asarray(W))

    assert "`step` was not saved" in refusal(tmp_path / "w.npz", like=like)


def test_a_step_may_be_dropped_on_purpose(path):
    save(path, {"w": W, "step": 100})

    assert load(path, like={"w": W, "step": 0}, rename={"step": None})["step"] == 0


def test_a_field_that_was_added_later_takes_only_its_default(path):
    save(path, State(W, 3))
    later = dataclasses.make_dataclass("Later", [("gain", float, 1.0)], bases=(State,))

    assert load(path, like=later(W, 0)).gain == 1
    assert "`gain` was not saved" in refusal(path, like=later(W, 0, 2.0))


def test_bare_weights_take_a_layers_options_from_the_template(path):
    save(path, {"weight": dsl.ones((3, 1, 2))})

    assert load(path, like=nn.Conv1d.init(KEY, 1, 2, 3, stride=2, bias=False)).stride == 2


def frozen_biases(model):
    labels = jax.tree.map(lambda p: "train" if p.ndim > 1 else "freeze", model)
    return optax.multi_transform({"train": optax.adam(0.1), "freeze": optax.set_to_zero()}, lambda _: labels).init(
        model
    )


@pytest.mark.parametrize(
    "make",
    [
        frozen_biases,
        optax.masked(optax.adam(0.1), lambda model: jax.tree.map(lambda p: p.ndim > 1, model)).init,
        optax.contrib.muon(0.1).init,
        lambda model: optax.adam(0.1).init(equinox.filter(model, lambda p: p.ndim > 1)),
        lambda model: jax.tree.map(lambda p: p.ndim > 1, model),
    ],
    ids=["multi_transform", "masked", "muon", "none", "mask"],
)
@pytest.mark.parametrize(
    "model", [nn.Linear.init(KEY, 3, 2), {"w": dsl.ones((3, 2)), "b": [W]}], ids=["record", "dict"]
)
def test_a_tree_with_masked_leaves_comes_back(path, make, model):
    state = jax.tree.map(lambda x: x + 1 if isinstance(x, jax.Array) else x, make(model))
    save(path, state)

    assert equinox.tree_equal(load(path, like=make(model)), state, typematch=True)


@dsl.record
class Stem:
    first: Annotated[nn.Conv1d, dsl.dims(stride=2, padding="window//2", window="window")]
    second: Annotated[nn.Conv1d, dsl.dims(stride="stride")]
    stride: int = 4


@pytest.fixture
def stem(path):
    save_file({"first.weight": values(7, 1, 2), "second.weight": values(7, 2, 2)}, path)
    return path


def test_an_int_that_the_annotation_fixes_is_taken_from_it(stem):
    loaded = load(stem, like=Stem)

    assert (loaded.first.stride, loaded.first.padding, loaded.second.stride, loaded.stride) == (2, 3, 4, 4)


def test_a_dot_anchors_a_key_to_the_top_level(stem):
    loaded = load(stem, like=Stem, static={".stride": 3})

    assert (loaded.first.stride, loaded.second.stride, loaded.stride) == (2, 3, 3)
    assert "gives `.padding`, which is no static field" in refusal(stem, like=Stem, static={".padding": 3})


def test_the_advised_key_leaves_saved_fields_of_that_name_alone(path):
    save(path, {"inner": State(W, 5)})
    like = {"inner": State, "step": 0}

    assert 'pass `static={".step": ...}`' in refusal(path, like=like)
    assert load(path, like=like, static={".step": 1})["inner"].step == 5


@pytest.mark.parametrize("file", ["version_1_training", "version_2_training"])
def test_a_run_that_an_earlier_release_saved_comes_back_whole(file):
    template = dataclasses.replace(jax.tree.map(lambda x: x * 0, training()), step=0)
    template = dataclasses.replace(template, layers=collections.OrderedDict(reversed(template.layers.items())))

    loaded = load(SAMPLES / "saved" / f"{file}.safetensors", like=template)

    assert equinox.tree_equal(loaded, training(), typematch=True)
    assert (list(loaded.layers), loaded.step) == (["stem", "head"], 12)


def test_a_step_that_another_programs_file_lacks_is_not_taken_from_the_template(tmp_path):
    @dsl.record
    class State:
        w: dsl.Tensor
        step: int
        rate: float

    np.savez(path := tmp_path / "weights.npz", w=np.ones(2, np.float32))
    w = dsl.zeros(2)

    for like in {"w": w, "step": 0}, State(w, 0, 0.1), {"w": w, "progress": {"epoch": 0}}:
        with pytest.raises(dsl.ShapeError, match="1 unset"):
            dsl.io.load(path, like=like)
    state = dsl.io.load(path, like=State(w, 0, 0.1), static={"step": 5})
    assert (state.step, state.rate) == (5, 0.1)
