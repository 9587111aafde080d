"""How often 90% intervals on new tasks hold the true value.

python -m benchmarks.coverage [--seeds N] [SCENARIO ...]
"""

import argparse
import dataclasses

import numpy as np

import gtdella_jax as gj
from benchmarks.families import SCENARIOS, Scenario

ROWS = (25, 100, 400, 1600)


def coverage(scenario: Scenario, seed: int, budgets: tuple[int, ...] = ROWS) -> np.ndarray:
    """[budget, 2]: the shares covered of single values, and of tasks' average values."""
    rng = np.random.default_rng(seed)
    family, logs, new = scenario.set_up(rng)
    model = gj.fit(logs, "identity")
    covered = np.zeros((len(budgets), len(new), 2))
    for i, n in enumerate(budgets):
        rows = family.draw(rng, new, n, scenario.walk)
        adapted = gj.adapt(model, family.logs(new, rows))
        for j, task in enumerate(new):
            states, theta = family.probes[task], family.theta[task]
            cases = [
                (gj.interval(adapted, task, states), family.values[task]),
                (gj.average_value(adapted, task), rows["obs"][j].mean(0) @ theta),
            ]
            covered[i, j] = [np.mean((x.low <= truth) & (truth <= x.high)) for x, truth in cases]
    return covered.mean(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--seeds", type=int, default=8)
    args = parser.parse_args()
    print(f"Percent covered at {ROWS} rows\n| Family | Rows | Values | Average value |")
    for name in args.scenarios:
        for walk in (False,) if name == "mountain car" else (False, True):
            scenario = dataclasses.replace(SCENARIOS[name], walk=walk)
            shares = np.mean([coverage(scenario, seed) for seed in range(args.seeds)], 0)
            cells = " | ".join(" / ".join(f"{100 * x:.0f}" for x in kind) for kind in shares.T)
            print(f"| {name} | {'trajectory' if walk else 'i.i.d.'} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
