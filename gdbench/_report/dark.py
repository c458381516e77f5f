"""The charts' colours on a dark screen.

A chart is drawn once, in its light colours, and the style sheet swaps them. So it is light when printed or saved.
"""

import colorsys
import json
import re
from collections.abc import Iterable

from gdbench._report.theme import BAD, COLOURS, CONFIG, GRID, INK, MUTED, Spec

_BACKGROUND = "#14181f"
# In the order of `COLOURS`, with the same hues. Pairs that differ mostly in lightness there do so here too.
_SERIES = (
    "#9a8cff",
    "#f08a9b",
    "#3fb565",
    "#5b9bdc",
    "#a8a838",
    "#dd77cc",
    "#62d6c2",
    "#e8763f",
    "#f0e19a",
    "#a0a0a0",
    "#c94d86",
    "#b0e2fa",
)
_CHOSEN = dict(zip(COLOURS, _SERIES, strict=True)) | {
    INK: "#e4e8ee",
    MUTED: "#a0a9b8",
    GRID: "#282e39",
    BAD: "#ff8a80",
    "white": _BACKGROUND,
    "black": "#e4e8ee",
}
# Vega uses these where a specification names no colour.
_DEFAULTS = ("black", "#000", "#888", "#ddd")
_HEX = re.compile("#(?:[0-9a-fA-F]{3}){1,2}")
_QUOTED_HEX = re.compile(f'"({_HEX.pattern})"')
_DARKEST = 0.1
_LIGHTEST = 0.92


def on_dark(colour: str) -> str:
    """The counterpart of a colour. One from outside the theme keeps its hue, and has its lightness reversed."""
    if colour in _CHOSEN:
        return _CHOSEN[colour]
    if not _HEX.fullmatch(colour):
        return colour
    digits = colour[1:]
    if len(digits) == 3:
        digits = "".join(2 * digit for digit in digits)
    hue, lightness, saturation = colorsys.rgb_to_hls(*(byte / 255 for byte in bytes.fromhex(digits)))
    reversed_lightness = _LIGHTEST - (_LIGHTEST - _DARKEST) * lightness
    channels = colorsys.hls_to_rgb(hue, reversed_lightness, saturation)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


def chart_rules(specs: Iterable[Spec]) -> str:
    """CSS that swaps every colour which these charts or the theme name."""
    named = _QUOTED_HEX.findall(json.dumps([CONFIG, *specs]))
    rules = []
    for colour in dict.fromkeys([*_CHOSEN, *_DEFAULTS, *named]):
        for paint in ("fill", "stroke"):
            rules.append(f'.chart [{paint}="{colour}"] {{ {paint}: {on_dark(colour)}; }}')
    return "\n".join(rules)
