"""Annotations as libraries write them. Each fault is one that a wrong reading would miss or make up."""

import dataclasses
import importlib
import sys
import textwrap
import warnings
from collections.abc import Generator, Iterable, Iterator
from typing import Annotated, Any, Generic, Literal, Self, TypedDict, TypeVar, no_type_check, overload

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
import pytest
from jaxtyping import Array, Float, Int, PyTree, Shaped

import dsl
from dsl import Tensor
from tests.checker.support import error_of, verdict
from typeclasses import Floating

T = TypeVar("T", bound=Floating)
WIDTH = 10
FUTURE = "from __future__ import annotations\nimport typing\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Import the first of some modules, given as keywords."""
    monkeypatch.syspath_prepend(tmp_path)

    def run(**sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(FUTURE + textwrap.dedent(source))
        importlib.invalidate_caches()
        return importlib.import_module(next(iter(sources)))

    yield run
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


def test_a_circular_import_under_type_checking_runs_only_once_it_is_needed(load):
    module = load(
        scoring="""
            import dsl
            if typing.TYPE_CHECKING:
                import not_installed
                from jaxtyping import Array, Float
                from tables import Table
                Scores = Float[Array, "n"]

            @dsl.typed
            def score(table: Table, x: Float[Array, "d"]) -> Scores:
                return (table.rows * x).sum(0)
        """,
        tables="""
            from jaxtyping import Array, Float
            from scoring import score

            class Table(typing.NamedTuple):
                rows: Float[Array, "n d"]
        """,
    )

    assert "tables" not in sys.modules
    assert error_of(module.score).code == "result-shape"
    assert not hasattr(module, "Table")


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the syntax is newer")
def test_lazy_aliases_and_bounds_see_the_names_under_type_checking(load):
    module = load(
        lazy="""
            if typing.TYPE_CHECKING:
                from jaxtyping import Array, Float

            type Rows = Float[Array, "n"]

            def sums[M: Float[Array, "n d"]](x: M) -> Rows:
                return x.sum(0)
        """
    )

    assert error_of(module.sums).code == "result-shape"
    assert not hasattr(module, "Float")


def test_an_annotation_that_cannot_be_evaluated_gets_the_repair_for_its_cause(load):
    module = load(
        unreadable="""
            from jaxtyping import Array, Float
            if typing.TYPE_CHECKING:
                from not_installed import Matrix

            def missing(x: Float[Matrix, "n"]): ...
            def malformed(x: Float[Array, "*a *b"]): ...
        """
    )

    assert "install" in dsl.check(module.missing).reason
    assert dsl.check(module.malformed).reason.endswith("correct the annotation")


def test_a_bound_and_an_alias_are_read_where_they_were_written(load):
    module = load(
        pooling="""
            from bounds import Rows

            class Pool:
                Same = list[Rows]

                def flip(self, x: Rows) -> Same:
                    return [x.T]
        """,
        bounds="""
            from jaxtyping import Array, Float
            Rows = typing.TypeVar("Rows", bound='Float[Array, "n d"]')
        """,
    )

    assert error_of(module.Pool.flip).code == "result-shape"


@dataclasses.dataclass
class Cloud:
    points: Float[Array, "n 3"]

    def joined(self, other: Self | None) -> Self:
        return self if other is None else Cloud(jnp.concatenate([self.points, other.points]))

    def flipped(self) -> tuple[Self, int]:
        return Cloud(self.points.T), 0


def test_self_is_the_class_at_any_sizes():
    assert [verdict(Cloud.joined), verdict(Cloud.flipped)] == ["proved", "refuted"]


def test_annotated_attributes_of_a_plain_class_are_its_fields():
    class Table:
        rows: Float[Array, "n d"]

        def __init__(self, rows):
            self.rows = rows

        def mean(self) -> Float[Array, "d"]:
            return self.rows.mean(0)

        def wrong_mean(self) -> Float[Array, "d"]:
            return self.rows.mean(1)

    assert [verdict(Table.mean), verdict(Table.wrong_mean)] == ["proved", "refuted"]


def test_a_numpy_argument_is_tried_with_data_that_is_no_counterexample():
    def clear(x: Float[np.ndarray, "n d"]) -> Float[Array, "n d"]:
        x[0] = 0
        return jnp.asarray(x)

    def invert(x: Float[np.ndarray, "n n"]) -> Float[np.ndarray, "n n"]:
        return np.linalg.inv(x)

    def lengths(x: Float[Any, "n 3"], y: Float[np.ndarray, "n"]) -> Float[Array, "n"]:
        return jnp.asarray(x).sum(0) + y

    assert [verdict(clear), verdict(invert), verdict(lengths)] == ["tested", "skipped", "refuted"]


def test_a_dtype_argument_is_one_that_the_result_can_have():
    def count(x: Float[Array, "n d"], dtype: jax.typing.DTypeLike | None) -> Int[Array, "n"]:
        return (x > 0).sum(1, dtype=dtype)

    def convert(x: Float[Array, "n d"], dtype: npt.DTypeLike = jnp.bfloat16) -> Shaped[Array, "n"]:
        return x.astype(dtype).sum(0)

    assert [verdict(count), verdict(convert)] == ["proved", "refuted"]


def test_braces_take_an_item_a_constant_or_any_python():
    def pad(x: Float[Array, "{shape[0]} {WIDTH}"], shape: tuple[int, int]) -> Float[Array, "{shape[0]} {WIDTH}+1"]:
        return jnp.pad(x, ((0, 0), (0, 1)))[:, :11]

    def diagonal(x: Float[Array, "n"], k: int) -> Float[Array, "n+abs({k}) _"]:
        return jnp.diag(x, k)

    def half(x: Float[Array, "n"]) -> Float[Array, "int(n*0.5)"]:
        return x[::2]

    assert verdict(pad) == "proved"
    assert verdict(diagonal) in ("proved", "tested")
    assert error_of(half).counterexample["n"] % 2 == 1


def test_a_pytree_with_a_named_structure_says_where_that_came_from():
    @dsl.typed(prove=False)
    def add(a: PyTree[Float[Array, "?n"], "T"], b: PyTree[Float[Array, "?n"], "T"]):
        return a

    with pytest.raises(dsl.TensorTypeError, match=r"`T` is \[\*, \*\], from a"):
        add([jnp.ones(2), jnp.ones(3)], (jnp.ones(2),))


@overload
def total(x: Float[Array, "n d"], axis: Literal[0]) -> Float[Array, "d"]: ...
@overload
def total(x: Float[Array, "n d"], axis: Literal[0, 1] = ...) -> Float[Array, "n"]: ...
@dsl.typed
def total(x, axis=1):
    return x.sum(axis)


def test_each_overload_is_proved_for_the_calls_that_no_earlier_one_takes():
    assert verdict(total) == "proved"
    assert [total(jnp.ones((2, 3)), 0).shape, total(jnp.ones((2, 3))).shape] == [(3,), (2,)]
    with pytest.raises(dsl.ShapeError, match="3 axes"):
        total(jnp.ones((2, 3, 4)))


@pytest.mark.parametrize("order", [(dsl.typed, no_type_check), (no_type_check, dsl.jit), (dsl.jit, no_type_check)])
def test_no_type_check_turns_off_every_check(order):
    def tail(x: Float[Array, "n"]) -> Float[Array, "n"]:
        return x[1:]

    function = order[1](order[0](tail))

    assert function(jnp.ones(3)).shape == (2,)
    assert verdict(function) == "skipped"


def test_a_typed_generator_checks_each_item_and_relays_the_rest():
    @dsl.typed
    def rows(x: Float[Tensor, "n d"]) -> Generator[Float[Tensor, "d"], int, str]:
        try:
            axis = yield x[0]
        except KeyError:
            return "stopped"
        yield x.sum(axis)

    good, bad, stopped = (rows(dsl.ones((2, 3))) for _ in range(3))

    assert [next(each).shape for each in (good, bad, stopped)] == [(3,)] * 3
    assert good.send(0).shape == (3,)
    with pytest.raises(dsl.ShapeError, match=r"rows yields f32\[2\]"):
        bad.send(1)
    with pytest.raises(StopIteration, match="stopped"):
        stopped.throw(KeyError())


def test_a_generator_is_proved_only_if_it_ends():
    def ends(x: Float[Array, "n d"]) -> Iterator[Float[Array, "d"]]:
        yield from (x[0], x[-1])

    def endless(x: Float[Array, "n d"]) -> Iterator[Float[Array, "n d"]]:
        while True:
            yield x

    def wrong(x: Float[Array, "n d"]) -> Iterator[Float[Array, "d"]]:
        yield x[0]
        yield x[:, 0]

    assert [verdict(ends), verdict(endless), verdict(wrong)] == ["proved", "tested", "refuted"]
    assert error_of(wrong).line == wrong.__code__.co_firstlineno + 2


def test_an_iterator_among_the_arguments_gives_no_warning():
    @dsl.typed
    def first(xs: Iterable[Float[Array, "n"]], more: Any) -> Iterator[Float[Array, "n"]]:
        return iter(xs)

    with warnings.catch_warnings(action="error"):
        assert len(list(first([jnp.ones(2)], 1))) == 1
        assert len(list(first({"a": jnp.ones(2)}.values(), [iter(())]))) == 1


def test_a_wrong_annotation_in_a_body_is_a_warning_that_leaves_the_verdict():
    def total(x: Float[Array, "n d"]) -> Float[Array, ""]:
        def norm(row: Float[Array, "k"]) -> Float[Array, "k"]:
            return jnp.linalg.norm(row * x[0])

        rows: Float[Array, "n"] = x.sum(0)
        return rows.sum() + jax.vmap(norm)(x).sum()

    report = dsl.check(total)

    assert report.verdict == "proved"
    assert [(d.code, d.line - report.line, d.message) for d in report.diagnostics] == [
        ("local-annotation", 1, "`norm(...)` is f32[], but is annotated Float[k]"),
        ("local-annotation", 4, "`rows` is f32[d], but is annotated Float[n]"),
    ]


def test_right_annotations_in_a_body_give_no_warning():
    def grow(x: Float[Array, "*batch d"], y: Float[Array, "_"]) -> Float[Array, "*batch _"]:
        last: Float[Array, "d"] = None
        same: Float[Array, "d"] = y  # only the checker's choice of `_` sets them apart
        for _ in range(2):
            x: Float[Array, "*batch wide"] = jnp.concatenate(
                [x, x],
                -1,
            )
            last: Float[Array, "*batch wide"] = x
        return last + same.sum()

    assert dsl.check(grow).diagnostics == []


@dsl.record
class Scale(Generic[T]):
    weight: Shaped[Tensor[T], "d"]

    def __call__(self, x: Shaped[Tensor[T], "d"]) -> Shaped[Tensor[T], "d"]:
        return x * self.weight


@dsl.record
class HalfScale(Scale[dsl.bf16]):
    pass


def test_a_subclass_keeps_the_dtype_that_it_gives_its_parent():
    assert verdict(HalfScale(dsl.ones(2, dsl.bf16))) == "proved"
    with pytest.raises(dsl.DTypeError, match="bf16"):
        HalfScale(dsl.ones(2))


def test_like_of_a_stacked_record_needs_no_dims_of_its_own():
    def keep(x: Annotated[HalfScale, dsl.dims("layers")]) -> Annotated[HalfScale, dsl.like("x")]:
        return x

    def first(x: Annotated[HalfScale, dsl.dims("layers")]) -> Annotated[HalfScale, dsl.like("x")]:
        return HalfScale(x.weight[0])

    assert [verdict(keep), verdict(first)] == ["proved", "refuted"]


class Batch(TypedDict):
    x: Float[Array, "n d"]
    y: Float[Array, "n"]


def test_a_body_that_needs_the_keys_of_a_typed_dict_in_order_is_not_proved():
    def by_order(batch: Batch) -> Float[Array, "d"]:
        x, y = batch.values()
        return y @ x

    def by_key(batch: Batch) -> Float[Array, "d"]:
        return batch["y"] @ batch["x"]

    assert [verdict(by_order), verdict(by_key)] == ["tested", "proved"]
