"""The steps table of a batch: every step up to 10,000, and ever fewer beyond."""

from collections import defaultdict

import numpy as np
from jaxtyping import Bool, Int

from gdbench._checks.options import Options
from gdbench._checks.prepared import PreparedProblem
from gdbench._checks.stopping import Points
from gdbench._core.measures import ZEROS
from gdbench._core.steps import Columns

EVERY_STEP = 10_000
# Beyond that, this many evenly spaced steps for each doubling of k.
_PER_DOUBLING = 2048


def kept_rows(steps: int, record_every: int | None = None) -> int:
    """At most how many rows a run of this length has."""
    if record_every is not None:
        return steps // record_every + 2
    if steps <= EVERY_STEP:
        return steps + 2
    doublings = (steps // EVERY_STEP).bit_length()
    return EVERY_STEP + 2 + _PER_DOUBLING * doublings


def _is_kept(k: Int[np.ndarray, " ..."]) -> Bool[np.ndarray, " ..."]:
    _, bit_length = np.frexp(k)
    stride = 1 << np.maximum(bit_length.astype(np.int64) - _PER_DOUBLING.bit_length(), 0)
    return (k <= EVERY_STEP) | (k % stride == 0)


class History:
    def __init__(self, prepared: PreparedProblem, options: Options, runs: int) -> None:
        self._runs = runs
        self._prepared = prepared
        self._record_every = options.record_every
        self._pieces: dict[str, list[np.ndarray]] = defaultdict(list)

    def add(
        self,
        runs: Int[np.ndarray, " runs"],
        k: Int[np.ndarray, "#runs steps"],
        last: Int[np.ndarray, " runs"],
        stopped: Bool[np.ndarray, " runs"],
        columns: Columns,
        more: Columns,
        points: Points,
    ) -> None:
        """Adds a chunk, up to each run's `last` column. A run that has `stopped` always keeps that one."""
        keep = self._is_wanted(k) & (np.arange(k.shape[1]) <= last[:, None])
        keep[stopped, last[stopped]] = True
        position, column = np.divmod(np.flatnonzero(keep), keep.shape[1])
        places = position * (keep.shape[1] + 1) + (column + 1)
        piece = {"run": runs.astype(np.int16)[position], "step": np.broadcast_to(k, keep.shape)[position, column]}
        piece["value"] = columns["value"].take(places)
        piece["grad_norm"] = columns["residual"].take(places)
        if ZEROS in columns:
            piece[ZEROS] = columns[ZEROS].take(places)
        for name in ("value_evals", "grad_evals"):
            piece[name] = columns[name].take(places).astype(np.int64)
        for name, values in more.items():
            piece[name] = np.broadcast_to(values, keep.shape)[keep]
        problem = self._prepared.problem
        if position.size and (problem.dim <= 2 or problem.monitors or problem.held_out is not None):
            iterates = points(position, column + 1)
            if problem.dim <= 2:
                piece.update(zip(("x1", "x2"), iterates.T.astype(float), strict=False))
            piece |= self._prepared.monitored(iterates, self._runs)
        for name, values in piece.items():
            self._pieces[name].append(values)

    def _is_wanted(self, k: Int[np.ndarray, " ..."]) -> Bool[np.ndarray, " ..."]:
        if self._prepared.problem.stochastic:  # Its driver has chosen the checkpoints.
            return np.ones(k.shape, bool)
        if self._record_every is not None:
            return k % self._record_every == 0
        return _is_kept(k)

    def table(self) -> Columns:
        """With each run's rows together."""
        run = np.concatenate(self._pieces["run"])
        order = np.argsort(run, kind="stable")
        # A run that could not afford the step after a checkpoint ends at that same checkpoint.
        if self._prepared.problem.stochastic:
            step = np.concatenate(self._pieces["step"])
            is_new = np.diff(step[order], prepend=-1) | np.diff(run[order], prepend=-1)
            order = order[is_new != 0]
        return {name: np.concatenate(pieces).take(order) for name, pieces in self._pieces.items()}
