"""`gtdella sweep`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gtdella_jax.cli import options
from gtdella_jax.cli.terminal import say, show_json, show_table, working
from gtdella_jax.experiments import sweep as experiment
from gtdella_jax.experiments.paper import Settings
from gtdella_jax.learn import Paper
from gtdella_jax.runtime.compute import Compute
from gtdella_jax.runtime.csv_output import write_csv

_SETTINGS = ("mu", "lam", "step_size", "aux_step_size")


def sweep(
    out: Annotated[Path, Option("--out", "-o", help="The CSV to write.")] = Path("sweep.csv"),
    seeds: options.Seeds = 3,
    seed: options.Seed = 0,
    mu: Annotated[str, Option(help="Values of μ, with commas.")] = "3e-8,1e-5",
    lam: Annotated[str, Option(help="Values of λ.")] = "1e-11,1e-9,1e-7",
    step_size: Annotated[str, Option(help="GTD(0)'s step sizes for θ.")] = "4,32,256",
    aux_step_size: Annotated[str, Option(help="Its step sizes for u.")] = "0.004",
    k: Annotated[int, Option("--k", "-k", help="Basis columns.")] = Paper.k,
    train_tasks: Annotated[int, Option(help="The library's size.")] = 50,
    train_rows: Annotated[int, Option(help="Transitions per training task.")] = Settings.train_rows,
    test_tasks: Annotated[int, Option(help="Unseen tasks.")] = Settings.test_tasks,
    test_rows: Annotated[int, Option(help="Transitions per unseen task.")] = 1000,
    device: options.Device = None,
    dtype: options.Dtype = "float64",
    json: options.Json = False,
) -> None:
    """Run the paper's experiment for every combination of settings at once.

    Example: gtdella sweep --seeds 5 --mu 0,1e-7 --lam 1e-10,1e-9 --device gpu -o sweep.csv
    """
    options.require_table(out, experiment.Point._fields)
    axes = {"--mu": mu, "--lam": lam, "--step-size": step_size, "--aux-step-size": aux_step_size}
    grid = experiment.Grid(
        range(seed, seed + seeds), *(options.listed(*axis, float) for axis in axes.items())
    )
    settings = Settings(
        Paper(k),
        train_tasks=(train_tasks,),
        test_tasks=test_tasks,
        train_rows=train_rows,
        test_rows=test_rows,
    )
    with working("Sweeping"):
        points = list(experiment.sweep(settings, grid, Compute(device, 1, dtype)))
    write_csv(out, experiment.Point._fields, points)
    if json:
        show_json(out=out, points=points)
        return

    means: dict[tuple, float] = {}
    for point in points:
        key = tuple(getattr(point, name) for name in ("method", *_SETTINGS))
        means[key] = means.get(key, 0) + point.loss / seeds
    best = {key[0]: key for key in sorted(means, key=means.__getitem__, reverse=True)}
    show_table(
        ["Best settings", *_SETTINGS, "loss"],
        ([*("" if x is None else x for x in key), f"{means[key]:.2e}"] for key in best.values()),
    )
    say(f"Wrote {len(points):,} rows to {out}")
