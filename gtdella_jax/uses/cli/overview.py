"""What `fit` and `update` print."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from gtdella_jax.driver.logs import Logs
from gtdella_jax.driver.logs.roles import listed
from gtdella_jax.driver.logs.times import written
from gtdella_jax.driver.model import Model, TaskSummary, latest, summary
from gtdella_jax.driver.model.memory_file import places
from gtdella_jax.driver.model.summary import CONCERNS
from gtdella_jax.uses.cli.terminal import say, show_json, show_table, working
from gtdella_jax.uses.predictions import columns
from gtdella_jax.uses.sentences import between, horizon, state

_MOST_LINES = 100
_LEGEND = {
    "effective": "the sample size that importance ratios and the fading of old rows leave",
    "value now": "that of the task's latest row",
    "90% interval": "for the true value, which is the mean of what may follow",
    "90% of returns": "for the discounted sum of the rewards that will really follow",
    "J / J(0)": "the paper's loss, as a share of that of values of zero",
    "mean": "the share of its values that all the tasks have in common",
    "basis": "the share from the ways in which the tasks are known to differ",
    "own": "the share that only its own rows explain",
    **CONCERNS,
}


def show_model(
    model: Model, tasks: Sequence[str], logs: Logs, path: Path, json: bool, details: bool
) -> None:
    """A line for each of these tasks, what its remarks mean, and what became of the logs."""
    with working("Estimating"):
        lines, now = summary(model, tasks), {x.task: x for x in latest(model, tasks)}
    when = dict(zip(now, written([x.time for x in now.values()]), strict=True))
    if json:
        described = [
            line._asdict()
            | {"status": line.status.label, "poorly_explained": line.poorly_explained}
            | {"latest": now[line.task]._replace(time=when[line.task] or None)}  # type: ignore[arg-type]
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
    shown = lines
    if not details and len(lines) > _MOST_LINES:
        shown = sorted(lines, key=lambda line: not line.concern)[:_MOST_LINES]
    table: dict[str, Callable[[TaskSummary], object]] = {
        "rows": lambda line: line.rows,
        "effective": lambda line: f"{line.effective_rows:.0f}",
        "as of": lambda line: when[line.task],
        "value now": lambda line: between(now[line.task].value),
        "90% interval": lambda line: between(now[line.task].low, now[line.task].high),
        "90% of returns": lambda line: between(*now[line.task][-2:]),
        "J / J(0)": lambda line: f"{line.loss:.1e}",
        "mean": lambda line: f"{line.shares.mean:.0%}",
        "basis": lambda line: f"{line.shares.shared:.0%}",
        "own": lambda line: f"{line.shares.residual:.0%}",
        "note": lambda line: line.remark if details else line.concern,
    }
    weighted = any(line.effective_rows < line.rows - 0.5 for line in lines)
    wanted = {
        "effective": weighted and (details or not model.fading),
        "as of": len(set(when.values())) > 1,
        **dict.fromkeys(("90% interval", "90% of returns"), model.has_prior),
        "J / J(0)": details and not model.has_prior,
        **dict.fromkeys(("mean", "basis", "own"), details and model.has_prior),
        "note": any(map(table["note"], shown)),
    }
    table = {heading: cell for heading, cell in table.items() if wanted.get(heading, True)}
    show_table(
        [columns(model)[0], *table], ([x.task, *(f(x) for f in table.values())] for x in shown)
    )
    if shown is not lines:
        say(f"… and {len(lines) - len(shown):,} more tasks, which --details shows")
    notes = [*table, *sorted({str(table["note"](x)) for x in shown} if "note" in table else ())]
    common = "".join(f", at {x}" for x in set(when.values()) if x and "as of" not in table)
    for word in (word for word in notes if word in _LEGEND):
        say(f"{word}: {_LEGEND[word]}{common * (word == 'value now')}")
    for sentence in filter(None, (horizon(model.tasks.columns.gamma, model.clocks), state(model))):
        say(sentence)
    if model.target:
        say("These are the values of the given policy, and not of the logged one.")
    if model.descriptors.table:
        say(used_descriptors(model))
    show_dropped(logs)
    say(f"Features: {model.features} (d = {model.d}). Method: {model.method.label}. Model: {path}")
    show_memory(model, path)


def show_memory(model: Model, path: Path) -> None:
    """Where the model's rows are kept, if anywhere."""
    if model.keeps_rows:
        say(f"Rows kept for later updates, which are not for sharing: {places(path)[0].name}")


def used_descriptors(model: Model) -> str:
    """Which descriptors the model has found to matter."""
    if names := [scale.name for scale in model.descriptors.scales]:
        return f"Descriptors in use: {', '.join(names)}"
    return "No descriptor is in use, for none clearly helps to predict the tasks' values yet"


def show_dropped(logs: Logs) -> None:
    """What was missing, the rows that were not transitions, and whether they were sorted."""
    if logs.timing and logs.timing.sorted:
        say(f"Rows were sorted by time, from {', '.join(listed(logs.reading['time']))}")
    if logs.timing and not (logs.timing.regular or logs.reading.keys() & {"half_life", "step"}):
        say("The times have no regular step, so each wait counts as one; see --half-life")
    if logs.missing:
        say(f"Missing values: {counted(logs.missing)}")
    for reason, count in logs.dropped.items():
        waiting = reason == "no successor" and logs.clocks
        note = "; an update goes on from each task's last row" if waiting else ""
        say(f"Rows dropped ({reason}): {count:,}{note}")


def counted(by_column: Mapping[str, int]) -> str:
    """Counts in words."""
    return ", ".join(f"{count:,} in {name}" for name, count in by_column.items())
