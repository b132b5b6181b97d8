import numpy as np
import pytest

import dsl
from examples import spectral

VISCOSITY, FRAMES = 0.3, 4


def exact(n):
    """The start and the frames of a solution in closed form, by the Cole-Hopf transform."""
    x = np.linspace(0, 2 * np.pi, n, endpoint=False)
    heat = np.exp(-VISCOSITY * spectral.STEP * spectral.STEPS_PER_FRAME * np.arange(FRAMES + 1))[:, None]
    u = dsl.tensor(2 * VISCOSITY * heat * np.sin(x) / (1.5 + heat * np.cos(x)), dsl.f32)
    return u[0], u[1:]


@pytest.mark.parametrize("n", [48, 49])
def test_the_solver_agrees_with_an_exact_solution(n):
    start, frames = exact(n)

    np.testing.assert_allclose(spectral.solve(dsl.tensor(VISCOSITY), start, FRAMES), frames, atol=2e-5, strict=True)


def test_the_fit_finds_the_viscosity_of_an_exact_solution():
    assert spectral.fit(dsl.tensor(2.0), *exact(48)).item() == pytest.approx(VISCOSITY, rel=1e-3)


@pytest.mark.parametrize("name", ["wavenumbers", "advection", "solve", "misfit", "fit"])
def test_it_is_proved(name):
    report = dsl.check(getattr(spectral, name))

    assert (report.verdict, report.diagnostics) == ("proved", [])
