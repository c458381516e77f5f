"""Judges the audits in compiled code, from their one definition. On a small problem they cost more than the steps.

It only clears runs. One with a suspect step in a chunk goes to NumPy, where its rounding is measured.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from gdbench._checks.noise_floor import are_suspect
from gdbench._core.facts import Facts
from gdbench._core.guarantee import Guarantee, judge
from gdbench._core.point import Columns, StepFlags
from gdbench._core.steps import Constants, Rounding, Steps
from gdbench._tracing.numpy_tracing import Traceable, plain
from gdbench._tracing.precision import working
from gdbench._tracing.program import Program

_NOT_HELD = -1.0


class Screened(NamedTuple):
    """For each audit and run, the steps that held and their tightness. They count only where the run is `clear`."""

    held: Int[np.ndarray, "audits runs"]
    tightness: Float[np.ndarray, "audits runs"]
    clear: Bool[np.ndarray, " runs"]


class CompiledAudits:
    """The program takes `shape` runs and steps at a time."""

    def __init__(self, audits: Sequence[Guarantee], facts: Facts, shape: tuple[int, int], names: Sequence[str]) -> None:
        self._audits = audits
        self._facts = facts
        self._shape = shape
        self._names = names
        runs, steps = shape
        columns = dict.fromkeys(names, jax.ShapeDtypeStruct((runs, steps + 1), np.float64))
        start = dict.fromkeys(names, jax.ShapeDtypeStruct((runs, 1), np.float64))
        with working():
            program = Program.of(self._codes, columns, start, jax.ShapeDtypeStruct(shape, bool))
        self._program = program.compiled(repeats=np.inf)

    def _codes(self, columns: Any, start: Any, valid: jax.Array) -> Float[jax.Array, "audits+1 runs steps"]:
        """Each audit's tightness at the steps that held, and last a flag on those that are suspect."""
        columns, start = jax.tree.map(Traceable, (columns, start))
        rounding = Rounding(np.float64, from_start=False)  # No audit reads it, nor the step's number.
        steps = Steps(Constants(self._facts, {}, 1), rounding, np.ones((1, 1), int), columns, start, {})
        codes = []
        suspect: Any = False
        for audit in self._audits:
            judgements = judge(audit, steps, self._shape)
            held: Any = Traceable(valid)
            tightness: Any = 0.0
            for judgement in judgements:
                assert judgement.where is True
                held = held & judgement.held
                tightness = np.maximum(tightness, judgement.tightness(judgement.held))
            codes.append(np.where(held, tightness, _NOT_HELD))
            suspect = suspect | are_suspect(judgements)
        return jnp.stack(plain([*codes, np.where(suspect & Traceable(valid), 0.0, _NOT_HELD)]))

    def __call__(self, columns: Columns, start: Columns, valid: StepFlags) -> Screened:
        width, length = self._shape
        counts = []
        largest = []
        for first in range(0, len(valid), width):
            some = slice(first, first + width)
            operands = (
                {name: _padded(columns[name][some], (width, length + 1)) for name in self._names},
                {name: _padded(start[name][some], (width, 1)) for name in self._names},
                _padded(valid[some], self._shape),
            )
            with working():
                codes = np.asarray(self._program(*operands))[:, : len(valid[some])]
            counts.append(np.add.reduce((codes >= 0).view(np.uint8), axis=2, dtype=np.uint32))
            largest.append(codes.max(axis=2))
        held = np.concatenate(counts, axis=1)
        return Screened(held[:-1], np.concatenate(largest, axis=1)[:-1], clear=held[-1] == 0)


def _padded(array: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    if array.shape == shape:
        return array
    padded = np.zeros(shape, array.dtype)
    padded[: array.shape[0], : array.shape[1]] = array
    return padded
