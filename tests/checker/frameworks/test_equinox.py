from typing import ClassVar

import jax
import jax.numpy as jnp
import pytest
from jaxtyping import Array, Float, Int, PRNGKeyArray

import dsl
from tests.checker.frameworks.support import refuted_at
from tests.checker.support import verdict

eqx = pytest.importorskip("equinox")

Image = Float[Array, "c h w"]


class Residual(eqx.Module):
    conv: eqx.nn.Conv2d
    norm: eqx.nn.BatchNorm

    def __init__(self, c: int, *, key: PRNGKeyArray):
        self.conv = eqx.nn.Conv2d(c, c, 3, padding=1, key=key)
        self.norm = eqx.nn.BatchNorm(c, axis_name="batch", mode="batch")

    def __call__(self, x: Image, state: eqx.nn.State) -> tuple[Image, eqx.nn.State]:
        y, state = self.norm(self.conv(x), state)
        return x + y, state

    def channels_last(self, x: Float[Array, "h w c"], state: eqx.nn.State) -> Float[Array, "h w c"]:
        return self.norm(x, state)[0]


def test_a_state_is_made_from_the_modules_among_the_arguments():
    @eqx.filter_jit
    def batched(state: eqx.nn.State, model: Residual, x: Float[Array, "b c h w"]) -> Float[Array, "b c h w"]:
        return jax.vmap(model, axis_name="batch", in_axes=(0, None), out_axes=(0, None))(x, state)[0]

    report = dsl.check(batched)

    assert report.verdict == "proved"
    assert "model was made with c=c" in report.covers["assumed"]
    assert refuted_at(Residual.channels_last) == "return self.norm(x, state)[0]"


def test_a_bound_method_is_checked_with_its_module():
    model, state = eqx.filter_eval_shape(eqx.nn.make_with_state(Residual), 3, key=jax.random.key(0))

    report = dsl.check(model.__call__, jax.ShapeDtypeStruct((3, 4, 4), "float32"), state)

    assert (report.verdict, report.covers["held"]) == ("proved", ["c == 3"])


def test_a_layer_as_a_parameter_is_tested_and_never_refuted_for_how_it_was_made():
    def embed(table: eqx.nn.Embedding, head: eqx.nn.MLP, ids: Int[Array, "t"]) -> Float[Array, "t o"]:
        return jax.vmap(head)(jax.vmap(table)(ids))

    def value(head: eqx.nn.Linear, x: Float[Array, "d"]) -> Float[Array, ""]:  # for `out_features="scalar"`
        return head(x)

    assert verdict(embed) == "tested"
    assert verdict(value) != "refuted"


class Row(eqx.Module):
    row: Float[Array, "1 d"] = eqx.field(converter=lambda vector: vector[None])
    offset: Float[Array, "k"]

    def __check_init__(self):
        if self.row.shape[1] != self.offset.shape[0]:
            raise ValueError("they must be as long")


class Shifted(Row):
    def __check_init__(self):
        pass

    def total(self) -> Float[Array, "d"]:
        return self.row[0] + self.offset

    def wrong(self) -> Float[Array, "d"]:
        return self.row[:, 0] + self.offset[:1]


def test_every_check_of_init_runs_and_no_converter_runs_twice():
    with pytest.raises(ValueError, match="as long"):
        Shifted(jnp.ones(2), jnp.ones(3))
    assert (verdict(Shifted.total), verdict(Shifted.wrong)) == ("proved", "refuted")


class Kernel(eqx.Module):
    scale: eqx.AbstractVar[Float[Array, "d"]]
    power: eqx.AbstractClassVar[int]

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n d"]:
        return (x * self.scale) ** self.power


class Square(Kernel):
    scale: Float[Array, "d"]
    power: ClassVar[int] = 2


def test_a_class_with_an_abstract_variable_is_abstract():
    report = dsl.check(Kernel.__call__)

    assert report.verdict == "tested"
    assert "Square" in report.reason
