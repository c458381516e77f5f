"""Reads a method's real `init` and `step` as a recurrence: each point is x₀ minus a combination of gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from gdbench._core.facts import Facts
from gdbench._core.layout import Layout
from gdbench._core.method import HostMethod, Method
from gdbench._core.oracle import Oracle, Skip
from gdbench._core.sampling import Stream, step_key
from gdbench._core.settings import Settings
from gdbench._tracing.linearity import Cell, Fault, Linear, LinearRun, queried
from gdbench._tracing.precision import working
from gdbench._tracing.traced import Traced, trace
from gdbench.errors import InputError, one_line

# The start and each gradient are given a unit vector of this length.
_BASIS = 256
FLAT = Layout.of(np.zeros(_BASIS))
# The coefficients must hold on these too, where a method that looks at sizes, shapes or positions would act otherwise.
OTHER_LAYOUTS = (
    Layout.of(
        {"scale": np.zeros(()), "bias": np.zeros(4099), "weight": np.zeros((7, 33)), "kernel": np.zeros((3, 3, 2, 5))}
    ),
    Layout.of(np.zeros(2)),
)
# Coefficients that were worked out in float32 are the same within this share.
SAME = 3e-7
_ROUNDING = 1e-13
_MOST_CAUSES = 5
_NOT_ALIKE = "it does not treat all coordinates alike, whatever the size, the shape and the names of the parameters"


class NoProof(InputError):
    """The method is not one whose worst case can be proved. `cause` says why."""

    def __init__(self, cause: str, name: str = "The method") -> None:
        super().__init__(f"{name} gets no proof, since {cause}.")
        self.cause = cause

    @staticmethod
    def lacking(skip: Skip) -> NoProof:
        remedy = ", which `condition` gives" if "strong convexity" in str(skip) else ""
        return NoProof(f"it {skip}{remedy}")


class Setup(NamedTuple):
    """A method at one point of its settings, and what it is told: the problem's constants, a horizon and its claims."""

    method: Method
    settings: Settings
    facts: Facts
    horizon: int
    claims: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Recurrence:
    """Row i of `queries` and row k − 1 of `iterates` have the h for which y_i and x_k are x₀ − Σ_j h_j·∇f(y_j)."""

    queries: Float[np.ndarray, "gradients gradients"]
    iterates: Float[np.ndarray, "steps gradients"]

    def up_to(self, step: int) -> tuple[Float[np.ndarray, "points points"], int]:
        """The same rows for the distinct points on which an iterate depends, and the iterate's place among them."""
        rows = np.vstack([self.queries, self.iterates[step - 1]])
        is_needed = np.append(rows[-1] != 0, True)
        for index in reversed(range(len(self.queries))):
            if is_needed[index]:
                is_needed[:-1] |= rows[index] != 0
        # `merging` adds up the columns of the gradients that were taken at one point.
        merging = np.zeros((len(rows), len(rows)))
        points: list[np.ndarray] = []
        for index in np.flatnonzero(is_needed).tolist():
            row = rows[index] @ merging[:-1]
            is_same = [np.abs(row - point).max() <= _ROUNDING * np.abs(row).max() for point in points]
            place = [*is_same, True].index(True)
            merging[index, place] = 1
            if place == len(points):
                points.append(row)
        return np.array(points)[:, : len(points)], place

    def scale_from(self, other: Recurrence) -> float | None:
        """The number by which the other's coefficients are multiplied in this one, if there is one."""
        if self.queries.shape != other.queries.shape:
            return None
        ours, theirs = (np.vstack([each.queries, each.iterates]) for each in (self, other))
        scale = np.abs(ours).sum() / (np.abs(theirs).sum() or 1)
        is_multiple = np.abs(ours - scale * theirs).max(initial=0) <= SAME * np.abs(ours).max(initial=0)
        return float(scale) if is_multiple else None

    def is_followed(self, setup: Setup, layout: Layout, steps: int) -> bool:
        """Whether the method's first iterates on such parameters are these, with the gradients divided by its β."""
        vectors = np.random.default_rng(0).random((len(self.queries) + 1, layout.dim))
        vectors[0] = 0
        _, found = _points(setup, layout, steps, vectors * (setup.facts.beta or 1))
        expected = -self.iterates[:steps] @ vectors[1:]
        return bool(np.abs(found - expected).max() <= SAME * np.abs(expected).max())


def read(setup: Setup, steps: int, elsewhere: Sequence[Setup] = ()) -> Recurrence:
    """The first `steps` steps. Raises `NoProof` unless they are linear, and the same wherever the origin is.

    `elsewhere` has the method as it is set up for the `OTHER_LAYOUTS`, where every coordinate must take them too.
    """
    if isinstance(setup.method, HostMethod):
        raise NoProof("it steps in Python, where JAX cannot trace it")
    queries, iterates = _points(setup, FLAT, steps, np.eye(_BASIS))
    rows = np.vstack([queries, iterates])
    if not np.isfinite(rows).all():
        raise NoProof("its coefficients are not finite")
    used = len(queries) + 1
    others = zip(elsewhere, OTHER_LAYOUTS, strict=False)
    if rows[:, used:].any() or not all(_is_alike(*other, steps, rows[:, :used]) for other in others):
        raise NoProof(_NOT_ALIKE)
    if _moves_with_origin(rows):  # A coefficient such as 1 − c may only have been rounded to float32.
        widened = np.vstack(_points(setup, FLAT, steps, np.eye(_BASIS), widened=True))
        if _moves_with_origin(widened):
            raise NoProof("it scales x itself, as weight decay does, so its worst case depends on where the origin is")
    return Recurrence(-queries[:, 1:used], -iterates[:, 1:used])


def _moves_with_origin(rows: Float[np.ndarray, "points basis"]) -> bool:
    return bool(np.abs(rows[:, 0] - 1).max() > _ROUNDING * max(np.abs(rows).max(), 1))


def _is_alike(setup: Setup, layout: Layout, steps: int, rows: Float[np.ndarray, "points basis"]) -> bool:
    """A linear map that is right on random vectors is right on all, so one run settles it."""
    vectors = np.random.default_rng(0).random((rows.shape[1], layout.dim))
    try:
        found = np.vstack(_points(setup, layout, steps, vectors))
    except _Untraceable:  # It takes its parameters as one array.
        found = np.vstack(_points(setup, Layout.of(vectors[0]), steps, vectors))
    return len(found) == len(rows) and np.abs(found - rows @ vectors).max() <= 1e-11 * np.abs(found).max()


class _Untraceable(NoProof):
    pass


def _as_point(cell: Cell) -> np.ndarray:
    if isinstance(cell, Fault):
        causes = "; ".join(cell.causes[:_MOST_CAUSES])
        raise NoProof(f"it is not linear in its gradients. On their way into a step it uses {causes}")
    if not isinstance(cell, Linear):
        raise NoProof("it goes to a fixed point, so its worst case depends on where the origin is")
    return cell.value


def _points(
    setup: Setup, layout: Layout, steps: int, vectors: Float[np.ndarray, "basis dim"], widened: bool = False
) -> tuple[Float[np.ndarray, "gradients dim"], Float[np.ndarray, "steps dim"]]:
    """Where it asks for gradients, and its iterates, if its start and those gradients are the vectors in turn."""
    queries = []

    def gradient(point: Cell) -> Linear:
        queries.append(_as_point(point))
        if len(queries) == len(vectors):
            raise NoProof(f"it takes more than {len(vectors) - 1} gradients")
        return Linear(vectors[len(queries)])

    run = LinearRun(gradient, widened)
    seed = Fault(("random numbers",))
    x = Linear(vectors[0])
    iterates = []
    with working(), np.errstate(all="ignore"):
        init = _traced(setup, layout, _init, None)
        state, _ = run.run(init.jaxpr, [seed, np.array(0), x], list(map(run.constant, init.arrays)))
        shapes = init.shapes
        if "MaskedState" in str(jax.tree.structure(shapes)):  # optax's mask may pick leaves that no layout here has.
            raise NoProof(_NOT_ALIKE)
        traced_for = None
        for k in range(steps):
            if k == 0 or shapes != traced_for:
                step = _traced(setup, layout, _step, shapes)
                traced_for = shapes
                shapes = step.shapes[1]
            (x, *state), _ = run.run(step.jaxpr, [seed, np.array(k), x, *state], list(map(run.constant, step.arrays)))
            iterates.append(_as_point(x))
    return np.reshape(queries, (len(queries), layout.dim)), np.array(iterates)


def _init(setup: Setup, f: Oracle, x: jax.Array, _: None) -> Any:
    assert setup.method.init is not None
    return setup.method.init(x, f, **setup.settings)


def _step(setup: Setup, f: Oracle, x: jax.Array, state: Any) -> tuple[jax.Array, Any]:
    result = setup.method.step(x, state, f, **setup.settings)
    if not isinstance(result, tuple) or len(result) != 2 or result[0].shape != x.shape:
        raise TypeError("step must return (x, state), where x has the shape that it came with")
    return result


def _traced(setup: Setup, layout: Layout, function: Callable[..., Any], state: Any) -> Traced:
    def observe(point: jax.Array, _rows: Any = None) -> tuple[jax.Array, jax.Array]:
        return queried(point, "the value of f")[0], queried(point)

    def call(seed: jax.Array, k: jax.Array, x: jax.Array, state: Any) -> Any:
        facts = setup.facts
        oracle = Oracle(
            k=k,
            horizon=jnp.array(setup.horizon, int),
            layout=layout,
            claims=setup.claims,
            _key=partial(step_key, seed, Stream.METHOD, k),
            _observe=observe,
            _observe_all=observe,
            _batch=np.zeros(0, np.int32),  # type: ignore[arg-type]
            _rows=1,
            _iterate=x,
            _facts=replace(facts, dim=layout.dim),
            _constants={name: jnp.array(getattr(facts, name) or 0.0) for name in ("beta", "mu", "f_star")},
        )
        return function(setup, oracle, x, state)

    index = jax.ShapeDtypeStruct((), np.int64)
    try:
        return trace(call, "float64", index, index, jax.ShapeDtypeStruct((layout.dim,), np.float64), state)
    except Skip as skip:
        raise NoProof.lacking(skip) from None
    except Exception as error:
        raise _Untraceable(f"it cannot be traced ({one_line(error)})") from error
