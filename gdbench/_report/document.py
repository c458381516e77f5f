"""A document of sections, tables and figures, which `write_page` and `export.export_files` both draw.

    chart = alt.Chart(frame).mark_line().encode(x="m", y="gap")
    curve = Figure("curve", "The bound", "Lower is better.", chart)
    write_page("Title", [Section("Bounds", [Paragraph("Some words."), curve])], Path("page.html"))

Every string is plain text, and is escaped for each format where it is written.
"""

import functools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from gdbench._report.dark import chart_rules, on_dark
from gdbench._report.formulas import Statements, typeset
from gdbench._report.outline import Outline
from gdbench._report.text import cell, file_stem
from gdbench._report.theme import CONFIG, Spec
from gdbench._report.vega import scripts
from gdbench._support.files import write_text
from gdbench.analysis.spreadsheet import as_csv
from gdbench.errors import InputError, printable

if TYPE_CHECKING:
    import jinja2

Tone = Literal["", "good", "warning", "bad", "muted"]
_NUMBER = re.compile(r"-?[\d∞][\d∞.,e/%×–-]*")


@dataclass(frozen=True)
class Paragraph:
    """Running text. The tones "good", "warning" and "bad" set it in a coloured box.

    With `formula`, the page typesets its subscripts and superscripts, so it must hold no name from a user.
    """

    text: str
    tone: Tone = ""
    formula: bool = False


@dataclass(frozen=True)
class Card:
    """One headline answer, in large type. Put several in a `Row`."""

    label: str
    value: str
    detail: str = ""
    tone: Tone = ""


@dataclass(frozen=True, eq=False)
class Table:
    """The column names of `frame` are the headings. Numbers are shown to three digits, and go to CSV in full.

    Args:
        name: The stem of its exported files.
        caption: A sentence on how to read it.
        raw: What the CSV holds instead, where the cells of `frame` are already worded for a reader.
        tones: A tone for some cells: it has the rows of `frame`, and any of its columns.
        colours: A cell whose text is a key gets a dot of that colour on the page; see `theme.Palette`.
        formulas: The headings of the columns whose cells the page typesets, there and wherever they are quoted.
    """

    name: str
    title: str
    caption: str
    frame: pd.DataFrame
    raw: pd.DataFrame | None = None
    tones: pd.DataFrame | None = None
    colours: Mapping[str, str] = field(default_factory=dict)
    formulas: Sequence[str] = ("Statement",)

    @property
    def headings(self) -> list[str]:
        return [cell(name) for name in self.frame.columns]

    @property
    def cell_tones(self) -> list[list[str]]:
        tones = self.tones
        if tones is None:
            tones = pd.DataFrame(index=self.frame.index)
        return tones.reindex(columns=self.frame.columns, fill_value="").to_numpy(object).tolist()

    @functools.cached_property
    def cells(self) -> list[list[str]]:
        return [list(map(cell, row)) for row in self.frame.to_numpy(object).tolist()]

    @property
    def numeric(self) -> list[bool]:
        """Marks the columns that are set flush right."""
        if not self.cells:
            return [False] * len(self.frame.columns)
        return [_is_numeric(column) for column in zip(*self.cells, strict=True)]

    def csv(self) -> str:
        """Every number in full, with no cell that a spreadsheet would run."""
        return as_csv(self.frame if self.raw is None else self.raw)


def _is_numeric(column: Sequence[str]) -> bool:
    """Whether it has a number, and nothing else but short words such as "skipped"."""
    words = [text for text in column if not _NUMBER.fullmatch(text)]
    has_number = len(words) < len(column)
    return has_number and all(len(word) < 10 for word in words)


@dataclass(frozen=True, eq=False)
class Figure:
    """A chart, which gets the shared theme and is drawn only when it is scrolled into view.

    Args:
        name: The stem of its exported files.
        caption: A sentence on how to read it.
        chart: An altair chart or a Vega-Lite specification. Give both axes a title.
        data: Frames that the chart refers to as `{"data": {"name": key}}`. They are stored compactly and have
            no limit on rows, unlike a frame that is given to altair. What is not finite becomes null.
    """

    name: str
    title: str
    caption: str
    chart: Any
    data: Mapping[str, pd.DataFrame] = field(default_factory=dict)

    def bare_spec(self) -> Spec:
        """The specification without the theme and `data`."""
        if isinstance(self.chart, dict):
            return self.chart
        spec = self.chart.to_dict(validate=False)
        spec.pop("$schema", None)
        spec.get("config", {}).pop("view", None)  # altair's default size would override the theme's.
        return spec

    def spec(self) -> Spec:
        """The whole specification, as any Vega-Lite tool takes it."""
        spec = self.bare_spec()
        datasets = {name: _records(frame) for name, frame in self.data.items()}
        return spec | {
            "config": CONFIG | spec.get("config", {}),
            "datasets": spec.get("datasets", {}) | datasets,
        }


@dataclass(frozen=True)
class Tabs:
    """Views of one thing, by the label of their button. The page shows one at a time; exports have all."""

    views: Mapping[str, Block]


@dataclass(frozen=True)
class Row:
    """Blocks side by side, as far as the window allows."""

    blocks: Sequence[Block]


@dataclass(frozen=True)
class Section:
    """A heading, with a `note` beside it, and what is under it. Sections nest; `folded` ones open on a click."""

    title: str
    blocks: Sequence[Block]
    folded: bool = False
    note: str = ""
    tone: Tone = ""


Block = Paragraph | Card | Table | Figure | Tabs | Row | Section


def walk(blocks: Sequence[Block]) -> Iterator[Block]:
    """Every block at any depth, in reading order."""
    for block in blocks:
        yield block
        if isinstance(block, Tabs):
            yield from walk(list(block.views.values()))
        elif isinstance(block, Row | Section):
            yield from walk(block.blocks)


def write_page(title: str, sections: Sequence[Section], path: Path, subtitle: str = "", exports: bool = True) -> Path:
    """Writes one HTML file that needs no network. With `exports`, it ends by saying how to export a benchmark."""
    blocks = list(walk(sections))
    inner_blocks = [block for section in sections for block in walk(section.blocks)]
    page = _template().render(
        title=title,
        subtitle=subtitle,
        sections=sections,
        exports=exports,
        outline=Outline([printable(block.title) for block in inner_blocks if isinstance(block, Section)]),
        prose=Statements(_formulas(blocks)).html,
        dark_charts=chart_rules(block.bare_spec() for block in blocks if isinstance(block, Figure)),
        config=CONFIG,
        vega=scripts().result(),
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text(path, page)
    except OSError as error:
        raise InputError(f"The report cannot be written to {path}: {error.strerror}.") from None
    return path


def _formulas(blocks: Sequence[Block]) -> Iterator[str]:
    """Every cell that a table marks as a formula."""
    for block in blocks:
        if isinstance(block, Table):
            for position, heading in enumerate(block.headings):
                if heading in block.formulas:
                    yield from (row[position] for row in block.cells)


@functools.cache
def _template() -> jinja2.Template:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "assets"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "text": printable,
        "packed": _packed,
        "typeset": typeset,
        "on_dark": on_dark,
        "file_stem": file_stem,
    }
    return environment.get_template("page.html")


def _json_value(value: object) -> object:
    if isinstance(value, str):
        return printable(value)
    if pd.isna(value):
        return None
    return value


def _json_values(column: pd.Series) -> list[object]:
    """Floats keep five digits of the column's range, which is more than a chart of it can show."""
    if column.dtype.kind != "f":
        return list(map(_json_value, column.tolist()))
    values = column.to_numpy()
    finite = values[np.isfinite(values)]
    digits = 12
    if finite.size:
        half_range = finite.max() / 2 - finite.min() / 2  # The whole range could overflow.
        if half_range:
            digits = 5 + int(math.log10(np.abs(finite).max() / half_range))
    return [float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in column.tolist()]


def _records(frame: pd.DataFrame) -> list[Spec]:
    """A frame as Vega-Lite takes it: an object for each row."""
    columns = [_json_values(column) for _, column in frame.items()]
    return [dict(zip(frame.columns, row, strict=True)) for row in zip(*columns, strict=True)]


def _packed_column(column: pd.Series) -> Spec:
    """Each distinct text is stored once, in `names`, and `values` then holds positions in that list."""
    if column.dtype.kind in "fiub":
        return {"values": _json_values(column)}
    codes, names = pd.factorize(column, use_na_sentinel=False)
    return {"values": codes.tolist(), "names": _json_values(pd.Series(names))}


def _packed(figure: Figure) -> Spec:
    """What `charts.js` needs to draw a figure, with the data by columns to keep the file small."""
    data = {}
    for name, frame in figure.data.items():
        data[name] = {heading: _packed_column(column) for heading, column in frame.items()}
    return {"spec": figure.bare_spec(), "data": data}
