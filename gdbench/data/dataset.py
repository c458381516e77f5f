"""Features and a target, and the three ways in which a loss reads the target."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from gdbench.data.arrays import NUMBER_KINDS, Matrix, Target
from gdbench.data.cells import is_number, listed, shown
from gdbench.errors import InputError


@dataclass(frozen=True, eq=False)
class Dataset:
    """Features and a target, as `load_dataset` returns them.

    Args:
        X: The features, a row per example: a float64 array or a `scipy.sparse.csr_array`.
        y: The target: a number or a text label per row.
        name: What messages and reports call the data.

    Example:
        >>> from gdbench.data import load_dataset
        >>> data = load_dataset(([[1.0], [2.0], [3.0]], ["no", "yes", "no"]))
        >>> data.signs()
        array([-1.,  1., -1.])
        >>> data.classes()
        (array([0, 1, 0]), 2)
    """

    X: Matrix
    y: Target
    name: str

    def numeric_target(self) -> Float[np.ndarray, " rows"]:
        """The target of a regression. Refuses text labels."""
        if self.y.dtype.kind in NUMBER_KINDS:
            return self.y.astype(np.float64)
        is_text = [not is_number(str(label)) for label in self.y]
        row = int(np.argmax(is_text))
        raise InputError(
            f"{self.name}: the target must be a number, but data row {row + 1} has {shown(self.y[row])}. "
            "Choose another column with target=, or use logistic or softmax for labels."
        )

    def signs(self) -> Float[np.ndarray, " rows"]:
        """Two labels as -1 and +1; the later in sort order is +1."""
        indices, count = self.classes()
        if count > 2:
            raise InputError(
                f"{self.name}: a binary problem needs two labels, but the target has {count} "
                f"({listed(np.unique(self.y))}). Use softmax for more classes, or choose another target."
            )
        return 2.0 * indices - 1.0

    def classes(self) -> tuple[Int[np.ndarray, " rows"], int]:
        """Each row's class, numbered from 0 in the labels' sort order, and the number of classes."""
        labels, indices = np.unique(self.y, return_inverse=True)
        if len(labels) < 2:
            raise InputError(f"{self.name}: every row has the label {listed(labels)}, and a classifier needs two.")
        return indices, len(labels)
