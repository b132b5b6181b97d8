import jax
from jaxtyping import Array, Bool, Float32, Key

import dsl
from dsl import Tensor, nn
from tests.checker.lint.harness import table

KEY = dsl.random.key(0)


def recur(cell, x):
    def step(state, row):
        return (cell(row, state),) * 2

    rows = dsl.permute_dims(x, (1, 0, 2))
    return dsl.permute_dims(dsl.scan(step, dsl.zeros(rows.shape[1:]), rows)[1], (1, 0, 2))


def grouped():
    return nn.GroupedQueryAttention.init(KEY, 4, 4, 2, 2, rotary_base=100.0)


LAYERS = {
    "attention": (lambda: nn.MultiHeadAttention.init(KEY, 4, 2), lambda f, x: f(x), "refuted", "proved"),
    "causal attention": (
        lambda: nn.MultiHeadAttention.init(KEY, 4, 2),
        lambda f, x: f(x, causal=True),
        *["proved"] * 2,
    ),
    "grouped, with rotary positions": (grouped, lambda f, x: f(x, causal=True), "proved", "proved"),
    "gated perceptron": (lambda: nn.GatedMLP.init(KEY, 4, 6, 4), lambda f, x: f(x), "proved", "proved"),
    "recurrent cell": (lambda: nn.GRUCell.init(KEY, 4, 4), recur, "proved", "proved"),
    "centred convolution": (lambda: nn.Conv1d.init(KEY, 4, 4, 3, padding=1), lambda f, x: f(x), "refuted", "proved"),
    "group norm": (lambda: nn.GroupNorm.init(4, groups=2), lambda f, x: f(x), "refuted", "proved"),
    "batch norm": (lambda: nn.BatchNorm.init(4), lambda f, x: f(x), "proved", "proved"),
    "batch norm in training": (lambda: nn.BatchNorm.init(4), lambda f, x: f.train(x)[0], "refuted", "refuted"),
    "dropout": (lambda: nn.Dropout.init(0.5), lambda f, x: f(x, KEY), "proved", "proved"),
}


@table(("make", "apply", "causal", "independent"), LAYERS)
def test_each_layer_keeps_the_promises_that_it_should(make, apply, causal, independent):
    layer = make()

    def model(x: Float32[Tensor, "batch seq 4"]) -> Float32[Tensor, "batch seq 4"]:
        return apply(layer, x)

    reports = [dsl.check(dsl.typed(**promise)(model)) for promise in ({"causal": "seq"}, {"independent": "batch"})]

    assert [report.verdict for report in reports] == [causal, independent], reports
    assert {diagnostic.code for report in reports for diagnostic in report.diagnostics} <= {"leak"}


def test_masks_and_dropout_on_the_weights_of_attention_are_seen_through():
    @dsl.typed(causal="seq", independent="batch")
    def attend(
        key: Key[Array, ""], x: Float32[Array, "batch seq d"], allowed: Bool[Array, "batch seq seq"]
    ) -> Float32[Array, "batch seq d"]:
        visible = allowed & jax.numpy.tri(x.shape[1], dtype=bool)[None]
        weights = jax.nn.softmax(x @ x.mT, where=visible)
        return jax.numpy.where(jax.random.bernoulli(key, 0.9, weights.shape), weights / 0.9, 0) @ x

    assert dsl.check(attend).verdict == "proved"
