import os
import shutil
import tempfile

import jax
import pytest

# The core must also work for users who forbid implicit broadcasting.
jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_configure(config):
    """Most of the tests' time is compilation, so workers and subprocesses share one new cache."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp()
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
        config.add_cleanup(lambda: shutil.rmtree(folder))
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture
def x64():
    """Float64 for tests of the core. The high-level calls must manage without."""
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    """Tests and the docs' examples write their files here."""
    monkeypatch.chdir(tmp_path)
