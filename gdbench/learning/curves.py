"""Learning curves: the best training loss, and the held-out loss there, as the training sample grows."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import jax
import numpy as np
import pandas as pd
from pydantic import Field

from gdbench._core.problem import Problem
from gdbench._runner.api import Steps, run
from gdbench._support.validation import Count, Seed, validated
from gdbench._tracing.precision import working
from gdbench.data import Dataset, load_dataset
from gdbench.errors import InputError
from gdbench.families import FAMILIES
from gdbench.learning.decomposition import final_runs
from gdbench.learning.samples import Share, choose_family, family_loss_on, require_family, shuffled_rows, take

_SIZES = 6
_FEWEST_ROWS = 10


@dataclass(frozen=True, eq=False)
class Model:
    """A family with its settings, and how the data is split and prepared for it."""

    dataset: Dataset
    family: str
    settings: dict[str, Any]
    held_out: float
    standardize: bool
    intercept: bool
    seed: int

    def __post_init__(self) -> None:
        if require_family(self.family) == "signs":
            self.dataset.signs()  # Refuses a target that is not binary, before a split blames one rare label.
        if len(self.dataset.y) < _FEWEST_ROWS:
            raise InputError(
                f"{self.dataset.name} has {len(self.dataset.y)} rows, and holding some out needs {_FEWEST_ROWS}."
            )

    @property
    def classifies(self) -> bool:
        if self.family == "network":
            guess = "regression" if choose_family(self.dataset)[0] == "ridge" else "classification"
            return bool(self.settings.get("task", guess) == "classification")
        return require_family(self.family) != "numbers"

    def rows(self, repeat: int = 0) -> tuple[np.ndarray, np.ndarray]:
        return shuffled_rows(self.dataset, self.held_out, self.classifies, [self.seed, repeat])

    def problem(self, repeat: int = 0, size: int | None = None) -> tuple[Problem, Dataset]:
        """The problem on the first `size` training rows of one split, and the held-out part."""
        rows, others = self.rows(repeat)
        train, held = take(self.dataset, rows[:size], others, self.standardize, self.intercept)
        task = {"task": "regression"} if self.family == "network" and not self.classifies else {}
        return FAMILIES[self.family](train, **task | self.settings), held


def curves_of(model: Model, method: Any, steps: int, repeats: int) -> tuple[pd.DataFrame, list[str]]:
    """The table of `learning_curves`, and the first failure in any runs that it needed."""
    most = len(model.rows()[0])
    fewest = max(most // 32, _FEWEST_ROWS, 2 * model.dataset.classes()[1] if model.classifies else 0)
    rows, compiled = [], None
    failures: list[str] = []
    for size in np.unique(np.geomspace(min(fewest, most), most, _SIZES).round().astype(int)):
        built = [model.problem(repeat, size) for repeat in range(repeats)]
        unsolved = [replace(p, name=f"{size} rows, split {i}") for i, (p, _) in enumerate(built) if p.x_star is None]
        if unsolved:
            results = run(unsolved, method, steps=steps)
            failures = failures or results.failures()[:1]  # The same fault would repeat at every size.
            runs = final_runs(results)
            runs = runs[runs["status"].isin(["converged", "budget"])].sort_values("value")
        for repeat, (problem, held) in enumerate(built):
            x, best = problem.x_star, problem.f_star or 0.0
            if x is None:
                if (found := runs[runs["problem"] == f"{size} rows, split {repeat}"]).empty:
                    continue
                x, best = problem.layout.unflatten(results.solution(found["run"].iloc[0])), found["value"].iloc[0]
            loss, data = family_loss_on(problem, held)
            compiled = compiled or jax.jit(loss)
            with working():
                total = float(compiled(x, data))
            rows.append((size, repeat, total, best, total - best, problem.x_star is not None))
    columns = ["rows", "repeat", "total", "approximation", "generalization", "certified"]
    return pd.DataFrame(rows, columns=columns), failures


Repeats = Annotated[Count, Field(le=1000)]


@validated
def learning_curves(
    data: Any,
    *,
    family: str | None = None,
    settings: dict[str, Any] | None = None,
    repeats: Repeats = 5,
    held_out: Share = 0.3,
    standardize: bool = False,
    intercept: bool = False,
    method: Any = "optax.lbfgs",
    steps: Steps = 500,
    seed: Seed = 0,
) -> pd.DataFrame:
    """A row per sample size and random split, at the training minimiser, where there is no optimization error.

    `settings` are the family's own, such as `{"l2": 0.1}`. Where it has no certified minimiser, the last iterate
    of `method` stands in, and `certified` is False.
    """
    dataset = load_dataset(data)
    family = family or choose_family(dataset)[0]
    model = Model(dataset, family, settings or {}, held_out, standardize, intercept, seed)
    table, failures = curves_of(model, method, steps, repeats)
    if table.empty:
        raise InputError(f"No run gave a minimiser: {failures[0] if failures else 'every one diverged'}.")
    return table
