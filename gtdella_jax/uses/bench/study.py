"""A study's settings, its file, and finding its domains and methods by name."""

import dataclasses
import difflib
import functools
import importlib
import itertools
import json
import numbers
import sys
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gtdella_jax.core.envs import Family
from gtdella_jax.core.td.learners import LEARNERS
from gtdella_jax.driver.logs import Logs
from gtdella_jax.errors import SettingError, require_whole
from gtdella_jax.uses.bench import grids
from gtdella_jax.uses.bench.domains import DOMAINS, SINGLE
from gtdella_jax.uses.bench.domains.gym import Gym
from gtdella_jax.uses.bench.domains.logged import Logged
from gtdella_jax.uses.bench.domains.simulators import Sampled
from gtdella_jax.uses.bench.domains.trial import METRICS, Domain, Sizes
from gtdella_jax.uses.bench.grids import Axes
from gtdella_jax.uses.bench.methods import METHODS, continual, pure
from gtdella_jax.uses.bench.methods.streaming import online
from gtdella_jax.uses.bench.protocol import Method, accepts, takes
from gtdella_jax.uses.read import read_logs

SEQUENCES = ("shuffled", "ordered", "drifting", "revisited", "suggested")
_MOST_SEEDS, _MOST_CHECKPOINTS = 10**4, 10**5
_SIZES = Sizes._fields[:-1]


@dataclass(frozen=True)
class Study:
    """`compare`'s settings, which are also the keys of a study's file.

    Attributes:
        domains, methods: Each by its name, as a name or as the thing itself.
        grids: For a method's name, the values to try for any of its settings.
        seeds: How many independent repeats are reported. It may also be a list of their seeds.
        seed: The first one's seed.
        tuning_seeds: How many other seeds choose each method's setting.
        rows: The transitions of each new task.
        test_tasks: The new tasks of each seed.
        train_tasks: The tasks that a library is learned from.
        train_rows: The transitions of each of those.
        rollouts: The most for each state's true value.
        budget: The settings tried for a method whose grid is its own.
        trace_decay: λ, for the methods that have traces.
        metric: What is tuned and plotted: error, fixed_point_error, rmspbe or loss.
        dtype: float64 or float32.
        every: Score after every this many rows, in place of eight times.
        sequences: Learn the new tasks one at a time, in each of these orders: shuffled, ordered,
            drifting, revisited or suggested. There are then no training tasks.
        glimpse: In a sequence, the rows that a task is scored from before it has arrived.
    """

    domains: Any = "random-mdp"
    methods: Any = None
    grids: Mapping[str, Mapping[str, Sequence[Any]]] = field(default_factory=dict)
    seeds: Any = 10
    seed: int = 0
    tuning_seeds: int = 3
    rows: int = 2000
    test_tasks: int = 10
    train_tasks: int = 30
    train_rows: int = 2000
    rollouts: int = 128
    budget: int = 12
    trace_decay: float = 0.0
    metric: str = "error"
    dtype: str = "float64"
    every: int | None = None
    sequences: Any = None
    glimpse: int = 50

    def __post_init__(self) -> None:
        for name in (*_SIZES, "budget", "tuning_seeds", "glimpse"):
            require_whole(name, getattr(self, name), 1, 10**15 if "rows" in name else 10**6)
        if not (isinstance(self.trace_decay, numbers.Real) and 0 <= float(self.trace_decay) <= 1):
            raise SettingError(f"trace_decay must be from 0 to 1, not {self.trace_decay!r}")
        if self.metric not in METRICS:
            raise SettingError(f"unknown metric {self.metric!r}; use {', '.join(METRICS)}")
        if not (
            isinstance(self.grids, Mapping)
            and all(isinstance(x, Mapping) for x in self.grids.values())
        ):
            raise SettingError("grids must give, for each method, the values of its settings")
        seeds, domains = self.seeds, _by_name(self.domains)
        if not np.iterable(seeds):
            require_whole("seeds", seeds, 1, _MOST_SEEDS)
            require_whole("seed", self.seed, 0, 2**31)
            seeds = range(self.seed, self.seed + seeds)
        for seed in list(seeds) or [None]:
            require_whole("a seed", seed, 0, 2**32 - 1)
        self._check_protocol()
        suited = [*LEARNERS, "lstd"]
        if self.sequences:
            suited = ["lstd", "lstd-pool", *continual.METHODS, "paper", "shrinkage", "default"]
        elif domains.keys() - SINGLE.keys():
            suited = [x for x in METHODS if "+" not in x or x == "tdrc+library"]
            suited = [x for x in suited if x not in continual.METHODS]
        methods = _by_name(suited if self.methods is None else self.methods)
        vars(self).update(domains=domains, methods=methods, trace_decay=float(self.trace_decay))
        vars(self).update(seeds=sorted(set(map(int, seeds))), seed=0)

    def _check_protocol(self) -> None:
        vars(self)["sequences"] = list(_by_name(self.sequences)) if self.sequences else []
        for name in (x for x in self.sequences if x not in SEQUENCES):
            raise SettingError(f"unknown sequence {name!r}; {_hint(name, list(SEQUENCES))}")
        unused = ("train_tasks", "train_rows", "every") if self.sequences else ("glimpse",)
        for name in (x for x in unused if getattr(self, x) != getattr(Study, x)):
            raise SettingError(
                f"the setting {name!r} has no part in a sequence, whose size is set by "
                f"'test_tasks' and 'rows'"
                if self.sequences
                else "glimpse is for sequences, and none was given"
            )
        if self.every is not None:
            require_whole("every", self.every, -(-self.rows // _MOST_CHECKPOINTS), self.rows)

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Study":
        """With a clear error for a setting that there is not."""
        known = [x.name for x in dataclasses.fields(cls)]
        for name in settings.keys() - known:
            raise SettingError(f"a study has no setting {name!r}; {_hint(name, known)}")
        return cls(**settings)

    @property
    def sizes(self) -> Sizes:
        return Sizes(*(int(getattr(self, name)) for name in _SIZES))  # type: ignore[arg-type]

    @property
    def checkpoints(self) -> list[int]:
        """The numbers of a new task's rows at which its values are scored."""
        if self.every:
            return [*range(0, self.rows, self.every), self.rows]
        spaced = np.geomspace(min(10, self.rows), self.rows, 8)
        return [0, *np.unique(spaced.round().astype(int)).tolist()]

    @property
    def evenly(self) -> bool:
        """Whether a curve's points are evenly spaced, and not so in logs."""
        return bool(self.every or self.sequences)

    @property
    def cases(self) -> dict[str, tuple[str, str]]:
        """Each domain with each sequence, if there are any, by the name that results have."""
        return cases(self.domains, self.sequences)

    def axes(self, methods: Mapping[str, Method]) -> dict[str, Axes]:
        """Each method's grid."""
        for name in self.grids.keys() - methods.keys():
            raise SettingError(f"there is a grid for {name!r}, which is not among the methods")
        found = {}
        for name, method in methods.items():
            given = self.grids.get(name, {})
            for axis in given.keys() - method.grid.keys():
                if accepts(method.values, axis) or accepts(method.learn, axis):
                    continue
                hint = _hint(axis, list(method.grid)) if method.grid else "it has none"
                raise SettingError(f"method {name!r} has no setting {axis!r}; {hint}")
            found[name] = grids.axes(method, given, self.budget)
            for axis, x in (takes(method.values) | takes(method.learn)).items():
                is_needed = x.default is x.empty and x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL)
                if is_needed and axis not in (*found[name], "trace_decay", "slots"):
                    raise SettingError(
                        f"method {name!r} needs values for its setting {axis!r}; give it a grid"
                    )
        return found


def cases(domains: Any, sequences: Any) -> dict[str, tuple[str, str]]:
    """See `Study.cases`."""
    pairs = itertools.product(domains, sequences or [""])
    return {"/".join(filter(None, pair)): pair for pair in pairs}


def read_study(path: Path) -> dict[str, Any]:
    """The settings in a TOML file, or in a `settings.json` that a study saved."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        found = dict(json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text))
    except (ValueError, TypeError) as error:
        raise SettingError(f"cannot read {path}: {error}") from None
    return {name: x for name, x in found.items() if name not in ("versions", "device", "code")}


def domain(given: Any) -> Domain:
    """From a name, MODULE:NAME, gym:ID, a table of `read_logs`' keywords, or the thing itself."""
    if isinstance(given, str) and given.startswith("gym:"):
        given = _gym(given.removeprefix("gym:"))
    elif isinstance(given, str):
        given = _found("family", given, DOMAINS)
    elif isinstance(given, Mapping) and "logs" in given:
        given = read_logs(given["logs"], **{k: x for k, x in given.items() if k != "logs"})
    if not isinstance(given, Domain | Family | Logs):
        raise SettingError(f"a domain must be a Family, a Gym or logs, not {type(given).__name__}")
    return (
        given
        if isinstance(given, Domain)
        else Sampled(given)
        if isinstance(given, Family)
        else Logged(given)
    )


def method(given: Any) -> Method:
    """From a name, MODULE:NAME, a function that makes a learner, or the thing itself."""
    given = _found("method", given, METHODS) if isinstance(given, str) else given
    if not (isinstance(given, Method) or callable(given)):
        raise SettingError(
            f"a method must be a Method, or a function that makes a learner, not "
            f"{type(given).__name__}"
        )
    if isinstance(given, Method):
        return given
    return pure.lifelong(given) if pure.makes_lifelong(given) else online(given)


def _by_name(given: Any) -> dict[str, Any]:
    # A domain may itself be called "logs", as one from logs.csv is.
    is_table = isinstance(given, Mapping) and (
        isinstance(given.get("logs"), str | Path) or given.keys() & {"gamma", "half_life"}
    )
    if isinstance(given, Mapping) and not is_table:
        found = dict(given)
    else:
        items = (
            given.split(",")
            if isinstance(given, str)
            else given
            if isinstance(given, list | tuple)
            else [given]
        )
        items = [x.strip() if isinstance(x, str) else x for x in items]
        items = [x.lower() if isinstance(x, str) and ":" not in x else x for x in items]
        found = {}
        for item in items:
            if found.setdefault(name := _name(item), item) is not item and not isinstance(
                item, str
            ):
                raise SettingError(f"two entries would be called {name!r}; give a mapping by name")
    if not found:
        raise SettingError("a study needs at least one domain and one method")
    return found


def _name(item: Any) -> str:
    if isinstance(item, Mapping):
        return Path(str(item.get("logs"))).name.partition(".")[0]
    return item if isinstance(item, str) else getattr(item, "__name__", type(item).__name__.lower())


def _found(kind: str, name: str, known: Mapping[str, Any]) -> Any:
    if ":" not in name:
        if name not in known:
            raise SettingError(
                f"unknown {kind} {name!r}; {_hint(name, list(known))}, or MODULE:NAME"
            )
        return known[name]
    module, _, attribute = name.partition(":")
    sys.path.append(folder := str(Path.cwd()))
    try:
        return getattr(importlib.import_module(module.removesuffix(".py")), attribute)
    except (ImportError, AttributeError, ValueError, TypeError, SyntaxError) as error:
        raise SettingError(f"cannot load {name}: {error}") from None
    finally:
        sys.path.remove(folder)


def _gym(name: str) -> Gym:
    try:
        import gymnasium
    except ImportError:
        raise SettingError(f"gym:{name} needs Gymnasium; pip install gymnasium") from None
    try:
        gymnasium.spec(name)
    except gymnasium.error.Error as error:
        raise SettingError(f"cannot load gym:{name}: {error}") from None
    return Gym(functools.partial(gymnasium.make, name))


def _hint(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, known, 1, 0.8)
    return f"use {', '.join(close or known)}"
