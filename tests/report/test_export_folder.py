import pytest

from gdbench._report.export_folder import write_files


def test_an_edited_export_is_kept_beside_the_new_one(tmp_path):
    write_files(tmp_path, [("table.tex", b"first"), ("other.tex", b"first")])
    for edit in ("mine", "mine again"):
        (tmp_path / "table.tex").write_text(edit)
        with pytest.warns(UserWarning, match="has been edited"):
            write_files(tmp_path, [("table.tex", b"new"), ("other.tex", b"new")])
    assert {path.name: path.read_text() for path in tmp_path.glob("*.tex")} == {
        "table.tex": "new",
        "other.tex": "new",
        "table.edited-1.tex": "mine",
        "table.edited-2.tex": "mine again",
    }
