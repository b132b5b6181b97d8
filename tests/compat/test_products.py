"""A product with one repeated value is right when it is reduced, however it comes to be compiled."""

import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import onnx.parser
import pytest
from jaxtyping import Array, Float

import dsl
from dsl import Tensor
from dsl._compat.fusions import IS_BEFORE_0_12, guard_fusions

X = np.random.default_rng(0).integers(0, 4, (64, 64)).astype(np.float32)
TOTAL = (X @ np.ones((64, 64), np.float32)).sum(0)


def total(x: Float[Tensor, "n 64"]) -> Float[Tensor, "64"]:
    return (x @ dsl.ones((64, 64), dtype=x.dtype)).sum(0)


@pytest.mark.parametrize(
    "product",
    [
        dsl.matmul,
        lambda x, w: dsl.einsum("n k, k m -> n m", x, w),
        lambda x, w: dsl.einsum("n k, k m -> m n", x, w).T,
        lambda x, w: (w @ x.T).T,
        lambda x, w: dsl.tensordot(x, w, 1),
        lambda x, w: dsl.nn.Linear(w, None)(x),
        lambda x, w: dsl.conv(x.reshape((8, 8, 64)), w[None, None]).reshape((64, 64)),
        lambda x, w: dsl.onnx.opset(13).Gemm(x, w),
    ],
)
def test_each_product_is_right_under_the_users_jit(product):
    result = jax.jit(lambda x: product(x, dsl.ones((64, 64))).sum(0))(dsl.tensor(X))

    np.testing.assert_array_equal(result, TOTAL)


@pytest.mark.parametrize("dtype", [dsl.f16, dsl.bf16, dsl.f32, dsl.f64])
def test_each_dtype_is_right_under_our_jit(dtype):
    np.testing.assert_allclose(dsl.jit(total)(dsl.tensor(X, dtype)).tolist(), TOTAL, rtol=1e-2)


def test_it_is_right_in_a_scan_a_vmap_and_an_export():
    stack = dsl.tensor(np.stack([X, 2 * X]))

    np.testing.assert_array_equal(dsl.scan(lambda c, x: (c, total(x)), dsl.zeros(1), stack)[1], [TOTAL, 2 * TOTAL])
    np.testing.assert_array_equal(jax.jit(jax.vmap(total))(stack), [TOTAL, 2 * TOTAL])
    np.testing.assert_array_equal(dsl.export(total).call(X), TOTAL)


def test_attention_over_constant_values_gives_that_constant():
    q = dsl.tensor(X[:, None] / 8)

    result = jax.jit(lambda q: dsl.attention(q, q, dsl.full((64, 1, 64), 3.0)).mean(0))(q)

    np.testing.assert_allclose(result, 3, rtol=1e-5)


def test_a_gradient_with_a_constant_operand_is_right():
    def slope(x, weights):
        return jax.grad(lambda x: ((x @ dsl.ones((64, 64))) * weights).sum().array)(x).sum(0)

    np.testing.assert_array_equal(jax.jit(slope)(dsl.tensor(X), dsl.tensor(X)), TOTAL)


def test_a_gradient_with_a_constant_cotangent_is_right():
    def squared_norm(x, w):
        return (jax.grad(lambda w: dsl.conv(x, w).sum().array)(w) ** 2).sum()

    result = jax.jit(squared_norm)(dsl.tensor(X.reshape(1, 8, 8, 64)), dsl.tensor(X[None, None]))

    assert result.item() == pytest.approx(64 * (X.sum(0) ** 2).sum())


def test_an_onnx_model_is_right_under_the_users_jit(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 13]> g (float[64, 64] x) => (float[64] y)
    <int64[2] shape = {64, 64}, int64[1] axes = {0}> {
        w = ConstantOfShape<value = float[1] {1}>(shape)
        product = MatMul(x, w)
        y = ReduceSum<keepdims = 0>(product, axes)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    model = dsl.onnx.load(tmp_path / "model.onnx")

    np.testing.assert_array_equal(jax.jit(lambda x: model(x=x)["y"])(dsl.tensor(X)), TOTAL)


def test_jax_code_in_a_compiled_body_is_right():
    @dsl.jit
    def raw(x: Float[Array, "n 64"]) -> Float[Array, "64"]:
        return jax.jit(lambda x: x @ jnp.ones((64, 64)))(x).sum(0)

    np.testing.assert_array_equal(raw(jnp.asarray(X)), TOTAL)


@pytest.mark.parametrize("sizes", [(7, 7, 7), (8, 2, 2), (2, 8, 2), (2, 2, 8)])
def test_small_products_are_right_on_both_sides_of_the_least_size_that_is_fused(sizes):
    rows, terms, columns = sizes
    x = np.resize(X, (1024, rows, terms))

    result = jax.jit(lambda x: (x @ dsl.ones((1024, terms, columns))).sum(0))(dsl.tensor(x))

    np.testing.assert_array_equal(result, x.sum(0) @ np.ones((terms, columns)))


def test_the_guard_does_not_part_a_weights_gradient_from_its_transposition():
    guard_fusions()

    text = jax.jit(jax.grad(lambda w, x: jnp.sin(x @ w).sum())).lower(X, X).as_text()

    (transposed,) = re.findall(r"stablehlo.transpose (%\d+)", text)
    assert f"{transposed} = stablehlo.dot_general" in text


def test_a_transposed_product_keeps_the_rounding_that_was_asked_for():
    guard_fusions()
    x = np.float32([[1 + 2**-12, 3]])

    rounded = jax.jit(lambda x: jax.lax.reduce_precision(x.T @ x, 5, 10).T)(x)

    np.testing.assert_array_equal(rounded, (x.T @ x).astype(np.float16))


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_only_the_faulty_compiler_gets_the_guard(platform):
    guard_fusions()

    text = jax.jit(lambda x: x @ x).trace(X).lower(lowering_platforms=(platform,)).as_text()

    assert text.count("stablehlo.reduce_precision") == (IS_BEFORE_0_12 and platform == "cpu")


@pytest.mark.skipif(not IS_BEFORE_0_12, reason="this JAX needs no guard")
def test_importing_leaves_jax_alone_and_decorating_a_function_is_a_use():
    script = """
import dsl, jax, numpy as np
def is_guarded():
    traced = jax.jit(lambda x: x @ x).trace(np.ones((8, 8), np.float32))
    return "reduce_precision" in traced.lower(lowering_platforms=("cpu",)).as_text()
before = is_guarded()
dsl.jit(lambda x: x)
print(before, is_guarded())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "True"]
