"""Splits the loss at every step of a run into three errors.

    L(x)  =  min L̂  +  (L̂(x) − min L̂)  +  (L(x) − L̂(x))
    total    approximation  optimization    generalization

L̂ is the training loss, and L the loss on held-out data or a known population. A penalty is part of both, so it
cancels in the third term.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from gdbench._core.objective import takes_key
from gdbench._core.outcomes import Role, Status
from gdbench._core.problem import Problem
from gdbench._core.sampling import take_rows
from gdbench._runner.api import Steps, run
from gdbench._runner.resolve import as_problem
from gdbench._support.validation import NonNegative, validated
from gdbench.errors import InputError, for_console, one_line
from gdbench.families import FAMILIES
from gdbench.families.losses import Examples
from gdbench.learning.samples import NO_PENALTY, family_loss_on
from gdbench.results import Results

Minimum = Literal["certified", "declared", "lowest seen"]

ERRORS = ["approximation", "optimization", "generalization"]

_RUN_COLUMNS = ["run", "method", "settings", "status", "reason", "steps"]
_LOSS_COLUMNS = ["total", *ERRORS, "statistical", "penalty"]

_NOTES: dict[Minimum, str] = {
    "certified": "The best training loss is certified by a separate solve.",
    "declared": "The best training loss is as declared, and is not certified.",
    "lowest seen": "The best training loss is not certified, so the lowest that any run reached stands in "
    "for it. The true approximation error may be lower, and the optimization error higher.",
}


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition:
    """The three errors of each run, as `decompose` returns them. See there for an example.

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
        """Whether a separate solve certifies the best training loss."""
        return self.minimum == "certified"

    @property
    def note(self) -> str:
        """A sentence on how the best training loss is known."""
        return _NOTES[self.minimum]

    def __repr__(self) -> str:
        table = self.runs[["method", "status", "steps", "enough", "total", *ERRORS]].astype({"enough": float})
        text = table.to_string(index=False, na_rep="-", float_format="{:.4g}".format)
        failed = self.runs[self.runs["status"].isin([Status.SKIPPED, Status.ERROR, Status.DIVERGED])]
        reasons = [f"{row.method}: {row.status}: {row.reason}" for row in failed.itertuples()]
        return for_console("\n".join([text, *reasons, self.note]))


def _standard_error(loss: Callable[..., Any], data: Any, x: Any, rows: int) -> Float[jax.Array, ""]:
    """The standard error at `x` of a loss that is a mean over the rows of `data`."""

    def on_device(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return jnp.asarray(leaf)
        return leaf

    arrays = jax.tree.map(on_device, data)

    def loss_on_row(row: Int[jax.Array, ""]) -> Float[jax.Array, ""]:
        return loss(x, take_rows(arrays, row[None]))

    row_losses = jax.lax.map(loss_on_row, jnp.arange(rows), batch_size=4096)
    return jnp.std(row_losses, ddof=1) / math.sqrt(rows)


def _held_out_loss(problem: Problem, held_out: Any) -> tuple[Callable[..., Any], Any]:
    """`loss(x, data)` with no randomness and with any penalty, and the held-out data: by default the problem's own."""
    if held_out is not None and problem.family in FAMILIES:
        return family_loss_on(problem, held_out)
    if held_out is None:
        held_out = problem.held_out
        if isinstance(held_out, Examples):
            held_out = held_out._replace(weight=problem.data.weight)
    if takes_key(problem.loss, has_data=True):
        return partial(problem.loss, key=None), held_out
    return problem.loss, held_out


def _monitors(
    problem: Problem, held_out: Any, population: Callable[[Any], Any] | None
) -> dict[str, Callable[..., Any]]:
    """What each step records: the `total` loss, and where known its `standard_error` and `unpenalised` part."""
    has_both = held_out is not None and population is not None
    has_none = held_out is None and population is None and problem.held_out is None
    if has_both or has_none:
        raise InputError("Give either held_out, which is data, or population, which is a loss.")
    if population is not None:
        return {"total": lambda x, *_: population(x)}
    if problem.data is None:
        raise InputError("held_out needs a problem that has data. Use loss(x, data), or give population.")
    loss, data = _held_out_loss(problem, held_out)
    try:
        held = Problem(loss, problem.x0, data=data)
        held.objective()  # Raises if the loss cannot take this data.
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
    """The best training loss, and how it is known."""
    if problem.f_star is not None:
        source = getattr(problem.f_star, "source", None)
        if source == "exact":
            return float(problem.f_star), "certified"
        if source == "declared":
            return float(problem.f_star), "declared"
    if problem.x_star is not None:
        objective = problem.objective()
        x_star = problem.layout.flatten(problem.x_star, np)
        return objective(x_star)[0], "declared"
    values = results.steps["value"]
    return values[np.isfinite(values)].min(), "lowest seen"


def _errors_by_step(results: Results, runs: pd.DataFrame, best: float) -> pd.DataFrame:
    """`Decomposition.steps`, given the best training loss."""
    table = results.steps_of(runs["run"]).merge(runs[["run", "method"]])
    # A monitor that was not recorded becomes a column of NaN.
    table = table.reindex(columns=["run", "method", "step", "value", "total", "standard_error", "unpenalised"])
    generalization = table["total"] - table["value"]
    table = table.assign(
        approximation=best,
        optimization=table["value"] - best,
        generalization=generalization,
        statistical=np.fmax(generalization.abs(), table["standard_error"]),
        penalty=table["total"] - table["unpenalised"],
    )
    return table[["run", "method", "step", *_LOSS_COLUMNS]]


def _outcome(steps: pd.DataFrame) -> dict[str, Any]:
    """The last row of one run's steps, with its `enough` and `best_step`."""
    below = (steps["optimization"] < steps["statistical"]).to_numpy()
    stays_below = np.logical_and.accumulate(below[::-1])[::-1]
    enough = steps["step"][stays_below].min()
    unpenalised = steps["total"] - steps["penalty"].fillna(0)
    best_step = steps["step"].iloc[np.argmin(unpenalised.fillna(np.inf))]
    return steps.iloc[-1].to_dict() | {"enough": enough, "best_step": best_step}


def _with_outcomes(runs: pd.DataFrame, steps: pd.DataFrame) -> pd.DataFrame:
    """`Decomposition.runs`."""
    rows = [_outcome(steps_of_run) for _, steps_of_run in steps.groupby("run")]
    outcomes = pd.DataFrame(rows, columns=["run", "enough", "best_step", *_LOSS_COLUMNS])
    runs = runs.merge(outcomes, how="left").astype({"enough": "Int64", "best_step": "Int64"})
    runs.loc[runs["status"].isin([Status.DIVERGED, Status.ERROR]), "enough"] = pd.NA
    return runs


def _with_distinct_names(runs: pd.DataFrame) -> pd.DataFrame:
    """Adds its settings to the name of a method that ran more than once, as it does on a grid."""
    repeated = runs["method"].duplicated(keep=False)
    with_settings = runs["method"] + " " + runs["settings"]
    return runs.assign(method=runs["method"].mask(repeated, with_settings))


def final_runs(results: Results) -> pd.DataFrame:
    """The runs that are not tuning trials. Refuses results in which every method was skipped."""
    runs = results.runs[results.runs["role"] == Role.FINAL]
    if (runs["status"] == Status.SKIPPED).all():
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

    With L̂ the training loss and L the total loss, L(x) = min L̂ + (L̂(x) − min L̂) + (L(x) − L̂(x)). The terms are
    the approximation, optimization and generalization error.

    The statistical error is the size of the generalization error, or the standard error of the held-out loss
    if that is larger, since a difference of two means can be near zero by chance.

    Args:
        problem: The training problem.
        method: Anything that `gb.run` takes, or several.
        held_out: For a family, `(X, y)` or a `Dataset` with the same features and labels. For your own problem,
            data in the form of `problem.data`, over whose rows the loss is a mean. By default, all the
            rows of the problem's own `held_out`.
        population: The true loss, as a JAX function of the parameters. Include any penalty.
        steps: The most steps that a run takes.
        tolerance: As for `gb.run`.

    Example:
        >>> import gdbench as gb
        >>> train, test = gb.learning.split({"rows": 20, "features": 2, "task": "regression"})
        >>> found = gb.learning.decompose(gb.families.ridge(train), "gd", held_out=test, steps=5)
        >>> errors = found.steps[["approximation", "optimization", "generalization"]]
        >>> bool((errors.sum(axis=1) - found.steps["total"]).abs().max() < 1e-12)
        True
    """
    problem = as_problem(problem)
    if problem.penalty is not None:
        raise InputError(NO_PENALTY)
    monitors = {**problem.monitors, **_monitors(problem, held_out, population)}
    # The total is taken on all the held-out rows, so the run gets none of them to tune on.
    monitored = replace(problem, monitors=monitors, held_out=None, accuracy=None)
    results = run(monitored, method, steps=steps, tolerance=tolerance)
    runs = _with_distinct_names(final_runs(results)[_RUN_COLUMNS])
    best, minimum = _minimum(problem, results)
    errors = _errors_by_step(results, runs, best)
    return Decomposition(errors, _with_outcomes(runs, errors), minimum, results)
