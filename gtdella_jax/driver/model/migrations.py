"""Taking a model file of each released version to the next.

A step sees only the header and the arrays by name, never this release's classes. The hashes
of words and states are a part of the format, and never change.
"""

from collections.abc import MutableMapping
from typing import Any

import numpy as np

from gtdella_jax.driver.logs import labels, repeats

Arrays = MutableMapping[str, np.ndarray]


def migrate(header: dict[str, Any], arrays: Arrays) -> None:
    """Bring both up to the current version, in place."""
    while header["version"] in _STEPS:
        _STEPS[header["version"]](header, arrays)


def _from_1(header: dict[str, Any], arrays: Arrays) -> None:
    """Version 1 listed its tasks in the header, and stored no estimates: loading makes them."""
    tasks = header["tasks"]
    statuses = ["OK", "RANK_DEFICIENT", "NOT_CONVERGED", "DIVERGED", "NOT_FINITE"]
    header |= {"tasks": [task["id"] for task in tasks], "clocks": {}}
    header["descriptors"] = {"table": {}, "scales": [], "terms": [], "tasks": 0, "arrays": []}
    arrays["tasks.changed"] = np.zeros(len(tasks), bool)
    header["visits"] = [
        [[rows, [whole, 0], [0, 0], [tail, 0]] for rows, whole, _, _, tail in task["visits"]]
        for task in tasks
    ]
    header["columns"]["seen"] = [
        [] if labels else [[2 * low - high, 2 * high - low]]
        for (low, _, high), labels in zip(
            *map(header["columns"].get, ("ranges", "labels")), strict=True
        )
    ]
    arrays["tasks.gamma"] = np.array([task["gamma"] for task in tasks], np.float64)
    arrays["tasks.transitions"] = arrays["moments.rows"].astype(np.float64)
    arrays["tasks.terminates"] = np.array([task["terminates"] for task in tasks], bool)
    arrays["tasks.status"] = np.array([statuses.index(x["status"]) for x in tasks], np.int32)
    arrays["tasks.member"] = np.array([task["member"] for task in tasks], bool)
    arrays["tasks.lag"] = np.zeros(len(tasks), np.int64)
    arrays["moments.written"] = arrays["state.written"] = np.ones(len(tasks), bool)
    arrays["contribution.written"] = np.array([task["contributes"] for task in tasks], bool)
    arrays["estimate.written"] = np.zeros(len(tasks), bool)
    header |= {"version": 3, "estimated": False, "fading": 0.0, "kept": {}}
    if header["method"]["kind"] != "shrinkage":
        header["method"]["revisit"] = False
        return
    # The default method has gained bounds, which loading learns, and sums that start at 0.
    likes = {
        "library.prior.reach.gram": "library.prior.c",
        "library.prior.reach.constant": "library.prior.mean",
    }
    likes |= {
        f"library.prior.{x}": "library.prior.tasks" for x in ("level_error", "endings", "misfit")
    }
    for name in ("level_error", "endings", "echo", "likeness", "chance"):
        likes[f"library.tally.pool.{name}"] = "library.prior.tasks"
    for name in ("endings", "echo", "likeness", "compared"):
        likes |= {f"{x}.noise.{name}": f"{x}.noise.rows" for x in ("state", "contribution")}
    arrays.update({new: np.zeros_like(arrays[old]) for new, old in likes.items() if old in arrays})


def _from_3(header: dict[str, Any], arrays: Arrays) -> None:
    """Version 3 did not note a task's words, its largest reward, or the state where it ended."""
    tasks, clocks, reading = header["tasks"], header["clocks"], header["columns"]["reading"]
    header |= {"version": 4, "words": [None] * len(tasks), "target": None, "masked": False}
    header |= {"history": None, "limits": [-np.inf, np.inf]}
    if kept := header.pop("kept"):  # a learned policy's rows, which are now its memory
        counts = [[name, count, count, False] for name, count in kept.items()]
        header["rows"] = {"tasks": counts, "words": [], "gained": 0.0, "training": None}
        names = "obs", "reward", "next_obs", "terminated", "discount", "ratio", "follows"
        arrays.update({name: arrays[f"kept.{name}"] for name in names}, time=arrays["kept.reward"])
    header["columns"]["labels"] = [
        list(zip(labels.encode(texts, {}).tolist(), texts, strict=True))
        for texts in header["columns"]["labels"]
    ]
    # It kept no memory. A network of the default method starts one, and is trained again from it.
    rows = int(min(arrays["tasks.transitions"].sum(), 2**18))
    header |= {
        "memory": None,
        "growth": [True, 0, rows] if header["method"]["kind"] == "learned" else None,
    }
    arrays["watch.written"] = np.zeros(len(tasks), bool)
    arrays["tasks.peak"] = np.zeros(len(tasks))
    endings = arrays["tasks.ending"] = np.zeros(len(tasks), np.uint64)
    are_lives = reading.get("terminated") == ":last:" and not reading.get("episode")
    for row, name in enumerate(tasks):
        last = clocks[name][2] if name in clocks else {}
        if are_lives and arrays["tasks.terminates"][row]:
            # Without times its last state was not kept, and no state's hash is 2.
            [endings[row]] = repeats.state_hashes(np.array([last["obs"]])) if last else [2]
    if header["method"]["kind"] == "shrinkage":
        _turn_prior(arrays)
    features = header["features"].get("rest") or header["features"]
    if features["kind"] == "network":
        features |= {"usual_rows": 20.0, "newcomer": 1.0, "paired": False, "derived": 0}
    for pace, _, last in clocks.values():
        # Every timetable was taken to be regular, and one with a time zone was kept in UTC.
        pace += [True, last["kind"] == 2]


def _turn_prior(arrays: Arrays) -> None:
    """Version 4 holds the prior along the axes of its noise, and has axes for what is unseen."""
    names = "a", "c", "shape", "whiten", "loadings", "residual", "uncertainty"
    a, c, shape, whiten, loadings, residual, uncertainty = (
        arrays[f"library.prior.{name}"].astype(float) for name in names
    )
    seen, size = whiten.any(0), np.sqrt(np.where(c.diagonal() > 0, c.diagonal(), 1))
    noise, turn = np.linalg.eigh(whiten[:, seen].T @ shape @ whiten[:, seen])
    turn = np.pad(np.eye(len(c))[:, seen] @ turn, ((0, 0), (0, (~seen).sum())))
    axes, seen = whiten @ turn, np.sort(seen)[::-1]
    dynamics = axes.T @ a @ axes + np.diag(~seen)
    axes[:, ~seen] = np.linalg.eigh(c / np.outer(size, size))[1][:, : (~seen).sum()] / size[:, None]
    found = {
        "whiten": axes,
        "unwhiten": np.linalg.inv(axes),
        "dynamics": dynamics,
        "noise": np.append(noise.clip(1e-3), np.ones((~seen).sum())),
        "loadings": turn.T @ loadings,
        "residual": turn.T @ residual @ turn,
        "uncertainty": turn.T @ uncertainty @ turn,
    }
    dtype = arrays["library.prior.c"].dtype
    arrays.update({f"library.prior.{name}": x.astype(dtype) for name, x in found.items()})
    arrays["library.prior.seen"] = seen
    # A round that was half done is in the old axes, so it starts again.
    begun = [
        x for x in arrays if x.startswith(("library.tally.", "library.stride", "library.done"))
    ]
    arrays.update({name: np.zeros_like(arrays[name]) for name in begun})


_STEPS = {1: _from_1, 3: _from_3}
