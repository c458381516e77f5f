"""A method's only view of a problem. Every evaluation made through it is counted, inside loops too."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from gdbench._core.facts import Facts
from gdbench._core.layout import Layout
from gdbench._tracing.counting import counted_gradient, counted_value

Vector = Float[jax.Array, " dim"]
Scalar = Float[jax.Array, ""]
Rows = Int[jax.Array, " rows"]
Evaluation = tuple[Scalar, Vector]


# What a method's oracle notes beside the constants, once the method has asked about the penalty.
PENALTY = "penalty"
IGNORES_PENALTY = "knows nothing of the penalty or the bounds, and never calls f.prox"


class Penalising(NamedTuple):
    """A penalty's two functions on flat vectors."""

    value: Callable[[Any], Any]
    prox: Callable[[Any, Any], Any]


class Skip(Exception):
    """The method needs something that the problem lacks. It becomes a `skipped` run."""


def checked_rows(rows: Any, xp: Any) -> Any:
    """The indices as a vector of `xp`, which is NumPy or its counterpart in JAX."""
    rows = xp.atleast_1d(xp.asarray(rows))
    if rows.ndim > 1 or not rows.size or not xp.issubdtype(rows.dtype, xp.integer):
        raise TypeError("rows must be one index or a vector of them")
    return rows


class Knowledge(ABC):
    """What any oracle tells of its problem without an evaluation. `_read` gains each constant that is asked for."""

    _facts: Facts
    _rows: int
    _read: set[str]
    _penalty: Penalising | None

    @abstractmethod
    def _value_of(self, constant: str) -> Any: ...

    def has(self, hypothesis: str) -> bool:
        """Whether the problem meets the hypothesis, such as "convex"."""
        if hypothesis == "quadratic" and self._facts.quadratic:
            self._read.add(hypothesis)
        return self._facts.has(hypothesis)

    def require(self, *hypotheses: str) -> None:
        """Skips the run unless the problem meets the hypotheses."""
        if reason := self._facts.lacks(hypotheses):
            raise Skip(reason)

    def _constant(self, name: str, hypothesis: str) -> Any:
        self.require(hypothesis)
        self._read.add(name)
        return self._value_of(name)

    @property
    def beta(self) -> Any:
        return self._constant("beta", "smooth")

    @property
    def mu(self) -> Any:
        return self._constant("mu", "convex")

    @property
    def f_star(self) -> Any:
        return self._constant("f_star", "minimum")

    @property
    def rows(self) -> int:
        """How many rows the data has."""
        self.require("minibatches")
        return self._rows

    def prox(self, x: Any, step: Any) -> Any:
        """The z that minimises h(z) + ‖z − x‖²/(2·step), for the problem's penalty h. Without one it is x."""
        if self._penalty is None:
            return x
        if np.ndim(step):
            raise TypeError("the step of f.prox must be one number")
        self._read.add(PENALTY)
        return self._penalty.prox(x, step)

    def penalty(self, x: Any) -> Any:
        """h(x), which `value` and `grad` leave out. Neither this nor `prox` counts as an evaluation."""
        if self._penalty is None:
            return 0.0
        self._read.add(PENALTY)
        return self._penalty.value(x)


@dataclass(frozen=True)
class Oracle(Knowledge):
    """What a method's `init` and `step` get as `f`. Points are flat vectors.

    Attributes:
        k: The index of this step, from 0.
        horizon: The number of steps planned.
        layout: `layout.unflatten(x)` gives the problem's own pytree, and `layout.flatten` goes back.
        claims: The names of the guarantees that the method is held to.

    >>> import gdbench as gb
    >>> def step(x, state, f: gb.Oracle):
    ...     return x - f.grad(x) / f.beta, state
    >>> gb.run("boyd", gb.Method(step=step), steps=3).runs[["grad_evals", "knows"]].values.tolist()
    [[3, 'beta']]
    """

    k: Int[jax.Array, ""]
    horizon: Int[jax.Array, ""]
    layout: Layout
    claims: frozenset[str]
    _key: Callable[[], jax.Array]
    _observe: Callable[[Vector, Rows | None], Evaluation]
    _observe_all: Callable[[Vector], Evaluation]
    _batch: Rows
    _rows: int
    _iterate: Vector
    _facts: Facts
    _constants: Mapping[str, Scalar]
    _read: set[str] = field(default_factory=set)
    _penalty: Penalising | None = None

    @property
    def batch(self) -> Rows:
        """The indices of this step's rows. Every evaluation in the step uses them, unless it is given others."""
        self.require("minibatches")
        return self._batch

    def value_and_grad(self, x: Vector, rows: Rows | None = None) -> Evaluation:
        """On this step's batch, or on the `rows` that are given."""
        count = len(self._batch) or self._rows
        if rows is not None:
            self.require("minibatches")
            rows = checked_rows(rows, jnp)
            count = len(rows)
        value, gradient = self._observe(x, rows)
        return counted_value(value, count), counted_gradient(gradient, count)

    def grad(self, x: Vector, rows: Rows | None = None) -> Vector:
        _, gradient = self.value_and_grad(x, rows)
        return gradient

    def full_grad(self, x: Vector) -> Vector:
        """The gradient on all the rows, which costs one pass."""
        if not self._facts.minibatches:
            return self.grad(x)
        _, gradient = self._observe_all(x)
        return counted_gradient(gradient, self._rows)

    def value(self, x: Vector, rows: Rows | None = None) -> Scalar:
        """f(x). JAX can differentiate it, and the gradients are then counted."""

        def plain(x: Vector) -> Scalar:
            value, _ = self.value_and_grad(x, rows)
            return value

        def derivative(points: tuple[Vector], tangents: tuple[Vector]) -> tuple[Scalar, Scalar]:
            value, gradient = self.value_and_grad(points[0], rows)
            return value, gradient @ tangents[0]

        if x is self._iterate:
            return plain(x)
        differentiable = jax.custom_jvp(plain)
        differentiable.defjvp(derivative)
        return differentiable(x)

    __call__ = value

    def hvp(self, x: Vector, direction: Vector) -> Vector:
        """The Hessian at x times `direction`."""
        _, product = jax.jvp(self.grad, (x,), (direction,))
        return product

    @property
    def key(self) -> jax.Array:
        """A random key for this seed and step."""
        return self._key()

    def _value_of(self, constant: str) -> Scalar:
        return self._constants[constant]
