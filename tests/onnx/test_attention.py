import jax
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import dsl
from tests.onnx.support import load, parse

GRAPH = """
attend (float[1,n,32] q, float[1,n,8] k, bool[n,m] mask, float[1,2,p,4] past)
    => (float[1,n,32] y, float[1,2,m,4] kept) {
    y, kept = Attention<is_causal = 1, q_num_heads = 8, kv_num_heads = 2>(q, k, k, mask, past, past)
}
"""


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the tiles are for the CPU")
def test_long_attention_runs_in_tiles_and_agrees_with_the_reference(tmp_path):
    rng = np.random.default_rng(0)
    shapes = {"q": (1, 400, 32), "k": (1, 400, 8), "past": (1, 2, 30, 4)}
    inputs = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    inputs["mask"] = rng.random((400, 430)) > np.linspace(0, 1, 400)[:, None]
    model, tensors = load(tmp_path, GRAPH, 23), {name: dsl.tensor(array) for name, array in inputs.items()}

    found = model(**tensors)

    for name, expected in zip(("y", "kept"), ReferenceEvaluator(parse(GRAPH, 23)).run(None, inputs), strict=True):
        np.testing.assert_allclose(found[name], expected, atol=1e-5)
    assert "f32[1,8,400,430]" not in jax.jit(lambda x: model(**x)).lower(tensors).compile().as_text()
