import functools
import threading
import traceback
from typing import Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Array, Float, Int, Shaped

import dsl
from dsl import Tensor
from typeclasses import Floating

T = TypeVar("T", bound=Floating)
Vector = Float[Tensor, "n"]
Matrix = Float[Tensor, "n m"]

both = pytest.mark.parametrize("decorator", [dsl.typed, dsl.jit])


def multiply(w: Shaped[Tensor[T], "n m"], x: Shaped[Tensor[T], "m"]) -> Shaped[Tensor[T], "n"]:
    return w @ x


@both
def test_a_typed_function_computes_what_its_body_does(decorator):
    w, x = np.arange(6, dtype=np.float32).reshape(2, 3), np.float32([1, 2, 4])

    result = decorator(multiply)(dsl.tensor(w), x=dsl.tensor(x))

    np.testing.assert_allclose(result, w @ x, strict=True)


@both
@pytest.mark.parametrize(
    ("x", "error", "text"),
    [
        (dsl.ones(4), dsl.ShapeError, r"expects x: T\[m\], but got f32\[4\]\n  = `m` is 3, from w: f32\[2 3\]"),
        (dsl.ones((3, 1)), dsl.ShapeError, "it has 2 axes, not 1"),
        (dsl.ones(3, dsl.bf16), dsl.DTypeError, "`T` is f32, from w"),
        (dsl.ones(3, dsl.i32), dsl.DTypeError, "it must be Floating"),
        (jnp.ones(3), dsl.DTypeError, r"wrap it in `dsl.tensor"),
    ],
)
def test_every_call_is_checked_and_the_traceback_ends_at_it(decorator, x, error, text):
    function = decorator(multiply)
    function(dsl.ones((2, 3)), dsl.ones(3))

    with pytest.raises(error, match=text) as caught:
        function(dsl.ones((2, 3)), x)

    assert traceback.extract_tb(caught.tb)[-1].line == "function(dsl.ones((2, 3)), x)"


@both
def test_a_refuted_function_raises_at_every_call_before_it_computes(decorator):
    @decorator
    def wrong(x: Matrix) -> Matrix:
        return x.T

    @decorator
    def mistyped(x: Int[Tensor, "n"]) -> Vector:
        return dsl.exp(x)

    for _ in range(2):
        with pytest.raises(dsl.ShapeError, match=r"return x\.T"):
            wrong(dsl.ones((2, 2)))
    with pytest.raises(dsl.DTypeError, match="exp needs"):
        mistyped(dsl.arange(3))


def test_the_body_is_proved_once():
    runs = []

    @dsl.typed
    def same(x: Vector) -> Vector:
        runs.append(1)
        return x

    same(dsl.ones(2))
    runs.clear()
    same(dsl.ones(3))

    assert len(runs) == 1


@both
def test_a_call_that_no_proof_covers_runs_and_has_its_result_checked(decorator):
    @decorator
    def first(x: Vector) -> Float[Tensor, "1"]:
        return x[:1]

    assert dsl.check(first).verdict == "proved"
    assert first(dsl.ones(2, dsl.bf16)).shape == (1,)
    with pytest.raises(dsl.ShapeError, match=r"returns f32\[0\], but declares Float\[1\]"):
        first(dsl.ones(0))


@both
def test_preconditions_and_size_parameters_are_checked_at_each_call(decorator):
    @decorator(where="n % heads == 0")
    def split(x: Vector, heads: int) -> Float[Tensor, "heads n//heads"]:
        return x.reshape(heads, -1)

    assert split(dsl.ones(6), 2).shape == (2, 3)
    with pytest.raises(dsl.ShapeError, match="requires `n%heads == 0`") as caught:
        split(dsl.ones(6), heads=4)
    assert "`heads` is 4" in str(caught.value)


def test_names_may_be_used_in_arithmetic_before_they_are_bound():
    @dsl.typed
    def join(both: Float[Tensor, "n+m"], x: Vector, y: Float[Tensor, "m"]) -> Float[Tensor, "n+m"]:
        return both + dsl.concat([x, y])

    assert join(dsl.ones(5), dsl.ones(2), dsl.ones(3)).shape == (5,)
    with pytest.raises(dsl.ShapeError, match="both"):
        join(dsl.ones(6), dsl.ones(2), dsl.ones(3))


def test_tensors_are_checked_inside_containers():
    @dsl.typed
    def total(xs: list[Vector], pair: tuple[Vector, Vector | None], named: dict[str, Vector]) -> Vector:
        return sum([*xs, *named.values()], pair[0])

    x, y = dsl.ones(2), dsl.ones(3)

    assert total([x], (x, None), {"a": x}).tolist() == [3, 3]
    for arguments, path in [(([x, y], (x, x), {}), r"xs\[1\]"), (([], (x, x), {"a": y}), r"named\['a'\]")]:
        with pytest.raises(dsl.ShapeError, match=path):
            total(*arguments)


def test_prove_false_keeps_only_the_call_checks():
    @dsl.typed(prove=False)
    def wrong(x: Matrix) -> Matrix:
        return x.T

    assert wrong(dsl.ones((2, 2))).shape == (2, 2)
    with pytest.raises(dsl.ShapeError, match="returns"):
        wrong(dsl.ones((2, 3)))


@pytest.mark.parametrize(("level", "expected"), [("", "refused refused"), ("calls", "ran refused"), ("off", "ran ran")])
def test_dsl_check_relaxes_a_whole_process(level, expected, monkeypatch):
    monkeypatch.setenv("DSL_CHECK", level)

    @dsl.typed
    def wrong(x: Matrix) -> Matrix:
        return x.T

    def outcome(shape):
        try:
            wrong(dsl.ones(shape))
        except dsl.ShapeError:
            return "refused"
        return "ran"

    assert [outcome((2, 2)), outcome((2, 3))] == expected.split()


@pytest.mark.parametrize(
    ("where", "text"), [("n %% 2", "cannot read"), ("n + 1", "not a comparison"), ("k > 1", "`k`")]
)
def test_a_bad_precondition_is_refused_at_definition(where, text):
    with pytest.raises(dsl.TensorTypeError, match=text):

        @dsl.typed(where=where)
        def same(x: Vector) -> Vector:
            return x


def test_typed_takes_plain_jax_and_works_under_jaxs_transforms():
    @dsl.typed
    def square(x: Float[Array, "n"]) -> Float[Array, ""]:
        return x @ x

    gradients = jax.jit(jax.vmap(jax.grad(square)))(jnp.float32([[1, 2], [3, 4]]))

    np.testing.assert_array_equal(gradients, [[2, 4], [6, 8]])


def test_a_recursive_function_is_checked():
    @dsl.typed
    def total(x: Vector) -> Float[Tensor, ""]:
        half = x.shape[0] // 2
        return x[0] if x.shape[0] == 1 else total(x[:half]) + total(x[half:])

    assert total(dsl.arange(5).astype(dsl.f32)).item() == 10
    assert dsl.check(total).verdict == "tested"


def test_threads_may_make_first_calls_at_once():
    functions = [dsl.typed(multiply) for _ in range(2)] * 2
    shapes = []
    threads = [
        threading.Thread(target=lambda f=f: shapes.append(f(dsl.ones((2, 3)), dsl.ones(3)).shape)) for f in functions
    ]

    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

    assert shapes == [(2,)] * 4
    assert {dsl.check(f).verdict for f in functions} == {"proved"}


def test_jit_makes_ints_and_options_static_and_floats_traced():
    seen = []

    @dsl.jit(prove=False)
    def scaled(x: Matrix, axis: int, negate: bool, scale: float) -> Float[Tensor, "_"]:
        seen.append(type(scale))
        return x.sum(axis) * (-scale if negate else scale)

    results = [scaled(dsl.ones((2, 3)), 1, True, scale).tolist() for scale in (1.0, 2.0)]

    assert results == [[-3, -3], [-6, -6]]
    assert len(seen) == 1


def test_jit_keeps_64_bits_without_the_flag():
    @dsl.jit
    def successor(x: Shaped[Tensor[dsl.i64], "n"]) -> Shaped[Tensor[dsl.i64], "n"]:
        return dsl.sort(x) + 1

    @dsl.jit
    def widened(x: Int[Tensor, "n"]) -> Shaped[Tensor[dsl.i64], "n"]:
        return x.astype(dsl.i64) * 2**40

    for _ in range(2):
        assert successor(dsl.tensor([2**40, 5], dsl.i64)).tolist() == [6, 2**40 + 1]
        assert widened(dsl.tensor([3])).tolist() == [3 * 2**40]
    assert not jax.config.jax_enable_x64


def test_strings_pass_through_typed_but_are_not_compiled():
    def reverse(x: Shaped[Tensor[dsl.string], "n"]) -> Shaped[Tensor[dsl.string], "n"]:
        return x[::-1]

    assert dsl.typed(reverse)(dsl.tensor(["a", "b"])).tolist() == ["b", "a"]
    with pytest.raises(dsl.DTypeError, match="stay on the host") as caught:
        dsl.jit(reverse)(dsl.tensor(["a", "b"]))
    assert traceback.extract_tb(caught.tb)[-1].filename == __file__


@pytest.mark.parametrize("scale", [2.0, np.float32(2), np.float64(2)])
def test_jit_takes_a_numpy_scalar_for_a_float(scale):
    @dsl.jit
    def scaled(x: Vector, scale: float) -> Vector:
        return x * scale

    assert scaled(dsl.ones(1, dsl.f16), scale).equals(dsl.tensor([2], dsl.f16))


def test_expect_binds_new_names_for_the_rest_of_the_call():
    @dsl.typed(prove=False)
    def compare(x: Vector, first: Tensor, second: Tensor) -> None:
        dsl.expect(first, "n k")
        dsl.expect(second, "k")

    compare(dsl.ones(2), dsl.ones((2, 3)), dsl.ones(3))
    with pytest.raises(dsl.ShapeError, match="`k` is 3"):
        compare(dsl.ones(2), dsl.ones((2, 3)), dsl.ones(4))


def test_a_typed_closure_is_covered_by_the_function_around_it():
    @dsl.typed
    def outer(x: Matrix, w: Float[Tensor, "m k"]) -> Float[Tensor, "n k"]:
        @dsl.typed
        def row(r: Float[Tensor, "m"]) -> Float[Tensor, "k"]:
            return r @ w

        return dsl.vmap(row)(x)

    assert outer(dsl.ones((2, 3)), dsl.ones((3, 4))).shape == (2, 4)


def test_a_check_leaves_nothing_in_the_users_cache():
    @functools.cache
    def table(n):
        return dsl.arange(n).astype(dsl.f32)

    @dsl.typed
    def shifted(x: Vector) -> Vector:
        return x + table(x.shape[0])

    assert shifted(dsl.ones(2)).tolist() == [1, 2]


def test_a_value_outside_a_literal_is_refused():
    @dsl.typed
    def reduce(x: Vector, how: Literal["sum", "max"]) -> Float[Tensor, ""]:
        return x.sum() if how == "sum" else x.max()

    with pytest.raises(dsl.DTypeError, match="but got 'mean'"):
        reduce(dsl.ones(2), "mean")


def test_an_exponent_in_a_shape_is_tested():
    @dsl.typed(where="2**n == m")
    def first(x: Matrix) -> Vector:
        return x[:, 0]

    assert dsl.check(first).verdict == "tested"


@both
def test_a_missing_argument_names_the_function(decorator):
    with pytest.raises(TypeError, match=r"multiply\(\) missing a required argument: 'x'"):
        decorator(multiply)(dsl.ones((2, 3)))
