"""A kernel with another lowering stays an ordinary function to JAX's transforms, to exports and to the checker."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Float

import dsl
from dsl import Tensor
from dsl._ops.kernels.primitive import Lowering, lowered_by, on_cpu
from tests.ops.test_lowerings import QUICKLY, assert_close, normal

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="these lowerings are for the CPU")


def plain(x, y):
    return jnp.exp(x) * y


def by_halves(x, y, _):
    """Only this lowering has a `stablehlo.while`."""
    grown = jax.lax.fori_loop(0, 2, lambda _, product: product * jnp.exp(x / 2), jnp.ones_like(x))
    return grown * y, grown


def pull_back(wanted, x, y, grown, cotangent, _):
    return cotangent * grown * y, cotangent * grown


BY_HALVES = Lowering(on_cpu, lambda *arguments: by_halves(*arguments)[0], pull_back, by_halves)
kernel = lowered_by(lambda *_: BY_HALVES)(lambda x, y, _: plain(x, y))
MESH = jax.make_mesh((2,), ("data",), axis_types=(jax.sharding.AxisType.Auto,))
X, Y = normal(4, 3), normal(4, 3, seed=1)


def ours(x, y):
    return kernel(x, y, None)


def gradient(f, argnums=(0, 1)):
    return jax.grad(lambda x, y: jnp.sin(f(x, y)).sum(), argnums)


def in_shards(f):
    return lambda x, y: jax.shard_map(f, mesh=MESH, in_specs=(jax.P("data"), jax.P()), out_specs=jax.P("data"))(
        x, y[:2]
    )


KEEPING = {
    "grad": gradient,
    "grad of one": lambda f: gradient(f, 1),
    "grad of vmap": lambda f: gradient(lambda x, y: jax.vmap(f, (1, None))(x, y[:, 0])),
    "grad of two vmaps": lambda f: gradient(lambda x, y: jax.vmap(jax.vmap(f), (1, None))(x, y[:, 0])),
    "vmap of grad": lambda f: jax.vmap(gradient(f)),
    "jacrev": jax.jacrev,
    "grad of checkpoint": lambda f: gradient(jax.checkpoint(f)),
    "grad of scan": lambda f: gradient(lambda x, y: jax.lax.scan(lambda c, r: (f(r, c), c), y[0], x, unroll=True)[0]),
    "grad of shard_map": lambda f: gradient(in_shards(f)),
}
OTHERS = {
    "jvp": lambda f: lambda x, y: jax.jvp(f, (x, y), (y, x)),
    "jacfwd": jax.jacfwd,
    "grad of grad": lambda f: gradient(gradient(f, 0)),
    "grad of jvp": lambda f: gradient(lambda x, y: jax.jvp(f, (x, y), (y, x))[1]),
    "hessian": lambda f: jax.hessian(lambda x, y: jnp.sin(f(x, y)).sum()),
    "transpose": lambda f: lambda x, y: jax.linear_transpose(lambda y: f(x, y), y)(x),
}


@pytest.mark.parametrize("name", KEEPING | OTHERS)
def test_transforms_give_what_they_give_of_the_plain_kernel(name):
    transform = (KEEPING | OTHERS)[name]
    programs = [jax.jit(transform(f)).lower(X, Y) for f in (ours, plain)]

    assert_close(zip(*(jax.tree.leaves(program.compile(QUICKLY)(X, Y)) for program in programs), strict=True))
    assert name in OTHERS or "stablehlo.while" in programs[0].as_text()


def test_without_jit():
    with jax.disable_jit():
        assert_close(zip(gradient(ours)(X, Y), gradient(plain)(X, Y), strict=True))


@pytest.mark.parametrize("platforms", [("cpu",), ("cuda",), ("cpu", "tpu")])
@pytest.mark.parametrize("sizes", ["4, 3", "n, 3"])
def test_only_an_export_for_the_cpu_at_fixed_sizes_has_the_lowering(platforms, sizes):
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape(sizes), np.float32)

    exported = jax.export.export(jax.jit(ours), platforms=platforms)(x, x)

    assert ("stablehlo.while" in exported.mlir_module()) == (platforms == ("cpu",) and sizes == "4, 3")
    if "cpu" in platforms:
        assert_close(zip(gradient(exported.call)(X, Y), gradient(plain)(X, Y), strict=True))


@pytest.mark.parametrize("axis_type", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_a_partitioned_program_has_the_plain_kernel(axis_type):
    with jax.set_mesh(jax.make_mesh((2,), ("data",), axis_types=(axis_type,))):
        program = jax.jit(gradient(ours)).lower(*(split := jax.device_put((X, Y), jax.P("data")))).compile(QUICKLY)
        found = program(*split)

    assert "while" not in program.as_text()
    assert_close(zip(found, gradient(plain)(X, Y), strict=True))


def test_an_index_from_a_lowered_sort_is_still_proved_in_range():
    @dsl.jit
    def ordered(x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
        return x[dsl.argsort(x)]

    traced = jax.jit(ordered).trace(dsl.tensor(normal(5000)))

    assert "dsl_kernel" in str(traced.jaxpr)
    assert "dsl_guard" not in str(traced.jaxpr)


def test_64_bits_are_kept_with_the_flag_off():
    x = normal(3, 2**15, dtype=np.float64)

    slopes = dsl.grad(lambda x: dsl.sum(dsl.square(dsl.cumulative_sum(x, 1))))(dsl.tensor(x))

    assert_close([(np.asarray(slopes), 2 * x.cumsum(1)[:, ::-1].cumsum(1)[:, ::-1])], 1e-12)


def test_real_lowerings_under_vmap():
    def mix(x, shared):
        x, shared = Tensor(x), Tensor(shared)
        return dsl.cumulative_sum(dsl.sort(dsl.attention(x, shared, shared), 0), 0).array

    x, shared = normal(2, 256, 16, 16), normal(256, 16, 16)
    x[1, 0, 0, 0] = np.nan  # so that the examples need different branches

    found = jax.jit(jax.vmap(mix, (0, None)), compiler_options=QUICKLY)(x, shared)

    expected = [np.sort(jax.nn.dot_product_attention(q, shared, shared), 0).cumsum(0) for q in x]
    assert_close([(found, np.stack(expected))])


def test_real_lowerings_can_be_differentiated_in_shards_and_exported():
    def mix(x, _):
        x = Tensor(x)
        return dsl.max_pool(dsl.sort(dsl.softmax(dsl.attention(x, x, x, causal=True)), 1), (2, 2)).array

    x = jax.ShapeDtypeStruct((4, 256, 16, 16), np.float32)

    for function in gradient(in_shards(mix), 0), gradient(mix, 0):
        for platforms in ("cpu",), ("cpu", "cuda"):
            assert jax.export.export(jax.jit(function), platforms=platforms)(x, X).out_avals[0].shape == x.shape


def test_a_lowering_that_saves_nothing_need_not_know_of_shards():
    def long_window(x, kernel):
        return dsl.conv(Tensor(x), Tensor(kernel.reshape(70, 1, 4)), groups=4).array

    x, kernel = jax.ShapeDtypeStruct((2, 400, 4), np.float32), jax.ShapeDtypeStruct((2, 140), np.float32)

    assert "stablehlo.while" in jax.jit(gradient(in_shards(long_window))).lower(x, kernel).as_text()
