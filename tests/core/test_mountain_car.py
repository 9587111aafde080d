import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from gtdella_jax.envs import mountain_car

pytestmark = pytest.mark.usefixtures("x64")


def test_slope_3_is_gymnasiums_mountain_car():
    rng, peer = np.random.default_rng(0), gymnasium.make("MountainCar-v0").unwrapped
    states = rng.uniform((-1.2, -0.07), (0.5, 0.07), (2000, 2))
    actions = rng.integers(-1, 2, 2000)
    step = jax.vmap(mountain_car.step, (None, 0, 0))
    after, rewards, ended = map(np.array, step(3.0, jnp.array(states), jnp.array(actions)))
    for state, action, ours, terminated in zip(states, actions, after, ended, strict=True):
        peer.state = state
        assert peer.step(action + 1)[2] == terminated
        assert_allclose(ours, peer.state, atol=1e-15)
    assert ended.any()
    assert (after[:, 0] == -1.2).any()
    assert_allclose(rewards, np.where(ended, 0, -1))


def test_the_policy_reaches_the_goal_on_every_slope():
    def arrives(slope):
        def advance(state, _):
            state, _, terminated = mountain_car.step(slope, state, mountain_car.push_forward(state))
            return state, terminated

        bottom = jnp.array([-jnp.pi / 2 / slope, 0])
        return jax.lax.scan(advance, bottom, length=1000)[1].any()

    assert jax.vmap(arrives)(jnp.linspace(*mountain_car.SLOPES, 37)).all()
