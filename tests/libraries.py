"""Has Stable-Baselines3 and d3rlpy write the small files in `written/`, which the tests then read.

Those are from Stable-Baselines3 2.9.2 and d3rlpy 2.8.1. To write them again:

python -m tests.libraries        (after pip install ".[libraries]")
"""

from pathlib import Path

import gymnasium
import numpy as np

WRITTEN = Path(__file__).parent / "written"


class Counter(gymnasium.Env):
    """The state counts the steps. Every other episode ends at 3, and the rest are cut at 4."""

    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    episodes = 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.count, self.episodes = 0, self.episodes + 1
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        ended = self.count == 3 and self.episodes % 2 == 1
        return np.float32([self.count]), float(self.count), ended, self.count == 4, {}


def replay_buffer(size, in_dict):
    """That of a DQN after 100 steps."""
    from stable_baselines3 import DQN

    env = Counter()
    if in_dict:
        space = gymnasium.spaces.Dict({"count": env.observation_space})
        env = gymnasium.wrappers.TransformObservation(env, lambda x: {"count": x}, space)
    policy = "MultiInputPolicy" if in_dict else "MlpPolicy"
    return DQN(policy, env, buffer_size=size, learning_starts=999, seed=0).learn(100).replay_buffer


def save_buffer(buffer, path):
    """Every attribute that is an array or a number. The library's own file is a pickle."""
    flat = dict(vars(buffer))
    for name, parts in vars(buffer).items():
        flat |= {f"{name}/{k}": x for k, x in parts.items()} if isinstance(parts, dict) else {}
    np.savez_compressed(path, **{k: x for k, x in flat.items() if isinstance(x, np.ndarray | int)})


def dump_dataset(path):
    """Twelve episodes, of which d3rlpy counts 36 transitions."""
    from d3rlpy.dataset import MDPDataset

    counts, ends = np.tile([0, 1, 2, 0, 1, 2, 3], 6), np.arange(42) % 7
    dataset = MDPDataset(
        counts[:, None].astype("f"), counts[:, None] % 2, counts + 1.0, ends == 2, ends == 6
    )
    assert dataset.transition_count == 36
    with open(path, "w+b") as file:
        dataset.dump(file)


if __name__ == "__main__":
    for size in (30, 1000):
        for kind in ("box", "dict"):
            save_buffer(replay_buffer(size, kind == "dict"), WRITTEN / f"sb3-{size}-{kind}.npz")
    dump_dataset(WRITTEN / "d3rlpy.h5")
