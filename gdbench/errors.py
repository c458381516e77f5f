"""The one exception that users see, and the wording that its messages share."""

import difflib
import re
import sys
from collections.abc import Iterable

# Control characters, line separators, direction overrides, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# The marks in tables get one character each, which keeps the columns aligned.
_ASCII_SPELLINGS = {"†": "+", "–": "-", "−": "-", "×": "x", "β": "beta", "μ": "mu", "κ": "kappa", "²": "^2", "∞": "inf"}


class InputError(ValueError):
    """Bad input. The message says what happened and what to change.

    >>> import gdbench as gb
    >>> gb.as_method("nesterow")
    Traceback (most recent call last):
    gdbench.errors.InputError: Unknown method 'nesterow'. Did you mean 'nesterov'?
    """


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that does not exist, with the nearest one that does."""
    names = list(known)
    nearest = difflib.get_close_matches(str(name), names, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."
    return InputError(f"Unknown {kind} {name!r}. {hint}")


def one_line(error: BaseException | str) -> str:
    """An exception or a message from a user's code, short enough for a table cell."""
    lines = str(error).strip().splitlines()
    if isinstance(error, str):
        return storable("".join(lines[:1])[:300])
    if not lines:
        return type(error).__name__
    return storable(f"{type(error).__name__}: {lines[0][:300]}")


def storable(text: str) -> str:
    """Writes out as escapes the bytes of a file name that are not UTF-8, which no table can hold."""
    return text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """Writes out as an escape any character that could move a cursor or reorder a line."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def for_console(text: str) -> str:
    """Spells in ASCII each character that standard output cannot encode, so that printing the text never raises."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    for symbol, spelling in _ASCII_SPELLINGS.items():
        if not symbol.encode(encoding, "ignore"):
            text = text.replace(symbol, spelling)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 level" or "3 levels"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"
