"""Splits a problem's vector of parameters into a tree."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gdbench._core.layout import Layout
from gdbench._core.penalty import Bounds, Penalty
from gdbench._core.problem import Problem
from gdbench.errors import InputError


def in_leaves(problem: Problem, shapes: Sequence[tuple[int, ...]]) -> Problem:
    """The same function, penalty and constants, with its vector of parameters as a list of arrays.

    Args:
        problem: One whose x0 is a vector, and which has no monitors and no held-out rows.
        shapes: Those of the arrays.

    >>> import gdbench as gb
    >>> [leaf.shape for leaf in gb.families.in_leaves(gb.families.quadratic(dim=7), [(), (2, 3)]).x0]
    [(), (2, 3)]
    """
    layout = Layout.of([np.zeros(shape) for shape in shapes])
    if problem.layout.shapes != ((layout.dim,),) or problem.monitors or problem.held_out is not None:
        raise InputError(f"in_leaves needs a problem on {layout.dim} numbers in one vector, with nothing but a loss.")

    def loss(leaves: Any, *data: Any) -> Any:
        return problem.loss(layout.flatten(leaves), *data)

    def start(seed: int) -> Any:
        return layout.unflatten(problem.start_at(seed))

    return replace(
        problem,
        loss=loss,
        value_and_grad=None,
        penalty=_penalty_in_leaves(problem, layout),
        x0=layout.unflatten(problem.x0),
        x_star=None if problem.x_star is None else layout.unflatten(problem.x_star),
        start=None if problem.start is None else start,
    )


def _penalty_in_leaves(problem: Problem, layout: Layout) -> Penalty | None:
    if problem.flat_penalty is None:
        return None
    penalty = problem.flat_penalty.penalty

    def value(leaves: Any) -> Any:
        return penalty.value(layout.flatten(leaves))

    def prox(leaves: Any, step: Any) -> Any:
        return layout.unflatten(penalty.prox(layout.flatten(leaves), step))

    bounds = None
    if penalty.bounds is not None:
        low, high = problem.flat_penalty.bounds()
        bounds = Bounds(layout.unflatten(low), layout.unflatten(high))
    return replace(penalty, value=value, prox=prox, bounds=bounds)
