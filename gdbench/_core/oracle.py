"""A method's only view of a problem. Every evaluation made through it is counted, inside loops too."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import jax
from jaxtyping import Float, Int

from gdbench._core.facts import Facts
from gdbench._core.layout import Layout
from gdbench._tracing.counting import counted_gradient, counted_value

Vector = Float[jax.Array, " dim"]
Scalar = Float[jax.Array, ""]
Evaluation = tuple[Scalar, Vector]


class Skip(Exception):
    """The method needs something that the problem lacks. It becomes a `skipped` run."""


@dataclass(frozen=True)
class Oracle:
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
    _observe: Callable[[Vector], Evaluation]
    _iterate: Vector
    _facts: Facts
    _constants: Mapping[str, Scalar]
    # Gains the name of each constant that the method reads.
    _read: set[str] = field(default_factory=set)

    def value_and_grad(self, x: Vector) -> Evaluation:
        value, gradient = self._observe(x)
        return counted_value(value), counted_gradient(gradient)

    def grad(self, x: Vector) -> Vector:
        _, gradient = self._observe(x)
        return counted_gradient(gradient)

    def value(self, x: Vector) -> Scalar:
        """f(x). JAX can differentiate it, and the gradients are then counted."""

        def plain(x: Vector) -> Scalar:
            value, _ = self._observe(x)
            return counted_value(value)

        def derivative(points: tuple[Vector], tangents: tuple[Vector]) -> tuple[Scalar, Scalar]:
            value, gradient = self.value_and_grad(points[0])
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

    def has(self, hypothesis: str) -> bool:
        """Whether the problem meets the hypothesis, such as "convex"."""
        if hypothesis == "quadratic" and self._facts.quadratic:
            self._read.add(hypothesis)
        return self._facts.has(hypothesis)

    def require(self, *hypotheses: str) -> None:
        """Skips the run unless the problem meets the hypotheses."""
        if reason := self._facts.lacks(hypotheses):
            raise Skip(reason)

    def _constant(self, name: str, hypothesis: str) -> Scalar:
        self.require(hypothesis)
        self._read.add(name)
        return self._constants[name]

    @property
    def beta(self) -> Scalar:
        return self._constant("beta", "smooth")

    @property
    def mu(self) -> Scalar:
        return self._constant("mu", "convex")

    @property
    def f_star(self) -> Scalar:
        return self._constant("f_star", "minimum")
