"""A whole experiment as one compiled program: the environment, the learner and the scoring.

    python examples/on_device.py

Eight tasks each pull a point back toward zero, some harder than others, and pay its square as a
cost. Nothing leaves the device until a run has ended. On a machine with several GPUs, give
`gj.batched` their number as `devices`. On two cores it takes about a minute.
"""

import jax
import jax.numpy as jnp

import gtdella_jax as gj

gj.tune_xla()

TASKS, ROUNDS, ROWS, GAMMA = 8, 2, 256, 0.8
PULLS = jnp.linspace(0.3, 0.7, TASKS)


def move(x, key):
    """One step of every task. Replace it with your own environment."""
    after = PULLS[:, None] * x + jax.random.normal(key, x.shape)
    return after, gj.Steps(obs=x, reward=-(x[:, 0] ** 2), next_obs=after, discount=GAMMA)


def true_values(x):
    """[task, state], in closed form."""
    return -(x**2 + GAMMA / (1 - GAMMA))[None] / (1 - GAMMA * PULLS**2)[:, None]


def run(seed, step_size):
    """The values' error after each round of rows."""
    learner = gj.lifelong(obs_size=1, tasks=TASKS, memory=ROUNDS * ROWS, step_size=step_size)
    tasks, asked = jnp.arange(TASKS), jnp.linspace(-2, 2, 9)

    def one_round(carry, key):
        state, x = carry
        x, steps = jax.lax.scan(move, x, jax.random.split(key, ROWS))
        # The learner takes [task, row], and one number may stand for all the rows'.
        steps = jax.tree.map(lambda a: a.swapaxes(0, 1) if a.ndim > 1 else a[0], steps)
        state, _ = learner.step(state, tasks, steps)
        values = jax.vmap(lambda task: learner.value(state, task, asked[:, None]))(tasks)
        return (state, x), jnp.sqrt(jnp.mean((values - true_values(asked)) ** 2))

    for_learner, for_rows = jax.random.split(jax.random.key(seed))
    start = learner.init(for_learner), jnp.zeros((TASKS, 1))
    return jax.lax.scan(one_round, start, jax.random.split(for_rows, ROUNDS))[1]


if __name__ == "__main__":
    seeds, step_sizes = jnp.array([0, 1, 0, 1]), jnp.array([0.001, 0.001, 0.005, 0.005])
    errors = gj.batched(run)(seeds, step_sizes)
    print(f"The values are about {true_values(jnp.ones(1)).mean():.0f}. Errors after each round:")
    for seed, step_size, curve in zip(seeds, step_sizes, errors, strict=True):
        print(f"seed {seed}, step size {step_size:.3f}:", *(f"{x:.2f}" for x in curve))
