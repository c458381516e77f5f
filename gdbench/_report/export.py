"""A document's figures as PDF and SVG, and its tables as LaTeX, Markdown and CSV."""

import hashlib
import os
import re
import shutil
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from gdbench._report.document import Figure, Section, Table, walk
from gdbench._report.markup import as_latex, as_markdown, markdown_text
from gdbench._report.page import document
from gdbench._report.vega import as_svgs
from gdbench._store.tables import Tables
from gdbench._support.files import TEMPORARY, write_atomically, write_text
from gdbench.analysis.spreadsheet import as_csv
from gdbench.errors import InputError

_LONGEST_STEM = 100
# Lists the files that an export wrote, with their checksums, so that the next one knows which it may remove.
RECORD = ".gdbench-export"


def export(tables: Tables, folder: Path) -> list[Path]:
    """Exports everything in the report."""
    return write_exports(document(tables).sections, folder)


def write_exports(sections: Sequence[Section], folder: Path) -> list[Path]:
    """Writes the files side by side in `folder`, with the figures' captions in `captions.md`.

    It removes the files of an earlier export that this one lacks, unless they were edited since. Every file is written
    to a temporary folder first, so a full disk or a figure that cannot be drawn leaves the earlier export as it was.
    """
    folder = Path(folder)
    is_new = not os.path.lexists(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", suffix=TEMPORARY, dir=folder) as staging:
            staged = []
            for name, content in _files(sections):
                path = Path(staging, name)
                path.write_bytes(content)
                staged.append(path)
            _replace_export(folder, staged)
    except OSError as error:
        raise InputError(f"The exports cannot be written to {folder}: {error.strerror}.") from None
    finally:
        # The command line exports again wherever it finds this folder, so a failure must not leave an empty one.
        if is_new:
            with suppress(OSError):
                folder.rmdir()  # It fails unless the folder is empty.
    return [folder / path.name for path in staged]


def _replace_export(folder: Path, staged: list[Path]) -> None:
    """Moves the staged files into `folder`, and removes what is left of the earlier export."""
    old_lines = _read_record(folder)
    new_lines = {_record_line(path) for path in staged}
    # Both exports are recorded while the files move, so that the next one can clean up if this process is killed.
    _write_record(folder, old_lines | new_lines)
    for path in staged:
        write_atomically(folder / path.name, partial(shutil.move, path))

    old_names = {line.partition("  ")[2] for line in old_lines}
    stale_names = old_names - {path.name for path in staged}
    for path in list(folder.iterdir()):
        is_stale = path.name in stale_names and path.is_file() and not path.is_symlink()
        if is_stale and _record_line(path) in old_lines:
            path.unlink()
    _write_record(folder, new_lines)


def _record_line(path: Path) -> str:
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()
    return f"{checksum}  {path.name}"


def _read_record(folder: Path) -> set[str]:
    try:
        text = (folder / RECORD).read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return set()
    return set(text.splitlines())


def _write_record(folder: Path, lines: Iterable[str]) -> None:
    write_text(folder / RECORD, "".join(f"{line}\n" for line in sorted(lines)))


def _files(sections: Sequence[Section]) -> Iterator[tuple[str, bytes]]:
    """The name and the content of each file."""
    import vl_convert

    # A block that the document shows twice is exported once.
    blocks = dict.fromkeys(block for block in walk(sections) if isinstance(block, Figure | Table))
    svgs = as_svgs(block.spec() for block in blocks if isinstance(block, Figure))
    table_stems = {"captions"}
    figure_stems: set[str] = set()
    captions = []
    for block in blocks:
        if isinstance(block, Table):
            stem = _new_stem(block.name, table_stems)
            numbers = block.frame if block.raw is None else block.raw
            yield f"{stem}.tex", as_latex(block, stem).encode()
            yield f"{stem}.md", as_markdown(block).encode()
            yield f"{stem}.csv", as_csv(numbers).encode()
        else:
            stem = _new_stem(block.name, figure_stems)
            svg = next(svgs)
            yield f"{stem}.svg", svg.encode()
            yield f"{stem}.pdf", vl_convert.svg_to_pdf(svg)
            captions.append(f"- `{stem}`: **{markdown_text(block.title)}.** {markdown_text(block.caption)}\n")
    if captions:
        yield "captions.md", "".join(captions).encode()


def _new_stem(name: str, taken: set[str]) -> str:
    """A file name that every file system and `\\includegraphics` accept. It is not in `taken`, and is added to it."""
    ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    base = re.sub(r"[^a-z0-9_]+", "-", ascii_name.lower()).strip("-") or "unnamed"
    if len(base) > _LONGEST_STEM:
        half = _LONGEST_STEM // 2
        base = f"{base[:half]}-{base[-half:]}"
    stem = base
    copy = 1
    while stem in taken:
        copy += 1
        stem = f"{base}-{copy}"
    taken.add(stem)
    return stem
