import gzip

import pytest

from gdbench import InputError
from gdbench.data import files, load_dataset, load_matrix

pytestmark = pytest.mark.quick

TEXT = "x,y\n1,a\n2,é\n"


@pytest.mark.parametrize("load", [load_dataset, load_matrix])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.encode("latin-1"), "line 3: the text is not UTF-8"),
        (TEXT.encode("utf-16"), "not UTF-8"),
        (TEXT.encode("utf-16-le"), "not UTF-8"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-9], "damaged or cut short"),
        (b" \n", "is empty"),
    ],
    ids=["latin-1", "utf-16", "utf-16 without a mark", "cut archive", "blank"],
)
def test_unreadable_content(write, load, content, message):
    with pytest.raises(InputError, match=f"sample.*{message}"):
        load(write(content))


def test_paths_that_are_not_files(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*absent\.csv"):
        load_dataset(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="is not a file"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit_holds_after_decompression(write, monkeypatch, pack):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1000)
    with pytest.raises(InputError, match="more than the limit"):
        load_dataset(write(pack(b"1,2\n" * 300)))


def test_a_runaway_archive_is_stopped(write, monkeypatch):
    monkeypatch.setattr(files, "ANY_EXPANSION_BYTES", 1000)
    with pytest.raises(InputError, match="expands to over 200 times"):
        load_dataset(write(gzip.compress(b"0" * 10**6)))
