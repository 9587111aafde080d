"""What a model file holds, under which names and in which shapes.

The text on the right of each field is the file's: its name, then its axes, then its type if that
is not the model's float. Renaming a field in Python changes no file. Changing the text does, and
needs a new version with a migration.
"""

# mypy: disable-error-code="arg-type"

from typing import Any

import jax
import numpy as np

from gtdella_jax.core import ella, network, shrinkage, td
from gtdella_jax.core.learners.method import Estimate
from gtdella_jax.core.shrinkage.sparsity import MAX_RANK, Sparsity
from gtdella_jax.core.shrinkage.tallies import BATCH, NoiseTally
from gtdella_jax.driver.model.store import Common

FORMAT = "gtdella-model"
VERSION = 4


def _under(prefix: str, entries: Any) -> Any:
    return jax.tree.map(lambda entry: f"{prefix}.{entry}", entries)


def _keys(names: str, **renamed: str) -> dict[str, str]:
    """Keys in the header, each with the attribute that it is kept in."""
    return {name: renamed.get(name, name) for name in names.split()}


COLUMNS = _keys("names ranges labels reading seen")
DESCRIPTORS = _keys("table scales terms tasks")
TARGET = _keys("width random probes mean_variance")
HISTORY = _keys("columns earned starts episodic gamma step longest periods origin dated")
_NETWORK = _keys(
    "levels low high centre scale waved frequencies loudness first second head gains "
    "mean trace_decay rates shares tasks usual_error variances tails usual_rows "
    "newcomer paired derived"
)
# The settings of each kind of feature map, method and solver.
SETTINGS = {
    "identity": {},
    "linear": _keys("low high knots"),
    "rbf": _keys("low high knots per_axis width"),
    "polynomial": _keys("low high knots degree interactions"),
    "fourier": _keys("low high knots order"),
    "random-fourier": _keys("low high knots count scale seed waves"),
    "tiles": _keys("low high knots per_axis tilings"),
    "onehot": _keys("levels labelled rest crossed"),
    "per-action": _keys("rest actions"),
    "custom": _keys("function probes outputs"),
    "network": _NETWORK,
    "committee": _NETWORK,
    "shrinkage": {},
    "learned": {},
    "paper": _keys("k mu lam solver gradient_term revisit"),
    "batch": _keys("k mu lam solver gradient_term revisit"),
    "exact": {},
    "descent": _keys("optimizer steps"),
    "gtd0": _keys("step_size aux_step_size"),
}
# One number for each task.
TASKS = {
    "gamma": "tasks.gamma :float64",
    "transitions": "tasks.transitions :float64",
    "terminates": "tasks.terminates :bool",
    "status": "tasks.status :int32",
    "member": "tasks.member :bool",
    "changed": "tasks.changed :bool",
    "lag": "tasks.lag :int64",
    "peak": "tasks.peak :float64",
    "ending": "tasks.ending :uint64",
}
# The groups that have a row for each task marked in `GROUP.written`.
STACKS = ("moments", "state", "contribution", "estimate", "watch")

_MOMENTS = td.Moments(
    sum_a="sum_a d d", sum_b="sum_b d", sum_c="sum_c d d", sum_phi="sum_phi d",
    sum_ratio="sum_ratio 2", rows="rows",
)  # fmt: skip
_WATCH = td.changes.Watch(
    sums="sums 3 4", runs="runs 3 4", recent="recent 4", values="values 3", noise="noise"
)
_ERRORS = shrinkage.Errors(
    reward_reward="reward_reward", reward_psi="reward_psi d", psi_psi="psi_psi d d"
)
_NOISE = shrinkage.Noise(
    outer="outer d d", pairs="pairs", second="second", fourth="fourth", rows="rows",
    endings="endings", echo="echo", likeness="likeness", compared="compared",
)  # fmt: skip
_SPARSITY = Sparsity(
    used="used :bool", unmix="unmix sparse sparse", mix="mix sparse sparse",
    offset="offset sparse", zero_chance="zero_chance sparse", spike="spike",
)  # fmt: skip
_PRIOR = shrinkage.Prior(
    mean="mean d", c="c d d", whiten="whiten d d", unwhiten="unwhiten d d", seen="seen d :bool",
    dynamics="dynamics d d", noise="noise d", gamma="gamma", variance="variance",
    heaviness="heaviness", loadings="loadings d d", residual="residual d d",
    uncertainty="uncertainty d d", tasks="tasks",
    sparsity=_under("sparsity", _SPARSITY),
    reach=shrinkage.Reach(gram="reach.gram d d", constant="reach.constant d"),
    level_error="level_error", endings="endings", misfit="misfit",
)  # fmt: skip
_POOL = shrinkage.Pool(
    weight="weight", tasks="tasks", a="a d d", b="b d", c="c d d", gamma="gamma",
    reward_square="reward_square", level_error="level_error", endings="endings", echo="echo",
    likeness="likeness", chance="chance",
)  # fmt: skip
_NOISE_TALLY = NoiseTally(
    shape="shape d d", weight="weight", independent="independent", second="second",
    fourth="fourth", log_ratio="log_ratio", own_share="own_share",
)  # fmt: skip
_TALLY = shrinkage.Tally(
    pool=_under("pool", _POOL), noise=_under("noise", _NOISE_TALLY), score="score d",
    slope="slope d d", scatter="scatter d d", precision="precision d d",
    unevenness="unevenness d d", offsets="offsets batch d", trust="trust batch",
)  # fmt: skip
_SHRINKAGE = {
    "library": shrinkage.Library(
        prior=_under("prior", _PRIOR), tally=_under("tally", _TALLY),
        stride="stride :int64", done="done :int64",
    ),
    "state": shrinkage.State(errors=_under("errors", _ERRORS), noise=_under("noise", _NOISE)),
    "contribution": shrinkage.Evidence(
        moments=_under("moments", _MOMENTS), errors=_under("errors", _ERRORS),
        noise=_under("noise", _NOISE), gamma="gamma",
    ),
}  # fmt: skip
_PAPER = {
    "library": ella.online.Library(
        basis="basis d k",
        sums=ella.Sums(
            gram="sums.gram pairs d d", target="sums.target k d", tasks="sums.tasks",
            curvature="sums.curvature", energy="sums.energy",
        ),
        turnover="turnover 3",
        spectrum=ella.basis.Spectrum(
            values="spectrum.values d", vectors="spectrum.vectors d d", uses="spectrum.uses"
        ),
    ),
    "state": td.gtd0.State(theta="theta d", expected_update="expected_update d"),
    "contribution": ella.Term(
        task=ella.Quadratic(metric="task.metric d d", target="task.target d", offset="task.offset"),
        code="code k", weight="weight",
    ),
}  # fmt: skip
_NETWORK_TALLY = network.Tally(
    tasks="tasks", offset="offset d", scatter="scatter d d", gram="gram d d", size="size",
    size_square="size_square",
)  # fmt: skip
_LEARNED = {
    "library": _NETWORK_TALLY,
    "state": network.State(
        sums=network.Sums(
            equations="equations 2 d d+1", gram="gram 2 d d", errors="errors 2 d+1 d+1",
            rows="rows 2",
        ),
        trace="trace d", awaited="awaited d",
    ),
    "contribution": _NETWORK_TALLY,
}  # fmt: skip
_METHODS: dict[str, Any] = {
    "shrinkage": _SHRINKAGE,
    "learned": _LEARNED,
    "paper": _PAPER,
    "batch": _PAPER,
}


def entries(method: Any) -> dict[str, Any]:
    """Each group of a model's arrays, with an entry's text in place of each array."""
    has_prior = _METHODS[method.name] is not _PAPER
    estimate = Estimate(
        theta="theta d", code="code k", covariance="covariance d d" if has_prior else None,
        misfit="misfit", noise="noise", stranger="stranger", status="status :int32",
    )  # fmt: skip
    newcomer = _under("newcomer", estimate)
    common = Common(mean="mean d", basis="basis d k", used="used k :bool", newcomer=newcomer)
    groups = dict(
        _METHODS[method.name], moments=_MOMENTS, estimate=estimate, common=common, watch=_WATCH
    )
    return {name: _under(name, group) for name, group in groups.items()}


def blank(method: Any, d: int, dtype: str) -> dict[str, Any]:
    """The same groups as read-only zeros, which take no memory."""
    k = getattr(method, "k", d)
    sizes = {
        "d": d,
        "d+1": d + 1,
        "k": k,
        "pairs": k * (k + 1) // 2,
        "sparse": min(d, MAX_RANK),
        "batch": BATCH,
    }
    return jax.tree.map(lambda entry: zeros(entry, sizes, dtype), entries(method))


def zeros(entry: str, sizes: dict[str, int], dtype: str) -> np.ndarray:
    """One entry's shape and type."""
    text, _, kind = entry.partition(":")
    shape = [sizes[axis] if axis in sizes else int(axis) for axis in text.split()[1:]]
    return np.broadcast_to(np.zeros((), kind or dtype), shape)


def name(entry: str) -> str:
    """One entry's name in the file."""
    return entry.split()[0]
