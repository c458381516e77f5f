"""Cuts a group's runs into batches. Rounding depends on their shape, so it never depends on what is stored."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gdbench._core.outcomes import Role
from gdbench._engine import sizes
from gdbench._engine.batch import Batch
from gdbench._engine.engine import Engine
from gdbench._runner import plan, tuning
from gdbench._runner.settings_groups import SettingsGroup


class Shape(NamedTuple):
    """The runs are `points` by `seeds`. `trial_seeds` is None unless it is tuned, and `alone` is as in `RunContext`."""

    points: int
    seeds: int
    role: Role
    trial_seeds: int | None
    alone: bool


def batched(engine: Engine, group: SettingsGroup, shape: Shape) -> tuple[Batch, list[list[int]]]:
    """The group's batch with its widths, and the runs of each batch, numbered point by point and seed by seed."""
    batch = group.batch
    if batch.problem.stochastic and group.failure is None:
        return _by_seed(engine, batch, shape)
    prepared = engine.prepared(batch.problem, batch.options.dtype)
    runs = shape.points * shape.seeds
    if shape.trial_seeds is None:
        together = width_for = plan.runs_together(runs, shape.alone)
    else:  # Every round has the width of the smallest, so that one program serves them all.
        together = runs
        width_for = tuning.LATER_ROUND * shape.trial_seeds
    early_stop = batch.options.tolerance > 0
    width = sizes.tile_width(prepared, width_for, early_stop)
    size = min(sizes.batch_size(prepared, width, batch.options.steps, early_stop), max(together, width))
    places = [list(range(first, min(first + size, runs))) for first in range(0, runs, size)]
    return replace(batch, width=width), places


def _by_seed(engine: Engine, batch: Batch, shape: Shape) -> tuple[Batch, list[list[int]]]:
    prepared = engine.prepared(batch.problem, batch.options.dtype)
    state_size = engine.method(batch).state_size
    points = shape.points
    if shape.role == Role.TUNING:
        points = min(points, tuning.LATER_ROUND)
    seed_width, width = sizes.training_tile(prepared, points, shape.seeds, state_size)
    numbers = np.arange(shape.points * shape.seeds).reshape(shape.points, shape.seeds)
    places = []
    for point in range(0, shape.points, width):
        for seed in range(0, shape.seeds, seed_width):
            places.append(numbers[point : point + width, seed : seed + seed_width].ravel().tolist())
    return replace(batch, width=width, seed_width=seed_width), places
