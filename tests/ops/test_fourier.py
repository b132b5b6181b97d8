import functools

import numpy as np
import pytest
from jaxtyping import Shaped

import dsl
from dsl import Tensor, c64, f32, fft
from tests.ops.harness import Case, DType, Size, T, operator_tests


def case(name, shape, **options):
    return Case(getattr(fft, name), getattr(np.fft, name), T(shape), **options)


def frequencies(oracle):
    return lambda n, d, dtype=None: oracle(n, d)


SPACING = T("", low=0.5, high=1)
CASES = [
    *[case(name, "a c", returns="a c") for name in ("fft", "ifft", "fftn", "ifftn")],
    case("fft", "a c", n=Size("2*a"), norm="ortho", dtypes=c64, returns="a 2*a"),
    case("ifft", "c a", n=3, axis=0, norm="forward", dtypes=c64, returns="3 a"),
    case("fftn", "a b c", s=(7, 1), axes=(2, 0), norm="forward", dtypes=c64, returns="1 b 7"),
    case("ifftn", "a b c d k", norm="ortho", dtypes=c64, returns="a b c d k"),
    *[case(name, "a c", returns="a c//2+1") for name in ("rfft", "rfftn", "ihfft")],
    case("rfft", "c a", n=8, axis=0, norm="forward", dtypes=f32, returns="5 a"),
    case("ihfft", "c", n=4, norm="forward", dtypes=f32, returns="3"),
    case("rfftn", "a b c d", axes=(3, 0, 1, 2), norm="ortho", dtypes=f32, returns="a b c//2+1 d"),
    *[case(name, "a c", where="c >= 2", returns="a 2*c-2") for name in ("irfft", "irfftn", "hfft")],
    case("irfft", "c a", n=Size("c"), axis=0, norm="ortho", dtypes=c64, returns="c a"),
    case("hfft", "b", n=7, norm="ortho", dtypes=c64, returns="7"),
    case("irfftn", "a b c d", s=(3, 2, 4, 5), axes=(3, 0, 1, 2), norm="forward", dtypes=c64, returns="2 4 5 3"),
    *[case(name, "d c", returns="d c") for name in ("fftshift", "ifftshift")],
    case("fftshift", "b c", axes=1, dtypes=f32, returns="b c"),
    Case(fft.fftfreq, frequencies(np.fft.fftfreq), 5, SPACING, returns="5"),
    Case(fft.fftfreq, frequencies(np.fft.fftfreq), 6, 0.3, dtype=DType(), returns="6"),
    Case(fft.rfftfreq, frequencies(np.fft.rfftfreq), 7, SPACING, returns="4"),
]
TestOperators = operator_tests(CASES)


def test_a_round_trip_is_refuted_at_an_odd_length_unless_it_passes_the_length():
    def forgetful(x: Shaped[Tensor[f32], "n"]) -> Shaped[Tensor[f32], "n"]:
        return fft.irfft(fft.rfft(x))

    def smooth(x: Shaped[Tensor[f32], "n"]) -> Shaped[Tensor[f32], "n"]:
        n = x.shape[0]
        return fft.irfft(fft.rfft(x) * dsl.exp(-fft.rfftfreq(n, 1 / n)).astype(c64), n) + fft.fftfreq(n)

    assert dsl.check(dsl.typed(where="n >= 2")(forgetful)).verdict == "refuted"
    assert dsl.check(smooth).verdict == "proved"


def test_a_length_of_minus_one_keeps_the_axis_whole():
    assert fft.fftn(dsl.ones((2, 3), c64), s=(-1, 5), axes=(0, 1)).shape == (2, 5)


def test_the_gradient_keeps_64_bits():
    signal = np.random.default_rng(0).normal(size=6)

    slope = dsl.grad(lambda x: dsl.square(fft.irfft(fft.rfft(x, norm="ortho"), 6, norm="ortho")).sum())

    np.testing.assert_allclose(slope(dsl.tensor(signal)), 2 * signal, rtol=1e-13, strict=True)


@pytest.mark.parametrize(
    ("call", "shape", "dtype", "error", "message"),
    [
        (fft.fft, (4,), f32, dsl.DTypeError, "use `dsl.fft.rfft`"),
        (fft.rfft, (4,), c64, dsl.DTypeError, "use `dsl.fft.fft`"),
        (fft.fft, (2, 0), c64, dsl.ShapeError, "length of 1 or more"),
        (fft.irfft, (1,), c64, dsl.ShapeError, "pass the length"),
        (fft.rfftn, (), f32, dsl.ShapeError, "at least one axis to transform"),
        (functools.partial(fft.fftn, s=(4,)), (2, 3), c64, dsl.ShapeError, "pass `axes=`"),
        (functools.partial(fft.hfft, norm="unit"), (4,), c64, ValueError, "'ortho'"),
        (lambda x: fft.fftfreq(x.size), (0,), f32, dsl.ShapeError, "at least one sample"),
        (lambda x: fft.fftfreq(x.size, 0), (2,), f32, ValueError, "other than 0"),
    ],
)
def test_bad_arguments_name_their_cause(call, shape, dtype, error, message):
    with pytest.raises(error, match=message):
        call(dsl.ones(shape, dtype))
