"""The page of a proof."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from gdbench._report.document import Card, Figure, Paragraph, Row, Section, Table, write_page
from gdbench._report.layers import Series, chart
from gdbench._report.theme import Palette, Spec, linear_axis, padded_log_axis
from gdbench._verification.proofs.question import SYMBOLS, Question


class Contents(NamedTuple):
    """`bounds` has a `bound` for each `method` and `step`. `label` is for legends. The rest are as in `Proof`."""

    title: str
    label: str
    question: Question
    bound: float | None
    bounds: pd.DataFrame
    path: pd.DataFrame


def _curves(name: str, title: str, caption: str, frame: pd.DataFrame, axes: tuple[Spec, Spec]) -> Figure:
    series = Series(Palette(frame["method"]), frame["method"], *axes)
    return Figure(
        name, title, caption, chart(series.lines("rows", order="step"), series.markers("rows")), {"rows": frame}
    )


def write_proof(proof: Contents, path: Path) -> Path:
    symbol = SYMBOLS[proof.question.measure]
    bounds = proof.bounds
    step_axis = linear_axis("step", "steps", domain=[0, proof.question.steps], nice=False)
    step_axis["axis"] |= {"tickMinStep": 1}
    by_steps = _curves(
        "bounds",
        "The worst case against the number of steps",
        "Each point is a proof of its own, for the method planned for that many steps.",
        bounds,
        (step_axis, padded_log_axis("bound", f"worst {symbol}", bounds["bound"])),
    )

    run = proof.path.assign(method=proof.label)
    along = linear_axis("first", "first coordinate", padding=8)
    figures = [
        _curves(
            "run",
            "Its measure at each step",
            "The last point is the worst case.",
            run,
            (step_axis, linear_axis("measure", symbol)),
        ),
        _curves(
            "path", "Its place at each step", "Along the main axis of its path. x* is at 0.", run, (step_axis, along)
        ),
    ]
    if np.ptp(run["second"]) > 0.01 * np.ptp(run["first"]):
        across = linear_axis("second", "second coordinate", padding=8)
        figures.append(_curves("plane", "Its path", "In the plane that holds most of it.", run, (along, across)))

    cards = [
        Card("Bound", "none" if proof.bound is None else f"{proof.bound:.6g}", "No function of the class does worse."),
        Card("Attained", f"{run['measure'].iloc[-1]:.6g}", "What the real code reached on the worst function."),
    ]
    summary = Paragraph(
        f"The worst {proof.question.subject}. Each bound has a certificate that was checked in exact arithmetic."
    )
    table = Table(
        "bounds", "The bounds", "By step.", bounds.pivot(index="step", columns="method", values="bound").reset_index()
    )
    sections = [
        Section("The worst case", [summary, Row(cards), by_steps, Section("As a table", [table], folded=True)]),
        Section("The worst function", [Row(figures)]),
    ]
    return write_page(f"The worst case of {proof.title}", sections, path, exports=False)
