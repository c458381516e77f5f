"""What `gb.verify` returns: the usual results, and what they say of one method."""

import html
import textwrap
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from gdbench._core.method import Method
from gdbench._core.outcomes import OUT_OF_BOUNDS, CheckKind, Status, Verdict
from gdbench._report.text import aligned
from gdbench._runner.resolve import claims_of
from gdbench._store.folder import Store
from gdbench._verification.instances import LONG_HORIZON, SHORT_HORIZONS, Instance, ogm_theta
from gdbench._verification.laws import LAWS, Finding
from gdbench._verification.likeness import TOLERANCE, Likeness
from gdbench._verification.stalls import behaviour_of
from gdbench.errors import for_console, printable_lines
from gdbench.guarantees import GUARANTEES
from gdbench.results import Results

# A claim's verdict over all instances is the first of these that any run gave it.
PRECEDENCE = [Verdict.VIOLATED, Verdict.HELD, Verdict.UNRESOLVED, Verdict.NOT_APPLICABLE]
# Below this condition number, gradient descent provably shrinks the gap a billion times within the long horizon.
_WELL_CONDITIONED = 26
# How many stalls, and how many failures, the summary spells out.
_MOST_SHOWN = 3
_LIKE = "like"
_NO_RUN = -1
_BOWLS = "easy bowls"
_LAW_WORDS = {
    (CheckKind.LAW, Verdict.VIOLATED): "It breaks the laws",
    (CheckKind.LAW, Verdict.HELD): "It obeys",
    (CheckKind.LAW, Verdict.UNRESOLVED): "These could not be put to the test",
    (CheckKind.LAW, Verdict.NOT_APPLICABLE): "These do not apply to it",
    (CheckKind.UNCLAIMED, Verdict.HELD): "It does not claim, but has",
    (CheckKind.UNCLAIMED, Verdict.VIOLATED): "It neither claims nor has",
}


class _Stall(NamedTuple):
    problem: str
    run: int
    behaviour: str


class Evidence(NamedTuple):
    """All that `verify` found besides its runs. `sources` are lines of Python that define `method` and `like`.

    `proved` has its worst gap on convex functions after each of the short horizons, or the reason that there is none.
    """

    instances: dict[str, Instance]
    findings: dict[str, Finding]
    likeness: Likeness | None
    sources: tuple[str, str]
    proved: list[float] | str


class Verification(Results):
    """What `gb.verify` returns. It adds the tables `laws`, `claims`, `worst_cases` and `stalls`, and `reproduce`.

    `likeness` has the `task`, `step` and `leaf` at which it first differs from its reference, and the `difference`.
    """

    def __init__(self, store: Store, method: Method, evidence: Evidence) -> None:
        super().__init__(store)
        self._method = method
        self._instances = evidence.instances
        self._findings = evidence.findings
        self._proved = evidence.proved
        self._method_source, self._like_source = evidence.sources
        self.likeness = evidence.likeness
        # With no rate and no theorem, its runs at 1/β are only for information.
        self._is_judged_by_runs = not method.lacks_rate or bool(claims_of(method).guarantees)

    @cached_property
    def laws(self) -> pd.DataFrame:
        """Each law's verdict, and that on any likeness. One of the `kind` "unclaimed" is only information."""
        assert isinstance(self._method.claims, tuple)
        rows = []
        for name, finding in self._findings.items():
            kind = CheckKind.CLAIM if name in self._method.claims else CheckKind.UNCLAIMED
            rows.append((name, CheckKind.LAW if LAWS[name].is_universal else kind, *finding))
        if self.likeness is not None:
            rows.append((_LIKE, CheckKind.CLAIM, *self.likeness.finding))
        return pd.DataFrame(rows, columns=["guarantee", "kind", "verdict", "reason"]).map(str)

    @cached_property
    def checks(self) -> pd.DataFrame:
        """With a row for each law that binds the method. Those belong to no run."""
        of_runs = Results(self._store).checks
        laws = self.laws[self.laws["kind"] != CheckKind.UNCLAIMED]
        counts = {name: (laws["verdict"] == name).astype(int) for name in ("held", "unresolved", "violated")}
        blame = np.where(laws["verdict"] == Verdict.VIOLATED, "method", "")
        of_laws = laws.assign(run=_NO_RUN, problem=_BOWLS, method=self._method_name, blame=blame, **counts)
        return pd.concat([of_runs, of_laws], ignore_index=True)

    @property
    def _method_name(self) -> str:
        return self.runs["method"].iloc[0]

    @cached_property
    def claims(self) -> pd.DataFrame:
        """Each claim's verdict over all instances, and the run where it came off worst."""
        checks = self.checks[self.checks["kind"] == CheckKind.CLAIM]
        precedence = checks["verdict"].map(PRECEDENCE.index)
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
            radii.append(np.linalg.norm(problem.start_at(seed) - problem.layout.flatten(problem.x_star, np)))
        start_gap = runs["start_value"] - runs["f_star"]
        kappa = runs["beta"] / runs["mu"]
        return runs.assign(radius=radii, start_gap=start_gap, kappa=kappa)

    @cached_property
    def worst_cases(self) -> pd.DataFrame:
        """The worst gap after N steps.

        `convex` is gap/(βR²) on convex functions, beside the exact worst cases of `gd` and `ogm`. Where `proved`, it is
        exact too, at β = 1. Otherwise it is only the worst that was found, and the truth may be far larger. So are
        `quadratic`, which is gap/(βR²) on quadratics, and `strongly_convex`, which is gap/gap₀, both at κ = 10.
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
        table["proved"] = not isinstance(self._proved, str)
        if not isinstance(self._proved, str):
            table["convex"] = self._proved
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
            behaviour = behaviour_of(curves.get_group(run.run), run.reason)
            if behaviour:
                by_problem[run.problem] = _Stall(run.problem, run.run, behaviour)
        return pd.DataFrame(list(by_problem.values()), columns=list(_Stall._fields))

    def reproduce(self, run: int) -> str:
        """A few lines of Python that repeat one run."""
        row = self.runs.loc[run]
        options = f"steps={row['budget']}, tolerance=0"
        if row["dtype"] != "float64":
            options += f", dtype={row['dtype']!r}"
        if row["seed"] and self._instances[row["problem"]].starts is None:
            options += f", seeds={row['seed'] + 1}"
        lines = [
            "import gdbench as gb",
            self._method_source,
            f"problem = {self._problem_source(run)}",
            f"gb.run(problem, method, {options}).assert_ok()",
        ]
        return "\n".join(lines)

    def _reproduce_unlikeness(self, found: Likeness) -> str:
        before, after = (f"x[{step}]{found.leaf}" for step in (found.step - 1, found.step))
        lines = [
            "import gdbench as gb, numpy as np",
            self._method_source,
            self._like_source,
            f"ours, theirs, gradients = gb.replay(method, like, {found.task!r})",
            f"np.testing.assert_allclose(*({after} - {before} for x in (ours, theirs)), rtol={TOLERANCE})",
        ]
        return "\n".join(lines)

    def _problem_source(self, run: int) -> str:
        row = self.runs.loc[run]
        return self._instances[row["problem"]].source(row["seed"])

    def failures(self) -> list[str]:
        """Why the method has not passed. A claim that never held counts, since it was never really checked."""
        name = self._method_name
        broken = self.laws[(self.laws["kind"] != CheckKind.UNCLAIMED) & (self.laws["verdict"] == Verdict.VIOLATED)]
        found = []
        for law in broken.itertuples():
            if law.guarantee in LAWS:
                found.append(f"{name} breaks {law.guarantee}: {law.reason}.\n    {LAWS[law.guarantee].statement}")
            elif self.likeness is not None:
                code = self._reproduce_unlikeness(self.likeness).replace("\n", "\n    ")
                found.insert(0, f"{name} is not like its reference: {law.reason}\n    {code}")
        for claim in self.claims[~self.claims["guarantee"].isin(broken["guarantee"])].itertuples():
            if claim.verdict == Verdict.VIOLATED:
                code = self.reproduce(claim.run).replace("\n", "\n    ")
                found.append(f"{name} violates {claim.guarantee} on {claim.problem}: {claim.reason}\n    {code}")
            elif claim.verdict != Verdict.HELD:
                found.append(f"{name}'s claim {claim.guarantee} could never be checked: {claim.reason}")
        found += self._penalty_failures()
        crashes = self.runs[self.runs["status"] == Status.ERROR].drop_duplicates("reason")
        for run in crashes.itertuples():
            found.append(f"{name} crashed on {run.problem}: {run.reason}")
        has_progressed = self._findings["progress"].verdict == Verdict.HELD
        if found or (has_progressed and not self._is_judged_by_runs):
            return found

        has_lowered_f = self._started["value"] < self._started["start_value"]
        if not (has_progressed or has_lowered_f.any()):
            return [f"{name} never lowered f on any instance"]
        nan_run = self._first_early_nan()
        if nan_run is not None:
            return [f"{name} returned NaN before it had converged:\n{self.reproduce(nan_run)}"]
        return []

    def _penalty_failures(self) -> list[str]:
        """A proximal method's theorems say little unless it takes a penalty, and no method may leave the bounds."""
        name = self._method_name
        penalised = [problem for problem, instance in self._instances.items() if instance.problem.penalty is not None]
        runs = self.runs[self.runs["problem"].isin(penalised)]
        is_proximal = any(claim.composite and claim.name in GUARANTEES for claim in claims_of(self._method).guarantees)
        if is_proximal and (runs["status"] == Status.SKIPPED).all():
            return [f"{name} claims theorems about penalties, but it {runs['reason'].iloc[0]}"]
        for run in runs[runs["reason"] == OUT_OF_BOUNDS].head(1).itertuples():
            code = self.reproduce(run.run).replace("\n", "\n    ")
            return [f"{name} left the bounds of {run.problem}:\n    {code}"]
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
        lines += self._law_lines()
        if self._method.lacks_rate:
            lines.append(f"It was given no {self._method.tune}, and ran on those functions at 1/beta.")
        lines += self._claim_lines()
        if self._is_judged_by_runs:
            lines += self._worst_case_lines()
            lines += self._stall_lines()
        for failure in failures[:_MOST_SHOWN]:
            lines += ["", failure]
        if len(failures) > _MOST_SHOWN:
            lines += ["", f"And {len(failures) - _MOST_SHOWN} more; see `.failures()`."]
        return for_console(printable_lines("\n".join(lines)))

    def _law_lines(self) -> list[str]:
        lines = []
        for (kind, verdict), words in _LAW_WORDS.items():
            laws = self.laws[(self.laws["kind"] == kind) & (self.laws["verdict"] == verdict)]
            if len(laws):
                lines.append(textwrap.fill(f"{words}: {', '.join(laws['guarantee'])}.", 100, subsequent_indent="  "))
        return lines

    def _claim_lines(self) -> list[str]:
        if self.claims.empty:
            return ["It makes no claim, so no guarantee was checked."]
        table = self.claims[["guarantee", "verdict", "tightness", "problem"]]
        return ["", aligned(table.rename(columns={"problem": "worst on"}))]

    def _worst_case_lines(self) -> list[str]:
        if isinstance(self._proved, str):
            return ["", textwrap.fill(f"Its worst case is not known, since {self._proved}.", 100)]
        table = self.worst_cases[["steps", "convex", "gd", "ogm"]]
        return [
            "",
            "Its worst gap on convex functions, with β = 1 and R = 1:",
            aligned(table.rename(columns={"convex": "proved"})),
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
