"""A spectral solver for Burgers' equation, and the viscosity that explains noisy data, found by its gradient.

The equation is `u_t + u * u_x = viscosity * u_xx`, on a circle of length 2 pi.

dsl check --strict examples/spectral.py
python examples/spectral.py
"""

import math
from typing import TypeAlias

from jaxtyping import Shaped

import dsl
from dsl import Tensor, c64, f32, fft

Number: TypeAlias = Shaped[Tensor[f32], ""]
Field: TypeAlias = Shaped[Tensor[f32], "n"]
Movie: TypeAlias = Shaped[Tensor[f32], "frames n"]
Spectrum: TypeAlias = Shaped[Tensor[c64], "n//2+1"]

STEP = 0.005
STEPS_PER_FRAME = 20


def wavenumbers(n: int) -> Shaped[Tensor[f32], "n//2+1"]:
    return fft.rfftfreq(n, 1 / n)


def advection(spectrum: Spectrum, n: int) -> Spectrum:
    """The spectrum of `-u * u_x`. The top third is dropped, since the square aliases onto it."""
    k = wavenumbers(n)
    square = fft.rfft(dsl.square(fft.irfft(spectrum, n)))  # without `n`, the proof fails at odd lengths
    return dsl.where(3 * k < n, -0.5j * k.astype(c64) * square, 0)


@dsl.typed
def solve(viscosity: Number, start: Field, frames: int) -> Movie:
    """The field after each `STEPS_PER_FRAME` steps. Diffusion is exact, and advection takes Heun's steps."""
    n = start.shape[0]
    decay = dsl.exp(-viscosity * wavenumbers(n) ** 2 * STEP).astype(c64)

    def step(spectrum, _):
        slope = advection(spectrum, n)
        guess = decay * (spectrum + STEP * slope)
        return decay * (spectrum + STEP / 2 * slope) + STEP / 2 * advection(guess, n), None

    def frame(spectrum, _):
        spectrum, _ = dsl.scan(step, spectrum, length=STEPS_PER_FRAME)
        return spectrum, fft.irfft(spectrum, n)

    return dsl.scan(frame, fft.rfft(start), length=frames)[1]


def misfit(log_viscosity: Number, start: Field, seen: Movie) -> Number:
    return dsl.square(solve(dsl.exp(log_viscosity), start, seen.shape[0]) - seen).mean()


@dsl.jit
def fit(guess: Number, start: Field, seen: Movie) -> Number:
    """The viscosity under which `start` best turns into `seen`. Fitting its logarithm keeps it positive."""

    def descend(state, _):
        position, stride, last_slope = state
        slope = dsl.grad(misfit)(position, start, seen)
        # Only the sign of the slope is used, and the stride halves at each overshoot, so no rate needs tuning.
        stride = dsl.where(slope * last_slope < 0, stride / 2, stride)
        return (position - stride * dsl.sign(slope), stride, slope), None

    (position, _, _), _ = dsl.scan(descend, (dsl.log(guess), dsl.full((), 0.5), dsl.zeros(())), length=40)
    return dsl.exp(position)


def main() -> None:
    x = dsl.linspace(0, 2 * math.pi, 128, endpoint=False)
    start, viscosity = dsl.sin(x) + dsl.cos(2 * x) / 2, dsl.full((), 0.08)
    truth = solve(viscosity, start, 10)
    seen = truth + 0.02 * dsl.random.normal(dsl.random.key(0), truth.shape)

    found = fit(dsl.full((), 1.0), start, seen)
    print(f"viscosity {viscosity:.4f}; fitted to noisy data from a guess of 1: {found:.4f}")


if __name__ == "__main__":
    main()
