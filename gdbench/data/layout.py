"""Finds a table's separator, title, header and first row of data."""

import contextlib
import csv
import re
import statistics
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

from gdbench.data.cells import is_number, is_word, shown
from gdbench.errors import InputError

MAX_COLUMNS = 100_000
# In order of preference. Commas come after semicolons since they also mark decimals, and spaces last since they pad.
_SEPARATORS = "\t;,| "


class Record(NamedTuple):
    """A row of cells, with the line (from 1) and the offset in the text at which it starts."""

    line: int
    offset: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    """The header, the number of columns, and the first row of data.

    `names` is empty without a header, and otherwise holds `width` names, some perhaps blank.
    """

    names: list[str]
    width: int
    first: Record


def sniff_separator(text: str) -> str:
    """The commonest separator of the last 40 lines. Each is sniffed alone, so that a ragged row cannot mislead."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    votes = []
    tail = text[-(2**22) :].rstrip()
    last_lines = tail.rsplit("\n", 40)[-40:]
    for line in reversed(last_lines):
        with contextlib.suppress(csv.Error):
            # What is inside quotes says nothing about the separator.
            bare = re.sub(r'"[^"]*"|["\']', "x", line.strip()[:2000])
            votes.append(sniffer.sniff(bare, _SEPARATORS).delimiter)
    if not votes:
        return ","
    return statistics.mode(votes)


def records(text: str, separator: str, source: str) -> Iterator[Record]:
    """Each row that is not blank, with the line and the offset at which it starts."""
    end = 0

    def lines() -> Iterator[str]:
        nonlocal end
        for match in re.finditer(r".*\n|.+", text):
            if match[0].count(separator) > MAX_COLUMNS:
                raise InputError(
                    f"{source}, line {line}: the limit for a table is {MAX_COLUMNS:,} columns. "
                    "Use LIBSVM or arrays for wider data."
                )
            end = match.end()
            yield match[0]

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    line, offset = 1, 0
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield Record(line, offset, cells)
            line, offset = reader.line_num + 1, end
    except csv.Error:
        raise InputError(f"{source}, line {line}: a cell is too long, or a quote is not closed.") from None


def find_layout(text: str, separator: str, source: str, header: bool | None, wanted: Collection[str]) -> Layout:
    """Tells the title, the header and the data apart, by comparing the first rows with those further down.

    `header` is None to guess. `wanted` holds the column names that the user gave: a row with them all is the header.
    """
    rows = records(text, separator, source)
    head = list(islice(rows, 20))
    if head and head[-1].offset < 100_000:  # The rows are short, so more of them cost little.
        head += islice(rows, 180)
    shape = _shape_of(head[len(head) // 2 :])
    data_start = _data_start(head, shape, source)
    top = _top_row(head, data_start, shape)
    first = head[top]
    below = head[top + 1 :]

    if header is None:
        is_above_data = top < data_start
        ambiguous = _is_ambiguous(first, below, shape, is_above_data)
        if ambiguous and not _is_surely_header(first, below, wanted):
            raise InputError(
                f"{source}, line {first.line}: {shown(separator.join(first.cells))} could be column names or "
                "data. Set header=True or header=False."
            )
        header = is_above_data or ambiguous

    if not header:
        layout = Layout([], shape.width, first)
    elif below:
        layout = Layout(_names(first, below, shape.width, source), shape.width, below[0])
    else:
        raise InputError(f"{source} has a header but no rows of data.")
    if top > 0:
        title = shown(" ".join(head[0].cells).strip())
        warnings.warn(f"{source}: skipped the title above line {first.line} ({title}).", stacklevel=1)
    return layout


@dataclass(frozen=True)
class _Shape:
    """What a row of data looks like: its width, which columns hold numbers, and how many columns are not blank."""

    width: int
    numeric_columns: list[int]
    used_columns: int

    def _numeric_cells(self, row: Record) -> list[str]:
        return [row.cells[i] for i in self.numeric_columns if i < len(row.cells)]

    def numbers(self, row: Record) -> list[str]:
        """The numbers that the row has in the numeric columns."""
        return [cell for cell in self._numeric_cells(row) if is_number(cell)]

    def has_words(self, row: Record) -> bool:
        """Whether the row has a word where a number belongs."""
        return any(map(is_word, self._numeric_cells(row)))

    def filled(self, row: Record) -> int:
        """The number of cells that are not blank."""
        return sum(map(bool, row.cells[: self.width]))

    def is_mostly_filled(self, row: Record) -> bool:
        return self.filled(row) > self.used_columns / 2

    def has_width(self, row: Record) -> bool:
        return len(row.cells) == self.width


def _shape_of(sample: list[Record]) -> _Shape:
    if not sample:
        return _Shape(width=0, numeric_columns=[], used_columns=0)
    # On a tie the later row wins, as it is the likelier to be data.
    width = statistics.mode(len(row.cells) for row in reversed(sample))
    regular_rows = [row.cells for row in sample if len(row.cells) == width]
    columns = list(zip(*regular_rows, strict=True))
    numeric_columns = []
    for i, column in enumerate(columns):
        numbers = sum(map(is_number, column))
        words = sum(map(is_word, column))
        if numbers >= max(1, words):
            numeric_columns.append(i)
    return _Shape(width, numeric_columns, used_columns=sum(map(any, columns)))


def _data_start(head: list[Record], shape: _Shape, source: str) -> int:
    """The index of the first row that looks like data."""
    if not shape.numeric_columns:
        return _text_data_start(head, shape, source)
    for index, row in enumerate(head):
        looks_like_title = shape.has_words(row) and not shape.is_mostly_filled(row)
        if shape.numbers(row) and not looks_like_title:
            start = index
            break
    else:
        raise _no_table(source)
    # Rows whose numbers are all missing are data too.
    while start > 0 and shape.has_width(head[start - 1]) and not shape.has_words(head[start - 1]):
        start -= 1
    return start


def _text_data_start(head: list[Record], shape: _Shape, source: str) -> int:
    """In a table without numbers, the index of the first row that has a word which recurs in its column."""
    for index, row in enumerate(head):
        words = _labels_below_words(row, head[index + 1 :])
        if shape.has_width(row) and shape.is_mostly_filled(row) and _any_recurs(words):
            return index
    raise _no_table(source)


def _no_table(source: str) -> InputError:
    return InputError(
        f"{source} has no rows of numbers or of recurring labels. It should be a LIBSVM file, or a table whose cells "
        "are separated by commas, semicolons or tabs."
    )


def _top_row(head: list[Record], data_start: int, shape: _Shape) -> int:
    """The index of the row above the data that is most like a header, or else of the first row of data."""

    def likeness(index: int) -> tuple[bool, int]:
        return shape.has_width(head[index]), shape.filled(head[index])

    candidates = [index for index in range(data_start) if shape.is_mostly_filled(head[index])]
    return max(candidates, key=likeness, default=data_start)


def _is_ambiguous(first: Record, below: list[Record], shape: _Shape, is_above_data: bool) -> bool:
    """Whether `first` could be either column names or data."""
    words = _labels_below_words(first, below)
    if is_above_data:
        # It looks like a header, unless one of its words is also a label in that column.
        return _any_recurs(words)

    numbers = shape.numbers(first)
    # pandas writes 0, 1, 2, ... for columns that have no names.
    counts_columns = len(numbers) > 1 and _counts_from(0, numbers)
    has_odd_word = not _any_recurs(words) and any(_is_odd_one_out(word, labels) for word, labels in words)
    return shape.has_words(first) or counts_columns or has_odd_word or _is_a_scale(first, below)


def _is_surely_header(first: Record, below: list[Record], wanted: Collection[str]) -> bool:
    """Whether `first` has every name that the user gave, or a blank cell above a column of row numbers."""
    wanted_names = {name.strip().casefold() for name in wanted}
    cells = {cell.casefold() for cell in first.cells}
    if wanted_names and wanted_names <= cells:
        return True
    return not first.cells[0] and _counts_rows(below)


def _labels_below_words(first: Record, below: list[Record]) -> list[tuple[str, Counter[str]]]:
    """Each word of `first`, with the counts of the labels in its column. Copies of `first` are not counted."""
    other_rows = [row.cells for row in below if row.cells != first.cells]
    words = []
    for i, cell in enumerate(first.cells):
        if is_word(cell):
            labels = Counter(cells[i] for cells in other_rows if i < len(cells))
            words.append((cell, labels))
    return words


def _any_recurs(words: list[tuple[str, Counter[str]]]) -> bool:
    return any(word in labels for word, labels in words)


def _is_odd_one_out(word: str, labels: Counter[str]) -> bool:
    """Whether `word` never recurs in a column of several labels that all occur at least three times."""
    return word not in labels and len(labels) > 1 and min(labels.values()) > 2


def _differences(row: Record) -> set[int]:
    """The differences between neighbouring cells. Empty unless all the cells are whole numbers."""
    cells = [cell for cell in row.cells if cell]
    if not all(re.fullmatch(r"-?[0-9]{1,18}", cell) for cell in cells):
        return set()
    return {int(right) - int(left) for left, right in pairwise(cells)}


def _is_a_scale(first: Record, below: list[Record]) -> bool:
    """Whether `first` is rising whole numbers, as years and wavelengths are, and the rows below are not like it."""
    differences = _differences(first)
    count = sum(map(bool, first.cells))
    rises = min(differences, default=0) > 0
    if count < 3 or len(below) < 3 or not rises:
        return False
    differences_below = [_differences(row) for row in below]
    if not any(differences_below):
        return True
    # Whole numbers lie below too, so it is a scale only if it alone is evenly spaced.
    evenly_spaced = count > 3 and len(differences) == 1
    return evenly_spaced and all(len(each) != 1 for each in differences_below)


def _counts_from(base: int, cells: list[str]) -> bool:
    return cells == [str(base + i) for i in range(len(cells))]


def _counts_rows(rows: list[Record]) -> bool:
    """Whether the first column numbers the rows, from 0 or from 1."""
    first_column = [row.cells[0] for row in rows]
    return _counts_from(0, first_column) or _counts_from(1, first_column)


def _names(header: Record, rows: list[Record], width: int, source: str) -> list[str]:
    """Exactly `width` names, with a blank for an unnamed index and for a trailing separator."""
    names = list(header.cells)
    # np.savetxt starts its header with "# ", which is a cell of its own if spaces separate.
    if names[0] == "#" and len(names) > width:
        del names[0]
    names[0] = names[0].removeprefix("# ")
    if len(names) < width:
        last_column = [row.cells[width - 1] for row in rows if len(row.cells) >= width]
        used = width
        if not any(last_column):
            used = width - 1
        if len(names) == used - 1 and (_counts_rows(rows) or is_word(rows[0].cells[0])):
            # R's write.table leaves out the separator before the first name.
            names.insert(0, "")
        if len(names) == used:
            names += [""] * (width - used)
    if len(names) < width or any(names[width:]):
        raise InputError(
            f"{source}, line {header.line}: the header has {len(names)} names, but the rows have {width} "
            "cells. Name every column, and quote any cell that holds the separator."
        )
    return names[:width]
