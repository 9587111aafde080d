"""The commands that write a model: `fit`, `update`, `describe`, `forget` and `join`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import gtdella_jax as gj
from gtdella_jax.driver.logs import Logs
from gtdella_jax.driver.model import Model, is_model_file
from gtdella_jax.driver.runtime.compute import Compute
from gtdella_jax.errors import ModelFileError, SettingError
from gtdella_jax.uses.cli import inputs, options, process
from gtdella_jax.uses.cli.declared import Given, options_of
from gtdella_jax.uses.cli.overview import show_model, used_descriptors
from gtdella_jax.uses.cli.terminal import Watching, answer, working


class _Resuming(Watching, gj.Checkpoints):
    """Shows the progress, and keeps checkpoints beside the model."""


def fit(
    logs: options.LogFiles,
    out: options.ModelOut,
    columns: options.ColumnsAndAction,
    settings: options.Settings,
    where: options.Where,
    policy: options.Policy = None,
    descriptors: options.Descriptors = None,
    coordinator: options.Coordinator = None,
    hosts: options.Hosts = None,
    host: options.Host = None,
    details: options.Details = False,
    json: options.Json = False,
) -> None:
    """Learn a value function for each task in the logs, and save the model.

    If it is killed, the same command resumes.

    Example: gtdella fit logs.csv --task room --obs inside,outside --reward cost --gamma 0.9
    -o model.npz
    """
    check_destination(out)
    process.provide_devices(where)
    across = process.join_hosts(coordinator, hosts, host, where.get("devices", 1))
    Compute(**where)  # refuses a missing device before the logs are read
    if policy:
        found, columns = inputs.policies([policy], columns)
        settings["policy"] = found[policy]
    with _resuming(out) as monitor, monitor.showing("Reading"):
        data = inputs.own_logs(logs, across, **columns)
        settings["descriptors"] = inputs.descriptors(descriptors, logs, data, None)
        model = gj.fit(data, **settings, **where, **_watched(across, monitor))
        gj.save_model(model, out)
    show_model(model, list(model.tasks), data, out, json, details)


def update(
    model: options.ModelFile,
    logs: options.LogFiles,
    columns: options.ColumnsAndAction,
    how: Annotated[Given, options_of(gj.update, "retain allow_repeats")],
    where: options.Devices,
    policy: options.SamePolicy = None,
    frozen: Annotated[
        bool, Option("--frozen", help="Leave the library and the other tasks as they are.")
    ] = False,
    descriptors: options.Descriptors = None,
    out: Annotated[
        Path | None, Option("--out", "-o", help="Where to save the model.", show_default="in place")
    ] = None,
    coordinator: options.Coordinator = None,
    hosts: options.Hosts = None,
    host: options.Host = None,
    details: options.Details = False,
    json: options.Json = False,
) -> None:
    """Add logs of new or known tasks to a model, in place. Columns default to the model's.

    Example: gtdella update model.npz next-week.csv
    """
    process.provide_devices(where)
    if coordinator and (out is None or frozen):
        raise SettingError(
            "an update across hosts needs --out for this host's part, and is not --frozen"
        )
    if out:
        check_destination(out)
    across = process.join_hosts(coordinator, hosts, host, where.get("devices", 1))
    read, loading = list[Logs](), where | {"policy": inputs.function(policy)}
    in_place = out is None or (out.exists() and model.exists() and out.samefile(model))

    def change(old: Model) -> Model:
        read.append(inputs.own_logs(logs, across, **columns, like=old))
        if table := inputs.descriptors(descriptors, logs, read[0], old):
            old = gj.describe(old, table)
        new = (gj.adapt if frozen else gj.update)(old, read[0], **how, **_watched(across, monitor))
        if in_place and old.tasks.keys() - new.tasks.keys():
            raise SettingError(f"{model} has other hosts' tasks too, so give --out another file")
        return new

    with (
        _resuming(out or model) as monitor,
        monitor.showing("Reading, once no other update is running"),
    ):
        if in_place and not across:
            changed = gj.change_model(model, change, **loading)
        else:
            changed = change(gj.load_model(model, **loading))
            gj.save_model(changed, out or model)
    names = [x for x in {**read[0].census.tasks, **read[0].clocks} if x in changed.tasks]
    show_model(changed, names, read[0], out or model, json, details)


def describe(
    model: options.ModelFile,
    table: Annotated[
        Path, Argument(help="The model's task column, and a column for each descriptor.")
    ],
    json: options.Json = False,
) -> None:
    """Add descriptors to a model, in place, so that tasks with no rows get values.

    Example: gtdella describe model.npz planned-rooms.csv
    """
    from gtdella_jax.uses.read.descriptors import read_descriptors

    def change(old: Model) -> Model:
        task, encoding = (old.columns.reading.get(name) for name in ("task", "encoding"))
        return gj.describe(old, read_descriptors(table, task, None, encoding, known=old.tasks))

    with working("Learning from the descriptors"):
        changed = gj.change_model(model, change)
    known = changed.descriptors
    text = f"Saved {len(known.table):,} described tasks in {model}. {used_descriptors(changed)}"
    answer(
        json, text, model=model, described=list(known.table), used=[x.name for x in known.scales]
    )


def forget(
    model: options.ModelFile,
    tasks: Annotated[list[str], Argument(help="The tasks' ids.")],
    json: options.Json = False,
) -> None:
    """Remove tasks from a model and its library, in place.

    Example: gtdella forget model.npz room-07
    """
    before: list[float] = []

    def change(old: Model) -> Model:
        before.append(old.tasks.columns.transitions.sum())
        return gj.forget(old, tasks)

    # What a killed update has left beside the model may hold the tasks' sums, so it goes too.
    with _resuming(model), working("Relearning the library"):
        changed = gj.change_model(model, change)
    rows = round(before[0] - changed.tasks.columns.transitions.sum())
    text = f"Removed {rows:,} rows. Saved {len(changed.tasks):,} tasks in {model}"
    answer(json, text, model=model, tasks=list(changed.tasks), removed_rows=rows)


def join(
    models: Annotated[list[Path], Argument(help="Models with the same library.")],
    out: options.ModelOut,
    json: options.Json = False,
) -> None:
    """Make one model of the parts that several hosts saved.

    Example: gtdella join part0.npz part1.npz -o model.npz
    """
    check_destination(out)
    model = gj.join(map(gj.load_model, models))
    gj.save_model(model, out)
    answer(json, f"Saved {len(model.tasks):,} tasks in {out}", model=out, tasks=list(model.tasks))


def _watched(across_hosts: bool, monitor: gj.Monitor) -> Given:
    return {"across_hosts": True} if across_hosts else {"monitor": monitor}


def _resuming(model: Path) -> _Resuming:
    return _Resuming(model.parent / f".{model.name}.resume")


def check_destination(out: Path) -> None:
    """Refuse, before any work, a place that cannot take a model or that holds something else."""
    options.require_place(out)
    if out.exists() and not is_model_file(out) and out.stat().st_size:
        raise ModelFileError(f"{out} exists and is not a model, so it will not be replaced")
