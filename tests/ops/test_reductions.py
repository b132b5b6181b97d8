import numpy as np
import pytest

import dsl
from dsl import f32, i32
from tests.ops.extremes import widening
from tests.ops.harness import Case, DType, Size, T, operator_tests


def indices(function):
    return lambda *args, **kwargs: function(*args, **kwargs).astype(np.int32)


def logsumexp(x, axis, keepdims=False):
    return np.log(np.exp(x).sum(axis, keepdims=keepdims))


def top_k(x, k, axis=-1):
    order = np.take(np.flip(np.argsort(x, axis), axis), range(k), axis)
    return np.take_along_axis(x, order, axis), order.astype(np.int32)


def with_zeros(array):
    array[0], array[1, 0] = 0, 0
    return array


def with_a_zero(array):
    array[array == 0] = 1
    array[0, 0] = 0
    return array


def argsort(x, axis=-1, descending=False):
    return np.argsort(-x if descending else x, axis, stable=True)


CASES = [
    Case(dsl.sum, widening(np.sum), T("a b c"), 1, returns="a c"),
    Case(dsl.prod, widening(np.prod), T("a b c"), 1, returns="a c"),
    Case(dsl.sum, np.sum, T("a b c", 0, 9), 1, dtype=DType(), dtypes=dsl.u8, returns="a c"),
    *[
        Case(getattr(dsl, name), getattr(np, name), T("a b c"), 1, returns="a c")
        for name in ["mean", "var", "std", "max", "min", "argmax", "argmin"]
    ],
    Case(dsl.logsumexp, logsumexp, T("a b c"), (0, -1), keepdims=True, returns="1 b 1"),
    Case(dsl.all, np.all, T("a b", then=with_a_zero), 1, returns="a"),
    Case(dsl.any, np.any, T("a b", then=with_zeros), 1, returns="a"),
    Case(dsl.count_nonzero, np.count_nonzero, T("a b", then=with_zeros), 1, returns="a"),
    Case(dsl.sum, np.sum, T("a b c"), dtypes=f32, returns=""),
    Case(dsl.sum, np.sum, T("a b c"), (), dtypes=f32, returns="a b c"),
    Case(dsl.max, np.max, T("a b c"), (2, 0), keepdims=True, dtypes=f32, returns="1 b 1"),
    Case(dsl.var, np.var, T("a b"), -1, correction=1, keepdims=True, dtypes=f32, returns="a 1"),
    Case(dsl.argmax, np.argmax, T("a b"), dtypes=f32, returns=""),
    Case(dsl.argmax, np.argmax, T("a b"), keepdims=True, dtypes=f32, returns="1 1"),
    Case(dsl.argmin, np.argmin, T("a b"), 0, keepdims=True, dtypes=f32, returns="1 b"),
    Case(dsl.cumulative_sum, widening(np.cumulative_sum), T("a b"), axis=1, returns="a b"),
    Case(dsl.cumulative_prod, widening(np.cumulative_prod), T("a b"), axis=0, returns="a b"),
    Case(dsl.cumulative_sum, widening(np.cumulative_sum), T("c"), include_initial=True, dtypes=i32, returns="c+1"),
    Case(dsl.sort, np.sort, T("c b"), 0, returns="c b"),
    Case(dsl.sort, lambda x, descending: -np.sort(-x), T("a c"), descending=True, dtypes=f32),
    Case(dsl.argsort, lambda x: np.argsort(x, stable=True), T("a c"), returns="a c"),
    Case(dsl.argsort, argsort, T("a e", low=0, high=3), descending=True, dtypes=i32),
    Case(dsl.top_k, top_k, T("a c"), 3, where="c >= 3", returns=("a 3", "a 3")),
    Case(dsl.top_k, top_k, T("c b"), Size("c - 1"), 0, dtypes=f32, where="c >= 2", returns=("c-1 b", "c-1 b")),
    Case(
        dsl.searchsorted,
        np.searchsorted,
        T("e", then=lambda x: -np.sort(x)),
        T("b"),
        sorter=T("e", 0, "e", then=lambda order: np.sort(order)[::-1]),
        dtypes=dsl.f32,
        returns="b",
    ),
    Case(dsl.searchsorted, np.searchsorted, T("e", then=np.sort), T("a b"), returns="a b"),
    Case(dsl.searchsorted, np.searchsorted, T("e", 0, 3, then=np.sort), 1, side="right", dtypes=i32, returns=""),
]
TestOperators = operator_tests(CASES)


@pytest.mark.parametrize(
    ("pattern", "axis"), [("[x] y z", 0), ("... [z]", 2), ("x [y z]", (1, 2)), ("[*lead] z", (0, 1)), ("[x] 3 _", 0)]
)
def test_a_pattern_reduces_only_the_marked_axes(pattern, axis):
    data = np.arange(24, dtype=np.int32).reshape(2, 3, 4)

    np.testing.assert_array_equal(dsl.sum(dsl.tensor(data), pattern).array, data.sum(axis))


def test_16_bit_floats_accumulate_in_32_bits():
    ones = dsl.tensor(np.ones(70_000), dsl.f16)

    assert dsl.mean(ones).tolist() == 1
    assert dsl.var(ones).tolist() == 0
    assert dsl.logsumexp(ones).tolist() == pytest.approx(1 + np.log(70_000), rel=1e-3)
    assert dsl.sum(dsl.tensor(np.ones(4096), dsl.bf16)).tolist() == 4096
    assert dsl.vector_norm(dsl.tensor([300, 400], dsl.f16)).tolist() == 500


def test_reductions_of_no_elements_give_their_identity():
    empty = dsl.tensor(np.zeros((2, 0), np.float32))

    results = [reduce(empty, 1).tolist() for reduce in (dsl.sum, dsl.prod, dsl.all, dsl.any, dsl.logsumexp)]

    assert results == [[0, 0], [1, 1], [True, True], [False, False], [-np.inf, -np.inf]]
    assert dsl.max(empty, 0).shape == (0,)


@pytest.mark.parametrize("reduce", [dsl.max, dsl.min, dsl.argmax, dsl.argmin])
@pytest.mark.parametrize("axis", [1, None])
def test_an_empty_axis_has_no_extreme(reduce, axis):
    with pytest.raises(dsl.ShapeError, match=r"axis 1 of f32\[2 0\] is empty"):
        reduce(dsl.tensor(np.zeros((2, 0), np.float32)), axis)
