"""NaN and integers of 8 bits keep their meaning when XLA fuses an operation into a large reduction."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from jaxtyping import Float

import dsl
from dsl import Tensor
from dsl._compat.fusions import IS_BEFORE_0_12, guard_fusions

SHAPES = [(63, 65), (64, 64), (4096, 2)]  # on both sides of the least size that is fused

WITH_NAN = {
    "max": lambda xp, x: xp.max(x, 1),
    "min": lambda xp, x: xp.min(x),
    "relu before a sum": lambda xp, x: xp.maximum(x, 0).sum(1),
    "minimum before a sum": lambda xp, x: xp.minimum(xp.flip(x, 0), x).sum(1),
    "clip before a sum": lambda xp, x: xp.clip(x, 0, 1).sum(1),
    "maximum after a sum": lambda xp, x: xp.maximum(x.sum(1), 0),
    "maximum with a sum": lambda xp, x: xp.maximum(x.sum(1, keepdims=True), xp.ones_like(x)),
}
ON_BYTES = {
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: x - y,
    "multiply": lambda x, y: x * y,
    "negate": lambda x, y: -x,
    "abs": lambda x, y: abs(x),
    "square": lambda x, y: x**2,
    "cube": lambda x, y: x**3,
    "divide": lambda x, y: x // (y | 1),
    "scalar": lambda x, y: 3 * x + 100,
    "through i32": lambda x, y: (x.astype(np.int32) + y.astype(np.int32)).astype(x.dtype),
    "to i8": lambda x, y: x.astype(np.int8),
    "to u8": lambda x, y: x.astype(np.uint8),
    "through floats": lambda x, y: (x.astype(np.float32) * 0.75).astype(x.dtype),
}


def with_nan(shape, dtype=np.float32):
    x = np.random.default_rng(0).integers(-1, 2, shape).astype(dtype)
    x[0, 0], x[3, -1], x[5, :2] = np.nan, np.nan, [np.inf, -np.inf]
    return x


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize("name", WITH_NAN)
def test_nan_is_not_dropped(name, dtype, shape):
    compute, x = WITH_NAN[name], with_nan(shape, dtype)

    result = jax.jit(lambda x: compute(dsl, x))(dsl.tensor(x))

    np.testing.assert_array_equal(result.astype(dsl.f32), compute(np, x.astype(np.float32)))


@pytest.mark.parametrize(("window", "stride"), [(2, 2), (3, 2), (2, 1), (2, 3), (1, 2), (63, 1), (64, 1)])
def test_a_pool_does_not_drop_nan(window, stride):
    x = with_nan((64, 64))
    windows = np.lib.stride_tricks.sliding_window_view(x, (window, window))[::stride, ::stride]

    result = dsl.max_pool(dsl.tensor(x[..., None]), (window, window), stride=stride)

    np.testing.assert_array_equal(result[..., 0], windows.max((2, 3)))


@pytest.mark.parametrize("shape", SHAPES[:2])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("name", ON_BYTES)
def test_bytes_wrap_and_truncate(name, dtype, shape):
    x, y = np.random.default_rng(0).integers(0, 256, (2, *shape)).astype(dtype)

    def total(x, y):
        return ON_BYTES[name](x, y).astype(np.float32).sum(1)

    np.testing.assert_array_equal(jax.jit(total)(dsl.tensor(x), dsl.tensor(y)), total(x, y))


@pytest.mark.parametrize(("element", "row"), [(dsl.u8, [0, 255, 0, 255, 0, 2]), (dsl.i8, [0, 127, -128, 127, -2, 2])])
def test_many_floats_become_bytes_as_a_few_do(element, row):
    x = dsl.tensor(np.tile(np.float32([np.nan, np.inf, -1e20, 300, -2.7, 2.7]), (1024, 1)))

    assert jax.jit(lambda x: x.astype(element).max(0))(x).tolist() == x[0].astype(element).tolist() == row


def test_an_export_carries_the_guards():
    def peaks(x: Float[Tensor, "n 64"]) -> Float[Tensor, "n"]:
        return dsl.relu(x).max(1) + (abs(x[:, 1:] * 0.75).astype(dsl.u8) * 200).max(1).astype(x.dtype)

    x = np.full((128, 64), 2.5, np.float32)
    x[0, 0] = np.nan

    np.testing.assert_array_equal(dsl.export(peaks).call(x), [np.nan, *[202.5] * 127])


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_the_guards_hold_across_devices(kind):
    guard_fusions()
    mesh = jax.make_mesh((2,), ("rows",), (kind,), devices=jax.devices("cpu")[:2])
    x = with_nan((256, 64))

    def compute(xp, x):
        shifted = ((x > 0).astype(np.uint8) * 200 + 100).astype(np.int8)
        return xp.maximum(x, 0).max(1), x[:, 2:-1].max(0), shifted.min(0)

    with jax.set_mesh(mesh):
        results = jax.jit(lambda x: compute(jnp, x))(jax.device_put(x, NamedSharding(mesh, PartitionSpec("rows"))))

    jax.tree.map(np.testing.assert_array_equal, results, compute(np, x))


ACROSS_DEVICES = {
    "max": lambda x: dsl.max(dsl.tensor(x), 0).array,
    "min": lambda x: -dsl.min(dsl.tensor(-x), 0).array,
    "scattered max": lambda x: jax.ops.segment_max(x, np.zeros(len(x), int), 1)[0],
    "scattered min": lambda x: -jax.ops.segment_min(-x, np.zeros(len(x), int), 1)[0],
    "pmax": jax.shard_map(lambda x: jax.lax.pmax(x.max(0), "rows"), out_specs=jax.P(), in_specs=jax.P("rows")),
    "pmin": jax.shard_map(lambda x: -jax.lax.pmin(-x.max(0), "rows"), out_specs=jax.P(), in_specs=jax.P("rows")),
}


@pytest.mark.parametrize("shape", [(8, 4), (128, 64)])
@pytest.mark.parametrize("name", ACROSS_DEVICES)
def test_an_extreme_across_devices_keeps_nan(name, shape):
    guard_fusions()
    mesh = jax.make_mesh((2,), ("rows",), (AxisType.Auto,), devices=jax.devices("cpu")[:2])
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    x[0, 0], x[-1, 1], x[[0, -1], 2] = np.nan, np.nan, [np.inf, -np.inf]

    with jax.set_mesh(mesh):
        result = jax.jit(ACROSS_DEVICES[name])(jax.device_put(x, NamedSharding(mesh, PartitionSpec("rows"))))

    np.testing.assert_array_equal(result, x.max(0))


def test_the_guards_hold_in_each_shard():
    guard_fusions()
    mesh = jax.make_mesh((2,), ("rows",), (AxisType.Auto,), devices=jax.devices("cpu")[:2])
    x, rows = with_nan((256, 64)), PartitionSpec("rows")

    def compute(xp, x):
        return xp.maximum(x, 0).max(1), ((x > 0).astype(np.int8) * 100 + 100).min(1)

    results = jax.jit(jax.shard_map(lambda x: compute(jnp, x), mesh=mesh, in_specs=rows, out_specs=rows))(x)

    jax.tree.map(np.testing.assert_array_equal, results, compute(np, x))


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
@pytest.mark.parametrize("size", [4095, 4096])
def test_only_large_operations_for_the_cpu_are_guarded(platform, size):
    guard_fusions()

    traced = jax.jit(lambda x: (x.max(), x.astype(np.uint8))).trace(np.ones(size, np.float32))
    text = traced.lower(lowering_platforms=(platform,)).as_text()

    assert ("stablehlo.clamp" in text) == (platform == "cpu" and size == 4096)
    assert ("stablehlo.select" in text) == (platform == "cpu" and size == 4096 and IS_BEFORE_0_12)
