"""The figures of one problem: convergence, contraction, paths and the spectrum."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from gdbench._report import curves
from gdbench._report.curves import AXIS_TITLES, MEASURE_TITLES, Axis, Columns, Mark, Run, Seeds, Window
from gdbench._report.document import Figure, Tabs
from gdbench._report.findings import Findings
from gdbench._report.layers import CROSS, Series, chart, field, guide, layer
from gdbench._report.text import number, some
from gdbench._report.theme import INK, MUTED, Spec, linear_axis, log_axis
from gdbench.analysis.history import histories

# The most methods whose curves are readable at half the width of the page.
UNCROWDED = 6

_TAB_LABELS = {Axis.PASSES: "Evaluations", Axis.STEP: "Steps", Axis.SECONDS: "Time"}
_CONTOUR_COLOUR = "#c9ced6"


class _Spot(NamedTuple):
    label: str
    x1: float
    x2: float


class ProblemFigures:
    """Each figure is None where the problem has nothing to show in it.

    Args:
        runs: The problem's rows of `chosen_runs`, with the columns `gap_resolution` and `violating`.
        points: About how many points a curve keeps.
    """

    def __init__(self, found: Findings, name: str, runs: pd.DataFrame, points: int) -> None:
        self._found = found
        self._name = name
        self._points = points
        self._problem = found.tables.manifest.problems[name]
        self.stops_on_gap = bool(len(runs)) and (runs["solved_by"] == "gap").all()

        # A gap to an estimate plunges to zero as a run passes that estimate, whether or not it has converged.
        f_star_is_guess = self._problem.f_star_source == "estimated" and not self._problem.f_star_uncertainty
        self._hides_gap = self.stops_on_gap and f_star_is_guess
        self._measure = "gradient"
        if self._hides_gap:
            runs = runs.assign(tolerance=0.0)  # The tolerance is for the gap, so it must not end the gradient's axis.
        elif self.stops_on_gap:
            self._measure = "gap"

        if self._problem.stochastic:
            runs = runs.assign(tolerance=0.0)  # They go on past the tolerance, and where they end matters.

        rows = {row.run: row for row in runs.itertuples()}
        self.seeds: Seeds = defaultdict(list)
        for run_number, steps in histories(found.tables, runs):
            row = rows[run_number]
            self.seeds[row.method].append(Run.of(row, steps, self._measure))
        self._runs = [run for seeds in self.seeds.values() for run in seeds]
        self._noise = curves.gap_noise(self._runs)

    @property
    def crowded(self) -> bool:
        """Whether the curves need the page's whole width."""
        return len(self.seeds) > UNCROWDED

    @property
    def _resolution(self) -> float:
        """The least value of the drawn measure that can be told from zero."""
        eps = max(run.eps for run in self._runs)
        if self._measure != "gap":
            return eps
        start = np.median([run.steps["_scale"][0] for run in self._runs])
        if start > 0:
            return max(eps**2, self._noise / start)
        return eps**2

    def convergence(self) -> Tabs | None:
        """The measure against evaluations, against steps and, for the runs that were timed, against time."""
        if not self._runs:
            return None
        timed: Seeds = defaultdict(list)
        for run in self._runs:
            if run.row.seconds > 0:
                timed[run.row.method].append(run)
        drawn = {Axis.PASSES: self.seeds, Axis.STEP: self.seeds}
        if timed:
            drawn[Axis.SECONDS] = timed
        window = Window.around(self._runs, self._resolution, with_bounds=self._problem.stochastic)
        return Tabs({_TAB_LABELS[axis]: self._curves(axis, seeds, window) for axis, seeds in drawn.items()})

    def _curves(self, axis: Axis, drawn: Seeds, window: Window) -> Figure:
        # On a linear axis a linear rate is a straight line, but a much cheaper method would hug the left edge.
        first_seeds = [seeds[0] for seeds in drawn.values()]
        ends = [run.x(axis)[window.length(run) - 1] for run in first_seeds]
        log = axis != Axis.STEP and max(ends) > 10 * min(ends)

        bands = {method: curves.band(seeds, axis, window, self._points, log) for method, seeds in drawn.items()}
        lines = curves.stacked(bands)
        marks = _marks(drawn, bands, axis, window)
        if log:
            positive = lines.loc[lines["x"] > 0, "x"]
            x = log_axis("x", AXIS_TITLES[axis], positive.min(), positive.max())
            lines["x"] = lines["x"].clip(lower=positive.min())
            marks["x"] = marks["x"].clip(lower=positive.min())
        else:
            x = linear_axis("x", AXIS_TITLES[axis], domain=[0, lines["x"].max() or 1], nice=False)
            if axis == Axis.STEP:
                x["axis"]["tickMinStep"] = 1
            else:
                x["axis"]["format"] = ",.6~g"
        y = log_axis("y", MEASURE_TITLES[self._measure], window.floor, window.ceiling)

        data = {"lines": lines}
        for kind in ("end", "failed", "bound"):
            data[kind] = marks.loc[marks["kind"] == kind, ["method", "x", "y"]]
        layers = self._curve_layers(Series(self._found.palette, drawn, x, y), data, window)
        if self.crowded:
            spec = chart(*layers, width=1000, height=380)
        else:
            spec = chart(*layers)
        label = _TAB_LABELS[axis].lower()
        caption = self._curve_caption(axis, drawn, data, window)
        return Figure(f"{self._name}-{label}", f"Convergence against {label}", caption, spec, data)

    def _curve_layers(self, series: Series, data: dict[str, pd.DataFrame], window: Window) -> list[Spec]:
        """From the back to the front."""
        layers = []
        if not self._hides_gap and window.floor < self._found.target < 1:
            layers += guide("y", self._found.target, "tolerance")
        if "low" in data["lines"]:
            layers.append(series.bands("lines"))
        if "bound" in data["lines"]:
            layers.append(series.bounds("lines", "bound"))
        layers += [series.lines("lines"), series.markers("end")]
        if len(data["bound"]):
            layers.append(series.symbols("bound", "circle", 40))
        if len(data["failed"]):
            layers.append(series.symbols("failed", CROSS, 80))
        return layers

    def _curve_caption(self, axis: Axis, drawn: Seeds, data: dict[str, pd.DataFrame], window: Window) -> str:
        sentences = ["Lower and further left is better."]
        sentences += curves.band_caption(drawn)
        if "bound" in data["lines"] and self._problem.stochastic:
            sentences.append(_expectation_caption(data["lines"]["bound"], window))
        elif "bound" in data["lines"]:
            subject = "" if self._measure == "gap" else " for the least gradient so far"
            sentences.append(f"A dashed line is what theory guarantees{subject} to the method of its colour.")
        if len(data["bound"]):
            sentences.append("A ring is a bound that covers that step alone.")
        if len(data["failed"]):
            sentences.append("A cross is a run that diverged or crashed.")
        if self._hides_gap:
            sentences.append("f* is only an estimate, so the gradient is drawn in place of the gap.")
        lowest = min(run.y.min() for run in self._runs)
        if lowest <= window.floor <= self._resolution:
            sentences.append("The axis ends where rounding, or an error in f*, could hide the rest.")
        if axis == Axis.SECONDS:
            sentences.append("Each run was timed whole, after compiling, and its time is spread over its evaluations.")
        absent = [method for method in self._found.methods if method not in drawn]
        if absent:
            sentences.append(f"Did not run: {some(absent, 6)}.")
        return " ".join(sentences)

    def contraction(self, factors: pd.DataFrame) -> Figure | None:
        """`factors` has, by run, the strongest `factor` by which a `guarantee` says that each step shrinks the gap."""
        if self._problem.stochastic:  # Its checkpoints are not consecutive steps.
            return None
        shares = {}
        promises = []
        for method, seeds in self.seeds.items():
            run = max(seeds, key=lambda run: run.row.violating)  # The first with a violation, or else the first.
            if run.row.run not in factors.index:
                continue
            factor, guarantee = factors.loc[run.row.run, ["factor", "guarantee"]]
            removed = curves.removed_shares(run, 1 - factor, self._noise, self._points)
            if len(removed["x"]):
                shares[method] = removed
                promises.append((method, guarantee, 1 - factor))
        if not shares:
            return None

        promised = pd.DataFrame(promises, columns=["method", "guarantee", "y"])
        low = promised["y"].min() / 4
        lines = curves.stacked(shares)
        below = lines[lines["y"] < low].assign(y=low)
        lines["y"] = lines["y"].clip(lower=low)
        last_step = max(lines["x"].max(), 2)
        data = {
            "lines": lines,
            "below": below,
            "end": lines.drop_duplicates("method", keep="last"),
            "promised": pd.concat([promised.assign(x=1.0), promised.assign(x=last_step)]),
        }
        x = log_axis("x", "Step", 1, last_step)
        y = log_axis("y", "Share of the gap removed, 1 − gap ratio", low, 1)
        series = Series(self._found.palette, shares, x, y)
        spec = chart(
            series.bounds("promised", "y"),
            series.lines("lines"),
            series.markers("end"),
            series.symbols("below", CROSS, 30),
        )
        listed = "; ".join(f"{number(row.y)} for {row.method} ({row.guarantee})" for row in promised.itertuples())
        caption = (
            f"Each step must remove at least the share of the gap on the dashed line of its colour: {listed}. "
            "One seed is drawn, with the worst step of each stretch, until rounding hides the gap."
        )
        if len(below):
            caption += " Crosses are steps that fall below the axis."
        return Figure(f"{self._name}-contraction", "Contraction at each step", caption, spec, data)

    def paths(self) -> Figure | None:
        """For a problem in two dimensions, the iterates over its level lines."""
        surface = self._problem.surface
        if not surface or not self.seeds:
            return None
        paths = {method: curves.path(seeds[0], surface, self._points) for method, seeds in self.seeds.items()}
        lines = curves.stacked(paths)
        labelled = [_Spot("start", lines["x1"].iloc[0], lines["x2"].iloc[0])]
        if surface.x_star:
            labelled.append(_Spot("x*", *surface.x_star))
        spots = pd.DataFrame(labelled)
        data = {
            "levels": curves.contours(surface),
            "lines": lines,
            "end": lines.drop_duplicates("method", keep="last"),
            "spots": spots,
        }

        frame = curves.framed(surface, np.vstack([lines[["x1", "x2"]], spots[["x1", "x2"]]]))
        x = linear_axis("x1", "First coordinate", domain=frame[0].tolist(), nice=False, zero=False)
        y = linear_axis("x2", "Second coordinate", domain=frame[1].tolist(), nice=False, zero=False)
        x["axis"]["grid"] = y["axis"]["grid"] = False
        series = Series(self._found.palette, self.seeds, x, y)
        point = {"x": x, "y": y}
        segment = point | {"x2": {"field": "u1"}, "y2": {"field": "u2"}}
        layers = [
            layer("levels", "rule", segment, color=_CONTOUR_COLOUR, clip=True),
            series.lines("lines", order="step", strokeWidth=1.3),
            series.markers("end", clip=True),
            layer("spots", "point", point, color=INK, size=24, clip=True),
            layer("spots", "text", point | {"text": {"field": "label"}}, color=INK, dy=-10, fontWeight="bold"),
        ]
        # One scale for both axes, so that right angles look right.
        spans = frame[:, 1] - frame[:, 0]
        pixels_per_unit = min(360 / spans[0], 290 / spans[1])
        width, height = (spans * pixels_per_unit).round().astype(int).tolist()
        spec = chart(*layers, width=width, height=height) | {"autosize": "pad"}
        caption = "The iterates of the first seed, over level lines of f. A marker shows where each method ended."
        if self._problem.stochastic:
            caption += " Lines join checkpoints, and leave out any steps between them."
        return Figure(f"{self._name}-paths", "Paths", caption, spec, data)

    def spectrum(self) -> Figure | None:
        """The Hessian's eigenvalues at the minimiser, between μ and β."""
        problem = self._problem
        values = np.array(problem.spectrum)
        if len(values) < 3:
            return None
        constants = {"μ": problem.mu, "β": problem.beta}
        known = {symbol: value for symbol, value in constants.items() if value}
        shown = [*values, *known.values()]
        if min(shown) > 1e-14 * max(shown):
            y = log_axis("y", "Eigenvalue", min(shown) / 2, max(shown) * 2)
        else:
            y = linear_axis("y", "Eigenvalue")
        x = linear_axis("x", "Position, from the smallest to the largest")
        x["axis"]["format"] = "%"
        layers = [layer("values", "point", {"x": x, "y": y, "tooltip": field("y")}, color=MUTED, size=18)]
        for symbol, value in known.items():
            layers += guide("y", value, symbol, below=symbol == "μ")

        caption = "The Hessian's eigenvalues at x*: a wide spread slows first-order methods, and clusters help some."
        if len(values) < problem.dim:
            caption += f" These {len(values)} values stand for all {problem.dim:,}, and may be Lanczos estimates."
        if known:
            caption += " Dotted lines are the global constants."
        frame = pd.DataFrame({"x": np.linspace(0, 1, len(values)), "y": values})
        return Figure(f"{self._name}-spectrum", "Spectrum", caption, chart(*layers), {"values": frame})


def _expectation_caption(bounds: pd.Series, window: Window) -> str:
    if bounds.min() >= window.ceiling:
        return f"The bound in expectation is above the chart: it falls no lower than {number(bounds.min())}."
    return (
        "A dashed line is the bound in expectation for the method of its colour: "
        "it bounds the mean gap over all draws, so one run may exceed it."
    )


def _marks(drawn: Seeds, bands: dict[str, Columns], axis: Axis, window: Window) -> pd.DataFrame:
    """`curves.marks`, and the end of each median curve unless all its seeds failed."""
    marks: list[Mark] = []
    for method, seeds in drawn.items():
        marks += curves.marks(method, seeds, axis, window)
        if not all(run.failed for run in seeds):
            band = bands[method]
            last = np.flatnonzero(np.isfinite(band["y"]))[-1]
            marks.append(Mark(method, "end", band["x"][last], band["y"][last]))
    return pd.DataFrame(marks, columns=list(Mark._fields))
