"""Features and a target, and the three ways in which a loss reads the target."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float, Int, Shaped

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
        notes: What was done to the data as it was read: columns one-hot encoded, rows dropped, cells filled.
        labels: The sorted labels that `signs` and `classes` number; by default those in `y`. The two parts of a
            split share them, so that a part that lacks a class still numbers the others alike.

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
    notes: tuple[str, ...] = ()
    labels: Shaped[np.ndarray, " labels"] | None = field(default=None, repr=False)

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
                f"({listed(self.label_set())}). Use softmax for more classes, or choose another target."
            )
        return 2.0 * indices - 1.0

    def classes(self) -> tuple[Int[np.ndarray, " rows"], int]:
        """Each row's class, numbered from 0 in the labels' sort order, and the number of classes."""
        labels = self.label_set()
        if len(labels) < 2:
            raise InputError(f"{self.name}: every row has the label {listed(labels)}, and a classifier needs two.")
        self.require_known_labels()
        return np.searchsorted(labels, self.y), len(labels)

    def require_known_labels(self) -> None:
        """Refuses a label that is not among `labels`."""
        if self.labels is None:
            return
        unseen = np.setdiff1d(self.y, self.labels)
        if unseen.size:
            raise InputError(
                f"{self.name} has labels that the training data lacks: {listed(unseen)}. "
                f"The training labels are {listed(self.labels)}. Spell them alike, or remove those rows."
            )

    def label_set(self) -> Shaped[np.ndarray, " labels"]:
        """The labels in sort order: class `i` has the label at position `i`."""
        if self.labels is None:
            return np.unique(self.y)
        return self.labels
