"""What `fit` and `update` print."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gtdella_jax.cli.terminal import say, show_json, show_table, working
from gtdella_jax.logs import Logs
from gtdella_jax.logs.roles import listed
from gtdella_jax.model import Model, TaskSummary, summary
from gtdella_jax.model.predictions import columns


def show_model(model: Model, tasks: Sequence[str], logs: Logs, path: Path, json: bool) -> None:
    """A line for each of these tasks, what its remarks mean, and what became of the logs."""
    with working("Estimating"):
        lines = summary(model, tasks)
    if json:
        described = [
            line._asdict()
            | {"status": line.status.label, "poorly_explained": line.poorly_explained}
            for line in lines
        ]
        about = {"features": str(model.features), "d": model.d, "method": model.method.label}
        show_json(
            model=path,
            **about,
            rows=logs.rows,
            dropped=logs.dropped,
            missing=logs.missing,
            tasks=described,
        )
        return
    with_intervals = model.has_prior
    off_policy = any(line.effective_rows < line.rows - 0.5 for line in lines)

    def cells(line: TaskSummary) -> list[object]:
        details = [f"{line.loss:.1e}"]
        if with_intervals:
            details = [f"{line.low:#.4g} to {line.high:#.4g}", *(f"{x:.0%}" for x in line.shares)]
        return [
            line.task,
            line.rows,
            *[f"{line.effective_rows:.0f}"] * off_policy,
            f"{line.mean_value:#.4g}",
            *details,
            line.remark,
        ]

    details = ["90% interval", "mean", "basis", "own"] if with_intervals else ["J / J(0)"]
    show_table(
        [columns(model)[0], "rows", *["effective"] * off_policy, "value", *details, "status"],
        map(cells, lines),
    )
    say("value: the average over the task's logged states")
    if off_policy:
        say("effective: the sample size that importance ratios and the fading of old rows leave")
    if with_intervals:
        say("mean, basis, own: the shares of it from the library, and from the task alone")
    if any(line.poorly_explained for line in lines):
        say("poorly explained: unlike the other tasks, so its values rest on its own rows")
    for outcome in sorted({line.status for line in lines if line.status}):
        say(f"{outcome.label}: {outcome.message}")
    show_dropped(logs)
    say(f"Features: {model.features} (d = {model.d}). Method: {model.method.label}. Model: {path}")


def show_dropped(logs: Logs) -> None:
    """What was missing, the rows that were not transitions, and whether they were sorted."""
    if logs.timing and logs.timing.sorted:
        say(f"Rows were sorted by time, from {', '.join(listed(logs.reading['time']))}")
    if logs.missing:
        say(f"Missing values: {counted(logs.missing)}")
    for reason, count in logs.dropped.items():
        waiting = reason == "no successor" and logs.clocks
        note = "; an update goes on from each task's last row" if waiting else ""
        say(f"Rows dropped ({reason}): {count:,}{note}")


def counted(by_column: Mapping[str, int]) -> str:
    """Counts in words."""
    return ", ".join(f"{count:,} in {name}" for name, count in by_column.items())
