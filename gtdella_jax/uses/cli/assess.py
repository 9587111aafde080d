"""The commands that tell how far to trust the values: `backtest` and `evaluate`."""

import math
from typing import Annotated

import gtdella_jax as gj
from gtdella_jax.driver.logs.names import figure
from gtdella_jax.uses import sentences
from gtdella_jax.uses.assess.evaluation import FEWEST_TASKS
from gtdella_jax.uses.assess.scoring import Score
from gtdella_jax.uses.cli import inputs, options
from gtdella_jax.uses.cli.declared import Given, options_of
from gtdella_jax.uses.cli.overview import show_dropped
from gtdella_jax.uses.cli.terminal import Watching, say, show_json, show_table

_WORST = 5
_METHODS = {"shared": "With sharing", "alone": "LSTD alone", "pooled": "Pooled LSTD"}
_VERDICTS = {
    "better": "sharing is better",
    "worse": "sharing is worse",
    "unclear": "too close to call",
}


def backtest(
    logs: options.LogFiles,
    columns: options.Columns,
    settings: options.Settings,
    asked: Annotated[Given, options_of(gj.backtest, "moments new_rows")],
    where: options.Device,
    like: options.Like = None,
    descriptors: options.Descriptors = None,
    json: options.Json = False,
) -> None:
    """Tell whether the values would have been right: fit on the past, and see what followed.

    Example: gtdella backtest logs.csv --like model.npz
    """
    model, monitor = gj.load_model(like) if like else None, Watching()
    with monitor.showing("Reading"):
        data, settings = inputs.to_assess(logs, columns, settings, model, descriptors)
        found = gj.backtest(data, **asked, **where, monitor=monitor, **settings)
    if json:
        show_json(**{name: part for name, part in found._asdict().items() if name != "cases"})
        return
    say(found.verdict)
    if found.advice:
        say(found.advice)
    headings = ["error", "bias", "in 90% interval", "constant", "alone", "pooled", "naive"]
    scores = [found.overall, *found.scores]
    show_table(["Tasks", *headings], ([x.group, *_cells(x)] for x in scores))
    say("error: the RMS distance of values from the returns, in the rewards' units. bias: its mean")
    say("constant, alone, pooled: the error of one value a task, and of LSTD alone or for all")
    say("naive: the error if each task's rewards repeat their last cycle, or their last value")
    gammas = [task.gamma for task in data.census.tasks.values()]
    for sentence in filter(
        None, (sentences.horizon(gammas, data.clocks), found.cuts, found.few_rows)
    ):
        say(sentence)
    show_table(["Worst tasks", *headings], ([x.task, *_cells(x)] for x in found.tasks[:_WORST]))
    show_dropped(data)


def _cells(score: Score) -> list[str]:
    held = "" if math.isnan(score.coverage) else f"{score.coverage:.0%}"
    others = (score.constant, score.alone, score.pooled, score.naive)
    shown = ("" if math.isnan(x) else figure(x) for x in others)
    return [figure(score.error), figure(score.bias, 2), held, *shown]


def evaluate(
    logs: options.LogFiles,
    columns: options.Columns,
    settings: options.Settings,
    asked: Annotated[Given, options_of(gj.evaluate, "holdout")],
    where: options.Device,
    like: options.Like = None,
    descriptors: options.Descriptors = None,
    json: options.Json = False,
) -> None:
    """Tell whether sharing helps: fit on each task's earlier rows, and score on its later ones.

    Example: gtdella evaluate logs.csv --like model.npz
    """
    model, monitor = gj.load_model(like) if like else None, Watching()
    with monitor.showing("Reading"):
        data, settings = inputs.to_assess(logs, columns, settings, model, descriptors)
        found = gj.evaluate(data, **asked, **where, monitor=monitor, **settings)
    if json:
        about = {name: part for name, part in found._asdict().items() if name != "theta"}
        show_json(**about, dropped=data.dropped, missing=data.missing)
        return
    enough = len(found.tasks) >= FEWEST_TASKS
    show_table(
        ["Method", "error", "90% interval", "verdict"],
        (
            (
                _METHODS[score.method],
                figure(score.error),
                f"{figure(score.error_low)} to {figure(score.error_high)}",
                _VERDICTS.get(score.verdict, "")
                if enough or not score.verdict
                else "too few tasks",
            )
            for score in found.scores
        ),
    )
    say(
        f"error: the estimated RMS error of the values, from the last {found.held_out_rows:,} rows "
        f"of {len(found.tasks):,} tasks. Verdicts compare the methods task by task."
    )
    if not enough:
        say(f"A verdict needs {FEWEST_TASKS} tasks with rows to hold out.")
    if found.too_short:
        say(f"Tasks too short to score: {len(found.too_short):,}")
    show_dropped(data)
    say(f"Features: {found.features}. Method: {settings.get('method', 'shrinkage')}")
