"""`gtdella paper`."""

import csv
import io
from pathlib import Path
from typing import Annotated

from typer import Option

from gtdella_jax.cli import options
from gtdella_jax.cli.terminal import progress_bar, say, show_table
from gtdella_jax.envs import mountain_car
from gtdella_jax.errors import SettingError
from gtdella_jax.experiments.paper import Result, Settings, run_seed
from gtdella_jax.features import RBF
from gtdella_jax.io.atomic import replacing
from gtdella_jax.lifelong import Paper


def paper(
    out: Annotated[Path, Option("--out", "-o", help="Folder for the figure and table.")] = Path(
        "results"
    ),
    seeds: Annotated[int, Option(min=1, help="Independent repeats.")] = 5,
    seed: Annotated[int, Option(min=0, max=2**32, help="The first seed.")] = 0,
    grid: Annotated[str, Option(help="RBFs by position and velocity; 3x2 is six in all.")] = "6x6",
    width: Annotated[float, Option(help="RBF width, in grid spacings.")] = RBF.width,
    gamma: Annotated[float, Option(help="The discount.")] = Settings.gamma,
    slopes: Annotated[tuple[float, float], Option(help="The range of slopes.")] = Settings.slopes,
    train_tasks: Annotated[str, Option(help="The libraries' sizes.")] = "10,30,50",
    test_tasks: Annotated[int, Option(help="Unseen tasks.")] = Settings.test_tasks,
    train_rows: Annotated[int, Option(help="Transitions per training task.")] = Settings.train_rows,
    test_rows: Annotated[
        int, Option(help="Most transitions per unseen task.")
    ] = Settings.test_rows,
    fresh_rows: Annotated[int, Option(help="Transitions that measure J.")] = Settings.fresh_rows,
    k: options.K = None,
    mu: options.Mu = None,
    lam: options.Lam = None,
    solver: options.Solver = None,
    gradient_term: options.GradientTerm = None,
) -> None:
    """Reproduce Figure 1 of the GTD-ELLA paper, on mountain car.

    Example, the paper's literal algorithm: gtdella paper --solver gtd0 --no-gradient-term
    """
    # These load SciPy's statistics and Matplotlib, which other commands should not wait for.
    from gtdella_jax.experiments.curves import curves
    from gtdella_jax.experiments.plots import paper_figure

    counts = _integers("--grid", grid, "x")
    settings = Settings(
        Paper(**options.given(k=k, mu=mu, lam=lam, solver=solver, gradient_term=gradient_term)),
        RBF(
            counts if counts[1:] else counts[0], width, low=mountain_car.LOW, high=mountain_car.HIGH
        ),
        gamma,
        slopes,
        tuple(sorted(set(_integers("--train-tasks", train_tasks, ",")))),
        test_tasks,
        train_rows,
        test_rows,
        fresh_rows,
    )
    out.mkdir(parents=True, exist_ok=True)
    results: list[Result] = []
    with progress_bar() as bar:
        for each in bar.track(range(seed, seed + seeds), description="Seeds"):
            results += run_seed(settings, each)

    with replacing(out / "results.csv") as file:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([Result._fields, *results])
        file.write(text.getvalue().encode())
    found = curves(results)
    bands = f"mean of {seeds} seeds with 95% confidence bands" if seeds > 1 else "one seed"
    with replacing(out / "figure1.png") as file:
        figure = paper_figure(found, f"{test_tasks} unseen mountain cars, {bands}")
        figure.savefig(file, format="png")

    budgets = settings.budgets
    shown = [i for i, budget in enumerate(budgets) if budget in (50, 1000, test_rows)]
    show_table(
        ["Loss J after transitions:", *(f"{budgets[i]:,}" for i in shown)],
        ([curve.label, *(f"{curve.mean[i]:.2e}" for i in shown)] for curve in found),
    )
    say(f"Wrote {out / 'figure1.png'} and {out / 'results.csv'}")


def _integers(option: str, text: str, separator: str) -> list[int]:
    try:
        return [int(part) for part in text.lower().split(separator)]
    except ValueError:
        raise SettingError(
            f"{option} takes whole numbers with {separator!r} between them, not {text!r}"
        ) from None
