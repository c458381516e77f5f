"""What planning needs to know of a method that steps in Python. It cannot be traced, so a few steps are tried."""

import threading

import numpy as np

from gdbench._checks.prepared import PreparedProblem
from gdbench._core.host_oracle import SEED
from gdbench._core.oracle import IGNORES_PENALTY, PENALTY, Skip
from gdbench._core.outcomes import Status
from gdbench._engine.batch import Batch
from gdbench._engine.host.runs import HostRun, bare_steps

# A method is tried until this many of its steps have cost something, or for this many steps.
_CHARGED_STEPS = 3
_MOST_STEPS = 4096


class _Watcher:
    """Follows a trial run. `rows` has its cost after each step, from 0."""

    def __init__(self, horizon: int) -> None:
        self._most_steps = min(_MOST_STEPS, horizon)
        self.rows: list[int] = []
        self.looks_ahead = False
        self._x = np.empty(0)

    def goes_on(self, run: HostRun) -> bool:
        self.rows.append(run.cost.rows)
        self.looks_ahead = run.oracle.has_only_gradient_at(run.x) and not np.array_equal(run.x, self._x)
        self._x = run.x
        return len(set(self.rows)) <= _CHARGED_STEPS and run.steps < self._most_steps


class TriedMethod:
    """The attributes are those of `TracedMethod`. The runs themselves report what a method only does later.

    Attributes:
        draws: Whether it has been seen to draw from a global generator.
        usual_passes: What its steps have cost, after the first.
        looks_ahead: Whether a step takes its one gradient at the point where it ends, for the next step to use.
    """

    fingerprint = ""

    def __init__(self, prepared: PreparedProblem, batch: Batch, cancelled: threading.Event) -> None:
        most_steps = batch.options.steps if batch.options.passes is None else _MOST_STEPS
        watcher = _Watcher(most_steps)
        runs = bare_steps(prepared, batch, watcher.goes_on, cancelled)
        (run,) = runs
        if run.ending is not None and run.ending.status == Status.SKIPPED:
            raise Skip(run.ending.reason)
        has_crashed = run.ending is not None and run.ending.status == Status.ERROR
        if prepared.composite is not None and PENALTY not in runs.read and not has_crashed:
            raise Skip(IGNORES_PENALTY)
        self.read = set(runs.read - {SEED})
        self.draws: bool = run.stream.was_drawn
        self.looks_ahead = watcher.looks_ahead
        self.random = SEED in runs.read or prepared.problem.stochastic
        if not self.random and prepared.problem.start is None:  # It may have a generator of its own, with no seed.
            (again,) = bare_steps(prepared, batch, _Watcher(most_steps).goes_on, cancelled)
            self.random = not np.array_equal(run.x, again.x, equal_nan=True)
        costs = np.diff(watcher.rows)[1:] / prepared.rows
        self.usual_passes = float(costs.mean()) if costs.any() else prepared.fraction
        # Later steps may be cheaper than these, so a run may take as many as one evaluation a step would allow.
        self.passes_per_step = min(self.usual_passes, prepared.fraction)
        self.update_type = np.dtype(prepared.dtype)
        self.state_size = 2 * prepared.problem.dim
