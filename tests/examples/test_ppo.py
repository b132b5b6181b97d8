import math

import numpy as np
import pytest

import dsl
from examples import ppo

RNG = np.random.default_rng(0)


def accelerations(angle, spin, force):
    """From Lagrange's equations for a cart and a uniform rod, solved as a linear system."""
    arm = ppo.POLE_MASS * ppo.HALF_LENGTH
    coupling = arm * math.cos(angle)
    inertia = [[ppo.CART_MASS + ppo.POLE_MASS, coupling], [coupling, 4 / 3 * arm * ppo.HALF_LENGTH]]
    return np.linalg.solve(inertia, [force + arm * spin**2 * math.sin(angle), arm * ppo.GRAVITY * math.sin(angle)])


@pytest.mark.parametrize(("action", "force"), [(0, -10), (1, 10)])
def test_a_push_follows_the_equations_of_motion(action, force):
    _, speed, angle, spin = state = np.float32([0.3, -0.7, 0.1, 1.5])
    speed_rate, spin_rate = accelerations(angle, spin, force)

    cart, done = ppo.push(ppo.Cart(dsl.tensor(state), dsl.tensor(0)), dsl.tensor(action))

    np.testing.assert_allclose(cart.observation, state + 0.02 * np.array([speed, speed_rate, spin, spin_rate]), 1e-5)
    assert not done


@pytest.mark.parametrize(("state", "time"), [([2.39, 1, 0, 0], 0), ([0, 0, -0.2, -1], 0), ([0, 0, 0, 0], 499)])
def test_an_episode_ends_at_each_limit(state, time):
    assert ppo.push(ppo.Cart(dsl.tensor(state, dsl.f32), dsl.tensor(time)), dsl.tensor(0))[1]


def test_advantages_are_discounted_sums_of_errors_within_an_episode():
    values, done = RNG.random(8).astype(np.float32), np.arange(7) == 3
    errors = 1 - ppo.DISCOUNT + ppo.DISCOUNT * values[1:] * ~done - values[:-1]
    decay = ppo.DISCOUNT * ppo.TRACE_DECAY
    expected = [sum(decay ** (s - t) * errors[s] for s in range(t, 4 if t < 4 else 7)) for t in range(7)]

    found = ppo.advantages(dsl.tensor(values[:-1]), dsl.tensor(done), dsl.tensor(values[-1]))

    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_few_updates_do_far_better_than_chance():
    assert ppo.main(updates=15) > 150  # random pushes last about 22 ticks


def test_a_whole_update_is_proved_from_its_signature():
    report = dsl.check(ppo.update)

    assert (report.verdict, report.diagnostics) == ("proved", []), str(report)
