"""The tour's section on concentration: each inequality in words, above the chart of its experiment."""

import pandas as pd

from gdbench._report.document import Figure, Paragraph, Row, Section
from gdbench._report.theme import BAD
from gdbench.learning.theory import statements
from gdbench.learning.theory.charts import BOUND, EXACT, MEASURED, Axis, Series, plot
from gdbench.learning.theory.experiments import COINS, DRAWS
from gdbench.learning.theory.statements import Statement
from gdbench.learning.theory.tour import Tour


def _exact(rows: pd.DataFrame, title: str, caption: str, x: str, y: str) -> Figure:
    """A chart with no dots, which on this page stand for draws."""
    series = [
        Series("bound", rows["x"], rows["bound"], "dashed", BOUND),
        Series("exact", rows["x"], rows["observed"], "line", EXACT),
    ]
    return plot(title, f"{caption} Both sides are computed exactly.", Axis(x), Axis(y, "log"), series)


def _simulated(rows: pd.DataFrame, title: str, caption: str, x: str, *more: Series) -> Figure:
    series = [
        Series("bound", rows["x"], rows["bound"], "dashed", BOUND),
        Series("exact", rows["x"], rows["exact"], "line", EXACT),
        Series("simulated", rows["x"], rows["observed"], "dots", MEASURED),
    ]
    caption += f" Each dot is {DRAWS:,} simulated draws."
    return plot(title, caption, Axis(x), Axis("probability", "log"), [*series, *more])


def _inequality(title: str, statement: Statement, figure: Figure) -> Section:
    return Section(title, [*statement.paragraphs(), figure])


def concentration_section(tour: Tour) -> Section:
    jensen = _exact(
        tour.rows("Jensen"),
        "Powers of a die",
        "X is a die and f(x) = xᵖ. The bound E f(X) equals f(E X) when f is linear.",
        "power p",
        "value",
    )
    markov = _simulated(
        tour.rows("Markov"),
        "An exponential tail",
        "X is exponential. Knowing only the mean, the bound falls slowly.",
        "threshold t",
    )
    chernoff = _simulated(
        tour.rows("Chernoff"),
        "Biased coins",
        f"X is the share of heads in {COINS} coins of bias 0.1, less 0.1. The bound is Markov's for exp(tX), and "
        "falls at the true rate.",
        "deviation ε",
    )
    lemma = _exact(
        tour.rows("Hoeffding's lemma"),
        "One biased coin",
        "X is a centred coin of bias 0.3. The lemma frees Chernoff's bound from the distribution.",
        "t",
        "moment generating function",
    )
    wrong = tour.rows("Hoeffding with its exponent doubled")
    hoeffding = _simulated(
        tour.rows("Hoeffding"),
        "Fair coins",
        f"There are m = {COINS}. The red bound has its exponent doubled on purpose, and the dots rise above it.",
        "deviation ε",
        Series("wrong on purpose", wrong["x"], wrong["bound"], "dashed", BAD),
    )
    union = _simulated(
        tour.rows("union bound"),
        "Independent events",
        "Each has probability 0.02. The bound is tight while overlaps are rare.",
        "number of events",
    )
    inequalities = [
        _inequality("Jensen's inequality", statements.JENSEN, jensen),
        _inequality("Markov's inequality", statements.MARKOV, markov),
        _inequality("Chernoff's bound", statements.CHERNOFF, chernoff),
        _inequality("Hoeffding's lemma", statements.HOEFFDINGS_LEMMA, lemma),
        _inequality("Hoeffding's inequality", statements.HOEFFDING, hoeffding),
        _inequality("The union bound", statements.UNION, union),
    ]
    key = Paragraph("P is a probability and E an expectation. Dashed lines are bounds, and solid lines are exact.")
    return Section("Concentration", [key, Row(inequalities[:2]), Row(inequalities[2:4]), Row(inequalities[4:])])
