import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import solve_discrete_lyapunov

from gtdella_jax import td
from gtdella_jax.envs import (
    Family,
    acrobot,
    cart_pole,
    finite,
    mixed,
    pendulum,
    quadrotor,
    spring_mass,
)
from gtdella_jax.uses.bench.domains import DOMAINS

pytestmark = pytest.mark.usefixtures("x64")
KEY = jax.random.key(0)


def test_values_have_their_closed_forms():
    winning = (1 - (2 / 3) ** np.arange(1, 6)) / (1 - (2 / 3) ** 6)  # the gambler's ruin
    assert_allclose(finite.values(finite.random_walk()), 2 * winning - 1)
    assert_allclose(finite.values(finite.boyan()), -2 * np.arange(1, 13))
    boyan = td.exact_moments(*finite.expectations(finite.boyan()))
    assert_allclose(td.solve_exact(boyan).theta, [-24, -16, -8, 0], atol=1e-9)


@pytest.mark.parametrize("name", ["walk-dependent", "boyan", "baird", "random-mdp"])
def test_sampled_moments_approach_the_exact_ones(name):
    task, truth = jax.jit(DOMAINS[name].one, static_argnums=0)(200_000, 1, KEY, KEY)
    found = td.moments(task.rows)
    for ours, theirs in zip((found.a, found.b, found.c), truth[-3:], strict=True):
        assert_allclose(ours, theirs, atol=0.04 * np.abs(theirs).max())


def test_the_pendulum_is_gymnasiums():
    env = pytest.importorskip("gymnasium").make("Pendulum-v1").unwrapped
    rng, step = np.random.default_rng(0), jax.jit(pendulum.step)
    for state in rng.uniform(-1, 1, (100, 2)) * [np.pi, 8]:
        env.g, env.m, env.l = rod = rng.uniform(*pendulum.FAMILY.parameters)
        env.state, torque = state, rng.uniform(-3, 3)
        obs, expected, *_ = env.step(np.array([torque]))
        (angle, rate), reward, _ = step(rod, state, torque)
        assert_allclose([np.cos(angle), np.sin(angle), rate, reward], [*obs, expected], atol=1e-5)


def test_the_acrobot_is_gymnasiums():
    env = pytest.importorskip("gymnasium").make("Acrobot-v1").unwrapped
    rng, step, endings = np.random.default_rng(0), jax.jit(acrobot.step), set()
    for state in rng.uniform(-1, 1, (100, 4)) * [np.pi, np.pi, 6, 12]:
        links, action = rng.uniform(*acrobot.FAMILY.parameters), int(rng.integers(3))
        env.LINK_MASS_1, env.LINK_MASS_2, env.LINK_LENGTH_1, env.LINK_LENGTH_2 = links
        env.LINK_COM_POS_1, env.LINK_COM_POS_2, env.state = *links[2:] / 2, state
        _, *expected, _, _ = env.step(action)
        after, *found = step(links, state, action - 1.0)
        assert_allclose(after, env.state, atol=1e-6)
        assert found == expected
        endings.add(expected[1])
    assert endings == {True, False}


def test_rollouts_give_the_springs_values_from_its_lyapunov_equation():
    mass, stiffness, damping = spring = np.array([2.0, 3.0, 0.1])
    # On (position, velocity, 1), with the policy's pull folded in.
    faster = np.array([0, 1, 0]) + 0.1 * np.array([-3 - stiffness, -1 - damping, 3]) / mass
    moves, noise = (
        np.array([[1, 0, 0] + 0.1 * faster, faster, [0, 0, 1]]),
        np.array([0.1, 1, 0]) * 0.2 / mass,
    )
    form = solve_discrete_lyapunov(
        0.95**0.5 * moves.T, np.array([[1, 0, -1], [0, 0.1, 0], [-1, 0, 1]])
    )
    points = np.c_[np.random.default_rng(0).uniform(-2, 2, (30, 2)), np.ones(30)]
    expected = -np.vecdot(points @ form, points) - 19 * noise @ form @ noise
    values, errors = spring_mass.FAMILY.values(KEY, jnp.array(spring), jnp.array(points[:, :2]))
    assert 0.5 < np.std((values - expected) / errors) < 1.6
    assert_allclose(values, expected, rtol=0.15)


def test_a_quadrotor_left_alone_keeps_its_energy_and_its_angular_momentum():
    frame, rates = jnp.array([0.005, 0.01, 0.02, 0.2]), jnp.array([0.3, -0.2, 0.25])
    after = quadrotor.step(frame, jnp.append(0 * rates, rates), 0 * rates)[0][3:]
    assert jnp.abs(after - rates).min() > 1e-4
    for power in (1, 2):
        assert_allclose(frame[:3] ** power @ after**2, frame[:3] ** power @ rates**2, rtol=1e-4)


def test_each_task_of_a_mixed_family_follows_one_of_its_kinds():
    kinds = [
        Family(lambda p, x, _, s=s: (x + s * p[0], s, False), ([1], [2]), ([0], [4]), 0.9)
        for s in (1, -3)
    ]
    step = mixed(kinds, 0.9).step
    found = [step(jnp.array([kind, 0.5]), jnp.zeros(1), KEY) for kind in (0.7, 1.2)]
    assert [(x[0].item(), x[1].item()) for x in found] == [(0.75, 1), (-2.25, -3)]


@pytest.mark.parametrize(("mass", "length"), [(0.1, 0.5), (0.4, 0.3)])
def test_cart_pole_is_gymnasiums(mass, length):
    env = pytest.importorskip("gymnasium").make("CartPole-v1").unwrapped
    env.masspole, env.length = mass, length
    env.total_mass, env.polemass_length = env.masscart + mass, mass * length
    rng, endings = np.random.default_rng(0), set()
    for state in rng.uniform(-1, 1, (100, 4)) * [2.6, 2, 0.25, 2]:
        env.reset()
        env.state, action = state, int(rng.integers(2))
        _, *expected, _, _ = env.step(action)
        after, *found = cart_pole.step(
            jnp.array([mass, length]), jnp.asarray(state), 2 * action - 1
        )
        assert_allclose(after, env.state)
        assert found == expected
        endings.add(expected[1])
    assert endings == {True, False}


def test_a_family_restarts_at_a_termination_and_at_its_horizon():
    family = Family(lambda pace, x, _: (x + pace, 1, x[0] >= 4), ([1], [1]), ([0], [0]), 0.9, 4)
    slow, fast = (family.sample(KEY, jnp.array([pace]), 6) for pace in (1.0, 2.0))
    assert (slow.obs.ravel().tolist(), slow.terminated.any()) == ([0, 1, 2, 3, 0, 1], False)
    assert fast.obs.ravel().tolist() == [0, 2, 4] * 2
    assert fast.follows.tolist() == [False, True, True] * 2
