"""The twelve numbers that are recorded at each iterate. They are all that the checks know of a run."""

import numpy as np
from jaxtyping import Float

from gdbench._core.steps import PRODUCTS, Columns

RECORDED = ("value", *PRODUCTS, "value_evals", "grad_evals")
# The evaluations that the method had made when it reached the iterate.
COUNTS = slice(RECORDED.index("value_evals"), None)

Rows = Float[np.ndarray, "recorded runs steps"]


def named(table: Float[np.ndarray, "recorded ..."]) -> Columns:
    """The recorded numbers by name, with the lengths of the gradient and of the iterate."""
    columns = dict(zip(RECORDED, table, strict=True))
    columns["grad_norm"] = np.sqrt(columns["gg"])
    columns["x_norm"] = np.sqrt(columns["xx"])
    return columns
