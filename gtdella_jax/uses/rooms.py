"""Example logs: the hourly heating cost of simulated rooms."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import numpy as np

from gtdella_jax.errors import SettingError, require_whole

COLUMNS = ("room", "time", "inside", "outside", "cost")
WITH_ACTIONS = (*COLUMNS[:-1], "heat", "score")
_MOST_ROWS = 5 * 10**7
_START = datetime(2026, 1, 5)


def simulate(
    rooms: int = 30, hours: int = 168, first_hour: int = 0, seed: int = 0, actions: bool = False
) -> Iterator[tuple]:
    """Rows in order of time. A room is the same, and its history goes on, for any `first_hour`.

    Args:
        rooms: The number of tasks.
        hours: The rows for each.
        first_hour: Where in their history to start.
        seed: Another gives other rooms.
        actions: Let the thermostats waver, and log their heat and a score for cost and comfort.
    """
    require_whole("rooms", rooms)
    require_whole("hours", hours, 2)
    require_whole("first_hour", first_hour, 0)
    require_whole("seed", seed, 0)
    if rooms * (end := first_hour + hours) > _MOST_ROWS:
        raise SettingError(f"rooms × hours is past the limit of {_MOST_ROWS:,}")
    traits, shocks, wavers = [], [], []
    for room in range(rooms):
        rng = np.random.default_rng([seed, room])
        traits.append(rng.uniform((0.04, 19, 0), (0.14, 22, 8)))
        shocks.append(rng.normal(size=(end, 3)))
        wavers.append(np.random.default_rng([seed, room, 1]).normal(size=end) * actions)
    (leak, wanted, climate), waver = np.transpose(traits), np.transpose(wavers)
    inside, outside = wanted - 2, climate
    for hour, (weather, draught, use) in enumerate(np.transpose(shocks, (1, 2, 0))):
        heat = np.maximum(0.4 * (wanted - inside) + waver[hour], 0)
        if hour >= first_hour:
            time = f"{_START + timedelta(hours=hour):%Y-%m-%d %H:%M}"
            cost = 0.3 * heat * np.exp(0.3 * use)
            results = [heat, -cost - 0.1 * (inside - 20) ** 2] if actions else [cost]
            for room, row in enumerate(np.round([inside, outside, *results], 2).T.tolist()):
                yield f"room-{room + 1:02}", time, *row
        inside = inside + leak * (outside - inside) + heat + 0.5 * draught
        outside = climate + 0.85 * (outside - climate) + 2 * weather
