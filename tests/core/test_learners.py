"""One contract for every learner, then what sets them apart."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from gtdella_jax import td
from gtdella_jax.core.numerics import take
from gtdella_jax.core.td.learners import LEARNERS
from gtdella_jax.driver.runtime.batching import stacked
from gtdella_jax.envs import finite
from tests.reference import assert_trees_close, random_rows

pytestmark = pytest.mark.usefixtures("x64")
TRACED = ["td", "gtd2", "tdc", "tdrc", "emphatic"]


@pytest.fixture(params=LEARNERS)
def make(request):
    return LEARNERS[request.param]


def final(learner, rows, start=None):
    start = jnp.zeros(rows.phi.shape[-1]) if start is None else start
    return learner.run(learner.init(start), rows).theta


def episodes(n=30):
    rng = np.random.default_rng(0)
    phi, reward, next_phi, discount = random_rows(rng, n)
    follows = np.roll(discount > 0, 1) & (np.arange(n) % 10 > 0)
    return td.transitions(phi, reward, next_phi, discount, ratio=2 * rng.random(n), follows=follows)


def drawn(mdp, runs, rows):
    paths = jax.vmap(lambda key: finite.sample(key, mdp, rows))(
        jax.random.split(jax.random.key(1), runs)
    )
    discount = mdp.gamma * ~paths.terminated
    data = td.transitions(
        paths.obs, paths.reward, paths.next_obs, discount, ratio=paths.ratio, follows=paths.follows
    )
    same = td.exact_moments(*finite.expectations(mdp)), mdp.theta
    return data, *jax.tree.map(lambda x: jnp.broadcast_to(x, (runs, *x.shape)), same)


@pytest.mark.parametrize(
    "step_size", [0.1, optax.linear_schedule(0.2, 0.05, 100), optax.adam(0.01)]
)
def test_it_reaches_2_with_any_kind_of_step_size(make, step_size):
    one = jnp.ones((3000, 1))
    assert_allclose(final(make(step_size), td.transitions(one, 1.0, one, 0.5)), 2, atol=0.02)


def test_it_stays_at_a_start_that_is_right(make):
    phi, _, next_phi, discount = random_rows(np.random.default_rng(0), 50)
    start = jnp.arange(4.0)
    rows = td.transitions(phi, (phi - discount[:, None] * next_phi) @ start, next_phi, discount)
    assert_allclose(final(make(0.01), rows, start), start, atol=1e-12)


def test_padding_and_chunks_change_nothing(make):
    rows, learner = episodes(), make(optax.adam(0.01))
    mask = np.arange(33) % 11 != 4
    padded = take(rows, np.cumsum(mask) - 1)._replace(mask=jnp.asarray(mask))
    padded = padded._replace(phi=jnp.where(mask[:, None], padded.phi, jnp.nan))
    state = learner.run(learner.init(jnp.zeros(4)), take(padded, np.s_[:13]))
    assert_allclose(learner.run(state, take(padded, np.s_[13:])).theta, final(learner, rows))


def test_it_vmaps_over_step_sizes_and_keeps_float32(make):
    rows = jax.tree.map(lambda x: x.astype("float32") if x.dtype == float else x, episodes())
    sizes, start = jnp.array([0.01, 0.03], "float32"), jnp.zeros(4, "float32")
    thetas = jax.jit(jax.vmap(lambda size: final(make(size), rows, start)))(sizes)
    assert thetas.dtype == "float32"
    assert_allclose(thetas[1], final(make(0.03), episodes()), atol=1e-5)


@pytest.mark.parametrize("name", TRACED)
def test_traces_follow_the_textbook_and_stop_at_an_episodes_end(name):
    rows, lam = episodes(), 0.7
    theta, h, z = np.zeros((3, 4))
    f, last_gamma, last_rho = 0, 0, 0
    for phi, r, after, gamma, rho, follows in zip(*map(np.asarray, rows[:6]), strict=True):
        delta, last_gamma = r + gamma * after @ theta - phi @ theta, last_gamma * follows
        f = last_gamma * last_rho * f + 1
        z = rho * (last_gamma * lam * z + (lam + (1 - lam) * f if name == "emphatic" else 1) * phi)
        if name == "gtd2":
            theta = theta + 0.02 * (z @ h) * (phi - gamma * after)
        else:
            theta = theta + 0.02 * (delta * z - gamma * (1 - lam) * (z @ h) * after)
        if name in ("gtd2", "tdc", "tdrc"):
            h = h + 0.02 * (delta * z - (h @ phi) * phi - (name == "tdrc") * h)
        last_gamma, last_rho = gamma, rho
    assert_allclose(final(LEARNERS[name](0.02, trace_decay=lam), rows), theta)


def test_learners_are_pytrees_that_share_a_program_and_stack():
    learners = [td.learners.tdrc(0.01 * i, trace_decay=0.4 * i, beta=float(i)) for i in range(3)]
    found = jax.jit(jax.vmap(final, (0, None)))(stacked(learners), episodes())
    assert_allclose(found, [final(x, episodes()) for x in learners])
    adam = td.learners.gtd2(optax.adam(0.01))
    assert_allclose(jax.jit(final)(adam, episodes()), final(adam, episodes()))


def test_a_batch_takes_the_mean_step_and_each_environment_keeps_its_own_trace():
    rows = jax.tree.map(lambda x: x.reshape(3, 10, *x.shape[1:]).swapaxes(0, 1), episodes())
    rows = rows._replace(mask=rows.mask.at[4, 1].set(False))
    theta, z = np.zeros(4), np.zeros((3, 4))
    for phi, r, after, gamma, rho, follows, mask in zip(*map(np.asarray, rows[:7]), strict=True):
        trace = rho[:, None] * (follows[:, None] * z + phi)
        theta = theta + 0.02 * ((r + gamma * (after @ theta) - phi @ theta) * trace.T)[
            :, mask
        ].mean(1)
        z[mask] = (0.7 * gamma[:, None] * trace)[mask]
    learner = td.learners.td(0.02, 0.7)
    assert_allclose(learner.run(learner.init(jnp.zeros(4), envs=3), rows).theta, theta)
    with pytest.raises(ValueError, match=r"need init\(theta, envs=3\)"):
        final(learner, rows)
    with pytest.raises(ValueError, match="one row or a batch"):
        learner.step(learner.init(jnp.zeros(4)), rows)


def test_a_linear_value_function_of_any_pytree_and_shape_is_the_linear_learner():
    states = np.random.default_rng(0).normal(size=(21, 2, 2))
    steps = td.Steps(states[:-1], states[:-1, 0, 0], states[1:], 0.9)
    learner = td.learners.tdrc(
        0.05, trace_decay=0.7, value=lambda w, x: w["a"] @ x[0] + w["b"] @ x[1]
    )
    found = learner.run(learner.init({"a": jnp.zeros(2), "b": jnp.zeros(2)}), steps).theta
    rows = steps.transitions(states[:-1].reshape(20, 4), states[1:].reshape(20, 4))
    assert_allclose(np.r_[found["a"], found["b"]], final(td.learners.tdrc(0.05, None, 0.7), rows))


def test_states_may_be_any_pytree_and_are_told_apart_by_all_their_numbers():
    rng = np.random.default_rng(0)
    obs, after = (
        {"blank": np.zeros((30, 9)), "cell": rng.integers(2, size=30) + 2 * i} for i in (0, 1)
    )
    steps = td.Steps(obs, rng.normal(size=30), after, 0.9)
    found, expected = (
        (x := td.learners.td(0.1, decay, value=lambda w, x: w[x["cell"]])).run(
            x.init(np.arange(4)), steps
        )
        for decay in (0.9, 0)
    )
    assert_allclose(found.theta, expected.theta)  # for no row continues another
    assert not np.allclose(found.theta, np.arange(4))


def test_lambda_is_the_learners_own_wherever_the_state_came_from():
    rows, plain, traced = episodes(), td.learners.tdc(0.02), td.learners.tdc(0.02, None, 0.8)
    start, run = plain.init(jnp.zeros(4)), jax.jit(lambda learner, *x: learner.run(*x).theta)
    assert_allclose(
        run(dataclasses.replace(plain, trace_decay=0.8), start, rows), final(traced, rows)
    )
    batches = jax.tree.map(lambda x: x.reshape(10, 3, *x.shape[1:]), rows)
    assert_allclose(run(plain, start, batches), final(plain, batches))
    assert np.isnan(run(traced, start, batches)).all()  # which needed `envs`


def test_tdrc_trains_a_network_on_a_vector_of_environments():
    """x′ = 0.5x + noise with r = x², whose value is a quadratic that no linear map holds."""
    rng = np.random.default_rng(0)
    obs = rng.normal(size=(1500, 32, 1))
    steps = td.Steps(obs, obs[..., 0] ** 2, 0.5 * obs + 0.75**0.5 * rng.normal(size=obs.shape), 0.5)

    def value(weights, x):
        return jax.nn.silu(x[0] * weights[0] + weights[1]) @ weights[2] + weights[3]

    learner = td.learners.tdrc(optax.adam(optax.linear_schedule(0.02, 0, 1500)), 0.01, value=value)
    start = (*rng.normal(size=(2, 8)), np.zeros(8), np.zeros(()))
    found, x = learner.run(learner.init(start), steps).theta, np.linspace(-2, 2, 9)
    assert_allclose(jax.vmap(value, (None, 0))(found, x[:, None]), (8 * x**2 + 6) / 7, atol=0.2)


def test_gtd0_is_the_solver_that_fit_uses():
    expected = td.gtd0.run(td.gtd0.init(jnp.zeros(4)), episodes(), 0.02, 0.3).theta
    assert_allclose(final(td.learners.gtd0(0.02, 0.3), episodes()), expected)


@pytest.mark.parametrize(
    ("features", "name", "power", "expected"),
    [
        ("tabular", "gtd2", 5, 0.0988),
        ("tabular", "tdc", 4, 0.0786),
        ("tabular", "td", 5, 0.0640),
        ("tabular", "tdrc", 5, 0.0667),
        ("inverted", "gtd2", 3, 0.0892),
        ("inverted", "tdc", 3, 0.0736),
        ("inverted", "td", 3, 0.0732),
        ("inverted", "tdrc", 3, 0.0701),
    ],
)
@pytest.mark.slow
def test_the_random_walks_reference_values(features, name, power, expected):
    rows, truth, start = drawn(finite.random_walk(features), 200, 3000)
    learner, truth = LEARNERS[name](2.0**-power), take(truth, 0)

    def curve(own):
        def step(state, row):
            state, _ = learner.step(state, row)
            return state, state.theta

        thetas = jax.lax.scan(step, learner.init(start[0]), own)[1][::100]
        return jax.vmap(td.mspbe, (0, None))(thetas, truth) ** 0.5

    assert td.mspbe(start[0], truth) ** 0.5 == pytest.approx(0.240370, abs=1e-6)
    assert jax.jit(jax.vmap(curve))(rows).mean() == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("name", ["td", "gtd0", "gtd2", "tdc", "tdrc"])
def test_on_baird_td_diverges_and_the_gradient_methods_converge(name):
    rows, truth, start = take(drawn(finite.baird(), 1, 20_000), 0)
    assert td.mspbe(start, truth) ** 0.5 == pytest.approx(8.221408, abs=1e-6)
    error = td.mspbe(final(LEARNERS[name](0.005), rows, start), truth) ** 0.5
    assert error > 1e6 if name == "td" else error < 0.05


@pytest.mark.slow
def test_the_mspbe_is_the_projected_error_and_descent_minimises_it():
    mdp = finite.random_walk("dependent")
    truth, theta = td.exact_moments(*finite.expectations(mdp)), jnp.array([1.0, -2, 0.5])
    phi, weights = np.asarray(mdp.features), np.array([1, 2, 3, 2, 1]) / 9
    values = phi @ theta
    backed_up = 0.4 * np.r_[-1, values[:-1]] + 0.6 * np.r_[values[1:], 1]
    root = weights**0.5
    projected = phi @ np.linalg.lstsq(root[:, None] * phi, root * backed_up)[0]
    assert_allclose(td.mspbe(theta, truth), weights @ (projected - values) ** 2)
    found = td.solve_descent(truth, optax.lbfgs(), objective=td.mspbe)
    assert_trees_close(found.theta, td.solve_exact(truth).theta, 1e-6)
