"""The lifelong protocol, and a user's own learner of many tasks."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gtdella_jax as gj
from gtdella_jax.bench import Method, figures
from gtdella_jax.envs import Family

# A task's only reward is its parameter, so with no discount that is its value everywhere.
LEVELS = Family(lambda p, x, key: (x, p[0], False), ([1], [2]), ([0], [1]), 0.0, 5, "linear")
SIZES = {"test_tasks": 4, "rows": 20, "glimpse": 5, "seeds": 1, "tuning_seeds": 1, "rollouts": 8}


class Latest:
    """Remembers only the last rows that it was given."""

    def __init__(self, obs_size, tasks, shrink=1.0):
        self.shrink = shrink

    def init(self, key):
        return jnp.zeros(())

    def step(self, state, task, steps):
        return self.shrink * steps.reward.mean(where=steps.mask), None

    def value(self, state, task, obs):
        return jnp.full(len(obs), state)


def arrivals(sequence, domain=LEVELS):
    """Each arrival's slot, its number of rows and its mean reward, and what was asked after it."""
    given, asked = [], []

    def learn(library, tasks):
        given.append(
            (tasks.slot[0], tasks.rows.mask.sum(), tasks.rows.reward[tasks.rows.mask].mean())
        )
        return len(given)

    def values(library, task):
        asked.append((library, task.rows.mask.sum(), np.count_nonzero(task.rows.reward)))
        return np.zeros(len(task.asked))

    gj.compare(domain, Method(values, learn), sequences=sequence, **SIZES)
    return np.array(given[: len(given) // 2]), np.array(asked[:-4]).reshape(-1, 4, 3)


def test_each_sequence_has_its_order_and_no_rows_come_early():
    (shuffled, asked), (ordered, _), (drifting, _), (revisited, again) = map(
        arrivals, ("shuffled", "ordered", "drifting", "revisited")
    )
    assert_allclose(ordered[:, 2], np.sort(shuffled[:, 2]))
    assert_allclose(np.abs(np.diff(drifting[:, 2])), 1 / 3)
    assert_allclose(revisited, np.tile(shuffled * [1, 0.5, 1], (2, 1)))
    assert_allclose(asked[..., 1], np.where(np.tri(4), 20, 5))
    assert_allclose(again[..., 1], np.vstack([np.where(np.tri(4), x, x / 2) for x in (10, 20)]))
    assert_allclose(again[..., 1], again[..., 2])


def test_the_matrix_and_the_transfers_follow_their_definitions(monkeypatch):
    drawn = []
    monkeypatch.setattr(figures, "save", lambda figure, *_: drawn.append(figure))
    levels = arrivals("shuffled")[0][:, 2]
    study = SIZES | {"out": "folder", "grids": {"mine": {"shrink": [0.5, 0.9]}}}
    found = gj.compare(LEVELS, {"mine": Latest}, sequences="shuffled", **study)
    # A task that has not come yet is glimpsed by a copy of the learner.
    matrix = np.abs(0.9 * np.where(np.tri(4), levels[:, None], levels) - levels)
    table = pd.read_csv("folder/tasks.csv")
    assert_allclose(
        table.pivot(index="arrivals", columns="task", values="error"), [levels, *matrix]
    )
    assert_allclose(table.error_alone[:4], 0.1 * levels)
    [line] = found.summary
    assert line.forward.value == pytest.approx(0, abs=1e-9)
    assert line.backward.value == pytest.approx(1 - matrix[-1, :3].sum() / (0.1 * levels[:3]).sum())
    assert "Forward transfer" in Path("folder/table.md").read_text()
    assert [x.get_suptitle() for x in drawn] == [""] * 4

    more = gj.compare(LEVELS, {"mine": Latest}, sequences="ordered", **study)
    assert [x.domain for x in more.outcomes] == ["family/shuffled", "family/ordered"]
    with pytest.raises(gj.SettingError, match="protocol was in sequence"):
        gj.compare(LEVELS, {"mine": Latest}, out="folder", seeds=1)


def test_a_learner_may_keep_a_key_and_a_lone_task_gains_nothing_however_it_is_visited():
    class Keyed:
        def __init__(self, columns, tasks, share=0.5):
            self.share = float(share)  # which is not traced, for it has no grid

        def init(self, key):
            return key, jnp.zeros(())

        def step(self, state, task, steps):
            return (state[0], state[1] + self.share * (steps.reward.max() - state[1])), None

        def value(self, state, task, obs):
            return jnp.full(len(obs), state[1])

    found = gj.compare(LEVELS, Keyed, sequences="revisited", **SIZES | {"test_tasks": 1})
    assert found.summary[0].forward.value == 0
    errors = found.outcomes[0].runs.tasks.ravel()
    assert_allclose(errors / errors[0], [1, 0.5, 0.25])


def test_mistakes_in_a_learner_are_named():
    class Bare(Latest):
        def step(self, state, task, steps):
            return state

    with pytest.raises(gj.SettingError, match="must return the state and"):
        gj.compare(LEVELS, Bare, sequences="shuffled", **SIZES)
    with pytest.raises(gj.SettingError, match="needs values for its setting 'lr'"):
        gj.compare(LEVELS, lambda obs_size, tasks, lr: None, sequences="shuffled", **SIZES)


def test_logs_may_come_in_sequence_but_cannot_be_made_to_drift():
    task, step = np.divmod(np.arange(4 * 100), 100)
    logs = gj.from_arrays(task=task, obs=step, reward=1 + task, gamma=0.5)
    assert arrivals("ordered", logs)[0][:, 2].tolist() == [1, 2, 3, 4]
    with pytest.raises(gj.SettingError, match="cannot be made to drift"):
        arrivals("drifting", logs)


@pytest.mark.experiment
@pytest.mark.long
def test_replay_and_ewc_forget_less_than_fine_tuning_and_suggestions_are_an_order():
    grid = {"steps": [300], "step_size": [0.005], "tuning_step_size": [0.019]}
    grids = dict.fromkeys(["finetune", "replay", "heads"], grid) | {
        "ewc": grid | {"strength": [30]}
    }
    study = SIZES | {"rows": 500, "test_tasks": 6, "glimpse": 50, "grids": grids}
    methods = {name: name for name in grids}
    found = gj.compare("spring-mass", methods, sequences="suggested", **study)
    finetune, *guarded = (x.backward.value for x in found.summary)
    assert finetune < min(0, *guarded)
