"""What writing a report or an export does to the files that are already there."""

import errno
from pathlib import Path

import pandas as pd
import pytest

from gdbench import InputError
from gdbench._report.document import Section, Table
from gdbench._report.export import write_exports
from tests.analysis.by_hand import results, run

pytestmark = pytest.mark.quick


def export(folder, *names, value=1):
    tables = [Table(name, "", "", pd.DataFrame({"n": [value]})) for name in names]
    return write_exports([Section("", tables)], folder)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def fill_the_disk(monkeypatch, after=0):
    """The write that follows `after` good ones stops half way."""
    write_bytes = Path.write_bytes
    written = []

    def write(path, data):
        written.append(path)
        if len(written) <= after:
            return write_bytes(path, data)
        write_bytes(path, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write)


def test_a_full_disk_leaves_the_earlier_report(tmp_path, monkeypatch):
    results(run("p", "m", 5)).report(tmp_path / "report.html")
    before = contents(tmp_path)
    fill_the_disk(monkeypatch)
    with pytest.raises(InputError, match="No space left"):
        results(run("q", "m", 5)).report(tmp_path / "report.html")
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_the_earlier_export(tmp_path, monkeypatch):
    export(tmp_path, "a", "b")
    before = contents(tmp_path)
    fill_the_disk(monkeypatch)
    with pytest.raises(InputError, match="No space left"):
        export(tmp_path, "a", "c", value=2)
    assert contents(tmp_path) == before
