"""Results written out by hand, so that what an analysis should find is known without running anything."""

import json
from dataclasses import replace

import numpy as np

from gdbench._core.records import BatchResult, CheckBlock, ProblemEntry
from gdbench._store.manifest import Manifest, MethodEntry
from gdbench._store.part import Part
from gdbench._store.schema import RunRow
from gdbench._store.store import Store
from gdbench.results import Results

TOLERANCE = 1e-8
PROBLEM = ProblemEntry(dim=5, f_star=0.0, f_star_source="exact")
_USUAL_ROW = {
    **dict.fromkeys(["reason", "note", "claims", "knows", "fingerprint", "code"], ""),
    "seed": 0,
    "role": "final",
    "measure": "gap",
    "dtype": "float64",
    "budget": 1000,
    "tolerance": TOLERANCE,
    "order": 0,
    "f_star": 0.0,
    "fraction": 1.0,
    "tuned": False,
    "run": 0,
    "gap_error": 0.0,
}


def run(problem, method, gaps, status=None, *, evals=1, settings=None, checks=None, recorded=None, **columns):
    """A run whose gap takes these values. A number stands for a steady fall that converges at that step.

    Each step makes `evals` evaluations of the value and one of the gradient. `checks` maps guarantees to verdicts.
    `columns` replace fields of the run's row. With `f_star=nan`, the gaps are the values themselves.
    `recorded` maps further columns of the steps to their values.
    """
    if isinstance(gaps, int):
        gaps = _steady_fall(gaps)
    gaps = np.array(gaps, float)
    settings = settings or {}
    if status is None:
        status = "converged" if gaps[-1] <= TOLERANCE else "budget"
    row = {
        **_USUAL_ROW,
        "problem": problem,
        "method": method,
        "settings": json.dumps(settings),
        "learning_rate": settings.get("learning_rate"),
        "status": status,
        **columns,
    }
    steps = None
    if len(gaps):
        steps = _steps(gaps, evals, np.nan_to_num(row["f_star"]))
        for name in ("value_evals", "grad_evals", "value", "grad_norm"):
            row[name] = steps[name][-1]
        for name, values in (recorded or {}).items():
            steps[name] = np.array(values, float)
            if name in RunRow._fields:
                row[name] = steps[name][-1]
        row["steps"] = steps["step"][-1]
        row["start_value"] = steps["value"][0]
        row["lowest"] = np.nanmin(steps["value"])
        row.setdefault("progress", gaps[-1] / (gaps[0] or 1))
    verdicts = [
        CheckBlock(np.zeros(1, int), name, "claim", verdict, "", held=int(verdict == "held"))
        for name, verdict in (checks or {"descent_lemma": "not_applicable"}).items()
    ]
    return Part.build([RunRow(**row)], BatchResult([], verdicts, steps))


def trained(problem, method, gap, *, measure="gap", status=None, ends=None, **columns):
    """A stochastic run of four passes that ends at this gap. `ends` has the last value of each recorded column."""
    recorded = {name: np.linspace(0.5, end, 5) for name, end in (ends or {}).items()}
    usual = {"must_stay": True, "budget": 4, "solved_by": "gap", "tolerance": 0.0}
    gaps = np.geomspace(1, gap, 5)
    return run(problem, method, gaps, status, measure=measure, recorded=recorded, **usual | columns)


def _steady_fall(steps):
    gaps = np.geomspace(1, TOLERANCE / 2, steps + 1)
    return [*gaps[:-1].clip(2 * TOLERANCE), TOLERANCE / 2]


def _steps(gaps, evals, f_star):
    step = np.arange(len(gaps))
    return {
        "run": np.zeros_like(step),
        "step": step,
        "value_evals": evals * step,
        "grad_evals": step,
        "value": f_star + gaps,
        "grad_norm": np.sqrt(np.abs(gaps)),
    }


def results(*parts, complete=True, problems=None):
    manifest = Manifest(complete=complete)
    for part in parts:
        (row,) = part.rows()
        changes = (problems or {}).get(row.problem, {})
        manifest.problems[row.problem] = replace(PROBLEM, stochastic=row.must_stay, **changes)
        manifest.methods[row.method] = MethodEntry("learning_rate" if row.tuned else None)
    return Results(Store(manifest, {part: part.numbers() for part in parts}))


def three_by_four():
    """Costs, where – is unsolved:

         p1   p2   p3   p4
    a    10   40   –    –
    b    20   20   30   –
    c    40   –    30   –
    """
    return results(
        *(run("p1", "a", 10), run("p1", "b", 20), run("p1", "c", 40)),
        *(run("p2", "a", 40), run("p2", "b", 20), run("p2", "c", [1, 10, np.nan], "diverged")),
        *(run("p3", "a", [], "skipped", reason="needs a known beta"), run("p3", "b", 30), run("p3", "c", 30)),
        *(run("p4", "a", [1, 0.5]), run("p4", "b", [1, 0.1]), run("p4", "c", [], "error", reason="boom")),
    )
