"""Tables as LaTeX and Markdown, in which any name stays text."""

import re
import unicodedata
from collections.abc import Callable, Iterable

from gdbench._report.document import Table
from gdbench.errors import printable

_ROWS_A_PAGE = 40
_LONG_TEXT = 45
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

    return [list(map(marked_up, texts, tones)) for texts, tones in zip(table.cells, table.cell_tones, strict=True)]


def _column_type(texts: tuple[str, ...], is_numeric: bool) -> str:
    """Long text wraps, in a column that is wide enough for its longest word."""
    if is_numeric:
        return "r"
    if max(map(len, texts)) <= _LONG_TEXT:
        return "l"
    words = " ".join(texts).split(" ")
    width = max(20, 0.7 * max(map(len, words)))
    return f"p{{{width:.0f}em}}"


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + " \\\\"


def as_latex(table: Table, label: str) -> str:
    """A float to `\\input`, in ASCII, that needs only booktabs. A long table continues in further floats."""
    rows = _cells(table, _latex_text, bold="\\textbf{{{}}}")
    columns = zip(table.headings, *table.cells, strict=True)
    column_types = "".join(map(_column_type, columns, table.numeric))
    lines = ["% Needs booktabs. With graphicx too, a table that is too wide shrinks to fit."]
    for start in range(0, max(len(rows), 1), _ROWS_A_PAGE):
        if start == 0:
            caption = _latex_text(f"{table.title}. {table.caption}")
            label_command = f"\\label{{tab:{label}}}"
        else:
            caption = _latex_text(f"{table.title}, continued.")
            label_command = ""
        lines += [
            "\\begin{table}[htbp]",
            "\\centering\\small\\sloppy",
            f"\\caption{{{caption}}}{label_command}",
            f"\\smallskip\\sbox0{{\\begin{{tabular}}{{{column_types}}}",
            "\\toprule",
            _latex_row(map(_latex_text, table.headings)),
            "\\midrule",
            *map(_latex_row, rows[start : start + _ROWS_A_PAGE]),
            "\\bottomrule",
            "\\end{tabular}}",
            _SHRINK_TO_FIT,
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
