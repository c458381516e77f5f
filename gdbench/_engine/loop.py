"""The one loop: a chunk of steps of a method on a problem, for several runs side by side."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gdbench._checks.prepared import PreparedProblem
from gdbench._core.method import Method, Settings
from gdbench._core.oracle import Evaluation, Oracle
from gdbench._core.steps import PRODUCTS, Columns, product_terms
from gdbench._engine.counted import Counted
from gdbench._support.lazy import lazy
from gdbench._tracing.fingerprint import program_fingerprint
from gdbench._tracing.flow import loop_sources, sources
from gdbench._tracing.precision import DType, equations, is_key, working
from gdbench._tracing.program import Program, for_each, trace

RECORDED = ("value", *PRODUCTS, "value_evals", "grad_evals")


def named(table: np.ndarray) -> Columns:
    columns = dict(zip(RECORDED, table, strict=True))
    return columns | {"grad_norm": np.sqrt(columns["gg"]), "x_norm": np.sqrt(columns["xx"])}


class Shared(NamedTuple):
    """What all runs of a batch have in common."""

    arrays: Any
    sample_arrays: Any
    constants: dict[str, Any]
    horizon: Any


class RunState(NamedTuple):
    """One run between chunks. `last_x` and `last_grad` belong to the step before `x`."""

    x: Any
    state: Any
    last_x: Any
    last_grad: Any
    counts: Any
    settings: dict[str, Any]
    seed: Any


class ChunkBuffer(NamedTuple):
    """Row j describes x_{first+j}. Iterate j is x_{first+j−1}, so that both ends of every step are there."""

    rows: Any
    iterates: Any


class TracedMethod:
    """A method traced on a kind of problem, with `traced` settings as arguments and `fixed` ones built in.

    Tracing raises `Skip` if the problem lacks what the method needs. `watch` is traced on each iterate, and on each
    other point that the method evaluates.
    """

    def __init__(
        self,
        prepared: PreparedProblem,
        method: Method,
        claims: frozenset[str],
        traced: tuple[str, ...],
        fixed: Settings,
        watch: Callable[[jax.Array], None],
    ) -> None:
        self._prepared, self._method, self._claims, self._fixed, self._watch = prepared, method, claims, fixed, watch
        self.read: set[str] = set()
        scalar, vector = jax.ShapeDtypeStruct((), prepared.dtype), prepared.objective.vector
        self._index = np.dtype("int64" if prepared.dtype == "float64" else "int32")
        index = jax.ShapeDtypeStruct((), self._index)
        settings = dict.fromkeys(traced, scalar)
        context = (index, index, self.shared(prepared, 0), settings, vector)
        self._init = Counted(trace(self._traced_init, prepared.dtype, *context))
        state = _strong(self._init.traced.shapes)
        for _ in range(3):  # A state may start as a plain 0 and become an array at the first step.
            step = trace(self._traced_step, prepared.dtype, *context, state, (scalar, vector))
            if (settled := _strong(step.shapes[1])) == state:
                break
            if str(jax.tree.structure(settled)) != str(jax.tree.structure(state)):
                raise TypeError("step must return a state with the same structure as init's")
            state = settled
        self._step, self._state = Counted(step), state
        stored = jax.eval_shape(_without_keys, state) if any(map(is_key, jax.tree.leaves(state))) else state
        counts = jax.ShapeDtypeStruct((2,), np.float64)
        self.lane = RunState(vector, jax.tree.leaves(stored), vector, vector, counts, settings, index)
        self.arrays = (self._init.traced.arrays, step.arrays)
        # Most methods start from constants. The host fills those in, which saves up to a fifth of the compiling.
        self._filling = self._init.constants()
        self.random = self._init.uses_seed or self._step.uses_seed
        # Side by side at different steps, runs would take both sides of a branch on k, however seldom one is meant.
        self.in_unison = self._step.uses_k and any(each.primitive.name == "cond" for each in equations(step.jaxpr))
        self.update_type = _coarsest_source(self._init.traced.jaxpr, step.jaxpr, prepared.dtype)

    def shared(self, prepared: PreparedProblem, horizon: int) -> Shared:
        facts = prepared.declared
        values = {"beta": facts.beta, "mu": facts.mu, "f_star": facts.f_star, "noise": prepared.problem.noise}
        constants = {name: np.array(value or 0, prepared.dtype) for name, value in values.items()}
        sample_arrays = None if prepared.sample is None else prepared.sample.arrays
        return Shared(prepared.arrays, sample_arrays, constants, np.array(horizon, self._index))

    def _oracle(self, seed: Any, k: Any, shared: Shared, x: jax.Array, here: Evaluation | None) -> Oracle:
        prepared, problem = self._prepared, self._prepared.problem

        def key(purpose: int) -> jax.Array:
            return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), purpose), k)

        def observe(point: jax.Array) -> Evaluation:
            if prepared.sample is not None:
                rows = jax.random.randint(key(2), (problem.batch_size or 0,), 0, problem.rows, np.int32)
                value, gradient = prepared.sample(shared.sample_arrays, point.astype(x.dtype), rows)
            elif point is x and here is not None:
                value, gradient = here
            else:
                point = point.astype(x.dtype)
                self._watch(point)
                value, gradient = prepared.objective.evaluate(shared.arrays, point)
                if self._claims and problem.value_and_grad is None:
                    # Autodiff gives norm(r)**2 a NaN gradient at its minimiser, and the method is not to blame.
                    gradient = jnp.where(jnp.isnan(gradient) & jnp.isfinite(value), 0, gradient)
            if problem.noise:
                gradient += shared.constants["noise"] * jax.random.normal(key(3), x.shape, x.dtype)
            return value, gradient

        layout = prepared.objective.layout
        return Oracle(
            k,
            shared.horizon,
            layout,
            self._claims,
            key,
            observe,
            x,
            prepared.declared,
            shared.constants,
            self.read,
        )

    def _traced_init(self, seed: Any, k: Any, shared: Shared, settings: Settings, x: jax.Array) -> Any:
        assert self._method.init is not None
        return self._method.init(x, self._oracle(seed, k, shared, x, None), **self._fixed, **settings)

    def _traced_step(
        self,
        seed: Any,
        k: Any,
        shared: Shared,
        settings: Settings,
        x: jax.Array,
        state: Any,
        here: Evaluation,
    ) -> Any:
        self._watch(x)
        result = self._method.step(x, state, self._oracle(seed, k, shared, x, here), **self._fixed, **settings)
        if not (isinstance(result, tuple) and len(result) == 2 and getattr(result[0], "shape", None) == x.shape):
            raise TypeError("step must return (x, state), where x has the shape that it came with")
        return result[0].astype(x.dtype), result[1]

    def _stored(self, state: Any) -> list[jax.Array]:
        leaves = jax.tree.leaves(_without_keys(state))
        return [
            jnp.broadcast_to(a, like.shape).astype(like.dtype) for a, like in zip(leaves, self.lane.state, strict=True)
        ]

    def _begin(self, arrays: Any, shared: Shared, first: Any, lane: RunState) -> RunState:
        """Runs `init`, if the lane has yet to take a step."""
        state, cost = self._init(arrays[0], lane.seed, np.zeros((), self._index), shared, lane.settings, lane.x)
        begun = (self._stored(state), cost.astype(jnp.float64))
        state, counts = jax.tree.map(partial(lax.select, first == 0), begun, (lane.state, lane.counts))
        return lane._replace(state=state, counts=counts)

    def _visit(self, arrays: Any, shared: Shared, x_star: Any, k: Any, lane: RunState) -> tuple[RunState, jax.Array]:
        """Records x_k, and steps from it."""
        here = value, gradient = self._prepared.objective.evaluate(shared.arrays, lane.x)
        terms = product_terms(*(v.astype(jnp.float64) for v in (lane.x, gradient, lane.last_x, lane.last_grad, x_star)))
        # One reduction over all of them is five times as fast as one for each.
        sums = lax.reduce(terms, [np.float64(0)] * len(terms), lambda a, b: list(map(lax.add, a, b)), (0,))
        row = jnp.concatenate([jnp.stack([value.astype(jnp.float64), *sums]), lane.counts])

        examples, tree = jax.tree.flatten(self._state)
        state = [
            jax.random.wrap_key_data(a, dtype=like.dtype) if is_key(like) else a
            for a, like in zip(lane.state, examples, strict=True)
        ]
        (new, state), cost = self._step(
            arrays[1], lane.seed, k, shared, lane.settings, lane.x, jax.tree.unflatten(tree, state), here
        )
        following = {"x": new, "state": self._stored(state), "last_x": lane.x, "last_grad": gradient}
        return lane._replace(**following, counts=lane.counts + cost), row

    def _chunk(
        self, arrays: Any, shared: Shared, x_star: Any, first: Any, count: Any, lanes: RunState, log: ChunkBuffer | None
    ) -> Any:
        """The lanes and the log after `count` steps from each lane's step `first`, of which the least is first."""

        def visit(j: Any, lanes: RunState) -> tuple[RunState, jax.Array]:
            k = jnp.minimum(first + j, shared.horizon).astype(self._index)  # A run may be carried past its end.
            one = partial(self._visit, arrays, shared, x_star)
            return for_each(partial(one, k[0]), lanes) if self.in_unison else for_each(one, k, lanes)

        def bare(j: Any, lanes: RunState) -> RunState:
            """With nothing to read them, XLA drops the recorder's evaluations."""
            return visit(j, lanes)[0]._replace(last_x=lanes.last_x, last_grad=lanes.last_grad)

        def recorded(j: Any, carry: tuple[RunState, ChunkBuffer]) -> tuple[RunState, ChunkBuffer]:
            lanes, log = carry
            iterates = _put(log.iterates, lanes.x, j + 1)
            # Reading both iterates back saves three copies a step. XLA would see through a plain j + 1.
            x, last_x = _get(iterates, jnp.minimum(j + 1, count)), _get(iterates, j)
            following, row = visit(j, lanes._replace(x=x, last_x=last_x))
            return following._replace(last_x=lanes.last_x), ChunkBuffer(_put(log.rows, row, j), iterates)

        if self._filling is None:
            begin = partial(for_each, partial(self._begin, arrays, shared), first)
            lanes = lax.cond(first[0] == 0, begin, lambda lanes: lanes, lanes)
        if log is None:
            return lax.fori_loop(0, count, bare, lanes), None
        log = log._replace(iterates=_put(log.iterates, lanes.last_x, 0))
        lanes, log = lax.fori_loop(0, count, recorded, (lanes, log))
        return lanes._replace(last_x=_get(log.iterates, count)), log

    def log(self, width: int, length: int) -> ChunkBuffer:
        """The shapes of a log of `length` steps."""
        rows = jax.ShapeDtypeStruct((length, width, len(RECORDED)), np.float64)
        return ChunkBuffer(rows, jax.ShapeDtypeStruct((length + 1, width, *self.lane.x.shape), self.lane.x.dtype))

    def program(self, width: int, log: ChunkBuffer | None) -> Program:
        """`_chunk` for `width` runs. It writes over the log that it is given."""

        def build() -> Program:
            lanes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((width, *leaf.shape), leaf.dtype), self.lane)
            first = np.zeros(width, np.int64)
            example = (self.arrays, self.shared(self._prepared, 0), self.lane.x, first, np.int64(0), lanes, log)
            with working():
                return Program.of(lambda *args: self._chunk(*args), *example, donate=(6,))

        if not self.fingerprint:
            return self._prepared.shared((self, width, log), build)
        arguments = jax.tree.structure((self.arrays, self.lane))
        return self._prepared.lowered((self.fingerprint, arguments, width, log), build)

    @lazy
    def fingerprint(self) -> str:
        """Identifies `init` and `step` at any width. "" if they do work that no program shows, as a callback does."""
        return program_fingerprint([self._init.traced.jaxpr, self._step.traced.jaxpr], self.arrays)

    def start(self, starts: np.ndarray, settings: Sequence[Settings], seeds: Sequence[int]) -> RunState:
        """Lanes before their first step, on the host."""
        blank = jax.tree.map(lambda leaf: np.zeros((len(seeds), *leaf.shape), leaf.dtype), self.lane)
        for leaf, number in zip(blank.state, self._filling or (), strict=False):
            leaf[...] = number
        x = starts.astype(self.lane.x.dtype)
        traced = {name: np.array([each[name] for each in settings], x.dtype) for name in self.lane.settings}
        return blank._replace(x=x, last_x=x, settings=traced, seed=np.array(seeds, self._index))


def _coarsest_source(init: Any, step: Any, dtype: DType) -> Any:
    """The least precise float that flows into the iterate, at once or through the state."""
    # The inputs of `step` end with x, the state, and the value and gradient at x. Its results are x and the state.
    end = len(step.invars) - 2
    carried = range(end - len(step.outvars), end)
    into_iterate = loop_sources(step, [0], carried, decisions=False)
    state_leaves = [place for place, position in enumerate(carried[1:]) if position in into_iterate.inputs]
    into_state = sources(init, state_leaves, decisions=False)
    return max({np.dtype(dtype), *into_iterate.floats, *into_state.floats}, key=lambda each: jnp.finfo(each).eps)


def _put(buffer: jax.Array, entry: jax.Array, index: Any) -> jax.Array:
    return lax.dynamic_update_index_in_dim(buffer, entry, index, 0, allow_negative_indices=False)


def _get(buffer: jax.Array, index: Any) -> jax.Array:
    return lax.dynamic_index_in_dim(buffer, index, 0, keepdims=False, allow_negative_indices=False)


def _strong(shapes: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), shapes)


def _without_keys(state: Any) -> Any:
    """NumPy cannot hold a random key, only its bits."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, state)
