"""A problem made ready to run at one precision: its programs, and its facts with their rounding errors."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from gdbench._checks.noise import Noise
from gdbench._core.facts import HYPOTHESES, Facts, best_pl
from gdbench._core.guarantee import MARGIN
from gdbench._core.layout import Layout
from gdbench._core.problem import Problem
from gdbench._core.sampling import take_rows
from gdbench._support.keyed_cache import KeyedCache
from gdbench._support.lazy import lazy
from gdbench._tracing.fingerprint import fingerprint, program_fingerprint
from gdbench._tracing.precision import DType, working
from gdbench._tracing.program import Program, cached_in_process, in_groups, intermediates, operations
from gdbench._tracing.traced import Traced, for_each
from gdbench.errors import InputError

T = TypeVar("T")
Points = Float[np.ndarray, "points dim"]


class Signature(NamedTuple):
    """All of a problem that a traced method or a compiled program can depend on. Equal ones share both.

    Attributes:
        digests: Of the lowered loss, minibatch loss and monitors.
        equations: Of the same as jaxprs. Losses that lower alike can differ under `vmap` or a second derivative.
        layout: The parameters' pytree.
        hypotheses: Those that the problem meets.
        noisy: Whether noise is added to its gradients.
        identity: Sets apart a problem with a callback, whose programs do not show what it computes.
    """

    digests: tuple[str, ...]
    equations: str
    layout: Layout
    hypotheses: tuple[str, ...]
    noisy: bool
    identity: int | None


class _Minimiser(NamedTuple):
    """What was measured at x*."""

    value: float
    grad_norm: float
    value_error: float
    grad_error: float


class PreparedProblem:
    """`cache` lasts for one call, and is shared with its other problems.

    Attributes:
        sample: The value and gradient on some rows of the data, if methods see minibatches.
        size: How many numbers the loss reads.
        arithmetic: Roughly what one value and gradient costs.
        fraction: The share of the data in a minibatch.
    """

    def __init__(self, problem: Problem, dtype: DType, cache: KeyedCache) -> None:
        self.problem = problem
        self.dtype = dtype
        self.cache = cache
        self.objective = problem.objective(dtype)
        self.arrays = self.objective.evaluate.arrays
        self.sample = self._trace_sample()
        self.monitors = self._trace_monitors()
        self._traced = [traced for traced in (self.objective.evaluate, self.sample, self.monitors) if traced]
        self._programs = self._lower()
        self._equations = program_fingerprint([traced.jaxpr for traced in self._traced], ())
        self.opaque = not self._equations or any(program.opaque for program in self._programs)
        self.size = sum(array.size for array in self.arrays) + problem.dim
        self.arithmetic = operations(self.objective.evaluate.jaxpr)
        self.x_star = None
        if problem.x_star is not None:
            self.x_star = problem.layout.flatten(problem.x_star, np).astype(dtype)
        self.fraction = 1.0
        if problem.batch_size is not None:
            self.fraction = problem.batch_size / problem.rows
        self.start_value, start_gradient = self.objective(problem.start_at(0))
        self._check_start(start_gradient)
        self._check_minimiser(start_gradient)

    @lazy
    def signature(self) -> Signature:
        return Signature(
            digests=tuple(program.digest for program in self._programs),
            equations=self._equations,
            layout=self.objective.layout,
            hypotheses=tuple(filter(self.declared.has, HYPOTHESES)),
            noisy=self.problem.noise > 0,
            identity=id(self) if self.opaque else None,
        )

    def lowered(self, key: Hashable, build: Callable[[], T]) -> T:
        """A program made from the loss, lowered once in the process for all problems with this signature."""
        key = (key, self.signature)
        if self.opaque:
            return self.cache.get(key, build)
        return self.cache.get(key, partial(cached_in_process, key, build))

    @property
    def _rows(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.problem.batch_size or 0,), np.int32)

    def _trace_sample(self) -> Traced | None:
        if self.problem.batch_size is None or self.problem.batch_size == self.problem.rows:
            return None

        def on_rows(data: Any, x: jax.Array, rows: jax.Array) -> Any:
            return self.objective.value_and_grad(take_rows(data, rows), x)

        return self.objective.trace(on_rows, self.objective.vector, self._rows)

    def _trace_monitors(self) -> Traced | None:
        if not self.problem.monitors:
            return None

        def every(data: Any, x: jax.Array) -> jax.Array:
            return jnp.stack([self.objective.call(monitor, data, x) for monitor in self.problem.monitors.values()])

        return self.objective.trace(every, self.objective.vector)

    def _lower(self) -> list[Program]:
        programs = [self.objective.program]
        with working():
            if self.sample is not None:
                programs.append(Program.of(self.sample.__call__, self.sample.arrays, self.objective.vector, self._rows))
            if self.monitors is not None:
                programs.append(Program.of(self.monitors.__call__, self.monitors.arrays, self.objective.vector))
        return programs

    def _check_start(self, gradient: Float[np.ndarray, " dim"]) -> None:
        problem = self.problem
        value = self.start_value
        if not (math.isfinite(value) and np.isfinite(gradient).all()):
            raise InputError(f"{problem.name}: the loss or its gradient is not finite at x0 in {self.dtype}.")
        if problem.f_star is None or problem.f_star <= value:
            return
        ((value_error, _),) = self.noise.errors(problem.start_at(0)[None])
        error = value_error + self.objective.eps * abs(value)
        if problem.f_star - self.declared.f_star_uncertainty > value + 2 * MARGIN * error:
            raise InputError(
                f"{problem.name}: f_star = {problem.f_star:.12g} is above f(x0) = {value:.12g}, "
                "so it cannot be the minimum."
            )

    def _check_minimiser(self, start_gradient: Float[np.ndarray, " dim"]) -> None:
        """Refuses a user's x* whose gradient is far from 0, both beside that at the start and beside rounding."""
        name = self.problem.name
        if self.x_star is None or getattr(self.problem.f_star, "source", "declared") != "declared":
            return
        _, gradient = self.objective(self.x_star)
        length = np.linalg.norm(gradient)
        if not math.isfinite(length):
            raise InputError(f"{name}: the gradient at x_star is not finite. Write norm(r)**2 as sum(r**2).")
        if length > 1e-3 * np.linalg.norm(start_gradient) and length > 1e3 * self._minimiser.grad_error:
            raise InputError(
                f"{name}: x_star is not a minimiser, since the gradient there has length {length:.3g}. "
                "Correct it or leave it out."
            )

    @property
    def noise(self) -> Noise:
        return self.cache.get((self, "noise"), lambda: Noise(self.objective, self.lowered))

    def _mapped(self, name: str, traced: Traced, points: Points) -> Float[np.ndarray, "points ..."]:
        """The first result of a traced function at each point."""
        room = intermediates(traced.jaxpr) + self.problem.dim
        group = 8 * int(np.clip(2**24 // room, 1, 8))

        def first_results(arrays: list[jax.Array], points: jax.Array) -> jax.Array:
            return for_each(lambda x: jax.tree.leaves(traced(arrays, x))[0], points)

        def build() -> Program:
            example = jax.ShapeDtypeStruct((group, self.problem.dim), self.dtype)
            with working():
                return Program.of(first_results, traced.arrays, example)

        program = self.lowered((name, group), build)
        return in_groups(partial(program, traced.arrays), points.astype(self.dtype, copy=False), group)

    def values(self, points: Points) -> Float[np.ndarray, " points"]:
        return self._mapped("values", self.objective.evaluate, points)

    def monitor(self, points: Points) -> Float[np.ndarray, "points monitors"]:
        assert self.monitors is not None
        return self._mapped("monitors", self.monitors, points)

    @lazy
    def _minimiser(self) -> _Minimiser:
        assert self.x_star is not None
        value, gradient = self.objective(self.x_star)
        ((value_error, grad_error),) = self.noise.errors(self.x_star[None])
        return _Minimiser(value, float(np.linalg.norm(gradient)), float(value_error), float(grad_error))

    @lazy
    def declared(self) -> Facts:
        """The facts that are known without measuring any rounding. They decide what a method may do."""
        problem = self.problem
        precision = np.finfo(self.dtype)
        f_star = problem.f_star
        if f_star is None and self.x_star is not None:
            f_star, _ = self.objective(self.x_star)
        uncertainty = getattr(f_star, "uncertainty", 0.0)
        # Rounding each entry of a Hessian moves its eigenvalues by up to √n·ε times its norm, by Weyl's inequality.
        # Computing the constant from it costs as much again.
        largest_curvature = problem.beta or problem.mu or problem.pl or 0
        curvature_error = 2 * math.sqrt(problem.dim) * self.objective.eps * largest_curvature
        return Facts(
            dim=problem.dim,
            beta=problem.beta,
            mu=problem.mu,
            pl=best_pl(problem.pl, problem.mu),
            min_curvature=problem.min_curvature,
            f_star=f_star,
            has_minimiser=self.x_star is not None,
            quadratic=problem.quadratic,
            stochastic=problem.noise > 0 or self.sample is not None,
            estimated=problem.constants_from("estimated"),
            eps=float(precision.eps),
            tiny=float(precision.tiny),
            curvature_error=curvature_error,
            f_star_error=self.objective.eps * abs(f_star or 0) + uncertainty,
            f_star_uncertainty=uncertainty,
        )

    @lazy
    def facts(self) -> Facts:
        """`declared`, and how far x* and f* can be from the true ones."""
        facts = self.declared
        if self.x_star is None:
            return facts
        measured = self._minimiser
        reach = float(np.linalg.norm(self.problem.start_at(0) - self.x_star))
        curvature = 0.0
        if facts.pl and facts.has("pl"):
            curvature = facts.pl - facts.curvature_error

        def excess(grad_norm: float) -> float:
            """How far above the minimum a point can be: ‖g‖²/(2·pl), or else ‖g‖ times the size of the region."""
            if curvature:
                return grad_norm**2 / (2 * curvature)
            return grad_norm * reach

        largest_gradient = measured.grad_norm + measured.grad_error
        facts = replace(
            facts,
            value_at_minimiser=measured.value,
            f_star_error=facts.f_star_error + measured.value_error + excess(largest_gradient),
        )
        if measured.grad_norm > MARGIN * measured.grad_error:
            facts = replace(facts, f_star_excess=excess(measured.grad_norm))
        if curvature:
            return replace(facts, x_star_error=largest_gradient / curvature)
        return replace(facts, gradient_at_minimiser=largest_gradient)

    def start_fingerprint(self, seed: int) -> str:
        return self.cache.get((self, "start", seed), lambda: fingerprint(self.problem.start_at(seed)))

    @lazy
    def fingerprint(self) -> str:
        """Changes with the signature, the data, the constants and the first start. It is the same in every process."""
        problem = self.problem
        facts = repr(replace(self.declared, estimated=frozenset())), sorted(self.declared.estimated)
        programs = self.signature.digests, self.signature.equations
        arrays = [traced.arrays for traced in self._traced]
        start = self.start_fingerprint(0)
        return fingerprint(programs, arrays, facts, self.x_star, problem.noise, list(problem.monitors), start)
