import functools
import os
import random
import subprocess
from collections import defaultdict
from pathlib import Path

import jax
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run every case of the tests that take a sample")


@pytest.fixture
def full(request):
    return request.config.getoption("--full")


@functools.cache
def _sample_seed():
    """The commit, so that CI covers the long lists bit by bit. Set GDBENCH_SAMPLE to repeat another's sample."""
    commit = subprocess.run("git rev-parse HEAD", shell=True, cwd=Path(__file__).parent, capture_output=True, text=True)
    return os.environ.get("GDBENCH_SAMPLE", commit.stdout.strip())


@pytest.fixture(scope="session")
def sample_seed():
    return _sample_seed()


def pytest_collection_modifyitems(config, items):
    """Skips all but a sample of the cases of each test that is marked `sampled`."""
    if config.getoption("--full"):
        return
    cases_by_test = defaultdict(list)
    for item in items:
        if marker := item.get_closest_marker("sampled"):
            cases_by_test[item.function, *marker.args].append(item)
    for (_, size), cases in cases_by_test.items():
        for case in random.Random(_sample_seed()).sample(cases, max(len(cases) - size, 0)):
            case.add_marker(pytest.mark.skip("not in this commit's sample"))


@pytest.fixture
def skip_unless_sampled(full, sample_seed):
    def skip(case, population, size):
        if not full and case not in random.Random(sample_seed).sample(list(population), size):
            pytest.skip("not in this commit's sample")

    return skip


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
