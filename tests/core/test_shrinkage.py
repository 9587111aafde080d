"""The default estimator's functional core."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gtdella_jax as gj
from gtdella_jax import shrinkage, td
from gtdella_jax.core.numerics import add, take
from gtdella_jax.shrinkage import sparsity
from tests.reference import assert_trees_close, random_rows, related_rows

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.slow
def test_noise_sums_are_a_kernel_sum_within_trajectories_whatever_the_chunks():
    rng = np.random.default_rng(0)
    phi, reward, next_phi, discount = random_rows(rng, 36)
    theta, trajectory = rng.normal(size=4), np.repeat([0, 1, 2], [5, 30, 1])
    follows = np.diff(trajectory, prepend=-1) == 0
    rows = td.transitions(phi, reward, next_phi, discount, follows=follows)

    g = (reward - (phi - discount[:, None] * next_phi) @ theta)[:, None] * phi
    lag = np.abs(np.arange(36) - np.arange(36)[:, None])
    kernel = (2 / 3) ** lag * (trajectory == trajectory[:, None])
    whole, _ = shrinkage.noise_sums(rows, jnp.asarray(theta), 36.0)
    assert_trees_close(whole[:2], (g.T @ kernel @ g, kernel.sum()))

    first, trace = shrinkage.noise_sums(take(rows, np.s_[:11]), jnp.asarray(theta), 36.0)
    second, _ = shrinkage.noise_sums(take(rows, np.s_[11:]), jnp.asarray(theta), 36.0, trace)
    unsampled = {"likeness": 0, "compared": 0}
    assert_trees_close(add(first, second)._replace(**unsampled), whole._replace(**unsampled))

    delta = g[:, 0] / phi[:, 0]
    onward = np.array([[discount[i:j].prod() * (j >= i) for j in range(36)] for i in range(36)])
    onward *= trajectory == trajectory[:, None]
    assert_allclose(whole.echo, ((onward @ delta) ** 2 - onward**2 @ delta**2).sum())


def test_the_sparse_posterior_is_the_sum_over_every_support():
    rng = np.random.default_rng(0)
    mix, effects = rng.normal(size=(2, 3, 3))
    offset, y = rng.normal(size=(2, 3))
    chance, spike = np.array([0.3, 0.5, 0.8]), 0.01

    weights, means = [], []
    for zero in map(np.array, itertools.product([False, True], repeat=3)):
        centre, spread = -mix @ offset, mix @ np.diag(np.where(zero, spike, 1.5)) @ mix.T
        expected = effects @ spread @ effects.T + np.eye(3)
        density = stats.multivariate_normal(effects @ centre, expected).pdf(y)
        weights.append(np.where(zero, chance, 1 - chance).prod() * density)
        means.append(centre + spread @ effects.T @ np.linalg.solve(expected, y - effects @ centre))

    prior = sparsity.Sparsity(
        *map(jnp.asarray, (True, np.linalg.inv(mix), mix, offset, chance, spike))
    )
    mean, _, log = sparsity.posterior(prior, *map(jnp.asarray, (effects.T @ effects, y @ effects)))
    assert_allclose(mean, np.average(means, 0, weights))
    assert_allclose(np.exp(log), sum(weights) / stats.norm.pdf(y).prod())


@pytest.mark.slow
def test_the_core_under_jit_ignores_padding_and_agrees_with_fit():
    rows = related_rows(np.random.default_rng(0), range(12), n=30, noise=0.5)
    padded = [
        np.pad(x.reshape(12, 30, -1), ((0, 2), (0, 5), (0, 0)), constant_values=np.nan)
        for x in (rows["obs"], rows["reward"], rows["next_obs"])
    ]
    reward = padded[1][..., 0]
    data = td.transitions(padded[0], reward, padded[2], 0.9, mask=np.isfinite(reward))
    _, found = jax.jit(shrinkage.fit)(data)
    model = gj.fit(gj.from_arrays(**rows), "identity")
    assert_allclose(found.theta[:12], gj.parameters(model).theta, atol=1e-6)
