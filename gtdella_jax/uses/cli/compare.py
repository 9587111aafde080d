"""`gtdella compare` and `gtdella sweep`."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gtdella_jax.driver.logs.names import figure
from gtdella_jax.driver.runtime.compute import Compute
from gtdella_jax.errors import SettingError
from gtdella_jax.uses import bench
from gtdella_jax.uses.bench import study as studies
from gtdella_jax.uses.bench.domains import DOMAINS
from gtdella_jax.uses.bench.domains.trial import METRICS
from gtdella_jax.uses.bench.folder import Folder
from gtdella_jax.uses.bench.methods import METHODS
from gtdella_jax.uses.bench.results import Outcome, Results
from gtdella_jax.uses.bench.running import Bench
from gtdella_jax.uses.bench.study import Study
from gtdella_jax.uses.bench.tables import tables
from gtdella_jax.uses.cli import options, process
from gtdella_jax.uses.cli.groups import GROUPS, Given, grouped, number_or_name
from gtdella_jax.uses.cli.terminal import Watching, say, show_json, show_table
from gtdella_jax.uses.csv_output import write_csv
from gtdella_jax.uses.experiments import sweep as sweeping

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


def _setting(name: str, text: str) -> Any:
    default = getattr(Study, name)
    return Annotated[type(default) | None, Option(help=text, show_default=str(default))]


_STUDY = {
    "seeds": "Independent repeats.",
    "seed": "The first seed.",
    "tuning_seeds": "Other seeds, which choose the settings.",
    "rows": "Transitions per new task.",
    "test_tasks": "New tasks per seed.",
    "train_tasks": "Tasks for the library.",
    "train_rows": "Transitions for each.",
    "rollouts": "The most for a state's true value.",
    "budget": "Settings tried per method.",
    "trace_decay": "λ, for the methods that have traces.",
    "metric": "To tune and plot: error, fixed_point_error, rmspbe or loss.",
    "dtype": "float64 or float32.",
}
GROUPS["study"] = {name: _setting(name, text) for name, text in _STUDY.items()}


@grouped
def compare(
    study: Given,
    columns: Given,
    domains: Annotated[list[str] | None, Argument(help=_DOMAINS, show_default="random-mdp")] = None,
    out: options.Folder = Path("compare"),
    methods: Annotated[str | None, Option(help=_METHODS, show_default="all that suit")] = None,
    config: Annotated[
        Path | None, Option(help="A study's TOML file or saved settings.json. Options override it.")
    ] = None,
    grid: Grids = None,
    replace: Annotated[
        bool,
        Option(
            "--replace", help="Put this study in place of the folder's, reusing what is the same."
        ),
    ] = False,
    device: options.Device = None,
    devices: options.Devices = 1,
    json: options.Json = False,
) -> None:
    """Compare methods on domains, and write tables and figures for a paper.

    The same command resumes after a kill, and more seeds or methods are added to the folder.

    Example: gtdella compare pendulum cart-pole --methods tdrc,lstd-pool,default --out study
    """
    process.provide_devices(devices)
    settings = studies.read_study(config) if config else {}
    settings |= options.given(domains=_domains(domains, columns), methods=methods) | study
    asked = Study.of(settings)
    settings["grids"] = {
        x: own for x, own in asked.grids.items() if x in asked.methods or not methods
    }
    settings["grids"] = _with_grids(settings["grids"], grid or [], asked.methods)
    with (monitor := Watching()).showing("Starting"):
        results = bench.compare(
            **settings, out=out, replace=replace, device=device, devices=devices, monitor=monitor
        )
    lines = [_line(x, results.study.metric) for x in results.outcomes]
    if json:
        show_json(
            out=out, transitions=results.study.checkpoints, methods=lines, summary=results.summary
        )
    else:
        _show(results, lines)
        say(f"Wrote the tables, the figures, results.csv and settings.json in {out}")


def sweep(
    domain: Annotated[str, Argument(help="As for compare.")] = "mountain-car",
    out: Annotated[Path, Option("--out", "-o", help="The CSV to write.")] = Path("sweep.csv"),
    methods: Annotated[
        str, Option(help="The paper's three, whose settings are absolute, or any of compare's.")
    ] = ",".join(sweeping.METHODS),
    seeds: options.Seeds = 3,
    seed: options.Seed = 0,
    mu: Annotated[
        str | None, Option(help="Values of μ, with commas.", show_default="3e-8,1e-5")
    ] = None,
    lam: Annotated[str | None, Option(help="Values of λ.", show_default="1e-11,1e-9,1e-7")] = None,
    step_size: Annotated[
        str | None, Option(help="Step sizes for θ.", show_default="4,32,256")
    ] = None,
    aux_step_size: Annotated[
        str | None, Option(help="GTD(0)'s for u.", show_default="0.004")
    ] = None,
    k: options.K = None,
    grid: Grids = None,
    train_tasks: Annotated[int, Option(help="The library's size.")] = 50,
    train_rows: Annotated[int, Option(help="Transitions per training task.")] = Study.train_rows,
    test_tasks: Annotated[int, Option(help="Unseen tasks.")] = 25,
    test_rows: Annotated[int, Option(help="Transitions per unseen task.")] = 1000,
    device: options.Device = None,
    devices: options.Devices = 1,
    dtype: options.Dtype = "float64",
    json: options.Json = False,
) -> None:
    """Run every combination of some methods' settings, with no tuning.

    Example: gtdella sweep --seeds 5 --mu 0,1e-7 --lam 1e-10,1e-9 --device gpu -o sweep.csv
    """
    options.require_table(out, sweeping.FIRST_COLUMNS)
    process.provide_devices(devices)
    chosen = {x: sweeping.METHODS.get(x, x) for x in Study(methods=methods).methods}
    flags = options.given(mu=mu, lam=lam, step_size=step_size, aux_step_size=aux_step_size, k=k)
    tried = _with_grids({}, [*(f"{name}={x}" for name, x in flags.items()), *(grid or [])], chosen)
    sizes: Given = {
        "train_tasks": train_tasks,
        "train_rows": train_rows,
        "test_tasks": test_tasks,
        "rows": test_rows,
    }
    study = Study([domain], chosen, tried, seeds, seed, dtype=dtype, **sizes)
    with (monitor := Watching()).showing("Starting"):
        points = sweeping.sweep(
            Bench(study, Compute(device, devices, dtype), Folder(None), monitor, counts=[test_rows])
        )
    write_csv(out, list(points[0]), ([*point.values()] for point in points))
    if json:
        show_json(out=out, points=points)
        return
    metric = "loss" if points[0]["loss"] is not None else "error"
    names = [
        x
        for x in points[0]
        if x not in ("seed", "diverged", *METRICS) and any(y[x] is not None for y in points)
    ]
    means: dict[tuple, float] = {}
    for point in points:
        key = tuple(point[name] for name in names)
        means[key] = means.get(key, 0) + point[metric] / seeds
    best = {key[0]: key for key in sorted(means, key=means.__getitem__, reverse=True)}
    rows = ([*("" if x is None else x for x in key), f"{means[key]:.2e}"] for key in best.values())
    show_table(["Best settings", *names[1:], metric], rows)
    say(f"Wrote {len(points):,} rows to {out}")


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


def _with_grids(grids: Given, texts: list[str], methods: Given) -> Given:
    """Each text is METHOD.SETTING=VALUES, or SETTING=VALUES for every method that has it."""
    for text in texts:
        target, equals, values = text.partition("=")
        owner, _, axis = target.strip().rpartition(".")
        axis = axis.replace("-", "_")
        owners = (
            [owner]
            if owner
            else [name for name, x in methods.items() if axis in studies.method(x).grid]
        )
        if not (equals and owners):
            raise SettingError(
                f"no method has the setting in {text!r}; write it like td.step_size=0.01,0.1"
            )
        # A comma within brackets belongs to a schedule.
        choices = [number_or_name(x.strip()) for x in re.split(r",(?![^(]*\))", values)]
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
    study, counts = results.study, results.study.checkpoints
    if len(study.domains) == 1:
        shown = sorted({len(counts) * i // 3 - 1 for i in (1, 2, 3)} - {-1})
        headings = [
            f"{study.metric} after rows:",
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
