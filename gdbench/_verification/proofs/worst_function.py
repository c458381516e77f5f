"""The function of the class that passes through the solver's points, values and gradients, as a `Problem`.

With M = 1 − μ and c_i = φ_i − q_i·x_i + ‖q_i‖²/(2M) for each point, x* included, it is

    f(y) = μ‖y‖²/2 + max over a in the simplex of  Σ a_i(q_i·y + c_i) − ‖Σ a_i q_i‖²/(2M),

whose gradient is μy + Σ a_i q_i. It is in the class whatever the numbers. With every c_i ≤ 0, its minimum is f(0) = 0.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from gdbench._core.constants import Constant
from gdbench._core.problem import Problem
from gdbench._verification.proofs.programme import Programme, Solution

Vector = Float[Array, " dim"]
Weights = Float[Array, " points"]

# A worst function is good enough within this share of the bound.
CLOSE = 3e-5
# The most of R², and so of the measure, that added coordinates may take, in turn.
_ADDED_SHARES = (1e-5, 0.0, 1e-4, 3e-3)


class Pieces(NamedTuple):
    """The q_i and c_i, with x* first."""

    slopes: Any
    offsets: Any
    mu: Any


class _Search(NamedTuple):
    """The active-set method's weights, those that are free to be positive, and the one that was last set free."""

    weights: Weights
    free: Bool[Array, " points"]
    newest: Int[Array, ""]
    turns: Int[Array, ""]
    done: Bool[Array, ""]


def _best_on_face(y: Vector, pieces: Pieces, free: Bool[Array, " points"], base: Int[Array, ""]) -> Weights:
    """The best weights of any sign that are 0 outside `free`. Slopes are taken from that of `base`, which is free."""
    slopes, offsets, mu = pieces
    is_unknown = free & (jnp.arange(len(free)) != base)
    edges = jnp.where(is_unknown[:, None], slopes - slopes[base], 0)
    rises = jnp.where(is_unknown, offsets - offsets[base], 0) + edges @ (y - slopes[base] / (1 - mu))
    squares = jnp.sum(edges**2, axis=1)
    lengths = jnp.sqrt(jnp.where(squares > 0, squares, 1))
    # A ridge at the size of rounding keeps slopes that are nearly dependent from giving a singular factor.
    ridge = jnp.where(squares > 0, jnp.finfo(y.dtype).eps, 1)
    factor = jnp.linalg.qr(jnp.vstack([edges.T / lengths, jnp.diag(ridge)]), mode="r")
    others = is_unknown * (1 - mu) * jax.scipy.linalg.cho_solve((factor, False), rises / lengths) / lengths
    return others.at[base].set(1 - others.sum())


def _support(y: Vector, pieces: Pieces) -> tuple[Bool[Array, " points"], Int[Array, ""]]:
    """Marks the best weights that are positive, and gives the place of the largest."""
    slopes, offsets, mu = pieces
    places = jnp.arange(len(offsets))

    def turn(search: _Search) -> _Search:
        base = search.weights.argmax()
        target = _best_on_face(y, pieces, search.free, base)
        room = jnp.where(target < 0, search.weights / (search.weights - target), jnp.inf)
        is_blocked = room.min() < jnp.inf
        weights = search.weights + jnp.minimum(room.min(), 1) * (target - search.weights)
        gains = (slopes - slopes[base]) @ (y - weights @ slopes / (1 - mu)) + (offsets - offsets[base])
        gains = jnp.where(search.free, 0, gains)
        changed = jnp.where(is_blocked, room.argmin(), gains.argmax())
        # Only rounding can block a weight that has just been set free.
        done = jnp.where(is_blocked, changed == search.newest, ~(gains.max() > 0))
        free = search.free ^ ((places == changed) & (is_blocked | ~done))
        newest = jnp.where(is_blocked, -1, changed)
        return _Search(jnp.maximum(weights, 0) * free, free, newest, search.turns + 1, done)

    first = jnp.argmax(slopes @ y + offsets - jnp.sum(slopes**2, axis=1) / (2 * (1 - mu)))
    start = _Search((places == first).astype(y.dtype), places == first, 0 * first - 1, 0 * first, jnp.array(False))
    end = lax.while_loop(lambda search: ~search.done & (search.turns < 8 * len(places)), turn, start)
    return end.free, end.weights.argmax()


def _at(y: Vector, pieces: Pieces, weights: Weights) -> tuple[Float[Array, ""], Vector]:
    slope = weights @ pieces.slopes
    value = pieces.mu * (y @ y) / 2 + weights @ pieces.offsets + slope @ (y - slope / (2 * (1 - pieces.mu)))
    return value, pieces.mu * y + slope


def _value_and_grad(y: Vector, pieces: Pieces) -> tuple[Float[Array, ""], Vector]:
    return _at(y, pieces, _best_on_face(y, pieces, *_support(lax.stop_gradient(y), pieces)))


@jax.custom_jvp
def _value(y: Vector, pieces: Pieces) -> Float[Array, ""]:
    return _value_and_grad(y, pieces)[0]


@_value.defjvp
def _derivative(primals: Any, tangents: Any) -> Any:
    """The weights are optimal, so their own derivative adds nothing but rounding."""
    value, gradient = _value_and_grad(*primals)
    return value, gradient @ tangents[0]


def worst(y: Vector, pieces: Pieces) -> Float[Array, ""]:
    """The loss. Problems are named after it."""
    return _value(jnp.asarray(y), jax.tree.map(jnp.asarray, pieces))


def _excess(programme: Programme, basis: np.ndarray, values: np.ndarray) -> Float[np.ndarray, "points+1 points+1"]:
    """The left side of each pair's inequality."""
    x = programme.positions @ basis
    q = programme.gradients @ basis
    phi = np.append(values, 0)
    change = q[:, None] - q
    return phi - phi[:, None] + np.sum(q * (x[:, None] - x) + change**2 / (2 * (1 - programme.mu)), axis=-1)


def _feasible(programme: Programme, solution: Solution, most_added: float) -> tuple[np.ndarray, np.ndarray]:
    """The basis as vectors, and the φ_i.

    The solver meets each inequality only to within some ε. That moves the gradients by up to √ε, which can throw a
    method off its path. So coordinates are added on which φ is a quadratic, which meets them with room to spare.
    """
    squared_lengths = np.abs(solution.gram.diagonal())
    lengths = np.sqrt(squared_lengths)
    units = np.maximum(lengths, 1e-6 * programme.first_scales().basis)
    eigenvalues, eigenvectors = np.linalg.eigh(solution.gram / np.outer(units, units))
    basis = units[:, None] * eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))

    curvatures = np.r_[np.geomspace(1e-4, 0.5, 12), 1 - np.geomspace(1e-3, 0.25, 4)]
    spare = programme.on_hubers(curvatures, np.array([np.inf]))
    spare_values = spare.values.sum(axis=1)
    room = -_excess(programme, spare.basis, spare_values)
    needed = np.divide(_excess(programme, basis, solution.values), room, out=np.zeros_like(room), where=room > 0)
    share = min(needed.max(), most_added / len(curvatures))
    widened = np.hstack([basis, np.sqrt(share) * spare.basis])
    return np.linalg.qr(widened.T).R.T, solution.values + share * spare_values


def worst_functions(programme: Programme, solution: Solution, name: str, least_points: int = 0) -> Iterator[Problem]:
    """Candidates, the likeliest first. Padding up to `least_points` changes nothing but their size."""
    simple = programme.simple_runs
    best = simple.measures.argmax()
    if simple.measures[best] >= (1 - 3 * CLOSE) * solution.reached:
        yield _through(programme, simple.basis[:, [best]], simple.values[:, best], name, least_points)
    for share in _ADDED_SHARES:
        yield _through(programme, *_feasible(programme, solution, share), name, least_points)


def _through(programme: Programme, basis: np.ndarray, values: np.ndarray, name: str, least_points: int) -> Problem:
    """Its coordinates are the principal axes of the method's path."""
    *_, axes = np.linalg.svd(programme.positions @ basis)
    basis = basis @ axes.T
    basis = basis * np.where(basis[0] < 0, -1, 1)
    radius = np.linalg.norm(basis[0])
    basis = basis / radius

    slopes = basis[1:]
    x = programme.positions[:-1] @ basis
    offsets = values / radius**2 + np.sum(slopes * (slopes / (2 * (1 - programme.mu)) - x), axis=1)
    points = max(least_points, len(slopes))
    padding = (0, points + 1 - basis.shape[1])
    offsets = np.pad(np.minimum(offsets, 0), (1, points - len(slopes)))
    slopes = np.pad(slopes, [(1, points - len(slopes)), padding])
    x0 = np.pad(basis[0], padding)
    return Problem(
        worst,
        x0,
        data=Pieces(slopes, offsets, programme.mu),
        name=name,
        beta=Constant(1, "bound"),
        mu=Constant(programme.mu, "bound"),
        f_star=Constant(0, "exact"),
        x_star=np.zeros_like(x0),
    )
