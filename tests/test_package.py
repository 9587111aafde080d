import ast
import subprocess
import sys
from pathlib import Path

import gtdella_jax

LAYERS = [
    "cli",
    "experiments",
    "io",
    "control",
    "lifelong",
    "shrinkage",
    "td ella",
    "envs features",
    "logs",
]

IMPORT = """
import os, sys, jax
before = dict(jax.config.values), dict(os.environ)
import gtdella_jax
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
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("gtdella_jax"):
                for there in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    if there != here and there in depth:
                        assert depth[there] > depth.get(here, len(LAYERS)), (path, there)
