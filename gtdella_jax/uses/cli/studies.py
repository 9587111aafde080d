"""The commands for the ready-made studies: `sweep`, `paper` and `control`."""

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from gtdella_jax.core.learners.paper import Paper
from gtdella_jax.driver.runtime.compute import Compute
from gtdella_jax.uses.bench.domains.trial import METRICS
from gtdella_jax.uses.bench.studies import driving
from gtdella_jax.uses.bench.studies import paper as figure_1
from gtdella_jax.uses.bench.studies import sweep as sweeping
from gtdella_jax.uses.cli import options, process
from gtdella_jax.uses.cli.compare import Grids, with_grids
from gtdella_jax.uses.cli.declared import Given, Group, Member, options_of
from gtdella_jax.uses.cli.terminal import Watching, say, show_json, show_table
from gtdella_jax.uses.csv_output import write_csv

_AXES = Group(
    (
        name,
        Member(
            Annotated[
                str | None,
                Option(
                    help=f"The values of {name}, with commas.",
                    show_default=",".join(map(str, values)),
                ),
            ]
        ),
    )
    for name, values in sweeping.METHODS["literal"].grid.items()
    if name != "k"
) + options_of(Paper, "k")


def sweep(
    sizes: Annotated[
        Given,
        options_of(
            sweeping.sweep, "methods seeds seed train_tasks train_rows test_tasks test_rows"
        ),
    ],
    axes: Annotated[Given, _AXES],
    where: options.Where,
    domain: Annotated[str, Argument(help="As for compare.")] = "mountain-car",
    out: Annotated[Path, Option("--out", "-o", help="The CSV to write.")] = Path("sweep.csv"),
    grid: Grids = None,
    json: options.Json = False,
) -> None:
    """Run every combination of some methods' settings, with no tuning.

    Example: gtdella sweep --seeds 5 --mu 0,1e-7 --lam 1e-10,1e-9 --device gpu -o sweep.csv
    """
    options.require_table(out, sweeping.FIRST_COLUMNS)
    process.provide_devices(where)
    texts = [*(f"{name}={x}" for name, x in axes.items()), *(grid or [])]
    tried = with_grids({}, texts, sweeping.named(sizes.get("methods")))
    with (monitor := Watching()).showing("Starting"):
        points = sweeping.sweep(domain, tried, Compute(**where), monitor, **sizes)
    write_csv(out, list(points[0]), ([*point.values()] for point in points))
    if json:
        show_json(out=out, points=points)
        return

    metric = "loss" if points[0]["loss"] is not None else "error"
    used = (x for x in points[0] if any(point[x] is not None for point in points))
    names = [x for x in used if x not in ("seed", "diverged", *METRICS)]
    scores: dict[tuple, list[float]] = {}
    for point in points:
        scores.setdefault(tuple(point[name] for name in names), []).append(point[metric])
    means = {key: float(np.mean(own)) for key, own in scores.items()}
    best = {key[0]: key for key in sorted(means, key=means.__getitem__, reverse=True)}
    rows = ([*("" if x is None else x for x in key), f"{means[key]:.2e}"] for key in best.values())
    show_table(["Best settings", *names[1:], metric], rows)
    say(f"Wrote {len(points):,} rows to {out}")


_FIGURE = options_of(
    figure_1.Settings,
    "seeds seed grid width gamma slopes train_tasks test_tasks train_rows test_rows fresh_rows",
)


def paper(
    given: Annotated[Given, _FIGURE],
    method: Annotated[Given, options_of(Paper, "k mu lam solver gradient_term", options.PAPER)],
    where: options.Device,
    out: options.Folder = Path("results"),
    json: options.Json = False,
) -> None:
    """Reproduce Figure 1 of the GTD-ELLA paper, on mountain car.

    Example, the paper's literal algorithm: gtdella paper --solver gtd0 --no-gradient-term
    """
    from gtdella_jax.uses.bench.figures import save  # here, for these load Matplotlib
    from gtdella_jax.uses.bench.studies import curves, figures

    settings, compute = figure_1.Settings(Paper(**method), **given), Compute(**where)
    options.require_results(out, figure_1.Result._fields, "figure1.png")
    with compute.scope(), (monitor := Watching()).showing("Starting"):
        results = figure_1.run(settings, monitor)
    write_csv(out / "results.csv", figure_1.Result._fields, results)
    found = curves.curves(results)
    save(figures.paper_figure(found), out / "figure1.png")
    if json:
        show_json(out=out, results=results)
        return

    budgets = settings.budgets
    shown = [i for i, budget in enumerate(budgets) if budget in (50, 1000, settings.test_rows)]
    show_table(
        ["Loss J after transitions:", *(f"{budgets[i]:,}" for i in shown)],
        ([curve.label, *(f"{curve.mean[i]:.2e}" for i in shown)] for curve in found),
    )
    say(f"Wrote {out / 'figure1.png'} and {out / 'results.csv'}")


def control(
    given: Annotated[Given, options_of(driving.Settings)],
    where: options.Device,
    out: options.Folder = Path("control"),
    json: options.Json = False,
) -> None:
    """Drive unseen mountain cars by policy iteration, with a library learned on others.

    Example: gtdella control --out control
    """
    from gtdella_jax.uses.bench.figures import save  # here, for these load Matplotlib
    from gtdella_jax.uses.bench.studies import figures

    settings, compute = driving.Settings(**given), Compute(**where)
    options.require_results(out, driving.Result._fields, "control.png")
    with compute.scope(), (monitor := Watching()).showing("Starting"):
        results = list(driving.run(settings, monitor))
    write_csv(out / "results.csv", driving.Result._fields, results)
    budgets = settings.budgets
    steps = {
        method: np.reshape([x.steps for x in results if x.method == method], (len(budgets), -1))
        for method in ("gtd-ella", "alone", "pooled")
    }
    save(figures.control_figure(budgets, steps, driving.MOST_STEPS), out / "control.png")
    if json:
        show_json(out=out, results=results)
        return
    show_table(
        ["Mean steps (cars home within 200) after:", *(f"{size:,}" for size in budgets)],
        (
            [name, *(f"{x.mean():.1f} ({(x <= 200).sum()})" for x in own)]
            for name, own in steps.items()
        ),
    )
    say(f"Wrote {out / 'control.png'} and {out / 'results.csv'}")
