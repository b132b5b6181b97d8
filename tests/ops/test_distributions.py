"""The draws are held to SciPy's distributions."""

import jax
import numpy as np
import pytest
import scipy.stats as stats
from jaxtyping import Float, Int, PRNGKeyArray

import dsl
from dsl import Tensor, random
from dsl._ops.declare import OPERATORS
from tests.ops.harness import COVERED

KEY = jax.random.key(0)
N = 20_000

COVERED.update(declaration for declaration in OPERATORS if ".drawing." in declaration.kernel.__module__)


@pytest.mark.parametrize(
    ("name", "parameters", "oracle"),
    [
        ("cauchy", (), stats.cauchy),
        ("laplace", (), stats.laplace),
        ("logistic", (), stats.logistic),
        ("gamma", (0.7,), stats.gamma),
        ("beta", (2, 5.5), stats.beta),
        ("chisquare", (3,), stats.chi2),
        ("t", (2.5,), stats.t),
        ("lognormal", (0.5,), stats.lognorm),
    ],
)
def test_floats_follow_their_distribution_and_other_dtypes_are_refused(name, parameters, oracle):
    for dtype in (dsl.f16, dsl.f64):
        values = np.asarray(getattr(random, name)(KEY, *parameters, N, dtype))

        assert values.dtype == dtype.dtype
        assert stats.kstest(values.astype(float), oracle(*parameters).cdf).statistic < 0.015
    with pytest.raises(dsl.DTypeError, match="Floating"):
        getattr(random, name)(KEY, *parameters, N, dsl.i32)


def assert_counts_follow(counts, oracle):
    edges = np.unique(oracle.ppf(np.linspace(0.001, 0.999, 40)))
    found = np.bincount(np.searchsorted(edges, counts), minlength=len(edges) + 1)
    expected = np.diff(oracle.cdf(edges), prepend=0, append=1) * len(counts)

    assert counts.dtype == np.int32
    assert stats.chisquare(found, expected).pvalue > 1e-3
    assert len(counts) * 0.45 < (counts % 2).sum() or oracle.mean() < 5


@pytest.mark.parametrize("mean", [0.3, 9.9, 10, 47.6, 1e6, 2e9])
def test_poisson_is_right_at_small_and_huge_means(mean):
    assert_counts_follow(np.asarray(random.poisson(KEY, mean, 10 * N)), stats.poisson(mean))


@pytest.mark.parametrize(("n", "p"), [(12, 0.3), (20, 0.5), (333, 0.875), (10**9, 3e-9), (2**31 - 1, 0.25)])
def test_binomial_is_right_at_few_and_very_many_trials(n, p):
    assert_counts_follow(np.asarray(random.binomial(KEY, n, p, 10 * N)), stats.binom(n, p))


def test_certain_counts_are_exact_and_traced_parameters_out_of_range_give_minus_one():
    trials, chances = dsl.tensor([0, 7, 2**31 - 1, -1, 5, 5]), dsl.tensor([0.5, 0, 1, 0.5, 1.5, np.nan])

    assert jax.jit(random.binomial)(KEY, trials, chances).tolist() == [0, 0, 2**31 - 1, -1, -1, -1]
    assert jax.jit(random.poisson)(KEY, dsl.tensor([0, -1, np.nan, np.inf])).tolist() == [0, -1, -1, -1]


def test_dirichlet_has_beta_marginals_and_sums_to_one():
    values = np.asarray(random.dirichlet(KEY, dsl.tensor([1.0, 2, 4]), N))

    np.testing.assert_allclose(values.sum(-1), 1, rtol=1e-5)
    assert stats.kstest(values[:, 1], stats.beta(2, 5).cdf).statistic < 0.015


def test_multivariate_normal_has_its_mean_and_covariance():
    mean, cov = np.array([1.0, -3]), np.array([[2.0, -1], [-1, 1]])

    values = np.asarray(random.multivariate_normal(KEY, dsl.tensor(mean), dsl.tensor(cov), N))

    np.testing.assert_allclose(values.mean(0), mean, atol=0.04, strict=True)
    np.testing.assert_allclose(np.cov(values.T), cov, atol=0.06)


def test_a_gamma_draw_has_the_gradient_of_its_mean():
    assert dsl.grad(lambda a: random.gamma(KEY, a, N).mean())(dsl.tensor(2.0)).item() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: random.gamma(KEY, 0), ValueError, "above 0"),
        (lambda: random.gamma(3, 1), dsl.DTypeError, "needs a random key"),
        (lambda: random.beta(KEY, dsl.ones(3), dsl.ones((3, 1))), dsl.ShapeError, "cannot broadcast"),
        (lambda: random.t(KEY, dsl.ones(3), (3, 2)), dsl.ShapeError, "cannot broadcast df"),
        (lambda: random.dirichlet(KEY, dsl.ones(())), dsl.ShapeError, "a vector"),
        (lambda: random.multivariate_normal(KEY, dsl.ones(3), dsl.eye(2)), dsl.ShapeError, "d d"),
        (lambda: random.poisson(KEY, 3e9), ValueError, "from 0 to 2e9"),
        (lambda: random.binomial(KEY, -1, 0.5), ValueError, "0 or more"),
        (lambda: random.binomial(KEY, 3, 2), ValueError, "from 0 to 1"),
    ],
)
def test_bad_arguments_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("x64", [False, True])
def test_every_sampler_is_proved_for_all_sizes(x64):
    def sample(
        key: PRNGKeyArray, x: Float[Tensor, "b n"], p: Float[Tensor, "n"], cov: Float[Tensor, "n n"]
    ) -> tuple[list[Float[Tensor, "b n"]], list[Int[Tensor, "b n"]]]:
        b, n = x.shape
        floats = [sampler(key, x.shape) for sampler in (random.cauchy, random.laplace, random.logistic)]
        floats += [sampler(key, p, x.shape) for sampler in (random.gamma, random.chisquare, random.t, random.lognormal)]
        floats += [random.beta(key, x, p), random.dirichlet(key, p, b), random.multivariate_normal(key, x, cov)]
        return floats, [random.poisson(key, x), random.binomial(key, n, x)]

    with jax.enable_x64(x64):
        report = dsl.check(sample)

    assert report.verdict == "proved", report
