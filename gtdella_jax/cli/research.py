"""`gtdella control` and `gtdella compare`."""

import importlib
import sys
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from gtdella_jax.cli import options
from gtdella_jax.cli.terminal import progress_bar, say, show_json, show_table, working
from gtdella_jax.envs import Family
from gtdella_jax.errors import SettingError
from gtdella_jax.experiments import compare as comparing
from gtdella_jax.experiments import control as driving
from gtdella_jax.experiments.contenders import BATCH, WARM
from gtdella_jax.experiments.problems import PROBLEMS, SINGLE
from gtdella_jax.runtime.compute import Compute
from gtdella_jax.runtime.csv_output import write_csv
from gtdella_jax.td.learners import LEARNERS

_Driving, _Comparing = driving.Settings, comparing.Settings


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
    from gtdella_jax.experiments import plots  # here, for it loads Matplotlib

    sizes = tuple(sorted(set(options.listed("--budgets", budgets, int))))
    if not 1 <= sizes[0] <= sizes[-1] <= 10**5:
        raise SettingError("budgets must be from 1 to 100,000")
    settings, compute = (
        _Driving(train_tasks, test_tasks, train_rows, sizes, seed, model_free),
        Compute(device),
    )
    out.mkdir(parents=True, exist_ok=True)
    options.require_table(out / "results.csv", driving.Result._fields)
    with compute.scope(), working("Starting") as spinner:
        results = list(driving.run(settings, spinner.update))
    write_csv(out / "results.csv", driving.Result._fields, results)
    steps = {
        method: np.reshape([x.steps for x in results if x.method == method], (len(sizes), -1))
        for method in ("gtd-ella", "alone", "pooled")
    }
    plots.save(plots.control_figure(sizes, steps, driving.MOST_STEPS), out / "control.png")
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


def compare(
    family: Annotated[
        str, Argument(help=f"{', '.join(PROBLEMS)}, or MODULE:NAME for a Family of your own.")
    ] = "random-mdp",
    out: options.Folder = Path("compare"),
    methods: Annotated[
        str | None,
        Option(
            help=f"With commas: {', '.join((*LEARNERS, *BATCH))}. {WARM} after a learner starts it "
            f"from the library's mean.",
            show_default="all that suit the family",
        ),
    ] = None,
    seeds: options.Seeds = _Comparing.seeds,
    seed: options.Seed = 0,
    rows: Annotated[int, Option(help="Transitions per new task.")] = _Comparing.rows,
    test_tasks: Annotated[int, Option(help="New tasks per seed.")] = _Comparing.test_tasks,
    train_tasks: Annotated[int, Option(help="Tasks for the library.")] = _Comparing.train_tasks,
    train_rows: Annotated[int, Option(help="Transitions for each.")] = _Comparing.train_rows,
    budget: Annotated[int, Option(max=1000, help="Settings tried per method.")] = _Comparing.budget,
    trace_decay: Annotated[float, Option(help="λ, for the methods that have traces.")] = 0.0,
    metric: Annotated[str, Option(help="To tune and plot: error or rmspbe.")] = _Comparing.metric,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Compare methods over many seeds, with the same data and tuning budget for each.

    If it is killed, the same command resumes.

    Example: gtdella compare baird --methods td,gtd2,tdc,tdrc --metric rmspbe --out baird
    """
    from gtdella_jax.experiments import plots  # here, for it loads Matplotlib

    suited = (*LEARNERS, "lstd") if family in SINGLE else (*LEARNERS, f"tdrc{WARM}", *BATCH)
    names = tuple(dict.fromkeys(methods.lower().replace(" ", "").split(","))) if methods else suited
    sizes = seeds, seed, rows, test_tasks, train_tasks, train_rows, budget
    settings = _Comparing(family, names, *sizes, trace_decay, metric)
    own = _own_family(family) if ":" in family else None
    with progress_bar() as bar:
        runs = bar.add_task("Runs", total=seeds * len(names))
        outcomes = comparing.compare(settings, out, own, device, lambda: bar.advance(runs))
    plots.save(plots.learning_curves(settings, outcomes), out / "curves.png")
    plots.save(plots.sensitivity(settings, outcomes), out / "sensitivity.png")

    lines = [
        {
            "method": x.method,
            "setting": float(x.settings[x.best]),
            metric: x.scores[:, x.best, :, comparing.METRICS.index(metric)].mean(0).tolist(),
            "diverged": int(x.diverged[:, x.best].max(-1).sum()),
            "diverged_at_any_setting": int(x.diverged.max(-1).sum()),
        }
        for x in outcomes
    ]
    if json:
        show_json(out=out, transitions=settings.checkpoints, methods=lines)
        return
    shown = sorted({len(settings.checkpoints) * i // 3 - 1 for i in (1, 2, 3)} - {-1})
    show_table(
        [
            f"{metric} after:",
            *(f"{settings.checkpoints[i]:,}" for i in shown),
            "setting",
            "diverged",
            "at any setting",
        ],
        (
            [name, *(f"{curve[i]:#.3g}" for i in shown), "" if np.isnan(x) else f"{x:.2g}", *counts]
            for name, x, curve, *counts in (list(line.values()) for line in lines)
        ),
    )
    say(f"diverged: of {seeds * test_tasks:,} runs for each setting")
    say(f"Wrote curves.png, sensitivity.png, results.csv and settings.json in {out}")


def _own_family(name: str) -> Family:
    module, _, attribute = name.partition(":")
    sys.path.append(str(Path.cwd()))
    try:
        found = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise SettingError(f"cannot load {name}: {error}") from None
    if not isinstance(found, Family):
        raise SettingError(f"{name} is not a gtdella_jax.envs.Family")
    return found
