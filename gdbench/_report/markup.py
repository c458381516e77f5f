"""Tables as LaTeX and Markdown, in which any name stays text."""

import re
import unicodedata
from collections.abc import Callable, Iterable

from gdbench._report.document import Table
from gdbench.errors import printable

_ROWS_A_PAGE = 40
_LONG_TEXT = 45
# The size of \small in a 10 pt paper, and the least that it may shrink to.
_SMALL_POINTS = 9
_LEAST_POINTS = 7
_EMS_A_CHARACTER = 0.52
_TIGHT_PADDING = 3
_SHRINK_TO_FIT = r"\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\usebox0"
_MATHS = {
    "≤": r"\leq",
    "≥": r"\geq",
    "×": r"\times",
    "·": r"\cdot",
    "∞": r"\infty",
    "−": "-",
    "‖": r"\|",
    "√": r"\surd",
    "†": r"{}^\dagger",
    "∇": r"\nabla",
    "∈": r"\in",
    "±": r"\pm",
    "≈": r"\approx",
    "→": r"\to",
    "²": "{}^2",
    "³": "{}^3",
    "µ": r"\mu",
}
_TEXT = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\`{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    "–": r"\textendash{}",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "Ø": r"\O{}",
    "ł": r"\l{}",
    "Ł": r"\L{}",
    "æ": r"\ae{}",
    "Æ": r"\AE{}",
}
_SUBSCRIPTS = "₀₁₂₃₄₅₆₇₈₉"
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
# Unicode's combining accents, and the LaTeX command of each.
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)


def _latex_character(character: str) -> str:
    if character in "&%$#_{}":
        return "\\" + character
    if character in "[]*":  # Bare, it would be read as an option of the line break before it.
        return "{" + character + "}"
    if character in _TEXT:
        return _TEXT[character]
    if character.isascii():
        return character
    if character in _MATHS:
        return f"${_MATHS[character]}$"
    if character in _SUBSCRIPTS:
        return f"${{}}_{_SUBSCRIPTS.index(character)}$"
    if character in _GREEK:
        return f"$\\{_greek_name(character)}$"
    decomposed = unicodedata.normalize("NFD", character)
    letter, accent = decomposed[0], decomposed[1:]
    if letter.isascii() and letter.isalpha() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{letter}}}"
    return f"{{[}}U+{ord(character):04X}{{]}}"  # pdflatex stops at a character that it has no glyph for.


def _greek_name(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return name.title() if letter.isupper() else name.lower()


def _latex_text(text: str) -> str:
    escaped = "".join(map(_latex_character, printable(text)))
    return re.sub("-(?=-)", "-{}", escaped)  # Two hyphens would join into a dash.


def _cells(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """The escaped cells. Those that the page shows in a strong colour are put into the format `bold`."""

    def marked_up(text: str, tone: str) -> str:
        if tone in ("good", "bad"):
            return bold.format(escape(text))
        return escape(text)

    return [
        list(map(marked_up, texts, tones, strict=True))
        for texts, tones in zip(table.cells, table.cell_tones, strict=True)
    ]


def _wraps(texts: tuple[str, ...], is_numeric: bool) -> bool:
    return not is_numeric and max(map(len, texts)) > _LONG_TEXT


def _wrapped_ems(texts: tuple[str, ...]) -> float:
    """A column of long text is wide enough for its longest word."""
    words = " ".join(texts).split(" ")
    return max(20, 0.7 * max(map(len, words)))


def _column_type(texts: tuple[str, ...], is_numeric: bool) -> str:
    if _wraps(texts, is_numeric):
        return f"p{{{_wrapped_ems(texts):.0f}em}}"
    return "r" if is_numeric else "l"


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + " \\\\"


def _column_points(texts: tuple[str, ...], is_numeric: bool) -> float:
    """About how wide a column is set, with the space around it."""
    ems = _EMS_A_CHARACTER * max(map(len, texts))
    if _wraps(texts, is_numeric):
        ems = _wrapped_ems(texts)
    return ems * _SMALL_POINTS + 2 * _TIGHT_PADDING


def _column_groups(table: Table, width: float | None) -> list[list[int]]:
    """The columns of each piece of a table that would shrink too far in `width` inches. All name their rows."""
    positions = list(range(len(table.headings)))
    if width is None:
        return [positions]
    columns = zip(table.headings, *table.cells, strict=True)
    points = list(map(_column_points, columns, table.numeric, strict=True))
    room = 72 * width * _SMALL_POINTS / _LEAST_POINTS
    first_names_rows = len({row[0] for row in table.cells}) == len(table.cells)
    keys = positions[:1] if first_names_rows and not table.numeric[0] else positions[:2]
    groups = [list(keys)]
    for position in positions[len(keys) :]:
        needed = sum(points[each] for each in (*groups[-1], position))
        if needed > room and groups[-1] != keys:
            groups.append(list(keys))
        groups[-1].append(position)
    return groups


def _tabular(table: Table, rows: list[list[str]], positions: list[int]) -> list[str]:
    """The lines that set some columns of these escaped rows."""
    columns = zip(table.headings, *table.cells, strict=True)
    types = list(map(_column_type, columns, table.numeric, strict=True))
    column_types = "".join(types[position] for position in positions)
    headings = list(map(_latex_text, table.headings))
    heading, *body = (_latex_row(row[position] for position in positions) for row in (headings, *rows))
    return [
        f"\\par\\smallskip\\sbox0{{\\begin{{tabular}}{{{column_types}}}",
        "\\toprule",
        heading,
        "\\midrule",
        *body,
        "\\bottomrule",
        "\\end{tabular}}",
        _SHRINK_TO_FIT,
    ]


def _floats(table: Table, width: float | None) -> list[list[str]]:
    """The lines inside each float. Pieces share one as far as a page has room."""
    rows = _cells(table, _latex_text, bold="\\textbf{{{}}}")
    floats: list[list[str]] = []
    rows_left = 0
    for positions in _column_groups(table, width):
        for start in range(0, max(len(rows), 1), _ROWS_A_PAGE):
            piece = rows[start : start + _ROWS_A_PAGE]
            height = len(piece) + 2
            if height > rows_left:
                floats.append([])
                rows_left = _ROWS_A_PAGE
            floats[-1] += _tabular(table, piece, positions)
            rows_left -= height
    return floats


def as_latex(table: Table, label: str, width: float | None = None) -> str:
    """A float to `\\input`, in ASCII, that needs only booktabs. A long table continues in further floats.

    A table that could not be read in a column of `width` inches is cut into pieces, one under another.
    """
    style = "\\centering\\small\\sloppy"
    if width:
        style += f"\\setlength{{\\tabcolsep}}{{{_TIGHT_PADDING}pt}}"
    lines = ["% Needs booktabs. With graphicx too, a table that is too wide shrinks to fit."]
    for position, body in enumerate(_floats(table, width)):
        if position == 0:
            caption = _latex_text(f"{table.title}. {table.caption}")
            label_command = f"\\label{{tab:{label}}}"
        else:
            caption = _latex_text(f"{table.title}, continued.")
            label_command = ""
        lines += [
            "\\begin{table}[htbp]",
            style,
            f"\\caption{{{caption}}}{label_command}",
            *body,
            "\\end{table}",
        ]
    return "\n".join(lines) + "\n"


def markdown_text(text: str) -> str:
    """Escapes Markdown and HTML. An underscore inside a word is no emphasis, so it is left as it is."""
    escaped = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def as_markdown(table: Table) -> str:
    """The caption, and a table in GitHub's dialect."""
    caption = f"**{markdown_text(table.title)}.** {markdown_text(table.caption)}"
    headings = list(map(markdown_text, table.headings))
    rule = ["---:" if is_numeric else ":---" for is_numeric in table.numeric]
    rows = _cells(table, markdown_text, bold="**{}**")
    lines = [f"| {' | '.join(row)} |" for row in (headings, rule, *rows)]
    return "\n".join([caption, "", *lines, ""])
