"""What writing a report or an export does to the files that are already there."""

import errno
import hashlib
from pathlib import Path

import pandas as pd
import pytest

from gdbench import InputError
from gdbench._report.document import Section, Table
from gdbench._report.export import export_files
from gdbench._report.export_folder import RECORD, write_files
from tests.analysis.by_hand import results, run

pytestmark = pytest.mark.quick


def export(folder, *names, value=1):
    tables = [Table(name, "", "", pd.DataFrame({"n": [value]})) for name in names]
    return write_files(folder, export_files([Section("", tables)]))


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.is_dir() or path.read_bytes() for path in folder.rglob("*")}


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
    tables = tmp_path / "tables"
    (tables / "mine.csv").write_text("mine")
    (tables / "gone.tex").write_text("edited")
    export(tmp_path, "kept", value=2)
    assert set(contents(tables)) == {"kept.tex", "kept.md", "kept.csv", "mine.csv", "gone.tex"}
    assert (tables / "kept.csv").read_text() == "n\n2\n"


def test_folders_go_with_their_last_file(tmp_path):
    write_files(tmp_path, [("problems/p/a.svg", b""), ("figures/b.svg", b"")])
    (tmp_path / "mine").mkdir()
    (tmp_path / "figures/notes.txt").touch()
    write_files(tmp_path, [])
    assert set(contents(tmp_path)) == {RECORD, "mine", "figures", "figures/notes.txt"}


def test_a_flat_export_is_moved_into_folders(tmp_path):
    checksum = hashlib.sha256(b"old").hexdigest()
    (tmp_path / RECORD).write_text(f"{checksum}  a.csv\n{checksum}  a.tex\n")
    (tmp_path / "a.csv").write_text("old")
    (tmp_path / "a.tex").write_text("edited")
    export(tmp_path, "a")
    assert set(contents(tmp_path)) == {RECORD, "a.tex", "tables", "tables/a.tex", "tables/a.md", "tables/a.csv"}


def test_a_file_where_a_folder_belongs_is_named_and_nothing_is_replaced(tmp_path):
    export(tmp_path, "ranking")
    (tmp_path / "tables").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="tables: "):
        export(tmp_path, "ranking", "a", value=2)
    assert contents(tmp_path) == before


def test_the_next_export_cleans_up_after_one_that_stopped_half_way(tmp_path):
    export(tmp_path, "a")
    (tmp_path / "tables/b.csv").mkdir()
    with pytest.raises(InputError, match="cannot be written"):
        export(tmp_path, "b")
    export(tmp_path, "c")
    assert set(contents(tmp_path / "tables")) == {"b.csv", "c.tex", "c.md", "c.csv"}


@pytest.mark.parametrize("start", ["../", "tables/../../", "link/", "{outside}/"])
def test_a_damaged_record_removes_nothing(tmp_path, start):
    folder = tmp_path / "export"
    export(folder, "a")
    (folder / "link").symlink_to(tmp_path)
    (tmp_path / "a.csv").write_bytes((folder / "tables/a.csv").read_bytes())
    record = (folder / RECORD).read_bytes().replace(b"tables/", start.format(outside=tmp_path).encode())
    (folder / RECORD).write_bytes(b"\xff\n" + record)
    export(folder, "b")
    assert (tmp_path / "a.csv").exists()
    assert (folder / "tables/a.csv").exists()
