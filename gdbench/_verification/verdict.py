"""What `gb.verify` returns: the usual results, and what they say of one method."""

import html
from functools import cached_property

import numpy as np
import pandas as pd

from gdbench._store.store import Store
from gdbench._verification.instances import LONG_HORIZON, SHORT_HORIZONS, Instance, ogm_theta
from gdbench.errors import printable_lines
from gdbench.results import Results

_ORDER = ["violated", "held", "unresolved", "not_applicable"]
# On these, gradient descent provably shrinks the gap a billion times within the long horizon.
_WELL_CONDITIONED = 26


class Verification(Results):
    """Adds the tables `claims`, `worst_cases` and `stalls`, and `reproduce`."""

    def __init__(self, store: Store, instances: dict[str, Instance], method_source: str, remark: str) -> None:
        super().__init__(store)
        self._instances, self._method_source, self._remark = instances, method_source, remark

    @cached_property
    def claims(self) -> pd.DataFrame:
        """Each claim's verdict over all instances, and the run where it came off worst."""
        checks = self.checks[self.checks["kind"] == "claim"]
        ranked = checks.assign(rank=checks["verdict"].map(_ORDER.index), size=-checks["tightness"].round(6).fillna(0))
        worst = ranked.sort_values(["rank", "size"], kind="stable").drop_duplicates("guarantee").set_index("guarantee")
        totals = checks.groupby("guarantee", sort=False)[["held", "unresolved", "violated"]].sum()
        return totals.join(worst[["verdict", "tightness", "problem", "run", "reason"]]).reset_index()

    @cached_property
    def _ends(self) -> pd.DataFrame:
        """The runs that started, with their problems' constants and their distance R from x* at the start."""
        runs = self.runs[~self.runs["status"].isin(["skipped", "error"])].merge(self.problems, on="problem")
        problems = (self._instances[name].problem for name in runs["problem"])
        radius = [np.linalg.norm(p.start_at(seed) - p.x_star) for p, seed in zip(problems, runs["seed"], strict=True)]
        return runs.assign(
            radius=radius, start_gap=runs["start_value"] - runs["f_star"], kappa=runs["beta"] / runs["mu"]
        )

    @cached_property
    def worst_cases(self) -> pd.DataFrame:
        """The worst gap found after N steps, which is a lower bound on the method's true worst case.

        `convex` is gap/(βR²) on convex functions, beside the exact worst cases of `gd` and `ogm`. At κ = 10,
        `quadratic` is gap/(βR²) on quadratics and `strongly_convex` is gap/gap₀.
        """
        ends = self._ends.assign(gap=self._ends["gap"].fillna(np.inf))
        scaled, at_ten = ends["gap"] / (ends["beta"] * ends["radius"] ** 2), np.isclose(ends["kappa"], 10)
        found = pd.DataFrame(
            {
                "convex": scaled.where(ends["mu"].notna()),
                "quadratic": scaled.where(at_ten & ends["quadratic"]),
                "strongly_convex": (ends["gap"] / ends["start_gap"]).where(at_ten),
            }
        )
        table = found.groupby(ends["budget"]).max().reindex(pd.Index(SHORT_HORIZONS, name="steps"))
        table.insert(1, "gd", [1 / (4 * n + 2) for n in SHORT_HORIZONS])
        table.insert(2, "ogm", [1 / (2 * ogm_theta(n) ** 2) for n in SHORT_HORIZONS])
        return table.reset_index()

    @cached_property
    def stalls(self) -> pd.DataFrame:
        """For each instance on which it fails to converge, one such run and what it does there."""
        long = self._ends[self._ends["budget"] == LONG_HORIZON]
        slow = (long["kappa"] < _WELL_CONDITIONED) & ~(long["gap"] <= 1e-6 * long["start_gap"])
        suspects = long[slow | (long["status"] == "diverged")]
        curves = self.steps_of(suspects["run"]).groupby("run")
        found: dict[str, tuple[int, str]] = {}
        for run in suspects.itertuples():
            if run.problem not in found and (what := _behaviour(curves.get_group(run.run), run.reason)):
                found[run.problem] = run.run, what
        return pd.DataFrame([(name, *rest) for name, rest in found.items()], columns=["problem", "run", "behaviour"])

    def reproduce(self, run: int) -> str:
        """A few lines of Python that repeat one run."""
        row = self.runs.loc[run]
        return "\n".join(
            [
                "import gdbench as gb",
                self._method_source,
                f"problem = {self._instances[row['problem']].source(row['seed'])}",
                f"gb.run(problem, method, steps={row['budget']}, tolerance=0).assert_ok()",
            ]
        )

    def failures(self) -> list[str]:
        """Also counts a claim that never held: a method that was never really checked has not passed."""
        name, found = self.runs["method"].iloc[0], []
        for claim in self.claims.itertuples():
            if claim.verdict == "violated":
                code = self.reproduce(claim.run).replace("\n", "\n    ")
                found.append(f"{name} violates {claim.guarantee} on {claim.problem}: {claim.reason}\n    {code}")
            elif claim.verdict != "held":
                found.append(f"{name}'s claim {claim.guarantee} could never be checked: {claim.reason}")
        crashes = self.runs[self.runs["status"] == "error"].drop_duplicates("reason")
        found += [f"{name} crashed on {run.problem}: {run.reason}" for run in crashes.itertuples()]
        if not found and not (self._ends["value"] < self._ends["start_value"]).any():
            found.append(f"{name} never lowered f on any instance")
        if not found and (lost := self._lost()) is not None:
            found.append(f"{name} returned NaN before it had converged:\n{self.reproduce(lost)}")
        return found

    def _lost(self) -> int | None:
        """A run that ended in NaN while its gap was still well above rounding."""
        lost = self._ends[self._ends["value"].isna()].set_index("run")
        least = self.steps_of(lost.index).groupby("run")["gap"].min()
        return next(iter(least.index[least > 1e-12 * lost["start_gap"].reindex(least.index)]), None)

    def __repr__(self) -> str:
        failures, name = self.failures(), self.runs["method"].iloc[0]
        outcome = "FAILED" if failures else "passed"
        lines = [f"{name}: {outcome}, in {len(self.runs):,} runs on {len(self.problems)} functions."]
        lines += [self._remark] if self._remark else []
        if len(self.claims):
            table = self.claims[["guarantee", "verdict", "tightness", "problem"]].rename(
                columns={"problem": "worst on"}
            )
            lines += ["", _aligned(table)]
        else:
            lines.append("It makes no claim, so no guarantee was checked.")
        if self.worst_cases["convex"].notna().any():
            lines += ["", "The worst gap/(βR²) found on convex functions. It is a lower bound on the true worst case:"]
            lines.append(
                _aligned(self.worst_cases[["steps", "convex", "gd", "ogm"]].rename(columns={"convex": "found"}))
            )
        for stall in self.stalls.head(3).itertuples():
            start = self._instances[stall.problem].source(self.runs.at[stall.run, "seed"])
            lines += ["", f"It fails to converge on {start}: {stall.behaviour}."]
        if len(self.stalls) > 3:
            lines.append(f"It also fails to converge on {len(self.stalls) - 3} more functions; see `.stalls`.")
        return printable_lines("\n".join(lines + [f"\n{failure}" for failure in failures[:3]]))

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def _behaviour(curve: pd.DataFrame, reason: str) -> str:
    """What a run that has not converged is doing, or "" if it is only slow."""
    gaps, quarter = curve["gap"].to_numpy(), LONG_HORIZON // 4
    if len(gaps) <= LONG_HORIZON:
        return reason
    if gaps[-quarter:].min() < 0.9 * gaps[-2 * quarter : -quarter].min():
        return reason
    if "x1" in curve and curve["x1"].notna().all():
        x = curve["x1"].to_numpy()
        for period in range(2, 9):
            if np.allclose(x[-period:], x[-2 * period : -period], rtol=1e-9) and not np.isclose(x[-1], x[-2]):
                return f"it cycles through x = {', '.join(f'{point:.6g}' for point in x[-period:])}"
    return reason or f"the gap stays at {gaps[-1] / gaps[0]:.2g} of its start"


def _aligned(table: pd.DataFrame) -> str:
    cells = [
        list(table.columns),
        *([f"{v:.6g}" if isinstance(v, float) else str(v) for v in row] for row in table.itertuples(index=False)),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
