"""`describe`, and keeping what descriptors say in step with the library."""

from dataclasses import replace
from typing import Any

import numpy as np

from gtdella_jax.driver.learn import estimates
from gtdella_jax.driver.learn.libraries import coupling
from gtdella_jax.driver.learn.regression import regressed
from gtdella_jax.driver.model.descriptors import Descriptors
from gtdella_jax.driver.model.model import Model, on_model
from gtdella_jax.driver.runtime.threads import serial_blas

# Descriptors are learned again when the library has grown by this factor, so that an update's
# cost does not grow with it on average. A fair sample of this many tasks is enough, and
# fewer if their sums hold over this many numbers.
_GROWTH, _SAMPLE, _NUMBERS = 1.2, 500, 2**26


@on_model
def describe(model: Model, descriptors: Any) -> Model:
    """Add or change tasks' descriptors. A task that has no rows then gets values from them.

    Args:
        descriptors: A DataFrame indexed by task, or a mapping from each task to its named entries.
            They may be numbers, words or missing.
    """
    old, new = model.descriptors, model.descriptors.including(descriptors)
    model = replace(model, descriptors=new)
    rows = model.tasks.rows(x for x in model.tasks if new.table.get(x) != old.table.get(x))
    if model.tasks.columns.member[rows].any():
        return relearned(model)
    return estimates.estimated(model, rows) if new.scales else model


def kept_up(model: Model) -> Model:
    """After an update, with descriptors that suit the library."""
    if not model.descriptors.table:
        return model
    if len(names := model.tasks.members) > _GROWTH * model.descriptors.tasks:
        return relearned(model)
    return coupling.refreshed(model, names) if "dictionary" in model.descriptors.arrays else model


def relearned(model: Model) -> Model:
    """With the descriptors learned afresh from the library, and every estimate made again."""
    names, table = model.tasks.members, model.descriptors.table
    if not model.has_prior:
        model = coupling.relearned(model, names)
    elif sample := [name for name in names if table.get(name)]:
        sample = sample[:: -(-len(sample) // min(_SAMPLE, _NUMBERS // model.d**2))]
        rows, method = model.tasks.rows(sample), model.method
        theta = estimates.each(model, method.estimate, estimates.prior(model), rows).theta
        grams, counts = model.tasks.columns.moments.take(rows, lambda x: (x.sum_c, x.rows))
        with serial_blas():
            learned = regressed(
                model.descriptors,
                sample,
                theta.astype(float),
                model.common.newcomer.theta,
                grams / counts[:, None, None].astype(float),
            )
        model = replace(model, descriptors=replace(learned, tasks=len(names)))
    else:
        model = replace(model, descriptors=Descriptors(table))
    return estimates.estimated(model, np.arange(len(model.tasks)))
