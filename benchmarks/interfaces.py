"""Every call and command, cold and warm, on small and large logs.

    python -m benchmarks.interfaces [calls] [commands]

Times are multiples of that of `python -c "import jax.numpy, pandas"` in the same run.
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import gtdella_jax as gj
from benchmarks.timing import alone, machine, timed
from gtdella_jax.uses import rooms

SIZES = {"small": (30, 168), "large": (1000, 1000)}
COLUMNS = {"task": "room", "obs": "inside,outside", "reward": "cost", "gamma": 0.9}
FLAGS = " ".join(f"--{name} {x}" for name, x in COLUMNS.items())
POLICY = FLAGS.replace("cost", "gain")
COMMANDS = [
    "--help",
    "simulate -o {new}.csv --rooms {rooms} --hours {hours}",
    f"fit logs.csv {FLAGS} -o model.npz",
    "predict model.npz logs.csv -o values.csv",
    "update model.npz more.csv -o {new}.npz",
    "describe model.npz sizes.csv",
    "suggest model.npz",
    "report model.npz",
    "join model.npz model.npz -o {new}.npz",
    "forget model.npz {room}",
    "evaluate logs.csv --like model.npz",
    "backtest logs.csv --like model.npz --moments 1",
    f"fit-policy logs.csv {POLICY} -o policy.npz --holdout 0 --rounds 3",
    "update-policy policy.npz more.csv --holdout 0 --rounds 3 --replace",
    "act policy.npz logs.csv -o actions.csv",
]


def write_logs(folder: Path, count: int, hours: int) -> None:
    """Rooms, and their next day. The actions are noise, which is enough for timing."""
    table = pd.DataFrame(rooms.simulate(count, hours + 24, seed=1), columns=rooms.COLUMNS)
    table = table.assign(
        gain=-table.cost, action=np.random.default_rng(0).integers(2, size=len(table))
    )
    table[: count * hours].to_csv(folder / "logs.csv", index=False)
    table[count * hours :].to_csv(folder / "more.csv", index=False)
    table.groupby("room").outside.mean().rename("climate").to_csv(folder / "sizes.csv")


def python(folder: str, *words: str) -> int:
    """A new process, whose compilations are kept in the folder."""
    plain = {name: x for name, x in os.environ.items() if not name.startswith(("JAX_", "XLA_"))}
    command, env = [sys.executable, *words], plain | {"XDG_CACHE_HOME": folder}
    return subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True).returncode


def commands(folder: str, count: int, hours: int) -> dict[str, tuple[float, float]]:
    """In this order, each with the cache that those before it left."""
    found = {}
    for i, text in enumerate(COMMANDS):
        lines = (
            text.format(new=f"new{i}-{n}", rooms=count, hours=hours, room=f"room-0{n}")
            for n in (1, 2)
        )
        runs = (functools.partial(python, folder, "-m", "gtdella_jax", *x.split()) for x in lines)
        first, later = (timed(run, 0).seconds for run in runs)
        found[f"gtdella {text.split()[0]}"] = first, later
    return found


def calls(folder: str, count: int, hours: int) -> dict[str, tuple[float, float]]:
    """In this order in one new process, with no cache."""
    warnings.simplefilter("ignore")
    found, path, table = {}, Path(folder, "called.npz"), pd.read_csv(Path(folder, "logs.csv"))

    def clocked(call: Callable, *args: object, **settings: object) -> object:
        first, later = (timed(lambda: [call(*args, **settings)], 0) for _ in range(2))
        found[call.__name__] = first.seconds, later.seconds
        return later.result[0]

    obs = table[["inside", "outside"]].to_numpy()
    clocked(gj.from_arrays, task=table.room, obs=obs, reward=table.cost, gamma=0.9)
    logs = clocked(gj.read_logs, Path(folder, "logs.csv"), **COLUMNS)
    model = clocked(gj.fit, logs)
    more = gj.read_logs(Path(folder, "more.csv"), like=model)
    for call in (gj.update, gj.adapt):
        clocked(call, model, more)
    for call in (gj.predict, gj.interval):
        clocked(call, model, table.room, obs)
    for call in (gj.average_value, gj.forget):
        clocked(call, model, "room-01")
    for call in (gj.parameters, gj.summary, gj.suggest):
        clocked(call, model)
    clocked(gj.describe, model, pd.read_csv(Path(folder, "sizes.csv"), index_col=0))
    clocked(gj.save_model, model, path)
    clocked(gj.load_model, path)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", default=["commands", "calls"])
    parser.add_argument("--sizes", nargs="*", default=list(SIZES))
    args, table = parser.parse_args(), dict[str, list[float]]()
    for size in args.sizes:
        with tempfile.TemporaryDirectory() as folder:
            write_logs(Path(folder), *SIZES[size])
            unit = timed(
                functools.partial(python, folder, "-c", "import jax.numpy, pandas")
            ).seconds
            for kind in args.kinds:
                for name, times in alone(globals()[kind], folder, *SIZES[size]).items():
                    table.setdefault(name, []).extend(x / unit for x in times)
    print(f"{alone(machine)}. The import took {unit:.2f} s.")
    print("| |", *(f"{size.title()}, {x} |" for size in args.sizes for x in ("first", "later")))
    for name, multiples in table.items():
        print(f"| `{name}` |", *(f"{float(f'{x:.2g}'):g} |" for x in multiples))


if __name__ == "__main__":
    main()
