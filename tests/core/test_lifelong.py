"""One contract for the three learners of `gj.lifelong`, then what only the default does."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gtdella_jax as gj
from gtdella_jax.core.numerics import take
from tests.reference import rms

GAMMA, TASKS = 0.8, 6
STATES = np.random.default_rng(9).normal(size=(20, 2))
WEIGHTS = np.random.default_rng(8).normal([2, 1, -0.5], 0.3, (TASKS, 3))
TRUTH = (WEIGHTS / (1 - GAMMA * np.array([1, 0.5, 0.5]))) @ np.c_[np.ones(20), STATES].T


def affine(obs):
    return jnp.concatenate([jnp.ones_like(obs[..., :1]), obs], -1)


SETTINGS = {
    "shrinkage": {"features": affine},
    "paper": {"features": affine, "method": "paper", "k": 3},
    "network": {"memory": 1024},
}


def steps(seed, tasks, n=400, weights=WEIGHTS):
    """Trajectories of x′ = x/2 + noise, with a reward that is linear in x."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(len(tasks), n + 1, 2))
    for i in range(n):
        x[:, i + 1] = 0.5 * x[:, i] + 0.75**0.5 * x[:, i + 1]
    own = weights[np.asarray(tasks) % TASKS]
    reward = own[:, :1] + np.matvec(x[:, :-1], own[:, 1:]) + rng.normal(0, 0.1, (len(tasks), n))
    ones = np.ones_like(reward)
    return gj.Steps(x[:, :-1], reward, x[:, 1:], GAMMA * ones, ones, ones > 0)


class Compiled:
    """A learner's functions under `jit`, and its state after some rows of the first four tasks."""

    def __init__(self, kind):
        self.learner = learner = gj.lifelong(2, TASKS, **SETTINGS[kind])
        self.step, self.adapt = jax.jit(learner.step), jax.jit(learner.adapt)
        every = jax.jit(jax.vmap(learner.value, (None, 0, None)))
        self.values = lambda state: np.asarray(every(state, jnp.arange(TASKS), STATES))
        self.state = jax.jit(learner.init)(jax.random.key(0))
        for seed, task in enumerate(np.array([[0, 1], [2, 3], [0, 1], [2, 3]])):
            take_in = self.step if seed == 3 or kind != "network" else self.adapt  # to train once
            self.state, self.info = take_in(self.state, task, steps(seed, task))


_compiled = functools.cache(Compiled)


@pytest.fixture(autouse=True)
def _shorter(monkeypatch):
    """Linear values need few steps."""
    monkeypatch.setattr("gtdella_jax.core.network.rounds._STEPS", 25)
    monkeypatch.setattr("gtdella_jax.core.network.training._LONGEST", 1)


@pytest.fixture(params=["shrinkage", "paper", pytest.param("network", marks=pytest.mark.slow)])
def own(request):
    return _compiled(request.param)


@pytest.fixture
def default():
    return _compiled("network")


def test_values_match_the_closed_form(own):
    assert not own.info.status.any()
    assert rms(own.values(own.state)[:4] - TRUTH[:4]) < 0.6  # sampling alone gives about 0.3


def test_adapt_learns_a_new_task_and_leaves_the_others(own):
    state, info = own.adapt(own.state, np.array([4, 5]), steps(5, [4, 5]))
    assert not info.trained
    assert rms(own.values(state)[4:] - TRUTH[4:]) < 0.7
    assert_array_equal(own.values(state)[:4], own.values(own.state)[:4])


def test_a_slot_that_comes_twice_gets_both_batches_and_masked_rows_count_for_nothing(own):
    rows, twice = steps(6, [4, 4]), np.array([4, 4])
    together, apart = own.adapt(own.state, twice, rows)[0], own.state
    for kept in np.eye(2, dtype=bool):
        mask = rows.mask & kept[:, None]
        part = rows._replace(mask=mask, reward=np.where(mask, rows.reward, np.nan))
        apart, _ = own.adapt(apart, twice, part)
    assert_allclose(own.values(apart), own.values(together), atol=1e-2)


def test_bad_rows_and_unknown_slots_are_flagged_and_spoil_nothing(own):
    rows = steps(7, [0, 1])
    rows.reward[0, 3] = np.nan
    state, info = own.step(own.state, np.array([0, TASKS]), rows)
    assert info.status.all()
    assert_allclose(own.values(state)[:4], own.values(own.state)[:4], atol=0.05)
    assert np.isnan(jax.jit(own.learner.value)(state, TASKS, STATES)).all()


def test_the_gradient_of_a_value_is_the_true_slope(own):
    slope = jax.jit(jax.grad(lambda obs: own.learner.value(own.state, 1, obs).sum()))(STATES)
    assert_allclose(slope.mean(0), WEIGHTS[1, 1:] / (1 - GAMMA / 2), atol=0.2)


def test_intervals_are_ordered_and_a_return_is_less_sure(own):
    if isinstance(own.learner, gj.learners.Ella):
        with pytest.raises(gj.SettingError, match="no intervals"):
            own.learner.interval(own.state, 0, STATES)
        return
    both = jax.jit(
        lambda x: [own.learner.interval(x, 0, STATES, of=k) for k in ("value", "return")]
    )
    (value, low, high), (_, lowest, highest) = both(own.state)
    assert (np.diff([lowest, low, value, high, highest], axis=0) > 0).all()
    assert np.abs(value - TRUTH[0]).mean() < (high - value).mean() < TRUTH[0].std()


def test_a_scan_over_seeds_lowers_for_a_gpu_with_no_callback(own):
    def run(key, rows):
        start, task = own.learner.init(key), jnp.arange(2)
        return jax.lax.scan(lambda state, x: own.learner.step(state, task, x), start, rows)

    keys, rows = jax.random.split(jax.random.key(0)), take(steps(0, [0, 1]), None)
    traced = jax.jit(jax.vmap(run, (0, None))).trace(keys, rows)
    assert "callback" not in traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize("kind", SETTINGS)
def test_wrong_shapes_are_refused(kind):
    learner = gj.lifelong(2, TASKS, **SETTINGS[kind])
    state = jax.eval_shape(learner.init, jax.random.key(0))
    with pytest.raises(gj.SettingError, match=r"task \[batch\]"):
        jax.eval_shape(learner.step, state, np.arange(3), steps(0, [0, 1]))
    with pytest.raises(gj.SettingError, match="2 columns"):
        jax.eval_shape(learner.value, state, 0, np.ones((4, 3)))


@pytest.mark.parametrize(
    "settings", [{"memory": 0}, {"tasks": 1.5}, {"k": 3}, {"method": "paper"}, {"features": "rbf"}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(gj.SettingError, match=next(iter(settings))):
        gj.lifelong(**{"obs_size": 2, "tasks": 2} | settings)


def test_a_setting_may_be_mapped_over():
    def size(mu):
        learner = gj.lifelong(2, TASKS, mu=mu, **SETTINGS["paper"])
        state, _ = learner.step(learner.init(jax.random.key(0)), jnp.arange(2), steps(0, [0, 1]))
        return jnp.abs(learner.value(state, 1, STATES)).mean()

    free, penalised = jax.jit(jax.vmap(size))(jnp.array([1e-4, 10.0]))
    assert free == pytest.approx(np.abs(TRUTH[1]).mean(), rel=0.1)
    assert penalised < 0.9 * free


@pytest.mark.experiment
@pytest.mark.long
def test_the_default_notices_a_change_and_forgets_what_came_before(default):
    state, task, changed = default.state, np.array([0, 1]), np.zeros(2, bool)
    weights = WEIGHTS * np.where(np.arange(TASKS) == 0, 3, 1)[:, None]
    for seed in (10, 11, 12):
        state, info = default.step(state, task, steps(seed, task, weights=weights))
        changed |= info.changed
    assert changed.tolist() == [True, False]
    assert rms(default.values(state)[:2] - [3 * TRUTH[0], TRUTH[1]]) < 1


@pytest.mark.experiment
@pytest.mark.long
def test_rows_that_have_left_the_memory_still_count(default):
    state, task, trainings = default.state, np.array([2, 3]), 0
    for seed in range(20, 25):
        state, info = default.step(state, task, steps(seed, task))
        trainings += info.trained
    assert trainings >= 2
    assert_allclose(state.tasks.sums.sums.rows[2:4], 2800, rtol=1e-3)
    assert rms(default.values(state)[2:4] - TRUTH[2:4]) < 0.6
