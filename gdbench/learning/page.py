"""The report of a study: the three errors, the learning curves, and in the tour the theorems."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from gdbench._core.outcomes import Status
from gdbench._report.document import Block, Card, Figure, Paragraph, Row, Section, Table, Tabs, write_page
from gdbench._report.text import number
from gdbench._report.theme import COLOURS, INK, Palette
from gdbench.errors import counted, printable
from gdbench.learning.curves import mean_curves
from gdbench.learning.decomposition import ERRORS, Decomposition
from gdbench.learning.theory import theorems
from gdbench.learning.theory.charts import Axis, Series, plot
from gdbench.learning.theory.tour import GAUSSIAN_FEATURES, GAUSSIAN_ROWS, Tour

_APPROXIMATION, _OPTIMIZATION, _GENERALIZATION = COLOURS[3], COLOURS[8], COLOURS[1]
_STEP = Axis("step", "steps")
# Losses that span more than this factor get a logarithmic axis.
_WIDE_SPAN = 20
# A margin above a larger loss could overflow.
_HIGHEST = 1e300


class Contents(NamedTuple):
    """What the page shows. Most fields are those of `Study` with the same names."""

    data_name: str
    family: str
    setting: str
    notes: tuple[str, ...]
    advice: list[str]
    failures: list[str]
    decomposition: Decomposition
    curves: pd.DataFrame
    tour: Tour | None
    verdicts: pd.DataFrame


def _loss_axis(best: float, training: pd.Series, total: pd.Series) -> Axis:
    """Holds the whole run. It is logarithmic where a distant start, or a blow-up, would flatten the rest."""
    finite = np.isfinite(total) & np.isfinite(training)
    levels = np.fmax(training, total)[finite]
    lowest = min(best, total[finite].min())
    highest = min(levels.max(), _HIGHEST)
    if total[finite].min() > 0 and highest > _WIDE_SPAN * levels.min():
        # A training loss of zero has no place on this axis.
        bottom = max(lowest, total[finite].min() / 1000) / 2
        return Axis("loss (logarithmic)", "log", (bottom, highest))
    return Axis("loss", ends=(min(0, lowest), highest + 0.05 * abs(highest)))


def _stacked_errors(method: str, steps: pd.DataFrame) -> Figure:
    k = steps["step"]
    best = steps["approximation"]
    training = best + steps["optimization"]
    total = steps["total"]
    loss = _loss_axis(best.iloc[0], training, total)
    return plot(
        f"The three errors of {method}",
        "The bands add up to the black line. Where that line dips into the bands below, the generalization "
        "error is negative.",
        _STEP,
        loss,
        [
            Series("approximation", k, best, "band", _APPROXIMATION, base=0),
            Series("optimization", k, training, "band", _OPTIMIZATION, base=best),
            Series("generalization", k, total, "band", _GENERALIZATION, base=training),
            Series("total", k, total, "line", INK),
        ],
    )


def _error_range(steps: pd.DataFrame) -> tuple[float, float] | None:
    """The ends of the error axis: from well below the usual statistical error to above the largest error."""
    statistical = steps["statistical"]
    statistical = statistical[(statistical > 0) & np.isfinite(statistical)]
    errors = steps[["optimization", "statistical"]].to_numpy(float)
    top = 2 * min(errors[np.isfinite(errors)].max(initial=0), _HIGHEST)
    if statistical.empty or top <= 0:
        return None
    usual = statistical.median()
    return min(usual, top) / 300, top


def _optimization_against_statistical(decomposition: Decomposition) -> Figure:
    steps = decomposition.steps
    runs = decomposition.runs
    colours = Palette(steps["method"]).colours
    series = []
    for run in runs[runs["method"].isin(colours)].itertuples():
        rows = steps[steps["run"] == run.run]
        colour = colours[run.method]
        series += [
            Series(printable(run.method), rows["step"], rows["optimization"], "line", colour),
            Series("", rows["step"], rows["statistical"], "dashed", colour),
        ]
        if pd.notna(run.enough):
            at = rows[rows["step"] == run.enough]
            series.append(Series("", at["step"], at["optimization"], "ring", colour))
    return plot(
        "When more steps stop helping",
        "Solid lines are optimization error, and dashed lines statistical error. From the ring on, the solid line "
        "stays below, and the data limits the model more than the optimiser does.",
        _STEP,
        Axis("error", "log", _error_range(steps)),
        series,
    )


def _charts(decomposition: Decomposition) -> list[Block]:
    """A row of the two charts, or nothing if no run has a finite loss."""
    stacks = {}
    for method, rows in decomposition.steps.groupby("method", sort=False):
        if np.isfinite(rows["total"] + rows["optimization"]).any():
            stacks[method] = _stacked_errors(method, rows)
    if not stacks:
        return []
    comparison = _optimization_against_statistical(decomposition)
    if len(stacks) > 1:
        return [Row([Tabs(stacks), comparison])]
    return [Row([*stacks.values(), comparison])]


def _decomposition(name: str, decomposition: Decomposition) -> list[Block]:
    runs = decomposition.runs
    headings = {"enough": "enough from step", "best_step": "best step", "penalty": "penalty in total"}
    table = runs[["method", "status", "steps", "enough", "best_step", "total", *ERRORS, "penalty"]]
    table = table.dropna(axis=1, how="all").rename(columns=headings)
    blocks = _charts(decomposition)
    blocks.append(Table(name, "At the last step", "The best step has the least total without the penalty.", table))
    for run in runs[runs["status"].isin([Status.SKIPPED, Status.DIVERGED])].itertuples():
        blocks.append(Paragraph(f"{run.method}: {run.status}: {run.reason}", "warning"))
    blocks.append(Paragraph(decomposition.note, "muted" if decomposition.certified else "warning"))
    return blocks


def _errors(study: Contents) -> Section:
    blocks: list[Block] = [
        Paragraph(
            "With L̂ the training loss and L the loss on held-out rows or the whole population, "
            "L(x) = min L̂ + (L̂(x) − min L̂) + (L(x) − L̂(x)). The terms are the approximation, optimization and "
            "generalization error. Approximation here is the best training loss; some books use min L instead. "
            "A penalty counts in both losses, so it cancels in the generalization error. The statistical error is the "
            "size of the generalization error, or the standard error of the held-out loss if that is larger."
        ),
        *_decomposition("errors", study.decomposition),
    ]
    if study.tour:
        population = Paragraph(
            f"Least squares on {GAUSSIAN_ROWS} rows of {GAUSSIAN_FEATURES} Gaussian features, with no "
            "penalty. The true loss has a closed form, so the generalization error is exact. Where the best step comes "
            "before convergence, stopping early regularises."
        )
        network = Paragraph("A tanh network of one hidden layer, fitted to scikit-learn's diabetes data.")
        blocks += [
            Section("A known population", [population, *_decomposition("population", study.tour.population)]),
            Section("A network", [network, *_decomposition("network", study.tour.network)]),
        ]
    return Section("The three errors", blocks)


def _mean_and_range(curves: pd.DataFrame, column: str, label: str, colour: str) -> list[Series]:
    by_size = curves.groupby("rows")[column]
    mean = by_size.mean()
    translucent = colour + "55"
    return [
        Series("", mean.index, by_size.max(), "band", translucent, base=by_size.min()),
        Series(label, mean.index, mean, "joined", colour),
    ]


def _curves(curves: pd.DataFrame) -> Section:
    if curves.empty:
        return Section("Learning curves", [Paragraph("No run gave a minimiser to measure.", "warning")])
    series = [
        *_mean_and_range(curves, "total", "held-out loss", INK),
        *_mean_and_range(curves, "approximation", "best training loss", _APPROXIMATION),
    ]
    wide_range = curves["total"].max() > 10 * curves["total"].min()
    positive = curves["approximation"].min() > 0
    figure = plot(
        "Loss against sample size",
        f"Lines are means over {counted(curves['repeat'].nunique(), 'random split')}, and bands their range. "
        "A wide gap that is still closing calls for more data or a smaller model. Lines that have met call for a "
        "larger model.",
        Axis("training rows", "log"),
        Axis("loss", "log" if wide_range and positive else "linear"),
        series,
    )
    caption = "Means over the splits; optimization error is zero."
    table = Table("curves", "At the training minimiser", caption, mean_curves(curves))
    blocks: list[Block] = [Row([figure, table])]
    if not curves["certified"].all():
        doubt = "Some minimisers are not certified: the lowest last iterate of the methods stands in for them."
        blocks.append(Paragraph(doubt, "warning"))
    return Section("Learning curves", blocks)


def _summary(study: Contents) -> Section:
    runs = study.decomposition.runs
    cards = []
    for run in runs[runs["status"] != Status.SKIPPED].head(2).itertuples():
        title = f"Steps that suffice for {run.method}"
        ran = f"it ran {counted(run.steps, 'step')}"
        if pd.notna(run.enough):
            cards.append(Card(title, f"{run.enough:,}", ran))
        else:
            cards.append(Card(title, "not reached", f"{ran}: {run.status}", "warning"))
    if runs["total"].notna().any():
        best = runs.loc[runs["optimization"].idxmin()]
        detail = f"{number(best['approximation'])} is the best training loss"
        cards.append(Card("Held-out loss", number(best["total"]), detail))
    if study.failures:
        cards.append(Card("Checks", "failed", counted(len(study.failures), "failure"), "bad"))
    else:
        cards.append(Card("Checks", "passed", "nothing contradicted, violated or crashed", "good"))
    failures = [Paragraph(line, "bad") for line in study.failures]
    advice = Paragraph(" ".join(study.advice))
    notes = [Paragraph(note, "muted") for note in study.notes]
    return Section("Summary", [Paragraph(study.setting), *notes, Row(cards), *failures, advice])


def write_report(study: Contents, path: Path) -> Path:
    sections = [_summary(study), _errors(study), _curves(study.curves)]
    if study.tour is None:
        return write_page(f"Learning from {study.data_name}", sections, path, f"family: {study.family}", exports=False)
    sections += theorems.sections(study.tour, study.verdicts)
    return write_page("Learning theory that runs", sections, path, "Each theorem beside an experiment.", exports=False)
