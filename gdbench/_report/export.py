"""A document's figures as PDF and SVG, and its tables as LaTeX, Markdown and CSV, sorted into folders."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from pathlib import Path

from gdbench._report.column import at_width, fitted
from gdbench._report.document import Block, Figure, Section, Table, walk
from gdbench._report.export_folder import write_files
from gdbench._report.export_options import OPTIONS, ExportOptions
from gdbench._report.findings import Findings, findings, why_empty
from gdbench._report.markup import as_latex, as_markdown, markdown_text
from gdbench._report.page import document
from gdbench._report.panels import CONVERGENCE, convergence_panels
from gdbench._report.subset import subset
from gdbench._report.text import file_stem, number
from gdbench._report.vega import as_svgs
from gdbench._store.store import Store
from gdbench._store.tables import Tables

# The width of the text on a US letter page, in inches.
_PAGE_WIDTH = 6.5
_HEAD_TO_HEAD = "head-to-head"
# What a paper needs, besides the main cost table.
_ON_TOP = (CONVERGENCE, "ranking", _HEAD_TO_HEAD, "performance-profile")
# Windows keeps these names for devices.
_DEVICES = ("con", "prn", "aux", "nul", *(f"{port}{digit}" for port in ("com", "lpt") for digit in range(10)))


def export(store: Store, folder: Path, options: ExportOptions) -> list[Path]:
    """Exports everything in the report of the chosen methods and problems, and one figure of all those problems."""
    tables = Tables(subset(store, options))
    blocks: list[Block] = list(document(tables).sections)
    on_top = list(_ON_TOP)
    if not why_empty(tables):
        found = findings(tables)
        on_top += _main_cost_tables(found)
        panels = convergence_panels(_leading_figures(blocks), found.palette, options.width or _PAGE_WIDTH)
        if panels:
            blocks.insert(0, panels)
    # The options go first, so that a refresh finds them even if this process is killed while the files move.
    files = chain([(OPTIONS, options.as_json())], export_files(blocks, on_top, options.width))
    return write_files(folder, files)[1:]


def _main_cost_tables(found: Findings) -> list[str]:
    """The names of the tables that hold what the methods are ranked by."""
    names = [f"final-{quantity.words}" for quantity in found.ends.values()]
    if not found.all_by_end:
        names.append(f"passes-to-{number(found.target)}")
    return names


def _problems_of(blocks: Sequence[Block]) -> dict[Figure | Table, str]:
    """The problem of each block that has one. It is the title of a section around the block, and starts its name."""
    problems = {}
    sections = [block for block in walk(blocks) if isinstance(block, Section)]
    for section in sections:
        for block in walk(section.blocks):
            if isinstance(block, Figure | Table) and block.name.startswith(f"{section.title}-"):
                problems[block] = section.title
    return problems


def _leading_figures(blocks: Sequence[Block]) -> dict[str, Figure]:
    """The first figure of each problem, which draws what its runs are judged by against their cost."""
    figures: dict[str, Figure] = {}
    for block, problem in _problems_of(blocks).items():
        if isinstance(block, Figure):
            figures.setdefault(problem, block)
    return figures


def _places(blocks: Sequence[Block], on_top: Collection[str]) -> dict[Figure | Table, str]:
    """Each block's path without a suffix, those on top first. A block that the document shows twice has one."""
    problems = _problems_of(blocks)
    taken_folders = set(_DEVICES)
    problem_folders = {name: _new_stem(name, taken_folders) for name in dict.fromkeys(problems.values())}
    folders: dict[Figure | Table, str] = {}
    for block in walk(blocks):
        if not isinstance(block, Figure | Table):
            continue
        if block in problems:
            folders[block] = f"problems/{problem_folders[problems[block]]}/"
        elif block.name in on_top:
            folders[block] = ""
        elif block.name.startswith(f"{_HEAD_TO_HEAD}-"):
            folders[block] = f"{_HEAD_TO_HEAD}/"
        elif isinstance(block, Figure):
            folders[block] = "figures/"
        else:
            folders[block] = "tables/"

    # Stems differ across folders too, since a table's stem is its label in LaTeX.
    table_stems = {"captions"}
    figure_stems: set[str] = set()
    places = {}
    for block in sorted(folders, key=lambda block: folders[block] != ""):
        taken = table_stems if isinstance(block, Table) else figure_stems
        places[block] = folders[block] + _new_stem(block.name, taken)
    return places


def export_files(
    blocks: Sequence[Block], on_top: Collection[str] = _ON_TOP, width: float | None = None
) -> Iterator[tuple[str, bytes]]:
    """The name and the content of each file. `width` is that of the column, in inches."""
    import vl_convert

    places = _places(blocks, on_top)
    specs = (block.spec() for block in places if isinstance(block, Figure))
    if width:
        specs = (fitted(spec, width) for spec in specs)
    svgs = as_svgs(specs)
    captions = []
    for block, place in places.items():
        if isinstance(block, Table):
            stem = place.rpartition("/")[2]
            yield f"{place}.tex", as_latex(block, stem, width).encode()
            yield f"{place}.md", as_markdown(block).encode()
            yield f"{place}.csv", block.csv().encode()
        else:
            svg = next(svgs)
            if width or block.name == CONVERGENCE:
                svg = at_width(svg, width or _PAGE_WIDTH)
            yield f"{place}.svg", svg.encode()
            yield f"{place}.pdf", vl_convert.svg_to_pdf(svg)
            captions.append(f"- `{place}`: **{markdown_text(block.title)}.** {markdown_text(block.caption)}\n")
    if captions:
        yield "captions.md", "".join(captions).encode()


def _new_stem(name: str, taken: set[str]) -> str:
    """A file name that is not in `taken`, and is added to it."""
    base = file_stem(name)
    stem = base
    copy = 1
    while stem in taken:
        copy += 1
        stem = f"{base}-{copy}"
    taken.add(stem)
    return stem
