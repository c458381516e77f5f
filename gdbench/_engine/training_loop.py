"""The compiled loop for stochastic problems: runs in step with each other, with no evaluation of all the data.

The runs of one seed see the same rows, so they are gathered once, and the runs' products become one matrix product.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int

from gdbench._checks.batch_descent import StepNumbers
from gdbench._core.steps import sums
from gdbench._engine.loop import ChunkBuffer, Inputs, put
from gdbench._engine.traced_method import Index, RunState, TracedMethod
from gdbench._tracing.precision import working
from gdbench._tracing.program import Program
from gdbench._tracing.traced import for_each


class Tile(NamedTuple):
    """The shape of a chunk: `seeds` by `width` runs, which pause up to `pauses` times in up to `length` steps.

    With `checked`, the descent lemma's numbers are recorded of the step before each pause.
    """

    seeds: int
    width: int
    pauses: int
    length: int
    checked: bool


class Training(NamedTuple):
    """One run, or a tile of them. It stops `going` at a NaN, and before a step that the budget does not cover.

    Within a chunk, x is the list of its leaves. A method that works on those then never pays for joining them.
    """

    run: RunState
    going: Any
    steps: Any


class Stretch(NamedTuple):
    """A chunk's work: from step `first`, to each of the first `count` steps in `pauses`."""

    first: Any
    pauses: Any
    count: Any
    seeds: Any
    batches: Any
    most_rows: Any


class Progress(NamedTuple):
    """The numbers that each pause records of a run, before any `StepNumbers`."""

    steps: Any
    going: Any
    value_evals: Any
    grad_evals: Any
    rows_read: Any


def buffer_shapes(method: TracedMethod, tile: Tile) -> ChunkBuffer:
    numbers = len(Progress._fields) + tile.checked * len(StepNumbers._fields)
    grid = (tile.pauses, tile.seeds, tile.width)
    x = method.example.x
    return ChunkBuffer(
        jax.ShapeDtypeStruct((*grid, numbers), np.float64), jax.ShapeDtypeStruct((*grid, *x.shape), x.dtype)
    )


def training_program(method: TracedMethod, tile: Tile) -> Program:
    def build() -> Program:
        grid = (tile.seeds, tile.width)
        run = method.example._replace(seed=None)
        stacked = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((*grid, *leaf.shape), leaf.dtype), run)
        runs = Training(stacked, np.zeros(grid, bool), np.zeros(grid, np.int64))
        problem = method.arguments(method.prepared, 0)
        stretch = Stretch(
            first=np.int64(0),
            pauses=np.zeros(tile.pauses, np.int64),
            count=np.int64(0),
            seeds=np.zeros(tile.seeds, method.index_type),
            batches=jax.ShapeDtypeStruct((tile.length, tile.seeds, *problem.batch.shape), np.int32),
            most_rows=np.float64(0),
        )
        inputs = Inputs(method.arrays, problem, None, np.int64(0))
        with working():
            chunk = partial(_chunk, method, tile.checked)
            return Program.of(chunk, inputs, stretch, runs, buffer_shapes(method, tile), donate=(2, 3))

    return method.lowered(tile, build)


def _each(function: Callable[..., Any], *batches: Any) -> Any:
    """`for_each`, but a single one runs as it would alone, without batched products."""
    if len(jax.tree.leaves(batches)[0]) > 1:
        return for_each(function, *batches)
    result = function(*jax.tree.map(lambda leaf: leaf[0], batches))
    return jax.tree.map(lambda leaf: leaf[None], result)


def _chunk(
    method: TracedMethod, checked: bool, inputs: Inputs, stretch: Stretch, runs: Training, buffer: ChunkBuffer
) -> tuple[Training, ChunkBuffer]:
    def for_all_runs(function: Callable[..., Any], k: Index, runs: Training) -> Any:
        def of_seed(seed: Index, batch: Int[jax.Array, " batch_size"], runs: Training) -> Any:
            own_inputs = inputs._replace(problem=inputs.problem._replace(batch=batch))
            return _each(partial(function, method, own_inputs, seed), runs)

        batches = lax.dynamic_index_in_dim(stretch.batches, k - stretch.first, keepdims=False)
        return _each(of_seed, stretch.seeds, batches, runs)

    def step(carry: tuple[Index, Training, jax.Array]) -> tuple[Index, Training, jax.Array]:
        k, runs, _ = carry
        one_step = partial(_step, checked, k.astype(method.index_type), stretch.most_rows)
        runs, numbers = for_all_runs(one_step, k, runs)
        return k + 1, runs, numbers

    def until_pause(j: Index, carry: tuple[Index, Training, ChunkBuffer]) -> tuple[Index, Training, ChunkBuffer]:
        k, runs, buffer = carry
        blank = jnp.zeros((*runs.going.shape, checked * len(StepNumbers._fields)))

        def goes_on(carry: tuple[Index, Training, jax.Array]) -> jax.Array:
            return (carry[0] < stretch.pauses[j]) & carry[1].going.any()

        k, runs, numbers = lax.while_loop(goes_on, step, (k, runs, blank))
        counts = runs.run.counts
        progress = Progress(runs.steps, runs.going, counts[..., 0], counts[..., 1], counts[..., 2:].max(axis=-1))
        row = jnp.concatenate([jnp.stack(progress, axis=-1, dtype=np.float64), numbers], axis=-1)
        return k, runs, ChunkBuffer(put(buffer.rows, row, j), put(buffer.iterates, _joined(runs.run.x), j))

    if method.needs_init:
        runs = lax.cond(stretch.first == 0, partial(for_all_runs, _begin, stretch.first), lambda runs: runs, runs)
    runs = _with_x(runs, _leaves(method, runs.run.x))
    _, runs, buffer = lax.fori_loop(0, stretch.count, until_pause, (stretch.first, runs, buffer))
    return _with_x(runs, _joined(runs.run.x)), buffer


def _with_x(training: Training, x: Any) -> Training:
    return training._replace(run=training.run._replace(x=x))


def _leaves(method: TracedMethod, x: Float[jax.Array, "*runs dim"]) -> list[jax.Array]:
    ends = np.cumsum([math.prod(shape) for shape in method.prepared.objective.layout.shapes]).tolist()
    return [x[..., start:end] for start, end in pairwise([0, *ends])]


def _joined(leaves: list[jax.Array]) -> Float[jax.Array, "*runs dim"]:
    return jnp.concatenate(leaves, axis=-1)


def _all_finite(vectors: list[jax.Array]) -> jax.Array:
    """0·x is NaN unless x is finite, and XLA is much faster at a product than at reducing booleans."""
    return jnp.equal(sum(vector @ jnp.zeros_like(vector) for vector in vectors), 0)


def _begin(method: TracedMethod, inputs: Inputs, seed: Index, training: Training) -> Training:
    run = method.initialised(inputs.method_arrays, inputs.problem, inputs.most_turns, training.run._replace(seed=seed))
    return training._replace(run=run._replace(seed=None))


def _step(
    checked: bool, k: Index, most_rows: jax.Array, method: TracedMethod, inputs: Inputs, seed: Index, training: Training
) -> tuple[Training, Float[jax.Array, " numbers"]]:
    run = training.run._replace(seed=seed, x=_joined(training.run.x))
    value, exact_gradient = method.on_batch(inputs.problem, seed, k, run.x)
    gradient = method.with_noise(inputs.problem, seed, k, exact_gradient)
    most_turns = jnp.where(training.going, inputs.most_turns, 0)
    following = method.stepped(inputs.method_arrays, inputs.problem, most_turns, k, run, (value, gradient))

    # The state of a run that has stopped is never read again, so it is not worth the copy that would keep it.
    is_taken = training.going & ~(following.counts[2:].max() > most_rows)
    leaves = jax.tree.map(partial(jnp.where, is_taken), _leaves(method, following.x), training.run.x)
    counts = jnp.where(is_taken, following.counts, run.counts)
    going = is_taken & _all_finite([counts[:1], *leaves])
    run_after = training.run._replace(x=leaves, state=following.state, counts=counts)
    after = Training(run_after, going, training.steps + is_taken)
    if not checked:
        return after, jnp.zeros(0)

    x = _joined(leaves)
    following_value, _ = method.on_batch(inputs.problem, seed, k, x)
    numbers = StepNumbers.of(value, following_value, run.x, x, gradient, exact_gradient, sums)
    return after, jnp.stack(numbers, dtype=np.float64)
