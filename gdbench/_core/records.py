"""The records that the checks produce and the store keeps. None of them needs JAX."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from gdbench._core.outcomes import CheckKind, Verdict

# Those of a `CheckBlock`'s fields that are not floats.
_CHECK_TYPES: dict[str, type] = {
    **dict.fromkeys(("run", "held", "unresolved", "violated"), np.int64),
    **dict.fromkeys(("guarantee", "kind", "verdict", "reason", "constants", "evidence"), object),
}


@dataclass(frozen=True)
class ProbeResult:
    """The verdict of the curvature probe. `constants` names the one that it refuted, if any."""

    verdict: Verdict = Verdict.UNRESOLVED
    reason: str = ""
    constants: str = ""
    evidence: str = ""
    curvature_error: float | None = None


@dataclass(frozen=True)
class Surface:
    """A loss in two dimensions on a grid: `values[i][j]` is at (x1[j], x2[i]), and None where it is not finite."""

    x1: list[float]
    x2: list[float]
    values: list[list[float | None]]
    x_star: list[float] | None = None


@dataclass(frozen=True)
class ProblemEntry:
    """All that results keep about a problem. Every field but `dim` has a default, so that one can be added."""

    dim: int
    beta: float | None = None
    mu: float | None = None
    f_star: float | None = None
    pl: float | None = None
    min_curvature: float | None = None
    beta_source: str | None = None
    mu_source: str | None = None
    f_star_source: str | None = None
    pl_source: str | None = None
    min_curvature_source: str | None = None
    # How far f* may be off because it is known to a few digits, and because x* is inexact.
    f_star_uncertainty: float = 0.0
    f_star_excess: float = 0.0
    quadratic: bool = False
    stochastic: bool = False
    # The name of its penalty, or "" if it has none.
    penalty: str = ""
    family: str | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    # What was done to its data in reading it.
    notes: list[str] = field(default_factory=list)
    # The Hessian's spectrum at the minimiser.
    local_mu: float | None = None
    local_beta: float | None = None
    spectrum: list[float] = field(default_factory=list)
    surface: Surface | None = None
    probe: ProbeResult = ProbeResult()
    # Hashes of the problem, and of the code that measured it.
    fingerprint: str = ""
    code: str = ""

    def is_estimated(self, constant: str) -> bool:
        return getattr(self, f"{constant}_source", None) == "estimated"


@dataclass(frozen=True)
class CheckBlock:
    """One guarantee's rows of the checks table, for the runs in `run`. A single value stands for all of them.

    `constants` are those that the guarantee rests on. The two errors are those of `ConstantErrors`.
    """

    run: Int[np.ndarray, " runs"]
    guarantee: str
    kind: CheckKind
    verdict: Shaped[np.ndarray, " runs"] | Verdict
    reason: Shaped[np.ndarray, " runs"] | str
    held: Int[np.ndarray, " runs"] | int = 0
    unresolved: Int[np.ndarray, " runs"] | int = 0
    violated: Int[np.ndarray, " runs"] | int = 0
    first_violation: Float[np.ndarray, " runs"] | float = math.nan
    tightness: Float[np.ndarray, " runs"] | float = math.nan
    left: Float[np.ndarray, " runs"] | float = math.nan
    right: Float[np.ndarray, " runs"] | float = math.nan
    factor: Float[np.ndarray, " runs"] | float = math.nan
    constants: frozenset[str] = frozenset()
    evidence: Shaped[np.ndarray, " runs"] | str = ""
    curvature_error: Float[np.ndarray, " runs"] | float = math.nan
    f_star_error: Float[np.ndarray, " runs"] | float = math.nan

    def column(self, name: str) -> Shaped[np.ndarray, " runs"]:
        """A field with an entry for each run, as it is stored."""
        return joined_column([self], name)


def joined_column(blocks: Sequence[CheckBlock], name: str) -> Shaped[np.ndarray, " rows"]:
    """The blocks' `column`s, one after another."""
    column: np.ndarray = np.empty(sum(len(block.run) for block in blocks), _CHECK_TYPES.get(name, float))
    first = 0
    for block in blocks:
        value = getattr(block, name)
        end = first + len(block.run)
        column[first:end] = ", ".join(sorted(value)) if isinstance(value, frozenset) else value
        first = end
    return column


class Outcome(NamedTuple):
    """How one run ended: its part of a row of the runs table. One that never started has no numbers."""

    status: str
    reason: str
    steps: int | None = None
    value_evals: int | None = None
    grad_evals: int | None = None
    value: float | None = None
    grad_norm: float | None = None
    start_value: float | None = None
    lowest: float | None = None
    progress: float | None = None
    gap_error: float | None = None
    predicted_steps: float | None = None
    passes: float | None = None
    held_out: float | None = None
    accuracy: float | None = None


class BatchResult(NamedTuple):
    """What was recorded of a batch, in which `run` counts from 0. `versions` names the libraries that computed it.

    `read` has what a method that steps in Python was seen to read of the problem's constants and the seed.
    """

    outcomes: list[Outcome]
    checks: list[CheckBlock]
    steps: Mapping[str, Shaped[np.ndarray, " rows"]] | None = None
    solutions: Float[np.ndarray, "runs dim"] | None = None
    versions: str = ""
    read: frozenset[str] = frozenset()

    @staticmethod
    def not_started(runs: int, status: str, reason: str) -> BatchResult:
        return BatchResult([Outcome(status, reason)] * runs, [])
