"""Descriptors under the paper's method: TaDeLL's second dictionary, over a model's tasks."""

from dataclasses import replace

import jax
import numpy as np

from gtdella_jax.core import ella
from gtdella_jax.core.ella import coupled
from gtdella_jax.core.numerics import nonzero
from gtdella_jax.driver.learn import estimates
from gtdella_jax.driver.learn.libraries.paper import rebuilt
from gtdella_jax.driver.model.descriptors import Descriptors
from gtdella_jax.driver.model.model import Model
from gtdella_jax.driver.runtime.batching import padded, runs
from gtdella_jax.driver.runtime.compiling import compiled

# The descriptors' loss at a code of zero, as a share of the rows'. It is small because the rows'
# loss is mostly what the tasks have in common, while the descriptors' is mostly their differences.
_SHARE = 1e-3


def relearned(model: Model, names: list[str]) -> Model:
    """The model after one online pass over its members, with their descriptors."""
    blank = Descriptors(model.descriptors.table, tasks=len(names))
    rows = model.tasks.rows(names)
    method = model.method
    if not (scales := blank.all_scales(names)):
        return replace(model, descriptors=blank)
    count, sums = sum(scale.size for scale in scales), model.library.sums
    weight = _SHARE * sums.energy / nonzero(sums.tasks) / (1 + count)
    # The empty product is a constant, through which a code can give the tasks' mean.
    descriptors = replace(
        blank,
        scales=scales,
        terms=[[], *([i] for i in range(count))],
        arrays={"weight": np.array(weight)},
    )
    dtype, size = model.compute.dtype, model.compute.capacity(model.d)
    library, codes = ella.online.init(model.d + count + 1, method.k, dtype), []
    for run in runs(np.arange(len(rows)), size):
        slots = padded(np.arange(len(run)), size)
        own = model.tasks.columns.contribution.take(padded(rows[run], size)).task
        losses = jax.tree.map(
            lambda x, at=slots: x[at].astype(dtype), descriptors.losses([names[i] for i in run])
        )
        library, found = _stream(
            library, own, losses, slots, *ella.penalties(sums, method.mu, method.lam)
        )
        codes.append(found[: len(run)])
    terms = model.tasks.columns.contribution.take(rows)._replace(code=np.concatenate(codes))
    model = rebuilt(model.put(rows, contribution=terms))
    return refreshed(estimates.moved(replace(model, descriptors=descriptors)), names)


def refreshed(model: Model, names: list[str]) -> Model:
    """With the D that suits the members' codes as they are now."""
    descriptors = model.descriptors
    codes = model.tasks.columns.contribution.take(model.tasks.rows(names), lambda term: term.code)
    losses, wanted = descriptors.losses(names), descriptors.design(names)
    present = losses.metric.diagonal(0, 1, 2) > 0
    dictionary = np.array(
        [
            np.linalg.lstsq(codes[has], x[has], 1e-6)[0]
            for x, has in zip(wanted.T, present.T, strict=True)
        ]
    )
    misfit = ((codes @ dictionary.T - wanted)[present] ** 2).mean() + 1e-6
    pull = (
        descriptors.arrays["weight"] * misfit * np.linalg.pinv(codes.T @ codes / len(codes), 1e-12)
    )
    arrays = {**descriptors.arrays, "dictionary": dictionary, "pull": pull}
    return replace(model, descriptors=replace(descriptors, arrays=arrays))


@compiled
def _stream(
    library: ella.online.Library,
    tasks: ella.Quadratic,
    losses: ella.Quadratic,
    slots: jax.Array,
    *penalties: jax.Array,
) -> tuple[ella.online.Library, jax.Array]:
    library, terms, _ = ella.online.stream(
        library, coupled.joined(tasks, losses), None, slots, *penalties
    )
    return library, terms.code
