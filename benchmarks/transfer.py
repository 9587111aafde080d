"""Error on new tasks against their rows: the default, the paper's method, and tuned baselines.

    python -m benchmarks.transfer [--out DIR] [--seeds N] [SCENARIO ...]

Each baseline gets the regulariser that is best on the test tasks themselves.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import gtdella_jax as gj
from benchmarks.families import SCENARIOS, Family, Rows, Scenario, solve

ROWS = (25, 100, 400, 1600, 6400)
STRENGTHS = np.logspace(-7, 3, 41)
BASELINES = {
    "LSTD alone, ridge": "#009e73",
    "LSTD shrunk to the pool": "#e69f00",
    "LSTD mixed with the pool": "#cc79a7",
    "pooled LSTD": "#777777",
}
COLOURS = {"default": "#08306b", "paper's method": "#6baed6", **BASELINES}


def baseline_errors(family: Family, logs: gj.Logs, tasks: np.ndarray, rows: Rows) -> list[float]:
    """The errors of `BASELINES` on new tasks, given the training logs."""
    pooled = [chunk.rows._asdict() for chunk in logs]
    names = ("obs", "reward", "next_obs", "terminated")
    training = {name: np.concatenate([part[name] for part in pooled])[None] for name in names}
    [pool_a], [pool_b] = family.system(training)
    centre, eye = solve(pool_a, pool_b), np.eye(len(pool_b))
    a, b = family.system(rows)

    def tuned(pull: np.ndarray, toward: np.ndarray) -> float:
        thetas = (solve(a + w * pull, b + w * pull @ toward) for w in STRENGTHS)
        return min(family.error(tasks, theta) for theta in thetas)

    shrunk = [tuned(eye, 0 * centre), tuned(eye, centre), tuned(pool_a, centre)]
    return [*shrunk, family.error(tasks, centre)]


def adapted_error(model: gj.Model, family: Family, tasks: np.ndarray, rows: Rows) -> float:
    """A model's error on new tasks after `adapt`."""
    adapted = gj.adapt(model, family.logs(tasks, rows))
    return family.error(tasks, gj.parameters(adapted, tasks).theta)


def run(scenario: Scenario, seed: int) -> Iterator[tuple[str, int, float]]:
    """Method, rows and error, with the same rows for every method."""
    rng = np.random.default_rng(seed)
    family, logs, new = scenario.set_up(rng)
    models = [gj.fit(logs, "identity"), gj.fit(logs, "identity", method="paper")]
    for n in ROWS:
        rows = family.draw(rng, new, n, scenario.walk)
        errors = [adapted_error(model, family, new, rows) for model in models]
        errors += baseline_errors(family, logs, new, rows)
        yield from ((method, n, error) for method, error in zip(COLOURS, errors, strict=True))


def saving(errors: pd.DataFrame, rows: int) -> float:
    """How many times `rows` the best baseline needs to match the default, by interpolation."""
    best = np.minimum.accumulate(errors[list(BASELINES)].min(axis=1).to_numpy())
    target = -np.log(errors["default"][rows])
    return float(np.exp(np.interp(target, -np.log(best), np.log(errors.index))) / rows)


def plot(means: dict[str, pd.DataFrame]) -> Figure:
    """A panel for each scenario."""
    height = -(-len(means) // 5)
    figure = Figure(figsize=(14, 2.9 * height + 0.6), dpi=120, layout="constrained")
    for i, (name, errors) in enumerate(means.items(), 1):
        axes = figure.add_subplot(height, 5, i)
        for method, colour in COLOURS.items():
            style = {"lw": 2.5, "zorder": 3} if method == "default" else {"lw": 1.3}
            axes.loglog(errors.index, errors[method], ".-", color=colour, label=method, **style)
        axes.set_title(name)
        axes.set_xticks(ROWS, map(str, ROWS))
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Transitions from the new task")
    figure.supylabel("RMS error of its values")
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False
    )
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    print(f"Error over the best baseline's at {ROWS} rows")
    print("| Scenario | Default | Paper's method | Saving at 100 rows |")
    tables, means = [], {}
    for name in args.scenarios:
        found = [(name, seed, *r) for seed in range(args.seeds) for r in run(SCENARIOS[name], seed)]
        tables.append(pd.DataFrame(found, columns=["scenario", "seed", "method", "rows", "error"]))
        means[name] = errors = tables[-1].pivot_table("error", "rows", "method")
        best = errors[list(BASELINES)].min(axis=1)
        ratios = (" / ".join(f"{x:.2f}" for x in errors[m] / best) for m in list(COLOURS)[:2])
        print(f"| {name} | {' | '.join(ratios)} | {saving(errors, 100):.1f}× |", flush=True)
    pd.concat(tables).to_csv(args.out / "transfer.csv", index=False)
    plot(means).savefig(args.out / "transfer.png")


if __name__ == "__main__":
    main()
