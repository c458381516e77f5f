"""Judges the audits in compiled code, from their one definition. On a small problem they cost more than the steps.

It only clears runs. One with a suspect step in a chunk goes to NumPy, where its rounding is measured.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Float, Int

from gdbench._checks.noise_floor import are_suspect
from gdbench._checks.rows import ERRORS, Rows, named_with_errors, recorded
from gdbench._core.facts import Facts
from gdbench._core.guarantee import Guarantee, judge
from gdbench._core.point import StepFlags
from gdbench._core.steps import Constants, Rounding, Steps
from gdbench._tracing.numpy_tracing import Traceable, plain
from gdbench._tracing.precision import working
from gdbench._tracing.program import Program


class Screened(NamedTuple):
    """For each audit and run, the steps that held and their tightness. They count only where the run is `clear`."""

    held: Int[Any, "audits runs"]
    tightness: Float[Any, "audits runs"]
    clear: Bool[Any, " runs"]


class CompiledAudits:
    """The program takes `shape` runs and steps at a time."""

    def __init__(self, audits: Sequence[Guarantee], facts: Facts, shape: tuple[int, int]) -> None:
        self._audits = audits
        self._facts = facts
        self._shape = shape
        runs, steps = shape
        numbers = len(recorded(facts.composite)) + len(ERRORS)
        table = jax.ShapeDtypeStruct((numbers, runs, steps + 1), np.float64)
        start = jax.ShapeDtypeStruct((numbers, runs, 1), np.float64)
        with working():
            program = Program.of(self._screened, table, start, jax.ShapeDtypeStruct(shape, bool))
        self._program = program.compiled(repeats=np.inf)

    def _screened(self, table: jax.Array, start_table: jax.Array, valid: jax.Array) -> Screened:
        columns = named_with_errors(list(map(Traceable, table)))
        start = named_with_errors(list(map(Traceable, start_table)))
        is_valid: Any = Traceable(valid)
        rounding = Rounding(np.float64, from_start=False)  # No audit reads it, nor the step's number.
        steps = Steps(Constants(self._facts, {}, 1), rounding, np.ones((1, 1), int), columns, start, {})
        flags = []
        ratios = []
        suspect: Any = False
        for audit in self._audits:
            judgements = judge(audit, steps, shape=None)
            held = is_valid
            tightness: Any = 0.0
            for judgement in judgements:
                assert judgement.where is True
                held = held & judgement.held
                tightness = np.maximum(tightness, judgement.tightness(judgement.held))
            flags.append(held)
            ratios.append(np.where(held, tightness, 0.0))
            suspect = suspect | are_suspect(judgements)
        flags.append(suspect & is_valid)
        (*held_steps, suspect_steps), largest = _counts_and_maxima(plain(flags), plain(ratios))
        return Screened(jnp.stack(held_steps), jnp.stack(largest), clear=suspect_steps == 0)

    def __call__(self, table: Rows, start: Rows, valid: StepFlags) -> Screened:
        """Both tables end with the `ERRORS`."""
        width, length = self._shape
        tiles = []
        for first in range(0, len(valid), width):
            some = slice(first, first + width)
            operands = (
                _padded(table[:, some], (len(table), width, length + 1)),
                _padded(start[:, some], (len(start), width, 1)),
                _padded(valid[some], self._shape),
            )
            with working():
                tiles.append(self._program(*operands))
        return jax.tree.map(lambda *pieces: np.concatenate(pieces, axis=-1)[..., : len(valid)], *tiles)


def _counts_and_maxima(flags: list[jax.Array], numbers: list[jax.Array]) -> tuple[list[jax.Array], list[jax.Array]]:
    """Over each run's steps. One reduction makes XLA compile one kernel, in which the audits share their terms."""

    def combined(one: Any, other: Any) -> Any:
        return jax.tree.map(lax.add, one[0], other[0]), jax.tree.map(lax.max, one[1], other[1])

    operands = ([flag.astype(np.int64) for flag in flags], numbers)
    zeros = jax.tree.map(lambda operand: np.zeros((), operand.dtype), operands)
    return lax.reduce(operands, zeros, combined, (1,))


def _padded(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape == shape:
        return array
    padded = np.zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded
