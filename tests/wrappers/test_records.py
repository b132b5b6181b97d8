import copy
import dataclasses
import pickle
from typing import Annotated, Generic, Literal, Self, TypeVar

import equinox as eqx
import jax
import numpy as np
import optax
import pytest
from jaxtyping import Float, Shaped

import dsl
from dsl import Tensor
from typeclasses import Floating

T = TypeVar("T", bound=Floating)


@dsl.record
class Linear:
    weight: Float[Tensor, "d_in d_out"]
    bias: Float[Tensor, "d_out"]
    activation: Literal["none", "relu"] = "none"

    @dsl.typed
    def __call__(self, x: Float[Tensor, "*batch d_in"]) -> Float[Tensor, "*batch d_out"]:
        y = x @ self.weight + self.bias
        return dsl.relu(y) if self.activation == "relu" else y

    @classmethod
    @dsl.typed
    def ones(cls, d_in: int, d_out: int) -> Self:
        return cls(dsl.ones((d_in, d_out)), dsl.ones(d_out))


@dsl.record(where="d % heads == 0")
class Block:
    up: Annotated[Linear, dsl.dims(d_in="d", d_out="4*d")]
    down: Annotated[Linear, dsl.dims(d_in="4*d", d_out="d")]
    heads: int

    @dsl.typed
    def __call__(self, x: Float[Tensor, "n d"]) -> Float[Tensor, "n heads d//heads"]:
        return self.down(self.up(x)).reshape(x.shape[0], self.heads, -1)


def block(d=4, heads=2):
    return Block(Linear.ones(d, 4 * d), Linear.ones(4 * d, d), heads)


def verdict(function):
    return dsl.check(function).verdict


def test_a_record_is_a_frozen_dataclass_compared_by_identity():
    layer = Linear.ones(2, 3)

    assert [field.name for field in dataclasses.fields(layer)] == ["weight", "bias", "activation"]
    assert layer != dataclasses.replace(layer)
    assert len({layer, layer}) == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        layer.bias = dsl.ones(3)


def test_only_tensors_are_leaves_and_rebuilding_does_not_validate():
    leaves, structure = jax.tree.flatten(block())

    rebuilt = structure.unflatten(["placeholder"] * 4)

    assert [leaf.shape for leaf in leaves] == [(4, 16), (16,), (16, 4), (4,)]
    assert (rebuilt.heads, rebuilt.up.activation, rebuilt.up.bias.array) == (2, "none", "placeholder")


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), jax.jit(lambda x: x)])
def test_a_record_can_be_copied(clone):
    assert clone(block())(dsl.ones((1, 4))).equals(block()(dsl.ones((1, 4))))


def test_a_record_trains_with_optax_and_equinox():
    layer, optimizer = Linear.ones(2, 1), optax.sgd(0.5)
    gradient = eqx.filter_grad(lambda layer: layer(dsl.tensor([1.0, 2.0])).sum().array)(layer)

    updates, _ = optimizer.update(gradient, optimizer.init(layer))

    np.testing.assert_array_equal(optax.apply_updates(layer, updates).weight, [[0.5], [0]])


def test_inconsistent_fields_are_both_named():
    with pytest.raises(dsl.ShapeError, match=r"(?s)expects bias: Float\[d_out\].*from weight: f32\[2 3\]"):
        Linear(dsl.ones((2, 3)), dsl.ones(2))
    with pytest.raises(dsl.ShapeError, match=r"(?s)down\.weight.*up\.weight"):
        Block(Linear.ones(4, 16), Linear.ones(16, 6), 2)
    with pytest.raises(dsl.ShapeError, match="requires `d%heads == 0`"):
        block(heads=3)


def test_a_tensor_in_a_static_field_is_refused():
    with pytest.raises(dsl.DTypeError, match="`activation` of Linear is static"):
        Linear(dsl.ones((2, 3)), dsl.ones(3), dsl.ones(()))


def test_methods_share_the_fields_names_and_assume_the_invariants():
    assert [verdict(f) for f in (Linear.__call__, Linear.ones, Block.__call__, block())] == ["proved"] * 4
    with pytest.raises(dsl.ShapeError, match=r"`d_in` is 2, from weight"):
        Linear.ones(2, 3)(dsl.ones(3))


def test_a_records_dimension_is_private_unless_the_scope_names_it():
    @dsl.typed
    def sizes(first: Linear, second: Linear, more: list[Linear]) -> Float[Tensor, ""]:
        return first.bias.sum() + second.bias.sum() + more[0].bias.sum()

    def chained(first: Linear, second: Linear) -> Float[Tensor, "_"]:
        return second(first.bias)

    def linked(first: Linear, second: Linear, x: Float[Tensor, "d_in"]) -> Float[Tensor, "d_out"]:
        return first(x) + second(x)

    assert sizes(Linear.ones(1, 2), Linear.ones(3, 4), [Linear.ones(5, 6), Linear.ones(7, 8)]).item() == 12
    assert {"first.d_out", "second.d_in"} <= dsl.check(chained).diagnostics[0].counterexample.keys()
    assert verdict(linked) == "proved"


def test_dims_unlinks_a_dimension():
    @dsl.typed
    def both(x: Float[Tensor, "d_in"], first: Linear, second: Annotated[Linear, dsl.dims(d_in="_")]) -> Tensor:
        return first(x).sum() + second.bias.sum()

    assert both(dsl.ones(2), Linear.ones(2, 1), Linear.ones(5, 1)).item() == 4


def test_dims_puts_an_axis_in_front_of_every_field():
    @dsl.typed
    def run(
        stack: Annotated[Linear, dsl.dims("layers", d_in="d", d_out="d")], x: Float[Tensor, "d"]
    ) -> Float[Tensor, "d"]:
        return jax.lax.scan(lambda x, layer: (layer(x), None), x, stack)[0]

    stack = jax.vmap(lambda _: Linear.ones(2, 2))(np.arange(3))

    assert verdict(run) == "proved"
    assert run(stack, dsl.zeros(2)).tolist() == [7, 7]
    with pytest.raises(dsl.ShapeError, match=r"Float\[layers d d\]"):
        run(Linear.ones(2, 2), dsl.zeros(2))


def test_a_misspelt_dimension_in_dims_is_refused():
    with pytest.raises(dsl.TensorTypeError, match="its dimensions are d_in, d_out"):

        @dsl.record
        class Wrong:
            layer: Annotated[Linear, dsl.dims(din="d")]


def test_a_list_of_records_is_checked_at_the_lengths_that_the_report_lists():
    @dsl.record
    class Stack:
        layers: list[Annotated[Linear, dsl.dims(d_in="d", d_out="d")]]

        def __call__(self, x: Float[Tensor, "d"]) -> Float[Tensor, "d"]:
            for layer in self.layers:
                x = layer(x)
            return x

    report = dsl.check(Stack.__call__)

    assert (report.verdict, sorted(report.covers["length of every list"])) == ("proved", ["1", "2", "3"])
    with pytest.raises(dsl.ShapeError, match=r"layers\[1\]\.weight"):
        Stack([Linear.ones(2, 2), Linear.ones(2, 3)])


def test_a_generic_record_has_one_dtype():
    @dsl.record
    class Pair(Generic[T]):
        first: Shaped[Tensor[T], "n"]
        second: Shaped[Tensor[T], "n"]

        def total(self) -> Shaped[Tensor[T], "n"]:
            return self.first + self.second

    assert len(dsl.check(Pair.total).covers["T"]) == 4
    with pytest.raises(dsl.DTypeError, match="from first"):
        Pair(dsl.ones(2), dsl.ones(2, dsl.bf16))


def test_a_subclass_adds_fields():
    @dsl.record
    class Scaled(Linear):
        scale: Float[Tensor, "d_out"] | None = None

    layer = jax.tree.map(lambda x: x * 2, Scaled(dsl.ones((2, 3)), dsl.ones(3), scale=dsl.ones(3)))

    assert (type(layer), layer.scale.tolist()) == (Scaled, [2, 2, 2])
    with pytest.raises(dsl.ShapeError, match="scale"):
        Scaled(dsl.ones((2, 3)), dsl.ones(3), scale=dsl.ones(2))


def test_a_constructor_that_builds_inconsistent_fields_is_refuted():
    @dsl.typed(where="d_in >= 1, d_out >= 1")
    def transposed(d_in: int, d_out: int) -> Linear:
        return Linear(dsl.ones((d_out, d_in)), dsl.ones(d_out))

    @dsl.typed(where="d_in >= 1, d_out >= 1")
    def swapped(d_in: int, d_out: int) -> Linear:
        return Linear.ones(d_out, d_in)

    assert (verdict(transposed), verdict(swapped)) == ("refuted", "refuted")


@dsl.record
class Shift:
    by: Float[Tensor, "d"] | None = None
    name: str = "unused"


@dsl.record
class Shifts:
    first: Annotated[Shift, dsl.dims(d="d")]
    second: Shift

    def careless(self, x: Float[Tensor, "d"]) -> Float[Tensor, "d"]:
        return x if self.first.by is None else x + self.second.by

    def careful(self, x: Float[Tensor, "d"]) -> Float[Tensor, "d"]:
        return x if self.second.by is None else x + self.second.by


def test_the_options_of_like_fields_vary_apart_and_an_unused_field_is_no_obstacle():
    assert (verdict(Shifts.careless), verdict(Shifts.careful)) == ("refuted", "proved")


@dsl.record
class Options:
    rate: float
    widths: list[int]


@dsl.record
class Tuned:
    weight: Float[Tensor, "d"]
    options: Options


@dsl.record
class WeightedOptions(Options):
    weight: Float[Tensor, "d"]


def test_a_record_of_settings_is_compared_by_value():
    assert len({Options(0.5, [1]), Options(0.5, [1]), Options(0.5, [2]), Options(1, [1]), Options(1.0, [1])}) == 4
    assert WeightedOptions(0.5, [1], weight := dsl.ones(2)) != WeightedOptions(0.5, [1], weight)


@pytest.mark.filterwarnings("error")
def test_a_model_with_a_record_of_settings_fits_the_state_of_its_copy(tmp_path):
    model, optimizer = Tuned(dsl.ones(2), Options(0.5, [1])), optax.sgd(1.0, momentum=0.5)
    dsl.io.save(tmp_path / "model.safetensors", model)
    loaded = dsl.io.load(tmp_path / "model.safetensors", Tuned)

    @dsl.jit
    def update(model: Tuned, state) -> Float[Tensor, "d"]:
        return optimizer.update(model, state)[0].weight

    assert update(loaded, optimizer.init(model)).tolist() == [-1, -1]
