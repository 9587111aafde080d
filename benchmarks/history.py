"""What history gains: on a real log beside a forecaster, and on a simulated fleet that wears out.

    python -m benchmarks.history FILE --task home --obs hour,load --reward cost --time step \\
        --gamma 0.9 --periods 24,168
    python -m benchmarks.history

The time column must count steps. Without `--obs`, both methods get the reward alone. Only the
forecaster is told the periods, in rows. Needs scikit-learn.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

import gtdella_jax as gj
from benchmarks.logs import KNOWN_ROWS, Log

MOMENTS, UPDATES, CAP = (0.58, 0.68), 30, 125


def trees() -> HistGradientBoostingRegressor:
    return HistGradientBoostingRegressor(
        max_iter=200, min_samples_leaf=50, early_stopping=False, random_state=0
    )


def forecasts(log: Log, trained: pd.Series, periods: list[int]) -> Iterator[np.ndarray]:
    """Boosting on lags and moving averages, in the rewards' units and in each task's own."""
    rewards = log.table.groupby(log.task)[log.reward]

    def of(function: Callable) -> np.ndarray:
        return rewards.transform(function).to_numpy()

    past = [of(lambda x, k=k: x.shift(k)) for k in (0, 1, 2, 3, 6, *periods)]
    past += [of(lambda x, k=k: x.ewm(span=k).mean()) for k in (4, 16, 64, 256)]
    past += [
        of(lambda x, k=k, p=p: x.rolling(k).mean().shift(p - k + 1))
        for p in periods
        for k in (4, 12)
    ]
    place = rewards.cumcount().to_numpy()
    others = log.table[log.obs].to_numpy().T if log.obs else [place % p for p in periods]
    own = of(lambda x: x.abs().ewm(span=periods[0]).mean())
    known = log.rows(trained).returns.dropna()
    for unit in (np.ones(len(own)), own + 0.2 * np.median(own)):
        x = np.column_stack([*(past / unit), *others])
        yield trees().fit(x[known.index], known / unit[known.index]).predict(x) * unit


def on_a_log(log: Log, periods: list[int], seed: int) -> dict[str, float]:
    """Fit at a moment, then update again and again and ask for each task's value now."""
    tasks, returns = log.table.groupby(log.task), log.returns
    size = tasks[log.time].transform("size")
    since = tasks.cumcount() - (MOMENTS[seed] * size).astype(int)
    trained, stride = (since < 0) & (since >= -KNOWN_ROWS), int(np.clip(size.median() / 130, 1, 29))
    asked = (since >= 0) & (since < UPDATES * stride) & (since % stride == stride - 1)
    guesses = dict(zip(("plain", "relative"), forecasts(log, trained, periods), strict=True))
    for name, history in (("without", False), ("with", True)):
        model, answers = gj.fit(log.rows(trained).logs, history=history, seed=seed), {}
        for i in range(UPDATES):
            new = log.rows(since // stride == i)
            model = gj.update(model, new.logs)
            rows = new.table.groupby(log.task).tail(1)[log.task]
            answers.update(zip(rows.index, gj.latest(model, rows), strict=True))
        table = pd.DataFrame(answers.values(), index=list(answers)).reindex(returns.index)
        guesses[name] = table.value
    scored = asked & (returns.where(asked).groupby(log.table[log.task]).transform("std") > 1e-9)
    squares = pd.DataFrame(guesses).sub(returns, axis=0)[scored] ** 2
    errors = np.log(squares.groupby(log.table[log.task]).mean()) / 2
    rival = errors[errors[["plain", "relative"]].mean().idxmin()]
    inside = returns.between(table.return_low, table.return_high)[scored & returns.notna()]
    return {
        "without": np.exp((errors["without"] - rival).mean()),
        "with": np.exp((errors["with"] - rival).mean()),
        "worst task": np.exp((errors["with"] - rival).max()),
        "worst over without": np.exp((errors["with"] - errors["without"]).max()),
        "covered": inside.mean(),
    }


def seconds(log: Log, seed: int) -> dict[str, float]:
    """How long a fit to each task's latest rows takes, once it has been compiled."""
    logs, found = log.rows(log.table[log.task].notna(), KNOWN_ROWS).logs, {}
    for name, history in (("without", False), ("with", True)):
        for _ in range(1 if seed else 2):
            started = time.perf_counter()
            gj.fit(logs, history=history, seed=seed)
        found[name] = time.perf_counter() - started
    return found


def fleet(rng: np.random.Generator, machines: int, sensors: int = 14) -> pd.DataFrame:
    """Machines that start with unknown wear, wear ever faster, and fail when it reaches 1."""
    tables = []
    for machine in range(machines):
        life = int(np.clip(rng.lognormal(np.log(200), 0.2), 128, 360))
        cycle, start, bend = np.arange(1, life + 1), rng.uniform(0, 0.4), rng.uniform(3.2, 4.6)
        wear = start + (1 - start) * np.expm1(bend * cycle / life) / np.expm1(bend)
        readings = wear[:, None] + rng.normal(0, 0.12, (life, sensors))
        table = pd.DataFrame(readings).add_prefix("sensor_")
        tables.append(table.assign(task=machine, cycle=cycle, left=life + 1 - cycle))
    return pd.concat(tables, ignore_index=True)


def on_a_fleet(seed: int) -> dict[str, float]:
    """RMS errors in the remaining life of new machines, with lives capped as is usual."""
    rng = np.random.default_rng(seed)
    failed, running = fleet(rng, 100), fleet(rng, 300)
    running = running[running.left >= rng.integers(7, 145, 300)[running.task]]
    running = running[running.groupby("task").cycle.transform("max") > 30]
    last, obs = ~running.task.duplicated(keep="last"), list(failed.filter(regex="sensor|cycle"))
    logs = gj.read_logs(failed, time="cycle", obs=obs, reward=1.0, terminated=":last:", gamma=1)

    def error(values: np.ndarray) -> float:
        return np.sqrt(np.mean((np.minimum(values, CAP) - running.left.clip(upper=CAP))[last] ** 2))

    def rolled(table: pd.DataFrame) -> np.ndarray:
        own = table.groupby("task")[obs]
        return np.hstack([table[obs], *(own.ewm(span=k).mean() for k in (5, 15, 60, 1000))])

    boosted = trees().fit(rolled(failed), failed.left.clip(upper=CAP))
    found = {"boosting": error(boosted.predict(rolled(running)))}
    for name, history in (("without", False), ("with", True)):
        model = gj.fit(logs, history=history, seed=seed)
        value, low, high = gj.interval(model, running.task, running, of="return", allow_new=True)
        found |= {name: error(value), "covered": running.left.between(low, high)[last].mean()}
    return found | {"lowest bound": low.min(), "width": np.median((high - low)[last])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?")
    for name in ("task", "time", "obs", "reward", "periods"):
        parser.add_argument(f"--{name}", default="")
    parser.add_argument("--gamma", type=float)
    parser.add_argument("--seconds", action="store_true", help="time the fits, over 4 seeds")
    args, seeds = parser.parse_args(), range(len(MOMENTS))
    warnings.simplefilter("ignore")
    if args.file:
        obs = args.obs.split(",") if args.obs else []
        table = pd.read_csv(args.file).dropna(subset=[*obs, args.reward])
        table = table.sort_values([args.task, args.time], ignore_index=True)
        log = Log(table, args.task, args.time, obs, args.reward, args.gamma)
        periods = list(map(int, args.periods.split(",")))
        lines = (
            [seconds(log, seed) for seed in range(4)]
            if args.seconds
            else [on_a_log(log, periods, seed) for seed in seeds]
        )
    else:
        lines = [on_a_fleet(seed) for seed in seeds]
    print(pd.DataFrame(lines).mean().round(2).to_frame().T.to_string(index=False))


if __name__ == "__main__":
    main()
