"""Cheap estimates of rounding error. Measuring it costs several gradients, too much for every step."""

from collections.abc import Callable

import numpy as np

from gdbench._core.steps import Columns

# Errors within a class are taken to be at most this many times that of its first member.
SAFETY = 2
# A step's own errors are measured if it would fail with an allowance this many times smaller than the estimated one.
SUSPICION = 16


class NoiseFloor:
    """Sorts points into classes whose |f|, ‖g‖ and ‖x‖ each agree within a factor of 4, and measures one of each."""

    def __init__(self) -> None:
        self._known: dict[int, np.ndarray] = {}

    def estimate(self, columns: Columns, valid: np.ndarray, measure: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The errors of value and gradient, as (2, runs, steps). `measure` gives them at flat positions."""

        def exponent(name: str, dropped: int) -> np.ndarray:
            return (columns[name].view(np.int64) >> (52 + dropped)) & 0x7FF

        keys = np.where(valid, exponent("value", 1) << 22 | exponent("gg", 2) << 11 | exponent("xx", 2), -1).ravel()
        changes = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
        classes, first, members = np.unique(keys[changes], return_index=True, return_inverse=True)
        self._known[-1] = np.full(2, np.nan)
        if new := [i for i, key in enumerate(classes.tolist()) if key not in self._known]:
            self._known.update(zip(classes[new].tolist(), measure(changes[first[new]]), strict=True))
        errors = SAFETY * np.array([self._known[key] for key in classes.tolist()]).T
        return np.repeat(errors[:, members], np.diff(changes, append=len(keys)), axis=1).reshape(2, *valid.shape)
