import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gtdella_jax as gj
from gtdella_jax.core.numerics import sin_cos
from gtdella_jax.driver.learn.features import MAPS, choose
from gtdella_jax.driver.model import settings
from gtdella_jax.driver.runtime.digest import digest
from gtdella_jax.features import RBF, Fourier, Function, Linear, Polynomial, RandomFourier, Tiles


def logs_of(obs):
    reward = np.arange(len(obs), dtype=float)
    return gj.from_arrays(task=0, obs=obs, reward=reward, next_obs=obs[::-1], gamma=0.5)


def test_rbf_is_a_normalised_gaussian_grid(x64):
    obs = np.random.default_rng(0).uniform((0, -1), (4, 1), (9, 2))
    centres = np.array([(x, y) for x in (0, 2, 4) for y in (-1, 1)])
    bumps = np.exp(-0.5 * (((obs[:, None] - centres) / (0.7 * 2)) ** 2).sum(-1))
    features = RBF((3, 2), 0.7, low=(0, -1), high=(4, 1))
    assert_allclose(features(obs), bumps / bumps.sum(1, keepdims=True))
    assert_allclose(features(np.array([1e300, -50])), features(np.array([4, -1])))


def test_linear_has_a_constant_and_scaled_columns():
    assert_allclose(Linear(low=(0, 7), high=(4, 7))(np.array([[1, 7]])), [[1, -0.5]])


@pytest.mark.parametrize(
    ("columns", "name"),
    [
        (1, "rbf:10"),
        (2, "rbf:6x6"),
        (3, "rbf:4x4x4"),
        (5, "polynomial:2"),
        (30, "additive:2"),
        (100, "additive:1"),
    ],
)
def test_the_default_suits_the_number_of_columns(columns, name):
    assert str(choose(None, logs_of(np.random.default_rng(0).random((9, columns))))) == name


def test_bounds_are_given_or_come_from_the_data_less_its_glitches():
    obs = np.linspace([0, 5], [1, 7], 1000)
    assert choose("rbf:3", logs_of(obs)) == RBF(3, low=(0, 5), high=(1, 7))
    assert choose(RBF(low=(0, 0), high=(9, 9)), logs_of(obs)).high.tolist() == [9, 9]
    obs[500, 0] = 5000
    assert 1 < choose("rbf:3", logs_of(obs)).high[0] < 3


@pytest.mark.parametrize("features", [None, "rbf:4"])
@pytest.mark.slow
def test_a_constant_column_changes_nothing(features):
    obs = np.array([[0.0, 5], [1, 5]])
    values = [gj.predict(gj.fit(logs_of(x), features), 0, x) for x in (obs, obs[:, :1])]
    assert_allclose(*values)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ("wavelets", "unknown features"),
        ("rbf:0", "1 or more"),
        ("rbf:2x2x2", "3 axes"),
        ("rbf:1000", "past the limit"),
        (RBF(low=[0], high=[1]), "bounds for 1 columns"),
    ],
)
def test_bad_features_are_named(features, message):
    with pytest.raises(gj.SettingError, match=message):
        choose(features, logs_of(np.eye(2)))


BOX = {"low": (0, -1), "high": (4, 1)}
OBS = np.random.default_rng(0).uniform(BOX["low"], BOX["high"], (200, 2))
UNIT = (OBS - BOX["low"]) / [4, 2]


def test_polynomials_are_legendres(x64):
    expected = np.polynomial.legendre.legvander2d(*(2 * UNIT.T - 1), (3, 3))
    expected = expected[:, np.add.outer(range(4), range(4)).ravel() <= 3]
    assert_allclose(np.sort(Polynomial(3, **BOX)(OBS)), np.sort(expected), atol=1e-12)


def test_fourier_features_are_cosines(x64):
    waves = np.array([(i, j) for i in range(3) for j in range(3)])
    assert_allclose(Fourier(2, **BOX)(OBS), np.cos(np.pi * UNIT @ waves.T), atol=1e-12)


def test_random_fourier_features_approximate_a_gaussian_kernel(x64):
    phi = RandomFourier(2000, scale=0.25, **BOX)(OBS)
    kernel = np.exp(-((UNIT[:, None] - UNIT) ** 2).sum(-1) / (2 * 0.25**2 * 2))
    assert_allclose(phi @ phi.T / 1000, kernel, atol=0.1)


def test_tiles_overlap_less_with_distance():
    phi = np.array(Tiles(3, 4, low=[0], high=[2])(np.array([[0.0], [0.25], [0.5], [1], [2]])))
    assert_allclose(phi.sum(1), 1)
    assert_allclose(4 * phi @ phi[0], [1, 0.75, 0.5, 0, 0])


def test_one_hot_takes_the_nearest_known_number():
    features = choose("onehot", logs_of(np.array([[1.0, 0], [5, 1]])))
    assert_allclose(features(np.array([[1, 1], [4, -9]])), np.eye(4)[[1, 2]])


@pytest.mark.parametrize(
    "name",
    ["linear", "rbf:3", "polynomial", "additive:3", "fourier:2", "random-fourier:9", "tiles:3x2"],
)
def test_every_map_has_its_size_is_saved_and_ignores_a_constant_column(name):
    features = choose(name, logs_of(np.column_stack([OBS, OBS[:, 0] * 0])))
    phi = features(np.column_stack([OBS, OBS[:, 0]]))
    assert phi.shape == (200, features.size(3))
    assert_allclose(phi, choose(name, logs_of(OBS))(OBS))
    stored = json.loads(json.dumps(settings.describe(features, "features", arrays := {})))
    assert settings.build(stored, arrays, MAPS) == features


def test_the_default_copes_with_awkward_columns():
    rng = np.random.default_rng(0)
    spend, mode = rng.lognormal(0, 2, 4000), rng.choice(["Heat", "cool", "off"], 4000)
    value = np.log(spend).clip(-2, 2) * (mode == "Heat") + (mode == "off")
    table = pd.DataFrame({"task": 0, "spend": 1e9 + 1e3 * spend, "mode": mode, "same": 5})
    logs = gj.read_logs(table.assign(reward=value, terminated=1), obs="spend,mode,same", gamma=0.9)
    model = gj.fit(logs, method="paper", k=1, lam=1e-12)
    assert str(model.features) == "rbf:10 × onehot:3"
    gj.save_model(model, "model.npz")
    assert np.std(gj.predict(gj.load_model("model.npz"), 0, table) - value) < 0.05 * value.std()
    assert_allclose(gj.predict(model, 0, [[1e30, "HEAT", 7], [-1e30, "heat", 5]]), [2, -2], 0.15)
    with pytest.warns(gj.TaskWarning, match="new labels"):
        assert_allclose(gj.predict(model, 0, [[1e30, "fan", 5]]), 1, 0.15)
    with pytest.raises(gj.SettingError, match="'mode' holds text"):
        gj.fit(logs, "identity")


def test_your_own_function_is_passed_again_and_checked():
    def network(weights):
        return lambda x: jnp.tanh(x @ weights)

    weights = np.random.default_rng(0).normal(size=(2, 4))
    model = gj.fit(logs_of(OBS), network(weights), method="paper")
    theta = gj.parameters(model).theta[0]
    gj.save_model(model, "model.npz")
    loaded = gj.load_model("model.npz", features=network(weights))
    assert_allclose(gj.predict(loaded, 0, OBS), np.tanh(OBS @ weights) @ theta)
    with pytest.raises(gj.SettingError, match="pass it to load_model"):
        gj.load_model("model.npz")
    with pytest.raises(gj.SettingError, match="features differ"):
        gj.load_model("model.npz", features=network(1.01 * weights))
    with pytest.raises(gj.SettingError, match="JAX function of one observation"):
        gj.fit(logs_of(OBS), np.tanh)


def layer(weights, x):
    return jnp.tanh(x @ weights)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: RBF(3, x, low=(0, -x), high=(4, x)),
        lambda x: RandomFourier(5, x, int(10 * x), low=(0, -x), high=(4, x)),
        lambda x: gj.features.OneHot([[0, 5 * x], None], rest=Linear(low=(0, 0), high=(0, x))),
        lambda x: Function(jax.tree_util.Partial(layer, np.full((2, 3), x))),
    ],
)
def test_new_bounds_or_weights_compile_nothing(make):
    traces = []
    apply = jax.jit(lambda features: traces.append(1) or features(OBS))
    for features in (make(0.5), make(0.8)):
        assert_allclose(apply(features), features(OBS), atol=1e-5)
    assert len(traces) == 1
    assert make(0.5) == make(0.5) != make(0.8)


def test_digests_follow_contents_and_not_addresses():
    def network(weights):
        return Function(lambda x: layer(weights, x)).probed(np.zeros((2, 64)))

    first, second = jnp.ones((64, 64)), jnp.ones((64, 64)).at[30, 30].set(2)

    def jitted(weights):
        return Function(jax.jit(lambda x: x @ weights)).probed(np.zeros((2, 64)))

    for make in (lambda x: x, network, jitted, lambda x: gj.Descent(optax.sgd(float(x.max())))):
        assert digest(make(first)) == digest(make(first + 0)) != digest(make(second))


def test_the_sample_of_states_beats_against_no_period():
    obs = np.arange(11 * 8000.0) % 11
    counts = np.bincount(logs_of(obs).census.sample.ravel().astype(int))
    assert counts.max() < 1.05 * counts.min()


@pytest.mark.parametrize(("counts", "width"), [((4, 3), 0.5), ((2, 1, 5), 2.0), ((3, 3), 0.05)])
def test_a_grids_own_gram_is_the_plain_product(x64, counts, width):
    rng, n = np.random.default_rng(0), len(counts)
    grid, obs, weight = (
        gj.features.RBF(counts, width, low=[0] * n, high=[1] * n),
        rng.random((50, n)),
        rng.random(50),
    )
    phi = np.asarray(grid(obs))
    np.testing.assert_allclose(
        jax.jit(grid.gram)(obs, weight), phi.T * weight @ phi, rtol=1e-10, atol=1e-200
    )


def test_the_networks_waves_are_sines_and_cosines(x64):
    angles = np.linspace(-60, 60, 1001)
    found, slopes = jax.jvp(sin_cos, (angles,), (1 + 0 * angles,))
    expected = np.sin(angles), np.cos(angles), np.cos(angles), -np.sin(angles)
    np.testing.assert_allclose([*found, *slopes], expected, atol=1e-13)
