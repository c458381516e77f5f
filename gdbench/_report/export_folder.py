"""Replaces the files of an export, and touches no others."""

import hashlib
import itertools
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from gdbench._support.files import TEMPORARY, write_atomically, write_text
from gdbench.errors import InputError

# Lists the files that an export wrote, with their checksums, so that the next one knows which it may remove.
RECORD = ".gdbench-export"
# Every name that an export writes has this form, which cannot lead out of its folder.
_PLAIN_PATH = re.compile(r"([\w-]+/)*[\w-]+\.\w+", re.ASCII)


def write_files(folder: Path, files: Iterable[tuple[str, bytes]]) -> list[Path]:
    """Writes each content under its name, which is relative to `folder` and has "/" between its parts.

    It removes the files of an earlier export that this one lacks, unless they were edited since. Every file is written
    to a temporary folder first, so a full disk or a figure that cannot be drawn leaves the earlier export as it was.
    """
    is_new = not os.path.lexists(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", suffix=TEMPORARY, dir=folder) as staging:
            staged: dict[str, Path] = {}
            for name, content in files:
                staged[name] = Path(staging, str(len(staged)))
                staged[name].write_bytes(content)
            _replace_export(folder, staged)
    except OSError as error:
        place = error.filename if isinstance(error, FileExistsError) else folder
        raise InputError(f"The exports cannot be written to {place}: {error.strerror}.") from None
    finally:
        # The command line exports again wherever it finds this folder, so a failure must not leave an empty one.
        if is_new:
            with suppress(OSError):
                folder.rmdir()  # It fails unless the folder is empty.
    return [folder / name for name in staged]


def _replace_export(folder: Path, staged: Mapping[str, Path]) -> None:
    """Moves the staged files into `folder`, and removes what is left of the earlier export."""
    # A file that stands where a folder belongs is found before anything is replaced.
    for name in staged:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    old_lines = _read_record(folder)
    new_lines = {_record_line(name, path) for name, path in staged.items()}
    # Both exports are recorded while the files move, so that the next one can clean up if this process is killed.
    _write_record(folder, old_lines | new_lines)
    for name, path in staged.items():
        _keep_if_edited(folder, name, old_lines | new_lines)
        write_atomically(folder / name, partial(shutil.move, path))

    old_names = {line.partition("  ")[2] for line in old_lines}
    for name in old_names - staged.keys():
        _remove_stale(folder, name, old_lines)
    _write_record(folder, new_lines)


def _keep_if_edited(folder: Path, name: str, recorded: set[str]) -> None:
    """Copies a file that is about to be replaced to a free name beside it, unless it is as an export wrote it."""
    path = folder / name
    if not path.is_file() or _record_line(name, path) in recorded:
        return
    names = (path.with_stem(f"{path.stem}.edited-{number}") for number in itertools.count(1))
    kept = next(each for each in names if not os.path.lexists(each))
    shutil.copy2(path, kept)
    warnings.warn(f"{path} has been edited, so it is kept as {kept.name}.", stacklevel=2)


def _remove_stale(folder: Path, name: str, recorded: set[str]) -> None:
    """Removes the file if it is as it was written, and then the folders that this leaves empty."""
    if not _PLAIN_PATH.fullmatch(name):
        return
    path = folder / name
    subfolders = [folder / parent for parent in Path(name).parents[:-1]]
    if any(each.is_symlink() for each in (path, *subfolders)):
        return
    if path.is_file() and _record_line(name, path) in recorded:
        path.unlink()
    with suppress(OSError):
        for subfolder in subfolders:
            subfolder.rmdir()  # It fails unless the folder is empty.


def _record_line(name: str, path: Path) -> str:
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()
    return f"{checksum}  {name}"


def _read_record(folder: Path) -> set[str]:
    try:
        text = (folder / RECORD).read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return set()
    return set(text.splitlines())


def _write_record(folder: Path, lines: Iterable[str]) -> None:
    write_text(folder / RECORD, "".join(f"{line}\n" for line in sorted(lines)))
