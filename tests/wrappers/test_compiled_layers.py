import pickle
from collections.abc import Callable

import equinox as eqx
import pytest
from jaxtyping import Float

import dsl
from dsl import Tensor, nn

LAYERS = [nn.Linear.init(dsl.random.key(seed), 2, 2) for seed in range(3)]
Vector = Float[Tensor, "d"]


@pytest.mark.parametrize("annotation", [Callable, Callable[..., Tensor], Callable[[Vector], Vector] | None])
@pytest.mark.parametrize("passed", [lambda layer: layer, lambda layer: layer.__call__])
def test_new_weights_do_not_compile_again(annotation, passed):
    traces = []

    @dsl.jit(prove=False)
    def apply(layer: annotation, x: Vector) -> Vector:
        traces.append(None)
        return layer(x)

    for layer in LAYERS:
        assert apply(passed(layer), dsl.ones(2)).tolist() == pytest.approx(layer(dsl.ones(2)).tolist())
    assert len(traces) == 1
    assert [apply(x=dsl.ones(2), layer=f).tolist() for f in (dsl.negative, dsl.relu)] == [[-1, -1], [1, 1]]


def test_a_layer_can_be_compiled():
    assert dsl.jit(LAYERS[0])(dsl.ones(2)).tolist() == pytest.approx(LAYERS[0](dsl.ones(2)).tolist())


def test_a_module_with_a_function_among_its_leaves_can_be_compiled():
    module, x = eqx.nn.MLP(2, 3, 4, 1, key=dsl.random.key(0)), dsl.ones(2).array

    assert dsl.jit(module)(x).tolist() == pytest.approx(module(x).tolist())


def double(x: Vector) -> Vector:
    return x * 2


@dsl.jit
def decorated(x: Vector) -> Vector:
    return x * 2


def rebound(x: Vector) -> Vector:
    return x * 2


rebound = dsl.typed(rebound)


@pytest.mark.parametrize("decorator", [dsl.typed, dsl.jit])
def test_a_pickled_function_keeps_its_options(decorator):
    function = decorator(where="d >= 2")(double)
    function(dsl.ones(2))

    restored = pickle.loads(pickle.dumps(function))

    assert restored(dsl.ones(2)).tolist() == [2, 2]
    assert dsl.check(restored).verdict == "proved"
    with pytest.raises(dsl.ShapeError, match="d >= 2"):
        restored(dsl.ones(1))


@pytest.mark.parametrize("function", [decorated, rebound])
def test_a_function_that_has_its_name_is_pickled_by_it(function):
    assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize("decorator", [dsl.typed, dsl.jit])
def test_cloudpickle_takes_a_local_function_that_has_been_called(decorator):
    cloudpickle = pytest.importorskip("cloudpickle")

    @decorator
    def apply(f: Callable[[Vector], Vector], x: Vector) -> Vector:
        return f(x)

    apply(dsl.relu, dsl.ones(2))

    assert cloudpickle.loads(cloudpickle.dumps(apply))(double, dsl.ones(1)).tolist() == [2]
