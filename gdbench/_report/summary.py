"""A short ranking and the verdicts, for a terminal or a notebook."""

import textwrap
from html import escape

from rich.cells import cell_len

from gdbench._core.outcomes import failure_words
from gdbench._report import head_to_head, headlines
from gdbench._report.document import Card, Table
from gdbench._report.ends import ACCURACY, HELD_OUT_LOSS, best_first
from gdbench._report.findings import CRASH, Findings, findings, why_empty
from gdbench._report.text import COLUMN_GAP, some, table_lines
from gdbench._report.verdicts import CLAIMS_NONE, verdict_table
from gdbench._store.tables import Tables
from gdbench.errors import printable

_TEXT_WIDTH = 80
_TABLE_WIDTH = 100
_LEAST_NAME_WIDTH = 24
_MOST_LINES = 6


def as_text(tables: Tables) -> str:
    """What `print(results)` shows."""
    reason = why_empty(tables)
    if reason:
        return reason
    found = findings(tables)
    health, *result = map(_sentence, headlines.cards(found))
    alerts = [alert.text for alert in found.alerts]
    paragraphs = [
        _wrapped([found.scope, *alerts]),
        *(lines for method in head_to_head.featured(found) for lines in _duel(found, method)),
        _text_table(headlines.ranking_table(found)),
        _wrapped([*result, *_first_few(found.overfitting), *_first_few(found.caveats)]),
        _wrapped(_held_out(found)),
        _wrapped(_first_few(found.data_notes)),
        _text_table(_verdicts(found)),
        _wrapped([health]) + _wrapped(_failures(found), bullet="- "),
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def as_html(tables: Tables) -> str:
    """What a notebook shows. It takes its colours and fonts from the notebook."""
    reason = why_empty(tables)
    if reason:
        return _html_lines([reason])
    found = findings(tables)
    ranking = headlines.ranking_table(found)
    parts = [
        _html_lines([found.scope]),
        _html_lines([alert.text for alert in found.alerts], "strong"),
        *(
            _html_lines([_sentence(head_to_head.card(found, method))], "strong")
            + _html_table(head_to_head.totals_table(found, method))
            for method in head_to_head.featured(found)
        ),
        _html_lines([_sentence(card) for card in headlines.cards(found)], "strong"),
        _html_lines(_first_few(found.overfitting), "strong"),
        _html_lines(_failures(found)),
        _html_table(ranking),
        _html_lines([ranking.caption, *_first_few(found.caveats)], "small"),
        _html_lines(_held_out(found)),
        _html_lines(_first_few(found.data_notes), "small"),
        _html_table(_verdicts(found)),
    ]
    # These classes keep a notebook from typesetting a name that has dollar signs in it.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _duel(found: Findings, method: str) -> list[list[str]]:
    table = head_to_head.totals_table(found, method)
    return [_wrapped([_sentence(head_to_head.card(found, method))]), _text_table(table) + _wrapped([table.caption])]


def _sentence(card: Card) -> str:
    label = card.label
    if not label.endswith("?"):
        label += ":"
    if card.detail[:1].islower():  # It continues the value, as in "6× fewer passes than gd".
        return f"{label} {card.value} {card.detail}"
    return f"{label} {card.value}. {card.detail}"


def _first_few(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    if more <= 1:
        return lines
    return [*lines[:_MOST_LINES], f"... and {more:,} more, in the report."]


def _held_out(found: Findings) -> list[str]:
    """A line for each problem that has held-out rows. With one problem, the ranking already has these numbers."""
    if len(found.problems) == 1:
        return []
    lines = []
    for problem, pairs in found.pairs.dropna(subset="held_out").groupby("problem", sort=False):
        has_accuracy = pairs["accuracy"].notna().any()
        results = []
        for pair in best_first(pairs).itertuples():
            result = f"{pair.method} {HELD_OUT_LOSS.text(pair.held_out)}"
            if has_accuracy:
                result += f" ({ACCURACY.text(pair.accuracy)})"
            results.append(result)
        subject = "Held-out loss (and accuracy)" if has_accuracy else "Held-out loss"
        lines.append(f"{subject} on {problem}: {some(results, _MOST_LINES)}.")
    return _first_few(lines)


def _failures(found: Findings) -> list[str]:
    """A line for each fault. A refuted constant gets only one, however many checks it made fail."""
    rows = found.failures
    blames_method = rows["blame"].str.startswith("method")
    is_first = ~rows.duplicated(["problem", "blame"])
    lines = []
    for row in rows[blames_method | is_first].itertuples():
        if row.kind == CRASH:
            lines.append(f"{row.method} on {row.problem} crashed: {row.reason}")
        else:
            lines.append(f"{row.method} on {row.problem}: {row.guarantee} {failure_words(row.verdict)}: {row.reason}")
    return _first_few(lines)


def _verdicts(found: Findings) -> Table:
    """The verdicts of the methods that claim something."""
    table = verdict_table(found)
    frame = table.frame[table.frame["Verdict"] != CLAIMS_NONE]
    return Table(table.name, table.title, table.caption, frame)


def _wrapped(texts: list[str], bullet: str = "") -> list[str]:
    wrapper = textwrap.TextWrapper(_TEXT_WIDTH, initial_indent=bullet, subsequent_indent="  ", break_on_hyphens=False)
    return [wrapper.fill(printable(text)) for text in texts]


def _text_table(table: Table) -> list[str]:
    """The lines of a table, in which the methods' names are shortened until it fits."""
    if not table.cells:
        return []
    columns = [list(column) for column in zip(table.headings, *table.cells, strict=True)]
    names = table.headings.index("Method")
    room = _TABLE_WIDTH
    for position, column in enumerate(columns):
        if position != names:
            room -= max(map(len, column)) + len(COLUMN_GAP)
    columns[names] = [_shortened(name, max(room, _LEAST_NAME_WIDTH)) for name in columns[names]]
    return table_lines(columns, table.numeric, width_of=cell_len)  # Some characters take two terminal cells.


def _shortened(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    end = f"...{text[-10:]}"
    return text[: width - len(end)] + end


def _html_lines(texts: list[str], tag: str = "span") -> str:
    return "".join(f"<div><{tag}>{escape(printable(text))}</{tag}></div>" for text in texts)


def _html_table(table: Table) -> str:
    if not table.cells:
        return ""
    sides = ["right" if is_numeric else "left" for is_numeric in table.numeric]

    def row(tag: str, texts: list[str]) -> str:
        cells = ""
        for side, text in zip(sides, texts, strict=True):
            cells += f'<{tag} style="text-align:{side}">{escape(text)}</{tag}>'
        return f"<tr>{cells}</tr>"

    head = row("th", table.headings)
    body = "".join(row("td", texts) for texts in table.cells)
    return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
