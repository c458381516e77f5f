"""Features and a target, and the three ways in which a loss reads the target."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbench.data.cells import is_number, listed, shown
from gdbench.errors import InputError


@dataclass(frozen=True, eq=False)
class Dataset:
    """`X` is a float64 array or a `scipy.sparse.csr_array`; `y` has a number or a text label per row."""

    X: Any
    y: np.ndarray
    name: str

    def numeric_target(self) -> np.ndarray:
        """The target of a regression."""
        if self.y.dtype.kind in "biuf":
            return self.y.astype(np.float64)
        row = next((i for i, label in enumerate(self.y) if not is_number(str(label))), 0)
        raise InputError(
            f"{self.name}: the target must be a number, but data row {row + 1} has {shown(self.y[row])}. "
            "Choose another column with target=, or use logistic or softmax for labels."
        )

    def signs(self) -> np.ndarray:
        """Two labels as -1 and +1; the later in sort order is +1."""
        indices, count = self.classes()
        if count > 2:
            raise InputError(
                f"{self.name}: a binary problem needs two labels, but the target has {count} "
                f"({listed(np.unique(self.y))}). Use softmax for more classes, or choose another target."
            )
        return 2.0 * indices - 1.0

    def classes(self) -> tuple[np.ndarray, int]:
        """Each row's class, numbered from 0 in the labels' sort order, and the number of classes."""
        labels, indices = np.unique(self.y, return_inverse=True)
        if len(labels) < 2:
            raise InputError(f"{self.name}: every row has the label {listed(labels)}, and a classifier needs two.")
        return indices, len(labels)
