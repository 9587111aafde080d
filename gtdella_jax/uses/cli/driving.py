"""`gtdella control`."""

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from gtdella_jax.driver.runtime.compute import Compute
from gtdella_jax.errors import SettingError
from gtdella_jax.uses.cli import options
from gtdella_jax.uses.cli.terminal import say, show_json, show_table, working
from gtdella_jax.uses.csv_output import write_csv
from gtdella_jax.uses.experiments import control as driving

_Driving = driving.Settings


def control(
    out: options.Folder = Path("control"),
    model_free: Annotated[
        bool, Option("--model-free", help="Learn from logged random actions, with no lookahead.")
    ] = False,
    train_tasks: Annotated[
        int, Option(min=1, max=1000, help="Cars for the library.")
    ] = _Driving.train_tasks,
    test_tasks: Annotated[int, Option(min=1, max=1000, help="Unseen cars.")] = _Driving.test_tasks,
    train_rows: Annotated[
        int, Option(min=1, max=10**5, help="Transitions per training car.")
    ] = _Driving.train_rows,
    budgets: Annotated[str, Option(help="Transitions per unseen car.")] = "30,100,300,1000,3000",
    seed: options.Seed = 0,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Drive unseen mountain cars by policy iteration, with a library learned on others.

    Example: gtdella control --out control
    """
    from gtdella_jax.uses.bench.figures import save  # here, for these load Matplotlib
    from gtdella_jax.uses.experiments import plots

    sizes = tuple(sorted(set(options.listed("--budgets", budgets, int))))
    if not 1 <= sizes[0] <= sizes[-1] <= 10**5:
        raise SettingError("budgets must be from 1 to 100,000")
    settings, compute = (
        _Driving(train_tasks, test_tasks, train_rows, sizes, seed, model_free),
        Compute(device),
    )
    options.require_results(out, driving.Result._fields, "control.png")
    with compute.scope(), working("Starting") as spinner:
        results = list(driving.run(settings, spinner.update))
    write_csv(out / "results.csv", driving.Result._fields, results)
    steps = {
        method: np.reshape([x.steps for x in results if x.method == method], (len(sizes), -1))
        for method in ("gtd-ella", "alone", "pooled")
    }
    save(plots.control_figure(sizes, steps, driving.MOST_STEPS), out / "control.png")
    if json:
        show_json(out=out, results=results)
        return
    show_table(
        ["Mean steps (cars home within 200) after:", *(f"{size:,}" for size in sizes)],
        (
            [name, *(f"{x.mean():.1f} ({(x <= 200).sum()})" for x in own)]
            for name, own in steps.items()
        ),
    )
    say(f"Wrote {out / 'control.png'} and {out / 'results.csv'}")
