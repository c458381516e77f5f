"""A method's only view of a problem. Every evaluation made through it is counted, inside loops too."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, partial_eval

from gdbench._core.facts import Facts
from gdbench._core.objective import Layout
from gdbench._tracing.interpreter import Interpreter, Outcome, encloses

Evaluation = tuple[jax.Array, jax.Array]

# The identity, marking a result as (values, gradients) evaluations. `Counter` takes it out again. Being linear,
# it also marks the derivative of a gradient, so a Hessian-vector product counts as one gradient.
_counted = Primitive("gdbench_counted")
_counted.def_abstract_eval(lambda result, **_: result)
ad.deflinear2(_counted, lambda cotangent, _, cost: [_counted.bind(ad.instantiate_zeros(cotangent), cost=cost)])
batching.primitive_batchers[_counted] = lambda args, axes, cost: (
    _counted.bind(args[0], cost=tuple(count * args[0].shape[axes[0]] for count in cost)),
    axes[0],
)


class Counter(Interpreter):
    """Runs a method's step, and tallies the values and gradients that it really evaluates."""

    def enters(self, equation: Any) -> bool:
        return encloses(equation, lambda inner: inner.primitive is _counted)

    def zero(self) -> Any:
        return np.zeros(2, np.int64)

    def prepared(self, jaxpr: Any) -> Any:
        """JAX leaves dead code in the body of a `while` or a solver, such as the gradient beside a Hessian product."""
        return partial_eval.dce_jaxpr_consts(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)[0]

    def apply(self, equation: Any, cells: list[Any]) -> Outcome:
        if equation.primitive is _counted:
            return cells, np.array(equation.params["cost"], np.int64)
        if equation.primitive.name == "custom_linear_solve":  # JAX's iterative solvers. Only one of its programs runs.
            lengths = equation.params["const_lengths"]
            held = cells[lengths.matvec + lengths.vecmat :][: lengths.solve]
            return self.run(equation.params["jaxprs"].solve, [*held, *cells[sum(lengths) :]])
        return super().apply(equation, cells)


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
    """

    k: jax.Array
    horizon: jax.Array
    layout: Layout
    claims: frozenset[str]
    _key: Callable[[int], jax.Array]
    _observe: Callable[[jax.Array], Evaluation]
    _iterate: jax.Array
    _facts: Facts
    _constants: Mapping[str, jax.Array]
    _read: set[str] = field(default_factory=set)

    def value_and_grad(self, x: jax.Array) -> Evaluation:
        value, gradient = self._observe(x)
        return _counted.bind(value, cost=(1, 0)), _counted.bind(gradient, cost=(0, 1))

    def grad(self, x: jax.Array) -> jax.Array:
        return _counted.bind(self._observe(x)[1], cost=(0, 1))

    def value(self, x: jax.Array) -> jax.Array:
        """f(x). JAX can differentiate it, and the gradients are then counted."""

        def plain(x: jax.Array) -> jax.Array:
            return _counted.bind(self._observe(x)[0], cost=(1, 0))

        def derivative(points: tuple[jax.Array], tangents: tuple[jax.Array]) -> Evaluation:
            value, gradient = self.value_and_grad(points[0])
            return value, gradient @ tangents[0]

        if x is self._iterate:
            return plain(x)
        differentiable = jax.custom_jvp(plain)
        differentiable.defjvp(derivative)
        return differentiable(x)

    __call__ = value

    def hvp(self, x: jax.Array, direction: jax.Array) -> jax.Array:
        """The Hessian at x times `direction`."""
        return jax.jvp(self.grad, (x,), (direction,))[1]

    @property
    def key(self) -> jax.Array:
        """A random key for this seed and step."""
        return self._key(1)

    def has(self, hypothesis: str) -> bool:
        if hypothesis == "quadratic" and self._facts.quadratic:
            self._read.add(hypothesis)
        return self._facts.has(hypothesis)

    def require(self, *hypotheses: str) -> None:
        """Skips the run unless the problem meets the hypotheses."""
        if reason := self._facts.lacks(hypotheses):
            raise Skip(reason)

    def _constant(self, name: str, hypothesis: str) -> jax.Array:
        self.require(hypothesis)
        self._read.add(name)
        return self._constants[name]

    @property
    def beta(self) -> jax.Array:
        return self._constant("beta", "smooth")

    @property
    def mu(self) -> jax.Array:
        return self._constant("mu", "convex")

    @property
    def f_star(self) -> jax.Array:
        return self._constant("f_star", "minimum")
