"""What a user would write without this package."""

from collections.abc import Callable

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


def gtd0_loop(phi: np.ndarray, reward: np.ndarray, next_phi: np.ndarray, rate: float) -> np.ndarray:
    """GTD(0) at γ = 0.9, a row at a time."""
    thetas = np.zeros((len(phi), phi.shape[2]))
    for theta, *rows in zip(thetas, phi, reward, phi - 0.9 * next_phi, strict=True):
        u = np.zeros_like(theta)
        for features, r, psi in zip(*rows, strict=True):
            delta = r - psi @ theta
            theta += rate * (features @ u) * psi
            u += rate * (delta * features - u)
    return thetas


def gtd0_numba() -> Callable:
    """`gtd0_loop`, compiled and on every core."""
    import numba

    @numba.njit(parallel=True, fastmath=True)
    def run(phi: np.ndarray, reward: np.ndarray, next_phi: np.ndarray, rate: float) -> np.ndarray:
        tasks, rows, d = phi.shape
        thetas = np.zeros((tasks, d))
        for t in numba.prange(tasks):
            theta, u = np.zeros(d), np.zeros(d)
            for i in range(rows):
                delta, along = reward[t, i], 0.0
                for j in range(d):
                    delta -= (phi[t, i, j] - 0.9 * next_phi[t, i, j]) * theta[j]
                    along += phi[t, i, j] * u[j]
                for j in range(d):
                    theta[j] += rate * along * (phi[t, i, j] - 0.9 * next_phi[t, i, j])
                    u[j] += rate * (delta * phi[t, i, j] - u[j])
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
