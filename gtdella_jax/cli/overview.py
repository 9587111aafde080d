"""The table of a model's tasks."""

from gtdella_jax import lifelong
from gtdella_jax.cli.terminal import say, show_table


def show_tasks(model: lifelong.Model, heading: str) -> None:
    """Print a line for each task, then what its remarks mean."""
    lines = lifelong.summary(model)
    with_intervals = isinstance(model.method, lifelong.Shrinkage)

    def cells(line: lifelong.TaskSummary) -> list[object]:
        details = [f"{line.loss:.1e}"]
        if with_intervals:
            shares = " ".join(f"{share:4.0%}" for share in line.shares)
            details = [f"{line.low:#.4g} to {line.high:#.4g}", shares]
        remark = "poorly explained" if line.poorly_explained else line.status.label
        return [
            line.task,
            line.rows,
            f"{line.gamma:g}",
            f"{line.mean_value:#.4g}",
            *details,
            remark,
        ]

    details = ["90% interval", "m   Ls    r"] if with_intervals else ["J / J(0)"]
    show_table([heading, "rows", "gamma", "mean value", *details, "status"], map(cells, lines))
    if with_intervals:
        say("m, Ls, r: the shares of the library's mean, its basis, and the task's own residual")
    if any(line.poorly_explained for line in lines):
        say("poorly explained: unlike the other tasks, so its values rest on its own rows")
    for outcome in sorted({line.status for line in lines if line.status}):
        say(f"{outcome.label}: {outcome.message}")
