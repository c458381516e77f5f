"""What `gb.verify` returns: the usual results, and what they say of one method."""

import html
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from gdbench._core.outcomes import CheckKind, Status, Verdict
from gdbench._store.folder import Store
from gdbench._verification.instances import LONG_HORIZON, SHORT_HORIZONS, Instance, ogm_theta
from gdbench.errors import for_console, printable_lines
from gdbench.results import Results

# A claim's verdict over all instances is the first of these that any run gave it.
_PRECEDENCE = [Verdict.VIOLATED, Verdict.HELD, Verdict.UNRESOLVED, Verdict.NOT_APPLICABLE]
# Below this condition number, gradient descent provably shrinks the gap a billion times within the long horizon.
_WELL_CONDITIONED = 26
_LONGEST_CYCLE = 8
# How many stalls, and how many failures, the summary spells out.
_MOST_SHOWN = 3


class _Stall(NamedTuple):
    problem: str
    run: int
    behaviour: str


class Verification(Results):
    """What `gb.verify` returns. It adds the tables `claims`, `worst_cases` and `stalls`, and `reproduce`."""

    def __init__(self, store: Store, instances: dict[str, Instance], method_source: str, remark: str) -> None:
        super().__init__(store)
        self._instances = instances
        self._method_source = method_source
        self._remark = remark

    @property
    def _method_name(self) -> str:
        return self.runs["method"].iloc[0]

    @cached_property
    def claims(self) -> pd.DataFrame:
        """Each claim's verdict over all instances, and the run where it came off worst."""
        checks = self.checks[self.checks["kind"] == CheckKind.CLAIM]
        precedence = checks["verdict"].map(_PRECEDENCE.index)
        looseness = -checks["tightness"].round(6).fillna(0)
        ranked = checks.assign(precedence=precedence, looseness=looseness)
        worst_first = ranked.sort_values(["precedence", "looseness"], kind="stable")
        worst = worst_first.drop_duplicates("guarantee").set_index("guarantee")
        totals = checks.groupby("guarantee", sort=False)[["held", "unresolved", "violated"]].sum()
        return totals.join(worst[["verdict", "tightness", "problem", "run", "reason"]]).reset_index()

    @cached_property
    def _started(self) -> pd.DataFrame:
        """The runs that started, with their problems' constants and their distance R from x* at the start."""
        never_started = self.runs["status"].isin([Status.SKIPPED, Status.ERROR])
        runs = self.runs[~never_started].merge(self.problems, on="problem")
        radii = []
        for name, seed in zip(runs["problem"], runs["seed"], strict=True):
            problem = self._instances[name].problem
            radii.append(np.linalg.norm(problem.start_at(seed) - problem.x_star))
        start_gap = runs["start_value"] - runs["f_star"]
        kappa = runs["beta"] / runs["mu"]
        return runs.assign(radius=radii, start_gap=start_gap, kappa=kappa)

    @cached_property
    def worst_cases(self) -> pd.DataFrame:
        """The worst gap found after N steps, which is a lower bound on the method's true worst case.

        `convex` is gap/(βR²) on convex functions, beside the exact worst cases of `gd` and `ogm`. At κ = 10,
        `quadratic` is gap/(βR²) on quadratics and `strongly_convex` is gap/gap₀.
        """
        runs = self._started
        gap = runs["gap"].fillna(np.inf)
        scaled_gap = gap / (runs["beta"] * runs["radius"] ** 2)
        relative_gap = gap / runs["start_gap"]
        kappa_is_ten = np.isclose(runs["kappa"], 10)
        gaps = pd.DataFrame(
            {
                "convex": scaled_gap.where(runs["mu"].notna()),
                "quadratic": scaled_gap.where(kappa_is_ten & runs["quadratic"]),
                "strongly_convex": relative_gap.where(kappa_is_ten),
            }
        )
        worst_by_budget = gaps.groupby(runs["budget"]).max()
        table = worst_by_budget.reindex(pd.Index(SHORT_HORIZONS, name="steps"))
        table.insert(1, "gd", [1 / (4 * n + 2) for n in SHORT_HORIZONS])
        table.insert(2, "ogm", [1 / (2 * ogm_theta(n) ** 2) for n in SHORT_HORIZONS])
        return table.reset_index()

    @cached_property
    def stalls(self) -> pd.DataFrame:
        """For each instance on which it fails to converge, one such run and what it does there."""
        runs = self._started[self._started["budget"] == LONG_HORIZON]
        has_converged = runs["gap"] <= 1e-6 * runs["start_gap"]
        is_slow = (runs["kappa"] < _WELL_CONDITIONED) & ~has_converged
        suspects = runs[is_slow | (runs["status"] == Status.DIVERGED)]
        curves = self.steps_of(suspects["run"]).groupby("run")
        by_problem: dict[str, _Stall] = {}
        for run in suspects.itertuples():
            if run.problem in by_problem:
                continue
            behaviour = _behaviour(curves.get_group(run.run), run.reason)
            if behaviour:
                by_problem[run.problem] = _Stall(run.problem, run.run, behaviour)
        return pd.DataFrame(list(by_problem.values()), columns=list(_Stall._fields))

    def reproduce(self, run: int) -> str:
        """A few lines of Python that repeat one run."""
        lines = [
            "import gdbench as gb",
            self._method_source,
            f"problem = {self._problem_source(run)}",
            f"gb.run(problem, method, steps={self.runs.at[run, 'budget']}, tolerance=0).assert_ok()",
        ]
        return "\n".join(lines)

    def _problem_source(self, run: int) -> str:
        row = self.runs.loc[run]
        return self._instances[row["problem"]].source(row["seed"])

    def failures(self) -> list[str]:
        """Why the method has not passed. A claim that never held counts, since it was never really checked."""
        name = self._method_name
        found = []
        for claim in self.claims.itertuples():
            if claim.verdict == Verdict.VIOLATED:
                code = self.reproduce(claim.run).replace("\n", "\n    ")
                found.append(f"{name} violates {claim.guarantee} on {claim.problem}: {claim.reason}\n    {code}")
            elif claim.verdict != Verdict.HELD:
                found.append(f"{name}'s claim {claim.guarantee} could never be checked: {claim.reason}")
        crashes = self.runs[self.runs["status"] == Status.ERROR].drop_duplicates("reason")
        for run in crashes.itertuples():
            found.append(f"{name} crashed on {run.problem}: {run.reason}")
        if found:
            return found

        has_lowered_f = self._started["value"] < self._started["start_value"]
        if not has_lowered_f.any():
            return [f"{name} never lowered f on any instance"]
        nan_run = self._first_early_nan()
        if nan_run is not None:
            return [f"{name} returned NaN before it had converged:\n{self.reproduce(nan_run)}"]
        return []

    def _first_early_nan(self) -> int | None:
        """A run that ended in NaN while its gap was still well above rounding."""
        nan_runs = self._started[self._started["value"].isna()].set_index("run")
        least_gap = self.steps_of(nan_runs.index).groupby("run")["gap"].min()
        start_gap = nan_runs["start_gap"].reindex(least_gap.index)
        early = least_gap.index[least_gap > 1e-12 * start_gap]
        if early.empty:
            return None
        return int(early[0])

    def __repr__(self) -> str:
        failures = self.failures()
        outcome = "FAILED" if failures else "passed"
        lines = [f"{self._method_name}: {outcome}, in {len(self.runs):,} runs on {len(self.problems)} functions."]
        if self._remark:
            lines.append(self._remark)
        lines += self._claim_lines()
        lines += self._worst_case_lines()
        lines += self._stall_lines()
        for failure in failures[:_MOST_SHOWN]:
            lines += ["", failure]
        return for_console(printable_lines("\n".join(lines)))

    def _claim_lines(self) -> list[str]:
        if self.claims.empty:
            return ["It makes no claim, so no guarantee was checked."]
        table = self.claims[["guarantee", "verdict", "tightness", "problem"]]
        return ["", _aligned(table.rename(columns={"problem": "worst on"}))]

    def _worst_case_lines(self) -> list[str]:
        if self.worst_cases["convex"].isna().all():
            return []
        table = self.worst_cases[["steps", "convex", "gd", "ogm"]]
        return [
            "",
            "The worst gap/(βR²) found on convex functions. It is a lower bound on the true worst case:",
            _aligned(table.rename(columns={"convex": "found"})),
        ]

    def _stall_lines(self) -> list[str]:
        lines = []
        for stall in self.stalls.head(_MOST_SHOWN).itertuples():
            lines += ["", f"It fails to converge on {self._problem_source(stall.run)}: {stall.behaviour}."]
        not_shown = len(self.stalls) - _MOST_SHOWN
        if not_shown > 0:
            lines.append(f"It also fails to converge on {not_shown} more functions; see `.stalls`.")
        return lines

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def _behaviour(curve: pd.DataFrame, reason: str) -> str:
    """What a run that has not converged is doing, or "" if it is only slow."""
    gaps = curve["gap"].to_numpy()
    stopped_early = len(gaps) <= LONG_HORIZON
    if stopped_early:
        return reason
    quarter = LONG_HORIZON // 4
    last_quarter = gaps[-quarter:]
    quarter_before = gaps[-2 * quarter : -quarter]
    is_still_falling = last_quarter.min() < 0.9 * quarter_before.min()
    if is_still_falling:
        return reason
    if "x1" in curve and curve["x1"].notna().all():
        cycle = _final_cycle(curve["x1"].to_numpy())
        if cycle:
            points = ", ".join(f"{point:.6g}" for point in cycle)
            return f"it cycles through x = {points}"
    return reason or f"the gap stays at {gaps[-1] / gaps[0]:.2g} of its start"


def _final_cycle(x: Float[np.ndarray, " steps"]) -> list[float]:
    """The shortest cycle in which the iterates end, or an empty list. Standing still is no cycle."""
    if np.isclose(x[-1], x[-2]):
        return []
    for period in range(2, _LONGEST_CYCLE + 1):
        last_lap = x[-period:]
        lap_before = x[-2 * period : -period]
        if np.allclose(last_lap, lap_before, rtol=1e-9):
            return last_lap.tolist()
    return []


def _aligned(table: pd.DataFrame) -> str:
    """The table as indented text, with its columns aligned on the left."""
    rows = [list(table.columns)]
    for values in table.itertuples(index=False):
        rows.append([_cell(value) for value in values])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        padded = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  " + "  ".join(padded).rstrip())
    return "\n".join(lines)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value)
