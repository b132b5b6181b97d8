"""Lists and variadic axes that differ from each other."""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
import pytest
from jaxtyping import Array, Float

import dsl
from dsl import Tensor
from dsl._checker.trace import sized_ints
from tests.checker.support import error_of, verdict

Vector = Float[Tensor, "n"]
Vectors = list[Vector]
Rows = Float[Tensor, "_ n"]


@dsl.record
class Model:
    encoder: Vectors
    decoder: Vectors


def test_a_shape_error_at_unequal_lengths_is_refuted():
    def add(xs: Vectors, ys: Vectors) -> Rows:
        return dsl.stack(xs) + dsl.stack(ys)

    error = error_of(add)

    assert (error.counterexample["len(xs)"], error.counterexample["len(ys)"]) == (3, 2)
    assert "len(xs)=3, len(ys)=2" in error.notes[0]
    assert any("strict=True" in note for note in error.notes)


def test_plain_jax_is_refuted_at_unequal_lengths_too():
    def add(xs: list[Float[Array, "n"]], *ys: Float[Array, "n"]) -> Float[Array, "_ n"]:
        return jnp.stack(xs) + jnp.stack(ys)

    assert verdict(add) == "refuted"


def test_the_rows_of_a_nested_list_may_differ_in_length():
    def grid(rows: list[Vectors]) -> Float[Tensor, "_ _ n"]:
        return dsl.stack([dsl.stack(row) for row in rows])

    assert "len(rows[0])" in error_of(grid).counterexample


def test_two_lists_are_tried_at_every_pair_of_lengths():
    def add(xs: Vectors, ys: Vectors) -> Rows:
        return dsl.stack(xs) if len(xs) - len(ys) < 2 else xs[0]

    assert "len(xs)=3, len(ys)=1" in error_of(add).notes[0]


def test_unequal_lengths_are_tried_under_each_option():
    def add(xs: Vectors, ys: Vectors, first: bool = False, second: bool = False) -> Rows:
        return dsl.stack(xs) + dsl.stack(ys) if first and second else dsl.stack(xs)

    assert verdict(add) == "refuted"


def test_lists_that_need_not_match_are_proved_with_nothing_assumed():
    def join(xs: Vectors, ys: Vectors) -> Rows:
        return dsl.stack(xs + ys)

    report = dsl.check(join)

    assert (report.verdict, report.covers["len(ys) alone"]) == ("proved", ["1", "3"])
    assert "assumed" not in report.covers


def by_zip(xs, ys):
    return [x + y for x, y in zip(xs, ys, strict=True)]


def by_tree_map(xs, ys):
    return jax.tree.map(jnp.add, xs, ys)


def by_assertion(xs, ys):
    assert len(xs) == len(ys)
    return xs


def by_raise(xs, ys):
    if len(xs) != len(ys):
        raise dsl.ShapeError("the lengths differ")
    return xs


def by_counts(xs, ys):
    left, right = len(xs), len(ys)
    assert left == right
    return xs


def by_cond(xs, ys):
    return dsl.cond(xs[0][0] > 0, lambda: xs, lambda: ys)


def by_jax_cond(xs, ys):
    return jax.lax.cond(xs[0].array[0] > 0, lambda: xs, lambda: ys)


def by_jvp(xs, ys):
    return jax.jvp(lambda xs: xs, (xs,), (ys,))[1]


def by_vjp(xs, ys):
    return jax.vjp(lambda xs: xs, xs)[1](ys)[0]


def by_shapes(xs, ys):
    assert dsl.stack(xs).shape == dsl.stack(ys).shape
    return xs


OWN = [by_zip, by_tree_map, by_assertion, by_raise, by_counts, by_cond, by_jax_cond, by_jvp, by_vjp, by_shapes]


@pytest.mark.parametrize("pair", [*OWN, optax.apply_updates, eqx.apply_updates])
def test_a_stated_pairing_is_a_precondition_that_the_report_shows(pair):
    def add(xs: Vectors, ys: Vectors) -> Rows:
        return dsl.stack(pair(xs, ys)) + dsl.stack(ys)

    report = dsl.check(add)

    assert (report.verdict, report.covers.get("assumed")) == ("proved", ["len(xs) == len(ys)"]), report


def test_a_check_that_lets_some_lengths_differ_is_shown_by_its_line():
    def add(xs: Vectors, ys: Vectors) -> Rows:
        assert len(xs) <= len(ys)
        return dsl.stack(xs) + dsl.stack(ys[: len(xs)])

    report = dsl.check(add)

    assert (report.verdict, report.covers["len(xs) alone"]) == ("proved", ["1"])
    assert report.covers["assumed"] == [f"the check at test_uneven.py:{report.line + 1}"]


def test_a_strict_zip_does_not_excuse_a_third_list():
    def add(xs: Vectors, ys: Vectors, zs: Vectors) -> Rows:
        return dsl.stack(by_zip(xs, ys)) + dsl.stack(zs)

    assert verdict(add) == "refuted"


def test_two_pairs_of_lists_may_differ_from_each_other():
    def add(a: Vectors, b: Vectors, c: Vectors, d: Vectors) -> Rows:
        first = by_zip(a, b)
        second = by_zip(c, d)
        return dsl.stack(first) + dsl.stack(second)

    assert verdict(add) == "refuted"


def test_a_model_and_its_gradient_are_paired_field_by_field():
    def step(model: Model, gradient: Model, x: Vector) -> Model:
        return by_tree_map(model, gradient)

    def wrong(model: Model, gradient: Model, x: Vector) -> Rows:
        model = by_tree_map(model, gradient)
        return dsl.stack(model.encoder) + dsl.stack(model.decoder)

    report = dsl.check(step)

    assert report.verdict == "proved"
    assert report.covers["assumed"] == [f"len(model.{f}) == len(gradient.{f})" for f in ("encoder", "decoder")]
    assert verdict(wrong) == "refuted"


def test_a_record_may_state_the_pairing_when_it_is_made():
    @dsl.record
    class Layers:
        weights: Vectors
        biases: Vectors

        def __post_init__(self):
            assert len(self.weights) == len(self.biases)

        def total(self) -> Rows:
            return dsl.stack(self.weights) + dsl.stack(self.biases)

    report = dsl.check(Layers.total)

    assert (report.verdict, len(report.covers["assumed"])) == ("proved", 1)


def test_lists_that_an_init_makes_are_not_refuted_for_differing():
    class Layers(eqx.Module):
        weights: list[Float[Array, "n"]]
        biases: list[Float[Array, "n"]]

        def __init__(self, n: int):
            self.weights = self.biases = [jnp.ones(n)] * 4

        def total(self) -> Float[Array, "_ n"]:
            return jnp.stack(self.weights) + jnp.stack(self.biases)

    assert verdict(Layers.total) == "tested"


def test_pairing_by_index_is_tested_and_the_reason_gives_the_repair():
    def add(xs: Vectors, ys: Vectors) -> Vectors:
        return [x + ys[index] for index, x in enumerate(xs)]

    report = dsl.check(add)

    assert report.verdict == "tested"
    assert "len(xs)=3, len(ys)=2" in report.reason
    assert "strict=True" in report.reason


def test_each_unnamed_variadic_has_its_own_rank():
    def wrong(x: Float[Tensor, "... d"], y: Float[Tensor, "... d"]) -> Float[Tensor, "..."]:
        return x.sum(y.ndim - 1)

    def right(x: Float[Tensor, "... d"], y: Float[Tensor, "... d"]) -> Float[Tensor, ""]:
        return x.sum() + y.sum()

    def stated(x: Float[Tensor, "... d"], y: Float[Tensor, "... d"]) -> Float[Tensor, "..."]:
        assert x.ndim == y.ndim
        return x.sum(y.ndim - 1)

    assert "rank of ... in x=0, rank of ... in y=1" in error_of(wrong).notes[0]
    assert verdict(right) == "proved"
    assert dsl.check(stated).covers["assumed"] == ["rank of ... in x == rank of ... in y"]


def test_unnamed_ranks_that_must_agree_in_plain_jax_are_tested():
    def total(x: Float[Array, "... d"], y: Float[Array, "... d"]) -> Float[Array, "..."]:
        return x.sum(y.ndim - 1)

    assert verdict(total) == "tested"


def test_broadcast_axes_may_be_missing_in_front():
    def wrong(x: Float[Array, "*b d"], y: Float[Array, "*#b d"]) -> Float[Array, "*b"]:
        return x.sum(y.ndim - 1)

    def right(x: Float[Array, "*#b"], y: Float[Array, "*#b"]) -> Float[Array, "*b"]:
        return x + y

    report = dsl.check(right)

    assert error_of(wrong).counterexample["rank of #*b in y"] == 0
    assert (report.verdict, report.diagnostics) == ("proved", [])


def test_broadcast_axes_stretch_one_at_a_time():
    def add(x: Float[Array, "*b"], y: Float[Array, "*#b"]) -> Float[Array, "_"]:
        return x.ravel() + (y.ravel() if y.ndim == x.ndim else 0)

    assert "axis of size 1 in #*b of y" in error_of(add).counterexample


def test_extra_cases_are_linear_in_the_lists_and_none_for_one(monkeypatch):
    def one(a: Vectors, x: Float[Tensor, "*#b"]) -> Vector:
        return a[0]

    def four(a: Vectors, b: Vectors, c: Vectors, d: Vectors) -> Vector:
        return a[0]

    uneven, explore = [], sized_ints.explore
    monkeypatch.setattr(sized_ints, "explore", lambda s, case: uneven.extend(case.choices.apart) or explore(s, case))

    assert (verdict(one), len(uneven)) == ("proved", 0)
    assert (verdict(four), len(uneven)) == ("proved", 8)


def test_a_missing_shape_does_not_hide_a_later_guess():
    def scale(x: Tensor, mode: str) -> Tensor:
        return x if mode == "same" else x * 2

    assert "`mode`" in dsl.check(scale).reason
