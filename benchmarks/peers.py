"""What a user would write without this package."""

from collections.abc import Callable
from typing import Any

import numpy as np


def grid_features(obs: np.ndarray, per_axis: int) -> np.ndarray:
    """Normalised RBFs on the unit square, from the distances to every centre."""
    axis = np.linspace(0, 1, per_axis)
    centres = np.stack(np.meshgrid(axis, axis, indexing="ij"), -1).reshape(-1, 2)
    bumps = np.exp(-2 * (per_axis - 1) ** 2 * ((obs[:, None] - centres) ** 2).sum(-1))
    return bumps / bumps.sum(1, keepdims=True)


def separable_features(obs: np.ndarray, per_axis: int) -> np.ndarray:
    """The same, as an outer product of the two axes' bumps."""
    bumps = np.exp(-2 * (obs[:, :, None] * (per_axis - 1) - np.arange(per_axis)) ** 2)
    bumps /= bumps.sum(2, keepdims=True)
    return (bumps[:, 0, :, None] * bumps[:, 1, None, :]).reshape(len(obs), -1)


def moments(phi: np.ndarray, reward: np.ndarray, next_phi: np.ndarray, gamma: float) -> tuple:
    """A and b, for one task or a stack."""
    return phi.mT @ (phi - gamma * next_phi) / reward.shape[-1], np.vecmat(
        reward, phi
    ) / reward.shape[-1]


def lstd(phi: np.ndarray, reward: np.ndarray, next_phi: np.ndarray, gamma: float) -> np.ndarray:
    """θ for stacked tasks."""
    a, b = moments(phi, reward, next_phi, gamma)
    return np.linalg.solve(a, b[..., None])[..., 0]


def network_features(network: Any, obs: np.ndarray) -> np.ndarray:
    """A trained network's φ at numeric states [row, column]."""
    inputs = (obs.clip(network.low, network.high) - network.centre) / network.scale
    squashed, loudness = np.arcsinh(inputs), np.exp(network.loudness).ravel()
    phases = (squashed[:, network.waved.astype(int), None] * network.frequencies).reshape(
        len(obs), -1
    )
    x = np.hstack([squashed, loudness * np.sin(phases), loudness * np.cos(phases)])
    for layer in (network.first, network.second):
        x = x @ layer[:-1] + layer[-1]
        x /= 1 + np.exp(-x)
    left, right = (
        inputs[:, network.waved[i].astype(int)] for i in np.triu_indices(len(network.waved))
    )
    out = np.hstack([x, squashed, inputs, left * right]) @ network.head[:-1] + network.head[-1]
    out[:, 0], out[:, 1] = network.gains[0] * out[:, 0], network.gains[1]
    return out


def _gtd0_step(
    theta: np.ndarray, u: np.ndarray, phi: np.ndarray, reward: float, after: np.ndarray, rate: float
) -> None:
    delta, along = reward, 0.0
    for j in range(len(phi)):
        delta -= (phi[j] - 0.9 * after[j]) * theta[j]
        along += phi[j] * u[j]
    for j in range(len(phi)):
        theta[j] += rate * along * (phi[j] - 0.9 * after[j])
        u[j] += rate * (delta * phi[j] - u[j])


def gtd0_numba() -> Callable:
    """GTD(0) at γ = 0.9, compiled and on every core."""
    import numba

    step = numba.njit(_gtd0_step, fastmath=True, inline="always")

    @numba.njit(parallel=True, fastmath=True)
    def run(phi: np.ndarray, reward: np.ndarray, next_phi: np.ndarray, rate: float) -> np.ndarray:
        tasks, rows, d = phi.shape
        thetas = np.zeros((tasks, d))
        for t in numba.prange(tasks):
            theta, u = np.zeros(d), np.zeros(d)
            for i in range(rows):
                step(theta, u, phi[t, i], reward[t, i], next_phi[t, i], rate)
            thetas[t] = theta
        return thetas

    return run


def gtd0_numba_raw() -> Callable:
    """The same, with `separable_features` of 6 × 6 computed inside the loop."""
    import numba

    step = numba.njit(_gtd0_step, fastmath=True, inline="always")

    @numba.njit(fastmath=True, inline="always")
    def fill(phi: np.ndarray, bumps: np.ndarray, x: float, y: float) -> None:
        across = up = 0.0
        for j in range(6):
            bumps[0, j], bumps[1, j] = np.exp(-2 * (5 * x - j) ** 2), np.exp(-2 * (5 * y - j) ** 2)
            across, up = across + bumps[0, j], up + bumps[1, j]
        scale = 1 / (across * up)
        for i in range(6):
            for j in range(6):
                phi[6 * i + j] = scale * bumps[0, i] * bumps[1, j]

    @numba.njit(parallel=True, fastmath=True)
    def run(obs: np.ndarray, reward: np.ndarray, next_obs: np.ndarray, rate: float) -> np.ndarray:
        thetas = np.zeros((len(obs), 36))
        for t in numba.prange(len(obs)):
            theta, u, bumps = np.zeros(36), np.zeros(36), np.zeros((2, 6))
            phi, after = np.zeros(36), np.zeros(36)
            for i in range(obs.shape[1]):
                fill(phi, bumps, obs[t, i, 0], obs[t, i, 1])
                fill(after, bumps, next_obs[t, i, 0], next_obs[t, i, 1])
                step(theta, u, phi, reward[t, i], after, rate)
            thetas[t] = theta
        return thetas

    return run


def lasso(x: np.ndarray, y: np.ndarray, mu: float) -> np.ndarray:
    """The minimiser of ‖y − Xs‖² + μ‖s‖₁, by scikit-learn."""
    from sklearn.linear_model import Lasso

    solver = Lasso(mu / 2 / len(y), fit_intercept=False, precompute=True, tol=1e-8, max_iter=10**5)
    return solver.fit(x, y).coef_


def online_ella(a: np.ndarray, b: np.ndarray, k: int, mu: float, lam: float) -> tuple:
    """L and the codes, by equations 4 and 5 as printed. The first k tasks each start a column."""
    d, codes = b.shape[1], []
    system, right, basis = np.zeros((d * k, d * k)), np.zeros(d * k), np.zeros((d, k))
    for t, (a_t, b_t) in enumerate(zip(a, b, strict=True), 1):
        codes.append(code := np.eye(k)[t - 1] if t <= k else lasso(a_t @ basis, b_t, mu))
        system += np.kron(np.outer(code, code), a_t.T @ a_t)
        right += np.kron(code, b_t @ a_t)
        basis = (np.linalg.inv(system + t * lam * np.eye(d * k)) @ right).reshape(k, d).T
    return basis, np.array(codes)
