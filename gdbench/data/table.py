"""Reads a delimited table. Arrow parses it; lines are counted again only to word a message."""

import functools
import re
from collections.abc import Collection
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gdbench.data.arrays import Origin
from gdbench.data.cells import shown
from gdbench.data.columns import Table
from gdbench.data.layout import Layout, find_layout, records, sniff_separator
from gdbench.data.numerals import trimmed
from gdbench.errors import InputError

_TOTAL = re.compile(r"(grand )?totals?:?|sum|mean|average|summe|gesamt", re.IGNORECASE)


def read_table(text: str, source: str, header: bool | None, wanted: Collection[str]) -> Table:
    """The columns as text, without blank rows, blank unnamed columns and an unnamed index."""
    separator = sniff_separator(text)
    if separator == " ":
        text = _single_spaced(text)
    layout = find_layout(text, separator, source, header, wanted)

    def line(row: int) -> str:
        rows = (record for record in records(text, separator, source) if record.line >= layout.first.line)
        return next((f"line {record.line}" for record in islice(rows, row, None)), f"data row {row + 1}")

    origin = Origin(source, line)
    columns = _parse(text, separator, layout, source)
    filled = [pc.not_equal(column, "") for column in columns]
    rows = functools.reduce(pc.or_, filled)
    if not pc.all(rows).as_py():
        columns = [column.filter(rows) for column in columns]
    names = layout.names or [""] * layout.width
    kept = [i for i in range(layout.width) if names[i] or pc.any(filled[i]).as_py()]
    for column in columns[:3]:
        if _TOTAL.fullmatch(last := column[-1].as_py()) and pc.index(column, last).as_py() == len(column) - 1:
            raise InputError(f"{source}, {line(len(column) - 1)}: {shown(last)} marks a summary. Remove the row.")
    if layout.names and not names[kept[0]]:
        index = columns[kept.pop(0)]
        if (row := pc.index(pc.match_substring_regex(index, r"^-?\d*[.,]\d*[1-9]\d*$"), True).as_py()) >= 0:
            cause = f"{shown(index[row])} is no row number, but the column has no name. Name it or remove it."
            raise origin.error(row, "the first column", cause)
    return Table([names[i] for i in kept if layout.names], [columns[i] for i in kept], origin, separator)


def _single_spaced(text: str) -> str:
    """Columns that are aligned with spaces, as if one space separated them."""
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace("\n ", "\n").replace(" \n", "\n").strip(" ")


def _parse(text: str, separator: str, layout: Layout, source: str) -> list[Any]:
    body = text[layout.first.offset :].encode()
    names = [str(i) for i in range(layout.width)]
    try:
        table = csv.read_csv(
            pa.BufferReader(body),
            # Arrow's threads would have to take turns with Python to run the handler of invalid rows.
            csv.ReadOptions(column_names=names, block_size=2**26, use_threads=False),
            csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=b'"' in body,
                invalid_row_handler=lambda row: "error" if row.text.strip(f'{separator} \t"') else "skip",
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
        columns = [trimmed(column.combine_chunks()) for column in table.columns]
        # An unclosed quote swallows the rows after it, which in a label would go unnoticed.
        if b'"' not in body or not any(pc.any(pc.match_substring(c, "\n")).as_py() for c in columns):
            return columns
    except pa.ArrowInvalid:
        pass
    return _parse_row_by_row(text, separator, layout, source)


def _parse_row_by_row(text: str, separator: str, layout: Layout, source: str) -> list[Any]:
    """Slower, but it names a ragged line, and takes padding before quotes and stray trailing separators."""
    rows, width = [], layout.width
    # Names, or else the first row, show whether the last column is only a trailing separator.
    used = width if any((layout.names or layout.first.cells)[width - 1 :]) else width - 1
    for line, _, cells in records(text, separator, source):
        if line < layout.first.line:
            continue
        if any(cell.count(separator) >= max(1, used - 1) and "\n" in cell for cell in cells):
            raise InputError(f"{source}, line {line}: a quote is not closed, so it swallows the next rows.")
        if len(cells) < used or any(cells[width:]):
            raise InputError(
                f"{source}, line {line}: the table has {used} columns, but this row has {len(cells)} "
                f"({shown(separator.join(cells))}). Correct it, or remove it if it is not data."
            )
        rows.append(cells[:width] + [""] * (width - len(cells)))
    return [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
