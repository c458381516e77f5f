"""Text columns: which of them are categories, and their one-hot encoding."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from gdbench._support.machine import require_memory
from gdbench.data.arrays import Loaded, RowSelection
from gdbench.data.cells import is_number, is_word, listed, shown
from gdbench.errors import InputError, counted

MAX_LEVELS = 250
_FEW_LEVELS = 10
_MAX_NOTED_COLUMNS = 6

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"""
    \b\d{{1,4}}([-/.])\d{{1,2}}\1\d{{2,4}}(\b|T)  # 2024-01-31, 31.01.2024
    | ^\d{{4}}[-/](\d{{1,2}}|Q\d)\b               # 2024-01, 2024-Q1
    | ^\d{{1,2}}/\d{{4}}$                         # 01/2024
    | \b\d{{1,2}}:\d\d                            # 12:30
    | \b{_MONTH}[-/ ]\d                           # Jan 31, 2024
    | \d[-/ ]{_MONTH}$                            # 31-Jan
    """,
    re.IGNORECASE | re.VERBOSE,
)
_AMOUNT = re.compile(r"^[-+−($€£¥\s]*\d[\d.,'’\s]*[%$€£¥)]*$")
_QUANTITY = re.compile(r"^[-+−]?\d[\d.,]*\s?[a-zµ°][a-z/²³]*$", re.IGNORECASE)
_ID_NAME = re.compile(r"(^|[\W_])(?i:id)$|[a-z]I[dD]$")


def require_categories(loaded: Loaded) -> None:
    """Refuses an id, and a text column whose one-hot encoding would be a mistake. Declared categories are trusted."""
    _refuse_numbered_ids(loaded)
    for feature, column in loaded.text_columns.items():
        if column.declared:
            continue
        codes = loaded.X[:, feature]
        rows_per_level = np.bincount(codes[~np.isnan(codes)].astype(int))
        counts = Counter(dict(zip(column.levels, rows_per_level.tolist(), strict=True)))
        if _is_mostly_numbers(counts):
            raise stray_word(loaded, feature)
        name = loaded.names[feature] if loaded.names else ""
        cause = _why_no_category(counts, name)
        if cause:
            raise InputError(
                f"{loaded.origin.name}: {loaded.origin.feature(feature)} {cause}. Leave it out with "
                f"{_drop_option(loaded, feature)}, or pass a DataFrame in which it holds numbers or has the dtype "
                '"category".'
            )


def _refuse_numbered_ids(loaded: Loaded) -> None:
    """Rows are often numbered in the order of their labels, so an id would give the answer away."""
    for feature, name in enumerate(loaded.names):
        if feature in loaded.text_columns or not _ID_NAME.search(name):
            continue
        values = _distinct(loaded.X[:, feature])
        if len(values) > _FEW_LEVELS and (values == values.round()).all():
            raise InputError(
                f"{loaded.origin.name}: {loaded.origin.feature(feature)} looks like an id ({len(values):,} different "
                f"whole numbers). Leave it out with drop={name!r}, or rename it if it is a measurement."
            )


def stray_word(loaded: Loaded, feature: int) -> InputError:
    """The error for the first word in a column that should hold numbers."""
    levels = loaded.text_columns[feature].levels
    word_codes = [code for code, level in enumerate(levels) if is_word(level)]
    row = int(np.argmax(np.isin(loaded.X[:, feature], word_codes)))
    word = levels[int(loaded.X[row, feature])]
    return loaded.origin.error(
        row,
        loaded.origin.feature(feature),
        f"{shown(word)} is not a number, as others in the column are. Correct or empty the cell, remove the row "
        f"if it is not data, or leave the column out with {_drop_option(loaded, feature)}.",
    )


def _drop_option(loaded: Loaded, feature: int) -> str:
    return f"drop={loaded.text_columns[feature].key!r}"


def _is_mostly_numbers(counts: Counter[str]) -> bool:
    """Whether a column is numbers with stray words, and not a scale such as 2, 4, "more"."""
    numbers = [count for level, count in counts.items() if is_number(level)]
    words = [count for level, count in counts.items() if is_word(level)]
    if len(numbers) <= len(words) and sum(numbers) < sum(words):
        return False
    all_recur = min(counts.values()) >= 3
    words_are_common = 5 * sum(words) >= counts.total()
    return not (len(counts) <= _FEW_LEVELS and all_recur and words_are_common)


def _why_no_category(counts: Counter[str], name: str) -> str | None:
    """What a column looks like, if not like a category. `counts` has the number of rows with each level."""
    levels, rows = len(counts), counts.total()
    many_levels = levels > _FEW_LEVELS
    example = shown(counts.most_common(1)[0][0])

    def mostly(matches: Callable[[str], object]) -> bool:
        commonest = counts.most_common(MAX_LEVELS)
        matching = sum(count for level, count in commonest if matches(level) and is_word(level))
        return 2 * matching > sum(count for _, count in commonest)

    if mostly(_DATE.search):
        return f"looks like a date or a time ({example})"
    if mostly(_AMOUNT.search) or (many_levels and mostly(_QUANTITY.search)):
        return f"looks like numbers written with a unit or a symbol ({example})"
    all_differ = levels == rows and rows > 2
    seldom_recur = many_levels and 2 * levels > rows
    named_as_id = many_levels and _ID_NAME.search(name)
    if all_differ or seldom_recur or named_as_id or levels > MAX_LEVELS:
        return f"looks like a name or an id ({levels:,} different values in {rows:,} rows, such as {example})"
    return None


def one_hot_encoded(loaded: Loaded, train: RowSelection) -> Loaded:
    """Replaces each text column, in its place, by a column for each level that the `train` rows have.

    A missing cell is NaN in all of them, and a level that only other rows have is 0 in all of them.
    """
    if not loaded.text_columns:
        return loaded
    X, origin = loaded.X, loaded.origin
    widest = X.shape[1] + sum(len(column.levels) for column in loaded.text_columns.values())
    remedy = "Leave out the text columns with the most levels with drop=."
    require_memory(24.0 * len(X) * widest, f"One-hot encoding {origin.name}", remedy)

    blocks = [X[:, feature : feature + 1] for feature in range(X.shape[1])]
    descriptions, warned = [], []
    for feature, column in loaded.text_columns.items():
        codes = X[:, feature]
        trained = _distinct(codes[train])
        blocks[feature] = np.where(np.isnan(codes)[:, None], np.nan, codes[:, None] == trained)
        descriptions.append(f"{column.key!r} ({counted(len(trained), 'level')})")
        unseen = [column.levels[int(code)] for code in np.setdiff1d(_distinct(codes), trained)]
        if unseen:
            warned.append(f"Only held-out rows have {listed(unseen)} in {origin.feature(feature)}: encoded as zeros.")
        alike = _alike(column.levels)
        if alike:
            warned.append(f"In {origin.feature(feature)}, {listed(alike)} are separate levels, but look alike.")
    for note in warned:
        warnings.warn(note, stacklevel=1)

    described = ", ".join(descriptions[:_MAX_NOTED_COLUMNS])
    if len(descriptions) > _MAX_NOTED_COLUMNS:
        described += ", …"
    encoded = f"One-hot encoded {counted(len(descriptions), 'text column')}: {described}."
    return loaded._replace(X=np.hstack(blocks), text_columns={}, notes=(*loaded.notes, encoded, *warned))


def _distinct(codes: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " levels"]:
    return np.unique(codes[~np.isnan(codes)])


def _alike(levels: list[str]) -> list[str]:
    """The levels that differ from another only in letter case, spacing, a final period or their Unicode form."""
    plain = [" ".join(unicodedata.normalize("NFKC", level).casefold().split()).rstrip(".") for level in levels]
    spellings = Counter(plain)
    return [level for level, key in zip(levels, plain, strict=True) if spellings[key] > 1]
