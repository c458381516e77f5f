"""Traces what is recorded beside the loss: the user's monitors, and the loss and accuracy on held-out rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdbench._core.data_arrays import DataArrays, mean_over_rows
from gdbench._core.objective import Objective
from gdbench._core.problem import Problem
from gdbench._core.sampling import row_counts
from gdbench._tracing.traced import Traced
from gdbench.errors import InputError, one_line


def traced_monitors(problem: Problem, objective: Objective) -> Traced | None:
    if not problem.monitors:
        return None

    def every(data: Any, x: jax.Array) -> list[jax.Array]:
        return [_number(objective, name, monitor, data, x) for name, monitor in problem.monitors.items()]

    return objective.trace(every, objective.vector)


def traced_held_out(problem: Problem, objective: Objective) -> Traced | None:
    """The `held_out_columns`: each function on the reported half of the rows, and on the half for tuning."""
    if problem.held_out is None:
        return None
    (count,) = row_counts(problem.held_out)
    order = np.random.default_rng(0).permutation(count).astype(np.int32)
    halves = [np.sort(half) for half in np.array_split(order, 2)]

    def on_some(x: jax.Array, data: Any) -> list[jax.Array]:
        results = [objective.value(data, x)]
        if problem.accuracy is not None:
            results.append(_number(objective, "accuracy", problem.accuracy, data, x))
        return results

    def on_halves(data: Any, x: jax.Array) -> list[jax.Array]:
        reported, for_tuning = (mean_over_rows(partial(on_some, x), data, half, objective.block) for half in halves)
        return [value for both in zip(reported, for_tuning, strict=True) for value in both]

    return objective.trace(on_halves, objective.vector, data=DataArrays(problem.held_out, objective.dtype))


def _number(objective: Objective, name: str, function: Callable[..., Any], data: Any, x: jax.Array) -> jax.Array:
    try:
        value = jnp.asarray(objective.call(function, data, x), objective.dtype)
    except Exception as error:
        remedy = "Give it the arguments of the loss, and write it with jax.numpy."
        raise InputError(f"{name} cannot be traced by JAX ({one_line(error)}). {remedy}") from error
    if value.shape != ():
        raise InputError(f"{name} must return one number, and it returned an array of shape {value.shape}.")
    return value
