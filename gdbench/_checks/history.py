"""The steps table of a batch: every step up to 10,000, and ever fewer beyond."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from gdbench._checks.prepared import PreparedProblem
from gdbench._core.steps import Columns

EVERY_STEP = 10_000


def kept_rows(steps: int) -> int:
    """At most how many rows a run of this length has."""
    return min(steps, EVERY_STEP) + 2 + 2048 * (steps // EVERY_STEP).bit_length() * (steps > EVERY_STEP)


def _kept(k: np.ndarray) -> np.ndarray:
    """Beyond the first steps, 2,048 for each doubling of k."""
    stride = 1 << np.maximum(np.frexp(k)[1].astype(np.int64) - 12, 0)
    return (k <= EVERY_STEP) | (k % stride == 0)


class Curves:
    def __init__(self, prepared: PreparedProblem) -> None:
        self._prepared = prepared
        self._pieces: dict[str, list[np.ndarray]] = defaultdict(list)

    def add(
        self,
        lanes: np.ndarray,
        k: np.ndarray,
        last: np.ndarray,
        stopped: np.ndarray,
        columns: Columns,
        bounds: Columns,
        points: Callable[[np.ndarray, np.ndarray], np.ndarray],
    ) -> None:
        keep = _kept(k) & (np.arange(k.shape[1]) <= last[:, None])
        keep[stopped, last[stopped]] = True
        position, column = np.nonzero(keep)
        piece = {"run": lanes[position].astype(np.int16), "step": np.broadcast_to(k, keep.shape)[keep]}
        piece |= {name: columns[name][:, 1:][keep] for name in ("value", "grad_norm")}
        piece |= {name: columns[name][:, 1:][keep].astype(np.int64) for name in ("value_evals", "grad_evals")}
        piece |= {name: np.broadcast_to(bound, keep.shape)[keep] for name, bound in bounds.items()}
        problem = self._prepared.problem
        if position.size and (problem.dim <= 2 or problem.monitors):
            iterates = points(position, column + 1)
            if problem.dim <= 2:
                piece |= dict(zip(("x1", "x2"), iterates.T.astype(float), strict=False))
            if problem.monitors:
                piece |= dict(zip(problem.monitors, self._prepared.monitor(iterates).T.astype(float), strict=True))
        for name, values in piece.items():
            self._pieces[name].append(values)

    def table(self) -> Columns:
        columns = {name: np.concatenate(pieces) for name, pieces in self._pieces.items()}
        order = np.argsort(columns["run"], kind="stable")
        return {name: column[order] for name, column in columns.items()}
