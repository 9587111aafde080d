import numpy as np
import pytest
from numpy.testing import assert_allclose

import gtdella_jax as gj
from gtdella_jax.features import RBF, Linear, choose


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
    ("columns", "name"), [(1, "rbf:10"), (2, "rbf:6x6"), (3, "rbf:4x4x4"), (5, "linear")]
)
def test_the_default_suits_the_number_of_columns(columns, name):
    assert str(choose(None, logs_of(np.random.default_rng(0).random((9, columns))))) == name


def test_bounds_are_given_or_come_from_the_data_less_its_glitches():
    obs = np.linspace([0, 5], [1, 7], 1000)
    assert choose("rbf:3", logs_of(obs)) == RBF(3, low=(0, 5), high=(1, 7))
    assert choose(RBF(low=(0, 0), high=(9, 9)), logs_of(obs)).high == (9, 9)
    obs[500, 0] = 9999
    assert 1 < choose("rbf:3", logs_of(obs)).high[0] < 3


@pytest.mark.parametrize("features", [None, "rbf:2"])
def test_a_constant_column_changes_nothing(features):
    obs = np.array([[0.0, 5], [1, 5]])
    values = [gj.predict(gj.fit(logs_of(x), features), 0, x) for x in (obs, obs[:, :1])]
    assert_allclose(*values)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ("tiles", "unknown features"),
        ("rbf:0", "1 or more"),
        ("rbf:2x2x2", "3 axes"),
        ("rbf:1000", "past the limit"),
        (RBF(low=[0], high=[1]), "bounds for 1 columns"),
    ],
)
def test_bad_features_are_named(features, message):
    with pytest.raises(gj.SettingError, match=message):
        choose(features, logs_of(np.eye(2)))
