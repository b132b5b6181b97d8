import functools
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Float, Int

import dsl
from dsl import Tensor, nn

Vector, Scalar = Float[Tensor, "d"], Float[Tensor, ""]
Layer = Annotated[nn.Linear, dsl.dims(d_in="d", d_out="o")]
RNG = np.random.default_rng(0)
W, X, V = (RNG.normal(size=shape).astype(np.float32) for shape in ((3, 2), 3, 3))
w, x, v = map(dsl.tensor, (W, X, V))


def assert_same(ours, theirs):
    assert all(type(leaf) is Tensor for leaf in jax.tree.leaves(ours, lambda node: isinstance(node, Tensor)))
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, np.asarray(b), rtol=1e-5, atol=1e-6, strict=True)


def outputs(xp):
    return lambda x, w: {"h": xp.tanh(x @ w), "m": (w.T * x, (x**3).sum())}


@pytest.mark.parametrize("name", ["jacobian", "hessian"])
@pytest.mark.parametrize("argnums", [0, 1, (1, 0)])
def test_derivatives_of_trees_by_trees_agree_with_jax(name, argnums):
    ours = dsl.jit(getattr(dsl, name)(outputs(dsl), argnums))(x, w)

    assert_same(ours, jax.jit(getattr(jax, name)(outputs(jnp), argnums))(X, W))


@pytest.mark.parametrize("transform", [dsl.jacobian, dsl.hessian])
def test_aux_comes_beside_the_derivative(transform):
    derivative, aux = transform(lambda x: (dsl.sin(x), {"top": x.argmax(), "name": "a"}), has_aux=True)(x)

    assert derivative.equals(transform(dsl.sin)(x))
    assert (aux["top"].item(), aux["name"]) == (X.argmax(), "a")


def test_the_jacobian_by_a_record_is_a_stack_with_zeros_for_what_is_not_trained():
    @dsl.record
    class Scale:
        gain: Vector
        shift: Annotated[Vector, dsl.buffer]
        steps: Int[Tensor, ""]

    scale = Scale(x, v, dsl.tensor(4))

    found = dsl.jacobian(lambda s: (s.gain * s.shift)[:2])(scale)

    assert_same(found, [np.diag(V)[:2], np.zeros((2, 3), np.float32), np.zeros(2, np.int32)])
    assert not dsl.grad(lambda s: s.gain @ s.shift)(scale).shift.any()


def test_a_complex_result_needs_holomorphic():
    z = dsl.tensor([1 + 2j])

    assert dsl.jacobian(lambda z: z * z, holomorphic=True)(z).tolist() == [[2 + 4j]]
    with pytest.raises(dsl.DTypeError, match=r"needs real tensors, but the result is c64\[1\]"):
        dsl.jacobian(lambda z: z * z)(z)


def test_jvp_and_vjp_agree_with_jax():
    value, pull_back = dsl.vjp(outputs(dsl), x, w)
    expected, theirs = jax.vjp(outputs(jnp), X, W)

    assert_same(dsl.jvp(outputs(dsl), (x, w), (v, w)), jax.jvp(outputs(jnp), (X, W), (V, W)))
    assert_same((value, pull_back(value)), (expected, theirs(expected)))


def test_integers_have_tangents_of_zeros_in_their_own_dtype():
    i = dsl.tensor([2, 0])

    def pick(x, i):
        return x[i], i + 1

    (picked, _), pull_back = dsl.vjp(pick, x, i)

    assert_same(dsl.jvp(pick, (x, i), (v, i))[1], [V[[2, 0]], np.int32([0, 0])])
    assert_same(pull_back((picked, i)), [X * np.float32([1, 0, 1]), np.int32([0, 0])])


def test_a_number_is_a_tangent_of_a_scalar():
    _, pull_back, aux = dsl.vjp(lambda x: (x @ x, "aux"), x, has_aux=True)

    assert_same(pull_back(1.0), [2 * X])
    assert_same(dsl.jvp(lambda t: x * t, (2.0,), (1.0,)), [2 * X, X])
    assert aux == "aux"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dsl.jvp(dsl.sin, x, v), r"tuple for primals.*\n.*`\(x,\)`"),
        (lambda: dsl.jvp(dsl.sin, (x,), (w,)), r"got f32\[3 2\] for tangents\[0\], but its primal is f32\[3\]"),
        (lambda: dsl.vjp(lambda x: {"y": x}, x)[1]({"y": v[:2]}), r"got f32\[2\] for cotangent\['y'\]"),
        (lambda: dsl.vjp(dsl.abs, dsl.tensor(1)), "needs a floating tensor among its primals"),
        (lambda: dsl.jacobian(lambda x: x > 0)(x), r"returns a floating tensor, but it returns bool\[3\]"),
        (lambda: dsl.hessian(dsl.sin, has_aux=True)(x), "returns a pair"),
        (lambda: dsl.jacobian(dsl.abs)(dsl.tensor([1])), "holds no floating tensor"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(dsl.TensorTypeError, match=message):
        call()


def make_clipped(bwd=lambda limit, _, g: (dsl.clip(g, -limit, limit),), fwd=lambda x, limit: (x, None)):
    @functools.partial(dsl.custom_vjp, nondiff_argnums=(1,))
    def clipped(x: Vector, limit: float = 0.5) -> Vector:
        return x

    clipped.defvjp(fwd, bwd)
    return clipped


@pytest.mark.parametrize("inner", [lambda f: f, dsl.jit, dsl.checkpoint])
def test_custom_vjp_gives_its_own_gradient_under_other_transforms(inner):
    clipped = make_clipped()

    @inner
    def loss(x: Vector, limit: float) -> Scalar:
        return clipped(x, limit=limit) @ x

    expected = X + np.clip(X, -0.25, 0.25)
    assert_same(dsl.grad(loss)(x, 0.25), expected)
    assert_same(dsl.vmap(dsl.grad(loss))(dsl.stack([x, -x]), 0.25), np.stack([expected, -expected]))


@pytest.mark.parametrize("inner", [lambda f: f, dsl.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("dtype", [dsl.f32, dsl.f64])
def test_custom_vjp_gives_a_gradient_for_a_python_float(inner, dtype):
    scale = dsl.custom_vjp(lambda x, s: x * s)
    scale.defvjp(lambda x, s: (x * s, (x, s)), lambda kept, g: (g * kept[1], 10 * (g * kept[0]).sum()))
    loss = inner(lambda x, s: scale(x, s).sum())

    assert dsl.grad(loss)(x.astype(dtype), 2.0).tolist() == [2, 2, 2]
    assert float(dsl.grad(loss, 1)(x.astype(dtype), 2.0)) == pytest.approx(10 * X.sum(), rel=1e-5)


def test_custom_vjp_takes_records_residuals_and_none():
    @dsl.custom_vjp
    def apply(layer, x, i):
        return layer(x), i

    def bwd(kept, cotangent):
        _, x = kept
        assert cotangent[1].dtype == np.int32
        return nn.Linear(2 * dsl.outer(x, cotangent[0]), None), None, None

    apply.defvjp(lambda layer, x, i: (apply(layer, x, i), (layer, x)), bwd)

    found = dsl.grad(lambda layer, x: apply(layer, x, dsl.tensor(1))[0].sum(), (0, 1))(nn.Linear(w, None), x)

    assert_same(found, [2 * np.outer(X, np.ones(2, np.float32)), 0 * X])


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (
            {"bwd": lambda limit, _, g: g},
            r"a gradient for each of x, but it returns f32\[3\]\n.*`return \(gradient,\)`",
        ),
        ({"bwd": lambda limit, _, g: (g[:2],)}, r"got f32\[2\] for the gradient of x, but that argument is f32\[3\]"),
        ({"fwd": lambda x, limit: x}, "fwd must return a pair"),
        ({"fwd": lambda x, limit: (x[:2], None)}, r"fwd gives f32\[2\] for the value, but the function gives f32\[3\]"),
    ],
)
def test_a_rule_of_the_wrong_type_is_an_error_and_is_refuted(rules, message):
    clipped = make_clipped(**rules)

    def gradient(x: Vector) -> Vector:
        return dsl.grad(lambda x: clipped(x).sum())(x)

    with pytest.raises(dsl.TensorTypeError, match=message):
        gradient(x)
    assert dsl.check(gradient).verdict == "refuted"


def test_an_eager_gradient_passes_through_rules_that_use_numpy():
    sine = dsl.custom_vjp(lambda x: dsl.tensor(np.sin(np.asarray(x))))
    sine.defvjp(lambda x: (sine(x), x), lambda x, g: (g * dsl.cos(x),))

    assert_same(dsl.grad(lambda x: sine(x).sum())(x), np.cos(X))


def test_checkpoint_keeps_values_and_computes_them_again():
    def loss(x, mode, scale):
        return (dsl.sin(dsl.sin(x)) * scale).sum() if mode == "twice" else x.sum()

    def sines(function):
        return str(jax.make_jaxpr(lambda x: dsl.grad(function)(x, "twice", scale=2))(x)).count(" sin ")

    saving = dsl.checkpoint(loss, policy=jax.checkpoint_policies.nothing_saveable)

    assert_same(dsl.grad(saving)(x, "twice", scale=2), 2 * np.cos(np.sin(X)) * np.cos(X))
    assert sines(saving) > sines(loss)


def test_checkpoint_takes_a_layer_and_leaves_a_static_tensor_known():
    layer = nn.Linear(w, None)

    assert_same(dsl.grad(lambda layer: dsl.checkpoint(layer)(x).sum())(layer), np.outer(X, np.ones(2, np.float32)))
    assert dsl.checkpoint(lambda x, n: x[: n.item()], static_argnums=1)(x, dsl.tensor(2)).shape == (2,)


def cube_with_rules():
    cube = dsl.custom_vjp(lambda x: x**3)
    cube.defvjp(lambda x: (x**3, x), lambda x, g: (3 * x * x * g,))
    return cube


WIDE = {
    "jacobian": lambda x: dsl.jacobian(lambda x: x**3)(x),
    "hessian": lambda x: dsl.hessian(lambda x: x**4 / 4)(x),
    "jvp": lambda x: dsl.jvp(lambda x: x**3, (x,), (1.0,))[1],
    "vjp": lambda x: dsl.vjp(lambda x: x**3, x)[1](1.0)[0],
    "checkpoint": lambda x: dsl.grad(dsl.checkpoint(lambda x: x**3))(x),
    "custom_vjp": lambda x: dsl.grad(cube_with_rules())(x),
    "lift": lambda x: dsl.grad(dsl.lift(lambda a: jnp.power(a, 3.0)))(x),
}


@pytest.mark.parametrize("name", WIDE)
@pytest.mark.parametrize("outer", [lambda f: f, dsl.jit], ids=["eager", "jit"])
def test_64_bits_are_kept(name, outer):
    found = outer(WIDE[name])(dsl.tensor(1 + 1e-10, dsl.f64))

    assert found.dtype == np.float64
    assert found.item() == pytest.approx(3 * (1 + 1e-10) ** 2, rel=1e-14)


def test_the_function_of_vjp_keeps_64_bits_that_only_the_body_used():
    def excess(x):
        wide = x.astype(dsl.f64)
        return (wide * (1 + 1e-10) - wide).astype(dsl.f32)

    _, pull_back = dsl.vjp(excess, x)

    np.testing.assert_allclose(pull_back(dsl.ones(3))[0], np.full(3, 1e-10), rtol=1e-5)


def sensitivity(layer: Layer, x: Vector) -> Float[Tensor, "o d"]:
    return dsl.jacobian(lambda x: dsl.tanh(layer(x)))(x)


def tangent_kernel(layer: Layer, x: Vector) -> Annotated[nn.Linear, dsl.dims("o", d_in="d", d_out="o")]:
    return dsl.jacobian(lambda layer: layer(x))(layer)


def curvature(w: Float[Tensor, "d o"], x: Vector) -> Float[Tensor, "d o d"]:
    return dsl.hessian(lambda w, x: dsl.tanh(x @ w).sum(), (0, 1))(w, x)[0][1]


def gauss_newton(w: Float[Tensor, "d o"], x: Vector, v: Vector) -> Vector:
    predict = dsl.checkpoint(lambda x: dsl.tanh(x @ w))
    return dsl.vjp(predict, x)[1](dsl.jvp(predict, (x,), (v,))[1])[0]


def clipped_gradient(x: Vector, limit: float) -> Vector:
    return dsl.grad(lambda x: make_clipped()(x, limit).sum())(x)


@dsl.typed
def project(x: Vector, w: Float[Tensor, "d o"]) -> Float[Tensor, "o"]:
    return x @ w


@pytest.mark.parametrize(
    "function",
    [
        *(sensitivity, tangent_kernel, curvature, gauss_newton, clipped_gradient, make_clipped()),
        *(dsl.jacobian(project, (0, 1)), dsl.hessian(project), dsl.checkpoint(project)),
    ],
)
def test_it_is_proved_with_no_warning(function):
    report = dsl.check(function)

    assert (report.verdict, report.diagnostics) == ("proved", []), str(report)


def test_a_transposed_jacobian_is_refuted():
    def wrong(w: Float[Tensor, "d o"], x: Vector) -> Float[Tensor, "d o"]:
        return dsl.jacobian(project)(x, w)

    assert "[o d]" in dsl.check(wrong).diagnostics[0].message


@pytest.mark.parametrize("value_of", [lambda f, x: dsl.value_and_grad(f)(x)[0], lambda f, x: dsl.vjp(f, x)[0]])
def test_an_outer_derivative_passes_through_a_buffer(value_of):
    @dsl.record
    class Scale:
        weight: Vector
        gain: Annotated[Vector, dsl.buffer]

    def squares(x):
        return value_of(lambda scale: (scale.weight * scale.gain).sum(), Scale(x, x))

    assert dsl.grad(squares)(dsl.tensor([1.0, 2.0, 3.0])).tolist() == [2, 4, 6]
