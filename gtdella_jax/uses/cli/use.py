"""The commands that read a model: `predict`, `suggest` and `report`."""

import functools
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gtdella_jax as gj
from gtdella_jax.driver.runtime.atomic import replacing
from gtdella_jax.errors import SettingError
from gtdella_jax.uses import predictions
from gtdella_jax.uses.cli import inputs, options
from gtdella_jax.uses.cli.declared import Given, options_of
from gtdella_jax.uses.cli.overview import counted, show_dropped
from gtdella_jax.uses.cli.terminal import Watching, answer, complain, say, show_json, working
from gtdella_jax.uses.csv_output import as_csv, as_rows


def predict(
    model: options.ModelFile,
    how: Annotated[Given, options_of(gj.interval, "level allow_new")],
    where: options.Device,
    states: Annotated[
        Path | None,
        Argument(
            help="A file with the model's task and observation columns.",
            show_default="each task's latest row",
        ),
    ] = None,
    policy: options.SamePolicy = None,
    out: options.Table = None,
    for_task: options.ForTask = None,
    encoding: options.Encoding = None,
    json: options.Json = False,
) -> None:
    """Give each task's value now, or that of each state in a file, with intervals.

    low and high bound the true value. return_low and return_high bound what will really follow.
    A model with a history builds it from the file's rows.

    Example: gtdella predict model.npz states.csv -o values.csv
    """
    load = functools.partial(gj.load_model, model, **where, policy=inputs.function(policy))
    loaded = load(memory=False)
    # The memory has the tasks' histories, and the latest rows of those with no times.
    if loaded.history if states else loaded.tasks.keys() - loaded.clocks.keys():
        loaded = load()
    if states:
        deliver(
            predictions.Predictions(loaded, states, for_task, encoding, **how), states, out, json
        )
    else:
        level = how.get("level", predictions.LEVEL)
        deliver(predictions.LatestValues(loaded, for_task, level), None, out, json)


def deliver(
    found: predictions.Predictions | predictions.LatestValues,
    states: Path | None,
    out: Path | None,
    json: bool,
) -> None:
    """Write or print a row for each state. A file is replaced only if it holds such results."""
    if out is not None:
        options.require_table(out, last=found.results)
        if states and out.exists() and out.samefile(states):
            raise SettingError(f"{out} is the file of states, so it will not be replaced")
        with working("Predicting"), replacing(out) as file:
            file.writelines(as_csv(found.header, found))
        answer(json, f"Wrote {out}", out=out, missing=found.missing.counts, unseen=found.unseen)
    elif json:
        show_json(
            columns=found.header,
            rows=[row for block in found for row in as_rows(block)],
            missing=found.missing.counts,
            unseen=found.unseen,
        )
    else:
        sys.stdout.write(b"".join(as_csv(found.header, found)).decode())
    if found.missing.counts:
        complain(
            "warning",
            f"rows with a missing value have no prediction: {counted(found.missing.counts)}",
        )


def suggest(
    model: options.ModelFile,
    how: Annotated[Given, options_of(gj.suggest, "n")],
    tasks: Annotated[
        list[str] | None,
        Argument(help="The candidates' ids.", show_default="all known and described"),
    ] = None,
    json: options.Json = False,
) -> None:
    """Tell which tasks to log next, and why.

    Example: gtdella suggest model.npz -n 3
    """
    found = gj.suggest(gj.load_model(model), tasks or None, **how)
    if json:
        show_json(suggestions=found)
        return
    for place, line in enumerate(found, 1):
        say(f"{place}. {line.task}: {line.reason}")


def report(
    model: options.ModelFile,
    how: Annotated[Given, options_of(gj.backtest, "moments")],
    logs: Annotated[
        list[Path] | None,
        Argument(help="Logs to backtest on, to show how far to trust the values."),
    ] = None,
    out: Annotated[Path, Option("--out", "-o", help="The page to write.")] = Path("report.html"),
    policy: options.SamePolicy = None,
    json: options.Json = False,
) -> None:
    """Write one self-contained HTML page about a model.

    Example: gtdella report model.npz logs.csv -o report.html
    """
    from gtdella_jax.uses.report import page  # here, for it loads Matplotlib

    options.require_place(out)
    if out.exists() and not page.is_report(out):
        raise SettingError(f"{out} exists and is not a report, so it will not be replaced")
    loaded = gj.load_model(model, policy=inputs.function(policy))
    tested, monitor = None, Watching()
    with monitor.showing("Reading"):
        if logs:
            data, settings = inputs.to_assess(logs, {}, {}, loaded)
            tested = gj.backtest(data, **how, monitor=monitor, **settings)
        html = page.report(loaded, model.name, tested)
    with replacing(out) as file:
        file.write(html.encode())
    if logs and not json:
        show_dropped(data)
    verdict = tested and tested.verdict
    answer(json, f"{verdict} Wrote {out}" if verdict else f"Wrote {out}", out=out, verdict=verdict)
