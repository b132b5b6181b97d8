import pickle

import numpy as np
import pytest

import dsl
from tests.onnx.support import load, ramp

GRAPH = """
g (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 2, 3, 4}, float[2] s = {1, 2}> {
    a = MatMul(x, w)
    b = Mish(a)
    c = SimplifiedLayerNormalization(b, s)
    y = Softsign(c)
}
"""


@pytest.mark.parametrize("module", ["pickle", "cloudpickle"])
def test_a_model_that_has_run_can_be_pickled(tmp_path, module):
    model, x = load(tmp_path, GRAPH), dsl.tensor(ramp(3, 2))
    model = model.with_weights({"w": model.weights["w"] * -1})
    wanted = model(x=x)["y"]

    restored = pickle.loads(pytest.importorskip(module).dumps(model))

    np.testing.assert_array_equal(restored(x=x)["y"], wanted)
    assert repr(restored) == repr(model)
