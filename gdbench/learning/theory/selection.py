"""Choosing a hypothesis by empirical risk, and a class by structural risk."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from gdbench._support.validation import Count, Seed, validated
from gdbench.data import load_dataset
from gdbench.errors import InputError
from gdbench.learning.theory.bounds import Array, Delta, Size, SizeOrInfinite, finite_class_gap, srm_penalty


class Minimiser(NamedTuple):
    """With probability 1 − δ its risk is within `gap` of `empirical_risk`, and within 2·gap of the best."""

    hypothesis: int
    empirical_risk: float
    gap: float


@dataclass(frozen=True, eq=False)
class Selection:
    """`table` has a row per class. `chosen` labels the row of least bound, and is None if all are vacuous."""

    table: pd.DataFrame
    chosen: int | None
    cross_validated: int | None = None


def _require_bounded(name: str, losses: np.ndarray) -> None:
    if losses.min() < 0 or losses.max() > 1:
        raise InputError(
            f"The bound needs a loss in [0, 1], and {name} run from {losses.min():g} to {losses.max():g}. "
            "It says nothing about an unbounded loss, such as the squared error."
        )


@validated
def erm(losses: Array, *, delta: Delta = 0.05) -> Minimiser:
    """Empirical risk minimisation over a finite class. `losses[h, i]` is hypothesis h's loss on example i."""
    if losses.ndim != 2:
        raise InputError(f"losses must be hypotheses x examples, and its shape is {losses.shape}.")
    _require_bounded("losses", losses)
    risks = losses.mean(axis=1)
    gap = finite_class_gap(hypotheses=len(risks), m=losses.shape[1], delta=delta)
    return Minimiser(int(risks.argmin()), float(risks.min()), gap)


@validated
def srm(*, risks: Array, dimensions: list[SizeOrInfinite], m: Size, delta: Delta = 0.05) -> Selection:
    """Structural risk minimisation, from each nested class's least empirical 0-1 risk and its VC dimension."""
    if risks.shape != (len(dimensions),) or any(a > b for a, b in pairwise(dimensions)):
        raise InputError("Give one risk and one VC dimension for each class, from the smallest class up.")
    _require_bounded("risks", risks)
    penalties = [srm_penalty(rank=t, dimension=d, m=m, delta=delta) for t, d in enumerate(dimensions, 1)]
    bounds = risks + penalties
    table = pd.DataFrame({"dimension": dimensions, "training": risks, "penalty": penalties, "bound": bounds})
    return Selection(table, int(bounds.argmin()) if np.isfinite(bounds.min()) else None)


class Polynomial(NamedTuple):
    """The classifier sign·sign(Π(x − root))."""

    sign: int
    roots: np.ndarray

    def error(self, x: np.ndarray, y: np.ndarray) -> float:
        flips = len(self.roots) - np.searchsorted(self.roots, x)
        return float(np.mean(np.where(flips % 2, -self.sign, self.sign) != y))


def fit_polynomials(x: np.ndarray, y: np.ndarray, degree: int) -> list[Polynomial]:
    """For each degree from 0, a polynomial whose sign makes the fewest errors on labels ±1.

    Degree k allows k changes of sign, so dynamic programming finds the true minimum. A surrogate loss would not.
    """
    values, place = np.unique(x, return_inverse=True)
    cuts = np.r_[-np.inf, (values[:-1] + values[1:]) / 2, np.inf]
    wrong = {s: np.r_[0, np.cumsum(np.bincount(place, y != s))] for s in (-1, 1)}
    # least[k][s][i]: the fewest errors on the first i values, with k changes that end in sign s.
    least = [wrong]
    for _ in range(degree):
        least.append({s: wrong[s] + np.minimum.accumulate(least[-1][-s] - wrong[s]) for s in wrong})
    fits = []
    for k in range(degree + 1):
        last = sign = 1 if least[k][1][-1] <= least[k][-1][-1] else -1
        end, roots = len(values), []
        for earlier in reversed(least[:k]):
            end = int((earlier[-sign] - wrong[sign])[: end + 1].argmin())
            roots.append(cuts[end])
            sign = -sign
        fits.append(Polynomial(last, np.array(roots[::-1])))
    return fits


@validated
def select_degree(
    data: Any,
    *,
    held_out: Any = None,
    degree: Annotated[Count, Field(le=200)] = 12,
    delta: Delta = 0.05,
    folds: Annotated[Count, Field(ge=2)] = 5,
    seed: Seed = 0,
) -> Selection:
    """`srm` over the signs of polynomials in one feature, beside cross-validation and the held-out error.

    `data` and `held_out` are `(x, labels)`, or anything else that `load_dataset` reads. Row k is degree k.
    """
    parts = [load_dataset(part) for part in (data, held_out) if part is not None]
    if any(part.X.shape[1] != 1 or not isinstance(part.X, np.ndarray) for part in parts):
        raise InputError("select_degree fits polynomials in one feature. Give (x, labels), with x a vector.")
    if set(parts[-1].y) != set(parts[0].y):
        raise InputError("held_out must have the same two labels as data.")
    x, y = parts[0].X[:, 0], parts[0].signs()
    if folds > len(x):
        raise InputError(f"folds = {folds} is more than the {len(x)} rows.")
    fits = fit_polynomials(x, y, degree)
    risks = [fit.error(x, y) for fit in fits]
    selection = srm(risks=risks, dimensions=list(range(1, degree + 2)), m=len(x), delta=delta)
    fold, errors = np.random.default_rng(seed).permutation(len(x)) % folds, np.zeros(degree + 1)
    for out in (fold == k for k in range(folds)):
        trained = fit_polynomials(x[~out], y[~out], degree)
        errors += np.round([fit.error(x[out], y[out]) * out.sum() for fit in trained])
    table = selection.table.rename_axis("degree").assign(cross_validation=errors / len(x))
    if held_out is not None:
        table["test"] = [fit.error(parts[1].X[:, 0], parts[1].signs()) for fit in fits]
    return Selection(table, selection.chosen, int(errors.argmin()))
