"""A second look at a user's constants before a method is blamed, where the other audits cannot see.

A theorem uses the constants at every point that the method evaluates, and the recorder sees only the iterates.
And k steps of a method can reach an eigenvalue that a shorter search misses.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from gdbench._checks.judging import VerdictCounts, check_rows
from gdbench._checks.prepared import PreparedProblem
from gdbench._core.blame import ConstantErrors, Violation, refutations
from gdbench._core.guarantee import MARGIN, judge
from gdbench._core.lanczos import negative_direction
from gdbench._core.steps import Constants, Rounding, Steps, no_totals, product_terms
from gdbench._engine.batch import Batch, Engine
from gdbench._engine.loop import named
from gdbench._engine.timing import bare_run
from gdbench.guarantees import AUDITS

SECOND_LOOK = "second_look"
SECOND_LOOK_STATEMENT = (
    "every audit, between the points that an accused run evaluated, and along the directions it explored"
)
_RUNS = 8
# Each point is paired with the minimiser and with those just before it. The last few are all paired.
_LAG, _LAST = 3, 64

Block = dict[str, Any]


def second_look(engine: Engine, batch: Batch, checks: list[Block]) -> list[Block]:
    """One more row of checks, if it refutes a constant behind a violation that would be put down to the method."""
    refuted = refutations(violation for _, _, violation in _violations(checks, "audit"))
    declared = batch.problem.constants_from("declared")
    accused: dict[int, float] = {}
    for run, step, violation in _violations(checks, "claim"):
        if violation.constants & declared and not any(each.explains(violation) for each in refuted):
            accused[run] = max(step, accused.get(run, 0))
    if not accused:
        return []
    prepared = engine.prepared(batch.problem, batch.options.dtype)
    seen = deque[np.ndarray](maxlen=int(np.clip(2**23 // batch.problem.dim, 8, 4096)))

    def keep(bits: Any) -> None:
        seen.append(np.array(bits).view(prepared.dtype).ravel())

    def watch(point: jax.Array) -> None:
        # As integers, since the thread that gets it would round float64 down.
        jax.debug.callback(keep, jax.lax.bitcast_convert_type(jax.lax.stop_gradient(point), np.uint32))

    centre = batch.problem.start_at(0) if prepared.x_star is None else prepared.x_star

    def look_at(run: int) -> Violation | None:
        seen.clear()
        alone = replace(batch, settings=[batch.settings[run]], seeds=[batch.seeds[run]], watch=watch)
        steps = int(accused[run]) + 2
        with suppress(Exception):  # A user's method may crash here. The runs must be kept, and the points so far serve.
            bare_run(engine, alone, steps)
            jax.effects_barrier()
        start = batch.problem.start_at(batch.seeds[run])
        x = np.stack([centre, *seen, *_extremes(prepared, start, steps)]).astype(prepared.dtype).astype(float)
        values, gradients = map(np.array, zip(*map(prepared.objective.or_nan, x), strict=True))
        visited = slice(1, len(seen) + 1)
        hole = _hole(prepared, start, steps, x[visited], values[visited])
        return hole or _refutation(_as_steps(prepared, x, values, gradients))

    with np.errstate(all="ignore"):
        looks = {run: found for run in sorted(accused)[:_RUNS] if (found := look_at(run))}
    if not looks:
        return []
    run = min(looks, key=lambda run: _plainest(looks[run]))
    row = check_rows(
        1,
        SECOND_LOOK,
        "audit",
        "violated",
        "found on a second look at this run, away from its iterates",
        violated=1,
        constants=", ".join(sorted(looks[run].constants)),
        evidence=looks[run].evidence,
        **looks[run].errors._asdict(),
    )
    return [row | {"run": np.array([run])}]


def _violations(checks: list[Block], kind: str) -> Iterator[tuple[int, float, Violation]]:
    """Each violated row of one kind, with its run and its first failing step."""
    for block in checks:
        for row in np.flatnonzero((block["verdict"] == "violated") & (block["kind"] == kind)).tolist():
            stored = (block[name][row] for name in ("constants", *ConstantErrors._fields, "evidence"))
            yield row, block["first_violation"][row], Violation.of(*stored)


def _plainest(refutation: Violation) -> tuple[int, float]:
    """Sorts refutations: of the fewest constants first, and then by the most."""
    return len(refutation.constants), -refutation.errors.curvature_error


def _extremes(prepared: PreparedProblem, start: np.ndarray, steps: int) -> Iterator[np.ndarray]:
    """Points that show a curvature out of range, if the Hessian has one within reach of that many steps.

    On a quadratic with none, the run is also a run on one whose constants are true.
    """
    facts = prepared.facts
    base = start if prepared.x_star is None else prepared.x_star.astype(float)
    first = prepared.objective(start)[1] if prepared.x_star is None else start - base
    yield base
    for sign, limit in ((1, facts.beta), (-1, facts.lower)):
        if limit is None:
            continue

        def room(v: np.ndarray, sign: int = sign, limit: float = limit) -> np.ndarray:
            return sign * (limit * v - prepared.objective.hessian_product(base, v)) + MARGIN * facts.curvature_error * v

        if (direction := negative_direction(room, first, steps)) is not None:
            yield from base + np.outer((1 + np.linalg.norm(base)) * np.array([1, 1e-2, 1e-4]), direction)


def _refutation(steps: Steps) -> Violation | None:
    """The plainest refutation that an audit finds on one of the steps."""
    lanes, every = np.arange(len(steps.k)), np.ones(steps.k.shape, bool)
    checks = []
    for audit in AUDITS:
        tally = VerdictCounts(audit, steps, len(lanes))
        if tally.applies.any():
            tally.add(lanes, steps, judge(audit, steps, every.shape), every, ~every)
            checks.append(tally.rows())
    return min((violation for _, _, violation in _violations(checks, "audit")), key=_plainest, default=None)


def _hole(
    prepared: PreparedProblem, start: np.ndarray, steps: int, x: np.ndarray, values: np.ndarray
) -> Violation | None:
    """A smooth loss is finite. Beyond where momentum could have gone, an overflow is the method's own doing."""
    if not (beta := prepared.facts.beta) or "beta" in prepared.facts.estimated:
        return None
    reach = steps**2 * np.linalg.norm(prepared.objective(start)[1]) / beta
    for distance, value in zip(np.linalg.norm(x - start, axis=1), values, strict=True):
        if distance <= reach and not np.isfinite(value):
            return Violation.of("beta", np.inf, np.inf, f"the loss is {value} at {distance:.3g} from the start")
    return None


def _as_steps(prepared: PreparedProblem, x: np.ndarray, values: np.ndarray, g: np.ndarray) -> Steps:
    """Pairs of the points, each as a run of one step. The first point is the minimiser, if that is known."""
    errors = prepared.noise.errors(x)
    later, earlier = np.arange(len(x))[:, None], np.arange(len(x))
    chosen = (earlier < later) & ((earlier == 0) | (earlier >= later - _LAG) | (earlier >= len(x) - _LAST))
    pairs = np.argwhere(chosen)
    slices = np.array_split(pairs, min(len(pairs) * x.shape[1] // 2**18 + 1, len(pairs)))
    sums = [
        [term.sum(axis=-1) for term in product_terms(x[ends], g[ends], x[ends[:, :1]], g[ends[:, :1]], x[0])]
        for ends in slices
    ]
    columns = named(np.stack([values[pairs], *np.concatenate(sums, axis=1), 0 * pairs, 0 * pairs]))
    columns |= {"value_error": errors[pairs, 0], "grad_error": errors[pairs, 1]}
    start = {name: column[:, :1] for name, column in columns.items()}
    constants, rounding = Constants(prepared.facts, {}, 1), Rounding(prepared.dtype, from_start=False)
    return Steps(constants, rounding, np.ones((len(pairs), 1), int), columns, start, no_totals(len(pairs)))
