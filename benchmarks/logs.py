"""The default beside gradient boosting on a real log, scored on the returns that followed.

    python -m benchmarks.logs FILE --task home --obs hour,load --reward cost --time step --gamma 0.9

The time column must count steps. At each of three moments, a different third of the tasks is held
back as new, and the others' latest rows train both methods. Needs scikit-learn.
"""

import argparse
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

import gtdella_jax as gj

MOMENTS, NEW_ROWS, KNOWN_ROWS, AHEAD = (0.45, 0.6, 0.75), (24, 100, 400), 2000, 300
EXAMPLES = 100_000


class Log(NamedTuple):
    """A table in order of task and time, and the names of its columns."""

    table: pd.DataFrame
    task: str
    time: str
    obs: list[str]
    reward: str
    gamma: float

    def rows(self, kept: pd.Series, last: int | None = None) -> "Log":
        table = self.table[kept]
        return self._replace(table=table.groupby(self.task).tail(last) if last else table)

    @property
    def logs(self) -> gj.Logs:
        return gj.read_logs(self.table, **{x: getattr(self, x) for x in self._fields[1:]})

    @property
    def returns(self) -> pd.Series:
        """Cut where 2% of the weight is left, and scaled up to match; NaN before a gap."""
        tasks, steps = self.table.groupby(self.task), int(np.log(0.02) / np.log(self.gamma)) + 1
        total = sum(self.gamma**k * tasks[self.reward].shift(-k) for k in range(steps))
        whole = tasks[self.time].shift(1 - steps) - self.table[self.time] == steps - 1
        return total.where(whole) / (1 - self.gamma**steps)

    def profile(self, rows: int) -> np.ndarray:
        """At each row, what the last `rows` say of the task: the rewards' size, then statistics."""
        tasks = self.table.groupby(self.task, sort=False)
        rewards, sizes = tasks[self.reward], self.table[self.reward].abs()
        means = sizes.groupby(self.table[self.task], sort=False).rolling(rows, 1).mean()
        parts = (
            means + 0.05 * sizes.mean(),
            rewards.rolling(rows, 1).mean(),
            rewards.rolling(rows, 1).std(ddof=0),
            rewards.rolling(min(rows, 24), 1).mean(),
            tasks[self.obs].rolling(rows, 1).mean(),
        )
        return np.column_stack(parts)


def boosted(old: Log, rows: int, relative: bool) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Trees from a task's profile and a later state to the return, optionally in its own units."""

    def inputs(profile: np.ndarray, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        unit, usual = profile[:, :1] ** relative, profile[:, 4:]
        change = obs / (np.abs(usual) + 1e-9) if relative else obs - usual
        return np.hstack([obs, change, profile[:, 1:4] / unit, profile[:, :1], usual]), unit[:, 0]

    rng, tasks = np.random.default_rng(0), old.table.groupby(old.task)
    left, returns = tasks.cumcount(ascending=False).to_numpy(), old.returns.to_numpy()
    seen = np.flatnonzero(
        tasks.cumcount() >= np.minimum(rows, tasks[old.time].transform("size") / 4)
    )
    now = rng.choice(seen, EXAMPLES)
    later = now + np.ceil(rng.random(EXAMPLES) * np.minimum(left[now], AHEAD)).astype(int)
    now, later = (x[np.isfinite(returns[later])] for x in (now, later))
    x, unit = inputs(old.profile(rows)[now], old.table[old.obs].to_numpy()[later])
    trees = HistGradientBoostingRegressor(
        max_iter=150, min_samples_leaf=50, early_stopping=False, random_state=0
    ).fit(x, returns[later] / unit)

    def predict(profile: np.ndarray, obs: np.ndarray) -> np.ndarray:
        x, unit = inputs(np.tile(profile, (len(obs), 1)), obs)
        return trees.predict(x) * unit

    return predict


def backtest(log: Log, seed: int) -> Iterator[dict]:
    """Each task's errors at each moment, for each number of its rows."""
    tasks = log.table.groupby(log.task)
    place, size = tasks.cumcount(), tasks[log.time].transform("size")
    thirds = np.random.default_rng(seed).permutation(tasks.ngroups)[tasks.ngroup()] % len(MOMENTS)
    for third, moment in enumerate(MOMENTS):
        since, new = place - (moment * size).astype(int), thirds == third
        soon = (since >= 0) & (since < np.minimum(AHEAD, size / 5))
        future = log.table.assign(_return=log.returns)[soon].dropna().groupby(log.task)
        old = log.rows((since < 0) & ~new, KNOWN_ROWS)
        library = gj.fit(old.logs, seed=seed)
        for rows in (*NEW_ROWS, KNOWN_ROWS):
            given = old if rows == KNOWN_ROWS else log.rows((since < 0) & new, rows)
            model = library if given is old else gj.adapt(library, given.logs)
            rivals, profiles = [boosted(old, rows, x) for x in (False, True)], given.profile(rows)
            for name, places in given.table.groupby(log.task).indices.items():
                if name not in future.groups or future.get_group(name)._return.nunique() < 20:
                    continue
                own, profile = future.get_group(name), profiles[places[-1]]
                obs, returns = own[log.obs].to_numpy(), own._return.to_numpy()
                value, low, high = gj.interval(model, name, obs, of="return")
                guesses = [value, profile[1] / (1 - log.gamma), *(x(profile, obs) for x in rivals)]
                errors = [np.sqrt(np.mean((guess - returns) ** 2)) for guess in guesses]
                yield dict(zip(("ours", "constant", "plain", "relative"), errors, strict=True)) | {
                    "rows": rows,
                    "covered": np.mean((low <= returns) & (returns <= high)),
                }


def parsed(doc: str) -> tuple[Log, argparse.Namespace]:
    """The log that the command line names, and the other arguments."""
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    parser.add_argument("file")
    for name in ("task", "obs", "reward", "time"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--gamma", type=float, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    obs = args.obs.split(",")
    table = pd.read_csv(args.file, usecols={args.task, args.time, args.reward, *obs}).dropna()
    table = table.sort_values([args.task, args.time], ignore_index=True)
    return Log(table, args.task, args.time, obs, args.reward, args.gamma), args


def main() -> None:
    log, args = parsed(__doc__)
    found = pd.DataFrame(line for seed in range(args.seeds) for line in backtest(log, seed))
    logs = np.log(found[["ours", "constant", "plain", "relative"]]).groupby(found.rows).mean()
    ratios = logs.ours - logs[["plain", "relative"]].min(axis=1)
    print(
        f"| Over boosting, at {NEW_ROWS} rows and known | All | Over a constant | Worst | Covered |"
    )
    print(
        f"| {' / '.join(f'{x:.2f}' for x in np.exp(ratios))} | {np.exp(ratios.mean()):.2f} "
        f"| {np.exp((logs.ours - logs.constant).mean()):.2f} "
        f"| {(found.ours / found.constant).max():.1f} | {found.covered.mean():.0%} |"
    )


if __name__ == "__main__":
    main()
