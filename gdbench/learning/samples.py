"""Splits a data set into training and held-out parts, and gives a family's loss on the held-out part."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from gdbench._core.problem import Problem
from gdbench._support.validation import Real, Seed, validated
from gdbench.data import Dataset, load_dataset, load_split
from gdbench.data.arrays import NUMBER_KINDS, Loaded
from gdbench.errors import InputError, unknown
from gdbench.families import FAMILIES, losses
from gdbench.families.data_options import as_examples
from gdbench.families.operators import as_operator
from gdbench.families.targets import Target

Share = Annotated[Real, Field(gt=0, lt=1)]

# How each family whose loss is a mean over rows reads its target. A network's depends on its task.
TARGETS: dict[str, Target] = {
    "logistic": "signs",
    "squared_hinge": "signs",
    "sigmoid_least_squares": "signs",
    "nonconvex_logistic": "signs",
    "softmax": "classes",
    "network": "classes",
    "ridge": "numbers",
    "huber": "numbers",
    "cauchy": "numbers",
    "welsch": "numbers",
    "geman_mcclure": "numbers",
}

_FEW_CLASSES = 20
NO_PENALTY = "The three errors are those of a loss with no l1, bounds or other penalty. Use gb.run with held_out."


class FamilyChoice(NamedTuple):
    family: str
    reason: str


def unprepared(loaded: Loaded) -> Dataset:
    """The data before it is encoded and filled, for what needs only its target and its name."""
    return Dataset(loaded.X, loaded.y, loaded.origin.short_name, labels=loaded.labels)


def choose_family(dataset: Dataset) -> FamilyChoice:
    """The family that suits the labels, and why."""
    labels, counts = np.unique(dataset.y, return_counts=True)
    if len(labels) <= 2:
        return FamilyChoice("logistic", "the target has two labels")
    if labels.dtype.kind not in NUMBER_KINDS:
        return FamilyChoice("softmax", f"the target has {len(labels)} text labels")
    whole = (labels % 1 == 0).all()
    repeated = np.median(counts) >= 3
    if len(labels) <= _FEW_CLASSES and whole and repeated:
        return FamilyChoice("softmax", f"the target has only {len(labels)} values, all whole numbers")
    return FamilyChoice("ridge", f"the target is a number with {len(labels):,} different values")


def has_class_labels(dataset: Dataset) -> bool:
    """Whether the target looks like classes, and not like a quantity."""
    return choose_family(dataset).family != "ridge"


def require_family(family: str | None) -> Target:
    """How the family reads its target. Refuses a family whose loss is not a mean over rows."""
    if family in TARGETS:
        return TARGETS[family]
    if family == "lasso":
        raise InputError(NO_PENALTY)
    if family in FAMILIES:
        raise InputError(f"{family} is not a mean loss over rows of data. Choose from: {', '.join(TARGETS)}.")
    raise unknown("family", family, TARGETS)


def defaults(family: str) -> dict[str, float]:
    """The defaults of the family's numeric settings."""
    parameters = inspect.signature(FAMILIES[family]).parameters.values()
    return {each.name: each.default for each in parameters if isinstance(each.default, int | float)}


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
    """Splits data at random into a training part and a held-out part.

    Args:
        data: Anything that `load_dataset` reads.
        held_out: The share of the rows that is held out.
        stratify: Whether each class is split in proportion. By default it is, if the target looks like class labels.
        standardize: Scales both parts with the mean and deviation of the training part alone.
        intercept: Appends a column of ones.
        seed: Picks the split.

    Example:
        >>> import gdbench as gb
        >>> train, test = gb.learning.split({"rows": 20, "features": 3, "task": "regression"}, held_out=0.25)
        >>> train.X.shape, test.X.shape
        ((15, 3), (5, 3))
    """
    dataset = load_dataset(data)
    if stratify is None:
        stratify = has_class_labels(dataset)
    return load_split(dataset, held_out, stratify=stratify, seed=seed, standardize=standardize, intercept=intercept)


def family_loss_on(problem: Problem, held_out: Any) -> tuple[Callable[..., Any], losses.Examples]:
    """The loss of a family's problem, and the held-out rows in the form that this loss takes.

    Building the family again on those rows would give both, but would also solve for their minimiser.
    """
    target = require_family(problem.family)
    if problem.parameters.get("standardize"):
        raise InputError(
            "The problem standardised its own data, with statistics that the held-out rows cannot share. "
            "Give held_out to the family, or build it on the training part of gdbench.learning.split."
        )
    if not isinstance(held_out, tuple | Dataset):
        raise InputError(f"held_out must be (X, y) or a Dataset, not {type(held_out).__name__}.")
    dataset = load_dataset(held_out, intercept=problem.parameters.get("intercept", False))
    loss, data = problem.loss, problem.data
    if problem.family == "ridge":  # Its own loss may be a precomputed quadratic form, which has no rows to replace.
        l2 = problem.parameters.get("l2", defaults("ridge")["l2"])
        loss = losses.SQUARE.loss
        data = losses.Examples(np.empty((0, problem.dim)), np.empty(0), l2)
    if problem.parameters.get("task") == "regression":
        target = "column"
    examples = as_examples(dataset, target, data.weight, data.width)
    _require_same_width("features", examples.X.shape, data.X.shape)
    _require_same_width("classes", examples.y.shape, data.y.shape)
    return loss, examples._replace(X=as_operator(examples.X))


def _require_same_width(what: str, held: tuple[int, ...], trained: tuple[int, ...]) -> None:
    if held[1:] != trained[1:]:
        raise InputError(f"held_out has {held[1]} {what}, and the problem has {trained[1]}.")
