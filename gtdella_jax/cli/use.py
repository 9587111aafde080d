"""The commands that read a model or logs: `predict`, `evaluate` and `report`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gtdella_jax as gj
from gtdella_jax.cli import options
from gtdella_jax.cli.groups import Given, grouped
from gtdella_jax.cli.overview import counted, show_dropped
from gtdella_jax.cli.terminal import Watching, answer, complain, say, show_json, show_table, working
from gtdella_jax.errors import SettingError
from gtdella_jax.logs.roles import LAST_ROW
from gtdella_jax.model import predictions
from gtdella_jax.runtime.atomic import replacing
from gtdella_jax.runtime.csv_output import write_csv, write_rows

_METHODS = {"shared": "With sharing", "alone": "LSTD alone", "pooled": "Pooled LSTD"}
_VERDICTS = {
    "better": "sharing is better",
    "worse": "sharing is worse",
    "unclear": "too close to call",
}


def predict(
    model: options.ModelFile,
    states: Annotated[Path, Argument(help="A file with the model's task and observation columns.")],
    out: Annotated[
        Path | None, Option("--out", "-o", help="The CSV to write.", show_default="the terminal")
    ] = None,
    for_task: Annotated[str | None, Option("--for", help="One task's id for every row.")] = None,
    level: Annotated[float, Option(help="The intervals' coverage.")] = 0.9,
    allow_new: Annotated[
        bool, Option("--allow-new", help="Give an unknown task the library's mean.")
    ] = False,
    encoding: Annotated[
        str | None, Option(help="That of a text file.", show_default="the first logs'")
    ] = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Give the value of each state in a file, with intervals for it and for the return.

    low and high bound the true value. return_low and return_high bound what will really follow.

    Example: gtdella predict model.npz states.csv -o values.csv
    """
    loaded = gj.load_model(model, device=device)
    found = predictions.Predictions(loaded, states, for_task, level, allow_new, encoding)
    if out is not None:
        plainest = [*predictions.columns(loaded), *predictions.RESULTS]
        options.require_table(out, found.header, plainest, plainest[:-2])
        if out.exists() and out.samefile(states):
            raise SettingError(f"{out} is the file of states, so it will not be replaced")
        with working("Predicting"):
            write_csv(out, found.header, found)
        answer(json, f"Wrote {out}", out=out, missing=found.missing.counts, unseen=found.unseen)
    elif json:
        show_json(
            columns=found.header,
            rows=list(found),
            missing=found.missing.counts,
            unseen=found.unseen,
        )
    else:
        write_rows(sys.stdout, found.header, list(found))
    if found.missing.counts:
        complain(
            "warning",
            f"rows with a missing value have no prediction: {counted(found.missing.counts)}",
        )


@grouped
def evaluate(
    logs: options.LogFiles,
    columns: Given,
    settings: Given,
    like: Annotated[
        Path | None, Option(help="A model to take the columns and settings from.")
    ] = None,
    holdout: Annotated[float, Option(help="The share of each task's rows to score on.")] = 0.25,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Tell whether sharing helps: fit on each task's earlier rows, and score on its later ones.

    Example: gtdella evaluate logs.csv --like model.npz
    """
    model, monitor = gj.load_model(like) if like else None, Watching()
    if model and model.columns.reading.get("terminated") == LAST_ROW:
        columns.setdefault("terminated", LAST_ROW)
    with monitor.showing("Reading"):
        data = gj.read_logs(options.one_or_many(logs), **columns, like=model)
        if model:
            inherited: Given = {"trace_decay": model.trace_decay}
            if "obs" not in columns:
                # A network has seen the rows that are to be held out, so a new one is trained.
                trained = isinstance(model.features, gj.features.Network)
                inherited["features"] = "network" if trained else model.features
            if "method" not in settings:
                inherited |= {"method": model.method.label, **vars(model.method)}
            settings = inherited | settings
        found = gj.evaluate(data, holdout=holdout, device=device, monitor=monitor, **settings)
    if json:
        about = {name: part for name, part in found._asdict().items() if name != "theta"}
        show_json(**about, dropped=data.dropped, missing=data.missing)
        return
    show_table(
        ["Method", "error", "90% interval", "verdict"],
        (
            (
                _METHODS[score.method],
                f"{score.error:#.3g}",
                f"{score.error_low:#.3g} to {score.error_high:#.3g}",
                _VERDICTS.get(score.verdict, ""),
            )
            for score in found.scores
        ),
    )
    say(
        f"error: the estimated RMS error of the values, from the last {found.held_out_rows:,} rows "
        f"of {len(found.tasks):,} tasks. Verdicts compare the methods task by task."
    )
    if found.too_short:
        say(f"Tasks too short to score: {len(found.too_short):,}")
    show_dropped(data)
    say(f"Features: {found.features}. Method: {settings.get('method', 'shrinkage')}")


def report(
    model: options.ModelFile,
    out: Annotated[Path, Option("--out", "-o", help="The page to write.")] = Path("report.html"),
    json: options.Json = False,
) -> None:
    """Write one self-contained HTML page about a model.

    Example: gtdella report model.npz -o report.html
    """
    from gtdella_jax.report import page  # here, for it loads Matplotlib

    options.require_place(out)
    if out.exists() and out.suffix.lower() not in (".html", ".htm"):
        raise SettingError(f"{out} exists and is not a page, so it will not be replaced")
    with working("Drawing"):
        html = page.report(gj.load_model(model), model.name)
    with replacing(out) as file:
        file.write(html.encode())
    answer(json, f"Wrote {out}", out=out)
