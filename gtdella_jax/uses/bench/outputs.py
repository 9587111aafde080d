"""Writing a study's results into its folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gtdella_jax.driver.runtime.atomic import replacing
from gtdella_jax.uses.bench import figures, grids, tables
from gtdella_jax.uses.bench.domains.trial import METRICS
from gtdella_jax.uses.bench.results import MEASURES, Outcome, Results, Runs
from gtdella_jax.uses.csv_output import write_csv

_RUNS = "domain", "method", "setting", "chosen", "seed", "transitions", *METRICS, "diverged"


def write(results: Results, folder: Path) -> None:
    """The runs and the summary as CSV, the tables, and the figures."""
    study, outcomes = results.study, results.outcomes
    reported = (_rows(x, x.runs, [x.best], study.seeds, study.checkpoints) for x in outcomes)
    tuned = (
        _rows(
            x,
            x.tuning,
            range(x.tuning.scores.shape[1]),
            range(study.tuning_seeds),
            study.checkpoints,
        )
        for x in outcomes
        if x.tuning
    )
    for name, parts in (("results.csv", reported), ("tuning.csv", tuned)):
        write_csv(folder / name, _RUNS, (row for rows in parts for row in rows))

    about = {
        (x.domain, x.method): (x.setting, x.runs.noise.mean().item(), x.note) for x in outcomes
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
    for draw in (figures.curves, figures.sensitivity, figures.summary):
        figures.save(
            draw(results), *(folder / f"{draw.__name__}.{x}" for x in ("png", "pdf", "svg"))
        )


def _rows(
    outcome: Outcome, runs: Runs, places: Sequence[int], seeds: Sequence[int], counts: list[int]
) -> Iterator[tuple]:
    settings = [grids.brief(x, outcome.grid) for x in grids.settings(outcome.grid)]
    for (seed, i, n), diverged in np.ndenumerate(runs.diverged):
        which = settings[places[i]], places[i] == outcome.best, seeds[seed], counts[n]
        yield (
            outcome.domain,
            outcome.method,
            *which,
            *_blanked(runs.scores[seed, i, n]),
            int(diverged),
        )


def _blanked(numbers: np.ndarray) -> list[float | None]:
    return [None if x != x else x for x in numbers.tolist()]
