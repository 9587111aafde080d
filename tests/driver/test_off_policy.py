"""Traces and importance ratios, through `fit`."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gtdella_jax as gj
from gtdella_jax.envs import finite
from tests.reference import assert_trees_close, related_rows, select_rows


def test_one_task_is_lstd_lambda_whatever_the_chunks_and_no_trace_crosses_an_episode(monkeypatch):
    rng = np.random.default_rng(0)
    rows = related_rows(rng, [0], n=90, noise=1.0)
    rows |= {"episode": np.arange(90) // 40, "ratio": 2 * rng.random(90)}
    a, b = np.zeros((4, 4)), np.zeros(4)
    for i in range(90):
        first = i // 40 * 40
        weights = [0.72 ** (i - j) * rows["ratio"][j : i + 1].prod() for j in range(first, i + 1)]
        z = weights @ rows["obs"][first : i + 1]
        a += np.outer(z, rows["obs"][i] - 0.9 * rows["next_obs"][i])
        b += z * rows["reward"][i]

    monkeypatch.setattr("gtdella_jax.driver.logs.pairing.CHUNK_ROWS", 17)
    model = gj.fit(gj.from_arrays(**rows), "identity", trace_decay=0.8)
    assert_allclose(gj.predict(model, 0, np.eye(4)), np.linalg.solve(a, b), rtol=1e-6)

    early, late = (gj.from_arrays(**select_rows(rows, span)) for span in np.s_[:40, 40:])
    gj.save_model(gj.fit(early, "identity", trace_decay=0.8), "model.npz")
    assert_trees_close(gj.update(gj.load_model("model.npz"), late).tasks["0"].moments[:2], (a, b))


@pytest.mark.parametrize("decay", [0, 0.8])
@pytest.mark.slow
def test_the_command_line_evaluates_another_policy_from_logged_probabilities(run, decay):
    mdp = finite.random_walk()
    path = jax.device_get(finite.sample(jax.random.key(0), mdp, 40_000))
    columns = {
        "task": np.arange(40_000) // 10_000,
        "obs": path.obs.argmax(1),
        "reward": path.reward,
    }
    chances = {"terminated": path.terminated, "logged": 0.5, "wanted": path.ratio / 2}
    pd.DataFrame(columns | chances).to_csv("logs.csv")
    fit = (
        f"fit logs.csv --gamma 1 --behaviour logged --target wanted --trace-decay {decay} -o m.npz"
    )
    [task, *_] = json.loads(run(f"{fit} --json")[1])["tasks"]
    assert task["effective_rows"] == pytest.approx(task["rows"] / 1.04, rel=0.002)
    assert "effective" in run(fit)[1]
    assert_allclose(gj.predict(gj.load_model("m.npz"), 0, range(5)), finite.values(mdp), atol=0.04)
