"""What planning needs to know of a method that steps in Python. It cannot be traced, so a few steps are tried."""

import threading

import numpy as np

from gdbench._checks.prepared import PreparedProblem
from gdbench._core.host_oracle import SEED
from gdbench._core.oracle import Skip
from gdbench._core.outcomes import Status
from gdbench._engine.batch import Batch
from gdbench._engine.host.runs import bare_steps

_TRIAL_STEPS = 2


class TriedMethod:
    """The attributes are those of `TracedMethod`. The runs themselves report what a method only does later.

    Attributes:
        draws: Whether it has been seen to draw from a global generator.
    """

    fingerprint = ""

    def __init__(self, prepared: PreparedProblem, batch: Batch, cancelled: threading.Event) -> None:
        runs = bare_steps(prepared, batch, _TRIAL_STEPS, cancelled)
        (run,) = runs
        if run.ending is not None and run.ending.status == Status.SKIPPED:
            raise Skip(run.ending.reason)
        self.read = set(runs.read - {SEED})
        self.draws: bool = run.stream.was_drawn
        self.random = SEED in runs.read or prepared.problem.stochastic
        if not self.random and prepared.problem.start is None:  # It may have a generator of its own, with no seed.
            (again,) = bare_steps(prepared, batch, _TRIAL_STEPS, cancelled)
            self.random = not np.array_equal(run.x, again.x, equal_nan=True)
        # Later steps may be cheaper than these, so the horizon allows for at most one evaluation a step.
        tried_cost = run.cost.rows / prepared.rows / max(run.steps, 1)
        self.passes_per_step = min(tried_cost or prepared.fraction, prepared.fraction)
        self.update_type = np.dtype(prepared.dtype)
        self.state_size = 2 * prepared.problem.dim
