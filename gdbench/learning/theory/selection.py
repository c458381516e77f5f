"""Choosing a hypothesis by empirical risk, and a class by structural risk."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from pydantic import Field

from gdbench._support.validation import Count, Seed, validated
from gdbench.data import load_dataset
from gdbench.errors import InputError
from gdbench.learning.theory.bounds import Array, Delta, Size, SizeOrInfinite, finite_class_gap, srm_penalty


class Minimiser(NamedTuple):
    """The hypothesis of least empirical risk.

    With probability 1 − δ its risk is within `gap` of `empirical_risk`, and within 2·gap of the best in the class.
    """

    hypothesis: int
    empirical_risk: float
    gap: float


@dataclass(frozen=True, eq=False)
class Selection:
    """A choice among nested classes, with a row of `table` for each.

    `chosen` is the row of least bound, or None if all are vacuous. `cross_validated` is the row of least
    cross-validation error, where that was measured.
    """

    table: pd.DataFrame
    chosen: int | None
    cross_validated: int | None = None


def _require_bounded(name: str, losses: Float[np.ndarray, "*shape"]) -> None:
    if losses.min() < 0 or losses.max() > 1:
        raise InputError(
            f"The bound needs a loss in [0, 1], and {name} run from {losses.min():g} to {losses.max():g}. "
            "It says nothing about an unbounded loss, such as the squared error."
        )


@validated
def erm(losses: Array, *, delta: Delta = 0.05) -> Minimiser:
    """Empirical risk minimisation over a finite class.

    Args:
        losses: `losses[h, i]` is hypothesis h's loss on example i, in [0, 1].
        delta: δ, the probability with which the bound may fail.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.erm([[1, 1, 0, 0], [0, 1, 0, 0]])
        Minimiser(hypothesis=1, empirical_risk=0.25, gap=0.74...)
    """
    if losses.ndim != 2:
        raise InputError(f"losses must be hypotheses x examples, and its shape is {losses.shape}.")
    _require_bounded("losses", losses)
    risks = losses.mean(axis=1)
    gap = finite_class_gap(hypotheses=len(risks), m=losses.shape[1], delta=delta)
    return Minimiser(int(risks.argmin()), float(risks.min()), gap)


@validated
def srm(*, risks: Array, dimensions: list[SizeOrInfinite], m: Size, delta: Delta = 0.05) -> Selection:
    """Structural risk minimisation: chooses the nested class of least empirical risk + `srm_penalty`.

    Args:
        risks: The least empirical 0-1 risk in each class, from the smallest class up.
        dimensions: The VC dimension of each class.
        m: The number of examples.
        delta: δ, the probability with which the bound may fail.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.srm(risks=[0.4, 0.1, 0.09], dimensions=[1, 3, 30], m=1000).chosen
        1
    """
    if risks.shape != (len(dimensions),) or any(a > b for a, b in pairwise(dimensions)):
        raise InputError("Give one risk and one VC dimension for each class, from the smallest class up.")
    _require_bounded("risks", risks)
    penalties = [srm_penalty(rank=rank, dimension=d, m=m, delta=delta) for rank, d in enumerate(dimensions, 1)]
    bounds = risks + penalties
    table = pd.DataFrame({"dimension": dimensions, "training": risks, "penalty": penalties, "bound": bounds})
    if not np.isfinite(bounds.min()):
        return Selection(table, chosen=None)
    return Selection(table, chosen=int(bounds.argmin()))


class Polynomial(NamedTuple):
    """The classifier sign·sign(Π(x − root))."""

    sign: int
    roots: Float[np.ndarray, " degree"]

    def error(self, x: Float[np.ndarray, " rows"], y: Float[np.ndarray, " rows"]) -> float:
        """The share of the labels ±1 that it gets wrong."""
        roots_above = len(self.roots) - np.searchsorted(self.roots, x)
        predicted = np.where(roots_above % 2, -self.sign, self.sign)
        return float(np.mean(predicted != y))


def fit_polynomials(x: Float[np.ndarray, " rows"], y: Float[np.ndarray, " rows"], degree: int) -> list[Polynomial]:
    """For each degree from 0, a polynomial whose sign makes the fewest errors on labels ±1.

    Degree k allows k changes of sign, so dynamic programming finds the true minimum. A surrogate loss would not.
    """
    values, place = np.unique(x, return_inverse=True)
    midpoints = (values[:-1] + values[1:]) / 2
    cuts = np.r_[-np.inf, midpoints, np.inf]
    # wrong[sign][i]: the errors on the first i distinct values, if all are given that sign.
    wrong = {}
    for sign in (-1, 1):
        errors_at_value = np.bincount(place, y != sign)
        wrong[sign] = np.r_[0, np.cumsum(errors_at_value)]
    # least[k][sign][i]: the fewest errors on the first i distinct values, with k changes that end in that sign.
    least = [wrong]
    for _ in range(degree):
        one_more_change = {}
        for sign in (-1, 1):
            best_change = np.minimum.accumulate(least[-1][-sign] - wrong[sign])
            one_more_change[sign] = wrong[sign] + best_change
        least.append(one_more_change)

    fits = []
    for k in range(degree + 1):
        last_sign = 1 if least[k][1][-1] <= least[k][-1][-1] else -1
        # Walk back from the right, finding each change of sign in turn.
        sign = last_sign
        end = len(values)
        roots = []
        for earlier in reversed(least[:k]):
            cost_of_change = earlier[-sign] - wrong[sign]
            end = int(cost_of_change[: end + 1].argmin())
            roots.append(cuts[end])
            sign = -sign
        fits.append(Polynomial(last_sign, np.array(roots[::-1])))
    return fits


def _cross_validation_errors(
    x: Float[np.ndarray, " rows"], y: Float[np.ndarray, " rows"], degree: int, folds: int, seed: int
) -> Float[np.ndarray, " degrees"]:
    """For each degree from 0, how many rows are misclassified when their fold is left out."""
    fold_of_row = np.random.default_rng(seed).permutation(len(x)) % folds
    errors = np.zeros(degree + 1)
    for fold in range(folds):
        left_out = fold_of_row == fold
        fits = fit_polynomials(x[~left_out], y[~left_out], degree)
        rates = np.array([fit.error(x[left_out], y[left_out]) for fit in fits])
        errors += np.round(rates * left_out.sum())
    return errors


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

    Row k of the table is degree k, whose VC dimension is k + 1.

    Args:
        data: `(x, labels)` with two labels, or anything else that `load_dataset` reads.
        held_out: Data of the same form, for the column `test`.
        degree: The highest degree.
        delta: δ, the probability with which the bound may fail.
        folds: The number of folds in cross-validation.
        seed: Picks the folds.

    Example:
        >>> import gdbench as gb
        >>> import numpy as np
        >>> x = np.linspace(-1, 1, 500)
        >>> gb.learning.select_degree((x, abs(x) > 0.5), degree=4).chosen
        2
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
    errors = _cross_validation_errors(x, y, degree, folds, seed)
    table = selection.table.rename_axis("degree").assign(cross_validation=errors / len(x))
    if held_out is not None:
        held_x, held_y = parts[1].X[:, 0], parts[1].signs()
        table["test"] = [fit.error(held_x, held_y) for fit in fits]
    return Selection(table, selection.chosen, int(errors.argmin()))
