import errno
import json
from pathlib import Path

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gtdella_jax as gj
from gtdella_jax.driver.learn import estimates
from tests.reference import assert_trees_close, related_logs, true_weights

EYE = np.eye(4)
MODELS = Path(__file__).parents[1] / "models"


@pytest.fixture
def logs():
    return related_logs(np.random.default_rng(0), range(4))


@pytest.fixture
def saved(logs):
    gj.save_model(gj.fit(logs, "identity"), "model.npz")
    return Path("model.npz")


@pytest.mark.parametrize(
    "settings",
    [
        {"features": "identity"},
        {"features": "rbf:2x2x1x1", "method": "paper", "k": 2},
        {"features": "identity", "method": "batch", "k": 2},
        {"features": "identity", "method": "paper", "k": 2, "solver": gj.GTD0(0.002, 0.1)},
    ],
)
def test_a_loaded_model_goes_on_exactly_like_the_original(logs, settings):
    rng = np.random.default_rng(1)
    model = gj.adapt(gj.fit(logs, **settings), related_logs(rng, [1, 9]))
    gj.save_model(model, "no-suffix")
    loaded = gj.load_model("no-suffix")
    assert (loaded.features, loaded.method) == (model.features, model.method)
    assert_trees_close(dict(loaded.tasks), dict(model.tasks), 0)
    more = related_logs(rng, [9, 2, 10])
    assert_array_equal(*(gj.parameters(gj.update(m, more)).theta for m in (loaded, model)))


def test_your_own_optimiser_is_passed_again_to_go_on(logs):
    optimizer = optax.sgd(0.1)
    model = gj.fit(logs, "identity", method="paper", k=2, solver=optimizer)
    gj.save_model(model, "model.npz")
    assert_array_equal(gj.predict(gj.load_model("model.npz"), 1, EYE), gj.predict(model, 1, EYE))
    with pytest.raises(gj.SettingError, match="pass it to load_model"):
        gj.update(gj.load_model("model.npz"), logs, allow_repeats=True)
    assert gj.load_model("model.npz", optimizer=optimizer).method == model.method


def test_a_failed_write_leaves_the_previous_file(saved, monkeypatch):
    def fill_the_disk(file, array, **options):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(np, "save", fill_the_disk)
    with pytest.raises(gj.ModelFileError, match="No space"):
        gj.save_model(gj.load_model(saved), saved)
    assert saved.read_bytes() == before
    assert list(Path().iterdir()) == [saved]


def test_a_newer_file_is_refused(saved):
    arrays = dict(np.load(saved))
    header = json.loads(arrays["header"].tobytes()) | {"version": 99}
    np.savez(saved, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(gj.ModelFileError, match="version 99"):
        gj.load_model(saved)


def test_cut_foreign_pickled_and_missing_files_are_refused(saved):
    Path("cut").write_bytes(saved.read_bytes()[:-200])
    Path("text").write_text("task,obs,reward")
    np.savez("foreign.npz", x=EYE)
    np.savez("pickled.npz", header=np.array([{}]))
    for name in ("cut", "text", "foreign.npz", "pickled.npz"):
        with pytest.raises(gj.ModelFileError, match="not a gtdella model, or is damaged"):
            gj.load_model(name)
    with pytest.raises(gj.ModelFileError, match="No such file"):
        gj.load_model("absent")


# The files in MODELS are never written again; a new format adds its own.
WEIGHTS, ANSWERS = (json.loads((MODELS / f"{x}.json").read_text()) for x in ("values", "answers"))


def test_every_saved_model_has_its_answers():
    assert {path.stem for path in MODELS.glob("*.npz")} == {*WEIGHTS, *ANSWERS}


@pytest.mark.parametrize("name", WEIGHTS)
def test_files_of_every_released_format_open_whole_and_go_on(name):
    model, weights = gj.load_model(MODELS / f"{name}.npz"), WEIGHTS[name]
    assert list(model.tasks) == list(weights)
    # Version 1 stored sums and no weights. Today's task step finds those of the default method
    # again, to within half of their smallest standard error.
    slack = 0.0045 * (name == "v1-shrinkage")
    assert_allclose(gj.parameters(model).theta, list(weights.values()), 1e-6, slack)
    if name.endswith("policy"):
        assert gj.control.act(model, 1, EYE[:2, :2]).tolist() == [3, 7]
        kept = model.memory.tasks.values() if model.memory else []
        assert [len(x.rows.reward) for x in kept] == [200] * 2 * (name != "v1-policy")
        more = {"obs": EYE[:2, :2], "next_obs": EYE[:2, :2], "action": [3, 7], "reward": [1, 1]}
        adapted = gj.control.adapt_policy(model, gj.from_arrays(task=1, gamma=0.5, **more))
        assert gj.summary(adapted, 1)[0].rows == 202
        return
    updated = gj.update(model, related_logs(np.random.default_rng(5), [1, 20]))
    assert_allclose(gj.parameters(updated, [1, 20]).theta, true_weights([1, 20]), atol=0.1)


def test_a_released_library_still_gives_its_own_weights_when_they_are_found_again():
    model = gj.load_model(MODELS / "v3-shrinkage.npz")
    with model.compute.scope():
        again, prior = estimates.afresh(model), model.library.prior
    assert_allclose(prior.whiten.T @ prior.c @ prior.whiten, EYE, atol=1e-9)
    spreads = (x.common.newcomer.covariance for x in (again, model))
    assert_allclose(*(x / x.trace() for x in spreads), rtol=0.05)  # few tasks now widen it
    assert_allclose(gj.parameters(again).theta, gj.parameters(model).theta, rtol=0.01)


@pytest.mark.parametrize("name", ANSWERS)
def test_every_kind_of_released_model_gives_the_answers_that_it_gave(name):
    gj.save_model(gj.load_model(MODELS / f"{name}.npz"), "again.npz")
    model = gj.load_model("again.npz")
    states = [
        [x, word, *[1] * name.endswith("policy")] for x, word in ((-1, "eco"), (0.5, "boost"))
    ]
    for task, expected in ANSWERS[name].items():
        found = [gj.predict(model, task, states)]
        for of in ("value", "return") if model.has_prior else ():
            found += gj.interval(model, task, states, of=of)[1:]
        assert_allclose(np.ravel(found), expected, rtol=1e-4, atol=1e-5)
