"""`gtdella paper`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gtdella_jax.core.envs import mountain_car
from gtdella_jax.core.features import RBF
from gtdella_jax.driver.learn import Paper
from gtdella_jax.driver.runtime.compute import Compute
from gtdella_jax.uses.cli import options
from gtdella_jax.uses.cli.terminal import progress_bar, say, show_json, show_table
from gtdella_jax.uses.csv_output import write_csv
from gtdella_jax.uses.experiments.paper import Result, Settings, run_seed


def paper(
    out: options.Folder = Path("results"),
    seeds: options.Seeds = 5,
    seed: options.Seed = 0,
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
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Reproduce Figure 1 of the GTD-ELLA paper, on mountain car.

    Example, the paper's literal algorithm: gtdella paper --solver gtd0 --no-gradient-term
    """
    # These load SciPy's statistics and Matplotlib, which other commands should not wait for.
    from gtdella_jax.uses.bench.figures import save
    from gtdella_jax.uses.experiments.curves import curves
    from gtdella_jax.uses.experiments.plots import paper_figure

    counts = options.listed("--grid", grid, int, "x")
    settings = Settings(
        Paper(**options.given(k=k, mu=mu, lam=lam, solver=solver, gradient_term=gradient_term)),
        RBF(
            counts if counts[1:] else counts[0], width, low=mountain_car.LOW, high=mountain_car.HIGH
        ),
        gamma,
        slopes,
        tuple(sorted(set(options.listed("--train-tasks", train_tasks, int)))),
        test_tasks,
        train_rows,
        test_rows,
        fresh_rows,
    )
    compute = Compute(device)
    options.require_results(out, Result._fields, "figure1.png")
    results: list[Result] = []
    with compute.scope(), progress_bar() as bar:
        for each in bar.track(range(seed, seed + seeds), description="Seeds"):
            results += run_seed(settings, each)

    write_csv(out / "results.csv", Result._fields, results)
    found = curves(results)
    bands = f"mean of {seeds} seeds with 95% confidence bands" if seeds > 1 else "one seed"
    caption = f"{test_tasks} unseen mountain cars, {bands}"
    save(paper_figure(found, caption), out / "figure1.png")

    if json:
        show_json(out=out, results=results)
        return
    budgets = settings.budgets
    shown = [i for i, budget in enumerate(budgets) if budget in (50, 1000, test_rows)]
    show_table(
        ["Loss J after transitions:", *(f"{budgets[i]:,}" for i in shown)],
        ([curve.label, *(f"{curve.mean[i]:.2e}" for i in shown)] for curve in found),
    )
    say(f"Wrote {out / 'figure1.png'} and {out / 'results.csv'}")
