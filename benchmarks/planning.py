"""What descriptors and suggestions save, and how often `update` names a steady task.

python -m benchmarks.planning [cars] [poles] [suggest] [alarms] [--seeds N]
"""

import argparse
import warnings

import jax
import numpy as np

import gtdella_jax as gj
from benchmarks import families, transfer
from gtdella_jax.envs import cart_pole


def table(*columns: np.ndarray) -> dict[int, dict[int, float]]:
    return {task: dict(enumerate(row)) for task, row in enumerate(zip(*columns, strict=True))}


def cars(seed: int) -> dict[str, float]:
    """Errors on new mountain cars, over that of 100 rows with no descriptors."""
    rng = np.random.default_rng(seed)
    family, logs, new = families.SCENARIOS["mountain car"].set_up(rng)
    rows, plain = family.draw(rng, new, 100), gj.fit(logs, "identity")
    slopes, noise = table(family.slopes), table(*rng.normal(size=(3, len(family.slopes))))
    described, noisy = gj.describe(plain, slopes), gj.describe(plain, noise)
    paper = gj.fit(logs, "identity", method="paper", descriptors=slopes)

    def unseen(model: gj.Model) -> float:
        found = np.array([gj.predict(model, task, family.probes[task]) for task in new])
        gaps = found - np.matvec(family.probes[new], family.theta[new])
        return float(np.sqrt((gaps**2).mean(1)).mean())

    found = {
        "no rows": unseen(described),
        "100 rows": transfer.adapted_error(described, family, new, rows),
        "no rows, the paper's method": unseen(paper),
        "100 rows, with noise for descriptors": transfer.adapted_error(noisy, family, new, rows),
    }
    return {
        x: error / transfer.adapted_error(plain, family, new, rows) for x, error in found.items()
    }


def poles(seed: int) -> dict[str, float]:
    """Errors on 15 new cart-poles with no rows, over that of the library's mean."""
    family, keys = cart_pole.FAMILY, jax.random.split(jax.random.key(seed), (3, 45))
    physics = jax.vmap(family.task)(keys[0])
    rows = jax.device_get(jax.vmap(lambda *task: family.sample(*task, 2000))(keys[1], physics))
    old = {
        x: np.concatenate(getattr(rows, x)[:30])
        for x in ("obs", "reward", "next_obs", "terminated")
    }
    plain = gj.fit(gj.from_arrays(task=np.repeat(range(30), 2000), gamma=family.gamma, **old))

    def true_value(pole: jax.Array, state: jax.Array, key: jax.Array) -> jax.Array:
        def advance(states: jax.Array, keys: jax.Array) -> tuple:
            after, _, ended = jax.vmap(family.step, (None, 0, 0))(pole, states, keys)
            return after, ended

        ended = jax.lax.scan(
            advance, state + np.zeros((300, 1)), jax.random.split(key, (100, 300))
        )[1]
        return family.gamma ** np.arange(100) @ (ended.cumsum(0) - ended == 0).mean(1)

    states = rows.obs[30:, ::50]
    truth = jax.jit(jax.vmap(jax.vmap(true_value, (None, 0, None))))(
        physics[30:], states, keys[2, 30:]
    )

    def error(model: gj.Model) -> float:
        found = [gj.predict(model, 30 + t, x, allow_new=True) for t, x in enumerate(states)]
        return float(np.sqrt(np.mean((np.array(found) - truth) ** 2)))

    noise = np.random.default_rng(seed).normal(size=(3, 45))
    tables = {"mass and length": table(*np.array(physics).T), "noise": table(*noise)}
    return {name: error(gj.describe(plain, x)) / error(plain) for name, x in tables.items()}


def suggest(seed: int) -> dict[str, float]:
    """The error on all of 120 tasks after some are logged well, over that in a shuffled order."""
    rng = np.random.default_rng(seed)
    kinds, centres = (
        np.r_[np.arange(96) % 2, 2 + np.arange(24) % 6],
        rng.normal(size=(8, families.D)),
    )
    tried = {
        "8 kinds": families.with_weights(
            rng, centres[kinds] + rng.normal(0, 0.1, (120, families.D))
        ),
        **{x: families.SCENARIOS[x].make(rng, 120) for x in ("sparse", "graded", "machines")},
    }
    return {f"{name}, {k}": x for name in tried for k, x in _suggested(rng, tried[name]).items()}


def _suggested(rng: np.random.Generator, family: families.Family) -> dict[str, float]:
    every, first = np.arange(120), np.arange(6)
    brief, ample = (family.draw(rng, every, n, walk=False) for n in (20, 1000))

    def logs(tasks: np.ndarray) -> gj.Logs:
        return family.logs(tasks, {name: column[tasks] for name, column in ample.items()})

    def fitted(tasks: list[int]) -> gj.Model:
        model = gj.fit(logs(np.r_[first, tasks].astype(int)), "identity")
        return gj.adapt(model, family.logs(every, brief))

    def error(tasks: list[int]) -> float:
        gaps = np.matvec(family.probes, gj.parameters(fitted(tasks), every).theta - family.theta)
        return float(np.sqrt(np.mean(gaps**2)))

    chosen, shuffled = list[int](), rng.permutation(every[6:])
    while len(chosen) < 30:
        left = np.setdiff1d(every[6:], chosen).tolist()
        chosen += [int(x.task) for x in gj.suggest(fitted(chosen), left, 2)]
    return {
        f"{n} suggested over {3 * n // 2} shuffled": error(chosen[:n])
        / error(shuffled[: 3 * n // 2])
        for n in (10, 20, 30)
    }


def alarms(seed: int) -> dict[str, float]:
    """The share of tasks named after 200 more rows: as they are, and with rewards doubled."""
    found = {}
    for name in ("graded", "machines"):
        rng, scenario = np.random.default_rng(seed), families.SCENARIOS[name]
        family, tasks = scenario.make(rng, 200), np.arange(200)
        model = gj.fit(family.logs(tasks, family.draw(rng, tasks, 300, True)), "identity")
        for state, factor in (("steady", 1), ("doubled", 2)):
            rows = family.draw(rng, tasks, 200, True)
            updated = gj.adapt(
                model, family.logs(tasks, rows | {"reward": factor * rows["reward"]})
            )
            found[f"{name}, {state}"] = np.mean([line.changed for line in gj.summary(updated)])
    return found


def main() -> None:
    cases = {case.__name__: case for case in (cars, poles, suggest, alarms)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(cases))
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    warnings.simplefilter("ignore", gj.Notice)
    for name in args.cases:
        found = [cases[name](seed) for seed in range(args.seeds)]
        print(cases[name].__doc__)
        for key in found[0]:
            each = [one[key] for one in found]
            print(
                f"| {key} | {np.mean(each):.3f} | {min(each):.3f} to {max(each):.3f} |", flush=True
            )


if __name__ == "__main__":
    main()
