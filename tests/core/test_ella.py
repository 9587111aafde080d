import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso

from gtdella_jax import Status, ella
from tests import reference
from tests.reference import assert_trees_close

pytestmark = pytest.mark.usefixtures("x64")

solve_code = jax.jit(ella.solve_code)
stream = jax.jit(ella.online.stream)
alternate = jax.jit(ella.batch.alternate)
MU, LAM = 0.05, 0.01


def quadratics(alphas, metrics):
    return jax.vmap(ella.around)(jnp.array(alphas, float), jnp.array(metrics, float))


def random_tasks(seed, count=20, d=6):
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(count, 4, d))  # so every Γ is singular
    return quadratics(rng.normal(size=(count, d)), roots.swapaxes(1, 2) @ roots)


@pytest.mark.parametrize("mu", [0.01, 1.0, 30.0])
@pytest.mark.parametrize("seed", range(4))
def test_equation_4_matches_scikit_learn(seed, mu):
    rng = np.random.default_rng(seed)
    root, basis, alpha = rng.normal(size=(12, 15)), rng.normal(size=(15, 8)), rng.normal(size=15)
    peer = Lasso(mu / 24, fit_intercept=False, tol=1e-14, max_iter=10**6)
    found = solve_code(
        jnp.array(basis), ella.around(jnp.array(alpha), jnp.array(root.T @ root)), mu
    )
    assert_allclose(found.code, peer.fit(root @ basis, root @ alpha).coef_, atol=1e-8)
    assert ((found.code == 0) == (peer.coef_ == 0)).all()
    assert found.status == Status.OK


@pytest.mark.parametrize("mu", [0.0, 1e-6, 0.1])
@pytest.mark.parametrize(("rows", "spread"), [(2, 1.0), (9, 1e-3)])
def test_the_lasso_solves_singular_and_nearly_parallel_columns_in_few_steps(rows, spread, mu):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20, rows, 1)) + spread * rng.normal(size=(20, rows, 4))
    gram, target = x.swapaxes(1, 2) @ x, np.vecmat(rng.normal(size=(20, rows)), x)
    found = jax.vmap(jax.jit(ella.lasso), (0, 0, None))(jnp.array(gram), jnp.array(target), mu)
    assert (found.status == Status.OK).all()
    assert found.steps.max() <= 10
    for q, h, code in zip(gram, target, np.array(found.code), strict=True):
        ours, best = (
            s @ q @ s - 2 * h @ s + mu * np.abs(s).sum() for s in (code, reference.lasso(q, h, mu))
        )
        assert ours <= best + 1e-7


def test_the_lasso_says_when_it_stopped_early_or_met_nan():
    assert ella.lasso(jnp.eye(2), jnp.ones(2), 0.1, max_steps=0).status == Status.NOT_CONVERGED
    assert ella.lasso(jnp.eye(2), jnp.array([1, jnp.nan]), 0.1).status == Status.NOT_FINITE


@pytest.mark.parametrize("seed", range(3))
def test_a_stream_with_revisits_matches_numpy(seed):
    tasks = random_tasks(seed)
    slots = np.concatenate([np.arange(12), np.random.default_rng(seed).integers(12, size=8)])
    library, terms, info = stream(ella.online.init(6, 3), tasks, None, jnp.array(slots), MU, LAM)
    arrivals = zip(slots, np.array(tasks.metric), np.array(tasks.target), strict=True)
    basis, codes = reference.online_ella(arrivals, 3, MU, LAM)
    assert_allclose(library.basis, basis, atol=1e-8)
    assert_allclose(terms.code[:12], list(codes.values()), atol=1e-8)
    assert library.sums.tasks == 12
    assert (info.status == Status.OK).all()
    assert_trees_close(library.sums, ella.sum_terms(terms))


@pytest.mark.parametrize("poison", [np.nan, np.inf, 1e200])
def test_a_bad_task_is_skipped_like_padding(poison):
    tasks, slots = random_tasks(0), jnp.arange(20)
    spoiled = tasks._replace(target=tasks.target.at[7].mul(poison))
    *found, info = stream(ella.online.init(6, 3), spoiled, None, slots, MU, LAM)
    *clean, _ = stream(ella.online.init(6, 3), tasks, None, slots.at[7].set(-1), MU, LAM)
    assert_trees_close(found, clean, 0)
    assert np.flatnonzero(info.status).tolist() == [7]


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_a_dead_column_is_revived_at_any_scale(scale):
    alphas = scale * np.repeat(np.eye(2), 10, 0)
    bias = 20 * 1e-4 * scale  # the ridge shrinks a column by at most Tλ
    tasks = quadratics(alphas, [np.eye(2)] * 20)
    library, terms, _ = stream(ella.online.init(2, 2), tasks)
    assert_allclose(terms.code @ library.basis.T, alphas, atol=bias)
    batch = alternate(jnp.zeros((2, 2)), tasks)
    assert_allclose(batch.terms.code @ batch.basis.T, alphas, atol=bias)


def test_batch_alternation_improves_on_online_and_ends_stationary():
    tasks = random_tasks(1)
    library, terms, _ = stream(ella.online.init(6, 3), tasks, None, jnp.arange(20), MU, LAM)
    result = alternate(library.basis, tasks, None, MU, LAM, 1e-13, 20_000)
    assert result.status == Status.OK
    assert result.objective < ella.objective(library.basis, terms.code, tasks, MU, LAM)

    basis, codes = np.array(result.basis), np.array(result.terms.code)
    metrics, targets, offsets = map(np.array, tasks)
    assert_allclose(basis, reference.basis(list(zip(metrics, targets, codes, strict=True)), LAM))
    for metric, h, code in zip(metrics, targets, codes, strict=True):
        assert_allclose(code, reference.lasso(basis.T @ metric @ basis, h @ basis, MU), atol=1e-4)
    thetas = codes @ basis.T
    losses = np.vecdot(thetas, np.matvec(metrics, thetas) - 2 * targets) + offsets
    penalty = MU * np.abs(codes).sum(1).mean() + LAM * (basis**2).sum()
    assert_allclose(result.objective, losses.mean() + penalty)


def test_batch_leaves_out_a_bad_task():
    tasks = random_tasks(2)
    spoiled = tasks._replace(metric=tasks.metric.at[3].set(jnp.nan))
    mask, start = jnp.arange(20) != 3, jnp.zeros((6, 3))
    assert_trees_close(alternate(start, spoiled, mask | True), alternate(start, tasks, mask), 0)


def test_streams_vmap_over_penalties():
    tasks, lams = random_tasks(0), jnp.array([LAM, 1.0])
    swept = jax.vmap(lambda lam: stream(ella.online.init(6, 3), tasks, mu=MU, lam=lam)[0].basis)(
        lams
    )
    for basis, lam in zip(swept, lams.tolist(), strict=True):
        arrivals = zip(range(20), np.array(tasks.metric), np.array(tasks.target), strict=True)
        assert_allclose(basis, reference.online_ella(arrivals, 3, MU, lam)[0], atol=1e-8)


def test_conjugate_gradients_follow_the_dense_stream_through_revisits_and_a_bad_task(monkeypatch):
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(30, 12, 8))
    alphas = rng.normal(size=(30, 3)) @ rng.normal(size=(3, 8)) + 0.1 * rng.normal(size=(30, 8))
    alphas[9] = np.nan
    tasks = jax.vmap(ella.around)(jnp.asarray(alphas), jnp.asarray(roots.mT @ roots))
    slots = jnp.arange(30) % 20

    def stream():
        return ella.online.stream(ella.online.init(8, 3), tasks, None, slots, 0.1, 0.01)

    dense, *_ = stream()
    monkeypatch.setattr(ella.basis, "DENSE", 0)
    iterated, _, info = stream()
    assert iterated.spectrum.uses > 0 == dense.spectrum.uses
    assert np.flatnonzero(info.status).tolist() == [9]
    assert_allclose(iterated.basis, dense.basis, atol=0.01 * np.abs(dense.basis).max())
