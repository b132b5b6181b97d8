import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Array, Float, Int

import dsl
from dsl import Tensor

Vector, Rows, Index = Float[Tensor, "d"], Float[Tensor, "t d"], Int[Tensor, ""]
DATA = np.random.default_rng(0).normal(size=(5, 2, 2)).astype(np.float32)
x = dsl.tensor([3.0, -4.0])


@pytest.mark.parametrize(
    ("index", "taken"),
    [
        (1, 1),
        (-1, 0),
        (7, 2),
        (dsl.tensor(2, dsl.u8), 2),
        (dsl.tensor(2**32, dsl.i64), 2),
        (dsl.tensor(-(2**40) + 1, dsl.i64), 0),
    ],
)
def test_switch_clamps_its_index_whatever_the_dtype(index, taken):
    assert dsl.switch(index, [lambda k, n=n: n * k for n in range(3)], 1).item() == taken


def test_switch_goes_under_vmap_and_grad():
    def choose(x, i):
        return dsl.switch(i, [dsl.sum, lambda x: x @ x], x)

    assert dsl.vmap(dsl.grad(choose), in_axes=(None, 0))(x, dsl.arange(2)).tolist() == [[1, 1], [6, -8]]


@pytest.mark.parametrize(("lower", "upper"), [(2, 6), (-3, 1), (4, 4), (5, 2)])
@pytest.mark.parametrize("wrap", [int, dsl.tensor, lambda n: dsl.tensor(n, dsl.i64)], ids=["int", "i32", "i64"])
def test_fori_loop_counts_as_range_does(lower, upper, wrap):
    expected = 0
    for i in range(lower, upper):
        expected = 3 * expected + i

    assert dsl.fori_loop(lower, wrap(upper), lambda i, total: 3 * total + i.astype(dsl.i32), 0).item() == expected


def test_grad_passes_through_a_loop_between_ints():
    def power(x):
        return dsl.fori_loop(0, 3, lambda i, y: y * x, dsl.ones(2), unroll=True).sum()

    assert dsl.grad(power)(x).tolist() == [27, 48]


@pytest.mark.parametrize("length", [0, 1, 2, 5])
@pytest.mark.parametrize("reverse", [False, True])
def test_associative_scan_agrees_with_jax_on_a_product_that_does_not_commute(length, reverse):
    found = dsl.associative_scan(dsl.matmul, dsl.tensor(DATA[:length]), reverse)

    expected = jax.lax.associative_scan(jnp.matmul, DATA[:length], reverse)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, strict=True)


def test_associative_scan_hands_out_slices_that_keep_the_axis():
    def join(a, b):
        return {"sum": dsl.einsum("a b t -> a b t", a["sum"] + b["sum"])}

    found = dsl.associative_scan(join, {"sum": dsl.tensor(DATA.T)}, axis=-1)

    np.testing.assert_allclose(found["sum"], DATA.T.cumsum(-1), rtol=1e-5)


def test_associative_scan_takes_a_function_of_records_under_vmap():
    def compose(first, second):
        return dsl.nn.Linear(first.weight @ second.weight)

    found = dsl.associative_scan(dsl.vmap(compose), dsl.vmap(dsl.nn.Linear)(dsl.tensor(DATA)))

    np.testing.assert_allclose(found.weight[-1], np.linalg.multi_dot(DATA), atol=1e-6)


@pytest.mark.parametrize("reverse", [False, True])
def test_associative_scan_has_the_same_values_at_a_symbolic_length(reverse):
    def products(array):
        return dsl.associative_scan(dsl.matmul, dsl.tensor(array), reverse).array

    exported = jax.export.export(jax.jit(products))(jax.ShapeDtypeStruct(jax.export.symbolic_shape("t, 2, 2"), "f4"))

    np.testing.assert_allclose(exported.call(DATA), products(DATA), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("outer", [lambda f: f, dsl.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "double",
    [
        lambda x: dsl.switch(1, [dsl.negative, lambda x: x + x], x),
        lambda x: dsl.fori_loop(0, 2, lambda i, total: total + x, dsl.zeros_like(x)),
        lambda x: dsl.associative_scan(dsl.add, dsl.stack([x, x]))[1],
        lambda x: dsl.lift(jnp.cumsum)(dsl.stack([x, x]))[1],
    ],
)
def test_64_bits_are_kept(double, outer):
    assert outer(double)(dsl.tensor(1 + 1e-10, dsl.f64)).item() == 2 * (1 + 1e-10)
    assert outer(double)(dsl.tensor(2**40 + 1, dsl.i64)).item() == 2**41 + 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: dsl.switch(0, [lambda: x, lambda: x, lambda: x[:1]]),
            r"f32\[2\] in branch 0, but f32\[1\] in branch 2",
        ),
        (lambda: dsl.switch(x[0], [lambda: x]), r"needs an integer for index, but got f32\[\]"),
        (lambda: dsl.switch(dsl.arange(2), [lambda: x]), "needs one integer for index"),
        (lambda: dsl.switch(0, dsl.sin, dsl.cos), "needs a list of functions"),
        (lambda: dsl.fori_loop(0, 2, lambda i, y: y + x, 0.0), r"body changes carry from f32\[\] to f32\[2\]"),
        (lambda: dsl.fori_loop(0, 2.0, lambda i, y: y, x), "needs an integer for upper, but got float"),
        (lambda: dsl.fori_loop(dsl.tensor(0), dsl.tensor(2, dsl.u8), lambda i, y: y, x), "needs one dtype"),
        (lambda: dsl.fori_loop(0, 2**31, lambda i, y: y, x), "overflows"),
        (lambda: dsl.associative_scan(dsl.less, x), r"changes a slice of elems from f32\[1\] to bool\[1\]"),
        (lambda: dsl.associative_scan(dsl.add, (x, x[:1])), "needs one size along its axis"),
        (lambda: dsl.associative_scan(dsl.add, [1, 2]), "needs tensors for elems"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(dsl.TensorTypeError, match=message):
        call()


def test_lift_wraps_each_array_and_leaves_keys_and_other_values():
    def function(key, pair, *, name):
        assert isinstance(pair["a"], jax.Array)
        return jax.random.split(key), jnp.asarray(2.0), {name: pair["a"] * pair["b"]}, "text"

    keys, weak, named, text = dsl.lift(function)(dsl.random.key(0), {"a": x, "b": 2}, name="twice")

    assert (isinstance(keys, jax.Array), keys.shape, text) == (True, (2,), "text")
    assert (named["twice"].tolist(), weak.array.weak_type) == ([6, -8], False)


@pytest.mark.parametrize("dtype", [dsl.f64, np.float64, jnp.float64, "float64"])
def test_lift_keeps_64_bits_that_an_argument_names(dtype):
    assert dsl.lift(jnp.linspace)(0, 1, 4, dtype=dtype).tolist()[1] == 1 / 3
    assert dsl.lift(jnp.linspace)(0, 1, 4).dtype == np.float32


def recurrence(gates: Rows, inputs: Rows) -> Rows:
    return dsl.associative_scan(lambda a, b: (a[0] * b[0], b[0] * a[1] + b[1]), (gates, inputs))[1]


def recurrence_gradient(gates: Rows, inputs: Rows) -> Rows:
    return dsl.grad(lambda gates: recurrence(gates, inputs).sum())(gates)


def row_total(rows: Rows) -> Vector:
    return dsl.fori_loop(0, rows.shape[0], lambda i, total: total + rows[i], dsl.zeros_like(rows[0]))


@dsl.typed(where="times >= 0")
def repeated(x: Vector, times: int, more: Index) -> Vector:
    return dsl.fori_loop(1, more, lambda i, y: y * 2, dsl.fori_loop(0, times, lambda i, y: y + x, x))


def activation(x: Vector, kind: Index) -> Vector:
    return dsl.switch(kind, [dsl.relu, dsl.tanh, lambda x: x], x)


def raw_outer(a: Float[Array, "d"]) -> Float[Array, "d d"]:
    return jnp.outer(a, a)


def lifted(x: Vector) -> Float[Tensor, "d d"]:
    return dsl.lift(raw_outer)(dsl.lift(jax.nn.mish)(x))


@pytest.mark.parametrize("function", [recurrence, recurrence_gradient, row_total, repeated, activation, lifted])
def test_it_is_proved_with_no_warning(function):
    report = dsl.check(function)

    assert (report.verdict, report.diagnostics) == ("proved", []), str(report)


def test_a_lifted_function_is_tried_at_the_sizes_that_jax_treats_specially():
    def squeezed(rows: Rows) -> Rows:
        return dsl.lift(jnp.squeeze)(dsl.lift(jnp.expand_dims)(rows, 0))

    assert dsl.check(squeezed).verdict == "refuted"
