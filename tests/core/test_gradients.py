"""Reverse-mode derivatives of the core, against central differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gtdella_jax as gj
from gtdella_jax import ella, shrinkage, td
from tests.reference import random_rows, related_logs

pytestmark = pytest.mark.usefixtures("x64")


def assert_gradients(function, points, rtol=1e-5, step=1e-6):
    """Check `vmap(grad)` under `jit` at each point, along a random direction that keeps zeros."""
    rng = np.random.default_rng(0)
    points = jax.tree.map(lambda *leaves: np.array(leaves, float), *points)
    along = jax.tree.map(lambda x: x * rng.normal(size=x.shape), points)
    both = jax.jit(jax.vmap(jax.value_and_grad(function)))
    (ahead, _), (_, slopes), (behind, _) = (
        both(jax.tree.map(lambda x, v, by=by: x + by * v, points, along)) for by in (step, 0, -step)
    )
    parts = jax.tree.map(lambda g, v: (np.array(g) * v).reshape(len(v), -1).sum(1), slopes, along)
    assert_allclose(sum(jax.tree.leaves(parts)), (ahead - behind) / (2 * step), rtol)


def mixed(x):
    """One number that depends on every entry."""
    return (x * np.cos(np.arange(x.size)).reshape(x.shape)).sum()


def rows_of_each_rank():
    """Ample rows, fewer rows than features, and a feature that is never active."""
    rng = np.random.default_rng(0)
    full, few, idle = (list(random_rows(rng, 12)) for _ in range(3))
    few[0][2:] = 0
    idle[0][:, 1] = idle[2][:, 1] = 0
    return [full, few, idle]


def test_the_exact_solver_and_the_mspbe():
    def solved(rows):
        sums = td.moments(td.transitions(*rows))
        return mixed(td.solve_exact(sums).theta) + td.mspbe(jnp.ones(4), sums)

    inconsistent = list(random_rows(np.random.default_rng(1), 12))
    inconsistent[0][:, 2] = 0  # active only in successors
    assert_gradients(solved, [*rows_of_each_rank(), inconsistent])


def test_the_code():
    def coded(point):
        basis, root, alpha, mu = point
        return mixed(basis @ ella.solve_code(basis, ella.around(alpha, root.T @ root), mu).code)

    rng = np.random.default_rng(0)
    basis, root, alpha = rng.normal(size=(6, 3)), rng.normal(size=(6, 6)), rng.normal(size=6)
    empty_column, singular = basis * [1, 0, 1], root * (np.arange(6) < 2)[:, None]
    points = [
        (basis, root, 0.1),
        (basis, root, 15),
        (empty_column, root, 0),
        (basis, singular, 0.1),
    ]
    assert_gradients(coded, [(basis, root, alpha, mu) for basis, root, mu in points])


def singular_tasks(seed, count=6):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, 4)), rng.normal(size=(count, 3, 4))


def quadratics(alphas, roots):
    return jax.vmap(ella.around)(alphas, roots.mT @ roots)


@pytest.mark.parametrize("dense", [256, 0])
def test_the_basis(dense, monkeypatch):
    monkeypatch.setattr(ella.basis, "DENSE", dense)
    monkeypatch.setattr(ella.basis, "TOLERANCE", 0)

    def solved(point):
        *tasks, codes, lam = point
        sums = ella.sum_terms(ella.Term(quadratics(*tasks), codes, jnp.ones(6)))
        return mixed(ella.solve_basis(sums, lam).basis)

    codes = np.random.default_rng(0).normal(size=(6, 2))
    unused = codes * [1, 0]
    assert_gradients(solved, [(*singular_tasks(0), x, 0.01) for x in (codes, unused)], step=1e-5)


def test_the_stream_with_a_revisit_padding_and_a_bad_task():
    def learned(point):
        *tasks, mu, lam = point
        tasks = quadratics(*tasks)
        tasks = tasks._replace(offset=tasks.offset.at[4].set(jnp.nan))
        slots = jnp.array([0, 1, 2, -1, 4, 1])
        library, terms, _ = ella.online.stream(ella.online.init(4, 2), tasks, None, slots, mu, lam)
        return mixed(terms.code @ library.basis.T)

    assert_gradients(learned, [(*singular_tasks(seed), 0.05, 0.01) for seed in range(2)])


@pytest.mark.slow
def test_the_default_task_step():
    prior = gj.fit(related_logs(np.random.default_rng(0), range(8)), "identity").library.prior
    prior = jax.tree.map(jnp.asarray, prior)

    def estimated(point):
        *rows, _, mean = point
        task = shrinkage.evidence(td.transitions(*rows, 0.9), mean)
        found, covariance = shrinkage.posterior(prior._replace(mean=mean), task)
        return mixed(found.theta) + mixed(covariance)

    # With the library's own C, every eigenvalue of the task's frame is the same.
    tied = list(random_rows(np.random.default_rng(1), 12))
    tied[0] = 12**0.5 * np.linalg.qr(tied[0])[0] @ np.linalg.cholesky(prior.c).T
    assert_gradients(estimated, [(*x, prior.mean) for x in (*rows_of_each_rank(), tied)], 1e-4)
