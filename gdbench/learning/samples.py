"""From a data set to training and held-out parts, and to a family's loss on the held-out one."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from gdbench._core.problem import Problem
from gdbench._support.machine import require_memory
from gdbench._support.validation import Real, Seed, validated
from gdbench.data import Dataset, load_dataset
from gdbench.data.cells import shown
from gdbench.errors import InputError, unknown
from gdbench.families import FAMILIES
from gdbench.families import losses as terms
from gdbench.families.data_options import one_hot, read
from gdbench.families.operators import as_operator

Share = Annotated[Real, Field(gt=0, lt=1)]
Target = Literal["signs", "classes", "numbers"]

# How each family whose loss is a mean over rows reads its target. A network's depends on its task.
TARGETS: dict[str, Target] = {
    **dict.fromkeys(("logistic", "squared_hinge", "sigmoid_least_squares", "nonconvex_logistic"), "signs"),
    **dict.fromkeys(("softmax", "network"), "classes"),
    **dict.fromkeys(("ridge", "huber", "cauchy", "welsch", "geman_mcclure"), "numbers"),
}

_FEW_CLASSES = 20


def choose_family(dataset: Dataset) -> tuple[str, str]:
    """The family that suits the labels, and why."""
    labels, counts = np.unique(dataset.y, return_counts=True)
    if len(labels) <= 2:
        return "logistic", "the target has two labels"
    if labels.dtype.kind not in "biuf":
        return "softmax", f"the target has {len(labels)} text labels"
    if len(labels) <= _FEW_CLASSES and (labels % 1 == 0).all() and np.median(counts) >= 3:
        return "softmax", f"the target has only {len(labels)} values, all whole numbers"
    return "ridge", f"the target is a number with {len(labels):,} different values"


def require_family(family: str | None) -> Target:
    if family in TARGETS:
        return TARGETS[family]
    if family in FAMILIES:
        raise InputError(f"{family} is not a mean loss over rows of data. Choose from: {', '.join(TARGETS)}.")
    raise unknown("family", family, TARGETS)


def defaults(family: str) -> dict[str, Any]:
    """The family's own settings that are numbers."""
    parameters = inspect.signature(FAMILIES[family]).parameters
    return {name: each.default for name, each in parameters.items() if isinstance(each.default, int | float)}


def shuffled_rows(dataset: Dataset, share: float, stratify: bool, seed: Any) -> tuple[np.ndarray, np.ndarray]:
    """Training and held-out rows. When stratified, both have every class, and so has any prefix that can."""
    generator = np.random.default_rng(seed)
    groups = dataset.classes()[0] if stratify else np.zeros(len(dataset.y), int)
    train, keys, held = [], [], []
    for group in range(groups.max() + 1):
        rows = generator.permutation(np.flatnonzero(groups == group))
        if len(rows) < 2:
            what = f"row with the label {shown(dataset.y[rows[0]])}" if stratify else "row"
            raise InputError(
                f"{dataset.name} has only one {what}, which cannot be both trained on and held out. "
                "Add rows, remove that one, or choose another target or family."
            )
        count = min(max(round(share * len(rows)), 1), len(rows) - 1)
        held.append(rows[:count])
        train.append(rows[count:])
        keys.append(np.arange(len(rows) - count) / (len(rows) - count))
    return np.concatenate(train)[np.argsort(np.concatenate(keys), kind="stable")], np.concatenate(held)


def take(
    dataset: Dataset, train: np.ndarray, held: np.ndarray, standardize: bool, intercept: bool
) -> tuple[Dataset, Dataset]:
    """The two parts, with the training part's mean and deviation used for both."""
    X = dataset.X
    if standardize:
        if not isinstance(X, np.ndarray):
            remedy = "Centring makes sparse data dense, so leave standardize off."
            require_memory(32 * X.shape[0] * X.shape[1], f"Standardizing {dataset.name}", remedy)
            X = X.toarray()
        X = X - X[train[0]]  # A constant column is then exactly zero, where its mean would leave rounding.
        deviation = X[train].std(axis=0)
        X = (X - X[train].mean(axis=0)) / np.where(deviation > 0, deviation, 1.0)
    first, second = (
        load_dataset(Dataset(X[rows], dataset.y[rows], dataset.name), intercept=intercept) for rows in (train, held)
    )
    return first, second


@validated
def split(
    data: Any,
    *,
    held_out: Share = 0.3,
    stratify: bool | None = None,
    standardize: bool = False,
    intercept: bool = False,
    seed: Seed = 0,
) -> tuple[Dataset, Dataset]:
    """A random training part and a held-out part, standardised with the statistics of the training part alone.

    By default the split is stratified if the target looks like class labels.
    """
    dataset = load_dataset(data)
    stratify = choose_family(dataset)[0] != "ridge" if stratify is None else stratify
    return take(dataset, *shuffled_rows(dataset, held_out, stratify, [seed, 0]), standardize, intercept)


def family_loss_on(problem: Problem, held_out: Any) -> tuple[Callable[..., Any], terms.Examples]:
    """The loss of a family's problem, and its data on other rows. Building the family again would solve it too."""
    target = require_family(problem.family)
    if problem.parameters.get("standardize"):
        raise InputError(
            "The problem standardised its own data, with statistics that the held-out rows cannot share. "
            "Build it on the training part that gdbench.learning.split(data, standardize=True) gives."
        )
    if not isinstance(held_out, tuple | Dataset):
        raise InputError(f"held_out must be (X, y) or a Dataset, not {type(held_out).__name__}.")
    X, dataset = read(held_out, {"intercept": problem.parameters.get("intercept", False)})
    loss, data = problem.loss, problem.data
    if problem.family == "ridge":  # Its own loss may be a quadratic form, from which the rows are gone.
        l2 = problem.parameters.get("l2", defaults("ridge")["l2"])
        loss, data = terms.SQUARE.loss, terms.Examples(np.empty((0, problem.dim)), np.empty(0), l2)
    if problem.parameters.get("task") == "regression":
        y = dataset.numeric_target()[:, None]
    else:
        y = {"signs": Dataset.signs, "classes": one_hot, "numbers": Dataset.numeric_target}[target](dataset)
    for what, held, trained in (("features", X, data.X), ("classes", y, data.y)):
        if held.shape[1:] != trained.shape[1:]:
            raise InputError(f"held_out has {held.shape[1]} {what}, and the problem has {trained.shape[1]}.")
    return loss, data._replace(X=as_operator(X), y=y)
