"""The report of a study: the three errors, the learning curves, and in the tour the theorems."""

from pathlib import Path

import numpy as np
import pandas as pd

from gdbench._report.document import Block, Card, Figure, Paragraph, Row, Section, Table, Tabs, write_page
from gdbench._report.text import counted, number
from gdbench._report.theme import COLOURS, INK, Palette
from gdbench.errors import printable
from gdbench.learning.decomposition import ERRORS, Decomposition
from gdbench.learning.studies import Study
from gdbench.learning.theory import theorems, tour
from gdbench.learning.theory.charts import Axis, Series, plot

_COLOURS = dict(zip(ERRORS, (COLOURS[3], COLOURS[8], COLOURS[1]), strict=True))
_STEP = Axis("step", "steps")


def _stack(method: str, steps: pd.DataFrame) -> Figure:
    k, best = steps["step"], steps["approximation"]
    training, total = best + steps["optimization"], steps["total"]
    levels = np.fmax(training, total)[np.isfinite(total) & np.isfinite(training)]
    # A distant start would flatten the part of the run that matters.
    top = min(1.05 * levels.max(), 4 * max(levels.min(), levels.iloc[-1] if levels.iloc[-1] < levels.iloc[0] else 0))
    bands = zip(ERRORS, (0, best, training), (best, training, total), strict=True)
    return plot(
        f"The three errors of {method}",
        "The bands add up to the black line. Where that line dips into the bands below, the generalization "
        "error is negative.",
        _STEP,
        Axis("loss", ends=(min(0, best.iloc[0], total.min()), top)),
        [
            *(Series(name, k, high, "band", _COLOURS[name], low) for name, low, high in bands),
            Series("total", k, total, "line", INK),
        ],
    )


def _race(decomposition: Decomposition) -> Figure:
    series, steps = [], decomposition.steps
    colours = Palette(steps["method"]).colours
    for run in decomposition.runs[decomposition.runs["method"].isin(colours)].itertuples():
        rows, colour = steps[steps["run"] == run.run], colours[run.method]
        series += [
            Series(printable(run.method), rows["step"], rows["optimization"], "line", colour),
            Series("", rows["step"], rows["statistical"], "dashed", colour),
        ]
        if pd.notna(run.enough):
            at = rows[rows["step"] == run.enough]
            series.append(Series("", at["step"], at["optimization"], "ring", colour))
    statistical = steps["statistical"][(steps["statistical"] > 0) & np.isfinite(steps["statistical"])]
    top = 2 * steps.loc[steps["step"] == 0, ["optimization", "statistical"]].max(axis=None)
    ends = (min(statistical.median(), top) / 300, max(top, 2 * statistical.median())) if len(statistical) else None
    return plot(
        "When more steps stop helping",
        "Solid lines are optimization error, and dashed lines statistical error. From the ring on, the solid line "
        "stays below, and the data limits the model more than the optimiser does.",
        _STEP,
        Axis("error", "log", ends if 0 < top < np.inf else None),
        series,
    )


def _decomposition(name: str, decomposition: Decomposition) -> list[Block]:
    runs = decomposition.runs
    names = {"enough": "enough from step", "best_step": "best step", "penalty": "penalty in total"}
    table = runs[["method", "status", "steps", "enough", "best_step", "total", *ERRORS, "penalty"]]
    caption = "The best step has the least total without the penalty."
    blocks: list[Block] = [
        Table(name, "At the last step", caption, table.dropna(axis=1, how="all").rename(columns=names)),
        *(
            Paragraph(f"{run.method}: {run.status}: {run.reason}", "warning")
            for run in runs[runs["status"].isin(["skipped", "diverged"])].itertuples()
        ),
        Paragraph(decomposition.note, "muted" if decomposition.certified else "warning"),
    ]
    stacks = {
        method: _stack(method, rows)
        for method, rows in decomposition.steps.groupby("method", sort=False)
        if np.isfinite(rows["total"] + rows["optimization"]).any()
    }
    if stacks:
        blocks.insert(0, Row([Tabs(stacks) if len(stacks) > 1 else stacks.popitem()[1], _race(decomposition)]))
    return blocks


def _errors(study: Study) -> Section:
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
            f"Least squares on {tour.GAUSSIAN_ROWS} rows of {tour.GAUSSIAN_FEATURES} Gaussian features, with no "
            "penalty. The true loss has a closed form, so the generalization error is exact. Where the best step comes "
            "before convergence, stopping early regularises."
        )
        network = Paragraph("A tanh network of one hidden layer, fitted to scikit-learn's diabetes data.")
        blocks += [
            Section("A known population", [population, *_decomposition("population", study.tour.population)]),
            Section("A network", [network, *_decomposition("network", study.tour.network)]),
        ]
    return Section("The three errors", blocks)


def _curves(study: Study) -> Section:
    curves = study.curves
    if curves.empty:
        return Section("Learning curves", [Paragraph("No run gave a minimiser to measure.", "warning")])
    by_size = curves.groupby("rows")
    means, series = by_size.mean(), []
    for column, label, colour in (("total", "held-out loss", INK), ("approximation", "best training loss", COLOURS[3])):
        series += [
            Series("", means.index, by_size[column].max(), "band", colour + "55", by_size[column].min()),
            Series(label, means.index, means[column], "joined", colour),
        ]
    spread = curves["total"].max() > 10 * curves["total"].min() and curves["approximation"].min() > 0
    figure = plot(
        "Loss against sample size",
        f"Lines are means over {counted(curves['repeat'].nunique(), 'random split')}, and bands their range. "
        "A wide gap that is still closing calls for more data or a smaller model. Lines that have met call for a "
        "larger model.",
        Axis("training rows", "log"),
        Axis("loss", "log" if spread else "linear"),
        series,
    )
    shown = means[["total", "approximation", "generalization"]].reset_index()
    table = Table("curves", "At the training minimiser", "Means over the splits; optimization error is zero.", shown)
    doubt = "Some minimisers are not certified: the lowest last iterate of the methods stands in for them."
    return Section(
        "Learning curves", [Row([figure, table]), *[Paragraph(doubt, "warning")] * (not curves["certified"].all())]
    )


def _summary(study: Study) -> Section:
    runs = study.decomposition.runs
    cards = [
        Card(f"Steps that suffice for {run.method}", f"{run.enough:,}", f"it ran {counted(run.steps, 'step')}")
        if pd.notna(run.enough)
        else Card(
            f"Steps that suffice for {run.method}",
            "not reached",
            f"it ran {counted(run.steps, 'step')}: {run.status}",
            "warning",
        )
        for run in runs[runs["status"] != "skipped"].head(2).itertuples()
    ]
    if runs["total"].notna().any():
        best = runs.loc[runs["optimization"].idxmin()]
        detail = f"{number(best['approximation'])} is the best training loss"
        cards.append(Card("Held-out loss", number(best["total"]), detail))
    verdict = "nothing contradicted, violated or crashed" if study.ok else counted(len(study.failures()), "failure")
    cards.append(Card("Checks", "passed" if study.ok else "failed", verdict, "good" if study.ok else "bad"))
    blocks: list[Block] = [Row(cards), *(Paragraph(line, "bad") for line in study.failures())]
    return Section("Summary", [Paragraph(study.setting), *blocks, Paragraph(" ".join(study.advice()))])


def write_report(study: Study, path: Path) -> Path:
    sections = [_summary(study), _errors(study), _curves(study)]
    if study.tour is None:
        return write_page(f"Learning from {study.model.dataset.name}", sections, path, f"family: {study.family}")
    sections += theorems.sections(study.tour, study.verdicts())
    return write_page("Learning theory that runs", sections, path, "Each theorem beside an experiment.")
