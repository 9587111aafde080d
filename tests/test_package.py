import ast
import subprocess
import sys
from pathlib import Path

import gtdella_jax

LAYERS = [
    "cli",
    "_api",
    "report experiments",
    "bench",
    "control assess",
    "learn",
    "model",
    "runtime",
    "logs",
    "learners",
    "shrinkage network",
    "envs",
    "td ella features",
    "_linalg",
    "_lapack",
    "_numerics _version errors status",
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
    for path in set(root.rglob("*.py")) - set(root.glob("__*.py")):
        here = path.relative_to(root).parts[0].removesuffix(".py")
        assert here in depth, f"give {here} a place in LAYERS and in docs/architecture.md"
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                module = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for package, *inner in (f"{module}{x.name}".split(".") for x in node.names):
                    if package == "gtdella_jax" and inner[:1] != [here]:
                        # The package's own front lies just under the command line.
                        there = depth.get(inner[0], 0.5) if inner else 0.5
                        assert there > depth[here], (path, inner)


def test_the_list_of_commands_needs_no_jax():
    listing = (
        "import sys; sys.modules['jax'] = None; from gtdella_jax.cli import main; main(['--help'])"
    )
    out = subprocess.run([sys.executable, "-c", listing], check=True, capture_output=True).stdout
    assert b"fit-policy" in out
    assert b"Give the best action" in out
