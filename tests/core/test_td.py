import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from gtdella_jax import Status, ella, quadratic, td
from tests.reference import a_and_b, assert_trees_close, random_rows

pytestmark = pytest.mark.usefixtures("x64")

exact = jax.jit(td.solve_exact)


def sums(*columns, **options):
    return td.moments(td.transitions(*columns, **options))


@pytest.fixture
def rows():
    return random_rows(np.random.default_rng(0), 50)


def test_moments_are_the_means_and_merge_across_chunks(rows):
    merged = td.merge(sums(*(x[:3] for x in rows)), sums(*(x[3:] for x in rows)))
    assert_trees_close((merged.a, merged.b), a_and_b(*rows))
    assert_allclose(merged.c, rows[0].T @ rows[0] / 50)
    assert_allclose(merged.mean_phi, rows[0].mean(0))
    assert merged.rows == 50


def test_nan_in_padding_reaches_neither_values_nor_gradients(rows):
    padded = [np.concatenate([x, np.full_like(x, np.nan)]) for x in rows]
    mask = np.arange(100) < 50
    assert_trees_close(sums(*padded, mask=mask), sums(*rows))
    slopes = jax.grad(lambda xs: td.loss(jnp.ones(4), sums(*xs, mask=mask)))(padded)
    assert all(np.isfinite(slope).all() for slope in slopes)
    start = td.gtd0.init(jnp.zeros(4))
    assert_trees_close(
        td.gtd0.run(start, td.transitions(*padded, mask=mask), 0.01, 0.1),
        td.gtd0.run(start, td.transitions(*rows), 0.01, 0.1),
    )


def test_loss_and_derivatives_match_equations_1_and_2_and_finite_differences(rows):
    phi, reward, next_phi, discount = rows
    theta, moments = jnp.array([0.3, -1.0, 2.0, 0.5]), sums(*rows)
    update = (reward + discount * (next_phi @ theta) - phi @ theta) @ phi / 50
    a, _ = a_and_b(*rows)
    assert_allclose(td.loss(theta, moments), update @ update)
    assert_allclose(td.gradient(theta, moments), -2 * a.T @ update)
    assert_allclose(td.half_hessian(theta, moments), a.T @ a)

    def differences(f):
        return [(f(theta + e, moments) - f(theta - e, moments)) / 2e-4 for e in 1e-4 * np.eye(4)]

    assert_allclose(td.gradient(theta, moments), differences(td.loss), rtol=1e-7)
    assert_allclose(2 * td.half_hessian(theta, moments), differences(td.gradient), rtol=1e-7)


def test_the_expansion_is_exact_with_its_gradient_term_or_at_the_minimiser(rows):
    moments, theta, poor = sums(*rows), jnp.arange(4.0), jnp.ones(4)
    truth = td.loss(theta, moments)
    assert_allclose(ella.task_loss(theta, quadratic(moments, poor)), truth)
    assert_allclose(ella.task_loss(theta, quadratic(moments, exact(moments).theta, False)), truth)
    gap = a_and_b(*rows)[0] @ (theta - poor)
    assert_allclose(ella.task_loss(theta, quadratic(moments, poor, False)), gap @ gap)


def test_thousands_of_ragged_tasks_solve_in_one_vmap():
    rng = np.random.default_rng(1)
    columns = [x.reshape(2000, 12, *x.shape[1:]) for x in random_rows(rng, 24_000)]
    lengths = rng.integers(1, 13, 2000)
    data = td.transitions(*columns, mask=np.arange(12) < lengths[:, None])
    found = jax.device_get(jax.jit(jax.vmap(lambda rows: td.solve_exact(td.moments(rows))))(data))
    for t, n in enumerate(lengths):
        a, b = a_and_b(*(x[t, :n] for x in columns))
        assert_allclose(found.theta[t], np.linalg.pinv(a, 1e-13) @ b, rtol=1e-5, atol=1e-7)
    assert_allclose(found.status, np.where(lengths < 4, Status.RANK_DEFICIENT, Status.OK))


def test_an_inconsistent_system_gets_the_least_squares_solution():
    phi = np.array([[1.0, 0], [0, 30.0], [1, 30]])
    rows = phi, np.array([1.0, 2, -4]), phi[[0, 1, 2]] * [1, 0], np.ones(3)
    a, b = a_and_b(*rows)
    assert_allclose(exact(sums(*rows)).theta, np.linalg.pinv(a) @ b, atol=1e-12)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_badly_scaled_feature_is_solved(unit):
    phi = np.array([[1, 1000.0], [1, 1001], [1, 1002]]) * [1, unit]
    solution = exact(sums(phi, np.arange(3.0), phi, 0.0))
    assert_allclose(phi @ solution.theta, [0, 1, 2], atol=1e-6)
    assert solution.status == Status.OK


def test_importance_ratios_reweight_the_rows():
    one = np.ones((2, 1))
    moments = sums(one, np.array([1.0, 0]), one, 0.0, ratio=np.array([1.8, 0.2]))
    assert_allclose(exact(moments).theta, [0.9])


@pytest.mark.parametrize("optimizer", [optax.sgd(0.1), optax.adam(0.02), optax.lbfgs()])
def test_descent_reaches_the_minimiser_under_vmap(rows, optimizer):
    tasks = jax.tree.map(lambda x: jnp.stack([x, 2 * x]), sums(*rows))
    found = jax.vmap(lambda m: td.solve_descent(m, optimizer, 5000))(tasks)
    assert_allclose(found.theta[1], np.linalg.solve(*a_and_b(*rows)), atol=1e-6)
    assert (found.status == Status.OK).all()


def test_gtd0_matches_a_python_loop(rows):
    theta, u = np.zeros(4), np.zeros(4)
    for phi, reward, next_phi, gamma in zip(*rows, strict=True):
        delta = reward + gamma * theta @ next_phi - theta @ phi
        theta = theta + 0.02 * (phi - gamma * next_phi) * (phi @ u)
        u = u + 0.1 * (delta * phi - u)
    found = td.gtd0.run(td.gtd0.init(jnp.zeros(4)), td.transitions(*rows), 0.02, 0.1)
    assert_trees_close(found, (theta, u))


def test_failures_come_back_as_data(rows):
    moments = sums(*rows)
    assert td.solve_descent(moments, optax.sgd(1e-4), 3).status == Status.NOT_CONVERGED
    assert td.solve_descent(moments, optax.sgd(50.0)).status == Status.DIVERGED
    pair = jax.tree.map(lambda x: jnp.stack([x * jnp.nan, x]), moments)
    found = jax.vmap(exact)(pair)
    assert found.status.tolist() == [Status.NOT_FINITE, Status.OK]
    assert_allclose(found.theta[1], np.linalg.solve(*a_and_b(*rows)))


def test_the_core_follows_its_inputs_dtype_at_full_precision(rows):
    def pipeline(*columns):
        moments = sums(*columns)
        task = jax.tree.map(lambda x: x[None], quadratic(moments, td.solve_exact(moments).theta))
        library, terms, _ = ella.online.stream(ella.online.init(4, 2, columns[0].dtype), task)
        batch = ella.batch.alternate(library.basis, task)
        return (library.basis * terms.code).sum(1), (batch.basis * batch.terms.code).sum(1)

    single = [x.astype(np.float32) for x in rows]
    lowered = jax.jit(pipeline).lower(*single)
    for theta in lowered.compile()(*single):
        assert theta.dtype == np.float32
        assert_allclose(theta, np.linalg.solve(*a_and_b(*rows)), atol=1e-3)
    products = [line for line in lowered.as_text().splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert [line for line in products if "HIGHEST" not in line] == []


def test_the_far_tails_of_unvisited_bumps_do_not_overflow(x64):
    states = np.random.default_rng(0).uniform(0, 0.4, 26)
    phi = np.exp(-2 * (states[:, None] * 23 - np.arange(24)) ** 2)
    sums = td.moments(td.transitions(phi[:-1], states[:-1], phi[1:], 0.9))
    solution = td.solve_exact(sums)
    assert solution.status == Status.RANK_DEFICIENT
    assert solution.loss < 1e-9 * sums.b @ sums.b


@pytest.mark.parametrize("tasks", [3, 8])
def test_many_tasks_at_once_learn_what_each_does(tasks):
    rng = np.random.default_rng(0)
    (phi, after), reward = rng.normal(size=(2, tasks, 20, 4)), rng.normal(size=(tasks, 20))
    rows, start = (
        td.transitions(phi, reward, after, 0.9, mask=reward < 1),
        td.gtd0.State(*jnp.ones((2, tasks, 4))),
    )
    expected = jax.vmap(td.gtd0.run, (0, 0, None, None))(start, rows, 0.01, 0.1)
    assert_trees_close(td.gtd0.run_many(start, rows, 0.01, 0.1), expected)
