"""A short ranking and the verdicts, for a terminal or a notebook."""

import textwrap
from html import escape

from rich.cells import cell_len

from gdbench._core.outcomes import failure_words
from gdbench._report.document import Card, Table
from gdbench._report.findings import Findings, findings
from gdbench._store.tables import Tables
from gdbench.errors import printable

_WIDTH = 80
_TABLE_WIDTH = 100
_NAME_WIDTH = 24
_MOST_LINES = 6


def _sentence(card: Card) -> str:
    label = card.label if card.label.endswith("?") else f"{card.label}:"
    return f"{label} {card.value}{' ' if card.detail[:1].islower() else '. '}{card.detail}"


def _few(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return lines if more <= 1 else [*lines[:_MOST_LINES], f"... and {more:,} more, in the report."]


def _failures(found: Findings) -> list[str]:
    """A line for each fault. A refuted constant gets one only, since all that follows from it says the same."""
    rows = found.failures
    rows = rows[rows["blame"].str.startswith("method") | ~rows.duplicated(["problem", "blame"])]
    return _few(
        [
            f"{row.method} on {row.problem}"
            + (" crashed" if row.kind == "crash" else f": {row.guarantee} {failure_words(row.verdict)}")
            + f": {row.reason}"
            for row in rows.itertuples()
        ]
    )


def _verdicts(found: Findings) -> Table:
    """Without the rows of methods that claim nothing."""
    table = found.verdict_table
    return Table(table.name, table.title, table.caption, table.frame[table.frame["Verdict"] != "claims none"])


def _wrapped(text: str, first: str = "") -> str:
    return textwrap.fill(printable(text), _WIDTH, initial_indent=first, subsequent_indent="  ", break_on_hyphens=False)


def _plain(table: Table) -> str:
    rows, name = [table.headings, *table.cells], table.headings.index("Method")
    others = sum(max(map(len, column)) + 2 for i, column in enumerate(zip(*rows, strict=True)) if i != name)
    room = max(_TABLE_WIDTH - others, _NAME_WIDTH)

    def short(text: str) -> str:
        return text if len(text) <= room else f"{text[: room - 13]}...{text[-10:]}"

    rows = [[*row[:name], short(row[name]), *row[name + 1 :]] for row in rows]
    widths, numeric = [max(map(cell_len, column)) for column in zip(*rows, strict=True)], table.numeric

    def padded(text: str, width: int, right: bool) -> str:
        space = " " * (width - cell_len(text))
        return space + text if right else text + space

    return "\n".join("  ".join(map(padded, row, widths, numeric)).rstrip() for row in rows)


def as_text(tables: Tables) -> str:
    if nothing := Findings.lacking(tables):
        return nothing
    found = findings(tables)
    health, *result = found.cards
    ranking, verdicts = found.ranking_table, _verdicts(found)
    paragraphs = [
        [_wrapped(found.scope), *(_wrapped(alert.text) for alert in found.alerts)],
        [_plain(ranking)],
        [_wrapped(line) for line in (*map(_sentence, result), *_few(found.caveats))],
        [_plain(verdicts)] if len(verdicts.frame) else [],
        [_wrapped(_sentence(health)), *(_wrapped(line, "- ") for line in _failures(found))],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _html(table: Table) -> str:
    sides = ["right" if numeric else "left" for numeric in table.numeric]

    def row(tag: str, cells: list[str]) -> str:
        each = zip(sides, cells, strict=True)
        return "<tr>" + "".join(f'<{tag} style="text-align:{s}">{escape(text)}</{tag}>' for s, text in each) + "</tr>"

    body = "".join(row("td", cells) for cells in table.cells)
    return f"<table><thead>{row('th', table.headings)}</thead><tbody>{body}</tbody></table>" if body else ""


def as_html(tables: Tables) -> str:
    """Takes its colours and fonts from the notebook."""

    def lines(texts: list[str], tag: str = "span") -> str:
        return "".join(f"<div><{tag}>{escape(printable(text))}</{tag}></div>" for text in texts)

    if nothing := Findings.lacking(tables):
        return lines([nothing])
    found = findings(tables)
    parts = [
        lines([found.scope]),
        lines([alert.text for alert in found.alerts], "strong"),
        lines([_sentence(card) for card in found.cards], "strong"),
        lines(_failures(found)),
        _html(found.ranking_table),
        lines([found.ranking_table.caption, *_few(found.caveats)], "small"),
        _html(_verdicts(found)),
    ]
    # These classes keep a notebook from typesetting a name that has dollar signs in it.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
