import jax
import pytest

# The core must also work for users who forbid implicit broadcasting.
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture
def x64():
    """Float64 for tests of the core. The high-level calls must manage without."""
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    """Tests and the docs' examples write their files here."""
    monkeypatch.chdir(tmp_path)
