"""Learning curves: the best training loss, and the held-out loss there, as the training sample grows."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Int
from pydantic import Field

from gdbench._core.outcomes import SOUND
from gdbench._core.problem import Problem
from gdbench._runner.api import Steps, run
from gdbench._support.validation import Count, Seed, validated
from gdbench._tracing.precision import working
from gdbench.data import Dataset
from gdbench.data.arrays import Loaded
from gdbench.data.features import as_dataset
from gdbench.data.sources import read_rows
from gdbench.data.splitting import SplitRows, shuffled_rows, take
from gdbench.errors import InputError
from gdbench.families import FAMILIES
from gdbench.families.targets import is_labels
from gdbench.learning.decomposition import final_runs
from gdbench.learning.samples import Share, choose_family, family_loss_on, has_class_labels, require_family, unprepared
from gdbench.results import Results

_SIZES = 6
_FEWEST_ROWS = 10


@dataclass(frozen=True, eq=False)
class Model:
    """A family with its settings, and how the data is split and prepared for it."""

    loaded: Loaded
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
    def dataset(self) -> Dataset:
        """The data as it was read, with its gaps and text columns."""
        return unprepared(self.loaded)

    @property
    def classifies(self) -> bool:
        if self.family != "network":
            return is_labels(require_family(self.family))
        if "task" in self.settings:
            return bool(self.settings["task"] == "classification")
        return has_class_labels(self.dataset)

    def rows(self, repeat: int = 0) -> SplitRows:
        """The training and held-out rows of one random split."""
        return shuffled_rows(self.dataset, self.held_out, self.classifies, [self.seed, repeat])

    def problem(self, repeat: int = 0, size: int | None = None) -> tuple[Problem, Dataset]:
        """The problem on the first `size` training rows of one split, and the held-out part."""
        rows = self.rows(repeat)
        # Levels and means come from the whole training part, as a small sample may have no value in some column.
        dataset = as_dataset(self.loaded, rows.train)
        rows = rows._replace(train=rows.train[:size])
        train, held = take(dataset, rows, self.standardize, self.intercept)
        settings = self.settings
        if self.family == "network" and not self.classifies:
            settings = {"task": "regression"} | settings
        return FAMILIES[self.family](train, **settings), held


class _Point(NamedTuple):
    """A row of the table of `learning_curves`."""

    rows: int
    repeat: int
    total: float
    approximation: float
    generalization: float
    certified: bool


class _Minimum(NamedTuple):
    x: Any
    value: float


def _sample_sizes(model: Model) -> Int[np.ndarray, " sizes"]:
    """Sizes that rise geometrically to the whole training part."""
    most = len(model.rows().train)
    fewest = max(most // 32, _FEWEST_ROWS)
    if model.classifies:
        _, classes = model.dataset.classes()
        fewest = max(fewest, 2 * classes)
    sizes = np.geomspace(min(fewest, most), most, _SIZES)
    return np.unique(sizes.round().astype(int))


def _lowest_reached(problem: Problem, results: Results) -> _Minimum | None:
    """The lowest last iterate of the runs on this problem. None if they all diverged or crashed."""
    runs = final_runs(results)
    runs = runs[runs["status"].isin(SOUND)].sort_values("value")
    runs = runs[runs["problem"] == problem.name]
    if runs.empty:
        return None
    x = problem.layout.unflatten(results.solution(runs["run"].iloc[0]))
    return _Minimum(x, runs["value"].iloc[0])


def _minima(problems: list[Problem], size: int, method: Any, steps: int) -> tuple[list[_Minimum | None], list[str]]:
    """Each problem's certified minimum, or else the lowest that `method` reaches; and the failures of those runs."""
    minima: list[_Minimum | None] = []
    unsolved = {}
    for repeat, problem in enumerate(problems):
        if problem.x_star is None:
            minima.append(None)
            unsolved[repeat] = replace(problem, name=f"{size} rows, split {repeat}")
        else:
            minima.append(_Minimum(problem.x_star, problem.f_star or 0.0))
    if not unsolved:
        return minima, []
    results = run(list(unsolved.values()), method, steps=steps)
    for repeat, problem in unsolved.items():
        minima[repeat] = _lowest_reached(problem, results)
    return minima, results.failures()


def curves_of(model: Model, method: Any, steps: int, repeats: int) -> tuple[pd.DataFrame, list[str]]:
    """The table of `learning_curves`, and the first failure in any runs that it needed."""
    points = []
    failures: list[str] = []
    compiled_loss = None  # The loss is the same function at every size and split, so it is compiled once.
    for size in _sample_sizes(model):
        splits = [model.problem(repeat, size) for repeat in range(repeats)]
        minima, failed = _minima([problem for problem, _ in splits], size, method, steps)
        failures += failed
        for repeat, minimum in enumerate(minima):
            if minimum is None:
                continue
            problem, held = splits[repeat]
            loss, data = family_loss_on(problem, held)
            if compiled_loss is None:
                compiled_loss = jax.jit(loss)
            with working():
                total = float(compiled_loss(minimum.x, data))
            certified = problem.x_star is not None
            points.append(_Point(size, repeat, total, minimum.value, total - minimum.value, certified))
    # The same fault would repeat at every size, so only the first is reported.
    return pd.DataFrame(points, columns=_Point._fields), failures[:1]


def mean_curves(curves: pd.DataFrame) -> pd.DataFrame:
    """A row per sample size, with the losses averaged over the splits."""
    by_size = curves.groupby("rows")
    return by_size[["total", "approximation", "generalization"]].mean().reset_index()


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
    """The training and held-out loss at the training minimiser, with a row per sample size and random split.

    There is no optimization error at a minimiser, so total = approximation + generalization. Where the family has
    no certified minimiser, the last iterate of `method` is used instead, and the column `certified` is False.

    Args:
        data: Anything that `load_dataset` reads.
        family: A family on data. By default the labels decide between logistic, softmax and ridge.
        settings: The family's own settings, such as `{"l2": 0.1}`.
        repeats: How many random splits there are at each of up to six sample sizes.
        held_out: The share of the rows that is held out.
        standardize: Scales the features with the mean and deviation of the training rows.
        intercept: Appends a column of ones.
        method: Anything that `gb.run` takes. It runs only where there is no certified minimiser.
        steps: The most steps that `method` takes.
        seed: Picks the splits.

    Example:
        >>> import gdbench as gb
        >>> data = {"rows": 20, "features": 2, "task": "regression"}
        >>> gb.learning.learning_curves(data, repeats=1)["rows"].tolist()
        [10, 11, 12, 13, 14]
    """
    loaded = read_rows(data, {})
    family = family or choose_family(unprepared(loaded)).family
    model = Model(loaded, family, settings or {}, held_out, standardize, intercept, seed)
    table, failures = curves_of(model, method, steps, repeats)
    if table.empty:
        cause = failures[0] if failures else "every one diverged"
        raise InputError(f"No run gave a minimiser: {cause}.")
    return table
