"""The library inside a user's own JAX program: their `jit`, their device and their shapes."""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gtdella_jax as gj
from gtdella_jax import td
from tests.reference import assert_trees_close

ON_DEVICE = """
import jax, numpy as np, gtdella_jax as gj
from gtdella_jax.driver.runtime.compute import Compute
jax.config.update("jax_num_cpu_devices", 2)
second, compute = jax.devices()[1], Compute()
with jax.default_device(second), compute.scope():
    assert list(compute.run(lambda _: jax.numpy.ones(1).device, range(4))) == [second] * 4
assert compute.chosen == (jax.devices()[0],)
"""


def test_work_runs_on_the_users_default_device():
    subprocess.run([sys.executable, "-c", ON_DEVICE], check=True)


def test_a_float32_jit_over_the_features_leaves_the_model_usable():
    model = gj.load_model(Path(__file__).parents[1] / "models/v3-network.npz")
    states = np.array([[0.3, next(iter(model.columns.labels[1]))]] * 3)
    logs = gj.read_logs({"x": [0, 1], "mode": ["eco"] * 2, "reward": [1, 2]}, like=model, time="")
    theirs = jax.jit(lambda x: model.features(x) @ model.features.mean + model.features.low.sum())
    theirs(states)
    found = gj.predict(gj.adapt(model, logs), 0, states)
    fresh = gj.load_model(Path(__file__).parents[1] / "models/v3-network.npz")
    assert_array_equal(found, gj.predict(gj.adapt(fresh, logs), 0, states))


def test_batched_runs_are_those_of_a_loop_and_keep_their_keys():
    def run(key, size):
        return {"key": key, "draw": size * jax.random.normal(key, (2,))}

    keys, sizes = jax.random.split(jax.random.key(0), 11), np.arange(11.0)
    found = gj.batched(run)(keys, sizes)
    assert_allclose(found["draw"], [run(*x)["draw"] for x in zip(keys, sizes, strict=True)], 1e-6)
    assert (found["key"] == keys).all()
    with pytest.raises(gj.SettingError, match="same length"):
        gj.batched(run)(keys, sizes[1:])


def test_a_batch_is_refused_where_one_row_is_expected():
    rows, zeros = td.transitions(jnp.eye(3), 1.0, jnp.eye(3), 0.5), jnp.zeros(3)
    for step in (
        lambda: td.gtd0.step(td.gtd0.init(zeros), rows, 0.1, 0.1),
        lambda: td.moments(jax.tree.map(lambda x: x[None], rows)),
    ):
        with pytest.raises(ValueError, match=r"phi has shape .*vmap"):
            step()


@pytest.mark.parametrize("name", ["td", "tdc", "emphatic"])
def test_traces_follow_the_states_where_follows_is_left_out(name):
    phi = np.random.default_rng(0).normal(size=(9, 3))
    next_phi, follows = np.where(np.arange(8)[:, None] == 4, 0.5, phi[1:]), np.arange(8) % 5 > 0
    left_out, stated, cut = (
        td.transitions(phi[:8], 1.0, next_phi, 0.9, **x)
        for x in ({}, {"follows": follows}, {"follows": False})
    )
    learner = td.learners.LEARNERS[name](0.1, trace_decay=0.8)
    found, expected, plain = (
        learner.run(learner.init(jnp.zeros(3)), x) for x in (left_out, stated, cut)
    )
    assert_allclose(found.theta, expected.theta)
    assert not np.allclose(found.theta, plain.theta)
    assert_trees_close(*(td.with_traces(x, 0.8)[0].trace for x in (left_out, stated)))


@pytest.mark.experiment
@pytest.mark.long
def test_the_example_learns_on_the_device():
    example = Path(__file__).parents[2] / "examples" / "on_device.py"
    out = subprocess.run([sys.executable, example], check=True, capture_output=True, text=True)
    errors = [float(line.split()[-1]) for line in out.stdout.splitlines()[1:]]
    assert len(errors) == 4
    assert max(errors) < 1  # of values near 6
