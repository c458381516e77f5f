"""CSV that a spreadsheet will not run."""

import re

import pandas as pd

_FORMULA = re.compile(r"(?=\s*[=+\-@]|['\t\r])")


def _guarded(value: object) -> object:
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"
    return value


def as_csv(frame: pd.DataFrame) -> str:
    """Text that would be taken for a formula, or that starts with an apostrophe, gets an apostrophe in front."""
    headings = list(map(_guarded, frame.columns))
    rows = [list(map(_guarded, row)) for row in frame.to_numpy(object).tolist()]
    guarded = pd.DataFrame(rows, columns=headings, dtype=object)
    return guarded.to_csv(index=False, lineterminator="\n")


def unguarded(text: str) -> str:
    """A cell as it was before `as_csv` put an apostrophe in front."""
    return text.removeprefix("'")
