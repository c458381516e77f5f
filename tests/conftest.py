import os

import jax
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the whole stress grid and every planted bug")


@pytest.fixture
def full(request):
    return request.config.getoption("--full")


@pytest.fixture(autouse=True, scope="session")
def _commands_keep_their_programs_out_of_the_home_folder(tmp_path_factory):
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.mktemp("compiled"))


@pytest.fixture(autouse=True)
def _a_command_does_not_leave_its_cache_on(monkeypatch):
    monkeypatch.setattr("gdbench._support.cache.folder", None)


@pytest.fixture(autouse=True)
def _jax_settings_are_left_alone():
    """x64 stays off unless JAX_ENABLE_X64 is set, since turning it on hides every precision trap."""
    before = jax.config.jax_enable_x64, jax.config.jax_default_matmul_precision
    yield
    assert (jax.config.jax_enable_x64, jax.config.jax_default_matmul_precision) == before
