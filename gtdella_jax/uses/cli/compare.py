"""`gtdella compare`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gtdella_jax.driver.logs.names import figure
from gtdella_jax.errors import SettingError
from gtdella_jax.uses import bench
from gtdella_jax.uses.bench import study as studies
from gtdella_jax.uses.bench.domains import DOMAINS
from gtdella_jax.uses.bench.methods import METHODS
from gtdella_jax.uses.bench.results import Outcome, Results
from gtdella_jax.uses.bench.study import Study
from gtdella_jax.uses.bench.tables import tables
from gtdella_jax.uses.cli import options, process
from gtdella_jax.uses.cli.declared import Given, options_of
from gtdella_jax.uses.cli.terminal import Watching, say, show_json, show_table

_DOMAINS = (
    f"{', '.join(DOMAINS)}; a file of logs; gym:ID; or MODULE:NAME for a Family or a Gym of your "
    f"own."
)
_METHODS = (
    f"With commas: {', '.join(x for x in METHODS if '+' not in x)}, or MODULE:NAME for your own. "
    f"+library after a learner starts it from the library's mean."
)
Grids = Annotated[
    list[str] | None,
    Option("--grid", help="Values to try, such as td.step_size=0.01,0.1. Repeat it for more."),
]


_STUDY = options_of(Study)
for _name in ("domains", "methods", "grids"):  # which the command line gives in other forms
    del _STUDY[_name]


def compare(
    study: Annotated[Given, _STUDY],
    columns: options.Columns,
    how: Annotated[Given, options_of(bench.compare, "replace")],
    where: options.Devices,
    domains: Annotated[list[str] | None, Argument(help=_DOMAINS, show_default="random-mdp")] = None,
    out: options.Folder = Path("compare"),
    methods: Annotated[str | None, Option(help=_METHODS, show_default="all that suit")] = None,
    config: Annotated[
        Path | None, Option(help="A study's TOML file or saved settings.json. Options override it.")
    ] = None,
    grid: Grids = None,
    json: options.Json = False,
) -> None:
    """Compare methods on domains, and write tables and figures for a paper.

    The same command resumes after a kill, and more seeds or methods are added to the folder.

    Example: gtdella compare pendulum cart-pole --methods tdrc,lstd-pool,default --out study

    Example, lifelong: gtdella compare pendulum --sequences shuffled,drifting --rows 500
    """
    process.provide_devices(where)
    settings = studies.read_study(config) if config else {}
    named = {"domains": _domains(domains, columns), "methods": methods}
    settings |= {name: x for name, x in named.items() if x is not None} | study
    asked = Study.of(settings)
    settings["grids"] = {
        x: own for x, own in asked.grids.items() if x in asked.methods or not methods
    }
    settings["grids"] = with_grids(settings["grids"], grid or [], asked.methods)
    with (monitor := Watching()).showing("Starting"):
        results = bench.compare(**settings, **how, **where, out=out, monitor=monitor)
    lines = [_line(x, results.study.metric) for x in results.outcomes]
    if json:
        counts = {} if results.study.sequences else {"transitions": results.study.checkpoints}
        show_json(out=out, **counts, methods=lines, summary=results.summary)
    else:
        _show(results, lines)
        say(f"Wrote the tables, the figures, results.csv and settings.json in {out}")


def _domains(names: list[str] | None, columns: Given) -> list | None:
    """A name that is not a domain's is a file of logs, if there is one."""
    found = [
        {"logs": x, **columns} if x.lower() not in DOMAINS and Path(x).exists() else x
        for x in names or ()
    ]
    if columns and all(isinstance(x, str) for x in found):
        raise SettingError(
            f"--{next(iter(columns)).replace('_', '-')} is for a file of logs, and none was found"
        )
    return [own for x in found for own in (x.split(",") if isinstance(x, str) else [x])] or None


def with_grids(grids: Given, texts: list[str], methods: Given) -> Given:
    """Each text is METHOD.SETTING=VALUES, or SETTING=VALUES for every method that has it."""
    for text in texts:
        target, equals, values = text.partition("=")
        owner, _, axis = target.strip().rpartition(".")
        axis = axis.replace("-", "_")
        owners = (
            [owner]
            if owner
            else [name for name, x in methods.items() if studies.method(x).has(axis)]
        )
        if not (equals and owners):
            raise SettingError(
                f"no method has the setting in {text!r}; write it like td.step_size=0.01,0.1"
            )
        # A comma within brackets belongs to a schedule.
        choices = [options.number_or_name(x.strip()) for x in re.split(r",(?![^(]*\))", values)]
        grids = grids | {name: {**grids.get(name, {}), axis: choices} for name in owners}
    return grids


def _line(outcome: Outcome, metric: str) -> Given:
    diverged = int(outcome.runs.diverged.max(-1).sum())
    return {
        "method": outcome.method,
        "setting": outcome.setting,
        metric: outcome.runs.metric(metric).mean(0)[0].tolist(),
        "diverged": diverged,
        "diverged_at_any_setting": diverged
        + int(outcome.tuning.diverged.max(-1).sum() if outcome.tuning else 0),
        "domain": outcome.domain,
        "note": outcome.note,
    }


def _show(results: Results, lines: list[Given]) -> None:
    study, counts = results.study, results.outcomes[0].counts
    if len(study.cases) == 1:
        shown = sorted({len(counts) * i // 3 - 1 for i in (1, 2, 3)} - {-1})
        headings = [
            f"{study.metric} after {'arrivals' if study.sequences else 'rows'}:",
            *(f"{counts[i]:,}" for i in shown),
            "setting",
            "diverged",
        ]
        show_table(
            headings,
            (
                [
                    x["method"],
                    *(figure(x[study.metric][i]) for i in shown),
                    "" if x["setting"] is None else x["setting"],
                    x["diverged"],
                ]
                for x in lines
            ),
        )
    for table in tables(results):
        say("")
        say(table.caption)
        show_table(table.headings, table.rows)
    say("")
    for line in (x for x in lines if x["note"]):
        say(f"{line['method']} on {line['domain']}: {line['note']}")
