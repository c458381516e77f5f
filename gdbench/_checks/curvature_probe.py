"""Looks at a problem apart from any run: its curvature, for the active audit, and its shape, for the report."""

import math
import sys
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gdbench._checks.prepared import PreparedProblem
from gdbench._core.constants import CONSTANTS
from gdbench._core.guarantee import MARGIN
from gdbench._core.lanczos import Ritz, lanczos
from gdbench.errors import one_line

PROBE = "curvature_probe"
PROBE_STATEMENT = "m ≤ e·d/‖d‖² ≤ β along the Hessian's extreme eigenvectors, found by Lanczos at x_0, 0 and x*"
_SHOWN_EIGENVALUES = 200
_GRID = 48


class _Refutation(NamedTuple):
    constant: str
    evidence: str
    error: float  # As a share of the constant.


def survey(prepared: PreparedProblem) -> dict[str, Any]:
    """Everything that the results keep about a problem, as JSON values."""
    problem, facts = prepared.problem, prepared.declared
    constants = {name: getattr(problem, name) for name in CONSTANTS} | {"f_star": facts.f_star}
    declared = {
        "dim": problem.dim,
        **{name: None if value is None else float(value) for name, value in constants.items()},
        **{
            f"{name}_source": getattr(value, "source", value if value is None else "declared")
            for name, value in constants.items()
        },
        "f_star_uncertainty": facts.f_star_uncertainty,
        "quadratic": problem.quadratic,
        "stochastic": facts.stochastic,
        "family": problem.family,
        "parameters": dict(problem.parameters),
    }
    try:
        return declared | _measured(prepared)
    except Exception as error:  # It evaluates the loss where no run goes, and the user's code may raise there.
        return declared | {
            "start_curvature": 0.0,
            "local_mu": None,
            "local_beta": None,
            "spectrum": [],
            "surface": None,
            "probe": {"verdict": "unresolved", "reason": f"the probe could not be made: {one_line(error)}"},
        }


def _measured(prepared: PreparedProblem) -> dict[str, Any]:
    problem = prepared.problem
    start = problem.start_at(0)
    centre = start if prepared.x_star is None else prepared.x_star.astype(float)
    # A quadratic has one Hessian. The origin is where the losses of linear models curve most.
    bases = [centre] if problem.quadratic else [centre, start, np.zeros_like(start)]
    spectra: list[Ritz] = []
    for index, base in enumerate(bases):
        steps = int(np.clip(2**27 // prepared.work, 24, 48 if index or problem.spectrum is not None else 128))
        if index == 0 and problem.mu and "mu" in problem.constants_from("declared") and prepared.work < 2**21:
            steps = max(steps, min(2**31 // problem.dim**2, 1200))  # The bottom of a spectrum is slow to show.
        same = next((ritz for ritz, other in zip(spectra, bases, strict=False) if (other == base).all()), None)
        spectra.append(same or lanczos(partial(prepared.objective.hessian_product, base), problem.dim, steps))
    local = spectra[0].values if problem.spectrum is None else np.sort(problem.spectrum)
    at_minimiser = (prepared.x_star is not None or problem.quadratic) and bool(np.isfinite(local).all())
    shown = local[np.unique(np.linspace(0, len(local) - 1, _SHOWN_EIGENVALUES).round().astype(int))]
    return {
        "start_curvature": float(np.nan_to_num(np.abs(spectra[0 if problem.quadratic else 1].values).max())),
        "local_mu": float(local[0]) if at_minimiser else None,
        "local_beta": float(local[-1]) if at_minimiser else None,
        "spectrum": shown.tolist() if at_minimiser else [],
        "surface": _surface(prepared, start, centre) if problem.dim == 2 else None,
        "probe": _probe(prepared, bases, spectra),
    }


def _secant(prepared: PreparedProblem, base: np.ndarray, direction: np.ndarray, sign: int) -> tuple[float, float]:
    """Of the curvatures between `base` and points along `direction`, the surest extreme, and its allowance.

    Autodiff can give any Hessian at a kink, so an accusation rests on real gradients and their rounding bounds.
    """
    lengths = (1 + np.linalg.norm(base)) * np.array([0, 1, -1, 1e-2, -1e-2, 1e-4, 1e-6, 1e-9])
    points = (base + lengths[:, None] * direction).astype(prepared.dtype).astype(float)
    gradients = np.array([prepared.objective(point)[1] for point in points])
    errors = prepared.noise.errors(points)[:, 1]
    moves = points[1:] - points[0]
    distance = np.linalg.norm(moves, axis=1)
    seen = np.vecdot(gradients[1:] - gradients[0], moves) / distance**2
    allowance = MARGIN * ((errors[1:] + errors[0]) / distance + prepared.declared.curvature_error)
    best = np.argmax(np.nan_to_num(sign * seen - allowance, nan=-np.inf))
    return float(seen[best]), float(allowance[best])


def _jump(prepared: PreparedProblem, start: np.ndarray) -> float:
    """How much the gradient changes just beside the start, if that is far more than beta and rounding allow."""
    distance = math.sqrt(prepared.objective.eps) * (1 + np.linalg.norm(start))
    points = np.stack(
        [start, start + distance * np.random.default_rng(0).standard_normal(len(start)) / len(start) ** 0.5]
    )
    change = float(np.linalg.norm(prepared.objective(points[1])[1] - prepared.objective(points[0])[1]))
    sudden = (
        change > 1e6 * prepared.problem.beta * distance and change > MARGIN * prepared.noise.errors(points)[:, 1].sum()
    )
    return change if sudden else 0.0


def _probe(prepared: PreparedProblem, bases: list[np.ndarray], spectra: list[Ritz]) -> dict[str, Any]:
    """The active audit's row of the checks table. A path from a random start misses a 1% error in beta."""
    facts = prepared.declared
    limits = [(1, facts.beta, "smooth"), (-1, facts.lower, "lower_curvature")]
    limits = [limit for limit in limits if limit[1] is not None]
    if not limits:
        return {"verdict": "not_applicable", "reason": facts.lacks(["smooth"])}
    if not any(np.isfinite(ritz.values).all() for ritz in spectra):
        return {"verdict": "unresolved", "reason": "the Hessian is not finite at the points that were tried"}
    failures = []
    if facts.beta is not None and (jump := _jump(prepared, prepared.problem.start_at(0))):
        cause = "so the loss has a kink there or autodiff is wrong, as it is for a softplus written with abs"
        failures.append(_Refutation("beta", f"the gradient jumps by {jump:.3g} at x0, {cause}", math.inf))
    for sign, limit, hypothesis in limits:
        assert limit is not None
        extremes = np.array([sign * ritz.values[-1 if sign > 0 else 0] for ritz in spectra])
        worst = int(np.nanargmax(extremes))
        if extremes[worst] > sign * limit + MARGIN * facts.curvature_error:
            direction = spectra[worst].top if sign > 0 else spectra[worst].bottom
            with np.errstate(all="ignore"):
                seen, allowance = _secant(prepared, bases[worst], direction, sign)
            if sign * (seen - limit) > allowance:
                error = (abs(seen - limit) + allowance) / abs(limit) if limit else math.inf
                name = facts.constants([hypothesis])[0]
                failures.append(_Refutation(name, f"curvature {seen:.12g} was seen", error))
    if not failures:
        return {
            "verdict": "held",
            "reason": "not refuted where it looked, which does not confirm the constants",
        }
    name, evidence, error = min(failures, key=lambda each: (each.constant in facts.estimated, -each.error))
    if name in facts.estimated:
        return {"verdict": "unresolved", "reason": f"{name} is only an estimate, so this is no accusation: {evidence}"}
    return {
        "verdict": "violated",
        "reason": "found by probing the loss, apart from any run",
        "constants": name,
        "evidence": evidence,
        "curvature_error": min(error, sys.float_info.max),  # JSON has no infinity.
    }


def _surface(prepared: PreparedProblem, start: np.ndarray, centre: np.ndarray) -> dict[str, Any]:
    """Values on a grid around the start and the minimiser: `values[i][j]` is at (x1[j], x2[i])."""
    reach = 0.9 * np.abs(start - centre).max() or 1.5 * max(np.abs(start).max(), 1)
    x1, x2 = ((start + centre) / 2 + np.linspace(-reach, reach, _GRID)[:, None]).T
    values = prepared.values(np.stack(np.meshgrid(x1, x2), axis=-1).reshape(-1, 2)).reshape(_GRID, _GRID)
    finite = [[value if np.isfinite(value) else None for value in row] for row in values.tolist()]
    x_star = None if prepared.x_star is None else centre.tolist()
    return {"x1": x1.tolist(), "x2": x2.tolist(), "values": finite, "x_star": x_star}
