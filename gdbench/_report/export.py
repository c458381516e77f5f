"""A document's figures as PDF and SVG, and its tables as LaTeX, Markdown and CSV."""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from gdbench._report.document import Figure, Section, Table, walk
from gdbench._report.markup import as_latex, as_markdown, markdown_text
from gdbench._report.page import document
from gdbench._store.tables import Tables
from gdbench._support.files import write_atomically
from gdbench.analysis.spreadsheet import as_csv
from gdbench.errors import InputError

_LONGEST_STEM = 100


def export(tables: Tables, folder: Path) -> list[Path]:
    """Exports everything in the report."""
    return write_exports(document(tables)[1], folder)


def write_exports(sections: Sequence[Section], folder: Path) -> list[Path]:
    """Writes the files side by side in `folder`, with the figures' captions in `captions.md`."""
    folder, written = Path(folder), []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in _files(sections):
            written.append(folder / name)
            data = content if isinstance(content, bytes) else content.encode()
            write_atomically(folder / name, partial(Path.write_bytes, data=data))
    except OSError as error:
        raise InputError(f"The exports cannot be written to {folder}: {error.strerror}.") from None
    return written


def _files(sections: Sequence[Section]) -> Iterator[tuple[str, str | bytes]]:
    import vl_convert

    taken: dict[type, set[str]] = {Figure: set(), Table: {"captions"}}
    captions = []
    for block in dict.fromkeys(each for each in walk(sections) if isinstance(each, Figure | Table)):
        if isinstance(block, Table):
            stem = _stem(block.name, taken[Table])
            yield f"{stem}.tex", as_latex(block, stem)
            yield f"{stem}.md", as_markdown(block)
            yield f"{stem}.csv", as_csv(block.frame if block.raw is None else block.raw)
        else:
            stem, svg = _stem(block.name, taken[Figure]), vl_convert.vegalite_to_svg(block.spec())
            yield f"{stem}.svg", svg
            yield f"{stem}.pdf", vl_convert.svg_to_pdf(svg)
            captions.append(f"- `{stem}`: **{markdown_text(block.title)}.** {markdown_text(block.caption)}\n")
    if captions:
        yield "captions.md", "".join(captions)


def _stem(name: str, taken: set[str]) -> str:
    """A new file name that every file system and `\\includegraphics` accept."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    stem = re.sub(r"[^a-z0-9_]+", "-", plain).strip("-") or "unnamed"
    if len(stem) > _LONGEST_STEM:
        stem = f"{stem[: _LONGEST_STEM // 2]}-{stem[-_LONGEST_STEM // 2 :]}"
    numbered = (f"{stem}-{number}" for number in itertools.count(2))
    stem = next(each for each in itertools.chain([stem], numbered) if each not in taken)
    taken.add(stem)
    return stem
