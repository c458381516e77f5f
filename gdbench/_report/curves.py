"""Turns the steps of one problem's runs into the few points that its charts draw."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from gdbench._core.outcomes import SOUND, Status
from gdbench._core.records import Surface
from gdbench._report.findings import TableRow
from gdbench._report.text import number
from gdbench.analysis.history import ULPS, History
from gdbench.errors import counted

# A failed run is followed this far above its start, and then leaves the chart.
_HIGHEST_FAILURE = 1e3
_HIGHEST = 1e30
_MOST_RINGS = 64
# Stand in for zero and infinity, which have no logarithms to interpolate.
_TINY = 1e-300
_HUGE = 1e300

_PerStep = Float[np.ndarray, " steps"]
_PerPoint = Float[np.ndarray, " points"]
# The points of one method's line, by the names of their columns.
Columns = dict[str, _PerPoint]


class Axis(StrEnum):
    """What a curve can be drawn against."""

    PASSES = "passes"
    STEP = "step"
    SECONDS = "seconds"


AXIS_TITLES = {Axis.PASSES: "Evaluations (passes over the data)", Axis.STEP: "Step", Axis.SECONDS: "Time (seconds)"}
MEASURE_TITLES = {
    "gap": "Relative gap (f − f*)/(f0 − f*)",
    "lowest": "Relative gap to the lowest value found",
    "gradient": "Gradient norm, relative to the start",
}


class Mark(NamedTuple):
    """A point on its own: where a run failed, or a bound that covers one step. `note` is for its tooltip."""

    method: str
    kind: Literal["failed", "bound"]
    x: float
    y: float
    note: str


class Run(NamedTuple):
    """A row of `chosen_runs` with its steps. `y` is the measure that is drawn, and like `bound` is 1 at the start."""

    row: TableRow
    steps: History
    y: _PerStep
    bound: _PerStep

    @staticmethod
    def of(row: TableRow, steps: History, measure: str) -> Run:
        # Where the measure starts at zero, dividing by infinity keeps it there.
        if measure == "gap":
            scale = steps["_scale"][0] or np.inf
            y = steps["_progress"]
            bound = steps["gap_bound"]
        elif measure == "lowest":
            scale = 1.0
            y = steps["_distance"]
            bound = np.full(len(y), np.nan)
        else:
            scale = steps["grad_norm"][0] or np.inf
            y = steps["grad_norm"] / scale
            bound = steps["grad_bound"]
        return Run(row, steps, np.where(np.isnan(y), np.inf, y), bound.astype(float) / scale)

    def x(self, axis: Axis) -> _PerStep:
        """Only a whole run is timed, so its time is spread over its steps in proportion to their evaluations."""
        if axis == Axis.SECONDS:
            seconds_per_pass = self.row.seconds / (self.row.passes or 1)
            return self.steps["passes"] * seconds_per_pass
        return self.steps[axis].astype(float)

    @property
    def is_over_budget(self) -> bool:
        """Whether it made more passes than the tables count. A failure counts whenever it comes."""
        return not self.failed and self.steps["passes"][-1] > self.row.allowed

    def within_budget(self) -> Run:
        """Its steps up to the one at which the tables read it."""
        if not self.is_over_budget:
            return self
        count = max(np.count_nonzero(self.steps["passes"] <= self.row.allowed), 1)
        steps = {name: column[:count] for name, column in self.steps.items()}
        return Run(self.row, steps, self.y[:count], self.bound[:count])

    @property
    def eps(self) -> float:
        return float(np.finfo(self.row.dtype).eps)

    @property
    def failed(self) -> bool:
        return self.row.status not in SOUND


# The runs of each method.
Seeds = dict[str, list[Run]]


def gap_noise(runs: list[Run]) -> float:
    """The gap below which one problem's curves would show rounding, or an error in f*, as a plunge."""
    noise = max((run.row.gap_resolution for run in runs), default=0.0)
    for run in runs:
        gap = run.steps["gap"]
        # A gap of zero or less, where the gradient is not zero, means that terms of the loss have cancelled.
        has_cancelled = ((gap <= 0) & (run.steps["grad_norm"] > 0)).any()
        if has_cancelled and not run.failed:
            least_positive = gap[gap > 0].min(initial=np.inf)
            rounding = ULPS * run.eps * abs(run.row.start_value)
            noise = max(noise, 4 * min(least_positive, rounding), -4 * gap.min())
    return noise


@dataclass(frozen=True)
class Window:
    """The range of the measure that is drawn. Below `floor` it is rounding, or past where the runs were stopped."""

    floor: float
    ceiling: float

    @staticmethod
    def around(runs: list[Run], resolution: float, with_bounds: bool) -> Window:
        """`with_bounds` makes room for where the bounds end, since one in expectation may stay above the start."""
        tolerance = max(run.row.tolerance for run in runs)
        lowest = min(run.y.min() for run in runs)
        floor = max(resolution, tolerance / 30, lowest / 2)
        ceiling = 2.0
        for run in runs:
            limit = _HIGHEST_FAILURE if run.failed else _HIGHEST
            ceiling = max(ceiling, 1.5 * min(run.y.max(), limit))
            if with_bounds and run.bound[-1] <= _HIGHEST_FAILURE:
                ceiling = max(ceiling, 3 * run.bound[-1])
        return Window(min(floor, 0.5), ceiling)

    def length(self, run: Run) -> int:
        """How many of its steps are drawn: up to the one at which it leaves the window for good."""
        inside = np.flatnonzero((run.y > self.floor) & (run.y < self.ceiling))
        if not inside.size:
            return min(1, len(run.y))
        return min(int(inside[-1]) + 2, len(run.y))

    def end(self, run: Run, axis: Axis) -> float:
        """Where on the axis its last drawn step is."""
        return float(run.x(axis)[self.length(run) - 1])


def spaced(count: int, points: int, log: bool) -> Int[np.ndarray, " points"]:
    """At most `points` of the positions 0 to count − 1, evenly spaced on the axis. A logarithmic one starts at 1."""
    if count <= points:
        first = min(int(log), count - 1)
        return np.arange(first, count)
    if log:
        positions = np.geomspace(1, count - 1, points)
    else:
        positions = np.linspace(0, count - 1, points)
    return np.unique(positions.round().astype(int))


def quartiles(values: Float[np.ndarray, "seeds points"]) -> Columns:
    """The band `low` to `high` over the seeds, rounded outward. One seed has none."""
    if len(values) == 1:
        return {}
    ordered = np.sort(values, axis=0)
    quarter = (len(values) - 1) // 4
    return {"low": ordered[quarter], "high": ordered[-1 - quarter]}


def band_caption(seeds: Seeds) -> list[str]:
    """A sentence on what the bands are, if there are any."""
    count = max(map(len, seeds.values()))
    if count == 1:
        return []
    span = "them" if count <= 4 else "the quartiles"
    return [f"Lines are medians of {count} seeds, and bands span {span}."]


def median_end(seeds: list[Run], axis: Axis, window: Window) -> float:
    """Where more than half of the seeds have ended."""
    ends = sorted(window.end(run, axis) for run in seeds)
    return ends[len(ends) // 2]


def band(seeds: list[Run], axis: Axis, window: Window, points: int, log: bool, through: float | None = None) -> Columns:
    """One method's median `y`, quartiles `low` and `high`, and `bound`, at some values of `x` that include `through`.

    A seed that stops keeps its last value, and one that fails counts as infinite. All are then clipped to the window,
    and `real` marks the medians that this leaves as they were.
    """
    xs = [run.x(axis)[: window.length(run)] for run in seeds]
    longest = max(xs, key=lambda x: x[-1])
    ends = [x[-1] for x in xs]
    if through is not None:
        ends.append(through)
    grid = np.union1d(longest[spaced(len(longest), points, log)], ends)

    logs = []
    for run in seeds:
        after_the_end = np.log(_HUGE) if run.failed else None
        logs.append(np.interp(grid, run.x(axis), np.log(run.y.clip(_TINY, _HUGE)), right=after_the_end))
    values = np.exp(logs)
    median = np.median(values, axis=0)
    clipped = median.clip(window.floor, window.ceiling)
    columns = {"x": grid, "y": clipped, "real": clipped == median}
    columns |= quartiles(values.clip(window.floor, window.ceiling))

    log_bounds = []
    for run, x in zip(seeds, xs, strict=True):
        bound = run.bound[: len(x)]
        known = np.isfinite(bound)
        if known.mean() >= 0.5:  # A sparser one is left to `marks`.
            positive = bound[known].clip(min=_TINY)
            log_bound = np.log(positive)
            log_bounds.append(np.interp(grid, x[known], log_bound, left=np.nan, right=np.nan))
    if log_bounds:
        columns["bound"] = np.exp(np.fmax.reduce(log_bounds))
    return columns


def marks(method: str, seeds: list[Run], axis: Axis, window: Window) -> Iterator[Mark]:
    """Where seeds failed, and the first seed's bounds if they exist at a few steps only."""
    for run in seeds:
        if run.failed:
            last = window.length(run) - 1
            clipped = float(np.clip(run.y[last], window.floor, window.ceiling))
            failure = "crashed" if run.row.status == Status.ERROR else "diverged"
            note = f"seed {run.row.seed} {failure}, and ended after {counted(run.row.steps, 'step')}"
            yield Mark(method, "failed", run.x(axis)[last], clipped, note)
    first = seeds[0]
    known = np.isfinite(first.bound)
    if known.mean() < 0.5:
        known[0] = False
        x = first.x(axis)
        for step in np.flatnonzero(known)[-_MOST_RINGS:]:
            if window.floor <= first.bound[step] <= window.ceiling:
                note = f"{number(first.bound[step])} at step {first.steps['step'][step]:,}"
                yield Mark(method, "bound", x[step], first.bound[step], note)


def place_of(run: Run, step: int, axis: Axis, window: Window) -> tuple[float, float]:
    """Where the run's own curve is after this many steps, within the window."""
    steps = run.steps["step"]
    x = np.interp(step, steps, run.x(axis))
    log_y = np.interp(step, steps, np.log(run.y.clip(window.floor, window.ceiling)))
    return float(x), float(np.exp(log_y))


def path(run: Run, surface: Surface, points: int) -> Columns:
    """The iterates in the plane. All the first ones are kept, since they show any zigzag, and later ones thinned."""
    distance = np.hypot(run.steps["x1"] - surface.x1[0], run.steps["x2"] - surface.x2[0])
    # A path that blows up is cut off far outside the picture, before its coordinates are too large to draw.
    is_drawable = distance <= 1e4 * np.ptp(surface.x1)
    count = len(distance)
    if not is_drawable.all():
        count = max(int(np.argmin(is_drawable)), 1)
    kept = np.union1d(np.arange(min(count, points)), spaced(count, points, log=True))
    return {name: run.steps[name][kept] for name in ("step", "x1", "x2")}


def framed(surface: Surface, points: Float[np.ndarray, "points 2"]) -> Float[np.ndarray, "2 2"]:
    """The (low, high) of each coordinate: the part of the surface that the points visit, and never a sliver."""
    low = np.array([surface.x1[0], surface.x2[0]])
    high = np.array([surface.x1[-1], surface.x2[-1]])
    inside = points[((points >= low) & (points <= high)).all(axis=1)]
    if not len(inside):
        inside = np.stack([low, high])
    visited = np.ptp(inside, axis=0)
    least_span = max(0.6 * visited.max(), 0.1 * (high - low).max())
    spans = np.minimum(1.25 * np.maximum(visited, least_span), high - low)
    centred = (inside.min(axis=0) + inside.max(axis=0) - spans) / 2
    start = np.clip(centred, low, high - spans)
    return np.stack([start, start + spans], axis=1)


def _triangles(surface: Surface) -> Float[np.ndarray, "triangles 3 3"]:
    """Two triangles for each cell of the grid, with (x1, x2, f) at each corner. Those with no finite f are dropped."""
    values = np.array(surface.values, float)
    nodes = np.stack([*np.meshgrid(surface.x1, surface.x2), values], axis=-1)
    lower_left = nodes[:-1, :-1].reshape(-1, 3)
    lower_right = nodes[:-1, 1:].reshape(-1, 3)
    upper_right = nodes[1:, 1:].reshape(-1, 3)
    upper_left = nodes[1:, :-1].reshape(-1, 3)
    lower = np.stack([lower_left, lower_right, upper_right], axis=1)
    upper = np.stack([lower_left, upper_right, upper_left], axis=1)
    triangles = np.concatenate([lower, upper])
    return triangles[np.isfinite(triangles).all(axis=(1, 2))]


def contours(surface: Surface, count: int = 12) -> pd.DataFrame:
    """Level lines as segments from (x1, x2) to (u1, u2): where each level cuts the triangles of the grid."""
    values = np.array(surface.values, float)
    finite = values[np.isfinite(values)]
    levels = np.empty(0)
    if finite.size:
        levels = np.unique(np.quantile(finite, np.linspace(0.2, 0.96, count) ** 2))
    edge_starts = _triangles(surface)
    edge_ends = np.roll(edge_starts, 1, axis=1)
    segments = [np.empty((0, 4))]
    for level in levels:
        is_cut = (edge_starts[..., 2] > level) != (edge_ends[..., 2] > level)
        start = edge_starts[is_cut]
        end = edge_ends[is_cut]
        share = (level - start[:, 2:]) / (end[:, 2:] - start[:, 2:])
        crossings = start + (end - start) * share
        # A level cuts two edges of a triangle or none, so each two crossings make a segment.
        segments.append(crossings[:, :2].reshape(-1, 4))
    return pd.DataFrame(np.concatenate(segments), columns=["x1", "x2", "u1", "u2"])


def stacked(by_method: Mapping[str, Columns]) -> pd.DataFrame:
    """Each method's columns, one under another. A column that a method lacks is NaN."""
    sizes = [max(map(len, columns.values())) for columns in by_method.values()]
    names = []
    for columns in by_method.values():
        names += list(columns)
    table = {"method": np.repeat(np.array(list(by_method), object), sizes)}
    for name in dict.fromkeys(names):
        pieces = []
        for columns, size in zip(by_method.values(), sizes, strict=True):
            pieces.append(columns.get(name, np.full(size, np.nan)))
        table[name] = np.concatenate(pieces)
    return pd.DataFrame(table)
