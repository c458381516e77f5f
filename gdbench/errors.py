"""The one exception that users see, and the wording that its messages share."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message says what happened and what to change."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that does not exist, with the nearest one that does."""
    names = list(known)
    nearest = difflib.get_close_matches(str(name), names, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."
    return InputError(f"Unknown {kind} {name!r}. {hint}")


def one_line(error: BaseException) -> str:
    """An exception from a user's code, short enough for a table cell."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__


def printable(text: str) -> str:
    """Text for a terminal, with control characters from users' names spelled out so that they stay text."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)
