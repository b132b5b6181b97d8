"""Membership, distinct elements, segments and differences."""

import math

import jax
import numpy as np
import pytest
from jaxtyping import Float, Int

import dsl
from dsl import Tensor, f32, i32
from tests.ops.extremes import widening
from tests.ops.harness import Case, Size, T, operator_tests


def repeating(array):
    return np.resize(array.ravel()[:3], array.shape)


def with_zeros(array):
    array.flat[::2] = 0
    return array


def unique(*fields):
    def oracle(x):
        found = np.unique_all(x)
        return found.values, *(getattr(found, field).astype(np.int32) for field in fields)

    return oracle


def counting(array):
    """0, 1, 2 and on, so that two operands share elements."""
    numbers = np.arange(array.size).reshape(array.shape)
    return numbers.astype(str) if array.dtype == object else numbers


def by_segment(reduce, start):
    def oracle(x, ids, count, axis=0):
        return np.stack([reduce(x.compress(ids == i, axis), axis, initial=start(x)) for i in range(count)], axis)

    return oracle


def segment_sum(x, ids, count, axis=0):
    return np.stack([widening(np.sum)(x.compress(ids == i, axis), axis) for i in range(count)], axis)


segment_max = by_segment(np.max, lambda x: np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -math.inf)
segment_min = by_segment(np.min, lambda x: np.iinfo(x.dtype).max if x.dtype.kind in "iu" else math.inf)

REPEATS, IDS = T("a d", then=repeating), T("e", low=0, high=3)
CASES = [
    Case(dsl.nonzero, np.nonzero, T("b c", then=with_zeros), prove=False),
    Case(dsl.unique_values, unique(), REPEATS, prove=False),
    Case(dsl.unique_counts, unique("counts"), REPEATS, prove=False),
    Case(dsl.unique_inverse, unique("inverse_indices"), REPEATS, prove=False),
    Case(dsl.unique_all, unique("indices", "inverse_indices", "counts"), REPEATS, prove=False),
    Case(dsl.isin, np.isin, T("b c", then=counting), T("a k", then=counting), returns="b c"),
    Case(dsl.isin, np.isin, T("e c", low=-99, high=99), T("70"), invert=True, dtypes=i32, returns="e c"),
    Case(dsl.isin, np.isin, 2, T("c", then=counting), dtypes=i32, returns=""),
    Case(dsl.segment_sum, segment_sum, T("e b"), IDS, 4, returns="4 b"),
    Case(dsl.segment_sum, segment_sum, T("c e"), IDS, Size("c"), axis=1, dtypes=f32, returns="c c"),
    Case(dsl.segment_max, segment_max, T("e b"), IDS, 4, returns="4 b"),
    Case(dsl.segment_min, segment_min, T("e b"), IDS, 4, returns="4 b"),
    Case(dsl.diff, np.diff, T("a c"), returns="a c-1"),
    Case(dsl.diff, np.diff, T("c a"), axis=0, n=2, prepend=T("1 a"), append=T("b a"), dtypes=f32, returns="c+b-1 a"),
    Case(dsl.diff, np.diff, T("a"), n=3, dtypes=f32),
]
TestOperators = operator_tests(CASES)


@pytest.mark.parametrize("dtype", [f32, dsl.bf16])
def test_each_nan_is_distinct_and_the_zeros_are_one(dtype):
    values, counts = dsl.unique_counts(dsl.tensor([math.nan, 1, -0.0, math.nan, 0.0, 1], dtype))

    np.testing.assert_array_equal(values.astype(f32), [0, 1, math.nan, math.nan])
    assert counts.tolist() == [2, 2, 1, 1]


@pytest.mark.parametrize("padding", [0, 100])
def test_isin_finds_either_zero_and_no_nan(padding):
    candidates = dsl.tensor([math.nan, -0.0, math.inf] + [5.0] * padding)

    assert dsl.isin(dsl.tensor([math.nan, 0.0, math.inf, 1]), candidates).tolist() == [False, True, True, False]


@pytest.mark.parametrize(
    "find", [dsl.nonzero, dsl.unique_values, dsl.unique_counts, dsl.unique_inverse, dsl.unique_all]
)
def test_a_size_that_depends_on_values_is_explained_when_traced(find):
    with pytest.raises(TypeError, match=f"{find.__name__} cannot be traced: the size of its result depends on"):
        jax.jit(find)(dsl.ones(3))


def test_a_size_that_depends_on_values_is_neither_proved_nor_refuted():
    def distinct(x: Int[Tensor, "n"]) -> Int[Tensor, "_"]:
        return dsl.unique_values(x)

    report = dsl.check(distinct)

    assert report.verdict == "skipped"
    assert "the size of its result depends on the values" in str(report)


@pytest.mark.parametrize("bad", [-1, 3])
def test_a_segment_id_out_of_range_is_an_error_and_never_counts_from_the_end(bad):
    x, ids = dsl.tensor([1.0, 2.0]), dsl.tensor([0, bad])

    with pytest.raises(IndexError, match=f"the id {bad}, but there are `3` segments"):
        dsl.segment_sum(x, ids, 3)
    assert jax.jit(dsl.segment_sum, static_argnums=2)(x, ids, 3).tolist() == [1, 0, 0]


def test_segment_ids_for_the_wrong_axis_are_refuted():
    def pool(x: Float[Tensor, "n d"], ids: Int[Tensor, "d"]) -> Float[Tensor, "4 d"]:
        return dsl.segment_sum(x, ids, 4)

    assert "an id for each" in dsl.check(pool).diagnostics[0].message
