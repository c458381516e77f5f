"""The compiled loop for exact gradients: a chunk of recorded steps of a method, for several runs side by side."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int

from gdbench._checks.rows import COUNTS, recorded
from gdbench._core.oracle import Evaluation
from gdbench._core.steps import product_terms, sums
from gdbench._engine import sizes
from gdbench._engine.traced_method import Index, ProblemArguments, RunState, TracedMethod
from gdbench._tracing.heuristics import heuristics
from gdbench._tracing.precision import working
from gdbench._tracing.program import Program, as_one_kernel
from gdbench._tracing.traced import for_each


class Inputs(NamedTuple):
    """What stays the same from chunk to chunk. A `while` loop of the method is cut short after `most_turns`."""

    method_arrays: Any
    problem: ProblemArguments
    x_star: Any
    most_turns: Any


class ChunkBuffer(NamedTuple):
    """Row j describes x_{first+j}. Iterate j is x_{first+j−1}, so that both ends of every step are there.

    Each recorded number has its own block of `rows`, which the host then transposes within the processor's cache.
    """

    rows: Any
    iterates: Any

    @staticmethod
    def shapes(method: TracedMethod, width: int, length: int) -> ChunkBuffer:
        x = method.example.x
        numbers = len(recorded(method.prepared.declared.composite))
        rows = jax.ShapeDtypeStruct((numbers, length, width), np.float64)
        return ChunkBuffer(rows, jax.ShapeDtypeStruct((length + 1, width, *x.shape), x.dtype))


class _Visited(NamedTuple):
    """The fields of a `RunState` that its row is made from."""

    x: Any
    last_x: Any
    last_grad: Any
    counts: Any


def chunk_program(method: TracedMethod, width: int, buffer: ChunkBuffer | None, one_kernel: bool = False) -> Program:
    """`_chunk` for `width` runs. It writes over the buffer that it is given, and without one it records nothing."""
    prepared = method.prepared

    def build() -> Program:
        runs = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((width, *leaf.shape), leaf.dtype), method.example)
        inputs = Inputs(method.arrays, method.arguments(prepared, 0), method.example.x, np.int64(0))
        example = (inputs, np.zeros(width, np.int64), np.int64(0), runs, buffer)
        with working():
            if one_kernel:
                with suppress(Exception):  # JAX cannot wrap every operation so. Any other error recurs below.
                    return Program.of(partial(_chunk, method, True), *example, donate=(4,))
            return Program.of(partial(_chunk, method, False), *example, donate=(4,))

    return method.lowered((width, buffer, one_kernel), build)


def _chunk(
    method: TracedMethod,
    one_kernel: bool,
    inputs: Inputs,
    first: Int[jax.Array, " width"],
    count: Index,
    runs: RunState,
    buffer: ChunkBuffer | None,
) -> tuple[RunState, ChunkBuffer | None]:
    """The runs and the buffer after `count` steps from each run's step `first`, of which the least comes first."""

    def visit(j: Index, runs: RunState) -> tuple[RunState, Float[jax.Array, "width recorded"]]:
        # A run may be carried past its end.
        k = jnp.minimum(first + j, inputs.problem.horizon).astype(method.index_type)
        if method.in_unison:
            return for_each(partial(_visit, method, inputs, k[0]), runs)
        return for_each(partial(_visit, method, inputs), k, runs)

    def unrecorded(j: Index, runs: RunState) -> RunState:
        """With nothing to read them, XLA drops the recorder's evaluations."""
        following, _ = visit(j, runs)
        return following._replace(last_x=runs.last_x, last_grad=runs.last_grad)

    def with_record(j: Index, carry: tuple[RunState, ChunkBuffer]) -> tuple[RunState, ChunkBuffer]:
        runs, buffer = carry
        iterates = put(buffer.iterates, runs.x, j + 1)
        # Reading both iterates back saves three copies a step. XLA would see through a plain j + 1.
        x = _get(iterates, jnp.minimum(j + 1, count))
        last_x = _get(iterates, j)
        following, row = visit(j, runs._replace(x=x, last_x=last_x))
        return following._replace(last_x=runs.last_x), ChunkBuffer(put(buffer.rows, row.T, j, axis=1), iterates)

    def with_trail(j: Index, carry: tuple[RunState, ChunkBuffer]) -> tuple[RunState, ChunkBuffer]:
        """Keeps only what the loss cannot tell afterwards."""
        runs, buffer = carry
        rows = buffer.rows.at[COUNTS, j].set(runs.counts.T)
        return unrecorded(j, runs), ChunkBuffer(rows, put(buffer.iterates, runs.x, j + 1))

    if method.needs_init:
        begin = partial(for_each, partial(_begin, method, inputs), first)
        runs = lax.cond(first[0] == 0, begin, lambda runs: runs, runs)
    if buffer is None:
        return lax.fori_loop(0, count, unrecorded, runs), None
    buffer = buffer._replace(iterates=put(buffer.iterates, runs.last_x, 0))
    if sizes.records_afterwards(method, len(first)):
        runs, trail = lax.fori_loop(0, count, with_trail, (runs, buffer))
        last_grad, rows = _rows_of_trail(method, inputs, count, trail, runs.last_grad[0])
        runs = runs._replace(last_grad=last_grad[None])
        filled = trail._replace(rows=rows)
    else:
        step = as_one_kernel(with_record) if one_kernel else with_record
        runs, filled = lax.fori_loop(0, count, step, (runs, buffer))
    return runs._replace(last_x=_get(filled.iterates, count)), filled


def _rows_of_trail(
    method: TracedMethod, inputs: Inputs, count: Index, trail: ChunkBuffer, last_grad: Float[jax.Array, " dim"]
) -> tuple[Float[jax.Array, " dim"], Float[jax.Array, "recorded length 1"]]:
    """The last gradient and the rows of one run. A block of iterates shares each pass over the data."""
    evaluate = partial(method.prepared.objective.evaluate, inputs.problem.arrays)
    together = heuristics().recorded_together

    def record(block: Index, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        last_grad, rows = carry
        places = block * together + jnp.arange(together)
        steps = jnp.minimum(places, count - 1)
        x = trail.iterates[steps + 1, 0]
        values, gradients = for_each(evaluate, x)
        last_grads = jnp.concatenate([last_grad[None], gradients[:-1]])
        points = _Visited(x, trail.iterates[steps, 0], last_grads, rows[COUNTS, steps, 0].T)
        found = for_each(partial(_row, method, inputs), points, (values, gradients))
        return gradients[-1], rows.at[:, places, 0].set(found.T, mode="drop")

    blocks = -(-count // together)
    return lax.fori_loop(0, blocks, record, (last_grad, trail.rows))


def _begin(method: TracedMethod, inputs: Inputs, first: Index, run: RunState) -> RunState:
    """Runs `init`, if the run has yet to take a step."""
    begun = method.initialised(inputs.method_arrays, inputs.problem, inputs.most_turns, run)
    choose = partial(lax.select, first == 0)
    state, counts = jax.tree.map(choose, (begun.state, begun.counts), (run.state, run.counts))
    return run._replace(state=state, counts=counts)


def _visit(
    method: TracedMethod, inputs: Inputs, k: Index, run: RunState
) -> tuple[RunState, Float[jax.Array, " recorded"]]:
    """Records x_k, and steps from it."""
    here = method.prepared.objective.evaluate(inputs.problem.arrays, run.x)
    row = _row(method, inputs, _Visited(run.x, run.last_x, run.last_grad, run.counts), here)
    return method.stepped(inputs.method_arrays, inputs.problem, inputs.most_turns, k, run, here), row


def _row(method: TracedMethod, inputs: Inputs, run: _Visited, here: Evaluation) -> Float[jax.Array, " recorded"]:
    value, gradient = here
    vectors = [vector.astype(jnp.float64) for vector in (run.x, gradient, run.last_x, run.last_grad, inputs.x_star)]
    products = sums(product_terms(*vectors))
    row = jnp.concatenate([jnp.stack([value.astype(jnp.float64), *products]), run.counts])
    if (composite := method.prepared.composite) is not None:
        row = jnp.concatenate([composite.recorded(inputs.problem.penalty, run.x, gradient, run.last_x), row])
    return row


def put(buffer: jax.Array, entry: jax.Array, index: Any, axis: int = 0) -> jax.Array:
    return lax.dynamic_update_index_in_dim(buffer, entry, index, axis, allow_negative_indices=False)


def _get(buffer: jax.Array, index: Any) -> jax.Array:
    return lax.dynamic_index_in_dim(buffer, index, 0, keepdims=False, allow_negative_indices=False)
