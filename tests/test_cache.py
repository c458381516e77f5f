import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn import datasets

from gdbench._support import cache
from gdbench.data import load_dataset


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", tmp_path / "kept")
    return cache.folder


@pytest.mark.parametrize("name", ["breast_cancer", "diabetes", "digits", "wine", "iris"])
def test_a_kept_data_set_is_the_library_s_to_the_bit(folder, monkeypatch, name):
    bunch = getattr(datasets, f"load_{name}")()
    load_dataset(f"sklearn:{name}")
    monkeypatch.delattr(datasets, f"load_{name}")
    kept = load_dataset(f"sklearn:{name}", drop=[str(bunch.feature_names[0])])
    np.testing.assert_array_equal(kept.X, bunch.data[:, 1:], strict=True)
    np.testing.assert_array_equal(kept.y, bunch.target)
    assert len(list(folder.iterdir())) == 1


def test_a_file_cut_or_changed_anywhere_never_gives_another_value(folder):
    value = [0.1, "β", 3]
    cache.from_library("numpy", "a", lambda: value)
    (path,) = folder.iterdir()
    whole = path.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            assert cache.from_library("numpy", "a", lambda: value) == value


def test_another_version_of_the_library_is_asked_again(folder, monkeypatch):
    assert [cache.from_library("numpy", "a", lambda n=n: n) for n in (1, 2)] == [1, 1]
    monkeypatch.setattr("importlib.metadata.version", lambda _: "99")
    assert cache.from_library("numpy", "a", lambda: 3) == 3
    assert len(list(folder.iterdir())) == 2


def test_a_folder_that_cannot_be_made_is_no_error(folder):
    folder.write_text("a file")
    assert cache.from_library("numpy", "a", lambda: 1) == 1


@pytest.mark.parametrize(("enabled", "kept"), [("true", 1), ("False", 0)])
def test_jax_s_switch_turns_it_off(tmp_path, enabled, kept):
    code = "from gdbench._support import cache, process; process.take_over(); cache.from_library('numpy', 'a', int)"
    variables = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_ENABLE_COMPILATION_CACHE": enabled}
    subprocess.run([sys.executable, "-c", code], env=os.environ | variables, check=True)
    assert len(list(tmp_path.iterdir())) == kept
