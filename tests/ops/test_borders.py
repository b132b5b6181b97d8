"""Where tensors meet keys, raw arrays and other libraries."""

import operator
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Bool, Float, Int, PRNGKeyArray

import dsl
from dsl import Tensor, nn

KEYS = dsl.random.split(dsl.random.key(0), (3, 4))
BITS = np.asarray(jax.random.key_data(KEYS))
LAYER = nn.Linear.init(KEYS[0, 0], 3, 2)
x, i = dsl.tensor([1.0, 2.0, 3.0]), dsl.tensor([2, 0])


@pytest.mark.parametrize("outer", [lambda f: f, dsl.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("pick", "expected"),
    [
        (lambda keys, i: keys[i], BITS[[2, 0]]),
        (lambda keys, i: keys[i[0]], BITS[2]),
        (lambda keys, i: keys[..., i], BITS[:, [2, 0]]),
        (lambda keys, i: keys[i, i], BITS[[2, 0], [2, 0]]),
        (lambda keys, i: dsl.where(i > 0, keys[0, :2], keys[1, 1]), np.stack([BITS[0, 0], BITS[1, 1]])),
    ],
)
def test_tensors_index_and_choose_keys(pick, expected, outer):
    np.testing.assert_array_equal(jax.random.key_data(outer(pick)(KEYS, i)), expected, strict=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: KEYS[i + 1], IndexError, "3"),
        (lambda: KEYS[i, i, i], IndexError, "3 indices"),
        (lambda: dsl.where(i > 0, KEYS[0], KEYS[1]), dsl.ShapeError, "cannot broadcast"),
        (lambda: dsl.where(i, KEYS[0, 0], KEYS[0, 1]), dsl.DTypeError, "condition"),
        (lambda: dsl.where(i > 0, KEYS[0, 0], 0), dsl.DTypeError, "two keys of one kind"),
        (lambda: dsl.stack([KEYS, KEYS]), dsl.DTypeError, r"dsl\.tree\.stack"),
    ],
)
def test_misuse_of_keys_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


@dsl.record
class State:
    key: PRNGKeyArray
    position: Float[Tensor, "d"]


def reset(done: Bool[Tensor, ""], fresh: State, old: Annotated[State, dsl.dims(d="d")]) -> State:
    return dsl.tree.map(lambda a, b: dsl.where(done, a, b), fresh, old)


def sample(states: Annotated[State, dsl.dims("all", d="d")], at: Int[Tensor, "n"]) -> Annotated[State, dsl.dims("n")]:
    return dsl.tree.map(lambda leaf: leaf[at], states)


@pytest.mark.parametrize("function", [reset, sample])
def test_a_state_with_keys_is_chosen_and_indexed_in_a_proof(function):
    report = dsl.check(function)

    assert (report.verdict, report.diagnostics) == ("proved", []), str(report)


@dsl.typed
def double(x: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    return 2 * x


@pytest.mark.parametrize("f", [dsl.tanh, double, lambda leaf: leaf * x[0], lambda leaf: leaf[i[1:]]])
def test_a_raw_array_from_jax_tree_map_is_blamed_on_it_and_the_repair_works(f):
    with pytest.raises(dsl.DTypeError, match=r"`jax.tree.map` hands out the raw array.*`dsl.tree.map`"):
        jax.tree.map(f, LAYER)
    assert dsl.tree.map(f, LAYER).weight.equals(f(LAYER.weight))


@pytest.mark.parametrize("f", [jnp.sin, jax.nn.softmax, lambda x: jax.random.gamma(KEYS[0, 0], x)])
def test_a_tensor_that_is_passed_to_jax_is_told_to_be_lifted(f):
    def use(x: Float[Tensor, "d"]) -> Float[Tensor, "d"]:
        return dsl.tensor(f(x))

    with pytest.raises(TypeError, match=r"a JAX function got the Tensor f32\[3\]\n.*dsl\.lift.*\.array"):
        f(x)
    assert "a JAX function got the Tensor" in str(dsl.check(use))
    np.testing.assert_array_equal(dsl.lift(f)(x), f(x.array))


@pytest.mark.parametrize("transform", [jax.jacfwd, jax.jacrev, jax.hessian])
def test_a_tensor_inside_a_tensor_is_refused_with_its_cause(transform):
    def derivative(x: Float[Tensor, "d"]) -> Float[Tensor, "d d ..."]:
        return transform(dsl.sin)(x)

    with pytest.raises(dsl.DTypeError, match=r"holds another Tensor.*\n.*dsl\.jacobian"):
        derivative(x).sum()
    assert dsl.check(derivative).verdict == "refuted"
    assert "dsl.jacobian" in str(dsl.check(derivative))


SYMBOLS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift"]
MIRRORED = {name: f"r{name}" for name in SYMBOLS} | {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


@pytest.mark.parametrize("name", MIRRORED)
@pytest.mark.parametrize("base", [object, tuple])
def test_a_foreign_operand_gets_its_turn(name, base):
    foreign = type("Foreign", (base,), {f"__{MIRRORED[name]}__": lambda self, other: "mine"})()

    assert getattr(operator, f"__{name}__")(x, foreign) == "mine"
    assert getattr(x, f"__{name}__")(object()) is NotImplemented


@pytest.mark.parametrize("other", [[1, 2], "text", None, np.ones(()), jnp.ones(2), LAYER, dsl.relu, {"a": 1}])
def test_a_near_miss_gets_our_error_on_either_side(other):
    with pytest.raises(dsl.DTypeError, match="multiply needs a tensor"):
        i[0] * other
    with pytest.raises(dsl.DTypeError, match="multiply needs a tensor"):
        other * i[0]


def test_half_of_an_equinox_partition_can_be_differentiated_and_compiled():
    eqx = pytest.importorskip("equinox")
    trainable, frozen = eqx.partition(LAYER, lambda array: array.ndim > 1)

    @dsl.jit
    def step(trainable, frozen, x: Float[Tensor, "d"]):
        grads = dsl.grad(lambda part: eqx.combine(part, frozen)(x).sum())(trainable)
        return dsl.tree.map(lambda w, g: w - g, trainable, grads)

    new = eqx.combine(step(trainable, frozen, x), frozen)

    np.testing.assert_allclose(new.weight, np.asarray(LAYER.weight) - np.asarray(x)[:, None], rtol=1e-6)
    assert new.bias.equals(LAYER.bias)
    with pytest.raises(dsl.DTypeError, match=r"eqx\.combine"):
        trainable(x)


@pytest.mark.parametrize("solver", ["Tsit5", "Kvaerno3"])
def test_a_tensor_is_the_state_of_a_diffrax_solve(solver):
    diffrax = pytest.importorskip("diffrax")

    def solve(rate):
        term, at = diffrax.ODETerm(lambda t, y, rate: -rate * y), diffrax.SaveAt(ts=jnp.array([0.5, 1.0]))
        control = diffrax.PIDController(rtol=1e-5, atol=1e-6)
        method = getattr(diffrax, solver)()
        return diffrax.diffeqsolve(term, method, 0.0, 1.0, None, x, rate, saveat=at, stepsize_controller=control).ys

    expected = np.exp([[-1.0], [-2.0]]) * np.asarray(x)
    np.testing.assert_allclose(solve(dsl.tensor(2.0)), expected, rtol=1e-3)
    if solver == "Tsit5":
        slope = dsl.grad(lambda rate: solve(rate)[1].sum())(dsl.tensor(2.0))
        assert slope.item() == pytest.approx(-expected[1].sum(), rel=1e-3)
