"""Random values have no elementwise oracle: they are held to their distributions, and to `jax.random`."""

import inspect
import math
import statistics

import jax
import numpy as np
import pytest
from jaxtyping import Bool, Float, Int, PRNGKeyArray

import dsl
import dsl.random as random
from dsl import Tensor
from dsl._ops.declare import OPERATORS
from tests.ops.harness import COVERED
from typeclasses import Floating, Integral
from typeclasses._sets import members

KEY = jax.random.key(0)
N = 20_000
PHI = np.vectorize(statistics.NormalDist().cdf)

# The harness compares elements, so these operators are tested here without it.
COVERED.update(declaration for declaration in OPERATORS if inspect.getmodule(declaration.kernel) is random)


def host(x):
    return np.asarray(x.array)


def shares(x, classes):
    return np.bincount(host(x).ravel(), minlength=classes) / host(x).size


@pytest.mark.parametrize(
    ("sample", "cdf"),
    [
        (lambda dtype: random.normal(KEY, N, dtype), PHI),
        (lambda dtype: random.gumbel(KEY, N, dtype), lambda x: np.exp(-np.exp(-x))),
        (lambda dtype: random.exponential(KEY, N, dtype), lambda x: 1 - np.exp(-x)),
        (lambda dtype: random.uniform(KEY, N, dtype, -1, 3), lambda x: (x + 1) / 4),
        (lambda dtype: random.truncated_normal(KEY, 0, math.inf, N, dtype), lambda x: 2 * PHI(x) - 1),
    ],
    ids=["normal", "gumbel", "exponential", "uniform", "truncated_normal"],
)
def test_floats_follow_their_distribution_and_other_dtypes_are_refused(sample, cdf):
    for dtype in members(Floating):
        values = np.sort(host(sample(dtype)).astype(float))

        assert sample(dtype).dtype == dtype.dtype
        assert np.abs(cdf(values[::20]) - np.arange(0, N, 20) / N).max() < 0.015
    with pytest.raises(dsl.DTypeError, match="Floating"):
        sample(dsl.i32)


def test_a_key_gives_the_values_of_jax_whatever_its_form_and_the_flag():
    expected = jax.random.normal(jax.random.fold_in(jax.random.split(jax.random.key(7))[1], 3), N)

    for key, x64 in [(random.key(7), False), (jax.random.PRNGKey(7), False), (random.key(dsl.tensor(7)), True)]:
        with jax.enable_x64(x64):
            values = random.normal(random.fold_in(random.split(key)[1], 3), N)
        np.testing.assert_array_equal(host(values), expected, strict=True)


def test_every_bit_of_a_seed_counts():
    assert jax.random.key_data(random.key(2**63 + 5)).tolist() == [2**31, 5]


def test_a_traced_seed_or_step_gives_the_same_key():
    assert jax.jit(lambda s, i: random.fold_in(random.key(s), i))(7, dsl.tensor(3)) == random.fold_in(random.key(7), 3)


def test_uniform_never_rounds_up_to_its_upper_bound():
    assert set(host(random.uniform(KEY, N, dsl.bf16, 256, 260)).tolist()) == {256, 258}


@pytest.mark.parametrize("dtype", members(Integral))
def test_randint_reaches_the_ends_of_its_dtype(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max

    top, whole = (host(random.randint(KEY, 64, start, high + 1, dtype)) for start in (high - 2, low))

    assert (top.dtype, set(top.tolist())) == (dtype.dtype, {high - 2, high - 1, high})
    assert whole.min() < low + (high - low) // 4 < high - (high - low) // 4 < whole.max()


def test_randint_takes_a_bound_for_each_column():
    values = host(random.randint(KEY, (64, 2), dsl.tensor([1, 3]), 4))

    assert [set(column) for column in values.T.tolist()] == [{1, 2, 3}, {3}]


def test_bernoulli_is_true_with_probability_p():
    p = [0, 1 / 512, 0.75, 1]

    values = host(random.bernoulli(KEY, dsl.tensor(p, dsl.bf16), (N, 4)))

    np.testing.assert_allclose(values.mean(0), p, rtol=0.02, atol=0.001)


def test_categorical_draws_along_the_marked_axis():
    logits = dsl.tensor([[0, -math.inf], [math.log(3), -math.inf], [-math.inf, 0]])

    drawn = host(random.categorical(KEY, logits, "[class] batch", (N, 2)))

    assert drawn.dtype == np.int32
    np.testing.assert_allclose([np.bincount(c, minlength=3) / N for c in drawn.T], [[0.25, 0.75, 0], [0, 0, 1]], 0.04)


def test_every_permutation_is_equally_likely():
    orders = jax.vmap(lambda key: random.permutation(key, 3))(random.split(KEY, 6000))

    found, counts = np.unique(host(orders), axis=0, return_counts=True)

    assert (np.sort(found) == [0, 1, 2]).all()
    np.testing.assert_allclose(counts, [1000] * 6, rtol=0.1)


@pytest.mark.parametrize("data", [np.int64([[1, 2, 2**40], [4, 5, 6]]), np.array([[*"abc"], [*"def"]], object)])
def test_permutation_and_choice_move_whole_slices(data):
    order = host(random.permutation(KEY, 3))

    np.testing.assert_array_equal(host(random.permutation(KEY, dsl.tensor(data), 1)), data[:, order], strict=True)
    np.testing.assert_array_equal(host(random.choice(KEY, dsl.tensor(data), 3, False, axis=1)), data[:, order])


def test_choice_follows_its_weights():
    p = dsl.tensor([0.0, 1, 0, 3, 0])
    pairs = jax.vmap(lambda key: random.choice(key, 5, 2, replace=False, p=p))(random.split(KEY, 6000))

    np.testing.assert_allclose(shares(random.choice(KEY, 5, N), 5), 0.2, rtol=0.05)
    np.testing.assert_allclose(shares(random.choice(KEY, 5, N, p=p), 5), [0, 0.25, 0, 0.75, 0], rtol=0.04)
    assert (np.sort(host(pairs)) == [1, 3]).all()
    assert (host(pairs)[:, 0] == 3).mean() == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: random.normal(42, 3), dsl.DTypeError, r"dsl.random.key\(42\)"),
        (lambda: random.normal((2, 3)), dsl.DTypeError, "pass it first"),
        (lambda: random.split(np.zeros(2, np.int32)), dsl.DTypeError, "needs a random key"),
        (lambda: random.uniform(random.split(KEY)), dsl.ShapeError, r"batch of keys of shape \[2\]"),
        (lambda: random.uniform(np.zeros((3, 2), np.uint32)), dsl.ShapeError, r"batch of keys of shape \[3\]"),
        (lambda: random.key(-1), ValueError, "from 0 to"),
        (lambda: random.key(1.0), dsl.DTypeError, "one integer"),
        (lambda: random.fold_in(KEY, 2**32), ValueError, "from 0 to"),
        (lambda: random.uniform(KEY, 2, minval=1, maxval=0.5), ValueError, "minval < maxval"),
        (lambda: random.randint(KEY, 2, 3, 3), ValueError, "minval < maxval"),
        (lambda: random.randint(KEY, 2, 0, 257, dsl.u8), dsl.DTypeError, "257 as u8"),
        (lambda: random.randint(KEY, 2, 0, 2, dsl.f32), dsl.DTypeError, "Integral"),
        (lambda: random.bernoulli(KEY, 1.5), ValueError, "from 0 to 1"),
        (lambda: random.bernoulli(KEY, dsl.zeros(3), (3, 2)), dsl.ShapeError, "cannot broadcast p"),
        (lambda: random.categorical(KEY, dsl.zeros(0)), dsl.ShapeError, "at least one class"),
        (lambda: random.categorical(KEY, dsl.arange(2)), dsl.DTypeError, "Floating"),
        (lambda: random.choice(KEY, 3, 4, replace=False), dsl.ShapeError, "without replacement"),
        (lambda: random.choice(KEY, 0), dsl.ShapeError, "from an empty set"),
        (lambda: random.choice(KEY, 3, p=dsl.ones(2)), dsl.ShapeError, "a weight for each"),
        (lambda: random.choice(KEY, 2, p=dsl.tensor([1.0, -1])), ValueError, "at least 0"),
        (lambda: random.choice(KEY, 2, 2, False, dsl.tensor([1.0, 0])), ValueError, "weights above 0"),
    ],
)
def test_bad_arguments_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_every_sampler_is_proved_for_all_sizes():
    def sample(
        key: PRNGKeyArray, x: Float[Tensor, "b n"], p: Float[Tensor, "n"]
    ) -> tuple[list[Float[Tensor, "b n"]], list[Int[Tensor, "b"]], Bool[Tensor, "b n"]]:
        b, n = x.shape
        key = random.fold_in(random.split(key, n)[0], b)
        floats = [sampler(key, x.shape) for sampler in (random.normal, random.gumbel, random.exponential)]
        floats += [random.uniform(key, (b, n), minval=-(n**-0.5), maxval=p), random.permutation(key, x, "b [n]")]
        floats += [random.truncated_normal(key, -2, 2, x.shape), random.choice(key, x, n, False, p, axis=1)]
        ints = [random.randint(key, b, 0, n), random.categorical(key, x), random.permutation(key, b)]
        ints += [random.choice(key, n, b), random.choice(key, n, b, p=p), random.choice(key, b, b, replace=False)]
        return floats, ints, random.bernoulli(key, 1 / n, x.shape)

    report = dsl.check(sample)

    assert report.verdict == "proved", report


def test_drawing_more_than_there_may_be_is_refuted():
    def sample(key: PRNGKeyArray, x: Float[Tensor, "n"]) -> Float[Tensor, "3"]:
        return random.choice(key, x, 3, replace=False)

    assert dsl.check(sample).verdict == "refuted"
