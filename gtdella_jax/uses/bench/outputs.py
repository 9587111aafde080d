"""Writing a study's results into its folder."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gtdella_jax.driver.runtime.atomic import replacing
from gtdella_jax.uses.bench import figures, grids, tables
from gtdella_jax.uses.bench.cells import few
from gtdella_jax.uses.bench.domains.trial import METRICS
from gtdella_jax.uses.bench.results import MEASURES, Outcome, Results, Runs
from gtdella_jax.uses.csv_output import write_csv


def write(results: Results, folder: Path) -> None:
    """The runs and the summary as CSV, the tables, and the figures."""
    study, outcomes = results.study, results.outcomes
    count = "arrivals" if study.sequences else "transitions"
    reported = (_rows(x, x.runs, [x.best], study.seeds) for x in outcomes)
    tuned = (
        _rows(x, x.tuning, range(x.tuning.scores.shape[1]), range(study.tuning_seeds))
        for x in outcomes
        if x.tuning
    )
    header = ["domain", "method", "setting", "chosen", "seed", count, *METRICS, "diverged"]
    for name, parts in (("results.csv", reported), ("tuning.csv", tuned)):
        write_csv(folder / name, header, (row for rows in parts for row in rows))
    header = ["domain", "method", "seed", count, "task", "error"]
    header += ["error_alone"] * bool(study.sequences)
    write_csv(folder / "tasks.csv", header, (row for x in outcomes for row in _by_task(x)))

    about = {
        (x.domain, x.method): (x.setting, *_blanked(x.runs.noise.mean()[None]), x.note)
        for x in outcomes
    }
    header = [f"{name}{end}" for name in MEASURES for end in ("", "_low", "_high")]
    rows = (
        (*x[:2], *_blanked(np.ravel(x[2:])), *about.get(x[:2], [None] * 3)) for x in results.summary
    )
    write_csv(
        folder / "summary.csv",
        ["domain", "method", *header, "setting", "truth_noise", "note"],
        rows,
    )

    for name, form in (("table.md", tables.markdown), ("table.tex", tables.latex)):
        with replacing(folder / name) as file:
            file.write("\n".join(map(form, tables.tables(results))).encode())
    drawn = [figures.curves, figures.sensitivity, figures.summary]
    for draw in drawn + [figures.matrix] * bool(study.sequences):
        figures.save(
            draw(results), *(folder / f"{draw.__name__}.{x}" for x in ("png", "pdf", "svg"))
        )


def _by_task(outcome: Outcome) -> Iterator[tuple]:
    study, runs, counts = outcome.study, outcome.runs, np.array(outcome.counts)
    counts = counts if study.sequences else counts[few(len(counts))]
    for (seed, n, task), error in np.ndenumerate(runs.tasks[:, 0]):
        errors = [error, runs.alone[seed, 0, task]] if study.sequences else [error]
        where = study.seeds[seed], int(counts[n]), task + 1
        yield outcome.domain, outcome.method, *where, *_blanked(np.array(errors))


def _rows(
    outcome: Outcome, runs: Runs, places: Sequence[int], seeds: Sequence[int]
) -> Iterator[tuple]:
    counts = outcome.counts
    settings = [grids.brief(x, outcome.grid) for x in grids.settings(outcome.grid)]
    # Every step of every setting would make a huge file that nobody reads.
    kept = (
        few(len(counts)) if outcome.study.every and runs is outcome.tuning else range(len(counts))
    )
    for seed, i, n in itertools.product(range(len(seeds)), range(len(places)), kept):
        which = settings[places[i]], places[i] == outcome.best, seeds[seed], counts[n]
        yield (
            outcome.domain,
            outcome.method,
            *which,
            *_blanked(runs.scores[seed, i, n]),
            int(runs.diverged[seed, i, n]),
        )


def _blanked(numbers: np.ndarray) -> list[float | None]:
    return [None if x != x else x for x in numbers.tolist()]
