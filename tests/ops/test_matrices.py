import math

import numpy as np
import pytest
import scipy.linalg

import dsl
from dsl import c64, f32, linalg
from tests.ops.extremes import widening
from tests.ops.harness import Case, Size, T, operator_tests


def dominant(x):
    return x + 8 * np.eye(x.shape[-1])


def hermitian(x):
    return dominant(x @ x.conj().mT)


def repeated_row(x):
    x[..., 0, :] = x[..., 1, :]
    return x


def cho_solve(factor, target, upper=False):
    lower = np.triu(factor).conj().mT if upper else np.tril(factor)
    return np.linalg.solve(lower @ lower.conj().mT, target)


def complex_eig(x):
    return tuple(part.astype(complex) for part in np.linalg.eig(x))


# Eigenvalues have no order, so these compare what any order leaves alone.
def power_sums(values):
    return [((values / 4) ** power).sum(-1) for power in range(1, 5)]


def eig_invariants(values, vectors):
    return *power_sums(values), (vectors * values[..., None, :]) @ np.linalg.inv(vectors)


def matrix_rank(x, rtol=1e-5):
    return np.linalg.matrix_rank(x, rtol=rtol).astype(np.int32)


SQUARE, TOLERANCES = T("a n n", then=dominant), T("a", low=0.3, high=0.9, dtype=f32)
ORDERS = ("nuc", 1, -1, 2, -2, math.inf, -math.inf)
CASES = [
    Case(linalg.cross, np.linalg.cross, T("a 3", high=9), T("3", high=9), returns="a 3"),
    Case(linalg.cross, np.linalg.cross, T("a 3 c"), T("3 1"), axis=-2, dtypes=f32, returns="a 3 c"),
    Case(linalg.trace, widening(np.linalg.trace), T("a b c"), offset=1, returns="a"),
    Case(linalg.cho_solve, cho_solve, SQUARE, T("n b", low=-50, high=50), returns="a n b"),
    Case(linalg.cho_solve, cho_solve, SQUARE, T("n", low=-50, high=50), upper=True, dtypes=c64, returns="a n"),
    Case(linalg.eig, complex_eig, T("a n n"), through=eig_invariants, returns=("a n", "a n n")),
    Case(linalg.eigvals, lambda x: complex_eig(x)[0], T("a n n"), through=power_sums, returns="a n"),
    Case(linalg.eigvalsh, np.linalg.eigvalsh, T("a n n", then=hermitian), returns="a n"),
    Case(linalg.svdvals, np.linalg.svdvals, T("a c b"), returns="a _"),
    Case(linalg.matrix_norm, np.linalg.matrix_norm, T("a b c"), returns="a"),
    Case(linalg.matrix_norm, np.linalg.matrix_norm, T("a b c"), ord=2, keepdims=True, returns="a 1 1"),
    *[Case(linalg.matrix_norm, np.linalg.matrix_norm, T("a b c"), ord=p, dtypes=f32, returns="a") for p in ORDERS],
    Case(linalg.matrix_rank, matrix_rank, T("a b c", low=-1e-7, high=1e-7, then=repeated_row), returns="a"),
    Case(linalg.matrix_rank, matrix_rank, T("a d c", low=-90, high=90), rtol=TOLERANCES, dtypes=f32, returns="a"),
    Case(linalg.pinv, np.linalg.pinv, T("a b c"), returns="a c b"),
    Case(linalg.pinv, np.linalg.pinv, T("a d c"), rtol=TOLERANCES, dtypes=f32, returns="a c d"),
    Case(linalg.matrix_power, np.linalg.matrix_power, T("a n n", low=0, high=2), 3, returns="a n n"),
    *[Case(linalg.matrix_power, np.linalg.matrix_power, SQUARE, n, dtypes=f32, returns="a n n") for n in (0, -2)],
    Case(linalg.matrix_power, np.linalg.matrix_power, SQUARE, Size("a"), dtypes=f32, returns="a n n"),
    Case(linalg.expm, scipy.linalg.expm, T("a n n"), returns="a n n"),
]
TestOperators = operator_tests(CASES)


def test_expm_scales_each_matrix_by_its_own_norm():
    rates = np.array([0, 1e-3, 5.2, 10.5, 300, 1e7])[:, None, None]
    moves = np.exp(-3 * rates)

    result = linalg.expm(dsl.tensor(rates * np.array([[-1.0, 1], [2, -2]])))

    expected = (np.array([[2, 1], [2, 1]]) + moves * np.array([[1, -1], [-2, 2]])) / 3
    np.testing.assert_allclose(result[:-1], expected[:-1], rtol=1e-12, atol=1e-15)
    np.testing.assert_allclose(result[-1], expected[-1], rtol=1e-7)


def test_expm_gives_nan_past_its_reach():
    assert np.isnan(linalg.expm(dsl.tensor([[-1e12]]))).all()


def test_the_gradient_of_expm_is_its_frechet_derivative():
    matrix, weights = np.random.default_rng(0).normal(size=(2, 3, 3)) * 4

    slope = dsl.grad(lambda x: (linalg.expm(x) * dsl.tensor(weights)).sum())(dsl.tensor(matrix))

    np.testing.assert_allclose(slope, scipy.linalg.expm_frechet(matrix.T, weights)[1], rtol=1e-10)


@pytest.mark.parametrize("shape", [(0, 0), (0, 2, 2)])
@pytest.mark.parametrize("name", ["expm", "pinv", "svdvals", "eigvalsh", "eigvals", "matrix_norm"])
def test_empty_matrices_and_stacks_have_results(name, shape):
    oracle = getattr(np.linalg, name, np.copy)

    assert getattr(linalg, name)(dsl.ones(shape)).shape == oracle(np.ones(shape)).shape


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: linalg.cross(dsl.ones(2), dsl.ones(2)), dsl.ShapeError, "size 3"),
        (lambda: linalg.cross(dsl.ones(3), dsl.ones(1)), dsl.ShapeError, "size 3"),
        (lambda: linalg.expm(dsl.ones((2, 3))), dsl.ShapeError, "square"),
        (lambda: linalg.eig(dsl.ones((2, 3))), dsl.ShapeError, "square"),
        (lambda: linalg.pinv(dsl.ones(3)), dsl.ShapeError, "a matrix"),
        (lambda: linalg.pinv(dsl.eye(2), rtol=dsl.ones(2)), dsl.ShapeError, "cannot fit rtol"),
        (lambda: linalg.cho_solve(dsl.eye(2), dsl.ones(3)), dsl.ShapeError, "`2` equations"),
        (lambda: linalg.matrix_norm(dsl.eye(2), ord=3), ValueError, "'fro'"),
        (lambda: linalg.matrix_norm(dsl.eye(0), ord=-1), dsl.ShapeError, "empty"),
        (lambda: linalg.matrix_power(dsl.eye(2, dtype=dsl.i32), -1), dsl.DTypeError, "cannot invert"),
        (lambda: linalg.matrix_power(dsl.eye(2), 0.5), TypeError, "an int for n"),
    ],
)
def test_bad_arguments_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
