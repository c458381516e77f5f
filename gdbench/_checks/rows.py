"""The numbers that are recorded at each iterate. They are all that the checks know of a run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from gdbench._core.measures import ZEROS
from gdbench._core.steps import PRODUCTS, Columns

RECORDED = ("value", *PRODUCTS, "value_evals", "grad_evals")
# With a penalty these come first: its value, the gradient mapping's square, its surplus, and the share of zeros.
PENALTY_NUMBERS = ("penalty", "mm", "surplus", ZEROS)
# The evaluations that the method had made when it reached the iterate.
COUNTS = slice(-2, None)
# The rounding errors of the value and of the gradient, which are estimated afterwards.
ERRORS = ("value_error", "grad_error")

Rows = Float[np.ndarray, "recorded runs steps"]


def recorded(composite: bool) -> tuple[str, ...]:
    return (*PENALTY_NUMBERS, *RECORDED) if composite else RECORDED


def named(table: Float[np.ndarray, "recorded ..."] | Sequence[Any]) -> Columns:
    """The recorded numbers by name, with some lengths.

    `residual` is what is 0 at a minimiser: the gradient's length, or with a penalty its mapping's. `value` then has
    the penalty added, and `smooth_value` is the loss alone.
    """
    composite = len(table) > len(RECORDED)
    columns = dict(zip(recorded(composite), table, strict=True))
    columns["grad_norm"] = columns["residual"] = np.sqrt(columns["gg"])
    columns["x_norm"] = np.sqrt(columns["xx"])
    if composite:
        columns["smooth_value"] = columns["value"]
        columns["value"] = columns["value"] + columns["penalty"]
        columns["residual"] = np.sqrt(columns["mm"])
    return columns


def named_with_errors(table: Float[np.ndarray, "numbers ..."] | Sequence[Any]) -> Columns:
    """`named`, for a table that ends with the `ERRORS`."""
    first_error = -len(ERRORS)
    return named(table[:first_error]) | dict(zip(ERRORS, table[first_error:], strict=True))
