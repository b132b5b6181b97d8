"""The namespace of the array API standard."""

import importlib
import itertools
import math

import jax
import numpy as np
import pytest
from jaxtyping import Float

import dsl
from dsl import Tensor

xp = dsl.ones(()).__array_namespace__()
CPU = jax.devices()[0]
DATA = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def test_each_version_has_the_namespace_and_others_are_refused():
    assert dsl.ones(2).__array_namespace__(api_version="2023.12") is xp
    with pytest.raises(ValueError, match=xp.__array_api_version__):
        dsl.ones(2).__array_namespace__(api_version="1999.12")


def test_code_written_for_the_standard_runs_and_is_proved():
    def standardise(x):
        xp = x.__array_namespace__()
        centred = x - xp.mean(x, axis=0, keepdims=True)
        floor = xp.full((), xp.finfo(x.dtype).eps, dtype=x.dtype, device=x.device)
        return xp.astype(centred / xp.maximum(xp.linalg.vector_norm(centred, axis=0), floor), xp.float32)

    def typed(x: Float[Tensor, "n d"]) -> Float[Tensor, "n d"]:
        return standardise(x)

    np.testing.assert_allclose(standardise(dsl.tensor(DATA[0])), standardise(DATA[0]), rtol=1e-6, strict=True)
    assert dsl.check(typed).verdict == "proved"


def test_einops_drives_a_tensor():
    pytest.importorskip("einops")
    einops = importlib.import_module("einops.array_api")

    def run(x):
        packed, shapes = einops.pack([x, x[..., 0]], "a *")
        moved = einops.rearrange([x, x], "k a b (c d) -> (b k) a c d", c=2)
        repeated = einops.repeat(x, "a b c -> a (b 2) k c", k=3)
        reduced = [einops.reduce(x, "a b c -> c a", how) for how in ("sum", "mean", "max", "min", "prod")]
        return [packed, *einops.unpack(packed, shapes, "a *"), moved, repeated, *reduced]

    for results in (run(dsl.tensor(DATA)), jax.jit(run)(dsl.tensor(DATA))):
        for ours, theirs in zip(results, run(DATA), strict=True):
            assert isinstance(ours, Tensor)
            np.testing.assert_allclose(ours, theirs, rtol=1e-6, strict=True)


def test_the_namespace_promotes_nothing():
    with pytest.raises(dsl.DTypeError, match="nothing is promoted"):
        xp.add(xp.ones(2), xp.ones(2, dtype=xp.float64))


def test_result_type_and_can_cast_agree_with_numpy_within_a_kind():
    kinds = [xp.__array_namespace_info__().dtypes(kind=k).values() for k in ("integral", "complex floating")]
    for a, b in itertools.chain(*(itertools.product(kind, kind) for kind in (kinds[0], [*kinds[1], xp.float64]))):
        assert xp.can_cast(a, b) == np.can_cast(a, b)
        if a.kind in "iu" and np.result_type(a, b).kind == "f":
            with pytest.raises(dsl.DTypeError, match="no dtype for both"):
                xp.result_type(a, b)
        else:
            assert xp.result_type(xp.ones(1, dtype=a), b, 1) == np.result_type(a, b)
    assert (xp.result_type(xp.float64, 1j), xp.result_type(dsl.bf16, 0.5)) == (xp.complex128, dsl.bf16.dtype)
    assert not xp.can_cast(xp.int8, xp.float64)


def test_limits_are_python_numbers():
    assert (dsl.finfo(dsl.ones(1, dsl.c64)).eps, dsl.finfo(dsl.bf16).eps, dsl.iinfo(dsl.u64).max) == (
        2**-23,
        2**-7,
        2**64 - 1,
    )
    assert type(dsl.finfo(dsl.f32).max) is float
    with pytest.raises(dsl.DTypeError, match="Inexact"):
        dsl.finfo(dsl.i32)


def test_isdtype_takes_kinds_and_dtypes():
    assert dsl.isdtype(dsl.bf16, "real floating")
    assert dsl.isdtype(xp.uint8, ("bool", dsl.u8))
    assert not dsl.isdtype(dsl.bool_, "numeric")
    with pytest.raises(ValueError, match="real floating"):
        dsl.isdtype(dsl.f32, "float")


@pytest.mark.parametrize("read", [xp.asarray, xp.from_dlpack])
def test_a_tensor_keeps_64_bits_and_does_not_follow_its_source(read):
    source = np.full(4096, 2**40 + 1)

    x = read(source, device=CPU)
    source[:] = 0

    assert (x.dtype, x.device, x.min().item()) == (np.int64, CPU, 2**40 + 1)


def test_a_copy_outlives_its_source_and_a_needed_copy_is_not_passed_over():
    x = dsl.tensor([2**40], dsl.i64)
    copies = [xp.asarray(x, copy=True), xp.astype(x, x.dtype), xp.reshape(x, (1,), copy=True)]

    assert xp.asarray(x, copy=False) is x
    with pytest.raises(ValueError, match="needs a copy"):
        xp.asarray(x, dtype=xp.int32, copy=False)
    x.array.delete()
    assert [copy.tolist() for copy in copies] == [[2**40]] * 3


def test_a_device_is_one_of_jax():
    assert dsl.ones(2, dsl.f64).to_device(CPU).dtype == np.float64
    assert dsl.tensor(["a"]).device is None
    with pytest.raises(TypeError, match=r"jax\.devices"):
        dsl.ones(2).to_device("cpu")


def test_bad_axes_raise_the_classes_that_the_standard_names():
    with pytest.raises(IndexError, match="axis 3"):
        xp.expand_dims(xp.ones(2), axis=3)
    with pytest.raises(ValueError, match="size 1"):
        xp.squeeze(xp.ones(2), axis=0)
    with pytest.raises(ValueError, match="`4` is not `3`"):
        xp.broadcast_shapes((4,), (3,))


def test_explicit_broadcasting_follows_numpy():
    assert dsl.broadcast_shapes((3,), (2, 1), (0, 1, 1)) == (0, 2, 3)
    with pytest.raises(dsl.ShapeError, match="`3` is not `2`"):
        dsl.broadcast_arrays(dsl.ones(3), dsl.ones(2))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_nextafter_moves_one_step(dtype):
    x = np.array([1, -3, 1000], dtype)

    np.testing.assert_array_equal(dsl.nextafter(dsl.tensor(x), 2), np.nextafter(x, dtype(2)), strict=True)


@pytest.mark.parametrize(
    "name", ["exp", "log", "sqrt", *(a + f + h for a in ("", "a") for f in ("sin", "cos", "tan") for h in ("", "h"))]
)
def test_complex_infinities_and_nan_follow_c(name):
    parts = [0.0, -0.0, 0.3, -2.5, math.inf, -math.inf, math.nan]
    z = np.array([complex(a, b) for a in parts for b in parts if not math.isfinite(a + b)], np.complex64)

    with np.errstate(all="ignore"):
        ours, theirs = np.asarray(getattr(dsl, name)(dsl.tensor(z))), getattr(np, name)(z)

    np.testing.assert_allclose(ours.view(np.float32), theirs.view(np.float32), rtol=1e-6)


@pytest.mark.parametrize("name", ["floor_divide", "remainder"])
def test_a_zero_from_division_has_the_sign_that_numpy_gives(name):
    a, b = np.meshgrid(np.float32([0.0, -0.0, 1, -1, 6, -6]), np.float32([3, -3]))

    assert np.asarray(getattr(dsl, name)(dsl.tensor(a), dsl.tensor(b))).tobytes() == getattr(np, name)(a, b).tobytes()


def test_a_remainder_of_zero_keeps_its_gradient():
    slope = dsl.grad(lambda x: (x % dsl.tensor([3.0, -3, 3, -3])).sum())

    assert slope(dsl.tensor([6.0, 6, -6, -6])).tolist() == [1, 1, 1, 1]
