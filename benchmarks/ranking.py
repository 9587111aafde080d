"""Whether `evaluate` ranks methods as their true error does, beside the squared TD error.

python -m benchmarks.ranking [--seeds N]
"""

import argparse
import itertools
from collections import Counter

import numpy as np

import gtdella_jax as gj
from benchmarks.families import SCENARIOS, Scenario

NAMES = ("mountain car", "sparse", "graded", "machines", "unrelated", "alike")


def judged(scenario: Scenario, n: int, seed: int) -> Counter[str]:
    """Counts over the pairs of methods whose true errors differ by a fifth or more."""
    rng, tasks = np.random.default_rng(seed), np.arange(25)
    family = scenario.make(rng, len(tasks))
    rows = family.draw(rng, tasks, n, scenario.walk)
    found = gj.evaluate(family.logs(tasks, rows), "identity")
    gaps = family.probes @ (found.theta - family.theta[:, None]).mT
    truth = np.sqrt((gaps**2).mean((0, 1)))
    psi = rows["obs"] - family.gamma * ~rows["terminated"][..., None] * rows["next_obs"]
    td_errors = ((rows["reward"][..., None] - psi @ found.theta.mT)[:, -n // 4 :] ** 2).mean((0, 1))

    counts = Counter[str]()
    for i, j in itertools.permutations(range(3), 2):
        if 1.2 * truth[i] <= truth[j]:
            counts["pairs"] += 1
            counts["evaluate"] += found.scores[i].excess < found.scores[j].excess
            counts["TD error"] += int(td_errors[i] < td_errors[j])
    for score, error in zip(found.scores[1:], truth[1:], strict=True):
        if score.verdict != "unclear":
            counts["verdicts"] += 1
            counts["right"] += int((score.verdict == "better") == (truth[0] < error))
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)
    print("| Rows a task | Pairs | Ranked right by `evaluate` | By the TD error | Verdicts right |")
    for n in (200, 800, 3200):
        c = sum((judged(SCENARIOS[name], n, seed) for name in NAMES for seed in seeds), Counter())
        shares = " | ".join(f"{c[score] / c['pairs']:.0%}" for score in ("evaluate", "TD error"))
        print(f"| {n:,} | {c['pairs']} | {shares} | {c['right']} of {c['verdicts']} |", flush=True)


if __name__ == "__main__":
    main()
