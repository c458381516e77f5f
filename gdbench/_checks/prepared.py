"""A problem made ready to run at one precision: its programs, and its facts with their rounding errors."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from gdbench._checks.composite import Composite
from gdbench._checks.minimiser import AtMinimiser, with_errors
from gdbench._checks.monitors import traced_held_out, traced_monitors
from gdbench._checks.noise import Errors, Noise
from gdbench._checks.penalty_check import check_penalty
from gdbench._core.facts import HYPOTHESES, Facts, best_pl
from gdbench._core.guarantee import MARGIN
from gdbench._core.layout import Layout
from gdbench._core.point import off_boundary
from gdbench._core.problem import Problem
from gdbench._core.sampling import BatchStream, Stream, step_key, take_rows
from gdbench._support.keyed_cache import KeyedCache
from gdbench._tracing.fingerprint import fingerprint, program_fingerprint
from gdbench._tracing.precision import DType, index_type, working
from gdbench._tracing.program import Program, cached_in_process, in_groups, intermediates, operations
from gdbench._tracing.traced import Traced, for_each
from gdbench.errors import InputError

Points = Float[np.ndarray, "points dim"]

# One batch may lack the rows that round worst, and summing many blocks rounds too. Empirical:
# `test_large_data_raises_no_false_alarm_and_a_wrong_beta_is_still_caught`.
_SAMPLE_SAFETY = 4
# Past this much work for one gradient, measuring the rounding on all the rows would rival the training.
_LARGE_WORK = 3e5
# An array with more entries counts as equal only to itself.
_WORTH_HASHING = 2**16

_measurements = KeyedCache(capacity=256)


class Signature(NamedTuple):
    """All of a problem that a traced method or a compiled program can depend on. Equal ones share both.

    Attributes:
        digest: Of the lowered loss.
        equations: Of the jaxprs of the loss, its minibatches and its monitors. Losses that lower alike can differ under
            `vmap` or a second derivative.
        layout: The parameters' pytree.
        hypotheses: Those that the problem meets.
        noisy: Whether noise is added to its gradients.
        identity: Sets apart a problem with a callback, whose programs do not show what it computes.
    """

    digest: str
    equations: str
    layout: Layout
    hypotheses: tuple[str, ...]
    noisy: bool
    identity: int | None


class _Reading(NamedTuple):
    """The value with any penalty, and the length of the gradient or its mapping."""

    value: float
    residual: float


class PreparedProblem:
    """`cache` lasts for one call, and is shared with its other problems.

    Attributes:
        size: How many numbers the loss reads.
        arithmetic, step_arithmetic: Roughly what a value and gradient cost, on all the data and as methods see them.
        is_large: Whether it has minibatches of data that are dear to evaluate as a whole.
        composite: Its penalty, if it has one.
        rows, batch_size: Those of the minibatches. Without any, 1 and 0.
        fraction: The share of the data in a minibatch.
    """

    def __init__(self, problem: Problem, dtype: DType, cache: KeyedCache) -> None:
        self.problem = problem
        self.dtype = dtype
        self.cache = cache
        self.objective = problem.objective(dtype, cache)
        self.objective.program.compile_meanwhile()
        self.arrays = self.objective.evaluate.arrays
        sampler = problem.sampler
        self.rows = 1 if sampler is None else sampler.rows
        self.batch_size = 0 if sampler is None else sampler.batch_size
        self.fraction = self.batch_size / self.rows or 1.0
        self._monitors = traced_monitors(problem, self.objective)
        self._held_out = traced_held_out(problem, self.objective)
        seen = self.sample(self.batch_size) if problem.stochastic else self.objective.evaluate
        self._traced = [self.objective.evaluate, *filter(None, (self._monitors, self._held_out))]
        if problem.stochastic:
            self._traced.append(seen)
        self.composite = None
        if problem.penalty is not None:
            self.composite = Composite(problem, self.objective, self.lowered)
            self._traced += self.composite.traced
        self._program = self.objective.program
        others = program_fingerprint([traced.jaxpr for traced in self._traced[1:]], ())
        self._equations = self.objective.equations and others and self.objective.equations + others
        self.opaque = not self._equations or self._program.opaque
        self.size = sum(array.size for array in self.arrays) + problem.dim
        self.arithmetic = self.objective.arithmetic
        self.is_large = sampler is not None and self.arithmetic > _LARGE_WORK
        self.step_arithmetic = operations(seen.jaxpr)
        self.x_star = None
        if problem.x_star is not None:
            self.x_star = problem.layout.flatten(problem.x_star, np).astype(dtype)
        value, start_gradient = self.at_start(0)
        start = self._reading(problem.start_at(0), value, start_gradient)
        self.start_value = start.value
        is_users_own = problem.penalty is not None and problem.penalty.bounds is None
        if self.composite is not None and is_users_own and np.isfinite(start_gradient).all():
            check_penalty(self.composite, problem.name, problem.start_at(0), start_gradient)
        self._check_start(start_gradient)
        self._check_minimiser(start.residual)

    def with_penalty(self, rows: np.ndarray, x: np.ndarray, gradients: np.ndarray, last_x: np.ndarray) -> np.ndarray:
        """The rows at some points, after the `PENALTY_NUMBERS` there if there is a penalty."""
        if self.composite is None:
            return rows
        vectors = (each.reshape(-1, self.problem.dim) for each in (x, gradients, last_x))
        numbers = self.composite.recorded_at(*vectors)
        return np.concatenate([numbers.T.reshape(-1, *rows.shape[1:]), rows])

    def _reading(self, x: Float[np.ndarray, " dim"], value: float, gradient: Float[np.ndarray, " dim"]) -> _Reading:
        if self.composite is None:
            return _Reading(value, float(np.linalg.norm(gradient)))
        ((penalty, squared_mapping, *_),) = self.composite.recorded_at(x[None], gradient[None], x[None])
        return _Reading(value + penalty, math.sqrt(squared_mapping))

    @cached_property
    def _at_minimiser(self) -> _Reading:
        assert self.x_star is not None
        return self._reading(self.x_star, *self.objective(self.x_star))

    @cached_property
    def signature(self) -> Signature:
        return Signature(
            digest=self._program.digest,
            equations=self._equations,
            layout=self.objective.layout.bare,
            hypotheses=tuple(filter(self._given.has, HYPOTHESES)),
            noisy=self.problem.noise > 0,
            identity=id(self) if self.opaque else None,
        )

    @cached_property
    def loss_identity(self) -> Hashable:
        """Equal for the problems of a call that have one loss on the same data."""
        if self.opaque:
            return self
        arrays = [fingerprint(array) if array.size < _WORTH_HASHING else id(array) for array in self.arrays]
        return self.objective.equations, *arrays

    def lowered[T](self, key: Hashable, build: Callable[[], T]) -> T:
        """A program made from the loss, lowered once in the process for all problems with this signature."""
        key = (key, self.signature)
        if self.opaque:
            return self.cache.get(key, build)
        return self.cache.get(key, partial(cached_in_process, key, build))

    def measured[T](self, key: Hashable, measure: Callable[[], T]) -> T:
        """What depends on nothing but the key and `fingerprint`. On small data, it is measured once in the process."""
        if self.opaque or self.size > _WORTH_HASHING:
            return measure()
        return cached_in_process((key, self.fingerprint), measure, _measurements)

    def at_start(self, seed: int) -> tuple[float, Float[np.ndarray, " dim"]]:
        """The value and the gradient at a seed's start."""
        if self.problem.start is None:
            seed = 0
        return self.cache.get((self, "at start", seed), lambda: self.objective(self.problem.start_at(seed)))

    def sample(self, size: int) -> Traced:
        """The value and gradient as a function of (rows, seed, k, x), on `size` rows, or on all if that is 0."""

        def on_rows(data: Any, rows: jax.Array, seed: jax.Array, k: jax.Array, x: jax.Array) -> Any:
            key = step_key(seed, Stream.LOSS, k) if self.problem.uses_key else None
            return self.objective.value_and_grad(take_rows(data, rows) if size else data, x, key)

        def build() -> Traced:
            index = jax.ShapeDtypeStruct((), index_type(self.dtype))
            rows = jax.ShapeDtypeStruct((size,), np.int32)
            return self.objective.trace(on_rows, rows, index, index, self.objective.vector)

        return self.cache.get((self, "sample", size), build)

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

    def _check_minimiser(self, start_residual: float) -> None:
        """Refuses a user's x* whose gradient is far from 0, both beside that at the start and beside rounding."""
        name = self.problem.name
        if self.x_star is None or getattr(self.problem.f_star, "source", "declared") != "declared":
            return
        value, length = self._at_minimiser
        if value == math.inf and self.composite is not None:
            raise InputError(f"{name}: x_star is outside the bounds, where the penalty is infinite.")
        gradient = "gradient" if self.composite is None else "gradient mapping"
        if not math.isfinite(length):
            raise InputError(f"{name}: the gradient at x_star is not finite. Write norm(r)**2 as sum(r**2).")
        if length > 1e-3 * start_residual and length > 1e3 * self._minimiser.grad_error:
            raise InputError(
                f"{name}: x_star is not a minimiser, since the {gradient} there has length {length:.3g}. "
                "Correct it or leave it out."
            )

    @property
    def noise(self) -> Noise:
        def build() -> Noise:
            whole = None if self.composite is None else self.composite.whole()
            return Noise(self.objective, self.lowered, self.cache, whole=whole)

        return self.cache.get((self, "noise"), build)

    @property
    def sample_noise(self) -> Noise:
        """That of the loss on a batch."""
        sample = self.sample(self.batch_size)
        return self.cache.get((self, "sample noise"), lambda: Noise(self.objective, self.lowered, self.cache, sample))

    def rough_errors(self, points: Points) -> Errors:
        """Estimates of the rounding errors. On large data they come from one batch, whose mean rounds much alike."""
        if not self.is_large or self.composite is not None:
            return self.noise.estimates(points)
        assert self.problem.sampler is not None
        (batch,) = BatchStream(self.problem.sampler, 0).batches(0, 1)
        return _SAMPLE_SAFETY * self.sample_noise.estimates(points, np.tile(batch, (len(points), 1)))

    def fixed_errors(self, points: Points) -> Errors:
        """The errors at x₀ or x*. On large data a violation is measured at its own points, and these are rough."""
        if self.is_large:
            return self.rough_errors(points)
        return self.measured(("errors", fingerprint(points)), lambda: self.noise.errors(points))

    def _mapped(self, name: str, traced: Traced, points: Points, runs: int = 1) -> Any:
        """The results of a traced function at each point, of which there are a few for each of some `runs`.

        Points that go together share a pass over the data. Copies fill the last group, so on large data it is small.
        """
        room = intermediates(traced.jaxpr) + self.problem.dim
        group = 2 ** int(np.log2(np.clip(2**25 // room, 1, 64)))
        if self.is_large:
            group = min(group, runs)

        def at_each(arrays: list[jax.Array], points: jax.Array) -> Any:
            return for_each(partial(traced, arrays), points)

        def build() -> Program:
            example = jax.ShapeDtypeStruct((group, self.problem.dim), self.dtype)
            with working():
                return Program.of(at_each, traced.arrays, example)

        if group == 1 and traced is self.objective.evaluate:  # That is compiled already.
            values, gradients = zip(*map(self.objective, points), strict=True)
            return np.array(values), np.array(gradients)
        program = self.lowered((name, group), build)
        return in_groups(partial(program, traced.arrays), points.astype(self.dtype, copy=False), group)

    def evaluations(self, points: Points, runs: int = 1) -> tuple[Float[np.ndarray, " points"], Points]:
        """The value and the gradient at each point."""
        return self._mapped("evaluations", self.objective.evaluate, points, runs)

    def monitored(self, points: Points, runs: int) -> dict[str, Float[np.ndarray, " points"]]:
        """The columns of the monitors and of the held-out rows."""
        columns: dict[str, np.ndarray] = {}
        if self._monitors is not None:
            found = self._mapped("monitors", self._monitors, points, runs)
            columns.update(zip(self.problem.monitors, found, strict=True))
        if self._held_out is not None:
            found = self._mapped("held out", self._held_out, points, runs)
            columns.update(zip(self.problem.held_out_columns, found, strict=True))
        return {name: column.astype(float) for name, column in columns.items()}

    def warm_up(self, runs: int) -> None:
        """Compiles what the recorder of that many runs will need, so that it can be done beside other compiling."""
        _ = self.facts
        self.evaluations(self.problem.start_at(0)[None], runs)

    @cached_property
    def row_variance(self) -> float:
        """The mean of ‖∇f_i(x*)‖² over the rows."""
        one_row = self.sample(1)
        zero = np.zeros((), index_type(self.dtype))

        def squared_gradients(arrays: list[jax.Array], x: jax.Array, rows: jax.Array) -> jax.Array:
            gradients = for_each(lambda row: one_row(arrays, row[None], zero, zero, x)[1], rows)
            return jnp.sum(gradients**2, axis=1)

        group = int(np.clip(2**22 // self.problem.dim, 1, self.rows))
        with working():
            program = Program.of(squared_gradients, one_row.arrays, self.objective.vector, np.zeros(group, np.int32))
        every_row = np.arange(self.rows, dtype=np.int32)
        return float(in_groups(partial(program, one_row.arrays, self.x_star), every_row, group).mean())

    @cached_property
    def _minimiser(self) -> AtMinimiser:
        assert self.x_star is not None
        ((value_error, grad_error),) = self.fixed_errors(self.x_star[None])
        measured = AtMinimiser(*self._at_minimiser, float(value_error), float(grad_error))
        if self.composite is None:
            return measured
        _, gradient = self.objective(self.x_star)
        step = self.composite.arrays.step
        (following,) = self.composite.prox_at(self.x_star - step * gradient[None], step)
        decrease = measured.value - self._reading(following, *self.objective(following)).value
        rounding = off_boundary(self.declared, float(np.linalg.norm(gradient)), float(np.linalg.norm(self.x_star)))
        return measured._replace(last_step=max(decrease, 0.0), off_boundary=float(rounding))

    @cached_property
    def declared(self) -> Facts:
        """The facts that are known without measuring any rounding. They decide what a method may do."""
        facts = self._given
        if self.problem.f_star is not None or self.x_star is None:
            return facts
        f_star = self._at_minimiser.value
        return replace(facts, f_star=f_star, f_star_error=self.objective.eps * abs(f_star))

    @cached_property
    def _given(self) -> Facts:
        """`declared`, with NaN for an f* that has yet to be computed from x*."""
        problem = self.problem
        precision = np.finfo(self.dtype)
        f_star = problem.f_star
        if f_star is None and self.x_star is not None:
            f_star = math.nan
        uncertainty = getattr(f_star, "uncertainty", 0.0)
        # Rounding each entry of a Hessian moves its eigenvalues by up to √n·ε times its norm, by Weyl's inequality.
        # Computing the constant from it costs as much again.
        largest_curvature = problem.beta or problem.mu or problem.pl or 0
        curvature_error = 2 * math.sqrt(problem.dim) * self.objective.eps * largest_curvature
        return Facts(
            dim=problem.dim,
            beta=problem.beta,
            mu=problem.mu,
            pl=best_pl(problem.pl, problem.mu) if problem.penalty is None else None,
            composite=problem.penalty is not None,
            box=problem.penalty is not None and problem.penalty.is_box,
            min_curvature=problem.min_curvature,
            f_star=f_star,
            has_minimiser=self.x_star is not None,
            quadratic=problem.quadratic,
            stochastic=problem.stochastic,
            minibatches=problem.sampler is not None,
            estimated=problem.constants_from("estimated"),
            eps=float(precision.eps),
            tiny=float(precision.tiny),
            curvature_error=curvature_error,
            f_star_error=self.objective.eps * abs(f_star or 0) + uncertainty,
            f_star_uncertainty=uncertainty,
        )

    @cached_property
    def facts(self) -> Facts:
        """`declared`, and how far x* and f* can be from the true ones."""
        if self.x_star is None:
            return self.declared
        reach = float(np.linalg.norm(self.problem.start_at(0) - self.x_star))
        return with_errors(self.declared, self._minimiser, reach)

    def start_fingerprint(self, seed: int) -> str:
        return self.cache.get((self, "start", seed), lambda: fingerprint(self.problem.start_at(seed)))

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the signature, the data, the constants and the first start. It is the same in every process."""
        problem = self.problem
        facts = repr(replace(self.declared, estimated=frozenset())), sorted(self.declared.estimated)
        programs = self.signature.digest, self.signature.equations
        arrays = [traced.arrays for traced in self._traced]
        start = self.start_fingerprint(0)
        sampling = problem.noise, repr(problem.sampler), problem.row_beta, problem.convex_rows
        return fingerprint(programs, arrays, facts, self.x_star, sampling, list(problem.monitors), start)
