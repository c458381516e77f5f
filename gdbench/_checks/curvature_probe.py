"""Looks at a problem apart from any run: its curvature, for the active audit, and its shape, for the report."""

import math
import sys
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from gdbench._checks.prepared import PreparedProblem
from gdbench._core.constants import CONSTANTS
from gdbench._core.guarantee import MARGIN
from gdbench._core.lanczos import Ritz, lanczos
from gdbench._core.outcomes import Verdict
from gdbench._core.problem import Problem
from gdbench._core.records import ProbeResult, ProblemEntry, Surface
from gdbench._core.sampling import take_rows
from gdbench._tracing.fingerprint import fingerprint
from gdbench._tracing.precision import working
from gdbench.errors import one_line

PROBE = "curvature_probe"
PROBE_STATEMENT = "m ≤ e·d/‖d‖² ≤ β along the Hessian's extreme eigenvectors, found by Lanczos at x_0, 0 and x*"
_SHOWN_EIGENVALUES = 200
_GRID = 48
_FEWEST_STEPS = 24
# On minibatches, the curvature for tuning comes from as many batches as cost about this much.
_CURVATURE_WORK = 1e7
# How far from a point the curvature is tried, in units of 1 + ‖x‖. The first is the point itself.
_DISTANCES = np.array([0, 1, -1, 1e-2, -1e-2, 1e-4, 1e-6, 1e-9])

Vector = Float[np.ndarray, " dim"]


class _Hessian(NamedTuple):
    point: Vector
    spectrum: Ritz


class _Refutation(NamedTuple):
    """`error` is a share of the constant."""

    constant: str
    evidence: str
    error: float


def describe(prepared: PreparedProblem) -> ProblemEntry:
    """All that the results keep about a problem."""
    problem = prepared.problem
    key = (_measured, fingerprint(problem.spectrum, problem.sources))
    try:
        entry = prepared.measured(key, partial(_measured, prepared))
    except Exception as error:  # It evaluates the loss where no run goes, and the user's code may raise there.
        reason = f"the probe could not be made: {one_line(error)}"
        entry = ProblemEntry(problem.dim, probe=ProbeResult(Verdict.UNRESOLVED, reason))
    return _with_declared(prepared, entry)


def _with_declared(prepared: PreparedProblem, entry: ProblemEntry) -> ProblemEntry:
    problem = prepared.problem
    facts = prepared.declared
    entry = replace(
        entry,
        f_star_uncertainty=facts.f_star_uncertainty,
        quadratic=problem.quadratic,
        stochastic=facts.stochastic,
        penalty="" if problem.penalty is None else problem.penalty.name,
        family=problem.family,
        parameters=dict(problem.parameters),
        notes=list(problem.notes),
    )
    for name in CONSTANTS:
        value = facts.f_star if name == "f_star" else getattr(problem, name)
        if value is not None:
            source = getattr(value, "source", "declared")
            entry = replace(entry, **{name: float(value), f"{name}_source": source})  # type: ignore[arg-type]
    return entry


def _measured(prepared: PreparedProblem) -> ProblemEntry:
    problem = prepared.problem
    entry = ProblemEntry(problem.dim)
    start = problem.start_at(0)
    centre = start if prepared.x_star is None else prepared.x_star.astype(float)
    if problem.dim == 2:
        entry = replace(entry, surface=_surface(prepared, start, centre))
    is_at_minimiser = prepared.x_star is not None or problem.quadratic
    if prepared.declared.lower is None and not is_at_minimiser:  # There is nothing to audit, and no spectrum to show.
        return replace(entry, probe=_probe(prepared, []))
    hessians = _hessians(prepared, centre, start)
    entry = replace(entry, probe=_probe(prepared, hessians))

    local = hessians[0].spectrum.values if problem.spectrum is None else np.sort(problem.spectrum)
    # A penalty holds some coordinates still, so the whole Hessian no longer sets the final rate.
    if is_at_minimiser and problem.penalty is None and np.isfinite(local).all():
        shown = np.unique(np.linspace(0, len(local) - 1, _SHOWN_EIGENVALUES).round().astype(int))
        entry = replace(entry, local_mu=float(local[0]), local_beta=float(local[-1]), spectrum=local[shown].tolist())
    return entry


def start_curvature(prepared: PreparedProblem) -> float:
    """The size of the Hessian at the start, or 0 if that cannot be found. With minibatches, on some rows."""
    problem = prepared.problem
    start = problem.start_at(0)
    centre = start if prepared.x_star is None else prepared.x_star.astype(float)
    point = centre if problem.quadratic else start
    steps = _lanczos_steps(prepared, at_centre=bool((point == centre).all()))
    objective = prepared.objective
    try:
        if problem.sampler is not None:
            count = min(max(_CURVATURE_WORK // prepared.step_arithmetic, 1) * prepared.batch_size, problem.rows)
            rows = np.random.default_rng(0).choice(problem.rows, int(count), replace=False)
            with working():
                some = Problem(problem.loss, problem.x0, data=take_rows(problem.data, rows))
            objective = some.objective(prepared.dtype)
            steps = _FEWEST_STEPS
        spectrum = lanczos(partial(objective.hessian_product, point), problem.dim, steps)
    except Exception:  # It evaluates the loss where no run goes, and the user's code may raise there.
        return 0.0
    return float(np.nan_to_num(np.abs(spectrum.values).max()))


def _hessians(prepared: PreparedProblem, centre: Vector, start: Vector) -> list[_Hessian]:
    """At the minimiser, the start, and the origin, where the losses of linear models curve most."""
    points = [centre]
    if prepared.problem.quadratic and prepared.composite is not None:
        points = [start]  # Problems that differ only in their penalty then share it.
    # A quadratic has one Hessian. On large data, a family's own constants are not worth the passes of two more.
    is_one_enough = prepared.is_large and not prepared.problem.constants_from("declared")
    if not prepared.problem.quadratic and not is_one_enough:
        points += [start, np.zeros_like(start)]
    return [_hessian(prepared, point, at_centre=np.array_equal(point, points[0])) for point in points]


def _hessian(prepared: PreparedProblem, point: Vector, at_centre: bool) -> _Hessian:
    steps = _lanczos_steps(prepared, at_centre)
    product = partial(prepared.objective.hessian_product, point)
    key = (lanczos, prepared.loss_identity, fingerprint(point), steps)
    return _Hessian(point, prepared.cache.get(key, partial(lanczos, product, len(point), steps)))


def _lanczos_steps(prepared: PreparedProblem, at_centre: bool) -> int:
    """As many as are cheap for a loss of this size, and more where the spectrum will be drawn."""
    problem = prepared.problem
    if problem.penalty is not None and not problem.constants_from("declared"):
        return _FEWEST_STEPS  # A family's own constants, and no spectrum to draw.
    most = 128 if at_centre and problem.spectrum is None else 48
    steps = int(np.clip(2**27 // prepared.size, _FEWEST_STEPS, most))
    audits_mu = bool(problem.mu) and "mu" in problem.constants_from("declared")
    if at_centre and audits_mu and prepared.size < 2**21:
        return max(steps, min(2**31 // problem.dim**2, 1200))  # The bottom of a spectrum is slow to show.
    return steps


def _probe(prepared: PreparedProblem, hessians: list[_Hessian]) -> ProbeResult:
    """The active audit. A path from a random start misses a 1% error in beta."""
    facts = prepared.declared
    if facts.beta is None and facts.lower is None:
        return ProbeResult(Verdict.NOT_APPLICABLE, facts.lacks(["smooth"]) or "")
    if not any(np.isfinite(hessian.spectrum.values).all() for hessian in hessians):
        return ProbeResult(Verdict.UNRESOLVED, "the Hessian is not finite at the points that were tried")
    attempts = (
        _kink_at_start(prepared),
        _beyond_limit(prepared, hessians, facts.beta, 1, "smooth"),
        _beyond_limit(prepared, hessians, facts.lower, -1, "lower_curvature"),
    )
    found = [refutation for refutation in attempts if refutation is not None]
    if not found:
        return ProbeResult(Verdict.HELD, "not refuted where it looked, which does not confirm the constants")
    worst = min(found, key=lambda refutation: (refutation.constant in facts.estimated, -refutation.error))
    if worst.constant in facts.estimated:
        reason = f"{worst.constant} is only an estimate, so this is no accusation: {worst.evidence}"
        return ProbeResult(Verdict.UNRESOLVED, reason)
    error = float(min(worst.error, sys.float_info.max))  # JSON has no infinity.
    reason = "found by probing the loss, apart from any run"
    return ProbeResult(Verdict.VIOLATED, reason, worst.constant, worst.evidence, error)


def _kink_at_start(prepared: PreparedProblem) -> _Refutation | None:
    """Refutes beta if the gradient changes just beside the start by far more than beta and rounding allow."""
    beta = prepared.declared.beta
    if beta is None:
        return None
    start = prepared.problem.start_at(0)
    distance = math.sqrt(prepared.objective.eps) * (1 + np.linalg.norm(start))
    beside = start + distance * np.random.default_rng(0).standard_normal(len(start)) / len(start) ** 0.5
    jump = float(np.linalg.norm(prepared.objective(beside)[1] - prepared.objective(start)[1]))
    if not jump > 1e6 * beta * distance:
        return None
    grad_errors = prepared.noise.errors(np.stack([start, beside]))[:, 1]
    if not jump > MARGIN * grad_errors.sum():
        return None
    cause = "so the loss has a kink there or autodiff is wrong, as it is for a softplus written with abs"
    return _Refutation("beta", f"the gradient jumps by {jump:.3g} at x0, {cause}", math.inf)


def _beyond_limit(
    prepared: PreparedProblem, hessians: list[_Hessian], limit: float | None, sign: int, hypothesis: str
) -> _Refutation | None:
    """Refutes an upper limit on the curvature if `sign` is 1, and a lower one if it is −1."""
    if limit is None:
        return None
    facts = prepared.declared
    end = -1 if sign > 0 else 0
    extremes = np.array([sign * hessian.spectrum.values[end] for hessian in hessians])
    worst = int(np.nanargmax(extremes))
    if not extremes[worst] > sign * limit + MARGIN * facts.curvature_error:
        return None
    point, spectrum = hessians[worst]
    direction = spectrum.top if sign > 0 else spectrum.bottom
    with np.errstate(all="ignore"):
        seen, allowance = _secant(prepared, point, direction, sign)
    if not sign * (seen - limit) > allowance:
        return None
    error = (abs(seen - limit) + allowance) / abs(limit) if limit else math.inf
    (constant,) = facts.constants([hypothesis])
    return _Refutation(constant, f"curvature {seen:.12g} was seen", error)


def _secant(prepared: PreparedProblem, base: Vector, direction: Vector, sign: int) -> tuple[float, float]:
    """Of the curvatures between `base` and points along `direction`, the surest extreme, and its allowance.

    Autodiff can give any Hessian at a kink, so an accusation rests on real gradients and their rounding errors.
    """
    lengths = (1 + np.linalg.norm(base)) * _DISTANCES
    points = (base + lengths[:, None] * direction).astype(prepared.dtype).astype(float)
    gradients = np.array([prepared.objective(point)[1] for point in points])
    errors = prepared.noise.errors(points)[:, 1]
    moves = points[1:] - points[0]
    distance = np.linalg.norm(moves, axis=1)
    seen = np.vecdot(gradients[1:] - gradients[0], moves) / distance**2
    allowance = MARGIN * ((errors[1:] + errors[0]) / distance + prepared.declared.curvature_error)
    best = np.argmax(np.nan_to_num(sign * seen - allowance, nan=-np.inf))
    return float(seen[best]), float(allowance[best])


def _surface(prepared: PreparedProblem, start: Vector, centre: Vector) -> Surface:
    """Values on a grid around the start and the minimiser."""
    reach = 0.9 * np.abs(start - centre).max()
    if reach == 0:
        reach = 1.5 * max(np.abs(start).max(), 1)
    x1, x2 = ((start + centre) / 2 + np.linspace(-reach, reach, _GRID)[:, None]).T
    points = np.stack(np.meshgrid(x1, x2), axis=-1).reshape(-1, 2)
    values, _ = prepared.evaluations(points)
    if prepared.composite is not None:
        values = values + prepared.composite.value_at(points, points)
    values = values.reshape(_GRID, _GRID)
    finite = [[value if math.isfinite(value) else None for value in row] for row in values.tolist()]
    x_star = None if prepared.x_star is None else centre.tolist()
    return Surface(x1.tolist(), x2.tolist(), finite, x_star)
