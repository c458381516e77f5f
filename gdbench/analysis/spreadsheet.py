"""CSV that a spreadsheet will not run."""

import re

import pandas as pd

_FORMULA = re.compile(r"(?=\s*[=+\-@]|['\t\r])")


def _guarded(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def as_csv(frame: pd.DataFrame) -> str:
    """Text that would be taken for a formula, or that starts with an apostrophe, gets an apostrophe in front."""
    cells = [[_guarded(value) for value in row] for row in frame.to_numpy(object).tolist()]
    guarded = pd.DataFrame(cells, columns=[_guarded(name) for name in frame.columns], dtype=object)
    return guarded.to_csv(index=False, lineterminator="\n")


def unguarded(text: str) -> str:
    return text.removeprefix("'")
