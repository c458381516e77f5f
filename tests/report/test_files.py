"""What writing a report or an export does to the files that are already there."""

import errno
from pathlib import Path

import pandas as pd
import pytest

from gdbench import InputError
from gdbench._report.document import Section, Table
from gdbench._report.export import RECORD, write_exports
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


@pytest.mark.parametrize("good_writes", [0, 4, 6])
def test_a_full_disk_leaves_the_earlier_export(tmp_path, monkeypatch, good_writes):
    export(tmp_path, "a", "b")
    before = contents(tmp_path)
    fill_the_disk(monkeypatch, after=good_writes)
    with pytest.raises(InputError, match="No space left"):
        export(tmp_path, "a", "c", value=2)
    assert contents(tmp_path) == before


def test_exporting_again_removes_only_what_gdbench_wrote_and_no_longer_writes(tmp_path):
    export(tmp_path, "kept", "gone")
    (tmp_path / "mine.csv").write_text("mine")
    (tmp_path / "gone.tex").write_text("edited")
    export(tmp_path, "kept", value=2)
    assert set(contents(tmp_path)) == {RECORD, "kept.tex", "kept.md", "kept.csv", "mine.csv", "gone.tex"}
    assert (tmp_path / "kept.csv").read_text() == "n\n2\n"


def test_the_next_export_cleans_up_after_one_that_stopped_half_way(tmp_path):
    export(tmp_path, "a")
    (tmp_path / "b.csv").mkdir()
    with pytest.raises(InputError, match="cannot be written"):
        export(tmp_path, "b")
    export(tmp_path, "c")
    assert {path.name for path in tmp_path.iterdir()} == {RECORD, "b.csv", "c.tex", "c.md", "c.csv"}


def test_a_damaged_record_removes_nothing(tmp_path):
    folder = tmp_path / "export"
    export(folder, "a")
    (tmp_path / "a.csv").write_bytes((folder / "a.csv").read_bytes())
    record = (folder / RECORD).read_bytes()
    (folder / RECORD).write_bytes(b"\xff\n" + record.replace(b"  a.", b"  ../a."))
    export(folder, "b")
    assert (tmp_path / "a.csv").exists()
    assert (folder / "a.csv").exists()
