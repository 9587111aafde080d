"""What methods are compared on: simulators, and logs."""

from collections.abc import Callable
from functools import partial

from gtdella_jax.core import envs
from gtdella_jax.core.envs import finite, mountain_car, pendulum, spring_mass
from gtdella_jax.uses.bench.domains.simulators import Exact, Sampled
from gtdella_jax.uses.bench.domains.trial import Domain


def _single(make: Callable[..., finite.MDP], *args: str) -> Exact:
    return Exact(lambda *_: make(*args))


# Every task of these is the same problem.
SINGLE: dict[str, Domain] = {
    **{f"walk-{x}": _single(finite.random_walk, x) for x in ("tabular", "inverted", "dependent")},
    "boyan": _single(finite.boyan),
    "baird": _single(finite.baird),
}
_UNLIKE = [spring_mass.FAMILY, pendulum.FAMILY, mountain_car.FAMILY]
DOMAINS: dict[str, Domain] = {
    "random-mdp": Exact(finite.random_mdp),
    "mountain-car": Sampled(mountain_car.FAMILY),
    "cart-pole": Sampled(envs.cart_pole.FAMILY),
    "spring-mass": Sampled(spring_mass.FAMILY),
    "pendulum": Sampled(pendulum.FAMILY),
    "acrobot": Sampled(envs.acrobot.FAMILY),
    "quadrotor": Sampled(envs.quadrotor.FAMILY),
    "mixed-physics": Sampled(envs.mixed(_UNLIKE, 0.95, "rbf:6")),
    "clustered-mdp": Exact(partial(finite.unlike_mdp, kinds=3)),
    "unrelated-mdp": Exact(finite.unlike_mdp),
    **SINGLE,
}
