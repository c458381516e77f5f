"""The curves of one problem's convergence. Their markers are taken from the rows that its table of results shows."""

from collections import defaultdict

import numpy as np
import pandas as pd

from gdbench._report import curves, faults
from gdbench._report.curves import AXIS_TITLES, MEASURE_TITLES, Axis, Columns, Mark, Run, Seeds, Window
from gdbench._report.document import Block, Figure
from gdbench._report.findings import Findings, TableRow, why_unscored
from gdbench._report.layers import CROSS, IS_REAL, Series, chart, guide, texts
from gdbench._report.text import MISSING, number, some
from gdbench._report.theme import Spec, linear_axis, log_axis
from gdbench._report.violation_marks import violation_caption, violation_data, violation_layers

# The most methods whose curves are readable at half the width of the page.
UNCROWDED = 6

_TAB_LABELS = {Axis.PASSES: "Evaluations", Axis.STEP: "Steps", Axis.SECONDS: "Time"}
# The column of `Findings.pairs` that has the cost of the tolerance on each axis.
_COST_COLUMNS = {Axis.PASSES: "cost", Axis.STEP: "steps", Axis.SECONDS: "seconds"}


class Convergence:
    """The figures of one measure.

    Args:
        measure: What the runs in `seeds` have as their `y`: a key of `MEASURE_TITLES`.
        violations: The `faults.first_violations` of those runs.
        noise: The rounding in the problem's gap.
    """

    def __init__(
        self,
        found: Findings,
        name: str,
        seeds: Seeds,
        measure: str,
        violations: pd.DataFrame,
        noise: float,
        points: int,
    ) -> None:
        self._found = found
        self._name = name
        self._seeds = seeds
        self._measure = measure
        self._violations = violations
        self._points = points
        self._problem = found.tables.manifest.problems[name]
        self._pairs = {pair.method: pair for pair in found.pairs[found.pairs["problem"] == name].itertuples()}
        self._runs = [run for runs in seeds.values() for run in runs]
        # Whether the tolerance and the table's "Reached" are values of this measure.
        self._is_scored = all(run.row.solved_by == measure for run in self._runs)
        self._resolution = _resolution(self._runs, measure, noise)
        self._window = Window.around(self._runs, self._resolution, with_bounds=self._problem.stochastic)

    def views(self) -> dict[str, Block]:
        """The measure against evaluations, against steps and, for the runs that were timed, against time."""
        timed: Seeds = defaultdict(list)
        for run in self._runs:
            if run.row.seconds > 0:
                timed[run.row.method].append(run)
        drawn = {Axis.PASSES: self._seeds, Axis.STEP: self._seeds}
        if timed:
            drawn[Axis.SECONDS] = timed
        views: dict[str, Block] = {}
        for axis, seeds in drawn.items():
            label = _TAB_LABELS[axis]
            views[label] = self.figure(axis, seeds, label.lower(), f"Convergence against {label.lower()}")
        return views

    def figure(self, axis: Axis, drawn: Seeds, suffix: str, title: str) -> Figure:
        window = self._window
        # On a linear axis a linear rate is a straight line, but a much cheaper method would hug the left edge.
        first_seeds = [seeds[0] for seeds in drawn.values()]
        ends = [run.x(axis)[window.length(run) - 1] for run in first_seeds]
        log = axis != Axis.STEP and max(ends) > 10 * min(ends)

        data = self._data(axis, drawn, log)
        every_x = pd.concat([frame["x"] for frame in data.values() if len(frame)])
        if log:
            least = every_x[every_x > 0].min()
            x = log_axis("x", AXIS_TITLES[axis], least, every_x.max())
            data["lines"].loc[data["lines"]["x"] < least, "real"] = 0
            data = {name: frame.assign(x=frame["x"].clip(lower=least)) for name, frame in data.items()}
        else:
            x = linear_axis("x", AXIS_TITLES[axis], domain=[0, every_x.max() or 1], nice=False)
            if axis == Axis.STEP:
                x["axis"]["tickMinStep"] = 1
            else:
                x["axis"]["format"] = ",.6~g"
        y = log_axis("y", MEASURE_TITLES[self._measure], window.floor, window.ceiling)

        layers = self._layers(Series(self._found.palette, drawn, x, y), data)
        if len(self._seeds) > UNCROWDED:
            spec = chart(*layers, width=1000, height=380)
        else:
            spec = chart(*layers)
        return Figure(f"{self._name}-{suffix}", title, self._caption(axis, drawn, data), spec, data)

    def _data(self, axis: Axis, drawn: Seeds, log: bool) -> dict[str, pd.DataFrame]:
        lines = {}
        late_lines = {}
        ends = []
        marks: list[Mark] = []
        for method, seeds in drawn.items():
            pair = self._pairs[method]
            marks += curves.marks(method, seeds, axis, self._window)
            lines[method], x, y = self._line(pair, seeds, axis, log)
            # Where the median seed failed, the crosses say all that there is to say.
            if 2 * sum(run.failed for run in seeds) < len(seeds):
                ends.append({"method": method, "x": x, "y": y, **_result_texts(pair)})
            if any(run.is_over_budget for run in seeds) and not pair.solved:
                whole = curves.band(seeds, axis, self._window, self._points, log)
                is_late = (whole["x"] > x) & (whole["x"] <= curves.median_end(seeds, axis, self._window))
                if is_late.any():
                    late_lines[method] = {"x": np.r_[x, whole["x"][is_late]], "y": np.r_[y, whole["y"][is_late]]}

        data = {
            "lines": curves.stacked(lines).astype({"real": int}),
            "end": pd.DataFrame(ends, columns=["method", "x", "y", *self._result_titles]),
        }
        if late_lines:
            data["late"] = curves.stacked(late_lines)
        every_mark = pd.DataFrame(marks, columns=list(Mark._fields))
        for kind in ("failed", "bound"):
            data[kind] = every_mark[every_mark["kind"] == kind].drop(columns="kind")

        by_number = {run.row.run: run for seeds in drawn.values() for run in seeds}

        def locate(run: int, step: int) -> tuple[float, float] | None:
            return curves.place_of(by_number[run], step, axis, self._window) if run in by_number else None

        return data | violation_data(self._violations, locate)

    def _line(self, pair: TableRow, seeds: list[Run], axis: Axis, log: bool) -> tuple[Columns, float, float]:
        """A method's median curve within the budget, and the place on it of the result that the table gives."""
        window = self._window
        seeds = [run.within_budget() for run in seeds]
        cost = getattr(pair, _COST_COLUMNS[axis])
        goes_by_cost = pair.solved and not pair.by_end and np.isfinite(cost)
        end = curves.median_end(seeds, axis, window)
        if goes_by_cost:
            stopped_there = all(run.row.solved_at >= run.row.steps for run in seeds)
            end = cost if stopped_there else max(cost, end)
        elif np.isfinite(pair.reached):
            end = max(window.end(run, axis) for run in seeds)
        x = cost if goes_by_cost else end

        line = curves.band(seeds, axis, window, self._points, log, through=x)
        position = np.searchsorted(line["x"], x)
        y = line["y"][position]
        if self._is_scored and goes_by_cost:
            # The median of the costs can fall between two seeds, where the median of the curves is not there yet.
            y = min(y, self._found.target)
        elif self._is_scored and np.isfinite(pair.reached):
            y = pair.reached
        y = float(np.clip(y, window.floor, window.ceiling))
        if not np.isclose(y, line["y"][position], atol=0):
            line["real"][position] = False
        line["y"][position] = y
        is_past_the_end = line["x"] > end
        line["y"][is_past_the_end] = np.nan
        line["real"][is_past_the_end] = False
        return line, x, y

    @property
    def _result_titles(self) -> dict[str, str]:
        target = number(self._found.target)
        return {
            "outcome": "Outcome",
            "passes": f"Passes to {target}",
            "steps": f"Steps to {target}",
            "reached": "Reached",
        }

    def _layers(self, series: Series, data: dict[str, pd.DataFrame]) -> list[Spec]:
        """From the back to the front."""
        layers = []
        if self._is_scored and self._window.floor < self._found.target < 1:
            layers += guide("y", self._found.target, "tolerance")
        if "low" in data["lines"]:
            layers.append(series.bands("lines"))
        if "bound" in data["lines"]:
            layers.append(series.bounds("lines", "bound"))
        if "late" in data:
            layers.append(series.lines("late", opacity=0.3))
        layers.append(series.lines("lines"))
        layers += series.readout("lines", series.values(), where=IS_REAL)
        layers.append(series.markers("end", tooltip=texts(self._result_titles)))
        if len(data["bound"]):
            layers.append(series.symbols("bound", "circle", 40, tooltip=texts({"note": "Bound"})))
        if len(data["failed"]):
            layers.append(series.symbols("failed", CROSS, 80, tooltip=texts({"note": "Outcome"})))
        return layers + violation_layers(series, data)

    def _caption(self, axis: Axis, drawn: Seeds, data: dict[str, pd.DataFrame]) -> str:
        window = self._window
        sentences = ["Lower and further left is better."]
        sentences += curves.band_caption(drawn)
        if any(len(runs) < self._pairs[method].seeds for method, runs in self._seeds.items()):
            sentences.append("Markers are medians of all the seeds.")
        if len(data["end"]) and self._name not in self._found.ends:
            sentences.append("A marker is the table's result: the cost of the tolerance, or else the end of the run.")
        if "late" in data:
            sentences.append("A faint line is past the budget of passes, and does not count.")
        if "bound" in data["lines"] and self._problem.stochastic:
            sentences.append(_expectation_caption(data["lines"]["bound"], window))
        elif "bound" in data["lines"]:
            subject = "" if self._measure == "gap" else " for the least gradient so far"
            sentences.append(f"A dashed line is what theory guarantees{subject} to the method of its colour.")
        if len(data["bound"]):
            sentences.append("A small ring is a bound that covers that step alone.")
        if len(data["failed"]):
            sentences.append("A cross is a run that diverged or crashed.")
        sentences += violation_caption(data)
        sentences += self._undrawn_violations()
        sentences += self._measure_caption()
        lowest = min(run.y.min() for run in self._runs)
        if lowest <= window.floor <= self._resolution:
            sentences.append("The axis ends where rounding, or an error in f*, could hide the rest.")
        if axis == Axis.SECONDS:
            sentences.append("Each run was timed whole, after compiling, and its time is spread over its evaluations.")
        absent = [method for method in self._found.methods if method not in drawn]
        if absent:
            sentences.append(f"Did not run: {some(absent, 6)}.")
        return " ".join(sentences)

    def _undrawn_violations(self) -> list[str]:
        failed = faults.failed_claims(self._found)
        methods = failed.loc[failed["problem"] == self._name, "method"]
        unmarked = methods[~methods.isin(self._violations["method"])]
        if unmarked.empty:
            return []
        return [f"A guarantee failed in a run that is not drawn: {some(unmarked)}."]

    def _measure_caption(self) -> list[str]:
        if self._measure == "lowest":
            return ["The lowest value that any run found stands in for f*, so the run that found it ends in a plunge."]
        if self._is_scored:
            return []
        if any(run.row.solved_by == "lowest" for run in self._runs):
            return ["The table goes by the value of f, and not by the gradient that is drawn here."]
        return ["f* is only an estimate, so the gradient is drawn in place of the gap that the table gives."]


def _resolution(runs: list[Run], measure: str, noise: float) -> float:
    """The least value of the measure that can be told from zero."""
    eps = max(run.eps for run in runs)
    if measure != "gap":
        return eps
    start = np.median([run.steps["_scale"][0] for run in runs])
    if start > 0:
        return max(eps**2, noise / start)
    return eps**2


def outcome(pair: TableRow) -> str:
    """How a row of `Findings.pairs` ended, in a word or two."""
    if pair.solved:
        return "solved"
    return why_unscored(pair) or "finished"


def _result_texts(pair: TableRow) -> dict[str, str]:
    """What the table of results says of the pair."""
    numbers = {"passes": pair.cost, "steps": pair.steps, "reached": pair.reached}
    written = {name: number(value) if np.isfinite(value) else MISSING for name, value in numbers.items()}
    return {"outcome": outcome(pair), **written}


def _expectation_caption(bounds: pd.Series, window: Window) -> str:
    if bounds.min() >= window.ceiling:
        return f"The bound in expectation is above the chart: it falls no lower than {number(bounds.min())}."
    return (
        "A dashed line is the bound in expectation for the method of its colour: "
        "it bounds the mean gap over all draws, so one run may exceed it."
    )
