"""The figures of one problem: its runs' steps are read once here, for all of them."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from gdbench._report import curves, faults
from gdbench._report.convergence import UNCROWDED, Convergence
from gdbench._report.curves import Axis, Run, Seeds
from gdbench._report.document import Figure, Tabs
from gdbench._report.findings import Findings
from gdbench._report.layers import Series, chart, field, guide, layer
from gdbench._report.step_figures import StepFigures
from gdbench._report.theme import BAD, INK, MUTED, linear_axis, log_axis
from gdbench._store.tables import Tables
from gdbench.analysis import scoring
from gdbench.analysis.history import History, histories, scoring_runs

__all__ = ["UNCROWDED", "ProblemFigures"]

_CONTOUR_COLOUR = "#c9ced6"
_SYMBOLS = {"mu": "μ", "beta": "β"}


class _Spot(NamedTuple):
    label: str
    x1: float
    x2: float


class ProblemFigures:
    """Each figure is None where the problem has nothing to show in it.

    Args:
        runs: The problem's rows of `chosen_runs`, with the column `gap_resolution`.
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
        self._measure = "gradient"
        if self.stops_on_gap and f_star_is_guess:
            runs = runs.assign(tolerance=0.0)  # The tolerance is for the gap, so it must not end the gradient's axis.
        elif self.stops_on_gap:
            self._measure = "gap"
        elif (runs["solved_by"] == "lowest").all() and not self._problem.stochastic:
            self._measure = "lowest"

        if self._problem.stochastic:
            runs = runs.assign(tolerance=0.0)  # They go on past the tolerance, and where they end matters.

        rows = {row.run: row for row in runs.itertuples()}
        self.seeds: Seeds = defaultdict(list)
        for run_number, steps in histories(found.tables, runs):
            row = rows[run_number]
            if self._measure == "lowest":
                steps["_distance"] = _scored_distance(found.tables, run_number, steps)
            self.seeds[row.method].append(Run.of(row, steps, self._measure))
        self._noise = curves.gap_noise([run for seeds in self.seeds.values() for run in seeds])
        self._violations = faults.first_violations(found, runs)

    @property
    def crowded(self) -> bool:
        """Whether the curves need the page's whole width."""
        return len(self.seeds) > UNCROWDED

    def convergence(self) -> Tabs | None:
        """The measure on each axis. Where the lowest value stands in for f*, the gradient has a view too."""
        if not self.seeds:
            return None
        views = self._convergence(self.seeds, self._measure).views()
        if self._measure == "lowest":
            seeds = {}
            for method, runs in self.seeds.items():
                seeds[method] = [Run.of(run.row, run.steps, "gradient") for run in runs]
            gradient = self._convergence(seeds, "gradient")
            views["Gradient"] = gradient.figure(Axis.STEP, seeds, "gradient", "The gradient against steps")
        return Tabs(views)

    def _convergence(self, seeds: Seeds, measure: str) -> Convergence:
        return Convergence(self._found, self._name, seeds, measure, self._violations, self._noise, self._points)

    def promises(self, checks: pd.DataFrame) -> list[Figure | None]:
        """Contraction and the descent lemma. `checks` has the claims that applied to the problem's runs."""
        steps = StepFigures(self._found, self._name, self.seeds, checks, self._violations, self._noise, self._points)
        return [steps.contraction(), steps.descent()]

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
        tooltip = [*series.values(y_format=",.5~g"), field("step") | {"title": "Step", "format": ",d"}]
        layers = [
            layer("levels", "rule", segment, color=_CONTOUR_COLOUR, clip=True),
            series.lines("lines", order="step", strokeWidth=1.3),
            *series.readout("lines", tooltip),
            series.markers("end", tooltip=tooltip, clip=True),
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
        constants = {"mu": problem.mu, "beta": problem.beta}
        known = {name: value for name, value in constants.items() if value}
        shown = [*values, *known.values()]
        if min(shown) > 1e-14 * max(shown):
            y = log_axis("y", "Eigenvalue", min(shown) / 2, max(shown) * 2)
        else:
            y = linear_axis("y", "Eigenvalue")
        x = linear_axis("x", "Position, from the smallest to the largest")
        x["axis"]["format"] = "%"
        refuted = faults.refutations(self._found, self._name)
        point = {"x": x, "y": y, "tooltip": [field("y") | {"title": "Eigenvalue", "format": ".5~g"}]}
        layers = [layer("values", "point", point, color=MUTED, size=18)]
        for name, value in known.items():
            label = f"{_SYMBOLS[name]} (refuted)" if name in refuted else _SYMBOLS[name]
            layers += guide("y", value, label, below=name == "mu", colour=BAD if name in refuted else MUTED)

        caption = "The Hessian's eigenvalues at x*: a wide spread slows first-order methods, and clusters help some."
        if len(values) < problem.dim:
            caption += f" These {len(values)} values stand for all {problem.dim:,}, and may be Lanczos estimates."
        if known:
            caption += " Dotted lines are the global constants."
        frame = pd.DataFrame({"x": np.linspace(0, 1, len(values)), "y": values})
        data = {"values": frame}

        wrong = {name: value for name, value in known.items() if name in refuted}
        is_outside = (values > wrong.get("beta", np.inf)) | (values < wrong.get("mu", -np.inf))
        for sentence in dict.fromkeys(refuted[name] for name in wrong):
            caption += f" {sentence}"
        if is_outside.any():
            data["outside"] = frame[is_outside]
            layers.append(layer("outside", "point", point, color=BAD, size=45))
            caption += " Red eigenvalues lie beyond it."
        elif wrong:
            caption += " These eigenvalues do not show that, since a constant must hold away from x* too."
        return Figure(f"{self._name}-spectrum", "Spectrum", caption, chart(*layers), data)


def _scored_distance(tables: Tables, run: int, steps: History) -> np.ndarray:
    """At each of the run's steps, the quantity from which the tables get its cost and what it reached."""
    one_run = scoring.Curves(positions=np.array([run]), starts=np.array([0]), columns=steps)
    return scoring.distance_along(scoring_runs(tables), one_run)
