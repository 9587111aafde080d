"""Error against the tasks seen, as a real log's tasks arrive one by one. It saves `lifelong.png`.

    python -m benchmarks.lifelong FILE --task home --obs hour --reward cost --time step --gamma 0.9

A quarter of the tasks never join the library. Each brings 100 rows, and is scored on the returns
that followed. The other arguments are as for `benchmarks.logs`.
"""

import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import gtdella_jax as gj
from benchmarks.logs import AHEAD, KNOWN_ROWS, Log, parsed
from gtdella_jax.bench import figures

MOMENT, NEW_ROWS, SEEN = 0.7, 100, (2, 4, 8, 16, 32)
STYLES = {
    "Features kept from the first two tasks": ("tab:gray", "-"),
    "A new fit to every row so far": ("tab:orange", "--"),
    "The default, updated with each task": ("tab:blue", "-"),
}
FROZEN, AFRESH, UPDATED = STYLES


def stream(log: Log, seed: int) -> Iterator[dict]:
    """Each model's log error over a constant's, and its time so far, after some tasks."""
    ids, tasks = log.table[log.task], log.table.groupby(log.task)
    since = tasks.cumcount() - (MOMENT * tasks[log.time].transform("size")).astype(int)
    order = np.random.default_rng(seed).permutation(ids.unique())
    new, old = np.split(order, [len(order) // 4])
    given = log.rows((since < 0) & ids.isin(new), NEW_ROWS)
    future = log.table.assign(_return=log.returns)[since.between(0, AHEAD) & ids.isin(new)].dropna()
    constant = given.table.groupby(log.task)[log.reward].mean() / (1 - log.gamma)

    def log_error(values: np.ndarray) -> float:
        return np.log(((future._return - values) ** 2).groupby(future[log.task]).mean()).mean() / 2

    def past(names: np.ndarray) -> gj.Logs:
        return log.rows((since < 0) & ids.isin(names), KNOWN_ROWS).logs

    model, spent = gj.fit(past(old[:2]), seed=seed), 0.0
    first = model.features
    for seen in range(2, min(len(old), SEEN[-1]) + 1):
        if seen > 2:
            arrival, began = past(old[seen - 1 : seen]), time.perf_counter()
            model = gj.update(model, arrival)
            spent += time.perf_counter() - began
        if seen not in SEEN:
            continue
        logs, began = past(old[:seen]), time.perf_counter()
        afresh = gj.fit(logs, seed=seed)
        line = {
            "seen": seen,
            "Fits' time": np.log(max(spent, 1e-9) / (time.perf_counter() - began)),
        }
        for name, found in {FROZEN: gj.fit(logs, first), AFRESH: afresh, UPDATED: model}.items():
            values = gj.predict(gj.adapt(found, given.logs), future[log.task], future[log.obs])
            line[name] = log_error(values) - log_error(future[log.task].map(constant))
        yield line


def plot(means: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.add_subplot()
    for name, (colour, style) in STYLES.items():
        axes.plot(means.index, means[name], style, marker="o", color=colour, label=name)
    axes.set(xscale="log", ylim=(0, None), xlabel="Tasks seen")
    axes.set_ylabel("A new task's error, over a constant's")
    axes.set_xticks(means.index, map(str, means.index))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower left")
    return figure


def main() -> None:
    log, args = parsed(__doc__)
    warnings.simplefilter("ignore", gj.Notice)
    found = pd.DataFrame(line for seed in range(args.seeds) for line in stream(log, seed))
    means = np.exp(found.groupby("seen").mean())
    print(means.to_string(float_format="%.2f"))
    figures.save(plot(means), Path("lifelong.png"))


if __name__ == "__main__":
    main()
