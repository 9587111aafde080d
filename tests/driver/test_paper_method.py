import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import gtdella_jax as gj
from tests import reference
from tests.reference import a_and_b, assert_trees_close, related_logs, related_rows, select_rows

EYE = np.eye(4)


def fit(logs, **settings):
    return gj.fit(logs, "identity", **{"method": "paper", "k": 2, **settings})


def system(rows, task):
    own = select_rows(rows, rows["task"] == task)
    return a_and_b(own["obs"], own["reward"], own["next_obs"], np.full(len(own["obs"]), 0.9))


def test_fit_is_equations_4_and_5_in_order_of_arrival():
    order = [5, 3, 8, 1, 9, 2]
    rows = related_rows(np.random.default_rng(0), order)
    model = fit(gj.from_arrays(**rows), mu=1e-3, lam=1e-3)
    arrivals = [(t, a.T @ a, a.T @ b) for t in order for a, b in [system(rows, t)]]
    basis, _ = reference.online_ella(arrivals, 2, 1e-3, 1e-3)
    assert_allclose(gj.parameters(model).basis, basis, atol=1e-9)
    for task, metric, h in arrivals:
        code = reference.lasso(basis.T @ metric @ basis, h @ basis, 1e-3)
        assert_allclose(gj.predict(model, task, EYE), basis @ code, atol=1e-9)


def test_one_task_at_a_time_is_the_same_as_one_fit():
    rows = related_rows(np.random.default_rng(0), range(6))
    first, *rest = (gj.from_arrays(**select_rows(rows, rows["task"] == t)) for t in range(6))
    model = fit(first)
    for logs in rest:
        model = gj.update(model, logs)
    assert_trees_close(model.library, fit(gj.from_arrays(**rows)).library)


@pytest.mark.parametrize("method", ["paper", "batch"])
@pytest.mark.parametrize("seed", range(3))
def test_after_any_history_the_sums_equal_those_rebuilt_from_the_rows(seed, method):
    rng = np.random.default_rng(seed)
    history, contributed, model = [], {}, None
    for _ in range(25):
        tasks = rng.choice(8, rng.integers(1, 4), replace=False)
        history.append(related_rows(rng, tasks, n=rng.integers(1, 30)))
        logs, learn = gj.from_arrays(**history[-1]), model is None or rng.random() < 0.6
        if model is None:
            model = fit(logs, method=method)
        else:
            model = (gj.update if learn else gj.adapt)(model, logs)
        columns = ("task", "obs", "reward", "next_obs")
        so_far = {name: np.concatenate([rows[name] for rows in history]) for name in columns}
        if learn:
            contributed |= {str(task): system(so_far, task) for task in tasks}

    codes = {name: model.tasks[name].contribution.code for name in contributed}
    parts = [(codes[name], a.T @ a, a.T @ b, b @ b) for name, (a, b) in contributed.items()]
    rebuilt = (
        sum(np.einsum("i,j,ab->ijab", s, s, g) for s, g, _, _ in parts)[np.triu_indices(2)],
        sum(np.outer(s, h) for s, _, h, _ in parts),
        len(parts),
        sum(np.trace(metric) / 4 for _, metric, _, _ in parts),
        sum(energy for *_, energy in parts),
    )
    assert_trees_close(model.library.sums, rebuilt)
    for name, task in model.tasks.items():
        a, b, *_, rows = task.moments
        assert_trees_close((a / rows, b / rows), system(so_far, int(name)))


def test_the_sums_are_rebuilt_when_a_huge_term_leaves():
    rng = np.random.default_rng(0)
    wild = related_rows(rng, [9])
    model = fit(related_logs(rng, range(4)))
    for sign in (1, -1):  # the second visit cancels the first one's rewards
        model = gj.update(model, gj.from_arrays(**{**wild, "reward": sign * 1e7 * wild["reward"]}))
    energy = sum(task.contribution.task.offset for task in model.tasks.values())
    assert_allclose(model.library.sums.energy, energy, rtol=1e-12)


def test_default_penalties_follow_the_datas_scale():
    rows = related_rows(np.random.default_rng(0), range(6))
    rescaled = {"obs": rows["obs"] * 1e3, "next_obs": rows["next_obs"] * 1e3}
    scaled = fit(gj.from_arrays(**{**rows, **rescaled, "reward": rows["reward"] * 1e-5}))
    plain = fit(gj.from_arrays(**rows))
    assert_allclose(gj.predict(scaled, 3, 1e3 * EYE), 1e-5 * gj.predict(plain, 3, EYE))


@pytest.mark.parametrize("solver", ["exact", "descent", optax.sgd(0.1)])
def test_a_converged_solver_needs_no_gradient_term(solver):
    logs = related_logs(np.random.default_rng(0), range(6), n=100)
    literal = fit(logs, solver=solver, gradient_term=False)
    assert_allclose(gj.parameters(literal).theta, gj.parameters(fit(logs)).theta, atol=1e-5)


def test_the_literal_algorithm_expands_at_the_gtd0_iterate_and_a_revisit_continues_it():
    rows = related_rows(np.random.default_rng(0), [0], n=100)
    theta, u = np.zeros((2, 4))
    for phi, reward, next_phi in zip(rows["obs"], rows["reward"], rows["next_obs"], strict=True):
        psi = phi - 0.9 * next_phi
        theta, u = theta + 0.002 * psi * (phi @ u), u + 0.1 * ((reward - psi @ theta) * phi - u)
    early, late = (gj.from_arrays(**select_rows(rows, span)) for span in np.s_[:30, 30:])
    settings = {"solver": gj.GTD0(0.002, 0.1), "mu": 0, "lam": 1e-10}
    literal = gj.update(fit(early, gradient_term=False, **settings), late)
    assert_allclose(gj.predict(literal, 0, EYE), theta, atol=1e-7)
    corrected = gj.update(fit(early, **settings), late)
    assert_allclose(gj.predict(corrected, 0, EYE), np.linalg.solve(*system(rows, 0)), atol=1e-7)


def test_when_every_task_diverges_fit_says_so():
    with pytest.raises(gj.LogsError, match="lower its step size"):
        fit(related_logs(np.random.default_rng(0), range(3)), solver=gj.GTD0(100.0))


def test_batch_reaches_a_lower_objective_than_online(x64):
    logs = related_logs(np.random.default_rng(0), range(12), noise=1.0)

    def objective(method):
        model = fit(logs, method=method, mu=1e-2, lam=1e-2)
        terms = jax.tree.map(
            lambda *x: jax.numpy.stack(x), *(t.contribution for t in model.tasks.values())
        )
        basis = jax.numpy.asarray(model.library.basis)
        return gj.ella.objective(basis, terms.code, terms.task, 1e-2, 1e-2)

    assert objective("batch") < objective("paper")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"k": 0}, "k must be"),
        ({"k": 2.5}, "k must be"),
        ({"k": 10**6}, r"need about [\d,.]+ GB.*smaller k"),
        ({"mu": -1}, "mu must be"),
        ({"lam": np.nan}, "lam must be"),
        ({"solver": "newton"}, "unknown solver"),
        ({"method": "magic"}, "unknown method"),
        ({"rank": 3}, "no setting 'rank'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(gj.SettingError, match=message):
        fit(related_logs(np.random.default_rng(0), [0]), **settings)


def test_revisiting_lowers_the_objective_and_leaves_each_column_at_its_best_scale():
    logs, mu, lam = related_logs(np.random.default_rng(0), range(12)), 1e-5, 1e-4

    def parts(**settings):
        gj.save_model(
            gj.fit(logs, "identity", method="paper", k=2, mu=mu, lam=lam, **settings), "m.npz"
        )
        found = gj.parameters(model := gj.load_model("m.npz"))
        sums = [task.moments for task in model.tasks.values()]
        fit = np.mean(
            [
                np.sum((x.sum_b - x.sum_a @ theta) ** 2) / x.rows**2
                for x, theta in zip(sums, found.theta, strict=True)
            ]
        )
        return fit, mu * np.abs(found.codes).mean(0), lam * (found.basis**2).sum(0)

    once, again = parts(), parts(revisit=True)
    assert sum(map(np.sum, again)) < sum(map(np.sum, once))
    np.testing.assert_allclose(again[1], 2 * again[2], rtol=0.05)
