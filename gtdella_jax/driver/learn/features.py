"""From what a user asks for to a map that fits the logs."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from gtdella_jax.core.features import (
    RBF,
    Committee,
    FeatureMap,
    Fourier,
    Function,
    Identity,
    Linear,
    Network,
    OneHot,
    PerAction,
    Polynomial,
    RandomFourier,
    Tiles,
)
from gtdella_jax.core.features.base import Boxed
from gtdella_jax.driver.logs import Logs
from gtdella_jax.driver.logs.census import MAX_LEVELS
from gtdella_jax.driver.model.columns import FEW_VALUES
from gtdella_jax.errors import SettingError

MAPS: dict[str, type[FeatureMap]] = {
    kind.name: kind
    for kind in (
        Identity,
        Linear,
        Network,
        Committee,
        RBF,
        Polynomial,
        Fourier,
        RandomFourier,
        Tiles,
        OneHot,
        PerAction,
        Function,
    )
}
NAMES = (
    "network, fixed, identity, linear, rbf:6, rbf:3x2, polynomial:2, additive:3, fourier:3, "
    "random-fourier:100, tiles:4x4 or onehot"
)
MAX_FEATURES = 2048
# Bumps per axis, by the number of varying columns.
_GRID = {0: 1, 1: 10, 2: 6, 3: 4, 4: 3}
# The default crosses categories with the other features up to this size.
_CROSSED = 128
_PROBES = 16


def choose(
    features: FeatureMap | Callable | str | None,
    logs: Logs,
) -> FeatureMap:
    """Resolve a map, a JAX function, the name of a fixed map, or None for the default fixed map."""
    separate = logs.width == 1 and logs.obs_dim - 1 in logs.categories
    if separate and not isinstance(features, PerAction | Network):
        return PerAction(choose(features, _states_only(logs)), logs.census.levels[-1])
    name = features.strip().lower() if isinstance(features, str) else None
    if name == "fixed" or features is None:
        # A history's many columns overfit any richer map on the few rows that get a fixed one.
        features = name = "linear" if logs.derived else None
    if isinstance(features, FeatureMap):
        chosen: FeatureMap | None = features
    elif callable(features):
        chosen = Function(features)
    else:
        chosen = None if features is None or name == "rbf" else parse(name or str(features))

    if chosen is None or (isinstance(chosen, Boxed) and chosen.low is None):
        chosen = _by_column(chosen, logs, default=features is None)
    elif logs.labels and not isinstance(chosen, OneHot | PerAction | Network):
        raise SettingError(
            f"obs column {logs.column(next(iter(logs.labels)))} holds text, which features "
            f"'{chosen}' cannot take; leave the features to be chosen, or encode it as numbers"
        )
    chosen = _completed(chosen, logs)
    if (size := chosen.size(logs.obs_dim)) > MAX_FEATURES:
        advice = "a coarser map, fewer columns, or 'linear'"
        raise SettingError(
            f"{chosen} makes {size:,} features, past the limit of {MAX_FEATURES:,}; "
            f"use {advice if logs.obs_dim < MAX_FEATURES / 2 else 'fewer columns, or a network'}"
        )
    return chosen


def _states_only(logs: Logs) -> Logs:
    """What `choose` reads of logs, without their last column."""
    found = logs.census
    cut = {name: getattr(found, name)[:-1] for name in ("low", "high", "levels")}
    census = found._replace(**cut, sample=found.sample[:, :-1])
    last = logs.obs_dim - 1
    return replace(logs, census=census, obs_dim=last, discrete=logs.discrete - {last}, width=0)


def untrained(features: FeatureMap) -> FeatureMap | str:
    """The same kind of map, without what it has taken from logs, such as weights and bounds."""
    match features:
        case Network():
            return "network"
        case Boxed(knots=None):
            return replace(features, low=None, high=None, used=None)
        case OneHot(rest=None):
            return "onehot"
        case OneHot(rest=Boxed() as rest) if len(features.labelled) == sum(
            x is not None for x in features.levels
        ):
            return untrained(rest)
        case Boxed() | OneHot():
            return "fixed"
    return features


def names_network(features: object) -> bool:
    """Whether a user asked by name for a network, which is then still to be trained."""
    return isinstance(features, str) and features.strip().lower() == "network"


def is_network(features: object) -> bool:
    """Whether what a user asked for is a network, trained or not."""
    return isinstance(features, Network) or names_network(features)


def is_tabular(features: FeatureMap) -> bool:
    """Whether a map has a feature for each state, and so can give any values."""
    if isinstance(features, PerAction):
        return is_tabular(features.rest)
    return isinstance(features, OneHot) and features.rest is None and features.crossed


def parse(name: str) -> FeatureMap:
    """The map with this name, still without bounds."""
    found = re.fullmatch(r"([a-z-]+)(?::(\d{1,9}(?:x\d{1,9})*))?", name)
    kind = found[1] if found else ""
    counts = [int(count) for count in found[2].split("x")] if found and found[2] else []
    match kind, counts:
        case "identity" | "linear" | "onehot", []:
            return MAPS[kind]()
        case "rbf", [_, *others]:
            return RBF(counts if others else counts[0])
        case "additive", [] | [_]:
            return Polynomial(counts[0] if counts else 3, interactions=False)
        case ("polynomial" | "fourier" | "random-fourier", [] | [_]) | ("tiles", [] | [_] | [_, _]):
            return MAPS[kind](*counts)
    raise SettingError(f"unknown features {name!r}; use {NAMES}, or a JAX function")


def _completed(features: FeatureMap, logs: Logs) -> FeatureMap:
    """The map, with what it leaves open taken from the logs."""
    match features:
        case Function():
            return features.probed(probes(logs))
        case Boxed(low=None):
            low, high = bounds(logs)
            return replace(features, low=low, high=high)
        case Boxed(low=low) if len(low) != logs.obs_dim:
            raise SettingError(
                f"the features have bounds for {len(low)} columns, but the logs have {logs.obs_dim}"
            )
        case OneHot(levels=None):
            require_levels(logs, range(logs.obs_dim))
            return replace(features, levels=logs.census.levels, labelled=logs.categories)
        case OneHot(levels=levels) | Network(levels=levels) if len(levels) != logs.obs_dim:
            raise SettingError(f"the features take {len(levels)} columns, not {logs.obs_dim}")
        case OneHot(rest=rest):
            return replace(features, rest=rest and _completed(rest, logs))
    return features


def probes(logs: Logs) -> np.ndarray:
    """States to try a user's function on. Each column is shuffled, so they are no logged rows."""
    sample = np.quantile(logs.census.sample, np.linspace(0, 1, _PROBES), 0, method="nearest")
    return np.random.default_rng(0).permuted(sample, axis=0)


def require_levels(logs: Logs, columns: Iterable[int]) -> None:
    """Refuse a column of categories that has too many."""
    for j in (j for j in columns if logs.census.levels[j] is None):
        raise SettingError(
            f"obs column {logs.column(j)} has over {MAX_LEVELS:,} values, too many for one-hot; "
            f"give your own feature function, or name a map that takes them as numbers"
        )


def bounds(logs: Logs) -> tuple[list[float], list[float]]:
    """Each column's range, but no more than twice its central 98% range beyond that range.

    The limit keeps one glitch, such as a sensor's 9999, from squeezing every real state into
    a single cell of a grid.
    """
    found = logs.census
    bottom = np.quantile(found.sample, 0.01, axis=0, method="lower")
    top = np.quantile(found.sample, 0.99, axis=0, method="higher")
    reach = np.where((top > bottom) & (logs.rows >= 100), 2 * (top - bottom), np.inf)
    return np.fmax(found.low, bottom - reach).tolist(), np.fmin(found.high, top + reach).tolist()


def _by_column(asked: Boxed | None, logs: Logs, default: bool) -> FeatureMap:
    """A boxed map on the numeric columns, with one-hot features for the categorical ones."""
    found, (low, high) = logs.census, bounds(logs)
    unordered = logs.categories if default else tuple(logs.labels)
    categorical = set(unordered) | (_few_valued(found.levels, logs.rows) if default else set())
    require_levels(logs, unordered)
    high = [low[j] if j in categorical else top for j, top in enumerate(high)]
    n = int(np.less(low, high).sum())
    if asked is None:
        asked = RBF(_GRID.get(n, 2))
        if default and n not in _GRID:
            asked = Polynomial(2 if n <= 50 else 1, interactions=n <= 12)
    octiles = np.quantile(found.sample, np.arange(1, 8) / 8, 0).T
    knots = [_knots(*x) for x in zip(octiles, low, high, strict=True)]
    rest = replace(asked, low=low, high=high, knots=knots if default and any(knots) else None)
    if not categorical:
        return rest
    levels = [v if j in categorical else None for j, v in enumerate(found.levels)]
    mixed = OneHot(levels, unordered, rest if n else None)
    return replace(mixed, crossed=mixed.size(logs.obs_dim) <= _CROSSED or n + len(categorical) == 1)


def _few_valued(levels: list[np.ndarray | None], rows: int) -> set[int]:
    """The numeric columns that look like categories: a few values, each seen many times."""
    varying = {j: values for j, values in enumerate(levels) if values is None or values[1:].size}

    def categorical(values: np.ndarray) -> bool:
        lone_index = len(varying) == 1 and (values == values.round()).all()
        return len(values) <= min(64 if lone_index else FEW_VALUES, rows / 10)

    return {j for j, values in varying.items() if values is not None and categorical(values)}


def _knots(octiles: np.ndarray, low: float, high: float) -> list[float] | None:
    """Quantiles to stretch a column by, if its middle half fills under a twentieth of its range."""
    inner = np.unique(octiles[(low < octiles) & (octiles < high)])
    crowded = octiles[5] - octiles[1] < (high - low) / 20
    return [low, *inner.tolist(), high] if crowded and len(inner) else None
