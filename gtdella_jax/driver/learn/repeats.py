"""Leaving out the rows that a model has had before."""

from collections import Counter

from gtdella_jax.driver.learn.corrections import UNCORRECTED, Corrections
from gtdella_jax.driver.learn.notices import named, warn
from gtdella_jax.driver.logs import Logs, parts, repeats
from gtdella_jax.driver.logs.rows import Span
from gtdella_jax.driver.model.model import Model
from gtdella_jax.errors import Notice


def without_repeats(
    model: Model, logs: Logs, names: list[str], corrected: Corrections = UNCORRECTED
) -> tuple[Logs, list[str]]:
    """The logs less the rows that the model has, and those of the tasks that have any left."""
    visits = model.tasks.columns.visits
    earlier = {name: visits[model.tasks.index[name]] for name in names if name in model.tasks}
    scans = repeats.scan(logs, {name: own for name, own in earlier.items() if own})
    lengths = {name: logs.census.tasks[name].visit.rows for name in names}
    spans = {name: [Span(name, 0, length)] for name, length in lengths.items()}
    spans |= {name: list(scan.fresh(name)) for name, scan in scans.items()}
    if suspects := [name for name, scan in scans.items() if scan.repeated and spans[name]]:
        warn(
            f"the rows of {named(suspects)} equal earlier ones, but are so few that it may be "
            f"chance, and are counted again; a time column would settle it"
        )
    repeated = {x: lengths[x] - sum(span.stop - span.start for span in spans[x]) for x in scans}
    _report(Counter(repeated), Counter(logs.timing.had if logs.timing else {}), corrected)
    if not any(repeated.values()):
        return logs, names
    return parts.select(logs, spans), [name for name in names if spans[name]]


def _report(by_content: Counter, by_time: Counter, corrected: Corrections) -> None:
    replaced = Counter(corrected.replaced)
    if count := replaced.total():
        warn(f"{count:,} rows of {named(replaced)} were corrected, and replace the earlier", Notice)
    if skipped := by_content + by_time - replaced:
        problem = (
            f"{skipped.total():,} rows of {named(skipped)} are in the model already, and were "
            f"skipped; to count them again, as when their time has restarted, allow repeats"
        )
        if unchecked := (by_time - Counter(corrected.compared)).total():
            problem += (
                f". The model cannot replace {unchecked:,} of them, so if any of those differs, "
                f"it was not applied"
            )
        warn(problem)
