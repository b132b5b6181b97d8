import traceback

import jax
import numpy as np
import pytest
from jaxtyping import Bool, Float, Int, PRNGKeyArray

import dsl
from dsl import Tensor

RNG = np.random.default_rng(0)
W, X = RNG.normal(size=3).astype(np.float32), RNG.normal(size=(5, 3)).astype(np.float32)


def assert_close(result, expected):
    np.testing.assert_allclose(result, expected, rtol=1e-5, strict=True)


@dsl.typed
def loss(w: Float[Tensor, "d"], x: Float[Tensor, "n d"]) -> Float[Tensor, ""]:
    return dsl.square(x @ w).sum()


@dsl.typed
def loss_and_scores(w: Float[Tensor, "d"], x: Float[Tensor, "n d"]) -> tuple[Float[Tensor, ""], Float[Tensor, "n"]]:
    return loss(w, x), x @ w


@dsl.record
class Model:
    w: Float[Tensor, "d"]
    steps: Int[Tensor, ""]
    active: Bool[Tensor, "d"]
    key: PRNGKeyArray
    power: int = 2

    @dsl.typed
    def loss(self, x: Float[Tensor, "d"]) -> Float[Tensor, ""]:
        return dsl.where(self.active, self.w * x**2, 0).sum()


@pytest.mark.parametrize("wrap", [lambda f: f, dsl.jit, jax.jit])
def test_gradients_by_one_argument_and_by_several(wrap):
    w, x = dsl.tensor(W), dsl.tensor(X)

    by_x, by_w = wrap(dsl.grad(loss, (1, 0)))(w, x)

    assert_close(wrap(dsl.grad(loss))(w, x=x), 2 * X.T @ X @ W)
    assert_close(by_w, 2 * X.T @ X @ W)
    assert_close(by_x, 2 * np.outer(X @ W, W))


@pytest.mark.parametrize("wrap", [lambda f: f, dsl.jit])
def test_aux_comes_where_jax_puts_it(wrap):
    gradient, scores = wrap(dsl.grad(loss_and_scores, has_aux=True))(dsl.tensor(W), dsl.tensor(X))
    (value, again), same = wrap(dsl.value_and_grad(loss_and_scores, has_aux=True))(dsl.tensor(W), dsl.tensor(X))

    assert_close(value, np.square(X @ W).sum())
    for result, expected in ((scores, X @ W), (again, X @ W), (gradient, 2 * X.T @ X @ W), (same, 2 * X.T @ X @ W)):
        assert_close(result, expected)


def test_aux_may_hold_what_is_no_tensor():
    _, aux = dsl.grad(lambda x: (x, {"name": "a", "size": 3, "x": x}), has_aux=True)(dsl.tensor(2.0))

    assert (aux["name"], aux["size"], aux["x"].item()) == ("a", 3, 2.0)


def test_the_gradient_of_a_record_has_its_type_with_zeros_for_integers():
    model = Model(dsl.tensor(W), dsl.tensor(7), dsl.tensor([True, False, True]), dsl.random.key(0))

    gradient = dsl.jit(dsl.grad(Model.loss))(model, dsl.tensor(X[0]))

    assert jax.tree.structure(gradient) == jax.tree.structure(model)
    assert_close(gradient.w, X[0] ** 2 * np.float32([1, 0, 1]))
    assert_close(gradient.steps, np.int32(0))
    assert gradient.active.tolist() == [False] * 3
    assert_close(dsl.grad(model.loss)(dsl.tensor(X[0])), 2 * W * X[0] * np.float32([1, 0, 1]))


def test_gradients_nest_and_map():
    second = dsl.grad(dsl.grad(lambda x: x**3))
    each = dsl.vmap(dsl.grad(loss), "batch", in_axes={"w": None})

    assert second(dsl.tensor(2.0)).item() == 12
    assert_close(dsl.jit(each)(dsl.tensor(W), dsl.tensor(X[:, None])), 2 * (X @ W)[:, None] * X)
    assert dsl.check(each).verdict == "proved"


def test_64_bits_are_kept():
    w, x = W.astype(np.float64) / 3, X.astype(np.float64) / 3

    for gradient in (dsl.grad(loss), dsl.jit(dsl.grad(loss)), lambda w, x: dsl.grad(lambda v: loss(v, x))(w)):
        np.testing.assert_allclose(gradient(dsl.tensor(w), dsl.tensor(x)), 2 * x.T @ x @ w, rtol=1e-13, strict=True)
    narrow = dsl.grad(lambda v: loss(v.astype(dsl.f64), dsl.tensor(x)))(dsl.tensor(W))
    assert_close(narrow, (2 * x.T @ x @ W).astype(np.float32))


def test_proofs():
    def step(w: Float[Tensor, "d"], x: Float[Tensor, "n d"], rate: float) -> Float[Tensor, "d"]:
        return w - rate * dsl.grad(loss)(w, x)

    def by_the_wrong_argument(w: Float[Tensor, "d"], x: Float[Tensor, "n d"]) -> Float[Tensor, "d"]:
        return dsl.grad(loss, 1)(w, x)

    def scores(w: Float[Tensor, "d"], x: Float[Tensor, "n d"]) -> Float[Tensor, "n"]:
        return x @ w

    assert dsl.check(step).verdict == "proved"
    assert dsl.check(dsl.value_and_grad(loss_and_scores, (0, 1), has_aux=True)).verdict == "proved"
    assert dsl.check(by_the_wrong_argument).diagnostics[0].code == "result-shape"
    assert "returns a scalar, but it returns f32[n]" in dsl.check(dsl.grad(scores)).diagnostics[0].message


@pytest.mark.parametrize(
    ("mistake", "text"),
    [
        (lambda w: dsl.grad(lambda x: x[:1])(w), r"scalar, but it returns f32\[1\]"),
        (lambda w: dsl.grad(lambda x: x.argmax())(w), r"floating scalar, but it returns i32\[\]"),
        (lambda w: dsl.grad(lambda x: (x.sum(), x))(w), "has_aux=True"),
        (lambda w: dsl.grad(lambda x: x.sum(), has_aux=True)(w), "returns a pair"),
        (lambda w: dsl.grad(lambda x: None)(w), "returns None"),
        (lambda w: dsl.grad(lambda x: x.sum())(dsl.tensor([1])), r"with respect to x, but it is i32\[1\]"),
        (lambda w: dsl.grad(loss)(w=w, x=w), "with respect to `w`: pass it as a positional argument"),
        (lambda w: dsl.grad(loss, 2), "parameters are w, x"),
        (lambda w: dsl.grad(loss, (0, 0)), "distinct"),
        (lambda w: dsl.grad(w.sum()), "without calling it"),
        (lambda w: dsl.value_and_grad(loss)(w, w), r"loss expects x: Float\[n d\]"),
    ],
)
def test_a_mistake_is_named_at_the_users_line(mistake, text):
    with pytest.raises(TypeError, match=text) as caught:
        mistake(dsl.tensor(W))

    assert {frame.filename for frame in traceback.extract_tb(caught.tb)} == {__file__}
    assert not hasattr(caught.value, "__notes__")
