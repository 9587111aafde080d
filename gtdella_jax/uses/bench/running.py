"""Running a study: tuning on some seeds, and reporting on others."""

import functools
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from gtdella_jax.driver.runtime.compute import Compute
from gtdella_jax.driver.runtime.memory import require_bytes
from gtdella_jax.driver.runtime.progress import Monitor
from gtdella_jax.errors import Notice, SettingError, TaskWarning
from gtdella_jax.uses.bench import grids
from gtdella_jax.uses.bench import study as studies
from gtdella_jax.uses.bench.cells import Runner
from gtdella_jax.uses.bench.domains.trial import METRICS, Domain
from gtdella_jax.uses.bench.fingerprints import fingerprint
from gtdella_jax.uses.bench.folder import Folder
from gtdella_jax.uses.bench.methods import METHODS
from gtdella_jax.uses.bench.results import Outcome, Results, Runs, chosen
from gtdella_jax.uses.bench.sequences import Sequenced, Sequencer
from gtdella_jax.uses.bench.study import Study

# About how many numbers the cells that a GPU works on at once may take, and the most seeds in them.
_GPU_NUMBERS, _GPU_SEEDS = 2**30, 16


def compare(
    domains: Any = "random-mdp",
    methods: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    replace: bool = False,
    device: str | None = None,
    devices: int = 1,
    monitor: Monitor | None = None,
    **settings: Any,
) -> Results:
    """Tune each method on each domain, and score it on other seeds.

    Args:
        domains: Names, or a `Family`, a `Gym` or `Logs`; or a list of those, or a mapping by name.
        methods: Names, a `Method`, or a function that makes a learner; likewise. By default, all
            that suit.
        out: A folder for the tables, the figures and every run. A study that is run there again
            resumes, and new seeds, methods or domains are added to it.
        replace: Put this study in place of the folder's, reusing the runs that are the same.
        device, devices, monitor: As for `fit`.
        **settings: The rest of `Study`, such as `seeds`, `rows`, `sequences` and `grids`.
    """
    folder = Folder(None if out is None else Path(out).expanduser())
    study = Study.of({"domains": domains, "methods": methods} | settings)
    study = study if replace else folder.extended(study)
    bench = Bench(
        study, Compute(device, devices, study.dtype), folder, monitor or Monitor(), replace
    )
    tried = {name: grids.settings(grid) for name, grid in bench.axes.items()}
    tunable = {name: own for name, own in tried.items() if own[1:]}
    outcomes = []
    for domain in study.cases:
        tuned = bench.measure(domain, tunable, range(study.tuning_seeds), tuning=True)
        picks = {x: chosen(tuned[x], study) if x in tuned else (0, False) for x in tried}
        found = bench.measure(domain, {x: [tried[x][picks[x][0]]] for x in tried}, study.seeds)
        if np.isnan(next(iter(found.values())).scores[..., METRICS.index(study.metric)]).all():
            raise SettingError(f"{domain} has no true moments, so its only metric is error")
        outcomes += [
            Outcome(study, domain, x, bench.axes[x], tuned.get(x), *picks[x], found[x])
            for x in tried
        ]
    results = Results(study, outcomes)
    if folder.path:
        from gtdella_jax.uses.bench import outputs  # here, for it loads Matplotlib

        outputs.write(results, folder.path)
    return results


@dataclass
class Bench:
    """A study's domains and methods, found and checked before any work.

    `counts` are the rows to score at, in place of the study's checkpoints.
    """

    study: Study
    compute: Compute
    folder: Folder
    monitor: Monitor
    replace: bool = False
    counts: list[int] | None = None

    def __post_init__(self) -> None:
        study = self.study
        self.methods = {name: studies.method(x) for name, x in study.methods.items()}
        self.axes = study.axes(self.methods)
        with self.compute.scope():
            found = {name: studies.domain(x) for name, x in study.domains.items()}
            self.domains = {
                name: Sequenced(found[x], sequence, study.glimpse) if sequence else found[x]
                for name, (x, sequence) in study.cases.items()
            }
            code = {f"domain {name}": x.about() for name, x in self.domains.items()}
            for domain in self.domains.values():
                need = self.compute.devices * self._numbers(domain)
                require_bytes(self.compute, 0, need, "these rows need", "use fewer tasks or rows")
        code |= {
            f"method {name}": {"code": fingerprint((x.learn, x.values))}
            for name, x in self.methods.items()
        }
        self.folder.claim(study, code, self.compute.chosen[0].device_kind, self.replace)

    def measure(
        self,
        domain: str,
        wanted: Mapping[str, list[grids.Setting]],
        seeds: Sequence[int],
        tuning: bool = False,
        revisit: bool = True,
    ) -> dict[str, Runs]:
        """The methods' runs with these settings, of which only the missing ones are computed."""
        names = [f"tuning{seed}" if tuning else f"seed{seed}" for seed in seeds]
        known = {x: [self.folder.read(domain, x, name) for name in names] for x in wanted}

        def missing(method: str, i: int) -> list[grids.Setting]:
            return [x for x in wanted[method] if grids.label(x) not in known[method][i]]

        def run(runner: Runner, job: tuple[str, list[tuple[int, int]]]) -> None:
            """A method on some seeds, each with its trial's place."""
            method, places = job
            cells = [(place, i, x) for place, i in places for x in missing(method, i)]
            values = [
                (place, {name: x.value for name, x in own.items()}) for place, _, own in cells
            ]
            for (_, i, setting), found in zip(
                cells, runner.run(self.methods[method], values), strict=True
            ):
                known[method][i][grids.label(setting)] = found
            for i in {cell[1] for cell in cells}:
                self.folder.write(domain, method, names[i], known[method][i])

        waiting = [i for i in range(len(seeds)) if any(missing(x, i) for x in wanted)]
        source, compute = self.domains[domain], self.compute
        self.monitor.start(f"{domain}, {'tuning' if tuning else 'scoring'}", len(waiting))
        with compute.scope(), warnings.catch_warnings():
            for kind in (Notice, TaskWarning):
                warnings.simplefilter("ignore", kind)
            width = 1 if compute.is_cpu else max(_GPU_NUMBERS // self._numbers(source), 1)
            size = (
                max(compute.threads, compute.devices)
                if compute.is_cpu
                else min(width, _GPU_SEEDS, len(seeds))
            )
            for first in range(0, len(waiting), size):
                group = waiting[first : first + size]
                detailed = revisit and not tuning
                trials = self._drawn(source, [seeds[i] for i in group], tuning, detailed)
                trials += trials[:1] * (size - len(trials))  # so that there is one shape to compile
                work = functools.partial(run, self._runner(source, trials, width, detailed))
                # One CPU device takes a seed on each thread, and any other takes them together.
                places = list(enumerate(group))
                parts = [[x] for x in places] if width == compute.devices == 1 else [places]
                due = [
                    (x, own) for own in parts for x in wanted if any(missing(x, i) for _, i in own)
                ]
                # A user's method may keep state, or make batched LAPACK calls that can hang.
                ours = [job for job in due if self.methods[job[0]] in METHODS.values()]
                list(compute.run(work, ours))
                list(map(work, [job for job in due if job not in ours]))
                self.monitor.reached(first + len(group), None)
        return {
            method: Runs.of([[own[grids.label(x)] for x in settings] for own in known[method]])
            for method, settings in wanted.items()
        }

    def _runner(self, domain: Domain, trials: list, width: int, detailed: bool) -> Runner:
        study, how = self.study, (self.compute, width, detailed)
        if isinstance(domain, Sequenced):
            visits = 2 if domain.sequence == "revisited" else 1
            return Sequencer(trials, False, study, [study.rows], *how, visits)
        return Runner(trials, domain.latest, study, self.counts or study.checkpoints, *how)

    def _drawn(self, domain: Domain, seeds: list[int], *how: bool) -> list:
        def draw(seed: int) -> Any:
            return jax.device_get(domain.draw(self.study.sizes, seed, *how))

        return list(self.compute.run(draw, seeds) if domain.threadsafe else map(draw, seeds))

    def _numbers(self, domain: Domain) -> int:
        """About how many one cell works on."""
        sizes = self.study.sizes
        return (
            10
            * domain.width()
            * (sizes.test_tasks * sizes.rows + sizes.train_tasks * sizes.train_rows)
        )
