"""The choice of cuDNN's kernel, and what it is handed. Only the last test needs a GPU."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dsl
from dsl._ops.neural import attending, cudnn, fusion
from tests.ops.test_attention import normal, operands, with_gradients


def call(queries=128, keys=128, width=64, v_width=None, dtype=jnp.bfloat16, batch=2, **options):
    shapes = (batch, queries, 8, width), (batch, keys, 2, width), (batch, keys, 2, v_width or width)
    return cudnn.Call(np.dtype(dtype), *shapes, **{"has_bias": False, "causal": False, "scale": 0.125} | options)


@pytest.mark.parametrize(
    ("case", "capability", "applies"),
    [
        (call(), (9, 0), True),
        (call(dtype=np.float16, causal=True), (8, 0), True),
        (call(), (7, 5), False),
        (call(), None, False),
        (call(dtype=np.float32), (9, 0), False),
        (call(width=60), (9, 0), False),
        (call(width=256), (9, 0), True),
        (call(width=256), (8, 9), False),
        (call(width=264), (9, 0), False),
        (call(v_width=32), (9, 0), False),
        (call(queries=1), (9, 0), False),
        (call(batch=0), (9, 0), False),
        (call(scale=-1.0), (9, 0), False),
        (call(queries=127, keys=127, causal=True), (9, 0), True),
        (call(queries=127, has_bias=True), (9, 0), False),
        (call(queries=127, causal=True), (9, 0), False),
        (call(queries=64, causal=True), (9, 0), True),
        (call(queries=2**14, keys=2**14, has_bias=True), (9, 0), False),
        (call(batch=2**16 - 1), (9, 0), True),
        (call(batch=2**16), (9, 0), False),
    ],
)
def test_the_choice_of_kernel(case, capability, applies):
    assert cudnn.applies(case, capability) is applies


@pytest.fixture
def pretend_h100(monkeypatch):
    """Lets JAX trace and lower cuDNN's call on any machine."""
    monkeypatch.setattr("jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version", lambda: 91200)
    monkeypatch.setattr(cudnn, "compute_capability", lambda: (9, 0))
    attending._fused.clear_cache()
    yield
    attending._fused.clear_cache()


@pytest.fixture
def substitute_cudnn(pretend_h100, monkeypatch):
    """Runs JAX's XLA attention, which takes the same arguments, in place of cuDNN's. Gives the calls made."""
    calls, real = [], jax.nn.dot_product_attention

    def substitute(q, k, v, bias, mask, *, implementation, **options):
        assert implementation == "cudnn"
        for batch, heads, *lengths in (x.shape for x in (bias, mask) if x is not None):
            assert (batch in (1, q.shape[0]), heads in (1, q.shape[2])) == (True, True)
            assert lengths == [q.shape[1], k.shape[1]]
        assert not options["is_causal"] or q.shape[1] == k.shape[1]
        calls.append(q.shape)
        wide = jax.tree.map(lambda x: x.astype(np.float32), (q, k, v, bias))
        return real(*wide, mask, implementation="xla", **options).astype(q.dtype)

    monkeypatch.setattr(jax.nn, "dot_product_attention", substitute)
    monkeypatch.setattr(fusion, "lowers_to_cudnn", lambda context: True)
    return calls


def assert_matches_f32(function, *tensors):
    expected = with_gradients(function, *jax.tree.map(lambda x: x.astype(np.float32), tensors))
    for ours, theirs in zip(with_gradients(function, *tensors), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.03 * np.abs(theirs).max(), equal_nan=False)


def forms(n, width):
    """Calls that cuDNN takes, as a function and its operands."""
    mask = dsl.tensor(np.tri(n, k=-1, dtype=bool))
    padded = functools.partial(dsl.attention, causal=True, key_lengths=dsl.tensor([[0, 3, n + 5]]))
    causal = functools.partial(dsl.attention, causal=True)
    sized = functools.partial(operands, queries=n, keys=n, width=width)
    bias = dsl.tensor(jnp.where(np.arange(n)[:, None] == 2, -np.inf, normal(4, n, n, dtype=jnp.bfloat16).array))

    def biased(q, k, v, bias):
        return dsl.attention(q, k, v, mask=mask, bias=bias, scale=0.1)

    return {
        "causal": (causal, sized(batch=(), kv_heads=4, dtype=np.float16)),
        "padded": (padded, sized(batch=(1, 3))),
        "cached": (causal, sized(queries=n // 2)),
        "biased": (biased, [*sized(), bias]),
        "mapped": (jax.vmap(causal, (0, None, None)), [sized(batch=(3, 2))[0], *sized()[1:]]),
        "masked": (functools.partial(dsl.attention, mask=mask), sized()),
        "masked by row": (functools.partial(dsl.attention, mask=mask[1:3, None, None, None]), sized(batch=(2, 3))),
        "mapped with one bias": (jax.vmap(biased, (0, 0, 0, None)), [*sized(batch=(3, 1)), bias]),
        "mapped over biases": (jax.vmap(biased, (None, None, None, 0)), [*sized(), bias]),
        "mapped over masks": (lambda *xs: jax.vmap(lambda row: dsl.attention(*xs, mask=row))(mask[:3]), sized()),
    }


FORMS = list(forms(4, 8))


@pytest.mark.parametrize("form", FORMS)
def test_the_arguments_for_cudnn_give_the_same_values_and_gradients(form, substitute_cudnn):
    function, tensors = forms(4, 8)[form]

    assert_matches_f32(function, *tensors)
    assert substitute_cudnn


def test_gradients_of_a_shared_bias_stay_apart_under_vmap(substitute_cudnn):
    def gradient(q, k, v, bias):
        return jax.grad(lambda bias: dsl.attention(q, k, v, bias=bias).array.sum())(bias).array

    tensors = *operands(batch=(3,)), normal(4, 4, dtype=jnp.bfloat16)
    mapped = jax.jit(jax.vmap(gradient, (0, 0, 0, None)))
    expected = mapped(*(x.astype(dsl.f32) for x in tensors))

    np.testing.assert_allclose(mapped(*tensors).astype(np.float32), expected, atol=0.03 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("dtype", "far"),
    [
        (jnp.bfloat16, jnp.finfo(jnp.bfloat16).min),
        (jnp.bfloat16, -1e15),
        (jnp.bfloat16, jnp.finfo(jnp.bfloat16).max),
        (np.float16, np.finfo(np.float16).min),
        (np.float16, -(2.0**15)),
    ],
)
@pytest.mark.parametrize(
    "hide",
    [{"causal": True}, {"mask": dsl.tensor(np.tri(4, k=-1, dtype=bool))}, {"key_lengths": dsl.tensor([1, 2])}],
    ids=list,
)
def test_hidden_keys_stay_hidden_beside_any_bias(dtype, far, hide, substitute_cudnn):
    q, k, v = operands(dtype=dtype)
    bias = dsl.tensor(np.array([far, far, 0, 1], dtype))

    assert_matches_f32(lambda q, v, bias: dsl.attention(q, k.astype(q.dtype), v, bias=bias, **hide), q, v, bias)
    assert substitute_cudnn


@pytest.mark.parametrize("split", ["q", "q k v", "bias", "mask"])
def test_an_operand_that_shards_share_gets_the_gradient_of_each(split, substitute_cudnn):
    mesh = jax.make_mesh((2,), ("data",), axis_types=(jax.sharding.AxisType.Auto,))
    specs = tuple(jax.P("data") if name in split.split() else jax.P() for name in ("q", "k", "v", "bias", "mask"))
    tensors = [*operands(), normal(2, 4, 4, 4, dtype=jnp.bfloat16), normal(2, 1, 4, 4) > -1]
    *floats, mask = (x if spec else x[:1] for x, spec in zip(tensors, specs, strict=True))

    @functools.partial(jax.shard_map, mesh=mesh, in_specs=specs, out_specs=jax.P("data"))
    def sharded(q, k, v, bias, mask):
        return dsl.attention(q, k, v, bias=bias, mask=mask)

    assert_matches_f32(lambda *floats: sharded(*floats, mask), *floats)
    assert substitute_cudnn


def for_cuda(function, *tensors):
    return jax.jit(function).trace(*tensors).lower(lowering_platforms=("cuda",)).as_text()


def cudnn_calls(function, *tensors):
    return sorted(name.endswith("Backward") for name in re.findall(r"__cudnn\$\w+", for_cuda(function, *tensors)))


@pytest.mark.parametrize("transform", [lambda f: f, jax.vmap], ids=["alone", "mapped"])
def test_a_mask_or_a_bias_is_not_stretched_over_batch_and_heads(transform, pretend_h100):
    square, tensors = normal(6, 6, dtype=jnp.bfloat16), operands(batch=(3, 5), queries=6, keys=6)
    masked, biased = (
        transform(functools.partial(dsl.attention, **x)) for x in ({"mask": square > 0}, {"bias": square})
    )

    for function in masked, biased, jax.grad(lambda *xs: masked(*xs).array.sum()):
        calls = [line for line in for_cuda(function, *tensors).splitlines() if "__cudnn" in line]
        assert set(re.findall(r"<(\d+x\d+)x6x6xbf16>", "".join(calls))) == {"1x1"}


@pytest.mark.parametrize(("shape", "has_mask"), [((64, 2048, 16, 64), True), ((2**16, 4, 2, 8), False)])
def test_the_limits_hold_for_the_batch_that_vmap_makes(shape, has_mask, pretend_h100):
    def attend(x):
        return dsl.attention(x, x, x, mask=dsl.Tensor(jnp.tri(shape[1], dtype=bool)) if has_mask else None).array.sum()

    whole, part = (dsl.Tensor(jax.ShapeDtypeStruct((count, *shape[1:]), jnp.bfloat16)) for count in (shape[0], 2))

    for function in attend, jax.grad(attend):
        assert cudnn_calls(jax.vmap(function), part)
        assert not cudnn_calls(jax.vmap(function), whole)


@pytest.mark.parametrize("form", FORMS)
def test_a_gpu_gets_one_forward_kernel_and_one_backward(form, pretend_h100):
    function, tensors = forms(4, 8)[form]

    assert cudnn_calls(function, *tensors) == [False]
    assert cudnn_calls(jax.value_and_grad(lambda *xs: function(*xs).array.sum()), *tensors) == [False, True]


@pytest.mark.parametrize("form", FORMS)
def test_each_shard_of_a_shard_map_gets_the_kernel(form, pretend_h100):
    function, tensors = forms(4, 8)[form]
    mesh = jax.make_mesh((1,), ("data",), axis_types=(jax.sharding.AxisType.Auto,))
    specs = jax.P("data"), *[jax.P()] * (len(tensors) - 1)
    sharded = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=jax.P("data"))

    assert cudnn_calls(jax.value_and_grad(lambda *xs: sharded(*xs).array.sum()), *tensors) == [False, True]


def test_arrays_on_the_cpu_of_a_gpu_machine_take_xla(pretend_h100):
    function, tensors = forms(4, 8)["padded"]

    assert_matches_f32(function, *jax.device_put(tensors, jax.devices("cpu")[0]))


@pytest.mark.parametrize("platforms", [("cuda",), ("cpu", "cuda", "tpu")])
def test_cudnn_is_never_exported(platforms, pretend_h100):
    function = jax.jit(lambda q: dsl.attention(*[dsl.Tensor(q)] * 3).array)

    exported = jax.export.export(function, platforms=platforms)(operands()[0].array)

    assert "__cudnn" not in exported.mlir_module() + exported.vjp().mlir_module()


def test_symbolic_sizes_take_xla(pretend_h100):
    q = dsl.Tensor(jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 4, 4, 8"), jnp.bfloat16))

    assert "custom_vjp" not in str(jax.make_jaxpr(dsl.attention)(q, q, q))
    assert "custom_vjp" in str(jax.make_jaxpr(dsl.attention)(*operands()))


needs_cudnn = pytest.mark.skipif((cudnn.compute_capability() or (0,)) < (8,), reason="needs an NVIDIA GPU with cuDNN")


@needs_cudnn
@pytest.mark.parametrize("form", FORMS)
def test_cudnn_gives_the_values_and_gradients_of_f32(form):
    function, tensors = forms(128, 64)[form]

    assert "__cudnn$fmha" in jax.jit(function).lower(*tensors).compile().as_text()
    assert_matches_f32(function, *tensors)
