import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from gtdella_jax import td
from gtdella_jax._numerics import take
from gtdella_jax.envs import Family, cart_pole, finite
from gtdella_jax.experiments.problems import PROBLEMS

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
    rows, truth, _ = take(PROBLEMS[name]()(KEY, KEY[None], 200_000), 0)
    found = td.moments(rows)
    for ours, theirs in zip((found.a, found.b, found.c), truth, strict=False):
        assert_allclose(ours, theirs, atol=0.04 * np.abs(theirs).max())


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
