"""A second look at a user's constants before a method is blamed, where the other audits cannot see.

A theorem uses the constants at every point that the method evaluates, and the recorder sees only the iterates.
And k steps of a method can reach an eigenvalue that a shorter search misses.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from gdbench._checks.judging import VerdictCounts
from gdbench._checks.prepared import PreparedProblem
from gdbench._checks.rows import named
from gdbench._core.blame import ConstantErrors, Violation, refutations
from gdbench._core.guarantee import MARGIN, judge
from gdbench._core.lanczos import negative_direction
from gdbench._core.outcomes import CheckKind, Verdict
from gdbench._core.records import CheckBlock
from gdbench._core.steps import Constants, Rounding, Steps, no_totals, product_terms
from gdbench.guarantees import AUDITS

SECOND_LOOK = "second_look"
SECOND_LOOK_STATEMENT = (
    "every audit, between the points that an accused run evaluated, and along the directions it explored"
)
_MOST_RUNS = 8
# Each point is paired with the minimiser and with the few just before it. The last ones are all paired.
_PAIRED_BEFORE = 3
_ALL_PAIRED = 64

Vector = Float[np.ndarray, " dim"]
Points = Float[np.ndarray, "points dim"]
# Repeats a run of the batch for some steps, and returns the last points that the method evaluated.
Replay = Callable[[int, int], Sequence[Vector]]


class _Failure(NamedTuple):
    run: int
    step: int
    violation: Violation


def second_look(
    prepared: PreparedProblem, checks: Sequence[CheckBlock], seeds: Sequence[int], replay: Replay
) -> list[CheckBlock]:
    """One more row of checks, if it refutes a constant behind a violation that would be put down to the method."""
    found = {}
    accused = _accused(prepared, checks)
    for run in sorted(accused)[:_MOST_RUNS]:
        steps = accused[run] + 2
        with np.errstate(all="ignore"):
            refutation = _look_at(prepared, prepared.problem.start_at(seeds[run]), steps, replay(run, steps))
        if refutation is not None:
            found[run] = refutation
    if not found:
        return []
    run = min(found, key=lambda run: _plainest(found[run]))
    block = CheckBlock(
        run=np.array([run]),
        guarantee=SECOND_LOOK,
        kind=CheckKind.AUDIT,
        verdict=Verdict.VIOLATED,
        reason="found on a second look at this run, away from its iterates",
        violated=1,
        constants=found[run].constants,
        evidence=found[run].evidence,
        curvature_error=found[run].errors.curvature_error,
        f_star_error=found[run].errors.f_star_error,
    )
    return [block]


def _accused(prepared: PreparedProblem, checks: Sequence[CheckBlock]) -> dict[int, int]:
    """The runs with a violation that rests on a user's constant and is unexplained, each with its latest such step."""
    refuted = refutations(failure.violation for failure in _failures(checks, CheckKind.AUDIT))
    declared = prepared.problem.constants_from("declared")
    accused: dict[int, int] = {}
    for run, step, violation in _failures(checks, CheckKind.CLAIM):
        is_explained = any(refutation.explains(violation) for refutation in refuted)
        if violation.constants & declared and not is_explained:
            accused[run] = max(step, accused.get(run, 0))
    return accused


def _failures(checks: Sequence[CheckBlock], kind: CheckKind) -> Iterator[_Failure]:
    for block in checks:
        if block.kind != kind or not np.any(block.violated):
            continue
        steps = np.nan_to_num(block.column("first_violation"))
        curvature_errors = block.column("curvature_error")
        f_star_errors = block.column("f_star_error")
        evidence = block.column("evidence")
        for run in np.flatnonzero(block.column("violated")).tolist():
            errors = ConstantErrors(curvature_errors[run], f_star_errors[run])
            yield _Failure(run, int(steps[run]), Violation(block.constants, errors, evidence[run]))


def _plainest(refutation: Violation) -> tuple[int, float]:
    """Sorts refutations: of the fewest constants first, and then by the largest error."""
    return len(refutation.constants), -refutation.errors.curvature_error


def _look_at(prepared: PreparedProblem, start: Vector, steps: int, evaluated: Sequence[Vector]) -> Violation | None:
    centre = prepared.problem.start_at(0) if prepared.x_star is None else prepared.x_star
    points = np.stack([centre, *evaluated, *_extremes(prepared, start, steps)]).astype(prepared.dtype).astype(float)
    evaluations = [prepared.objective.or_nan(point) for point in points]
    values = np.array([value for value, _ in evaluations])
    gradients = np.array([gradient for _, gradient in evaluations])
    visited = slice(1, len(evaluated) + 1)
    hole = _hole(prepared, start, steps, points[visited], values[visited])
    return hole or _refutation(_as_steps(prepared, points, values, gradients))


def _extremes(prepared: PreparedProblem, start: Vector, steps: int) -> Iterator[Vector]:
    """Points that show a curvature out of range, if the Hessian has one within reach of that many steps.

    On a quadratic with none, the run is also a run on one whose constants are true.
    """
    facts = prepared.facts
    if prepared.x_star is None:
        base = start
        _, first_direction = prepared.objective(start)
    else:
        base = prepared.x_star.astype(float)
        first_direction = start - base

    def room(sign: int, limit: float, vector: Vector) -> Vector:
        """A product with a matrix that is positive definite if the limit holds."""
        product = prepared.objective.hessian_product(base, vector)
        return sign * (limit * vector - product) + MARGIN * facts.curvature_error * vector

    yield base
    distances = (1 + np.linalg.norm(base)) * np.array([1, 1e-2, 1e-4])
    for sign, limit in ((1, facts.beta), (-1, facts.lower)):
        if limit is None:
            continue
        direction = negative_direction(partial(room, sign, limit), first_direction, steps)
        if direction is not None:
            yield from base + np.outer(distances, direction)


def _hole(
    prepared: PreparedProblem, start: Vector, steps: int, points: Points, values: Float[np.ndarray, " points"]
) -> Violation | None:
    """A smooth loss is finite. Beyond where momentum could have gone, an overflow is the method's own doing."""
    beta = prepared.facts.beta
    if not beta or "beta" in prepared.facts.estimated:
        return None
    _, start_gradient = prepared.objective(start)
    reach = steps**2 * np.linalg.norm(start_gradient) / beta
    for distance, value in zip(np.linalg.norm(points - start, axis=1), values, strict=True):
        if distance <= reach and not np.isfinite(value):
            return Violation.of("beta", np.inf, np.inf, f"the loss is {value} at {distance:.3g} from the start")
    return None


def _refutation(steps: Steps) -> Violation | None:
    """The plainest refutation that an audit finds on one of the steps."""
    runs = np.arange(len(steps.k))
    every = np.ones(steps.k.shape, bool)
    checks = []
    for audit in AUDITS:
        counts = VerdictCounts(audit, steps, len(runs))
        if counts.applies.any():
            counts.add(runs, steps, judge(audit, steps, every.shape), valid=every, broken=~every)
            checks.append(counts.block())
    violations = [failure.violation for failure in _failures(checks, CheckKind.AUDIT)]
    return min(violations, key=_plainest, default=None)


def _as_steps(prepared: PreparedProblem, x: Points, values: Float[np.ndarray, " points"], g: Points) -> Steps:
    """Pairs of the points, each as a run of one step. The first point is the minimiser, if that is known."""
    count, dim = x.shape
    later = np.arange(count)[:, None]
    earlier = np.arange(count)
    is_wanted = (earlier == 0) | (earlier >= later - _PAIRED_BEFORE) | (earlier >= count - _ALL_PAIRED)
    pairs = np.argwhere((earlier < later) & is_wanted)

    products = []
    slices = min(len(pairs) * dim // 2**18 + 1, len(pairs))  # Bounds the memory.
    for ends in np.array_split(pairs, slices):
        first = ends[:, :1]
        terms = product_terms(x[ends], g[ends], x[first], g[first], x[0])
        products.append([term.sum(axis=-1) for term in terms])
    no_counts = np.zeros((2, *pairs.shape))
    of_penalty = prepared.with_penalty(np.zeros((0, count)), x, g, x)[:, pairs]
    columns = named(np.stack([*of_penalty, values[pairs], *np.concatenate(products, axis=1), *no_counts]))
    errors = prepared.noise.errors(x)
    columns["value_error"] = errors[pairs, 0]
    columns["grad_error"] = errors[pairs, 1]

    start = {name: column[:, :1] for name, column in columns.items()}
    constants = Constants(prepared.facts, {}, 1)
    rounding = Rounding(prepared.dtype, from_start=False)
    return Steps(constants, rounding, np.ones((len(pairs), 1), int), columns, start, no_totals(len(pairs)))
