"""64-bit tensors keep their bits, and leave JAX's defaults alone in the code around them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Float, Float32, Float64, Int, Int64

import dsl
import dsl.onnx
from dsl import Tensor


def defaults():
    """What a body can tell of the flag. The draws go into one f32 number."""
    key = jax.random.key(3)
    made = jnp.zeros(2), jnp.arange(2), jnp.asarray(np.ones(2)), jnp.argmax(jnp.ones(2)), jnp.fft.fftfreq(3)
    assert [array.dtype.itemsize for array in made] == [4] * 5
    return dsl.tensor(jax.random.normal(key) + jax.random.randint(key, (), 0, 1000)).astype(dsl.f32)


def body(x: Tensor) -> Tensor:
    return (x + 1).sum().astype(dsl.f32) + defaults()


def in_while_loop(x):
    def goes_on(carry):
        return carry[0] < defaults() * 0 + 1

    return dsl.while_loop(goes_on, lambda carry: (carry[0] + 1, body(carry[2]), carry[2]), (0.0, 0.0, x))[1]


WRAPPERS = {
    "jit": lambda x: dsl.jit(body, prove=False)(x),
    "grad": lambda x: dsl.grad(lambda w, x: w * body(x))(dsl.tensor(1.0), x),
    "vmap": lambda x: dsl.vmap(body)(x[None])[0],
    "scan": lambda x: dsl.scan(lambda _, row: (None, body(row)), None, x[None])[1][0],
    "cond": lambda x: dsl.cond(dsl.tensor(True), body, lambda x: -body(x), x),
    "while_loop": in_while_loop,
    "map": lambda x: x[:1].map(lambda _: body(x))[0],
    "closure": lambda x: dsl.jit(lambda: body(x), prove=False)(),
}


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.float64])
@pytest.mark.parametrize("outer", [lambda f: f, lambda f: dsl.jit(f, prove=False)], ids=["alone", "in jit"])
@pytest.mark.parametrize("name", WRAPPERS)
def test_a_64_bit_tensor_changes_no_default_and_no_draw(name, outer, dtype):
    result = outer(lambda x: WRAPPERS[name](x))(dsl.tensor(np.array([1, 2], dtype)))

    assert result.item() == pytest.approx(5 + defaults().item(), rel=1e-6)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("dtype", [dsl.i64, dsl.f64])
def test_a_proof_a_shard_and_an_export_see_the_same_defaults(dtype):
    def f(x: (Int64 if dtype is dsl.i64 else Float64)[Tensor, "n"]) -> Float32[Tensor, ""]:
        return body(x)

    x, expected = dsl.tensor([1, 2], dtype), pytest.approx(5 + defaults().item(), rel=1e-6)
    mesh = jax.make_mesh((1,), ("data",), axis_types=(jax.sharding.AxisType.Auto,))
    exported = dsl.export(f, platforms="cpu")

    assert dsl.check(f).verdict == "proved"
    assert dsl.shard(f, mesh, n="data")(x).item() == expected
    with jax.enable_x64(True):
        assert exported.call(x.array).item() == expected


def test_raw_code_on_i64_labels_runs_as_on_i32_labels():
    @dsl.jit
    def loss(logits: Float32[Tensor, "n 3"], labels: Int[Tensor, "n"]) -> Float32[Tensor, ""]:
        noise = jax.random.uniform(jax.random.key(0), logits.shape)
        return dsl.tensor((jax.nn.one_hot(labels.array, 3) * noise * logits.array).sum())

    logits = dsl.tensor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])

    for run in loss, dsl.grad(loss), dsl.jit(dsl.grad(loss)):
        assert run(logits, dsl.tensor([2, 0], dsl.i64)).tolist() == run(logits, dsl.tensor([2, 0])).tolist()


BESIDE_A_PYTHON_INT = {
    "slice": lambda x, i: jax.lax.dynamic_slice(x, (i, 0), (1, 2)),
    "slice from the end": lambda x, i: jax.lax.dynamic_slice(x, (-i, -2), (1, 2)),
    "update": lambda x, i: jax.lax.dynamic_update_slice(x, 2 * x[:1], (i, 0)),
    "mapped slice": lambda x, i: jax.vmap(lambda i: jax.lax.dynamic_slice(x, (i, 1), (1, 2)))(jnp.stack([i, i + 1])),
    "scan": lambda x, i: x[jax.lax.scan(lambda total, i: (total + i, None), 0, jnp.stack([i, i]))[0]],
    "fori_loop": lambda x, i: x[jax.lax.fori_loop(0, 2, lambda _, total: total + i, 0)],
    "while_loop": lambda x, i: x[jax.lax.while_loop(lambda total: total < 2, lambda total: total + i, 0)],
}


@pytest.mark.parametrize("name", BESIDE_A_PYTHON_INT)
def test_an_i64_beside_a_python_int_changes_no_draw(name):
    def noisy(x, i):
        return (BESIDE_A_PYTHON_INT[name](x, i) * jax.random.uniform(jax.random.key(0))).sum()

    x, i = jnp.arange(12.0).reshape(4, 3), dsl.tensor(1, dsl.i64)

    value, slope = dsl.jit(dsl.value_and_grad(lambda x, i: dsl.tensor(noisy(x.array, i.array))))(dsl.tensor(x), i)

    np.testing.assert_allclose(value, noisy(x, jnp.int32(1)), rtol=1e-6)
    np.testing.assert_allclose(slope, jax.grad(noisy)(x, jnp.int32(1)), rtol=1e-6)


def test_a_count_that_starts_as_a_python_int_keeps_64_bits():
    total = dsl.jit(lambda x: dsl.tensor(jax.lax.scan(lambda total, i: (total + i, None), 0, x.array)[0]))

    assert total(dsl.tensor([2**40, 1], dsl.i64)).item() == 2**40 + 1


def test_other_arguments_come_in_as_they_do_beside_i32_labels():
    @dsl.jit
    def f(labels, rate, count, table):
        return labels + 1, jnp.asarray(rate), jnp.asarray(count), table

    for _ in range(2):
        results = f(dsl.tensor([1], dsl.i64), 0.1, 3, np.ones(2))
        assert [x.dtype for x in results] == [np.int64, np.float32, np.int32, np.float32]


def test_a_custom_derivative_sees_the_same_defaults():
    double = jax.custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (2 * x, None), lambda _, g: (g * jnp.full(g.shape, 2.0) + 0 * defaults().array,))

    gradient = dsl.grad(lambda x, i: Tensor(double(x.array))[i].sum())(dsl.ones(2), dsl.tensor([1], dsl.i64))

    assert gradient.tolist() == [0, 2]


def test_an_onnx_operator_on_i64_changes_no_default():
    @dsl.jit(prove=False)
    def f(x):
        return dsl.onnx.opset(13).ArgMax(x, keepdims=0) + 2**40, defaults()

    position, drawn = f(dsl.tensor([1.0, 3.0]))

    assert (position.item(), drawn.item()) == (2**40 + 1, pytest.approx(defaults().item(), rel=1e-6))


RAW_F64 = {
    "sinc": lambda x: Tensor(jnp.sinc(x.array)),
    "constants inside JAX": lambda x: Tensor(jax.nn.gelu(x.array)),
    "a Python float": lambda x: Tensor(jnp.where(x.array > 0.5, x.array, 0.1)),
    "a NumPy array": lambda x: Tensor(x.array * np.array([0.1, 0.3])),
    "lax": lambda x: Tensor(jax.lax.mul(x.array, 0.1)),
    "a scalar from jnp": lambda x: x * jnp.sqrt(2.0),
    "an array from jnp": lambda x: x * Tensor(jnp.linspace(0.1, 0.3, 2)),
    "JAX's own grad": lambda x: Tensor(jax.grad(lambda a: dsl.tanh(Tensor(a) * 0.1).sum().array)(x.array)),
    "JAX's own jit": lambda x: jax.jit(lambda x, scale: x * scale)(x, 0.1),
    "an inner dsl.jit": lambda x: dsl.jit(lambda x, scale: x * scale, prove=False)(x, 0.1),
}


@pytest.mark.parametrize("name", RAW_F64)
def test_raw_code_on_f64_keeps_every_digit(name):
    x, compiled = dsl.tensor([0.3, 0.7], dsl.f64), dsl.jit(lambda x: RAW_F64[name](x), prove=False)
    with jax.enable_x64(True):
        expected = np.asarray(jax.jit(RAW_F64[name])(x))

    for _ in range(2):
        np.testing.assert_allclose(np.asarray(compiled(x)), expected, rtol=1e-14, strict=True)


def test_raw_code_on_i64_keeps_every_bit():
    f = dsl.jit(lambda i: Tensor(i.array.max() + 2**40), prove=False)

    assert f(dsl.tensor([2**41 + 1, 2], dsl.i64)).item() == 2**41 + 2**40 + 1


def test_a_python_float_reaches_f64_whole():
    @dsl.jit
    def scaled(x: Float[Tensor, "n"], by: float) -> Float[Tensor, "n"]:
        return x * by

    assert scaled(dsl.ones(1, dsl.f64), 0.1).tolist() == [0.1]


def test_numpy_arrays_keep_their_bits_in_a_transform():
    assert dsl.scan(lambda _, x: (None, x), None, np.array([2**40 + 1]))[1].tolist() == [2**40 + 1]
    assert dsl.grad(lambda x: x * x)(np.array(0.1)).item() == 0.2


def test_with_the_flag_on_a_body_sees_it_on():
    with jax.enable_x64(True):
        for dtype in dsl.i32, dsl.i64, dsl.f64:
            assert dsl.jit(lambda x: jnp.zeros(1), prove=False)(dsl.ones(1, dtype)).dtype == np.float64


def test_an_error_about_dtypes_is_the_one_that_i32_labels_get():
    @dsl.jit(prove=False)
    def f(x, labels):
        return x * dsl.tensor(jnp.ones(2)) + labels

    with pytest.raises(dsl.DTypeError, match=r"add needs one dtype, but x1 is f32\[2\] and x2 is i64\[2\]"):
        f(dsl.ones(2), dsl.ones(2, dsl.i64))


def raises(call):
    try:
        call()
    except dsl.TensorTypeError:
        return True
    return False


UNCOMPILED = {
    "operators": (lambda x: dsl.sort(x * 2)[::-1] + x.sum(), False),
    "raw code": (lambda x: Tensor(x.array * 2), True),
    "JAX's own vmap": (jax.vmap(lambda x: x * 2), True),
    "raw code in our vmap": (dsl.vmap(lambda x: Tensor(x.array * 2)), False),
    "our scan": (lambda x: dsl.scan(lambda total, x: (total + x, total), x.sum(), x)[1], False),
    "an ONNX operator": (lambda x: dsl.onnx.opset(14).Add(x, x), False),
}


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
@pytest.mark.parametrize("kind", [Int64, Float64])
@pytest.mark.parametrize("name", UNCOMPILED)
def test_a_proof_has_the_settings_of_the_call(name, kind):
    compute, narrows = UNCOMPILED[name]

    def f(x: kind[Tensor, "n"]) -> kind[Tensor, "n"]:
        return compute(x)

    x = dsl.ones(3, dsl.i64 if kind is Int64 else dsl.f64)

    assert raises(lambda: dsl.typed(f, prove=False)(x)) == narrows
    assert dsl.check(f).verdict == ("refuted" if narrows else "proved")
    assert dsl.check(dsl.jit(f)).verdict == "proved"
    assert dsl.jit(f)(x).dtype == x.dtype


def test_a_typed_function_of_raw_f64_code_runs_under_jit():
    @dsl.typed
    def sinc(x: Float64[Tensor, "n"]) -> Float64[Tensor, "n"]:
        return Tensor(jnp.sinc(x.array))

    result = dsl.jit(lambda x: sinc(x))(dsl.tensor([0.3], dsl.f64))

    assert result.item() == pytest.approx(np.sinc(0.3), rel=1e-14)


def test_a_function_of_raw_f64_arrays_is_proved_as_its_callers_run_it():
    def sinc(x: Float64[jax.Array, "n"]) -> Float64[jax.Array, "n"]:
        return jnp.sinc(x)

    assert dsl.check(sinc).verdict == "proved"
