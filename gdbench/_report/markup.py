"""Tables as LaTeX and Markdown, in which any name stays text."""

import re
import unicodedata
from collections.abc import Callable

from gdbench._report.document import Table
from gdbench.errors import printable

_ROWS_A_PAGE = 40
_LONG_TEXT = 45
_SHRINK_TO_FIT = r"\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\usebox0"
_MATHS = {
    **{"≤": "\\leq", "≥": "\\geq", "×": "\\times", "·": "\\cdot", "∞": "\\infty", "−": "-", "‖": "\\|"},
    **{"√": "\\surd", "†": "{}^\\dagger"},
    **{"∇": "\\nabla", "∈": "\\in", "±": "\\pm", "≈": "\\approx", "→": "\\to", "²": "{}^2", "³": "{}^3", "µ": "\\mu"},
    **{letter: f"{{}}_{digit}" for digit, letter in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    **{c: "\\" + unicodedata.name(c).split()[-1].lower().replace("lamda", "lambda") for c in "αβγδεζηθικλμνξπρστυφχψω"},
    **{c: "\\" + unicodedata.name(c).split()[-1].title().replace("Lamda", "Lambda") for c in "ΓΔΘΛΞΠΣΦΨΩ"},
}
_LATEX = {
    **{c: f"\\{c}" for c in "&%$#_{}"},
    # Bare, these would be read as options of the line break before them, or would join into ligatures.
    **{c: f"{{{c}}}" for c in "[]*"},
    **{"\\": "\\textbackslash{}", "~": "\\textasciitilde{}", "^": "\\textasciicircum{}", "`": "\\`{}"},
    **{"<": "\\textless{}", ">": "\\textgreater{}", "|": "\\textbar{}", '"': '\\texttt{"}', "–": "\\textendash{}"},
    **{"ß": "\\ss{}", "ø": "\\o{}", "Ø": "\\O{}", "ł": "\\l{}", "Ł": "\\L{}", "æ": "\\ae{}", "Æ": "\\AE{}"},
    **{symbol: f"${maths}$" for symbol, maths in _MATHS.items()},
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)


def _latex_character(character: str) -> str:
    if character in _LATEX or character.isascii():
        return _LATEX.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    if parts[0].isascii() and parts[0].isalpha() and parts[1:] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return f"{{[}}U+{ord(character):04X}{{]}}"  # pdflatex stops at a character that it has no glyph for.


def _latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(map(_latex_character, printable(text))))


def _cells(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """What the page sets in a strong colour is bold here."""
    return [
        [(bold if tone in ("good", "bad") else "{}").format(escape(text)) for text, tone in zip(*row, strict=True)]
        for row in zip(table.cells, table.cell_tones, strict=True)
    ]


def _column(texts: tuple[str, ...]) -> str:
    """Long text wraps, in a column that is wide enough for its longest word."""
    if max(map(len, texts)) <= _LONG_TEXT:
        return "l"
    return f"p{{{max(20, 0.7 * max(map(len, ' '.join(texts).split(' ')))):.0f}em}}"


def as_latex(table: Table, label: str) -> str:
    """A float to `\\input`, in ASCII, that needs only booktabs. A long table continues in further floats."""

    def line(cells: list[str]) -> str:
        return " & ".join(cells) + " \\\\"

    rows = _cells(table, _latex_text, "\\textbf{{{}}}")

    texts = zip(table.headings, *table.cells, strict=True)
    columns = "".join("r" if numeric else _column(each) for numeric, each in zip(table.numeric, texts, strict=True))
    lines = ["% Needs booktabs. With graphicx too, a table that is too wide shrinks to fit."]
    for start in range(0, max(len(table.cells), 1), _ROWS_A_PAGE):
        caption = f"{table.title}, continued." if start else f"{table.title}. {table.caption}"
        lines += [
            "\\begin{table}[htbp]",
            "\\centering\\small\\sloppy",
            f"\\caption{{{_latex_text(caption)}}}" + ("" if start else f"\\label{{tab:{label}}}"),
            f"\\smallskip\\sbox0{{\\begin{{tabular}}{{{columns}}}",
            "\\toprule",
            line(list(map(_latex_text, table.headings))),
            "\\midrule",
            *map(line, rows[start : start + _ROWS_A_PAGE]),
            "\\bottomrule",
            "\\end{tabular}}",
            _SHRINK_TO_FIT,
            "\\end{table}",
        ]
    return "\n".join(lines) + "\n"


def markdown_text(text: str) -> str:
    """An underscore inside a word is no emphasis, so it is left as it is."""
    escaped = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def as_markdown(table: Table) -> str:
    headings, rows = list(map(markdown_text, table.headings)), _cells(table, markdown_text, "**{}**")
    rule = ["---:" if numeric else ":---" for numeric in table.numeric]
    lines = [f"| {' | '.join(row)} |" for row in (headings, rule, *rows)]
    return "\n".join([f"**{markdown_text(table.title)}.** {markdown_text(table.caption)}", "", *lines, ""])
