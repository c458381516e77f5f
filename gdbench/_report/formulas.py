"""Subscripts and superscripts as HTML, which needs neither a font nor a script."""

import re
from collections.abc import Iterable
from html import escape

from gdbench.errors import printable

_TAGS = {"_": "sub", "^": "sup"}
_SCRIPT = re.compile(
    r"""
    _[A-Za-z]{2}[A-Za-z0-9_]*                           # The rest of a name, such as min_curvature.
    | (?<=\S)(?P<sign>[_^])
      (?: \{(?P<group>(?:[^{}]|\{[^{}]*\})+)\}
        | (?P<single>[-−]?[0-9]+(?:\.[0-9]+)?|[A-Za-zα-ω*])(?![A-Za-z0-9_])
      )
    """,
    re.VERBOSE,
)
_RELATION = re.compile("[≤≥<>=]")


def typeset(formula: str) -> str:
    """Escapes a formula, and lowers or raises what follows each `_` and `^`.

    >>> print(typeset("gap_{k+1} < ρ^k·min_curvature"))
    gap<sub>k+1</sub> &lt; ρ<sup>k</sup>·min_curvature
    """
    formula = printable(formula)
    pieces = []
    position = 0
    for match in _SCRIPT.finditer(formula):
        if not match["sign"]:
            continue
        tag = _TAGS[match["sign"]]
        script = typeset(match["group"] or match["single"])
        pieces.append(escape(formula[position : match.start()]))
        pieces.append(f"<{tag}>{script}</{tag}>")
        position = match.end()
    pieces.append(escape(formula[position:]))
    return "".join(pieces)


class Statements:
    """Typesets known statements where other text quotes them. The rest of that text may hold names, and is kept."""

    def __init__(self, statements: Iterable[str]) -> None:
        # With no relation in it, a statement could be mistaken for a name.
        relations = {printable(text) for text in statements if _RELATION.search(text)}
        longest_first = sorted(relations, key=len, reverse=True)
        choices = "|".join(map(re.escape, longest_first))
        self._quoted = re.compile(f"({choices})") if choices else None

    def html(self, text: str) -> str:
        """The text, escaped."""
        text = printable(text)
        if self._quoted is None:
            return escape(text)
        pieces = self._quoted.split(text)
        pieces[::2] = map(escape, pieces[::2])
        pieces[1::2] = map(typeset, pieces[1::2])
        return "".join(pieces)
