"""The oracle of a method that runs in Python: NumPy in, NumPy out, and every evaluation counted."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Float, Int

from gdbench._core.facts import Facts
from gdbench._core.layout import Layout
from gdbench._core.oracle import PENALTY, Knowledge, Penalising, checked_rows
from gdbench._core.penalty import Bounds
from gdbench._core.sampling import Stream, step_key

Vector = Float[np.ndarray, " dim"]
Rows = Int[np.ndarray, " rows"]

# What a run notes beside the constants that it has read, once it has drawn a random number.
SEED = "seed"


def is_real(array: np.ndarray) -> bool:
    return array.dtype.kind in "fiu" or array.dtype.name == "bfloat16"


class Observation(NamedTuple):
    """`gradient` is what the method sees, which is `exact_gradient` with any noise."""

    value: np.floating
    gradient: Vector
    exact_gradient: Vector


class Draw(NamedTuple):
    """What an evaluation depends on, besides the point. With `rows` None it is of the true loss, with any noise."""

    rows: Rows | None
    seed: int
    k: int


class Observer(Protocol):
    def observe(self, draw: Draw, x: Vector) -> Observation: ...

    def hessian_product(self, draw: Draw, x: Vector, direction: Vector) -> Vector: ...


class Cost(NamedTuple):
    """The evaluations so far, and the rows that each kind has read."""

    values: int = 0
    gradients: int = 0
    value_rows: int = 0
    gradient_rows: int = 0

    @property
    def rows(self) -> int:
        """A value and a gradient share theirs."""
        return max(self.value_rows, self.gradient_rows)


class HostProblem(NamedTuple):
    """What the oracles of a batch share. `rows` is 1 without minibatches."""

    observer: Observer
    facts: Facts
    layout: Layout
    dtype: np.dtype
    rows: int
    horizon: int
    claims: frozenset[str]
    penalty: Penalising | None = None
    bounds: Bounds | None = None


class HostOracle(Knowledge):
    """What a Python method gets as `f`. It has the attributes of `Oracle`, `rng` and `bounds`.

    It keeps no array that it is given, and no array that it returns, so a method may change either in place.

    Args:
        problem: What is evaluated.
        seed: The run's.
        read: Gains the name of each constant that the method reads.
        admit: Is shown each point before it is evaluated, and the cost with it. It may raise, to end the step.
    """

    def __init__(self, problem: HostProblem, seed: int, read: set[str], admit: Callable[[Vector, Cost], None]) -> None:
        self.k = 0
        self.horizon = problem.horizon
        self.layout = problem.layout
        self.claims = problem.claims
        self.cost = Cost()
        self._problem = problem
        self._seed = seed
        self._admit = admit
        self._facts = problem.facts
        self._rows = problem.rows
        self._read = read
        self._penalty = problem.penalty
        self._batch: Rows | None = None
        self._rng: np.random.Generator | None = None
        self._last: tuple[bytes, Observation] | None = None
        self._gradients_before = 0
        self._ends_on_gradient = False

    def begin_step(self, k: int, batch: Rows | None) -> None:
        self.k = k
        self._batch = batch
        self._gradients_before = self.cost.gradients
        if self._facts.stochastic:
            self._last = None

    @property
    def draw(self) -> Draw:
        """That of every evaluation in this step, unless it is given other rows."""
        return Draw(self._batch, self._seed, self.k)

    def recall(self, x: Vector) -> Observation | None:
        """The last evaluation, if it was at x."""
        if self._last is not None and self._last[0] == x.tobytes():
            return self._last[1]
        return None

    def has_only_gradient_at(self, x: Vector) -> bool:
        """Whether this step has taken one gradient, and that at x."""
        has_one = self.cost.gradients == self._gradients_before + 1
        return has_one and self._ends_on_gradient and self.recall(x) is not None

    def remember(self, x: Vector, observation: Observation) -> None:
        self._last = (x.tobytes(), observation)

    def _point(self, x: Any) -> Vector:
        point = np.asarray(x)
        if point.shape != (self.layout.dim,) or not is_real(point):
            raise TypeError(
                f"f takes a real vector of shape ({self.layout.dim},), and got {point.dtype} of shape {point.shape}"
            )
        return point.astype(self._problem.dtype, copy=False)

    def _charge(self, x: Vector, draw: Draw, values: int, gradients: int) -> None:
        rows = self._rows if draw.rows is None else len(draw.rows) or self._rows
        self._ends_on_gradient = bool(gradients)
        old = self.cost
        self.cost = Cost(
            old.values + values,
            old.gradients + gradients,
            old.value_rows + values * rows,
            old.gradient_rows + gradients * rows,
        )
        self._admit(x, self.cost)

    def _observed(self, x: Any, rows: Any, values: int, gradients: int) -> Observation:
        point = self._point(x)
        draw = self.draw
        if rows is not None:
            self.require("minibatches")
            draw = draw._replace(rows=checked_rows(rows, np).astype(np.int32))
        self._charge(point, draw, values, gradients)
        if rows is not None:
            return self._problem.observer.observe(draw, point)
        observation = self.recall(point)
        if observation is None:
            observation = self._problem.observer.observe(draw, point)
            self.remember(point, observation)
        return observation

    def value_and_grad(self, x: Any, rows: Any = None) -> tuple[np.floating, Vector]:
        """On this step's batch, or on the `rows` that are given."""
        observation = self._observed(x, rows, values=1, gradients=1)
        return observation.value, observation.gradient.copy()

    def value(self, x: Any, rows: Any = None) -> np.floating:
        return self._observed(x, rows, values=1, gradients=0).value

    __call__ = value

    def grad(self, x: Any, rows: Any = None) -> Vector:
        return self._observed(x, rows, values=0, gradients=1).gradient.copy()

    def full_grad(self, x: Any) -> Vector:
        """The gradient on all the rows, which costs one pass."""
        if not self._facts.minibatches:
            return self.grad(x)
        point = self._point(x)
        draw = self.draw._replace(rows=None)
        self._charge(point, draw, values=0, gradients=1)
        return self._problem.observer.observe(draw, point).gradient.copy()

    def hvp(self, x: Any, direction: Any) -> Vector:
        """The Hessian at x times `direction`."""
        point = self._point(x)
        self._charge(point, self.draw, values=0, gradients=1)
        return self._problem.observer.hessian_product(self.draw, point, self._point(direction))

    @property
    def batch(self) -> Rows:
        """The indices of this step's rows."""
        self.require("minibatches")
        return np.array(self._batch)

    @property
    def bounds(self) -> Bounds:
        """The lowest and the highest x, as vectors, where the penalty is nothing else."""
        self.require("box")
        assert self._problem.bounds is not None
        self._read.add(PENALTY)
        return Bounds(*(bound.astype(self._problem.dtype) for bound in self._problem.bounds))

    @property
    def key(self) -> jax.Array:
        """A JAX random key for this seed and step."""
        self._read.add(SEED)
        return step_key(self._seed, Stream.METHOD, self.k)

    @property
    def rng(self) -> np.random.Generator:
        """This run's own generator."""
        self._read.add(SEED)
        if self._rng is None:
            self._rng = np.random.default_rng([self._seed, Stream.METHOD])
        return self._rng

    def _value_of(self, constant: str) -> np.floating:
        return self._problem.dtype.type(getattr(self._facts, constant))
