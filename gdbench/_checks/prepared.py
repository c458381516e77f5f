"""A problem made ready to run at one precision: its programs, and its facts with their rounding errors."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdbench._checks.noise import Noise
from gdbench._core.facts import Facts, best_pl
from gdbench._core.guarantee import MARGIN
from gdbench._core.problem import Problem, take_rows
from gdbench._support.lazy import lazy
from gdbench._tracing.fingerprint import fingerprint, program_fingerprint
from gdbench._tracing.precision import DType, working
from gdbench._tracing.program import Program, Traced, for_each, in_groups, intermediates, kept, operations
from gdbench.errors import InputError

Shared = Callable[[Any, Callable[[], Any]], Any]


class PreparedProblem:
    """`shared(key, build)` returns what an earlier call with an equal key built, so that equal losses lower once."""

    def __init__(self, problem: Problem, dtype: DType, shared: Shared) -> None:
        self.problem, self.dtype, self.shared = problem, dtype, shared
        self.objective = objective = problem.objective(dtype)
        self.arrays = objective.evaluate.arrays
        self.sample = self._trace_sample()
        self.monitors = self._trace_monitors()
        programs = [objective.program, *(self._program(t, *e) for t, e in self._extra_programs())]
        # Losses that lower alike can still differ under `vmap` or a second derivative, which their equations show.
        equations = program_fingerprint([objective.evaluate.jaxpr, *(t.jaxpr for t, _ in self._extra_programs())], ())
        self.opaque = not equations or any(program.opaque for program in programs)
        self.shape = (
            *(program.digest for program in programs),
            equations,
            objective.layout,
            id(self) if self.opaque else 0,
        )
        self.work = sum(array.size for array in self.arrays) + problem.dim
        self.arithmetic = operations(objective.evaluate.jaxpr)
        self.x_star = None if problem.x_star is None else objective.layout.flatten(problem.x_star, np).astype(dtype)
        self.fraction = 1.0 if self.sample is None else problem.batch_size / problem.rows  # type: ignore[operator]
        self.start_value, start_gradient = objective(problem.start_at(0))
        self._check_start(self.start_value, start_gradient)

    def lowered(self, key: Hashable, build: Callable[[], Any]) -> Any:
        """A program made from the loss, lowered once in the process for all problems of this shape."""
        key = (key, self.shape)
        return self.shared(key, build if self.opaque else partial(kept, key, build))

    def _extra_programs(self) -> list[tuple[Traced, tuple[Any, ...]]]:
        vector = self.objective.vector
        extras = ((self.sample, (vector, self._rows)), (self.monitors, (vector,)))
        return [(traced, example) for traced, example in extras if traced is not None]

    @staticmethod
    def _program(traced: Traced, *example: Any) -> Program:
        with working():
            return Program.of(lambda arrays, *args: traced(arrays, *args), traced.arrays, *example)

    @property
    def _rows(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.problem.batch_size or 0,), np.int32)

    def _trace_sample(self) -> Traced | None:
        """The value and gradient on some rows of the data."""
        if self.problem.batch_size is None or self.problem.batch_size == self.problem.rows:
            return None

        def on_rows(data: Any, x: jax.Array, rows: jax.Array) -> Any:
            return self.objective.value_and_grad(take_rows(data, rows), x)

        return self.objective.trace(on_rows, self.objective.vector, self._rows)

    def _trace_monitors(self) -> Traced | None:
        def every(data: Any, x: jax.Array) -> jax.Array:
            return jnp.stack([self.objective.call(monitor, data, x) for monitor in self.problem.monitors.values()])

        return self.objective.trace(every, self.objective.vector) if self.problem.monitors else None

    def _check_start(self, value: float, gradient: np.ndarray) -> None:
        problem, start = self.problem, self.problem.start_at(0)
        if not (math.isfinite(value) and np.isfinite(gradient).all()):
            raise InputError(f"{problem.name}: the loss or its gradient is not finite at x0 in {self.dtype}.")
        if problem.f_star is not None and problem.f_star > value:
            error = self.noise.errors(start[None])[0, 0] + self.objective.eps * abs(value)
            if problem.f_star - self.declared.f_star_uncertainty > value + 2 * MARGIN * error:
                raise InputError(
                    f"{problem.name}: f_star = {problem.f_star:.12g} is above f(x0) = {value:.12g}, "
                    "so it cannot be the minimum."
                )
        if self.x_star is not None and getattr(problem.f_star, "source", "declared") == "declared":
            residual = np.linalg.norm(self.objective(self.x_star)[1])
            if not math.isfinite(residual):
                raise InputError(
                    f"{problem.name}: the gradient at x_star is not finite. Write norm(r)**2 as sum(r**2)."
                )
            if residual > 1e-3 * np.linalg.norm(gradient) and residual > 1e3 * self._at_minimiser[3]:
                raise InputError(
                    f"{problem.name}: x_star is not a minimiser, since the gradient there has length {residual:.3g}. "
                    "Correct it or leave it out."
                )

    @property
    def noise(self) -> Noise:
        return self.shared((self, "noise"), lambda: Noise(self.objective, self.lowered))

    def _mapped(self, name: str, traced: Traced, points: np.ndarray) -> np.ndarray:
        """The first result of a traced function at each point."""
        room = intermediates(traced.jaxpr) + self.problem.dim
        group = 8 * int(np.clip(2**24 // room, 1, 8))

        def first_results(arrays: list[jax.Array], points: jax.Array) -> jax.Array:
            return for_each(lambda x: jax.tree.leaves(traced(arrays, x))[0], points)

        def build() -> Program:
            with working():
                example = jax.ShapeDtypeStruct((group, self.problem.dim), self.dtype)
                return Program.of(first_results, traced.arrays, example)

        program = self.lowered((name, group), build)
        return in_groups(partial(program, traced.arrays), points.astype(self.dtype, copy=False), group)

    def values(self, points: np.ndarray) -> np.ndarray:
        return self._mapped("values", self.objective.evaluate, points)

    def monitor(self, points: np.ndarray) -> np.ndarray:
        """For each point, the value of each monitor."""
        assert self.monitors is not None
        return self._mapped("monitors", self.monitors, points)

    @lazy
    def _at_minimiser(self) -> tuple[float, float, float, float]:
        """The value, the gradient's length, and their errors."""
        assert self.x_star is not None
        value, gradient = self.objective(self.x_star)
        value_error, grad_error = self.noise.errors(self.x_star[None])[0]
        return value, float(np.linalg.norm(gradient)), float(value_error), float(grad_error)

    @lazy
    def declared(self) -> Facts:
        """The facts that are known without bounding any rounding. They decide what a method may do."""
        problem, working_type = self.problem, np.finfo(self.dtype)
        f_star = problem.f_star
        if f_star is None and self.x_star is not None:
            f_star = self.objective(self.x_star)[0]
        uncertainty = getattr(f_star, "uncertainty", 0.0)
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
            eps=float(working_type.eps),
            tiny=float(working_type.tiny),
            curvature_error=2
            * math.sqrt(problem.dim)
            * self.objective.eps
            * (problem.beta or problem.mu or problem.pl or 0),
            f_star_error=self.objective.eps * abs(f_star or 0) + uncertainty,
            f_star_uncertainty=uncertainty,
        )

    @lazy
    def facts(self) -> Facts:
        """`declared`, and how far x* and f* can be from the true ones."""
        facts = self.declared
        if self.x_star is None:
            return facts
        value, residual, value_error, grad_error = self._at_minimiser
        reach = float(np.linalg.norm(self.problem.start_at(0) - self.x_star))
        curvature = facts.pl - facts.curvature_error if facts.pl and facts.has("pl") else None

        def excess(gradient: float) -> float:
            """How far above the minimum a point with this gradient can be."""
            return gradient**2 / (2 * curvature) if curvature else gradient * reach

        most = residual + grad_error
        return replace(
            facts,
            value_at_minimiser=value,
            f_star_error=facts.f_star_error + value_error + excess(most),
            f_star_excess=excess(residual) if residual > MARGIN * grad_error else 0.0,
            x_star_error=most / curvature if curvature else 0.0,
            gradient_at_minimiser=0.0 if curvature else most,
        )

    def start_fingerprint(self, seed: int) -> str:
        return self.shared((self, "start", seed), lambda: fingerprint(self.problem.start_at(seed)))

    @lazy
    def fingerprint(self) -> str:
        """Changes with the loss, its data and its constants. A start is part of a run's own fingerprint."""
        problem = self.problem
        arrays = [self.arrays, *(traced.arrays for traced, _ in self._extra_programs())]
        declared = replace(self.declared, estimated=frozenset())
        described = (repr(declared), sorted(self.declared.estimated), problem.noise, list(problem.monitors))
        return fingerprint(self.shape[:-2], arrays, self.x_star, described)
