"""Lays a chart out again for the column of a paper. Scaling it down would make its text too small to read."""

import copy
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from gdbench._report.theme import HEIGHT, Spec

# The theme's smallest text has 11 pixels. This leaves it above 7 pt even in a chart that overflows by a tenth.
POINTS_A_PIXEL = 0.72
# A generous mean width of a character of that text.
_CHARACTER = 6.0
_LEGEND_SYMBOL = 28
_Y_AXIS = 60
_PADDING = 2
_LEAST_HEIGHT = 170
_ASPECT = 0.55
_SIZE = re.compile(r'width="([\d.]+)" height="([\d.]+)"')


def pixels(inches: float) -> int:
    return round(72 * inches / POINTS_A_PIXEL)


def wrapped(text: str, room: float) -> list[str]:
    """Lines that fit in `room` pixels. Where it can, it breaks between a phrase and the formula that follows."""
    most = max(int(room / _CHARACTER), 1)
    text = text.strip()
    if len(text) <= most:
        return [text]
    phrases = re.split(r"(?<=[,:]) | (?=\()", text, maxsplit=1)
    if max(map(len, phrases)) <= most:
        return phrases
    lines = textwrap.wrap(text, most)
    # Lines of about one length leave no word alone on the last.
    for length in range(max(len(text) // len(lines), *map(len, text.split())), most):
        balanced = textwrap.wrap(text, length)
        if len(balanced) == len(lines):
            return balanced
    return lines


def legend_below(labels: Iterable[str], room: float) -> Spec:
    """The properties of a legend under the chart, in as many columns as fit in `room` pixels."""
    longest = max(map(len, labels), default=0)
    columns = int(room // (_CHARACTER * longest + _LEGEND_SYMBOL))
    return {
        "orient": "bottom",
        "direction": "horizontal",
        "columns": max(columns, 1),
        "columnPadding": 8,
        "labelLimit": room - _LEGEND_SYMBOL,
    }


def encodings(spec: Spec) -> Iterator[tuple[str, Spec]]:
    """Each channel of a chart and of its layers, with its definition."""
    for channel, definition in spec.get("encoding", {}).items():
        if isinstance(definition, dict):
            yield channel, definition
    for layer in spec.get("layer", []):
        yield from encodings(layer)


def _domain(definition: Spec) -> list[Any]:
    domain = (definition.get("scale") or {}).get("domain")
    return domain if isinstance(domain, list) else []


def fitted(spec: Spec, inches: float) -> Spec:
    """A chart of this width, with its legend underneath and its axis titles wrapped. One of panels is left as it is."""
    if "layer" not in spec and "mark" not in spec:
        return spec
    datasets = spec["datasets"]
    spec = copy.deepcopy(spec | {"datasets": {}}) | {"datasets": datasets}
    width = pixels(inches)
    channels = list(encodings(spec))
    row_names = [name for channel, each in channels if channel == "y" and _is_named(each) for name in _domain(each)]
    name_room = min(_CHARACTER * max(map(len, row_names), default=0), width / 2)
    plot_width = width - max(_Y_AXIS, name_room + 35)

    if spec.get("autosize") == "pad":  # Its two axes have one scale, so it keeps its shape.
        scale = min(plot_width / spec["width"], plot_width / spec["height"])
        spec |= {"width": round(scale * spec["width"]), "height": round(scale * spec["height"])}
    else:
        spec |= {"width": width - 2 * _PADDING, "autosize": "fit-x"}
        if not row_names:
            spec["height"] = max(round(_ASPECT * plot_width), _LEAST_HEIGHT)
    spec["padding"] = _PADDING

    rooms = {"x": plot_width, "y": spec.get("height", HEIGHT)}
    for channel, definition in channels:
        axis = definition.get("axis")
        if channel in rooms and axis:
            axis["labelOverlap"] = not _is_named(definition)
            axis["labelSeparation"] = 4
            axis["labelLimit"] = width / 2
            if isinstance(axis.get("title"), str):
                axis["title"] = wrapped(axis["title"], rooms[channel])
    series = [str(name) for channel, each in channels if channel == "color" for name in _domain(each)]
    spec["config"]["legend"] = spec["config"].get("legend", {}) | legend_below(series, plot_width)
    return spec


def _is_named(definition: Spec) -> bool:
    return definition.get("type") in ("nominal", "ordinal")


def at_width(svg: str, inches: float) -> str:
    """The drawing on a page of exactly this width. One that is narrower is centred, and keeps the size of its text."""
    size = _SIZE.search(svg)
    assert size is not None
    drawn_width, height = map(float, size.groups())
    width = max(drawn_width, pixels(inches))
    margin = (width - drawn_width) / 2
    points = 72 * inches
    # vl-convert makes a point of the PDF from each unit of these two lengths.
    svg = _SIZE.sub(f'width="{points:g}" height="{points * height / width:.2f}"', svg, count=1)
    # The first rectangle is the background.
    svg = svg.replace(f"<rect {size[0]}", f'<rect x="{-margin:g}" width="{width:g}" height="{height:g}"', 1)
    return re.sub(r'viewBox="[^"]*"', f'viewBox="{-margin:g} 0 {width:g} {height:g}"', svg, count=1)
