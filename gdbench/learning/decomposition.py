"""The three errors along a run.

    L(x)  =  min L̂  +  (L̂(x) − min L̂)  +  (L(x) − L̂(x))
    total    approximation  optimization    generalization

L̂ is the training loss, and L the loss on held-out data or a known population. A penalty is part of both, so it
cancels in the third term.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from gdbench._core.problem import Problem, take_rows
from gdbench._runner.api import Steps, run
from gdbench._runner.resolve import as_problem
from gdbench._support.validation import NonNegative, validated
from gdbench.errors import InputError, one_line
from gdbench.families import FAMILIES
from gdbench.families.losses import Examples
from gdbench.learning.samples import family_loss_on
from gdbench.results import Results

Minimum = Literal["certified", "declared", "lowest seen"]

ERRORS = ["approximation", "optimization", "generalization"]

_RUNS = ["run", "method", "settings", "status", "reason", "steps"]
_STEPS = ["run", "method", "step", "total", *ERRORS, "statistical", "penalty"]


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition:
    """
    Args:
        steps: A row per step: `total` and the three errors that sum to it, the `statistical` error, and how much
            of the total is a family's `penalty`.
        runs: A row per run: the last step's errors, `enough`, the step from which the optimization error stays
            below the statistical error, and `best_step`, where the total without the penalty is least.
        minimum: How the best training loss is known.
        results: What `gb.run` returned, with its checks.
    """

    steps: pd.DataFrame
    runs: pd.DataFrame
    minimum: Minimum
    results: Results

    @property
    def certified(self) -> bool:
        return self.minimum == "certified"

    @property
    def note(self) -> str:
        """What the approximation error rests on."""
        return {
            "certified": "The best training loss is certified by a separate solve.",
            "declared": "The best training loss is as declared, and is not certified.",
            "lowest seen": "The best training loss is not certified, so the lowest that any run reached stands in "
            "for it. The true approximation error may be lower, and the optimization error higher.",
        }[self.minimum]

    def __repr__(self) -> str:
        table = self.runs[["method", "status", "steps", "enough", "total", *ERRORS]].astype({"enough": float})
        text = table.to_string(index=False, na_rep="-", float_format="{:.4g}".format)
        missed = self.runs[self.runs["status"].isin(["skipped", "error", "diverged"])]
        reasons = [f"{row.method}: {row.status}: {row.reason}" for row in missed.itertuples()]
        return "\n".join([text, *reasons, self.note])


def _standard_error(loss: Callable[..., Any], data: Any, x: Any, rows: int) -> Any:
    """Of a loss that is a mean over the rows of `data`."""

    def on_row(row: jax.Array) -> Any:
        return loss(x, take_rows(arrays, row[None]))

    arrays = jax.tree.map(lambda leaf: jnp.asarray(leaf) if isinstance(leaf, np.ndarray) else leaf, data)
    return jnp.std(jax.lax.map(on_row, jnp.arange(rows), batch_size=4096), ddof=1) / math.sqrt(rows)


def _monitors(problem: Problem, held_out: Any, population: Any) -> dict[str, Callable[..., Any]]:
    if (held_out is None) == (population is None):
        raise InputError("Give either held_out, which is data, or population, which is a loss.")
    if population is not None:
        return {"total": lambda x, *_: population(x)}
    if problem.data is None:
        raise InputError("held_out needs a problem that has data. Use loss(x, data), or give population.")
    loss, data = family_loss_on(problem, held_out) if problem.family in FAMILIES else (problem.loss, held_out)
    try:
        held = Problem(loss, problem.x0, data=data)
        held.objective()
        rows = held.rows
    except InputError as error:
        raise InputError(
            "held_out must have the form of the problem's data, with one row per example in each array "
            f"({one_line(error.__cause__ or error)})."
        ) from None
    if rows < 2:
        raise InputError("At least two rows must be held out.")
    monitors = {
        "total": lambda x, _: loss(x, data),
        "standard_error": lambda x, _: _standard_error(loss, data, x, rows),
    }
    if isinstance(data, Examples):
        monitors["unpenalised"] = lambda x, _: loss(x, data._replace(weight=0.0))
    return monitors


def _minimum(problem: Problem, results: Results) -> tuple[float, Minimum]:
    source = getattr(problem.f_star, "source", None)
    if problem.f_star is not None and source in ("exact", "declared"):
        return float(problem.f_star), "certified" if source == "exact" else "declared"
    if problem.x_star is not None:
        return problem.objective()(problem.layout.flatten(problem.x_star, np))[0], "declared"
    values = results.steps["value"]
    return values[np.isfinite(values)].min(), "lowest seen"


def _outcome(steps: pd.DataFrame) -> dict[str, Any]:
    below = (steps["optimization"] < steps["statistical"]).to_numpy()
    settled = steps["step"][np.logical_and.accumulate(below[::-1])[::-1]]
    best = np.argmin((steps["total"] - steps["penalty"].fillna(0)).fillna(np.inf))
    return steps.iloc[-1].to_dict() | {"enough": settled.min(), "best_step": steps["step"].iloc[best]}


def final_runs(results: Results) -> pd.DataFrame:
    """The runs that are not tuning trials. Refuses results in which every method was skipped."""
    runs = results.runs[results.runs["role"] == "final"]
    if (runs["status"] == "skipped").all():
        first = runs.iloc[0]
        raise InputError(f"{first['method']} cannot run on this problem: {first['reason']}. Choose another method.")
    return runs


@validated
def decompose(
    problem: Any,
    method: Any = "optax.lbfgs",
    *,
    held_out: Any = None,
    population: Callable[[Any], Any] | None = None,
    steps: Steps = 500,
    tolerance: NonNegative = 1e-8,
) -> Decomposition:
    """Runs each method on a training problem, and splits the total loss at every step into the three errors.

    The statistical error is the size of the generalization error, or the standard error of the held-out loss
    if that is larger, since a difference of two means can be near zero by chance.

    Args:
        method: Anything that `gb.run` takes, or several.
        held_out: For a family, `(X, y)` or a `Dataset` with the same features and labels. For your own problem,
            data in the form of `problem.data`, over whose rows the loss is a mean.
        population: The true loss, as a JAX function of the parameters. Include any penalty.
    """
    problem = as_problem(problem)
    monitors = {**problem.monitors, **_monitors(problem, held_out, population)}
    results = run(replace(problem, monitors=monitors), method, steps=steps, tolerance=tolerance)
    runs = final_runs(results)[_RUNS]
    # Names must tell apart the settings of a grid.
    runs = runs.assign(
        method=runs["method"].mask(runs["method"].duplicated(keep=False), runs["method"] + " " + runs["settings"])
    )
    best, minimum = _minimum(problem, results)
    table = results.steps_of(runs["run"]).merge(runs[["run", "method"]])
    table = table.reindex(columns=["run", "method", "step", "value", "total", "standard_error", "unpenalised"])
    table = table.assign(
        approximation=best,
        optimization=table["value"] - best,
        generalization=table["total"] - table["value"],
        statistical=np.fmax((table["total"] - table["value"]).abs(), table["standard_error"]),
        penalty=table["total"] - table["unpenalised"],
    )[_STEPS]
    columns = ["run", "enough", "best_step", *_STEPS[3:]]
    outcomes = pd.DataFrame([_outcome(rows) for _, rows in table.groupby("run")], columns=columns)
    runs = runs.merge(outcomes, how="left").astype({"enough": "Int64", "best_step": "Int64"})
    runs.loc[runs["status"].isin(["diverged", "error"]), "enough"] = pd.NA
    return Decomposition(table, runs, minimum, results)
