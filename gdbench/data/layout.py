"""Finds a table's separator, title, header and first row of data."""

import contextlib
import csv
import re
import statistics
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from gdbench.data.cells import is_number, is_word, shown
from gdbench.errors import InputError

# Commas also mark decimals, and spaces also pad, so they count only where the others are absent.
SEPARATORS = "\t;|, "
_HEAD_ROWS = 200


class Record(NamedTuple):
    line: int
    offset: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    """`names` is empty without a header, and otherwise has one name, maybe blank, for each of `width` columns."""

    names: list[str]
    width: int
    first: Record


def sniff_separator(text: str) -> str:
    """Lines vote one by one, so that a title or a ragged row cannot hide the separator."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    votes = []
    for line in [line for line in text.rsplit("\n", 40)[-40:] if line.strip()] or text[:9999].split("\n"):
        with contextlib.suppress(csv.Error):
            # What is inside quotes says nothing about the separator.
            bare = re.sub(r'"[^"]*"|["\']', "x", line.strip()[:2000])
            votes.append(sniffer.sniff(bare, SEPARATORS).delimiter)
    return statistics.mode(reversed(votes)) if votes else ","


def records(text: str, separator: str, source: str) -> Iterator[Record]:
    """Each row that is not blank, with the line and the offset at which it starts."""
    end = 0

    def lines() -> Iterator[str]:
        nonlocal end
        for match in re.finditer(r".*\n|.+", text):
            end = match.end()
            yield match[0]

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    line, offset = 1, 0
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield Record(line, offset, cells)
            line, offset = reader.line_num + 1, end
    except csv.Error:
        raise InputError(
            f"{source}, line {line}: a cell is too long, or its quote is never closed."
        ) from None


def find_layout(
    text: str, separator: str, source: str, header: bool | None, wanted: Collection[str]
) -> Layout:
    """`wanted` holds the column names that the user gave; a row that has them is the header."""
    head = list(islice(records(text, separator, source), _HEAD_ROWS))
    sample = [record.cells for record in head[len(head) // 2 :]]
    width = statistics.mode(map(len, sample)) if sample else 0
    columns = list(zip(*(cells for cells in sample if len(cells) == width), strict=True))
    numeric = [i for i, c in enumerate(columns) if sum(map(is_number, c)) >= max(1, sum(map(is_word, c)))]
    half = sum(map(any, columns)) / 2

    def numbers(record: Record) -> list[str]:
        return [cell for i in numeric for cell in record.cells[i : i + 1] if is_number(cell)]

    def has_words(record: Record) -> bool:
        return any(is_word(cell) for i in numeric for cell in record.cells[i : i + 1])

    def filled(record: Record) -> int:
        return sum(map(bool, record.cells[:width]))

    start = next(
        (i for i, r in enumerate(head) if numbers(r) and (filled(r) > half or not has_words(r))), None
    )
    if start is None:
        raise InputError(
            f"{source} has no rows of numbers. It should be LIBSVM, or a table with commas, semicolons or tabs."
        )
    # Rows whose numbers are all missing are data too.
    while start and len(head[start - 1].cells) == width and not has_words(head[start - 1]):
        start -= 1

    full = [i for i in range(start) if filled(head[i]) > half or filled(head[i]) == width - 1 > 0]
    top = max(full, key=lambda i: (len(head[i].cells) == width, filled(head[i])), default=start)
    cells = head[top].cells
    if header is None:
        if top < start:
            # A name does not recur among its own column's labels.
            doubt = (
                len(head) > 2
                and any(c in column and is_word(c) for c, column in zip(cells, columns, strict=False))
                and top < len(head) // 2
            )
        else:
            found = numbers(head[top])
            # pandas names columns 0, 1, 2, ... when they have no names.
            counting = len(found) > 1 and found == [str(i) for i in range(len(found))]
            doubt = has_words(head[top]) or counting
        named = bool(wanted) and {name.strip().casefold() for name in wanted} <= {c.casefold() for c in cells}
        indexed = doubt and not cells[0] and _counts_rows(head[top + 1 :])
        if doubt and not (named or indexed):
            raise InputError(
                f"{source}, line {head[top].line}: {shown(separator.join(cells))} could be column names or data. "
                "Set header=True or header=False."
            )
        header = top < start or doubt
    if top + header == len(head):
        raise InputError(f"{source} has a header but no rows of data.")
    if top:
        warnings.warn(
            f"{source}: what is above line {head[top].line} was skipped as a title "
            f"({shown(' '.join(head[0].cells).strip())}).",
            stacklevel=2,
        )
    names = _names(head[top], head[top + 1 :], width, source) if header else []
    return Layout(names, width, head[top + header])


def _counts_rows(rows: list[Record]) -> bool:
    firsts = [row.cells[0] for row in rows]
    return any(firsts == [str(i + base) for i in range(len(rows))] for base in (0, 1))


def _names(header: Record, rows: list[Record], width: int, source: str) -> list[str]:
    names = header.cells[1:] if header.cells[0] == "#" and len(header.cells) > width else list(header.cells)
    names[0] = names[0].removeprefix("# ")
    while names and not names[-1]:
        names.pop()
    used = max((i + 1 for row in rows for i, cell in enumerate(row.cells[:width]) if cell), default=0)
    unnamed_last = len(header.cells) >= width
    if len(names) == used - 1 and not unnamed_last and (_counts_rows(rows) or is_word(rows[0].cells[0])):
        # R's write.table leaves out the separator before the first name.
        names.insert(0, "")
    if len(names) > width or (len(names) < used and not unnamed_last):
        raise InputError(
            f"{source}, line {header.line}: the header has {len(names)} names, but the rows have {used} cells. "
            "Name every column, and put quotes round any cell that holds the separator."
        )
    return names + [""] * (width - len(names))
