"""Plain NumPy versions of the maths, and small data sets, independent of the package's."""

import itertools

import jax
import numpy as np

import gtdella_jax as gj


def random_rows(rng, n, d=4, gamma=0.9):
    """phi, reward, next_phi and discount for one task."""
    phi, next_phi = rng.normal(size=(2, n, d))
    return phi, rng.normal(size=n), next_phi, np.where(rng.random(n) < 0.1, 0, gamma)


def a_and_b(phi, reward, next_phi, discount):
    return phi.T @ (phi - discount[:, None] * next_phi) / len(phi), phi.T @ reward / len(phi)


def lasso(gram, target, mu):
    """The minimiser of sᵀQs − 2qᵀs + μ‖s‖₁, by trying every pattern of signs."""
    best, lowest = np.zeros(len(target)), 0.0
    for signs in map(np.array, itertools.product((-1, 0, 1), repeat=len(target))):
        on = signs != 0
        code = np.zeros(len(target))
        code[on] = np.linalg.lstsq(gram[on][:, on], (target - mu / 2 * signs)[on])[0]
        value = code @ gram @ code - 2 * target @ code + mu * np.abs(code).sum()
        if value < lowest:
            best, lowest = code, value
    return best


def basis(terms, lam):
    """Equation 5 as in the ELLA paper, from (Γ, h, s) for each task."""
    d, k = len(terms[0][1]), len(terms[0][2])
    system = np.mean([np.kron(np.outer(s, s), metric) for metric, _, s in terms], 0)
    right = np.mean([np.kron(s, h) for _, h, s in terms], 0)
    return (np.linalg.inv(system + lam * np.eye(d * k)) @ right).reshape(k, d).T


def online_ella(arrivals, k, mu, lam):
    """Equations 4 and 5 over (id, Γ, h), where the first k tasks each start a column."""
    terms, current = {}, None
    for name, metric, h in arrivals:
        if len(terms) < k:
            code = np.eye(k)[len(terms)]
        else:
            code = lasso(current.T @ metric @ current, current.T @ h, mu)
        terms[name] = (metric, h, code)
        current = basis(list(terms.values()), lam)
    return current, {name: term[2] for name, term in terms.items()}


def true_weights(tasks, d=4):
    """Weights on a line that misses the origin, so in a plane."""
    plane = np.random.default_rng(0).normal(size=(2, d))
    return np.array([np.array([1, np.sin(t)]) @ plane for t in tasks])


def lstd(rows):
    """One task's weights, from `related_rows`."""
    discount = np.full(len(rows["obs"]), rows["gamma"])
    return np.linalg.solve(*a_and_b(rows["obs"], rows["reward"], rows["next_obs"], discount))


def related_rows(rng, tasks, n=40, d=4, gamma=0.9, noise=0.1):
    """`from_arrays` keywords for tasks with the `true_weights`."""
    theta = np.repeat(true_weights(tasks, d), n, 0)
    obs, next_obs = rng.normal(size=(2, len(theta), d))
    reward = ((obs - gamma * next_obs) * theta).sum(1) + noise * rng.normal(size=len(theta))
    task = np.repeat(tasks, n)
    return {"task": task, "obs": obs, "reward": reward, "next_obs": next_obs, "gamma": gamma}


def related_logs(rng, tasks, **options):
    return gj.from_arrays(**related_rows(rng, tasks, **options))


def select_rows(rows, which):
    return {name: value[which] if np.ndim(value) else value for name, value in rows.items()}


def assert_trees_close(first, second, tolerance=1e-9):
    for x, y in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * np.abs(y).max(initial=0))


def transitions(logs):
    """Each task's rows as lists, whatever the chunks."""
    found = {}
    for chunk in logs:
        columns = (*chunk.rows[:3], chunk.rows.discount, chunk.rows.follows)
        for task, row in zip(
            np.repeat(chunk.tasks, chunk.counts), np.column_stack(columns), strict=True
        ):
            found.setdefault(task, []).append(row.tolist())
    return found


def level(logs):
    """The one value that suits all the rows."""
    reward, ending = np.hstack([(x.rows.reward, 1 - x.rows.discount) for x in logs]).sum(1)
    return reward / ending


def rms(x):
    return np.sqrt(np.mean(np.square(x)))
