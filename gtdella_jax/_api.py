"""The package's public names."""

from gtdella_jax._version import __version__
from gtdella_jax.core import ella, envs, features, history, learners, network, shrinkage, td
from gtdella_jax.core.learners import lifelong
from gtdella_jax.core.status import Status
from gtdella_jax.core.td import Steps
from gtdella_jax.driver.learn import (
    GTD0,
    Descent,
    adapt,
    change_model,
    describe,
    fit,
    forget,
    join,
    load_model,
    quadratic,
    update,
)
from gtdella_jax.driver.logs import Logs, from_arrays, from_chunks
from gtdella_jax.driver.model import (
    Model,
    average_value,
    interval,
    latest,
    parameters,
    predict,
    save_model,
    summary,
)
from gtdella_jax.driver.runtime.checkpoints import Checkpoints
from gtdella_jax.driver.runtime.compiling import tune_xla
from gtdella_jax.driver.runtime.compute import batched
from gtdella_jax.driver.runtime.progress import Monitor
from gtdella_jax.errors import (
    InputError,
    LogsError,
    ModelFileError,
    Notice,
    SettingError,
    TaskError,
    TaskWarning,
)
from gtdella_jax.uses import bench, control
from gtdella_jax.uses.assess import backtest, evaluate, suggest
from gtdella_jax.uses.bench import compare
from gtdella_jax.uses.read import collect, read_logs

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
    "Notice",
    "SettingError",
    "Status",
    "Steps",
    "TaskError",
    "TaskWarning",
    "__version__",
    "adapt",
    "average_value",
    "backtest",
    "batched",
    "bench",
    "change_model",
    "collect",
    "compare",
    "control",
    "describe",
    "ella",
    "envs",
    "evaluate",
    "features",
    "fit",
    "forget",
    "from_arrays",
    "from_chunks",
    "history",
    "interval",
    "join",
    "latest",
    "learners",
    "lifelong",
    "load_model",
    "network",
    "parameters",
    "predict",
    "quadratic",
    "read_logs",
    "save_model",
    "shrinkage",
    "suggest",
    "summary",
    "td",
    "tune_xla",
    "update",
]
