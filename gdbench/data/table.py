"""Reads a delimited table. Arrow parses it; lines are counted again only to word a message."""

import functools
import re
from collections.abc import Collection
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gdbench.data.arrays import Origin
from gdbench.data.cells import shown
from gdbench.data.columns import Table
from gdbench.data.layout import Layout, find_layout, records, sniff_separator
from gdbench.data.numerals import any_true, trimmed
from gdbench.errors import InputError

_TOTAL = re.compile(r"(grand )?totals?:?|sum|mean|average|summe|gesamt", re.IGNORECASE)
_FRACTION = r"^-?\d*[.,]\d*[1-9]\d*$"


def read_table(text: str, source: str, header: bool | None, wanted: Collection[str], separator: str = "") -> Table:
    """The columns as text, without blank rows, blank unnamed columns and an unnamed index."""
    separator = separator or sniff_separator(text)
    if separator == " ":
        text = _single_spaced(text)
    layout = find_layout(text, separator, source, header, wanted)

    def line_of(row: int) -> str:
        data = (record for record in records(text, separator, source) if record.line >= layout.first.line)
        for record in islice(data, row, None):
            return f"line {record.line}"
        return f"data row {row + 1}"

    origin = Origin(source, line_of)
    columns = _parse(text, separator, layout, source)
    filled = [pc.not_equal(column, "") for column in columns]
    filled_rows = functools.reduce(pc.or_, filled)
    if not pc.all(filled_rows).as_py():
        columns = [column.filter(filled_rows) for column in columns]
    _refuse_summary_row(columns, origin)

    names = layout.names or [""] * layout.width
    kept = [i for i in range(layout.width) if names[i] or any_true(filled[i])]
    if not layout.names:
        return Table([], [columns[i] for i in kept], origin, separator)
    if not names[kept[0]]:
        index_column = kept.pop(0)
        _require_row_numbers(columns[index_column], origin)
    return Table([names[i] for i in kept], [columns[i] for i in kept], origin, separator)


def _refuse_summary_row(columns: list[pa.StringArray], origin: Origin) -> None:
    """Refuses a last row that starts with a word such as "Total", unless that word is also a label above it."""
    for column in columns[:3]:
        last_row = len(column) - 1
        cell = column[-1].as_py()
        if _TOTAL.fullmatch(cell) and pc.index(column, cell).as_py() == last_row:
            raise InputError(f"{origin.name}, {origin.row(last_row)}: {shown(cell)} marks a summary. Remove the row.")


def _require_row_numbers(index: pa.StringArray, origin: Origin) -> None:
    """Refuses to leave out an unnamed first column that holds fractions, since those are data."""
    is_fraction = pc.match_substring_regex(index, _FRACTION)
    row = pc.index(is_fraction, True).as_py()
    if row >= 0:
        cause = f"{shown(index[row])} is no row number, but the column has no name. Name it or remove it."
        raise origin.error(row, "the first column", cause)


def _single_spaced(text: str) -> str:
    """Columns that are aligned with spaces, as if one space separated them."""
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace("\n ", "\n").replace(" \n", "\n").strip(" ")


def _parse(text: str, separator: str, layout: Layout, source: str) -> list[pa.StringArray]:
    """Parses with Arrow, and falls back on the slower parser wherever Arrow fails or may be wrong."""
    body = text[layout.first.offset :].encode()
    has_quotes = b'"' in body
    names = [str(i) for i in range(layout.width)]

    def skip_if_blank(row: csv.InvalidRow) -> str:
        if row.text.strip(f'{separator} \t"'):
            return "error"
        return "skip"

    try:
        table = csv.read_csv(
            pa.BufferReader(body),
            # Threads would gain nothing, since each needs Python's global lock to call `skip_if_blank`.
            csv.ReadOptions(column_names=names, block_size=2**26, use_threads=False),
            csv.ParseOptions(delimiter=separator, newlines_in_values=has_quotes, invalid_row_handler=skip_if_blank),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
        columns = [trimmed(column.combine_chunks()) for column in table.columns]
    except pa.ArrowInvalid:
        return _parse_row_by_row(text, separator, layout, source)
    # A line break in a cell may come from an unclosed quote, which swallows the rows after it.
    if has_quotes and any(any_true(pc.match_substring(column, "\n")) for column in columns):
        return _parse_row_by_row(text, separator, layout, source)
    return columns


def _parse_row_by_row(text: str, separator: str, layout: Layout, source: str) -> list[pa.StringArray]:
    """Slower, but it names a ragged line, and takes padding before quotes and stray trailing separators."""
    rows = []
    width = layout.width
    # If the top row's last cell is blank, the last column is only a trailing separator, and a row may lack it.
    top_row = layout.names or layout.first.cells
    used = width
    if not any(top_row[width - 1 :]):
        used = width - 1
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
        padding = [""] * (width - len(cells))
        rows.append(cells[:width] + padding)
    return [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
