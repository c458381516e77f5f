"""Turns the steps of one problem's runs into the few points that its charts draw."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gdbench._core.outcomes import SOUND
from gdbench._core.records import Surface
from gdbench.analysis.history import ULPS, History

# A failed run is followed this far above its start, and then leaves the chart.
_HIGHEST_FAILURE = 1e3


class Run(NamedTuple):
    """A row of `chosen_runs` with its steps. `y` and `bound` are relative to the start."""

    row: Any
    steps: History
    y: np.ndarray
    bound: np.ndarray

    @staticmethod
    def of(row: Any, steps: History, measure: str) -> "Run":
        if measure == "gap":
            y, bound, scale = steps["progress"], steps["gap_bound"], steps["scale"][0]
        else:
            scale = steps["grad_norm"][0]
            y, bound = steps["grad_norm"] / (scale or np.inf), steps["grad_bound"]
        return Run(row, steps, np.where(np.isnan(y), np.inf, y), bound.astype(float) / (scale or np.inf))

    def x(self, axis: str) -> np.ndarray:
        """Only a whole run is timed, so its time is spread over its steps in proportion to their evaluations."""
        if axis == "seconds":
            return self.steps["passes"] * (self.row.seconds / (self.row.passes or 1))
        return self.steps[axis].astype(float)

    @property
    def eps(self) -> float:
        return float(np.finfo(self.row.dtype).eps)

    @property
    def failed(self) -> bool:
        return self.row.status not in SOUND


def gap_noise(runs: list[Run]) -> float:
    """The gap below which one problem's curves would show rounding, or an error in f*, as a plunge."""
    noise = max((run.row.gap_resolution for run in runs), default=0.0)
    for run in runs:
        gap = run.steps["gap"]
        # A gap of zero or less, where the gradient is not zero, means that terms of the loss have cancelled.
        if not run.failed and ((gap <= 0) & (run.steps["grad_norm"] > 0)).any():
            grain = min(gap[gap > 0].min(initial=np.inf), ULPS * run.eps * abs(run.row.start_value))
            noise = max(noise, 4 * grain, -4 * gap.min())
    return noise


@dataclass(frozen=True)
class Window:
    """The range of the measure that is drawn. Below `floor` it is rounding, or past where the runs were stopped."""

    floor: float
    ceiling: float

    @staticmethod
    def around(runs: list[Run], resolution: float) -> "Window":
        floor = max(resolution, *(run.row.tolerance / 30 for run in runs))
        lowest = min(run.y.min() for run in runs)
        highest = max(min(run.y.max(), _HIGHEST_FAILURE if run.failed else 1e30) for run in runs)
        return Window(min(max(floor, lowest / 2), 0.5), max(2.0, 1.5 * highest))

    def logs(self, y: np.ndarray) -> np.ndarray:
        return np.log(np.clip(y, self.floor, self.ceiling))

    def length(self, run: Run) -> int:
        """A curve stops once it has left the window for good."""
        inside = np.flatnonzero((run.y > self.floor) & (run.y < self.ceiling))
        return min(inside[-1] + 2 if inside.size else 1, len(run.y))


def _spaced(count: int, points: int, log: bool) -> np.ndarray:
    """At most about `points` of the positions 0 to count − 1, as evenly as the axis shows them."""
    first = min(int(log), count - 1)
    if count <= points:
        return np.arange(first, count)
    spaced = np.geomspace(1, count - 1, points) if log else np.linspace(0, count - 1, points)
    return np.unique(spaced.round().astype(int))


def band(seeds: list[Run], axis: str, window: Window, points: int, log: bool) -> dict[str, np.ndarray]:
    """One method's median, quartiles and bound. A seed that stops stays where it ended; one that fails, on top."""
    lengths = [window.length(run) for run in seeds]
    xs = [run.x(axis)[:length] for run, length in zip(seeds, lengths, strict=True)]
    ends = np.sort([x[-1] for x in xs])
    longest = max(xs, key=lambda x: x[-1])
    grid = np.union1d(longest[_spaced(len(longest), points, log)], ends)
    top = np.log(window.ceiling)
    logs = np.array(
        [
            np.interp(grid, x, window.logs(run.y[: len(x)]), right=top if run.failed else None)
            for run, x in zip(seeds, xs, strict=True)
        ]
    )
    ordered, quarter = np.exp(np.sort(logs, axis=0)), (len(seeds) - 1) // 4
    columns = {"x": grid, "y": np.where(grid <= ends[len(ends) // 2], np.exp(np.median(logs, axis=0)), np.nan)}
    if len(seeds) > 1:
        columns |= {"low": ordered[quarter], "high": ordered[-1 - quarter]}
    bounds = []
    for run, x in zip(seeds, xs, strict=True):
        known = np.isfinite(run.bound[: len(x)])
        if known.mean() >= 0.5:
            levels = np.log(np.maximum(run.bound[: len(x)][known], 1e-300))
            bounds.append(np.interp(grid, x[known], levels, left=np.nan, right=np.nan))
    if bounds:
        columns["bound"] = np.exp(np.fmax.reduce(bounds))
    return columns


def marks(seeds: list[Run], axis: str, window: Window) -> Iterator[tuple[str, float, float]]:
    """Where seeds failed, and bounds that exist at a few steps only, as (kind, x, y)."""
    for run in seeds:
        if run.failed:
            last = window.length(run) - 1
            yield "failed", run.x(axis)[last], float(np.exp(window.logs(run.y[last])))
    known = np.isfinite(seeds[0].bound)
    if known.mean() < 0.5:
        known[0] = False
        for x, y in zip(seeds[0].x(axis)[known][-64:], seeds[0].bound[known][-64:], strict=True):
            if window.floor <= y <= window.ceiling:
                yield "bound", x, y


def removed_shares(run: Run, promised: float, noise: float, points: int) -> dict[str, np.ndarray]:
    """The share of the gap that steps removed. Thinning keeps the worst of each stretch, so it hides no violation."""
    gap, step = run.steps["gap"], run.steps["step"]
    with np.errstate(all="ignore"):
        share = np.nan_to_num(1 - gap[1:] / gap[:-1], nan=-np.inf)
        # Below this, rounding in the gap, or in the iterate, would be a visible part of what is promised.
        visible = gap[:-1] > max(30 * noise / promised, gap[0] * (1000 * run.eps / promised) ** 2)
    kept = np.flatnonzero(visible & (np.diff(step) == 1))
    edges = np.union1d([0], _spaced(len(kept), points, log=True)) if kept.size else kept
    worst = [part[np.argmin(share[part])] for part in np.split(kept, edges[1:]) if part.size]
    return {"x": step[1:][worst].astype(float), "y": np.minimum(share[worst], 1)}


def path(run: Run, surface: Surface, points: int) -> dict[str, np.ndarray]:
    """The first steps all, since a zigzag is the point of the picture, and the later ones thinned."""
    away = np.hypot(run.steps["x1"] - surface.x1[0], run.steps["x2"] - surface.x2[0])
    # A path that blows up is cut off far outside the picture, before its coordinates are too large to draw.
    count = max(int(np.argmin([*(away <= 1e4 * np.ptp(surface.x1)), False])), 1)
    kept = np.union1d(np.arange(min(count, points)), _spaced(count, points, log=True))
    return {name: run.steps[name][kept] for name in ("step", "x1", "x2")}


def framed(surface: Surface, points: np.ndarray) -> np.ndarray:
    """The (low, high) of each coordinate: the part of the surface that the points visit, and never a sliver."""
    low, high = np.array([[surface.x1[end], surface.x2[end]] for end in (0, -1)])
    inside = points[((points >= low) & (points <= high)).all(axis=1)]
    inside = inside if len(inside) else np.stack([low, high])
    spans = np.ptp(inside, axis=0)
    spans = np.minimum(1.25 * np.maximum(spans, max(0.6 * spans.max(), 0.1 * (high - low).max())), high - low)
    start = np.clip((inside.min(axis=0) + inside.max(axis=0) - spans) / 2, low, high - spans)
    return np.stack([start, start + spans], axis=1)


def contours(surface: Surface, count: int = 12) -> pd.DataFrame:
    """Level lines as segments from (x1, x2) to (u1, u2): where each level cuts the triangles of the grid."""
    values = np.array(surface.values, float)
    finite = values[np.isfinite(values)]
    levels = np.unique(np.quantile(finite, np.linspace(0.2, 0.96, count) ** 2)) if finite.size else finite
    nodes = np.stack([*np.meshgrid(surface.x1, surface.x2), values], axis=-1)
    a, b, c, d = (part.reshape(-1, 3) for part in (nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]))
    starts = np.concatenate([np.stack([a, b, c], axis=1), np.stack([a, c, d], axis=1)])
    starts = starts[np.isfinite(starts).all(axis=(1, 2))]
    ends, segments = np.roll(starts, 1, axis=1), [np.empty((0, 4))]
    for level in levels:
        cut = (starts[..., 2] > level) != (ends[..., 2] > level)
        p, q = starts[cut], ends[cut]
        segments.append((p + (q - p) * ((level - p[:, 2:]) / (q[:, 2:] - p[:, 2:])))[:, :2].reshape(-1, 4))
    return pd.DataFrame(np.concatenate(segments), columns=["x1", "x2", "u1", "u2"])


def stacked(columns: dict[str, dict[str, np.ndarray]]) -> pd.DataFrame:
    """Each method's columns, one under another."""
    names = dict.fromkeys(name for each in columns.values() for name in each)
    sizes = [len(next(iter(each.values()))) for each in columns.values()]
    blanks = [np.full(size, np.nan) for size in sizes]
    table = {
        name: np.concatenate([each.get(name, blank) for each, blank in zip(columns.values(), blanks, strict=True)])
        for name in names
    }
    return pd.DataFrame({"method": np.repeat(np.array(list(columns), object), sizes), **table})
