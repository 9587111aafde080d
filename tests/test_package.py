import ast
import importlib
import operator
import subprocess
import sys
from pathlib import Path

import pytest

import gtdella_jax

# From the top. A module may import its own line's others only if they are in its own folder.
LAYERS = [
    "uses.cli",
    "_api bench control td ella shrinkage network features history envs learners",
    "uses.report",
    "uses.bench",
    "uses.control",
    "uses.assess",
    "uses.predictions",
    "uses.csv_output uses.rooms uses.sentences",
    "uses.read",
    "driver.learn",
    "driver.model",
    "driver.runtime",
    "driver.logs",
    "core.learners",
    "core.shrinkage core.network",
    "core.envs",
    "core.td core.ella core.features core.history",
    "core.linalg",
    "core.lapack",
    "core.numerics core.status _version _public errors",
]

IMPORT = """
import os, sys, jax
before = dict(jax.config.values), dict(os.environ)
from gtdella_jax import fit
assert all(jax.config.values[name] == value for name, value in before[0].items())
assert dict(os.environ) == before[1]
assert not {"matplotlib", "pandas", "rich", "typer"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 2)  # refused once a backend has started
"""


def test_importing_changes_no_setting_and_loads_no_heavy_library():
    subprocess.run([sys.executable, "-c", IMPORT], check=True)


def test_imports_point_down_the_layers():
    depth = {name: i for i, layer in enumerate(LAYERS) for name in layer.split()}
    root = Path(gtdella_jax.__file__).parent

    def folder(parts):
        return ".".join(parts[: 2 if parts[0] in ("core", "driver", "uses") else 1])

    for path in {*root.rglob("*.py")} - {*root.glob("__*.py"), *root.glob("*/__init__.py")}:
        here = folder(path.relative_to(root).with_suffix("").parts)
        assert here in depth, f"give {here} a place in LAYERS and in docs/architecture.md"
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                module = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for package, *inner in (f"{module}{x.name}".split(".") for x in node.names):
                    # The package's own front lies just under the command line.
                    if package == "gtdella_jax" and (there := folder(inner or [""])) != here:
                        assert depth.get(there, 0.5) > depth[here], (path, inner)


@pytest.mark.parametrize("name", ["td.learners", "envs.mountain_car", "features", "bench"])
def test_a_public_import_path_gives_the_layers_own_module(name):
    module = importlib.import_module(f"gtdella_jax.{name}")
    assert module.__name__ in (f"gtdella_jax.core.{name}", f"gtdella_jax.uses.{name}")
    assert module is sys.modules[module.__name__] is operator.attrgetter(name)(gtdella_jax)


def test_the_list_of_commands_needs_no_jax():
    listing = "import sys; sys.modules['jax'] = None; import gtdella_jax.uses.cli as x; x.main()"
    out = subprocess.run(
        [sys.executable, "-c", listing, "--help"], check=True, capture_output=True
    ).stdout
    assert b"fit-policy" in out
    assert b"Give the best action" in out
