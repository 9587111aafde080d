"""Sizing the intervals from the errors on held-out returns."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from gtdella_jax.core.network.framing import are_lives
from gtdella_jax.core.network.rounds import Judged, Rounds
from gtdella_jax.core.network.windows import OWNERS
from gtdella_jax.core.numerics import nonzero

_LEVELS = np.array([0.5, 0.9, 0.99], np.float32)
_TAILS = np.array([2.0, 2.5, 3, 4, 6, 10, 30, 100], np.float32)
_REACH = special.stdtrit(_TAILS[:, None], 0.5 + _LEVELS / 2).astype(np.float32)
_NORMAL = float(special.ndtri(0.95) ** 2)
# Under drift the held-out rows are one stretch of time, which also chose the network. On real logs
# the stretches that followed had about this many times their squared error.
_UNDER_DRIFT = 1.5
# A prior that is too tight hides part of its own error from the measure of doubt below.
_SAFETY = 2.0


def calibrate(rounds: Rounds, best: Judged, freedom: Array) -> tuple[Array, Array, Array]:
    """The network's `variances`, `tails` and `newcomer`. Tasks share about `freedom` numbers."""
    tape, places, values, found = rounds.tape, rounds.places, best.values, best.forecast
    observed = tape.observed[places]
    errors = tape.errors(values)
    variance = jnp.exp(found.log_variance)
    weights, given = rounds.trust, rounds.tests.weight.sum(-1) @ OWNERS.T
    weights /= nonzero(weights.sum())

    def mean(x: Array) -> Array:
        return (weights * x).sum()

    # A window's values differ from those of all the rows by about the doubt in its code. This has
    # none of the returns' noise in it.
    length = (tape.stops - tape.starts)[tape.owner[places[..., 0]]].astype(given.dtype)
    unseen = (given > 0) * jnp.maximum(1 - given / nonzero(length), 0)
    gaps = ((found.value - values[places]) ** 2).mean(-1) / nonzero(found.doubt.mean(-1))
    doubt = _SAFETY * (gaps * (given > 0)).sum() / nonzero(unseen.sum())

    # If values were exact, a return's error would be a discounted sum of independent TD errors.
    # Whatever clearly exceeds that sum's square and the doubt is the features' own error.
    squares = (tape.returns(values)[places] - found.value) ** 2
    noise = tape.onward(errors**2, tape.discount * jnp.minimum(tape.ratio, 1) ** 2)[places]
    beyond = (squares - doubt * found.doubt) / variance
    horizon = 1 / nonzero(tape.mean(1 - tape.discount))
    rows = nonzero(tape.real.sum(dtype=given.dtype))
    seen = mean(noise / variance)
    echo = mean(beyond) - seen * (1 + jnp.sqrt(6 * horizon / rows))
    # Where the logs do not show a return, its TD errors may as well all be the features'.
    hidden = mean((1 - observed) ** 2 * errors[places] ** 2 / variance) / nonzero(
        tape.mean(1 - tape.discount**2)
    )
    # What the tasks share was itself learned from noisy returns, one for each horizon of rows.
    sampling = (seen + hidden) * jnp.minimum(freedom * horizon / rows, 1)
    # However alike the rewards were, the next row may differ by as much as their size.
    unmet = (1 + rounds.level**2) / rows**2 / nonzero(mean(variance))
    misfit = jnp.maximum(echo, 0) + hidden + sampling + unmet

    def quantiles(x: Array, weights: Array = weights) -> Array:
        order = jnp.argsort(x.ravel())
        ranks = (jnp.cumsum(weights.ravel()[order])[None] < _LEVELS[:, None]).sum(1)
        return x.ravel()[order[jnp.minimum(ranks, x.size - 1)]]

    sizes = quantiles(squares / variance) + 1e-12
    tails = jnp.log(sizes[None] / _REACH**2).std(1).argmin()
    # Every size is matched at the 90% level.
    rest = jnp.maximum(
        quantiles((squares - _NORMAL * doubt * found.doubt) / variance)[1], sizes[1] / 4
    )
    misfit = jnp.minimum(_NORMAL * misfit, rest + _NORMAL * (hidden + sampling + unmet))
    variances = jnp.stack([_NORMAL * doubt, misfit, jnp.maximum(rest - misfit, rest / 4)])
    # A life's code matters most once it has ended, so the codes' prior says little of a new one.
    # Lives are held out whole, and the first window of each batch shows their errors with no rows.
    left = (squares - variances[1:].sum() * variance) / nonzero(variances[0] * found.doubt)
    new = quantiles(left[:, 0], weights[:, 0] / nonzero(weights[:, 0].sum()))[1]
    shown = (
        are_lives(tape, rounds.hosts)
        & ((tape.cuts == tape.starts) & (tape.stops > tape.starts)).any()
    )
    share = jnp.where(shown, jnp.clip(_SAFETY * new, 0, 1), 1)
    variances *= (
        jnp.where(rounds.drift.found, jnp.float32(_UNDER_DRIFT), 1)
        / jnp.asarray(_REACH)[tails, 1] ** 2
    )
    return variances, jnp.asarray(_TAILS)[tails], share
