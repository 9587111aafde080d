"""A study's folder. Each run is kept under a hash of all that it was computed from."""

import dataclasses
import itertools
import json
import platform
import re
import warnings
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from gtdella_jax._version import __version__
from gtdella_jax.driver.runtime.atomic import replacing
from gtdella_jax.errors import Notice, SettingError
from gtdella_jax.uses.bench import grids
from gtdella_jax.uses.bench.fingerprints import fingerprint
from gtdella_jax.uses.bench.protocol import Between
from gtdella_jax.uses.bench.study import Study, cases, read_study

_RECORD = "settings.json"
OUTPUTS = "results.csv", "tuning.csv", "summary.csv", "table.tex", "table.md", "tasks.csv", "runs"
_FIGURES = "curves", "sensitivity", "summary", "matrix"


class Folder:
    """Runs in files, or only in memory if there is no path."""

    def __init__(self, path: Path | None) -> None:
        self.path, self._saved = path, dict[str, Any]()
        self._code: dict[str, Any] = {}
        if path is None:
            return
        if (path / _RECORD).exists():
            self._saved = read_study(path / _RECORD)
            self._code = json.loads((path / _RECORD).read_bytes()).get("code", {})
        ours = [
            *OUTPUTS,
            _RECORD,
            *(f"{x}.{kind}" for x in _FIGURES for kind in ("png", "pdf", "svg")),
        ]
        if not self._code and any((path / name).exists() for name in ours):
            raise SettingError(f"{path} holds other results; use another folder")
        if self._code:
            self._drop_unrun()

    def _drop_unrun(self) -> None:
        """Forget what was asked for but never ran, such as a method that crashed."""
        assert self.path
        saved, files = self._saved, [x.name for x in self.path.glob("runs/*.json")]
        kept, seeds = {"study", "software"}, set[int]()
        owners = (
            [x.partition(" ")[2] for x in self._code if x.startswith(kind)]
            for kind in ("domain", "method")
        )
        for domain, method in itertools.product(*owners):
            stem = self._file(domain, method, "").stem
            runs = [x[len(stem) : -len(".json")] for x in files if x.startswith(stem)]
            kept |= {f"domain {domain}", f"method {method}"} if runs else set()
            seeds |= {int(x[4:]) for x in runs if re.fullmatch(r"seed\d+", x)}
        self._code = {name: x for name, x in self._code.items() if name in kept and files}
        ran = {
            name: pair
            for name, pair in cases(saved["domains"], saved.get("sequences")).items()
            if f"domain {name}" in kept
        }
        kept |= {f"domain {domain}" for domain, _ in ran.values()}
        saved["sequences"] = list(dict.fromkeys(x for _, x in ran.values() if x))
        for kind in ("domain", "method"):
            saved[f"{kind}s"] = {
                name: x for name, x in saved[f"{kind}s"].items() if f"{kind} {name}" in kept
            }
        saved["seeds"] = [seed for seed in saved["seeds"] if seed in seeds]

    def extended(self, study: Study) -> Study:
        """The study with the seeds, methods, domains, sequences and grids that the folder has."""
        if not (saved := self._saved):
            return study
        both = {x: saved[x] | getattr(study, x) for x in ("domains", "methods")}
        named: dict[str, Any] = {
            kind: {name: x for name, x in own.items() if x is not None}
            for kind, own in both.items()
        }
        if absent := [name for kind in both for name in both[kind] if name not in named[kind]]:
            problem = (
                f"{', '.join(absent)} came from Python, and will be in the tables only if given "
                f"again"
            )
            warnings.warn(problem, Notice, stacklevel=3)
        tried = {x: saved["grids"].get(x, {}) for x in named["methods"]}
        tried |= {name: {**tried.get(name, {}), **axes} for name, axes in study.grids.items()}
        if study.sequences:
            named["sequences"] = [*saved.get("sequences", ()), *study.sequences]
        return dataclasses.replace(study, seeds=saved["seeds"] + study.seeds, grids=tried, **named)

    def claim(self, study: Study, code: dict[str, dict], device: str, replace: bool) -> None:
        """Record the study, unless a name in the folder has come to mean something else.

        `code` says what each "domain NAME" and "method NAME" computes.
        """
        versions: dict[str, Any] = {
            name: version(name) for name in ("jax", "jaxlib", "optax", "numpy")
        }
        versions |= {"gtdella-jax": __version__, "python": platform.python_version()}
        shared = study.sizes._asdict() | {"trace_decay": study.trace_decay, "dtype": study.dtype}
        shared |= {"every": study.every, "glimpse": study.glimpse}
        shared["protocol"] = "in sequence" if study.sequences else "all at once"
        code = dict[str, dict](study=shared, software=versions) | code
        # Logs under the same name are the same domain, whose new content needs new runs.
        logged = {x for x in code.keys() & self._code.keys() if "content" in code[x]}
        for name in sorted(x for x in logged if code[x] != self._code[x]):
            warnings.warn(
                f"the logs of {name} have changed, so it is run again", Notice, stacklevel=4
            )
        others = {name: own for name, own in code.items() if name not in logged}
        if (changes := list(_changes(self._code, others))) and not replace:
            raise SettingError(
                f"{self.path} holds runs with other settings: {'; '.join(changes)}. Use another "
                f"folder, or ask to replace them with --replace"
            )
        self._code |= code
        if self.path:
            (self.path / "runs").mkdir(parents=True, exist_ok=True)
            about = {"versions": versions, "device": device, "code": self._code}
            _write(self.path / _RECORD, _as_data(study) | about)

    def read(self, domain: str, method: str, run: str) -> dict[str, Any]:
        """What is known of one seed, by setting."""
        try:
            return json.loads(self._file(domain, method, run).read_bytes()) if self.path else {}
        except (FileNotFoundError, ValueError):
            return {}

    def write(self, domain: str, method: str, run: str, found: dict[str, Any]) -> None:
        if self.path:
            _write(self._file(domain, method, run), found)

    def _file(self, domain: str, method: str, run: str) -> Path:
        assert self.path
        parts = "study", "software", f"domain {domain}", f"method {method}"
        key = fingerprint(json.dumps([self._code[part] for part in parts]))
        return (
            self.path
            / "runs"
            / re.sub(r"[^\w.+-]", "_", f"{domain[:50]}-{method[:50]}-{key}-{run}.json")
        )


def _changes(old: Mapping[str, dict], new: Mapping[str, dict]) -> Iterator[str]:
    for owner in (x for x in new if x in old):
        for part, value in new[owner].items():
            if (was := old[owner].get(part)) != value:
                hashed = any(re.fullmatch(r"[0-9a-f]{12,}", str(x)) for x in (was, value))
                how = "has changed" if hashed else f"was {was} and is now {value}"
                yield (
                    f"{part} {how}"
                    if owner in ("study", "software")
                    else f"the {part} of {owner} {how}"
                )


def _as_data(study: Study) -> dict[str, Any]:
    """What a file cannot hold is left out of a grid, and is null as a domain or a method."""

    def plain(value: Any) -> Any:
        try:
            return json.loads(json.dumps(value, default=_scalar))
        except TypeError:
            return None

    tried = {
        name: {
            axis: own
            for axis, x in axes.items()
            if not isinstance(x, Between) and (own := plain(grids.listed(x)))
        }
        for name, axes in study.grids.items()
    }
    named = {
        x: {name: plain(own) for name, own in getattr(study, x).items()}
        for x in ("domains", "methods")
    }
    return (
        {name: plain(x) for name, x in vars(study).items() if name != "seed"}
        | named
        | {"grids": tried}
    )


def _scalar(value: Any) -> Any:
    if isinstance(value, Path) or getattr(value, "ndim", None) == 0:
        return str(value) if isinstance(value, Path) else value.item()
    raise TypeError


def _write(path: Path, data: dict[str, Any]) -> None:
    with replacing(path) as file:
        file.write(json.dumps(data, indent=2 if path.name == _RECORD else None).encode())
