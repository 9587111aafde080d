import numpy as np
import pytest

import gtdella_jax as gj
from benchmarks import families, ranking
from tests.reference import related_logs, related_rows, select_rows, true_weights


def test_the_score_estimates_the_true_error():
    logs = related_logs(np.random.default_rng(0), range(200), n=400, noise=2.0)
    found = gj.evaluate(logs, "identity")
    truth = np.sqrt(((found.theta - true_weights(range(200))[:, None]) ** 2).sum(2).mean(0))
    assert [score.error for score in found.scores] == pytest.approx(truth, abs=0.05)
    assert [score.verdict for score in found.scores] == ["", "better", "better"]
    assert found.held_out_rows == 200 * 100


@pytest.mark.parametrize("seed", range(6))
def test_a_season_that_all_tasks_share_is_not_blamed_on_sharing(seed):
    rng, tasks, n = np.random.default_rng(seed), 20, 1200
    obs = np.column_stack([np.ones(tasks * n), rng.normal(size=(tasks * n, 3))])
    season = np.tile(np.sin(np.arange(n) / 83 + seed), tasks)
    reward = (
        np.repeat(rng.uniform(1, 2, tasks), n) + season + obs[:, 1] + rng.normal(0, 0.5, tasks * n)
    )
    rows = {"task": np.repeat(range(tasks), n), "obs": obs, "reward": reward, "gamma": 0.9}
    logs, past = gj.from_arrays(**rows), select_rows(rows, np.arange(tasks * n) % n < 900)
    assert gj.fit(gj.from_arrays(**past), "identity").fading > 0
    assert "worse" not in [score.verdict for score in gj.evaluate(logs, "identity").scores]


@pytest.mark.experiment
@pytest.mark.long
def test_it_ranks_methods_rightly_where_the_td_error_does_not():
    counts = [ranking.judged(families.SCENARIOS["machines"], 3200, seed) for seed in range(3)]
    pairs, ours, theirs = (sum(c[x] for c in counts) for x in ("pairs", "evaluate", "TD error"))
    assert pairs == ours > theirs


def test_too_little_data_is_said():
    rng = np.random.default_rng(0)
    rows = related_rows(rng, range(3), n=100)
    rows["task"][:5] = 9
    found = gj.evaluate(gj.from_arrays(**rows), "identity")
    assert (found.too_short, found.scores[2].verdict) == (["9"], "unclear")
    with pytest.raises(gj.LogsError, match="needs two tasks"):
        gj.evaluate(related_logs(rng, [0]), "identity")
