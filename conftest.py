import gc
import os
import shutil
import tempfile

import jax
import pytest

# The core must also work for users who forbid implicit broadcasting.
jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_configure(config):
    """Most of the tests' time is compilation. So all but the experiments skip LLVM's optimiser,
    which takes four fifths of it, and workers and subprocesses share one new cache."""
    flags = f"--xla_backend_optimization_level={int(config.option.markexpr == 'experiment')}"
    if jax.__version__.startswith("0.10."):  # later versions have only the slower emitters
        flags += " --xla_cpu_use_fusion_emitters=false"
    os.environ.setdefault("XLA_FLAGS", flags)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or the workers spin against each other
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        scratch = tempfile.mkdtemp()
        folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = os.getenv("TEST_COMPILATIONS", scratch)
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"
        config.add_cleanup(lambda: shutil.rmtree(scratch))
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    gc.set_threshold(100_000)  # tracing makes many small objects


@pytest.fixture
def x64():
    """Float64 for tests of the core. The high-level calls must manage without."""
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    """Tests and the docs' examples write their files here."""
    monkeypatch.chdir(tmp_path)
