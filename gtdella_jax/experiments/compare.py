"""Methods side by side over many seeds, with the same rows and the same tuning budget."""

import dataclasses
import json
import platform
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from gtdella_jax import td
from gtdella_jax._version import __version__
from gtdella_jax.envs import Family
from gtdella_jax.errors import SettingError
from gtdella_jax.experiments import problems
from gtdella_jax.experiments.contenders import METHODS, Contest, candidates
from gtdella_jax.runtime.atomic import replacing
from gtdella_jax.runtime.compute import Compute
from gtdella_jax.runtime.csv_output import write_csv
from gtdella_jax.runtime.memory import require_bytes

METRICS = ("error", "rmspbe")
# A run has diverged if a task's error is this many times that of the weights it starts from.
CEILING = 100


@dataclass(frozen=True)
class Settings:
    """All that decides the results, apart from the versions."""

    family: str
    methods: tuple[str, ...]
    seeds: int = 10
    seed: int = 0
    rows: int = 2000
    test_tasks: int = 10
    train_tasks: int = 30
    train_rows: int = 2000
    budget: int = 12
    trace_decay: float = 0.0
    metric: str = "error"

    def __post_init__(self) -> None:
        if unknown := [name for name in self.methods if name not in METHODS]:
            raise SettingError(f"unknown method {unknown[0]!r}; use {', '.join(METHODS)}")
        counts = (
            self.seeds,
            self.rows,
            self.test_tasks,
            self.train_tasks,
            self.train_rows,
            self.budget,
        )
        if min(*counts, len(self.methods)) < 1 or not 0 <= self.trace_decay <= 1:
            raise SettingError("counts must be 1 or more, and the trace decay from 0 to 1")
        if self.metric not in METRICS:
            raise SettingError(f"unknown metric {self.metric!r}; use {' or '.join(METRICS)}")

    @property
    def checkpoints(self) -> tuple[int, ...]:
        """The rows at which the error is measured."""
        return tuple(
            np.unique(np.geomspace(min(10, self.rows), self.rows, 8).round().astype(int)).tolist()
        )


class Outcome(NamedTuple):
    """A method's results, averaged over the new tasks.

    Attributes:
        settings: The values tried.
        scores: [seed, setting, checkpoint, metric]. A task that has diverged counts as `CEILING`
            times its starting error.
        diverged: [seed, setting, checkpoint], how many tasks have.
        best: The setting with the lowest mean log of the metric, over the checkpoints.
    """

    method: str
    settings: np.ndarray
    scores: np.ndarray
    diverged: np.ndarray
    best: int


def compare(
    settings: Settings,
    out: Path,
    family: Family | None = None,
    device: str | None = None,
    advance: Callable[[], None] = lambda: None,
) -> list[Outcome]:
    """Run, or resume, and write `results.csv` and `settings.json` in the folder `out`.

    `family` is your own, which `settings.family` then only names.
    """
    if family is None and settings.family not in problems.PROBLEMS:
        raise SettingError(
            f"unknown family {settings.family!r}; use {', '.join(problems.PROBLEMS)}"
        )
    compute = Compute(device)
    with compute.scope():
        problem = problems.sampled(family) if family else problems.PROBLEMS[settings.family]()
        key = jax.random.key(0)
        d = jax.eval_shape(lambda: problem(key, key[None], 1)).start.shape[1]
        rows = settings.test_tasks * settings.rows + settings.train_tasks * settings.train_rows
        require_bytes(compute, 0, 10 * rows * d, "these rows need", "use fewer tasks or rows")
        _claim(out, settings, compute)
        seeds = range(settings.seed, settings.seed + settings.seeds)
        runs = [list(_one_seed(settings, problem, seed, out / "runs", advance)) for seed in seeds]

    outcomes = []
    for method, own in zip(settings.methods, zip(*runs, strict=True), strict=True):
        scores, diverged = np.array(own)[..., :2], np.array(own)[..., 2].astype(int)
        curves = scores[..., METRICS.index(settings.metric)].mean(0)
        best = int(np.log(np.maximum(curves, 1e-300)).mean(1).argmin())
        outcomes.append(
            Outcome(method, candidates(method, settings.budget), scores, diverged, best)
        )
    header = "method", "setting", "chosen", "seed", "transitions", *METRICS, "diverged"
    write_csv(out / "results.csv", header, _tidy(settings, outcomes))
    return outcomes


def _claim(out: Path, settings: Settings, compute: Compute) -> None:
    """Record the settings, or check that they are those of the run that the folder holds."""
    versions = {name: version(name) for name in ("jax", "jaxlib", "optax", "numpy")}
    versions |= {"gtdella-jax": __version__, "python": platform.python_version()}
    about = {"versions": versions, "device": compute.chosen[0].device_kind}
    text, path = json.dumps(dataclasses.asdict(settings) | about, indent=2), out / "settings.json"
    if path.exists():
        if path.read_text(encoding="utf-8") != text:
            raise SettingError(
                f"{out} holds a run with other settings or versions; use another folder"
            )
    elif (out / "results.csv").exists() or (out / "runs").exists():
        raise SettingError(f"{out} holds other results; use another folder")
    else:
        out.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(text.encode())
    (out / "runs").mkdir(exist_ok=True)


def _one_seed(
    settings: Settings,
    problem: problems.Problem,
    seed: int,
    folder: Path,
    advance: Callable[[], None],
) -> Iterator[np.ndarray]:
    """Each method's [setting, checkpoint, 3] errors and divergences, kept in files as they come."""
    contest = None
    for method in settings.methods:
        if not (path := folder / f"{method}-{seed}.npy").exists():
            contest = contest or _contest(settings, problem, seed)
            thetas = contest.estimates(method, candidates(method, settings.budget))
            with replacing(path) as file:
                np.save(file, _scored(thetas, contest))
        advance()
        yield np.load(path)


def _contest(settings: Settings, problem: problems.Problem, seed: int) -> Contest:
    family, old, new = jax.random.split(jax.random.key(seed), 3)
    train = problem(family, jax.random.split(old, settings.train_tasks), settings.train_rows)
    test = problem(family, jax.random.split(new, settings.test_tasks), settings.rows)
    return Contest(train, test, settings.checkpoints, settings.trace_decay)


def _scored(thetas: np.ndarray, contest: Contest) -> np.ndarray:
    truth: td.Moments = contest.test.truth
    a, b, c = map(np.asarray, (truth.a, truth.b, truth.c))
    fixed_point, inverse = np.matvec(np.linalg.pinv(a, 1e-12), b), np.linalg.pinv(c, 1e-12)

    def errors(theta: np.ndarray) -> np.ndarray:
        pairs = (theta - fixed_point, c), (b - np.matvec(a, theta), inverse)
        return np.stack([np.abs(np.vecdot(x, np.matvec(m, x))) ** 0.5 for x, m in pairs], -1)

    ceiling = CEILING * errors(np.asarray(contest.test.start))
    with np.errstate(over="ignore", invalid="ignore"):
        found = errors(thetas)
    diverged = ~(found <= ceiling).all(-1, keepdims=True)
    return np.concatenate([np.where(diverged, ceiling, found).mean(2), diverged.sum(2)], -1)


def _tidy(settings: Settings, outcomes: Sequence[Outcome]) -> Iterator[tuple]:
    for method, values, scores, diverged, best in outcomes:
        for (seed, i, n), count in np.ndenumerate(diverged):
            setting = None if np.isnan(values[i]) else float(values[i])
            place = settings.seed + seed, settings.checkpoints[n]
            yield method, setting, i == best, *place, *scores[seed, i, n].tolist(), int(count)
