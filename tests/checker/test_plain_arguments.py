"""The arguments of existing JAX code: containers, instances, and what its annotations leave unsaid."""

import abc
import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypedDict

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
from jaxtyping import Array, Float, PRNGKeyArray

import dsl
from tests.checker.support import error_of, verdict

Vector = Float[Array, "n"]
Matrix = Float[Array, "n m"]


def test_a_guessed_int_is_never_blamed_on_the_program():
    def split(x: Float[Array, "n 512"], heads: int) -> Float[Array, "n _ 64"]:
        return x.reshape(len(x), abs(heads), 64)

    report = dsl.check(split)

    assert report.verdict == "skipped"
    assert "`heads`" in report.reason


class Pair(NamedTuple):
    w: Float[Array, "d_out d_in"]
    b: Float[Array, "d_out"]


@dataclasses.dataclass
class Plain:
    w: Float[Array, "d_out d_in"]
    b: Float[Array, "d_out"]


class Module(eqx.Module):
    w: Float[Array, "d_out d_in"]
    b: Float[Array, "d_out"]

    def __init__(self, d_in: int, d_out: int, key: PRNGKeyArray):
        self.w, self.b = jax.random.normal(key, (d_in, d_out)), jnp.zeros(d_out)

    def __call__(self, x: Float[Array, "d_in"]) -> Float[Array, "d_out"]:
        return self.w @ x + self.b


@pytest.mark.parametrize("cls", [Pair, Plain, Module])
def test_containers_are_built_from_their_fields(cls):
    def right(p: cls, x: Float[Array, "d_in"]) -> Float[Array, "d_out"]:
        return p.w @ x + p.b

    def wrong(p: cls, x: Float[Array, "d_in"]) -> Float[Array, "d_out"]:
        return x @ p.w + p.b

    assert (verdict(right), verdict(wrong)) == ("proved", "refuted")


def test_a_typed_dict_names_its_keys():
    class Batch(TypedDict):
        x: Matrix
        y: Vector

    def residual(batch: Batch) -> Vector:
        return batch["x"].sum(0) - batch["y"]

    assert verdict(residual) == "refuted"


def test_an_init_is_held_to_the_fields_annotations():
    assert verdict(Module.__call__) == "proved"
    assert error_of(Module.__init__).message == "Module expects w: Float[d_out d_in], but got f32[d_in d_out]"


class Tied(eqx.Module):
    first: eqx.nn.Linear
    second: eqx.nn.Linear

    def __init__(self, d: int, hidden: int, *, key: PRNGKeyArray):
        self.first, self.second = eqx.nn.Linear(d, hidden, key=key), eqx.nn.Linear(hidden, d, key=key)

    def right(self, x: Float[Array, "d"]) -> Float[Array, "d"]:
        return self.second(self.first(x))

    def wrong(self, x: Float[Array, "d"]) -> Float[Array, "d"]:
        return self.first(self.second(x))

    def renamed(self, x: Float[Array, "features"]) -> Float[Array, "features"]:
        return self.second(self.first(x))


class Bare:
    def __init__(self, d_in: int, d_out: int):
        self.w = jnp.zeros((d_in, d_out))

    def right(self, xs: Float[Array, "batch d_in"]) -> Float[Array, "batch d_out"]:
        return xs @ self.w

    def wrong(self, xs: Float[Array, "batch d_in"]) -> Float[Array, "batch d_out"]:
        return xs @ self.w.T

    def renamed(self, xs: Float[Array, "batch a"]) -> Float[Array, "batch b"]:
        return xs @ self.w


@pytest.mark.parametrize("cls", [Tied, Bare])
def test_without_annotated_fields_an_instance_comes_from_tracing_init(cls):
    assert verdict(cls.right) in ("proved", "tested")
    assert verdict(cls.wrong) == "refuted"
    assert verdict(cls.renamed) == "tested"


def test_a_warning_leaves_the_verdict_and_can_be_silenced():
    def loss(x: Float[Array, "n 1"], y: Vector) -> Float[Array, ""]:
        return jnp.mean((x - y) ** 2)

    def silenced(x: Float[Array, "n 1"], y: Vector) -> Float[Array, ""]:
        return jnp.mean((x - y) ** 2)  # dsl: ignore[outer-product]

    report = dsl.check(loss)

    assert (report.verdict, [(d.severity, d.code) for d in report.diagnostics]) == (
        "proved",
        [("warning", "outer-product")],
    )
    assert dsl.check(silenced).diagnostics == []


def test_unnamed_axes_in_existing_code_are_no_promise():
    def added(x: Float[Array, "..."], y: Float[Array, "..."]) -> Float[Array, "..."]:
        return x + y

    def last(x: Float[Array, "..."]) -> Float[Array, "..."]:
        return x[..., -1]

    def bare(x: Array, w: Array) -> Array:
        return jnp.einsum("bhd,bhe->de", x, w)

    def centred(x: Float[Array, "... d"]) -> Float[Array, "... d"]:
        return x - x.mean(-1)

    assert [verdict(f) for f in (added, last, bare)] == ["tested"] * 3
    assert verdict(centred) == "refuted"


def test_a_function_parameter_with_a_typed_result_gets_a_stand_in():
    def stepped(f: Callable[[Vector], Vector], x: Vector) -> Vector:
        return x + f(x)

    assert verdict(stepped) == "proved"


class Kernel(eqx.Module):
    @abc.abstractmethod
    def __call__(self, x, y): ...

    def gram(self, xs: Matrix) -> Float[Array, "n n"]:
        return jax.vmap(lambda x: jax.vmap(lambda y: self(x, y))(xs))(xs)


class Dot(Kernel):
    def __call__(self, x, y):
        return x @ y


def test_a_concrete_class_stands_in_for_an_abstract_one():
    report = dsl.check(Kernel.gram)

    assert (report.verdict, "taken for a Dot" in report.reason) == ("tested", True)


def test_the_keys_of_a_dict_and_the_values_of_a_string_are_read_from_the_code():
    def affine(p: dict[str, Vector], x: Vector) -> Vector:
        return x * p["w"] + p["b"]

    def wrong(p: dict[str, Vector], x: Matrix) -> Matrix:
        return x * p["w"]

    def reduce(x: Vector, how: str) -> Float[Array, ""]:
        return x.sum() if how == "sum" else x.mean()

    assert [verdict(f) for f in (affine, wrong, reduce)] == ["tested", "refuted", "tested"]


class Untyped(eqx.Module):
    layer: eqx.nn.Linear

    def __init__(self, d_in, d_out, key):
        self.layer = eqx.nn.Linear(d_in, d_out, key=key)

    def right(self, xs: Float[Array, "batch d_in"]) -> Float[Array, "batch d_out"]:
        return jax.vmap(self.layer)(xs)

    def wrong(self, x: Float[Array, "d_in"]) -> Float[Array, "d_out"]:
        return self.layer(x) + x


def test_an_init_with_no_annotations_is_given_sizes_and_a_key():
    assert (verdict(Untyped.right), verdict(Untyped.wrong)) == ("tested", "refuted")


def test_python_errors_about_shapes_are_faults():
    def ambiguous(x: Float[Array, "n 2"]) -> Float[Array, "n 2"]:
        return x if x[0] > 0 else -x

    def halved(x: Vector) -> Float[Array, "_ 2"]:
        return x.reshape(x.shape[0] / 2, 2)

    assert (verdict(ambiguous), verdict(halved)) == ("refuted", "refuted")


def test_an_assertion_that_divides_by_an_int_makes_it_a_size():
    def patches(x: Float[Array, "h w"], p: int) -> Float[Array, "_ _ _ _"]:
        assert x.shape[0] % p == 0
        return x.reshape(x.shape[0] // p, p, x.shape[1] // p, p)

    sizes = error_of(patches).counterexample

    assert sizes["w"] % sizes["p"] != 0


def test_a_fault_at_every_value_of_a_plain_int_is_refuted():
    def smooth(x: Vector, window: int) -> Vector:
        return (x[window:] - x[:-window]) / window

    assert verdict(smooth) == "refuted"


def test_an_argument_named_like_inits_is_not_excused():
    class Layer(eqx.Module):
        inner: eqx.nn.Linear

        def __init__(self, d_in: int, d_out: int, key: PRNGKeyArray):
            self.inner = eqx.nn.Linear(d_in, d_out, key=key)

        def __call__(self, xs: Float[Array, "batch d_in"]) -> Float[Array, "batch d_out"]:
            return self.inner(xs)

    assert verdict(Layer.__call__) == "refuted"


class Head(NamedTuple):
    scale: Float[Array, "d_out"]


class Model(NamedTuple):
    body: Pair
    head: Head


def test_namesakes_in_different_classes_are_taken_for_one_dimension():
    def right(model: Model) -> Float[Array, "_"]:
        return model.body.b * model.head.scale

    def wrong(model: Model) -> Float[Array, "_"]:
        return model.body.w[0] * model.head.scale

    def twins(first: Pair, second: Pair) -> Float[Array, "_"]:
        return first.b + second.b

    assert [verdict(f) for f in (right, wrong, twins)] == ["tested", "refuted", "refuted"]
