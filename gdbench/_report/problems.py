"""The report's section on each problem: its curves, contraction, paths, spectrum and table."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gdbench import analysis
from gdbench._core.outcomes import STRANDED
from gdbench._report import curves
from gdbench._report.curves import Run, Window
from gdbench._report.document import Block, Figure, Paragraph, Row, Section, Table, Tabs
from gdbench._report.findings import Findings, outcome
from gdbench._report.layers import CROSS, Series, chart, field, guide, layer
from gdbench._report.text import MISSING, counted, number, some
from gdbench._report.theme import INK, MUTED, linear_axis, log_axis
from gdbench.analysis.cost import PAIR, chosen_runs, settings_text
from gdbench.analysis.history import gap_resolution, histories
from gdbench.analysis.rates import MOST_SEEDS

MEASURES = {"gap": "Relative gap (f − f*)/(f0 − f*)", "gradient": "Gradient norm, relative to the start"}
_AXES = {
    "passes": ("Evaluations", "Evaluations (passes over the data)"),
    "step": ("Steps", "Step"),
    "seconds": ("Time", "Time (seconds)"),
}
# All the curves of a report share about this many points, which keeps the file to a few megabytes.
_POINTS = 45_000
_MOST_UNFOLDED = 12
# The most methods whose curves are readable at half the width of the page.
UNCROWDED = 6


def problem_sections(found: Findings) -> Iterator[Section]:
    tables = found.tables
    runs = chosen_runs(tables).assign(gap_resolution=gap_resolution(tables.runs))
    checks = tables.checks
    violating = runs["run"].isin(checks.loc[checks["verdict"] == "violated", "run"])
    runs = runs.assign(violating=violating).groupby(PAIR).head(MOST_SEEDS)
    factors = checks[checks["run"].isin(runs["run"]) & checks["factor"].between(0, 1, inclusive="left")]
    factors = factors.sort_values("factor", kind="stable").drop_duplicates("run").set_index("run")
    rates = analysis.sensitivity(tables)
    points = int(np.clip(_POINTS / (len(found.problems) * len(found.methods)), 40, 300))
    for index, name in enumerate(found.problems):
        view = ProblemView(found, name, runs[runs["problem"] == name], points)
        figures = [
            view.convergence(),
            view.contraction(factors),
            view.paths(),
            view.spectrum(),
            view.sensitivity(rates[rates["problem"] == name]),
        ]
        drawn: list[Block] = [figure for figure in figures if figure]
        broken = found.failures[found.failures["problem"] == name]
        yield Section(
            name,
            [view.facts(), *drawn[: view.crowded], Row(drawn[view.crowded :]), view.table()],
            folded=len(found.problems) > _MOST_UNFOLDED and index >= 2 and broken.empty,
            note=f"broken: {some(broken['guarantee'].replace('', 'a crash'))}" if len(broken) else view.note(),
            tone="bad" if len(broken) else "",
        )


class ProblemView:
    def __init__(self, found: Findings, name: str, runs: pd.DataFrame, points: int) -> None:
        self._found, self._name, self._points = found, name, points
        self._about = found.tables.manifest.problems[name]
        self._pairs = found.pairs[found.pairs["problem"] == name]
        self._on_gap = bool(len(runs)) and (runs["measure"] == "gap").all()
        # A gap to an estimate plunges to zero as a run passes that estimate, whether or not it has converged.
        is_guess = self._about.f_star_source == "estimated" and not self._about.f_star_uncertainty
        self._measure = "gap" if self._on_gap and not is_guess else "gradient"
        self._by_lowest = (runs["solved_by"] == "lowest").any()
        if self._on_gap and self._measure == "gradient":
            runs = runs.assign(tolerance=0.0)
        rows = {row.run: row for row in runs.itertuples()}
        self._seeds: dict[str, list[Run]] = defaultdict(list)
        for run, steps in histories(found.tables, runs):
            self._seeds[rows[run].method].append(Run.of(rows[run], steps, self._measure))
        self._runs = [run for seeds in self._seeds.values() for run in seeds]
        self._noise = curves.gap_noise(self._runs)
        notes = self._pairs.loc[self._pairs["status"] != "skipped", "note"].unique()
        self._shared_note = notes[0] if len(notes) == 1 else ""

    @property
    def _resolution(self) -> float:
        """The least value of the measure that is drawn which can be told from zero."""
        eps, start = max(run.eps for run in self._runs), np.median([run.steps["scale"][0] for run in self._runs])
        return max(eps**2, self._noise / start if start > 0 else 0) if self._measure == "gap" else eps

    def _figure(self, kind: str, title: str, caption: str, layers: list[Any], **data: pd.DataFrame) -> Figure:
        return Figure(f"{self._name}-{kind}", title, caption, chart(*layers), data)

    @property
    def crowded(self) -> bool:
        """Whether the curves need the page's whole width."""
        return len(self._seeds) > UNCROWDED

    def note(self) -> str:
        solved = self._pairs[self._pairs["solved"]]
        if solved.empty:
            return "solved by no method"
        cheapest = some(solved.loc[solved["cost"] == solved["cost"].min(), "method"], 2)
        return f"solved by {len(solved)} of {len(self._pairs)}; cheapest: {cheapest}"

    def facts(self) -> Paragraph:
        about, symbols = self._about, {"beta": "β", "mu": "μ", "f_star": "f*"}
        facts = [f"Dimension {about.dim:,}"] + [
            f"{symbol} = {getattr(about, name):.6g} ({getattr(about, f'{name}_source')})"
            for name, symbol in symbols.items()
            if getattr(about, name) is not None
        ]
        if about.beta and about.mu:
            facts.append(f"κ = β/μ = {number(about.beta / about.mu)}")
        if about.stochastic:
            facts.append("stochastic gradients")
        if self._shared_note:
            facts.append(self._shared_note)
        return Paragraph(" · ".join(facts), "muted")

    def convergence(self) -> Tabs | None:
        if not self._runs:
            return None
        window, timed = Window.around(self._runs, self._resolution), any(run.row.seconds > 0 for run in self._runs)
        return Tabs({_AXES[axis][0]: self._curves(axis, window) for axis in _AXES if timed or axis != "seconds"})

    def _curves(self, axis: str, window: Window) -> Figure:
        drawn = {
            method: timed
            for method, seeds in self._seeds.items()
            if (timed := [run for run in seeds if axis != "seconds" or run.row.seconds > 0])
        }
        # On a linear axis a linear rate is a straight line, but a much cheaper method would hug the left edge.
        ends = [seeds[0].x(axis)[window.length(seeds[0]) - 1] for seeds in drawn.values()]
        log = axis != "step" and max(ends) > 10 * min(ends)
        bands = {method: curves.band(seeds, axis, window, self._points, log) for method, seeds in drawn.items()}
        lines = curves.stacked(bands)
        marks = [(method, *mark) for method, seeds in drawn.items() for mark in curves.marks(seeds, axis, window)]
        for method, band in bands.items():
            last = np.flatnonzero(np.isfinite(band["y"]))[-1]
            if not all(run.failed for run in drawn[method]):
                marks.append((method, "end", band["x"][last], band["y"][last]))
        points = pd.DataFrame(marks, columns=["method", "kind", "x", "y"])
        label, title = _AXES[axis]
        if not log:
            x = linear_axis("x", title, domain=[0, lines["x"].max() or 1], nice=False)
            x["axis"] |= {"tickMinStep": 1} if axis == "step" else {"format": ",.6~g"}
        else:
            positive = lines.loc[lines["x"] > 0, "x"]
            x = log_axis("x", title, positive.min(), positive.max())
            lines, points = (part.assign(x=part["x"].clip(lower=positive.min())) for part in (lines, points))
        y = log_axis("y", MEASURES[self._measure], window.floor, window.ceiling)
        series = Series(self._found.palette, drawn, x, y)
        data = {kind: points.loc[points["kind"] == kind, ["method", "x", "y"]] for kind in ("end", "failed", "bound")}
        layers, words = [series.lines("lines"), series.markers("end")], ["Lower and further left is better."]
        if "low" in lines:
            layers.insert(0, series.bands("lines"))
            seeds = max(map(len, drawn.values()))
            words.append(
                f"Lines are medians of {seeds} seeds, and bands span {'them' if seeds <= 4 else 'the quartiles'}."
            )
        if "bound" in lines:
            layers.insert(-2, series.bounds("lines", "bound"))
            best = "" if self._measure == "gap" else " for the least gradient so far"
            words.append(f"A dashed line is what theory guarantees{best} to the method of its colour.")
        for kind, shape, size, meaning in (
            ("bound", "circle", 40, "A ring is a bound that covers that step alone."),
            ("failed", CROSS, 80, "A cross is a run that diverged or crashed."),
        ):
            if len(data[kind]):
                layers.append(series.symbols(kind, shape, size))
                words.append(meaning)
        if self._on_gap and self._measure == "gradient":
            words.append("f* is only an estimate, so the gradient is drawn in place of the gap.")
        elif window.floor < self._found.target < 1:
            layers = [*guide("y", self._found.target, "tolerance"), *layers]
        if min(run.y.min() for run in self._runs) <= window.floor <= self._resolution:
            words.append("The axis ends where rounding, or an error in f*, could hide the rest.")
        if axis == "seconds":
            words.append("Each run was timed whole, after compiling, and its time is spread over its evaluations.")
        if absent := [method for method in self._found.methods if method not in drawn]:
            words.append(f"Did not run: {some(absent, 6)}.")
        title = f"Convergence against {label.lower()}"
        spec = chart(*layers, width=1000, height=380) if self.crowded else chart(*layers)
        return Figure(f"{self._name}-{label.lower()}", title, " ".join(words), spec, {"lines": lines, **data})

    def contraction(self, factors: pd.DataFrame) -> Figure | None:
        shares, bounds = {}, []
        for method, seeds in self._seeds.items():
            run = max(seeds, key=lambda run: run.row.violating)
            if run.row.run in factors.index:
                factor, guarantee = factors.loc[run.row.run, ["factor", "guarantee"]]
                removed = curves.removed_shares(run, 1 - factor, self._noise, self._points)
                if len(removed["x"]):
                    shares[method] = removed
                    bounds.append((method, guarantee, 1 - factor))
        if not shares:
            return None
        lines = curves.stacked(shares)
        promised = pd.DataFrame(bounds, columns=["method", "guarantee", "y"])
        low, last = promised["y"].min() / 4, max(lines["x"].max(), 2)
        words = "Each step must remove at least the share of the gap on the dashed line of its colour: " + "; ".join(
            f"{number(row.y)} for {row.method} ({row.guarantee})" for row in promised.itertuples()
        )
        lines, below = lines.assign(y=lines["y"].clip(lower=low)), lines[lines["y"] < low].assign(y=low)
        words += ". One seed is drawn, with the worst step of each stretch, until rounding hides the gap."
        words += " Crosses are steps that fall below the axis." * bool(len(below))
        y = log_axis("y", "Share of the gap removed, 1 − gap ratio", low, 1)
        series = Series(self._found.palette, shares, log_axis("x", "Step", 1, last), y)
        return self._figure(
            "contraction",
            "Contraction at each step",
            words,
            [
                series.bounds("promised", "y"),
                series.lines("lines"),
                series.markers("end"),
                series.symbols("below", CROSS, 30),
            ],
            lines=lines,
            below=below,
            end=lines.drop_duplicates("method", keep="last"),
            promised=pd.concat([promised.assign(x=1.0), promised.assign(x=last)]),
        )

    def paths(self) -> Figure | None:
        surface = self._about.surface
        if not surface or not self._seeds:
            return None
        lines = curves.stacked(
            {method: curves.path(seeds[0], surface, self._points) for method, seeds in self._seeds.items()}
        )
        spots = [("start", *lines[["x1", "x2"]].iloc[0])]
        spots += [("x*", *surface.x_star)] if surface.x_star else []
        frame = curves.framed(surface, np.vstack([lines[["x1", "x2"]], [spot[1:] for spot in spots]]))
        ranges, spans = dict(zip(("x1", "x2"), frame.tolist(), strict=True)), frame[:, 1] - frame[:, 0]
        x, y = (
            linear_axis(name, title, domain=ranges[name], nice=False, zero=False)
            for name, title in (("x1", "First coordinate"), ("x2", "Second coordinate"))
        )
        x["axis"]["grid"] = y["axis"]["grid"] = False
        series, places = Series(self._found.palette, self._seeds, x, y), {"x": x, "y": y}
        layers = [
            layer(
                "levels", "rule", places | {"x2": {"field": "u1"}, "y2": {"field": "u2"}}, color="#c9ced6", clip=True
            ),
            series.lines("lines", order="step", strokeWidth=1.3),
            series.markers("end", clip=True),
            layer("spots", "point", places, color=INK, size=24, clip=True),
            layer("spots", "text", places | {"text": {"field": "label"}}, color=INK, dy=-10, fontWeight="bold"),
        ]
        data = {
            "levels": curves.contours(surface),
            "lines": lines,
            "end": lines.drop_duplicates("method", keep="last"),
            "spots": pd.DataFrame(spots, columns=["label", "x1", "x2"]),
        }
        caption = "The iterates of the first seed, over level lines of f. A marker shows where each method ended."
        # One scale for both axes, so that right angles look right.
        width, height = (spans * min(360 / spans[0], 290 / spans[1])).round().astype(int).tolist()
        spec = chart(*layers, width=width, height=height) | {"autosize": "pad"}
        return Figure(f"{self._name}-paths", "Paths", caption, spec, data)

    def spectrum(self) -> Figure | None:
        values, about = np.array(self._about.spectrum), self._about
        if len(values) < 3:
            return None
        limits = {name: limit for name, limit in (("μ", about.mu), ("β", about.beta)) if limit}
        span = [*values, *limits.values()]
        low, high = min(span), max(span)
        y = log_axis("y", "Eigenvalue", low / 2, high * 2) if low > 1e-14 * high else linear_axis("y", "Eigenvalue")
        x = linear_axis("x", "Position, from the smallest to the largest")
        x["axis"]["format"] = "%"
        dots = layer("values", "point", {"x": x, "y": y, "tooltip": field("y")}, color=MUTED, size=18)
        caption = "The Hessian's eigenvalues at x*: a wide spread slows first-order methods, and clusters help some."
        if len(values) < about.dim:
            caption += f" These {len(values)} values stand for all {about.dim:,}, and may be Lanczos estimates."
        caption += " Dotted lines are the global constants." * bool(limits)
        layers = [
            dots,
            *(part for name, value in limits.items() for part in guide("y", value, name, below=name == "μ")),
        ]
        frame = pd.DataFrame({"x": np.linspace(0, 1, len(values)), "y": values})
        return self._figure("spectrum", "Spectrum", caption, layers, values=frame)

    def sensitivity(self, rates: pd.DataFrame) -> Tabs | None:
        if rates.empty:
            return None
        groups = rates.groupby("method", sort=False)
        stride = np.ceil(groups["cost"].transform("size") / self._points)
        rates = rates[(groups.cumcount() % stride == 0) | rates.index.isin(groups["cost"].idxmin())]
        x = log_axis("x", "Learning rate", rates["learning_rate"].min() / 1.5, rates["learning_rate"].max() * 1.5)
        measure = MEASURES["gap" if self._on_gap else "gradient"]
        views: dict[str, Block] = {}
        for label, column, title, failure in (
            ("Cost", "cost", f"Passes to {number(self._found.target)}", "did not reach the tolerance"),
            ("Accuracy", "reached", measure, "diverged"),
        ):
            frame = pd.DataFrame({"method": rates["method"], "x": rates["learning_rate"], "y": rates[column]})
            good = frame[frame["y"].between(0, math.inf, inclusive="neither")]
            if good.empty:
                continue
            top = good["y"].max() * max(1.5, (good["y"].max() / good["y"].min()) ** 0.1)
            series = Series(self._found.palette, rates["method"], x, log_axis("y", title, good["y"].min() / 1.5, top))
            views[label] = self._figure(
                f"learning-rate-{label.lower()}",
                "Sensitivity to the learning rate",
                f"The median result at each rate tried: a low, wide valley needs little tuning. Crosses {failure}.",
                [series.lines("lines"), series.markers("good", size=30), series.symbols("failed", CROSS, 30)],
                lines=frame,
                good=good,
                failed=frame[frame["y"] == math.inf].assign(y=top),
            )
        if np.isinf(groups["cost"].min()).any():  # A method that never got there has no curve of costs.
            views = dict(reversed(views.items()))
        return Tabs(views) if views else None

    def table(self) -> Table:
        found, pairs = self._found, self._pairs.sort_values(["cost", "reached"], kind="stable")
        claims = found.verdicts[(found.verdicts["problem"] == self._name) & (found.verdicts["kind"] == "claim")]
        by_method = defaultdict(list)
        for claim in claims.itertuples():
            by_method[claim.method].append(claim)
        rows, tones = [], []
        for pair in pairs.itertuples():
            checks = by_method[pair.method]
            broken = [check.guarantee for check in checks if check.violated]
            held = sum(bool(check.held) for check in checks)
            failed = pair.diverged + pair.error
            remarks = [
                f"{counted(failed, 'seed')} of {pair.seeds} failed" if 0 < failed < pair.seeds else "",
                "" if pair.reason == STRANDED else pair.reason,
                f"{counted(pair.stranded, 'seed')} ended with a small gradient above the minimum"
                if pair.stranded
                else "",
                "" if self._shared_note else pair.note,
            ]
            chosen = {"tuning": " (tuned)", "grid": " (best of a grid)"}.get(pair.chosen_by, "")
            rows.append(
                {
                    "Method": pair.method,
                    "Setting": settings_text(pair.settings) + chosen or MISSING,
                    "Handed": pair.knows or None,
                    "Outcome": outcome(pair) or "solved",
                    "Passes": pair.cost,
                    "Spread": f"{number(pair.low)}–{number(pair.high)}"
                    if pair.seeds > 1 and pair.low < math.inf
                    else None,
                    "Steps": pair.steps,
                    "Seconds": pair.seconds,
                    "Reached": pair.reached,
                    "Final f": None if self._on_gap else pair.value,
                    "Guarantees": f"violated: {some(broken, 2)}" if broken else f"{held} held" if held else None,
                    "Remarks": "; ".join(filter(None, remarks)) or None,
                }
            )
            tones.append(("bad" if failed else "" if pair.solved else "muted", "bad" if broken else ""))
        frame = pd.DataFrame(rows).replace(math.inf, math.nan).dropna(axis=1, how="all")
        goal = "gap" if self._on_gap else "gradient norm"
        if self._by_lowest:
            goal = "gap to the lowest value that any run found"
        caption = (
            f"The median passes until the relative {goal} is {number(found.target)}, cheapest first. "
            "Reached is the median of that measure at the end of the budget."
        )
        return Table(
            f"{self._name}-results",
            "Results",
            caption,
            frame,
            raw=pairs,
            tones=pd.DataFrame(tones, columns=["Outcome", "Guarantees"]),
            colours=found.colours,
        )
