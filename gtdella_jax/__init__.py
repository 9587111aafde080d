"""Value functions for many related tasks, from little data each.

The calls here take and return NumPy arrays. Under them, `td`, `ella`, `shrinkage`, `features` and
`envs` are pure JAX functions that work inside your own `jit`, `vmap` and `scan`.
"""

from gtdella_jax import control, ella, envs, features, shrinkage, td
from gtdella_jax._version import __version__
from gtdella_jax.errors import (
    InputError,
    LogsError,
    ModelFileError,
    SettingError,
    TaskError,
    TaskWarning,
)
from gtdella_jax.io import Checkpoints, change_model, collect, load_model, read_logs, save_model
from gtdella_jax.lifelong import (
    GTD0,
    Descent,
    Model,
    Monitor,
    adapt,
    average_value,
    evaluate,
    fit,
    forget,
    interval,
    join,
    parameters,
    predict,
    quadratic,
    summary,
    update,
)
from gtdella_jax.logs import Logs, from_arrays, from_chunks
from gtdella_jax.status import Status

__all__ = [
    "GTD0",
    "Checkpoints",
    "Descent",
    "InputError",
    "Logs",
    "LogsError",
    "Model",
    "ModelFileError",
    "Monitor",
    "SettingError",
    "Status",
    "TaskError",
    "TaskWarning",
    "__version__",
    "adapt",
    "average_value",
    "change_model",
    "collect",
    "control",
    "ella",
    "envs",
    "evaluate",
    "features",
    "fit",
    "forget",
    "from_arrays",
    "from_chunks",
    "interval",
    "join",
    "load_model",
    "parameters",
    "predict",
    "quadratic",
    "read_logs",
    "save_model",
    "shrinkage",
    "summary",
    "td",
    "update",
]
