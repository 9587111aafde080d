"""`gtdella fit`."""

import dataclasses
from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Argument, Option

from gtdella_jax import io, lifelong
from gtdella_jax.cli import options, process
from gtdella_jax.cli.overview import show_tasks
from gtdella_jax.cli.terminal import say
from gtdella_jax.errors import ModelFileError
from gtdella_jax.lifelong.compute import Compute

_COLUMNS = "Columns"


def fit(
    logs: Annotated[Path, Argument(help="A CSV or TSV file, which may be compressed.")],
    gamma: Annotated[str, Option(help="The discount: a number, or the name of a column.")],
    out: Annotated[Path, Option("--out", "-o", help="Where to save the model.")],
    task: Annotated[str, Option(help="Each row's task.", rich_help_panel=_COLUMNS)] = "task",
    obs: Annotated[
        str | None,
        Option(help="Names with commas.", show_default="obs_0,obs_1,…", rich_help_panel=_COLUMNS),
    ] = None,
    reward: Annotated[str, Option(help="Reward or cost.", rich_help_panel=_COLUMNS)] = "reward",
    next_obs: Annotated[
        str | None,
        Option(
            help="The next observation.",
            show_default="next_ columns, or else the task's next row",
            rich_help_panel=_COLUMNS,
        ),
    ] = None,
    terminated: Annotated[
        str | None, Option(help="True where an episode ended for good.", rich_help_panel=_COLUMNS)
    ] = None,
    truncated: Annotated[
        str | None, Option(help="True where recording stopped.", rich_help_panel=_COLUMNS)
    ] = None,
    episode: Annotated[str | None, Option(help="Episode ids.", rich_help_panel=_COLUMNS)] = None,
    ratio: Annotated[
        str | None, Option(help="Importance ratios.", rich_help_panel=_COLUMNS)
    ] = None,
    features: Annotated[
        str | None,
        Option(help="identity, linear, rbf, rbf:6 or rbf:3x2.", show_default="from the columns"),
    ] = None,
    method: Annotated[str, Option(help="shrinkage, paper or batch.")] = "shrinkage",
    k: options.K = None,
    mu: options.Mu = None,
    lam: options.Lam = None,
    solver: options.Solver = None,
    gradient_term: options.GradientTerm = None,
    device: options.Device = None,
    devices: options.Devices = 1,
    dtype: options.Dtype = "float64",
    coordinator: options.Coordinator = None,
    hosts: options.Hosts = None,
    host: options.Host = None,
) -> None:
    """Learn a value function for each task in a log file, and save the model.

    Example: gtdella fit homes.csv --task home --obs hour,load --reward cost --gamma 0.9 -o m.npz
    """
    _check_destination(out)
    settings = options.given(k=k, mu=mu, lam=lam, solver=solver, gradient_term=gradient_term)
    process.provide_devices(devices)
    across = process.join_hosts(coordinator, hosts, host)
    settings |= dataclasses.asdict(Compute(device, devices, dtype)) | {"across_hosts": across}
    with Console(stderr=True).status("Reading") as status:
        data = io.read_logs(
            logs,
            gamma=_number_or_name(gamma),
            task=task,
            obs=obs,
            reward=reward,
            next_obs=next_obs,
            terminated=terminated,
            truncated=truncated,
            episode=episode,
            ratio=ratio,
        )
        status.update("Fitting")
        model = lifelong.fit(data, features, method=method, **settings)
        io.save_model(model, out)
    show_tasks(model, task)
    for reason, count in data.dropped.items():
        say(f"Rows dropped ({reason}): {count:,}")
    say(f"Features: {model.features} (d = {model.d}). Method: {method}. Saved {out}")


def join(
    parts: Annotated[list[Path], Argument(help="Models with the same library.")],
    out: Annotated[Path, Option("--out", "-o", help="Where to save the model.")],
) -> None:
    """Make one model of the parts that several hosts saved.

    Example: gtdella join part0.npz part1.npz -o model.npz
    """
    _check_destination(out)
    model = lifelong.join(map(io.load_model, parts))
    io.save_model(model, out)
    say(f"Saved {len(model.tasks):,} tasks in {out}")


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _check_destination(out: Path) -> None:
    """Refuse, before any work, a place that cannot take a model or that holds something else."""
    if not out.parent.is_dir():
        raise ModelFileError(f"cannot write {out}: there is no folder {out.parent}")
    if out.exists() and not io.is_model_file(out) and (out.is_dir() or out.stat().st_size):
        raise ModelFileError(f"{out} exists and is not a model, so it will not be replaced")
