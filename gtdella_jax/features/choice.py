"""From what a user asks for to a map that fits the logs."""

import re

from gtdella_jax.errors import SettingError
from gtdella_jax.features.maps import RBF, FeatureMap, Identity, Linear
from gtdella_jax.logs import Logs

MAPS: dict[str, type[FeatureMap]] = {"identity": Identity, "linear": Linear, "rbf": RBF}
MAX_FEATURES = 2048
# Bumps per axis, by the number of varying columns.
_GRID = {0: 1, 1: 10, 2: 6, 3: 4, 4: 3}


def choose(features: FeatureMap | str | None, logs: Logs) -> FeatureMap:
    """Resolve a map, a name ("identity", "linear", "rbf", "rbf:6", "rbf:3x2") or None.

    The default is an RBF grid for up to four varying columns, and linear beyond that.
    """
    if isinstance(features, str):
        features = features.strip().lower()
    if features is None or features == "rbf":
        box = Linear().fitted(logs)
        gridded = features == "rbf" or len(box.varying) in _GRID
        grid = RBF(_GRID.get(len(box.varying), 2), low=box.low, high=box.high)
        features = grid if gridded else box
    chosen = (features if isinstance(features, FeatureMap) else parse(features)).fitted(logs)
    if (size := chosen.size(logs.obs_dim)) > MAX_FEATURES:
        raise SettingError(
            f"{chosen} makes {size:,} features, past the limit of {MAX_FEATURES:,}; "
            f"use a coarser grid, fewer columns, or 'linear'"
        )
    return chosen


def parse(name: str) -> FeatureMap:
    """The map with this name, still without bounds."""
    if isinstance(name, str) and name in MAPS:
        return MAPS[name]()
    if match := re.fullmatch(r"rbf:(\d+(?:x\d+)*)", str(name)):
        counts = [int(count) for count in match[1].split("x")]
        return RBF(counts if len(counts) > 1 else counts[0])
    raise SettingError(
        f"unknown features {name!r}; use 'identity', 'linear', 'rbf', 'rbf:6', 'rbf:3x2' "
        f"or a map from gtdella_jax.features"
    )
