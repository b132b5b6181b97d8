"""The standard's `fft` extension: `dsl.fft`, with `device=` for the frequencies."""

from dsl._array_api.creation import with_device
from dsl._ops.math import fourier
from dsl.fft import fft, fftn, fftshift, hfft, ifft, ifftn, ifftshift, ihfft, irfft, irfftn, rfft, rfftn

fftfreq = with_device(fourier.fftfreq)
rfftfreq = with_device(fourier.rfftfreq)

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]
