"""A method traced against an oracle, for all problems with one signature."""

import copy
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from gdbench._checks.prepared import PreparedProblem
from gdbench._core.method import Method
from gdbench._core.objective import without_false_nan
from gdbench._core.oracle import IGNORES_PENALTY, PENALTY, Evaluation, Oracle, Penalising, Rows, Skip, Vector
from gdbench._core.sampling import Stream, noise_draw, step_key
from gdbench._core.settings import Settings
from gdbench._tracing.counting import Counted
from gdbench._tracing.fingerprint import program_fingerprint
from gdbench._tracing.flow import loop_sources, sources
from gdbench._tracing.precision import DType, equations, index_type, is_key, working
from gdbench._tracing.primitives import has_black_box
from gdbench._tracing.program import Program
from gdbench._tracing.traced import Traced, trace

# A state may start as a plain 0 and become an array at the first step. It has to settle within this many.
_SETTLING_STEPS = 3

Index = Int[jax.Array, ""]


class ProblemArguments(NamedTuple):
    """What runs have in common. `sample_arrays` are those of the loss on each number of rows that the method uses."""

    arrays: Any
    sample_arrays: dict[int, Any]
    batch: Any
    constants: dict[str, Any]
    horizon: Any
    penalty: Any


class RunState(NamedTuple):
    """One run between chunks, or several stacked. `last_x` and `last_grad` belong to the step before `x`.

    `state` has the leaves of the method's state, with random keys as their bits. `counts` are the values and
    gradients evaluated so far, and on a stochastic problem the rows read for each. They are NaN once a loop of the
    method has been cut short.
    """

    x: Any
    state: Any
    last_x: Any
    last_grad: Any
    counts: Any
    settings: dict[str, Any]
    seed: Any


class Tracing(NamedTuple):
    """How a method is traced: with the `traced` settings as arguments, and the `fixed` ones built in.

    `claims` names its guarantees. `watch` is traced on each iterate, and on each other point that it evaluates.
    """

    claims: frozenset[str]
    traced: tuple[str, ...]
    fixed: Settings
    watch: Callable[[Vector], None]


class _NewSize(BaseException):
    """The method has asked for a number of rows whose arrays are not yet among the arguments."""


class TracedMethod:
    """Tracing raises `Skip` if the problem lacks what the method needs.

    Attributes:
        read: The constants that the method asked for.
        example: The shapes of one run's state.
        state_size: How many numbers the method's own state has.
        has_callback: Whether its step takes numbers from code that JAX cannot see.
        arrays: Those that `init` and `step` close over.
        random: Whether it uses its seed.
        evaluates_iterate: Whether its step uses the loss at x_k, as the recorder does.
        in_unison: Whether runs side by side must be at the same step. Otherwise they would take both sides of a
            branch on k, however seldom one is meant.
        passes_per_step: What each step costs at least, or one evaluation if that depends on the step.
        may_cost_more: Whether a step may cost more than one evaluation.
        update_type: The least precise float that flows into its iterate.
    """

    def __init__(self, prepared: PreparedProblem, method: Method, tracing: Tracing) -> None:
        self.prepared = prepared
        self.index_type = index_type(prepared.dtype)
        self.read: set[str] = set()
        self._method = method
        self._tracing = tracing

        scalar = jax.ShapeDtypeStruct((), prepared.dtype)
        index = jax.ShapeDtypeStruct((), self.index_type)
        vector = prepared.objective.vector
        settings = dict.fromkeys(tracing.traced, scalar)
        self._sizes = {prepared.batch_size} if prepared.problem.stochastic else set()
        while True:
            context = (index, index, self.arguments(prepared, 0), settings, vector)
            try:
                init = trace(self._call_init, prepared.dtype, *context)
                step, self._state = self._settled_step(context, _strongly_typed(init.shapes), (scalar, vector))
                break
            except _NewSize:
                continue
        if prepared.composite is not None and PENALTY not in self.read:
            raise Skip(IGNORES_PENALTY)
        self._init = Counted(init)
        self._step = Counted(step)

        stored = self._state
        if any(map(is_key, jax.tree.leaves(stored))):
            with working():
                stored = jax.eval_shape(_keys_as_bits, stored)
        self.example = RunState(vector, jax.tree.leaves(stored), None, None, _counts(4), settings, index)
        if not prepared.problem.stochastic:
            self.example = self.example._replace(last_x=vector, last_grad=vector, counts=_counts(2))
        self.passes_per_step = self._step.least_rows / prepared.rows or prepared.fraction
        self.may_cost_more = self.passes_per_step > prepared.fraction or not self._step.has_fixed_cost
        self.state_size = sum(leaf.size for leaf in self.example.state)
        self.has_callback = has_black_box(step.jaxpr)
        self.arrays = (init.arrays, step.arrays)
        # Most methods start from constants. The host fills those in, which saves up to a fifth of the compiling.
        self._first_numbers = self._init.constants()
        step_uses_seed, step_uses_k = self._step.uses[:2]
        self.evaluates_iterate = any(self._step.uses[-2:])
        self.random = self._init.uses[0] or step_uses_seed or prepared.problem.stochastic
        self.in_unison = step_uses_k and any(equation.primitive.name == "cond" for equation in equations(step.jaxpr))
        self.update_type = _coarsest_source(init.jaxpr, step.jaxpr, prepared.dtype)

    def detached(self) -> TracedMethod:
        """Lets go of the problem and its data, so that the trace can be kept for `on`."""
        _ = self.fingerprint  # Worked out once, for all the copies.
        del self.prepared
        return self

    def on(self, prepared: PreparedProblem) -> TracedMethod:
        """The same trace, for any problem with that signature."""
        other = copy.copy(self)
        other.prepared = prepared
        return other

    def _settled_step(self, context: Sequence[Any], state: Any, evaluation: Any) -> tuple[Traced, Any]:
        """The traced step, and the shapes of a state that it leaves as they are."""
        for _ in range(_SETTLING_STEPS):
            step = trace(self._call_step, self.prepared.dtype, *context, state, evaluation)
            following = _strongly_typed(step.shapes[1])
            if following == state:
                break
            if str(jax.tree.structure(following)) != str(jax.tree.structure(state)):
                raise TypeError("step must return a state with the same structure as init's")
            state = following
        return step, state

    @cached_property
    def fingerprint(self) -> str:
        """Identifies `init` and `step` at any width. "" if they do work that no program shows, as a callback does."""
        return program_fingerprint([self._init.traced.jaxpr, self._step.traced.jaxpr], self.arrays)

    def lowered(self, shape: Hashable, build: Callable[[], Program]) -> Program:
        """A loop of this shape around the method, lowered once for all that compute the same."""
        if not self.fingerprint:
            return self.prepared.cache.get((self, shape), build)
        structure = jax.tree.structure((self.arrays, self.example))
        return self.prepared.lowered((self.fingerprint, structure, frozenset(self._sizes), shape), build)

    @property
    def needs_init(self) -> bool:
        """Whether `init` has to run on the device."""
        return self._first_numbers is None

    def arguments(self, prepared: PreparedProblem, horizon: int) -> ProblemArguments:
        """For any problem with the signature of the one that it was traced on."""
        facts = prepared.declared
        values = {"beta": facts.beta, "mu": facts.mu, "f_star": facts.f_star, "noise": prepared.problem.noise}
        constants = {name: np.array(value or 0, prepared.dtype) for name, value in values.items()}
        sample_arrays = {size: prepared.sample(size).arrays for size in self._sizes}
        batch = np.zeros(prepared.batch_size, np.int32)
        penalty = None if prepared.composite is None else prepared.composite.arrays
        steps = np.array(horizon, self.index_type)
        return ProblemArguments(prepared.arrays, sample_arrays, batch, constants, steps, penalty)

    def start(
        self, starts: Float[np.ndarray, "runs dim"], settings: Sequence[Settings], seeds: Sequence[int]
    ) -> RunState:
        """Runs before their first step, on the host."""
        blank = jax.tree.map(lambda leaf: np.zeros((len(seeds), *leaf.shape), leaf.dtype), self.example)
        for leaf, number in zip(blank.state, self._first_numbers or (), strict=False):
            leaf[...] = number
        x = starts.astype(self.prepared.dtype)
        traced = {name: np.array([each[name] for each in settings], x.dtype) for name in self._tracing.traced}
        last_x = None if blank.last_x is None else x
        return blank._replace(x=x, last_x=last_x, settings=traced, seed=np.array(seeds, self.index_type))

    def initialised(self, arrays: Any, arguments: ProblemArguments, most_turns: Index, run: RunState) -> RunState:
        """The run after `init`."""
        k = np.zeros((), self.index_type)
        state, cost, cut_short = self._init(arrays[0], most_turns, run.seed, k, arguments, run.settings, run.x)
        return run._replace(state=self._stored(state), counts=jnp.where(cut_short, jnp.nan, cost[: len(run.counts)]))

    def stepped(
        self, arrays: Any, arguments: ProblemArguments, most_turns: Index, k: Index, run: RunState, here: Evaluation
    ) -> RunState:
        """The run after step k. `here` is the value and the gradient at its iterate."""
        most_turns = jnp.where(jnp.isnan(run.counts[0]), 0, most_turns)
        operands = (run.seed, k, arguments, run.settings, run.x, self._restored(run.state), here)
        (x, state), cost, cut_short = self._step(arrays[1], most_turns, *operands)
        counts = jnp.where(cut_short, jnp.nan, run.counts + cost[: len(run.counts)])
        return run._replace(x=x, state=self._stored(state), last_x=run.x, last_grad=here[1], counts=counts)

    def _stored(self, state: Any) -> list[jax.Array]:
        leaves = zip(jax.tree.leaves(_keys_as_bits(state)), self.example.state, strict=True)
        return [jnp.broadcast_to(leaf, like.shape).astype(like.dtype) for leaf, like in leaves]

    def _restored(self, stored: list[jax.Array]) -> Any:
        examples, tree = jax.tree.flatten(self._state)
        leaves = []
        for leaf, like in zip(stored, examples, strict=True):
            leaves.append(jax.random.wrap_key_data(leaf, dtype=like.dtype) if is_key(like) else leaf)
        return jax.tree.unflatten(tree, leaves)

    def _call_init(self, seed: Index, k: Index, arguments: ProblemArguments, settings: Settings, x: Vector) -> Any:
        assert self._method.init is not None
        oracle = self._oracle(seed, k, arguments, x, None)
        return self._method.init(x, oracle, **self._tracing.fixed, **settings)

    def _call_step(
        self,
        seed: Index,
        k: Index,
        arguments: ProblemArguments,
        settings: Settings,
        x: Vector,
        state: Any,
        here: Evaluation,
    ) -> tuple[Vector, Any]:
        self._tracing.watch(x)
        oracle = self._oracle(seed, k, arguments, x, here)
        result = self._method.step(x, state, oracle, **self._tracing.fixed, **settings)
        is_pair = isinstance(result, tuple) and len(result) == 2
        if not is_pair or getattr(result[0], "shape", None) != x.shape:
            raise TypeError("step must return (x, state), where x has the shape that it came with")
        return result[0].astype(x.dtype), result[1]

    def on_batch(self, arguments: ProblemArguments, seed: Index, k: Index, x: Vector) -> Evaluation:
        """The loss on the arguments' batch, with the key of step k."""
        size = len(arguments.batch)
        if size not in self._sizes:
            self._sizes.add(size)
            raise _NewSize
        return self.prepared.sample(size)(arguments.sample_arrays[size], arguments.batch, seed, k, x)

    def with_noise(self, arguments: ProblemArguments, seed: Index, k: Index, gradient: Vector) -> Vector:
        if not self.prepared.problem.noise:
            return gradient
        return gradient + arguments.constants["noise"] * noise_draw(seed, k, gradient)

    def _oracle(self, seed: Index, k: Index, arguments: ProblemArguments, x: Vector, here: Evaluation | None) -> Oracle:
        def observe(point: Vector, rows: Rows | None) -> Evaluation:
            if point is x and here is not None and rows is None:
                return here
            point = point.astype(x.dtype)
            if not self.prepared.problem.stochastic:
                return self._evaluated(arguments, point)
            batch = arguments.batch if rows is None else rows.astype(np.int32)
            value, gradient = self.on_batch(arguments._replace(batch=batch), seed, k, point)
            return value, self.with_noise(arguments, seed, k, gradient)

        def observe_all(point: Vector) -> Evaluation:
            value, gradient = self._evaluated(arguments, point.astype(x.dtype))
            return value, self.with_noise(arguments, seed, k, gradient)

        penalty = None
        if (composite := self.prepared.composite) is not None:
            penalty = Penalising(
                partial(composite.value, arguments.penalty), partial(composite.prox, arguments.penalty)
            )
        return Oracle(
            k=k,
            horizon=arguments.horizon,
            layout=self.prepared.objective.layout.bare,
            claims=self._tracing.claims,
            _key=partial(step_key, seed, Stream.METHOD, k),
            _observe=observe,
            _observe_all=observe_all,
            _batch=arguments.batch,
            _rows=self.prepared.rows,
            _iterate=x,
            _facts=self.prepared.declared,
            _constants=arguments.constants,
            _read=self.read,
            _penalty=penalty,
        )

    def _evaluated(self, arguments: ProblemArguments, point: Vector) -> Evaluation:
        """The true loss at a point other than the iterate."""
        self._tracing.watch(point)
        problem = self.prepared.problem
        value, gradient = self.prepared.objective.differentiable(arguments.arrays, point, problem.quadratic)
        if self._tracing.claims and problem.value_and_grad is None:
            gradient = without_false_nan(value, gradient, jnp)
        return value, gradient


def _coarsest_source(init: Any, step: Any, dtype: DType) -> Any:
    """The least precise float that flows into the iterate, at once or through the state."""
    # The inputs of `step` end with x, the state, and the value and gradient at x. Its results are x and the state.
    end = len(step.invars) - 2
    carried = range(end - len(step.outvars), end)
    into_iterate = loop_sources(step, [0], carried, decisions=False)
    state_leaves = [place for place, position in enumerate(carried[1:]) if position in into_iterate.inputs]
    into_state = sources(init, state_leaves, decisions=False)
    floats = {np.dtype(dtype), *into_iterate.floats, *into_state.floats}
    return max(floats, key=lambda each: jnp.finfo(each).eps)


def _counts(length: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((length,), np.float64)


def _strongly_typed(shapes: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), shapes)


def _keys_as_bits(state: Any) -> Any:
    """NumPy cannot hold a random key, only its bits."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, state)
