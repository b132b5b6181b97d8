"""Values of which the types say little: `like` results, callables, custom rules and traced indices."""

from collections.abc import Callable
from typing import Annotated

import pytest
from jaxtyping import Float, Int

import dsl
from dsl import Tensor
from tests.checker.support import error_of, verdict

Vector = Float[Tensor, "n"]


@pytest.mark.parametrize("annotation", [Annotated[Tensor, dsl.like("x")], Tensor, Float[Tensor, "_"]])
def test_a_promise_holds_for_a_result_whose_axis_has_no_name(annotation):
    def with_second(second):
        @dsl.typed(causal="n")
        def both(x: Vector) -> tuple[Vector, annotation]:
            return x, second(x)

        return both

    assert [verdict(with_second(f)) for f in (dsl.cumulative_sum, dsl.flip)] == ["proved", "tested"]


@dsl.record
class Net:
    layer: Callable[[Vector], Vector]


@pytest.mark.parametrize(
    "change",
    [lambda m: dsl.tree.stack([m, m]), lambda m: dsl.tree.partition(m)[1], lambda m: dsl.tree.cast(m, dsl.bf16)],
)
def test_a_callable_need_not_fit_once_its_weights_have_other_types(change):
    def apply(net: Net, x: Vector) -> Vector:
        return change(net).layer(x)

    assert "after its weights" in dsl.check(apply).reason


def test_a_custom_vjp_has_no_forward_mode():
    same = dsl.custom_vjp(lambda x: x)
    same.defvjp(lambda x: (x, None), lambda _, slope: (slope,))

    def forward(x: Vector) -> Vector:
        return dsl.jvp(same, (x,), (x,))[1]

    with pytest.raises(TypeError, match="forward-mode"):
        forward(dsl.ones(2))
    assert verdict(forward) == "tested"


def test_no_index_fits_an_empty_axis():
    def later(x: Vector, at: Int[Tensor, "k"]) -> Float[Tensor, "k"]:
        return dsl.take(x[1:], at, axis=0)

    assert error_of(later).counterexample["n"] == 1


def test_a_layer_in_a_callable_field_is_loaded_by_its_classes_name_if_no_other_has_it(tmp_path):
    @dsl.record
    class OneOfAKind:
        gain: Float[Tensor, ""]

        def __call__(self, x):
            return x * self.gain

    dsl.io.save(tmp_path / "net.safetensors", Net(OneOfAKind(dsl.tensor(3.0))))

    assert dsl.io.load(tmp_path / "net.safetensors", Net).layer(dsl.ones(2)).tolist() == [3, 3]
