"""How well policies are valued from the logs of another.

    python -m benchmarks.offline values [WORLD …] [--peer]    errors, coverage and time
    python -m benchmarks.offline gains [WORLD …]              `evaluate_policy`'s interval
    python -m benchmarks.offline planted LOG --task … --obs … --reward …

`--peer` adds d3rlpy's FQE, which must be installed. `planted` takes a real log, gives it random
actions with a known effect on its rewards, and asks for the gain of the best policy.
"""

import argparse
import time
import types
import warnings
from unittest import mock

import numpy as np

import gtdella_jax as gj
from benchmarks.decisions import WORLDS, World
from gtdella_jax.driver.logs import parts
from gtdella_jax.uses.control import evaluation

OLD, NEW, ROWS, FEW = 20, 10, 2000, 200
# A hundred updates of the peer's targets, which γ = 0.95 needs. Its default step size is too slow.
PEER_STEPS, PEER_STEP_SIZE = 10_000, 1e-3


def values(name: str, seed: int, peer: bool) -> None:
    world, rng = WORLDS[name], np.random.default_rng(seed)
    tasks = world.tasks(OLD + NEW, rng)
    columns = world.log(tasks, ROWS, rng)
    old, new = ({k: x[part] for k, x in columns.items()} for part in (np.s_[:OLD], np.s_[OLD:]))
    states = columns["obs"][:, rng.choice(ROWS, 100, replace=False)]
    truth = world.values(tasks, states, world.target, world.repeats, rng)

    def show(method: str, found: np.ndarray, true: np.ndarray) -> None:
        value, *ends = np.reshape(found, (len(true), -1, true.shape[1])).swapaxes(0, 1)
        errors = np.sqrt(((value - true) ** 2).mean(1))
        held = f", coverage {np.mean((ends[0] <= true) & (true <= ends[1])):.0%}" if ends else ""
        mean = np.sqrt((errors**2).mean())
        print(
            f"{name}, {method}: error {mean:.3g}, worst task {errors.max():.3g}{held}", flush=True
        )

    def ours(model: gj.Model, first: int = 0) -> np.ndarray:
        return np.array([gj.interval(model, t, states[t]) for t in range(first, OLD + NEW)])

    def policy(task: str, obs: np.ndarray) -> np.ndarray:
        return world.target(obs, rng)

    print(f"{name}: the true values' deviation is {truth.std():.3g}")
    began = time.perf_counter()
    found = ours(gj.fit(world.logs(columns, ROWS), policy=policy))
    seconds = time.perf_counter() - began
    show(f"all {OLD + NEW} tasks, in {seconds:.0f} s with compiling", found, truth)
    library = gj.fit(world.logs(old, ROWS), policy=policy)
    for rows in (FEW, ROWS):
        model = gj.adapt(library, world.logs(new, rows, OLD))
        show(f"new tasks with {rows} rows", ours(model, OLD), truth[OLD:])
    if peer:
        began = time.perf_counter()
        each = [fitted_q(world, columns, [t], states[t], PEER_STEPS) for t in range(OLD + NEW)]
        ratio = (time.perf_counter() - began) / seconds
        show(f"FQE for each task, in {ratio:.1f} times our time", np.array(each), truth)
        began = time.perf_counter()
        pooled = fitted_q(world, columns, range(OLD + NEW), np.concatenate(states), 3 * PEER_STEPS)
        ratio = (time.perf_counter() - began) / seconds
        show(f"one FQE for all, in {ratio:.1f} times our time", pooled, truth)


def fitted_q(world: World, columns: dict, tasks: object, states: np.ndarray, steps: int) -> object:
    """d3rlpy's, on these tasks' rows of a world with one continuous action."""
    import d3rlpy
    import structlog
    import torch

    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(40))
    rows = {name: np.concatenate(x[list(tasks)]) for name, x in columns.items()}
    centre, scale, size = rows["obs"].mean(0), rows["obs"].std(0), rows["reward"].std()

    def act(obs: np.ndarray) -> np.ndarray:
        return world.target(obs, np.random.default_rng(0))[:, None].astype(np.float32)

    def best(scaled: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(act(scaled.numpy() * scale + centre))

    data = d3rlpy.dataset.MDPDataset(
        np.float32((rows["obs"] - centre) / scale),
        np.float32(rows["action"][:, None]),
        np.float32(rows["reward"] / size),
        rows["terminated"],
        rows["truncated"],
        action_space=d3rlpy.ActionSpace.CONTINUOUS,
    )
    target = types.SimpleNamespace(impl=types.SimpleNamespace(predict_best_action=best))
    config = d3rlpy.ope.FQEConfig(gamma=world.gamma, learning_rate=PEER_STEP_SIZE)
    learner, quiet = d3rlpy.ope.FQE(target, config), d3rlpy.logging.NoopAdapterFactory()
    learner.fit(data, steps, steps, logger_adapter=quiet, show_progress=False)
    return size * learner.predict_value(np.float32((states - centre) / scale), act(states))


def gains(name: str, seeds: range) -> None:
    found = np.array([gain(WORLDS[name], np.random.default_rng(seed)) for seed in seeds])
    true, estimate, low, high = found.T
    print(
        f"{name}: true gain {true.mean():.3g}, estimate {estimate.mean():.3g} "
        f"± {np.mean(high - low) / 2:.3g}; of {len(seeds)} intervals, "
        f"{np.sum((low <= true) & (true <= high))} hold it and {np.sum(low > 0)} lie above zero",
        flush=True,
    )


def gain(world: World, rng: np.random.Generator) -> tuple:
    """The true gain of a policy learned on ten tasks, and its estimate with an interval."""
    tasks, learned = world.tasks(NEW, rng), []
    columns = world.log(tasks, ROWS, rng)

    def keeping(*args: object, **settings: object) -> gj.Model:
        learned.append(gj.control.fit_policy(*args, **settings))
        return learned[0]

    def policy(obs: np.ndarray, _: object) -> np.ndarray:
        return np.hstack([gj.control.act(learned[0], *x) for x in enumerate(np.split(obs, NEW))])

    with mock.patch.object(evaluation, "fit_policy", keeping):
        found = gj.control.evaluate_policy(world.logs(columns, ROWS)).overall
    held = columns["obs"][:, 3 * ROWS // 4 :: 2]
    true = world.values(tasks, held, policy, 1, rng) - world.values(
        tasks, held, world.logged, 8, rng
    )
    return true.mean(), found.learned - found.logged, found.low, found.high


def planted(path: str, seed: int, **reading: object) -> None:
    """The action ±1 adds a third of the task's rewards' deviation, signed by the first column."""
    rng, gamma = np.random.default_rng(seed), 0.9
    logs = gj.read_logs(path, gamma=gamma, **reading)
    tasks = parts.by_task(logs)
    middle = np.median(logs.census.sample[:, 0])

    def best(task: str, obs: np.ndarray) -> np.ndarray:
        return np.where(obs[:, 0] > middle, 1, -1)

    effects, columns = {name: rows.reward.std() / 3 for name, rows in tasks.items()}, []
    for name, rows in tasks.items():
        action = rng.choice([-1, 1], len(rows.obs))
        reward = rows.reward + effects[name] * action * best(name, rows.obs)
        columns.append((np.full(len(action), name), rows.obs, action, reward, rows.next_obs))
    names = "task", "obs", "action", "reward", "next_obs"
    flat = {name: np.concatenate(x) for name, *x in zip(names, *columns, strict=True)}
    ranked = gj.control.rank_policies(gj.from_arrays(gamma=gamma, **flat), {"best": best})
    [found] = [x for x in ranked.policies if x.name == "best"]
    true = np.array([effects[name] / (1 - gamma) for name in found.tasks])
    value, low, high = np.transpose(list(found.tasks.values()))
    off = np.abs(value / true - 1)
    print(
        f"{path}: true gain {true.mean():.4g}, estimate {np.round(found.leads['logged'], 3)}; a "
        f"task's is off by {np.median(off):.0%}, at worst {off.max():.0%}, and "
        f"{np.mean((low <= true) & (true <= high)):.0%} of their intervals hold it"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("values", "gains", "planted"))
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--peer", action="store_true")
    for role in (roles := ("task", "obs", "reward", "time")):
        parser.add_argument(f"--{role}")
    given = parser.parse_args()
    warnings.simplefilter("ignore", gj.Notice)
    gj.tune_xla()
    for name in given.names or list(WORLDS)[given.what == "gains" :]:
        if given.what == "values":
            values(name, given.seed, given.peer and name == "pendulum")
        elif given.what == "gains":
            gains(name, range(given.seed, given.seed + given.seeds))
        else:
            planted(name, given.seed, **{role: getattr(given, role) for role in roles})


if __name__ == "__main__":
    main()
