"""Opening a saved model. It is here, above `model`, because an older file needs the task step."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import optax

from gtdella_jax.core.learners.network import Learned
from gtdella_jax.core.learners.shrinkage import Shrinkage
from gtdella_jax.core.learners.solvers import SOLVERS
from gtdella_jax.driver.learn import estimates
from gtdella_jax.driver.learn.calls import METHODS
from gtdella_jax.driver.learn.features import MAPS
from gtdella_jax.driver.learn.libraries.shrinkage import with_bounds
from gtdella_jax.driver.model import Model, file
from gtdella_jax.driver.model.target import Policy
from gtdella_jax.driver.runtime.atomic import lock
from gtdella_jax.driver.runtime.compute import Compute
from gtdella_jax.errors import ModelFileError, SettingError


def load_model(
    path: str | os.PathLike[str],
    *,
    features: Callable | None = None,
    optimizer: optax.GradientTransformation | None = None,
    policy: Policy | None = None,
    allowed: Policy | None = None,
    device: str | None = None,
    devices: int = 1,
    memory: bool = True,
) -> Model:
    """Read a model, ready to predict and to go on learning.

    Args:
        path: A file from `save_model`.
        features: For a model fitted with your own feature function, that function. It is checked
            against outputs stored in the file.
        optimizer: For a model fitted with your own Optax optimiser, that optimiser. `update` and
            `adapt` need it; `predict` does not.
        policy: For a model fitted with a policy's function, that function. Values and updates need
            it. Unless it is random, it is checked against actions stored in the file.
        allowed: For a policy that was learned with a mask of actions, that function.
        device, devices: Where the model is to run, as for `fit`.
        memory: False leaves its memory unread, which predicting does not need.
    """
    code = {"function": features, "optimizer": optimizer or _ABSENT}
    code |= {"policy": policy or _ask_for_policy, "allowed": _ask_for_mask}
    model = file.read(
        path,
        Compute(device, devices),
        {**MAPS, **METHODS, Learned.name: Learned, **SOLVERS, **code},
        memory,
    )
    if policy is not None:
        if not (model.target and model.target.policy):
            raise SettingError(f"{path} was not fitted with a policy's function, so give it none")
        model.target.require_unchanged(model.columns.labels)
    if allowed is not None:
        model = dataclasses.replace(model, allowed=allowed)
    if model.tasks.columns.estimate.written.any():
        return model
    with model.compute.scope():
        return estimates.afresh(
            with_bounds(model) if isinstance(model.method, Shrinkage) else model
        )


def change_model(
    path: str | os.PathLike[str], change: Callable[[Model], Model], **loading: Any
) -> Model:
    """Load a model, save `change(model)` in its place, and return that.

    Other processes' changes to the file wait for this one, so none is lost. `loading` is for
    `load_model`.
    """
    real = Path(path).expanduser().resolve()
    if not real.is_file():
        raise ModelFileError(f"cannot read {path}: there is no such file")
    with lock(real):
        model = load_model(path, **loading)
        if (changed := change(model)) is not model:
            file.save_model(changed, path)
    return changed


def _ask_for_policy(*args: Any) -> Any:
    raise SettingError(
        "this model holds the values of a policy; give that function again, as --policy "
        "module:function or to load_model as policy="
    )


def _ask_for_mask(*args: Any) -> Any:
    raise SettingError(
        "this policy may take only some actions; give that function again, as --allowed "
        "module:function or to load_model as allowed="
    )


def _ask_for_optimizer(*args: Any, **kwargs: Any) -> Any:
    raise SettingError("this model uses your own optimiser; pass it to load_model as optimizer=")


_ABSENT = optax.GradientTransformation(_ask_for_optimizer, _ask_for_optimizer)
