"""The tour's sections: each theorem in words, beside the chart of its experiment."""

import numpy as np
import pandas as pd

from gdbench._report.document import Block, Figure, Paragraph, Row, Section, Table
from gdbench._report.text import number
from gdbench._report.theme import BAD, COLOURS, INK
from gdbench.learning.theory import bounds, experiments, statements
from gdbench.learning.theory.barron import barron_constant
from gdbench.learning.theory.charts import BOUND, EXACT, MEASURED, Axis, Series, labellings, plot
from gdbench.learning.theory.evidence import CAUGHT, LEVEL, Finding
from gdbench.learning.theory.experiments import DELTA, RESAMPLES, SVM_MARGIN, SVM_ROWS
from gdbench.learning.theory.networks import MAX_WEIGHTS, threshold_network
from gdbench.learning.theory.selection import Selection
from gdbench.learning.theory.shattering import shatter
from gdbench.learning.theory.statements import Statement
from gdbench.learning.theory.tails import concentration_section
from gdbench.learning.theory.tour import CUBIC_ROWS, Tour

_SIZE = Axis("sample size m", "log")


def _theorem(title: str, statement: Statement, *blocks: Block) -> Section:
    return Section(title, [*statement.paragraphs(), Row(blocks)])


def _against(rows: pd.DataFrame, observed: str, bound: str = "bound") -> list[Series]:
    """The bound and the observed values as two series, with these labels."""
    return [
        Series(bound, rows["x"], rows["bound"], "dashed", BOUND),
        Series(observed, rows["x"], rows["observed"], "joined", MEASURED),
    ]


def _threshold_networks(tour: Tour) -> Section:
    x = np.linspace(0, 1, 1001)
    network = threshold_network(experiments.wave, lipschitz=experiments.WAVE_LIPSCHITZ, epsilon=0.2)
    staircase = plot(
        f"{network.units} threshold units",
        "Each unit adds one stair, and no stair strays more than ε = 0.2 from the function.",
        Axis("x"),
        Axis("value"),
        [Series("function", x, experiments.wave(x), "line", INK), Series("network", x, network(x), "line", MEASURED)],
    )
    errors = plot(
        "Error of the threshold network",
        "The error nearly attains ε, where the function is steepest. Halving it doubles the units.",
        Axis("hidden units", "log"),
        Axis("largest error", "log"),
        _against(tour.rows("threshold network"), "measured", "bound ε"),
    )
    return _theorem(
        "One dimension",
        statements.THRESHOLDS,
        staircase,
        errors,
    )


def _relu_networks(tour: Tour) -> Section:
    relu = tour.rows("ReLU network")
    sizes = plot(
        "Size of the ReLU network",
        "A straight line on this scale is exponential growth. The built network is the smaller because its cells "
        f"share their first layer. Past {MAX_WEIGHTS:,} weights, "
        "which is d = 6 here, it is refused.",
        Axis("dimension d", "whole"),
        Axis("hidden units", "log"),
        [
            Series("(4d + 1)⌈1/δ⌉ᵈ", relu["x"], relu["allowed"], "dashed", BOUND),
            Series("built", relu["x"], relu["units"], "joined", MEASURED),
        ],
    )
    cube = plot(
        "Error of the ReLU network",
        "The mean error at random points, for g(x) = 0.9 x[d] + 0.1 min x, with δ = ε = 0.1.",
        Axis("dimension d", "whole"),
        Axis("L1 error", ends=(0, 1.15 * relu[["bound", "observed"]].max(axis=None))),
        _against(relu, "measured", "bound 2ε"),
    )
    return _theorem(
        "The curse of dimension",
        statements.RELUS,
        sizes,
        cube,
    )


def _gaussian_constants() -> pd.DataFrame:
    """Barron's constant of the Gaussian by dimension, and the units that each construction needs."""
    rows = []
    for d in (1, 2, 3, 10, 100):
        constant = bounds.barron_gaussian(dimension=d)
        numerical = None
        if d <= 3:
            numerical = f"{barron_constant(experiments.gaussian, dimension=d):.5f}"
        rows.append(
            {
                "d": d,
                "C, closed form": f"{constant:.5f}",
                "C, numerical": numerical,
                "sigmoids": bounds.barron_units(constant=constant, error=0.01),
                "grid ReLUs": float(bounds.relu_units(dimension=d, delta=0.1)),
            }
        )
    return pd.DataFrame(rows)


def _barron(tour: Tour) -> Section:
    cases = tour.rows("Barron").groupby("case", sort=False)
    rates, slopes = [], []
    for (case, rows), colour in zip(cases, COLOURS, strict=False):
        rates += [
            Series(case, rows["x"], rows["observed"], "joined", colour),
            Series("", rows["x"], rows["bound"], "dashed", colour),
        ]
        slope, _ = np.polyfit(np.log(rows["x"]), np.log(rows["observed"]), 1)
        slopes.append(f"{slope:.2f}".replace("-", "−"))
    sigmoid = plot(
        "Error of sampled sigmoid networks",
        f"Each solid line should lie below its dashed bound, with slope −1. The slopes are {', '.join(slopes)}. "
        "The ripple is a Gaussian times sin(3x + 1), and its constant is numerical.",
        Axis("sigmoid units n", "log"),
        Axis("mean squared error on the unit ball", "log"),
        rates,
    )
    caption = "Sigmoid units for a squared error of 0.01 grow like d. Units for a grid of side 0.1 grow like 10ᵈ."
    return _theorem(
        "Barron's theorem",
        statements.BARRON,
        sigmoid,
        Table("barron", "The Gaussian exp(−‖x‖²/2)", caption, _gaussian_constants()),
    )


def _approximation(tour: Tour) -> Section:
    return Section("Approximation", [_threshold_networks(tour), _relu_networks(tour), _barron(tour)])


def _resampled(tour: Tour, claim: str, title: str, caption: str, y: str, *more: Series) -> Figure:
    rows = tour.rows(claim)
    series = [
        Series("bound", rows["x"], rows["limit"], "dashed", BOUND),
        Series(f"{1 - DELTA:.0%} of resamples are below", rows["x"], rows["quantile"], "joined", MEASURED),
    ]
    return plot(title, f"{caption} {_failed(rows)}", _SIZE, Axis(y, "log"), [*series, *more])


def _failed(rows: pd.DataFrame, what: str = "The true bound") -> str:
    """A sentence on how many resamples broke the bound, at the worst sample size."""
    count = f"{rows['failures'].max():.0f}"
    if len(rows) > 1 and rows["failures"].any():
        count = f"at most {count}"
    return f"{what} failed in {count} of {RESAMPLES:,} resamples; δ allows {DELTA:.0%}."


def _finite(tour: Tour) -> Section:
    wrong = tour.rows("finite class without the union bound")
    count = int(tour.rows("finite class")["hypotheses"].iloc[0])
    needed = bounds.sample_complexity(hypotheses=count, gamma=0.05, delta=DELTA)
    return _theorem(
        "A finite class",
        statements.FINITE_CLASS,
        _resampled(
            tour,
            "finite class",
            "The worst hypothesis",
            f"H is {count} decision stumps, for which γ = 0.05 needs m = {needed:,}. "
            f"The red bound forgets the union over H, and failed in up to {wrong['observed'].max():.0%} of resamples.",
            "largest |risk − empirical risk|",
            Series("wrong on purpose", wrong["x"], wrong["limit"], "dashed", BAD),
        ),
        _resampled(
            tour,
            "empirical risk minimiser",
            "The empirical risk minimiser",
            "Only the good hypotheses compete, so it does far better than 2γ.",
            "risk above the best in H",
        ),
    )


def _shattering() -> Section:
    sets = {
        "Three points": [[0.2, 0.25], [0.8, 0.3], [0.45, 0.8]],
        "Three on a line": [[0.2, 0.2], [0.5, 0.5], [0.8, 0.8]],
        "Four points": [[0.2, 0.2], [0.8, 0.25], [0.75, 0.8], [0.25, 0.75]],
    }
    figures = []
    for title, points in sets.items():
        witness = shatter(points).witness
        if witness is None:
            caption = "Shattered: each labelling has a line."
        else:
            signs = " ".join("+" if label > 0 else "−" for label in witness)
            caption = f"Not shattered: no line gives {signs}, in red."
        figures.append(labellings(title, caption, np.array(points)))
    return Section(
        "Shattering",
        [
            Paragraph(
                "A class shatters a set if it gives it every labelling, and its VC dimension d is the "
                "size of the largest such set. Each panel is one labelling and one linear programme. "
                "Lines in the plane have d = 3."
            ),
            Row(figures[:2]),
            figures[2],
        ],
    )


def _vc(tour: Tour) -> Section:
    classes = {
        "thresholds": bounds.vc_dimension("threshold"),
        "intervals": bounds.vc_dimension("interval"),
        "affine, 30 features": bounds.vc_dimension("affine", features=30),
        "affine, 784 features": bounds.vc_dimension("affine", features=784),
        "Gaussian kernel": bounds.vc_dimension("gaussian_kernel"),
        "nearest neighbour": bounds.vc_dimension("nearest_neighbour"),
    }
    gaps = []
    for name, d in classes.items():
        row = {"class": name, "d": d}
        for m in (500, 50_000):
            row[f"m = {m:,}"] = _worded(bounds.vc_gap(dimension=d, m=m, delta=DELTA))
        gaps.append(row)
    return _theorem(
        "The VC bound",
        statements.VC,
        _resampled(
            tour,
            "VC",
            "The worst interval",
            "Every interval of the first feature is searched, so d = 2.",
            "largest risk − empirical risk",
        ),
        Table("vc", "The VC gap", "It is vacuous when m < d, and so whenever d is infinite.", pd.DataFrame(gaps)),
    )


def _worded(bound: float) -> str:
    if bound == bounds.VACUOUS:
        return "vacuous"
    return number(bound)


def _machines(tour: Tour) -> Section:
    rows = tour.rows("leave-one-out")
    margin = tour.rows("margin")
    table = {
        "kernel": rows["case"].replace({"poly": "cubic", "rbf": "Gaussian"}),
        "training error": rows["training_error"],
        "leave-one-out error": rows["observed"],
        "support vectors/m": rows["bound"],
        "true risk": rows["risk"],
        "margin bound": rows["margin_bound"].map(_worded),
        "VC bound": rows["vc_bound"].map(_worded),
    }
    kernels = Table(
        "svm",
        f"Three kernels on {SVM_ROWS} rows, with M = {SVM_MARGIN} R",
        "The support vectors bound the leave-one-out error, and the last two columns bound the true risk; above 1 "
        "they say nothing. " + _failed(margin, "The linear kernel's margin bound"),
        pd.DataFrame(table),
    )
    both_bounds = [
        Section("The margin bound", statements.MARGIN.paragraphs()),
        Section("The leave-one-out bound", statements.LEAVE_ONE_OUT.paragraphs()),
    ]
    return Section("Support vector machines", [Row(both_bounds), kernels])


def _degrees(title: str, selection: Selection) -> Figure:
    table = selection.table
    chosen = selection.chosen
    validated = selection.cross_validated
    return plot(
        title,
        f"Rings mark the choices. The bound picks degree {chosen}, with test error {number(table['test'][chosen])}, "
        f"and cross-validation picks {validated}, with {number(table['test'][validated])}.",
        Axis("degree of the polynomial", "whole"),
        Axis("error rate"),
        [
            Series("training error + penalty", table.index, table["bound"], "dashed", BOUND),
            Series("training error", table.index, table["training"], "line", EXACT),
            Series("cross-validation", table.index, table["cross_validation"], "line", COLOURS[1]),
            Series("test error", table.index, table["test"], "joined", MEASURED),
            Series("", table.index[chosen], table["bound"][chosen], "ring", BOUND),
            Series("", table.index[validated], table["cross_validation"][validated], "ring", COLOURS[1]),
        ],
    )


def _generalization(tour: Tour) -> Section:
    populations = Paragraph(
        "The risk of a model is its error on the whole population, and its empirical risk is its error on the training "
        "sample. The breast cancer data serves as the population: samples are drawn from it with replacement, so every "
        f"risk is known exactly. A bound may fail on a share δ of samples, and throughout δ = {DELTA}."
    )
    polynomials = Paragraph(
        "Here the classes are the signs of polynomials in one feature, with d = degree + 1. "
        + _failed(tour.rows("structural risk"), "On the cubic, the bound of some degree")
    )
    choices = [
        _degrees(f"A cubic with 15% wrong labels, m = {CUBIC_ROWS}", tour.cubic),
        _degrees("Iris versicolor, from petal length", tour.iris),
    ]
    structural = Section(
        "Structural risk minimisation", [*statements.STRUCTURAL_RISK.paragraphs(), polynomials, Row(choices)]
    )
    return Section(
        "Generalization", [populations, _finite(tour), _shattering(), _vc(tour), _machines(tour), structural]
    )


def sections(tour: Tour, verdicts: pd.DataFrame) -> list[Section]:
    """The tour's part of the report. `verdicts` is `Study.verdicts()`."""
    tones = verdicts["verdict"].map({Finding.HELD.value: "good", CAUGHT: "good"}).fillna("bad")
    caption = (
        "A simulation contradicts a bound only if an exact one-sided binomial test rejects it at level "
        f"{number(LEVEL)}. The two false bounds show that it can. A claim with no trials is compared directly."
    )
    return [
        _approximation(tour),
        concentration_section(tour),
        _generalization(tour),
        Section("Verdicts", [Table("verdicts", "Every claim", caption, verdicts, tones=tones.to_frame())]),
    ]
