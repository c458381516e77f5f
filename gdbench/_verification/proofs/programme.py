"""The performance-estimation programme of Drori and Teboulle, and of Taylor, Hendrickx and Glineur.

With β = 1 and x* = 0, write f = μ‖x‖²/2 + φ. Then φ is convex and (1 − μ)-smooth, and points x_i with gradients q_i
and values φ_i come from such a function if and only if, for every ordered pair,

    φ_j − φ_i + q_j·(x_i − x_j) + ‖q_i − q_j‖²/(2(1 − μ)) ≤ 0.

The unknowns are the φ_i and the Gram matrix of the basis (x₀, q_0, q_1, …). x* is the last point, with all three 0.
Working with φ in place of f keeps the matrices sparse, and loses no digits where the method converges fast.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import clarabel
import numpy as np
from jaxtyping import Float
from scipy import sparse

Measure = Literal["gap", "gradient", "distance"]


class Scales(NamedTuple):
    """About how large each vector of the basis, each φ_i and the measure can be. The solver works in these units."""

    basis: Float[np.ndarray, " basis"]
    values: Float[np.ndarray, " points"]
    measure: float

    def fitted_to(self, solution: Solution) -> Scales:
        lengths = np.sqrt(np.abs(np.diag(solution.gram)))
        basis = np.r_[1, np.maximum(self.basis, lengths)[1:]]
        return Scales(basis, np.maximum(self.values, solution.values), max(self.measure, solution.reached))


class Solution(NamedTuple):
    """The worst case, and the multipliers of the pairs and of ‖x₀‖² ≤ 1 that show it to be."""

    gram: Float[np.ndarray, "basis basis"]
    values: Float[np.ndarray, " points"]
    reached: float
    pairs: Float[np.ndarray, "points+1 points+1"]
    start: float


class Runs(NamedTuple):
    """The method on some functions of one variable."""

    basis: Float[np.ndarray, "basis functions"]
    values: Float[np.ndarray, "points functions"]
    measures: Float[np.ndarray, " functions"]


def objective(measure: Measure, mu: Any, x: np.ndarray, q: np.ndarray) -> tuple[int, np.ndarray]:
    """The measure at a point as the weight of its φ and a quadratic form, in floats or in fractions."""
    if measure == "gap":
        return 1, np.outer(x, x * (mu / 2))
    vector = q + mu * x if measure == "gradient" else x
    return 0, np.outer(vector, vector)


@dataclass(frozen=True, eq=False)
class Programme:
    """Point i is x₀ − Σ_j steps[i, j]·∇f(x_j). The measure is taken at the point `last`."""

    steps: Float[np.ndarray, "points points"]
    last: int
    mu: float
    measure: Measure

    @cached_property
    def gradients(self) -> Float[np.ndarray, "points+1 basis"]:
        """Each q_i in the basis."""
        return np.eye(len(self.steps) + 1, k=1)

    @cached_property
    def positions(self) -> Float[np.ndarray, "points+1 basis"]:
        """Each x_i in the basis."""
        x = np.zeros_like(self.gradients)
        for i, row in enumerate(self.steps):
            x[i] = -row @ (self.gradients + self.mu * x)[:-1]
            x[i, 0] += 1
        return x

    def on_hubers(self, curvatures: np.ndarray, widths: np.ndarray) -> Runs:
        """From x₀ = 1, where φ is a Huber function of one variable, at each share of the curvature and each width."""
        curvature, width = (axis.ravel() for axis in np.meshgrid((1 - self.mu) * curvatures, widths))
        basis = [np.ones_like(width)]
        values = []
        for row in self.positions[:-1]:
            x = row[: len(basis)] @ np.array(basis)
            inner = np.clip(x, -width, width)
            basis.append(curvature * inner)
            values.append(curvature * inner * (x - inner / 2))
        x = self.positions[self.last] @ np.array(basis)
        measures = {
            "gap": values[self.last] + self.mu * x**2 / 2,
            "gradient": (basis[self.last + 1] + self.mu * x) ** 2,
            "distance": x**2,
        }
        return Runs(np.array(basis), np.array(values), measures[self.measure])

    @cached_property
    def simple_runs(self) -> Runs:
        """On some quadratics and Huber functions."""
        curvatures = np.r_[np.linspace(0, 1, 21), np.geomspace(1e-6, 1, 25)]
        return self.on_hubers(curvatures, np.r_[np.inf, np.geomspace(1e-5, 1, 26)])

    def first_scales(self) -> Scales:
        runs = self.simple_runs
        return Scales(np.abs(runs.basis).max(axis=1), runs.values.max(axis=1), runs.measures.max())

    def solve(self, scales: Scales, margin: float) -> Solution:
        """Adds `margin` times the scaled trace and values to the measure, which leaves the multipliers room to round.

        The multipliers are Clarabel's variables. As its dual solution they would have two digits fewer.
        """
        count = len(self.steps)
        x = self.positions * scales.basis
        q = self.gradients * scales.basis
        # Clarabel takes a symmetric matrix as its upper triangle by columns, with √2 off the diagonal.
        columns, rows = np.tril_indices(count + 1)
        weights = np.where(rows == columns, 1, math.sqrt(2))

        def inner(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return (a[:, rows] * b[:, columns] + a[:, columns] * b[:, rows]) * weights / 2

        i, j = np.nonzero(~np.eye(count + 1, dtype=bool))
        value_scales = np.append(scales.values, 0)
        pair_scales = np.maximum(value_scales[i], value_scales[j])
        values = np.diag(value_scales)[:, :count]
        change = q[i] - q[j]
        on_gram = inner(q[j], x[i] - x[j]) + inner(change, change) / (2 * (1 - self.mu))
        on_values = values[j] - values[i]
        pairs = np.hstack([on_gram, on_values]) / pair_scales[:, None]
        constraints = sparse.vstack([sparse.csr_array(pairs), sparse.eye_array(1, pairs.shape[1])])

        value_weight, form = objective(self.measure, self.mu, x[self.last], q[self.last])
        gain = np.r_[form[rows, columns] * weights, value_weight * values[self.last]] / scales.measure
        room = margin * np.r_[rows == columns, np.ones(count)]
        duals, unknowns = _least_bound(constraints, gain + room, count + 1, margin)

        gram = np.zeros((count + 1, count + 1))
        gram[rows, columns] = gram[columns, rows] = unknowns[: len(weights)] / weights
        multipliers = np.zeros((count + 1, count + 1))
        multipliers[i, j] = duals[:-1] / pair_scales
        return Solution(
            gram=gram * np.outer(scales.basis, scales.basis),
            values=unknowns[len(weights) :] * scales.values,
            reached=float(gain @ unknowns * scales.measure),
            pairs=multipliers * scales.measure,
            start=float(duals[-1] * scales.measure),
        )


def _least_bound(constraints: Any, gain: np.ndarray, basis: int, margin: float) -> tuple[np.ndarray, np.ndarray]:
    """The multipliers with the least last one whose sum of constraints outweighs the gain, and the worst unknowns."""
    count = constraints.shape[0]
    matrix = -sparse.vstack([constraints.T, sparse.eye_array(count)], format="csc")
    limits = np.r_[-gain, np.zeros(count)]
    cones = [clarabel.PSDTriangleConeT(basis), clarabel.NonnegativeConeT(basis - 1 + count)]
    cost = np.r_[np.zeros(count - 1), 1]

    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.direct_solve_method = "faer"
    settings.max_threads = 1
    settings.chordal_decomposition_enable = False
    settings.equilibrate_enable = False  # It would undo the scales.
    settings.tol_feas = settings.tol_gap_abs = settings.tol_gap_rel = margin / 30
    found = clarabel.DefaultSolver(sparse.csc_array((count, count)), cost, matrix, limits, cones, settings).solve()
    return np.array(found.x), np.array(found.z)[: len(gain)]
