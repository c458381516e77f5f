"""The figures that hold each step to its promise: the contraction of the gap, and the descent lemma.

Step k leads from x_k to x_{k+1}, as it does in the checks table, so the first step is 0.
"""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from gdbench._report import curves
from gdbench._report.curves import Columns, Run, Seeds
from gdbench._report.document import Figure
from gdbench._report.findings import Findings
from gdbench._report.layers import CROSS, Series, chart, guide
from gdbench._report.text import number, some
from gdbench._report.theme import Spec, linear_axis, log_axis
from gdbench._report.violation_marks import violation_caption, violation_data, violation_layers
from gdbench.analysis.history import ULPS

_DESCENT_LEMMA = "descent_lemma"
# A promise is drawn while it is this many times the rounding in f.
_CLEAR_OF_NOISE = 30
# The checks let a step hold that keeps this share of its promise.
_KEPT = 0.99
_THINNING = "One seed is drawn, with the worst step of each stretch, until rounding hides the decrease."

_PerStep = Float[np.ndarray, " steps"]
_StepMask = Bool[np.ndarray, " steps"]


def _worst_of_stretches(run: Run, values: _PerStep, is_measurable: _StepMask, points: int) -> Columns:
    """Thinning keeps the least value of each stretch, so it hides no violation."""
    step = run.steps["step"]
    kept = np.flatnonzero(is_measurable & (np.diff(step) == 1))
    worst = []
    if kept.size:
        starts = np.union1d([0], curves.spaced(len(kept), points, log=True))
        for stretch in np.split(kept, starts[1:]):
            worst.append(stretch[np.argmin(values[stretch])])
    return {"x": step[worst].astype(float), "y": values[worst]}


def _shares(run: Run) -> _PerStep:
    gap = run.steps["gap"]
    with np.errstate(all="ignore"):
        share = 1 - gap[1:] / gap[:-1]
    return np.where(np.isnan(share), -np.inf, share)


def removed_shares(run: Run, promised: float, noise: float, points: int) -> Columns:
    """The share of the gap that steps removed."""
    gap = run.steps["gap"]
    with np.errstate(all="ignore"):
        # Below these gaps, rounding in the gap or in the iterate would be a visible part of what is promised.
        gap_floor = _CLEAR_OF_NOISE * noise / promised
        iterate_floor = gap[0] * (1000 * run.eps / promised) ** 2
        is_measurable = gap[:-1] > max(gap_floor, iterate_floor)
    return _worst_of_stretches(run, _shares(run), is_measurable, points)


def _decrease_ratios(run: Run, gain: float) -> _PerStep:
    """Each step's decrease in f, over the gain·‖g‖² that the descent lemma promises."""
    with np.errstate(all="ignore"):
        ratio = -np.diff(run.steps["value"]) / (gain * run.steps["grad_norm"][:-1] ** 2)
    return np.where(np.isnan(ratio), -np.inf, ratio)


class _Drawn(NamedTuple):
    """One method's run, with the value of each of its steps, and those of them that its line joins."""

    run: Run
    values: _PerStep
    line: Columns


class StepFigures:
    """Each figure is None where no method on the problem made its promise.

    Args:
        checks: The rows of the checks table for the runs in `seeds`.
        violations: Their `faults.first_violations`.
        noise: The rounding in the problem's gap.
    """

    def __init__(
        self,
        found: Findings,
        name: str,
        seeds: Seeds,
        checks: pd.DataFrame,
        violations: pd.DataFrame,
        noise: float,
        points: int,
    ) -> None:
        self._palette = found.palette
        self._name = name
        self._problem = found.tables.manifest.problems[name]
        # The checkpoints of a stochastic problem are not consecutive steps.
        self._seeds = {} if self._problem.stochastic else seeds
        self._checks = checks
        self._violations = violations
        self._noise = noise
        self._points = points

    def _telling_runs(self, violations: pd.DataFrame) -> dict[str, Run]:
        """For each method, the first run with one of these violations, or else the first run."""
        violating = set(violations["run"])
        return {method: max(runs, key=lambda run: run.row.run in violating) for method, runs in self._seeds.items()}

    def contraction(self) -> Figure | None:
        """The share of the gap that each step removed, over the largest share that a guarantee promises."""
        contracts = self._checks[self._checks["factor"].between(0, 1, inclusive="left")]
        strongest = contracts.sort_values("factor", kind="stable").drop_duplicates("run").set_index("run")
        violations = self._violations[self._violations["factor"].notna()]
        drawn = {}
        promises = []
        for method, run in self._telling_runs(violations).items():
            if run.row.run not in strongest.index:
                continue
            factor, guarantee = strongest.loc[run.row.run, ["factor", "guarantee"]]
            line = removed_shares(run, 1 - factor, self._noise, self._points)
            if len(line["x"]):
                drawn[method] = _Drawn(run, _shares(run), line)
                promises.append((method, guarantee, 1 - factor))
        if not drawn:
            return None

        promised = pd.DataFrame(promises, columns=["method", "guarantee", "y"])
        y = log_axis("y", "Share of the gap removed, 1 − gap ratio", promised["y"].min() / 4, 1)
        data = _step_data(drawn, violations, y)
        x = _step_axis(data)
        data["promised"] = pd.concat([promised.assign(x=float(end)) for end in x["scale"]["domain"]])
        series = Series(self._palette, drawn, x, y)
        spec = chart(series.bounds("promised", "y"), *_step_layers(series, data, "Share removed"))
        listed = "; ".join(f"{number(row.y)} for {row.method} ({row.guarantee})" for row in promised.itertuples())
        promise = f"Each step must remove at least the share of the gap on the dashed line of its colour: {listed}."
        caption = " ".join([promise, *_step_caption(data)])
        return Figure(f"{self._name}-contraction", "Contraction at each step", caption, spec, data)

    def descent(self) -> Figure | None:
        """Each step's decrease in f, as a multiple of the one that the descent lemma promises."""
        beta = self._problem.beta
        if not beta:
            return None
        lemma = self._checks[self._checks["guarantee"] == _DESCENT_LEMMA].drop_duplicates("run").set_index("run")
        violations = self._violations[self._violations["guarantee"] == _DESCENT_LEMMA]
        drawn = {}
        too_long = []
        for method, run in self._telling_runs(violations).items():
            if run.row.run not in lemma.index:
                continue
            step_size = json.loads(run.row.settings or "{}").get("step", 1 / beta)
            if not isinstance(step_size, int | float):
                continue
            gain = step_size * (1 - step_size * beta / 2)
            if gain <= 0:
                too_long.append(method)
                continue
            ratios = _decrease_ratios(run, gain)
            is_measurable = self._is_measurable(run, gain, ratios, lemma.loc[run.row.run])
            line = _worst_of_stretches(run, ratios, is_measurable, self._points)
            if len(line["x"]):
                drawn[method] = _Drawn(run, ratios, line)
        if not drawn:
            return None

        every_ratio = np.concatenate([each.line["y"] for each in drawn.values()])
        positive = every_ratio[(every_ratio > 0) & np.isfinite(every_ratio)]
        low = max(positive.min(initial=1) / 1.5, 1e-3)
        y = log_axis("y", "Decrease in f, over the promised one", low, 1.5 * positive.max(initial=1))
        data = _step_data(drawn, violations, y)
        series = Series(self._palette, drawn, _step_axis(data), y)
        spec = chart(*guide("y", 1, "promised", below=True), *_step_layers(series, data, "Decrease over promise"))
        sentences = ["A step of size η must lower f by at least η(1 − ηβ/2)‖g‖², which is 1 on this axis."]
        sentences += _step_caption(data)
        if too_long:
            sentences.append(f"A step of 2/β or more is promised no decrease, so this leaves out {some(too_long)}.")
        return Figure(f"{self._name}-descent", "The descent lemma at each step", " ".join(sentences), spec, data)

    def _is_measurable(self, run: Run, gain: float, ratios: _PerStep, check: pd.Series) -> _StepMask:
        """Marks the steps whose promised decrease stands clear of rounding."""
        grad_norm = run.steps["grad_norm"][:-1]
        noise = np.maximum(self._noise, ULPS * run.eps * np.abs(run.steps["value"][:-1]))
        with np.errstate(all="ignore"):
            is_clear = gain * grad_norm**2 > _CLEAR_OF_NOISE * noise
        is_clear &= grad_norm > 1000 * run.eps * run.steps["grad_norm"][0]
        # The check knows the rounding better than this estimate does: a shortfall that it let pass is rounding.
        has_failed = pd.notna(check["left"]) or pd.notna(check["first_violation"])
        has_passed = (not has_failed) | (run.steps["step"][:-1] < check["first_violation"])
        return is_clear & ~(has_passed & (ratios < _KEPT))


def _step_data(drawn: dict[str, _Drawn], violations: pd.DataFrame, y: Spec) -> dict[str, pd.DataFrame]:
    """In each frame `y` is a place on the axis, and `value` is what the step did."""
    low, high = y["scale"]["domain"]
    by_run = {each.run.row.run: each for each in drawn.values()}

    def locate(run: int, step: int) -> tuple[float, float] | None:
        if run not in by_run:
            return None
        each = by_run[run]
        positions = np.flatnonzero(each.run.steps["step"][:-1] == step)
        value = each.values[positions[0]] if positions.size else low
        return float(step), float(np.clip(value, low, high))

    lines = curves.stacked({method: each.line for method, each in drawn.items()})
    lines = lines.assign(value=lines["y"], y=lines["y"].clip(low, high))
    return {
        "lines": lines,
        "below": lines[lines["value"] < low],
        "end": lines.drop_duplicates("method", keep="last"),
        **violation_data(violations, locate),
    }


def _step_axis(data: dict[str, pd.DataFrame]) -> Spec:
    """Logarithmic, but with room for step 0."""
    last = max(2.0, *(float(frame["x"].max()) for frame in data.values() if len(frame)))
    digits = (1, 2, 5) if last < 300 else (1,)
    ticks = [digit * 10**power for power in range(10) for digit in digits]
    axis = linear_axis("x", "Step", type="symlog", domain=[0, last], nice=False)
    axis["axis"] = {"title": "Step", "values": [0, *(tick for tick in ticks if tick <= last)], "format": ",d"}
    return axis


def _step_layers(series: Series, data: dict[str, pd.DataFrame], title: str) -> list[Spec]:
    tooltip = series.values(y="value", y_title=title)
    return [
        series.lines("lines"),
        *series.readout("lines", tooltip),
        series.markers("end", tooltip=tooltip),
        *violation_layers(series, data),
        series.symbols("below", CROSS, 30, tooltip=tooltip),
    ]


def _step_caption(data: dict[str, pd.DataFrame]) -> list[str]:
    sentences = [_THINNING]
    if len(data["below"]):
        sentences.append("Crosses are steps that fall below the axis.")
    return sentences + violation_caption(data)
