"""Which runs a call asks for, and in what order. These functions trace nothing, and touch no folder."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gdbench._core.outcomes import Role
from gdbench._core.settings import Settings
from gdbench._core.settings_text import describe
from gdbench._support.machine import require_memory
from gdbench._support.validation import MAX_RUNS
from gdbench.errors import InputError

_BYTES_PER_STEP = 64
# From this many runs, a lone job is split in two.
_WORTH_HALVING = 16


class GridPoint(NamedTuple):
    """One combination of settings. `repeat` counts those before it that are written alike, as two lambdas are."""

    settings: Settings
    order: int
    repeat: int = 0

    @property
    def label(self) -> str:
        """Its text in the `settings` column."""
        if self.repeat:
            return describe(self.settings | {"#": self.repeat + 1})
        return describe(self.settings)

    def with_settings(self, settings: Settings) -> GridPoint:
        return self._replace(settings=self.settings | settings)


class PlannedRun(NamedTuple):
    point: GridPoint
    label: str
    seed: int
    role: Role
    fingerprint: str


class JobSize(NamedTuple):
    """`rows` is the most that one run has in the steps table."""

    runs: int
    dim: int
    rows: int


def without(settings: Settings, names: Sequence[str]) -> Settings:
    return {name: value for name, value in settings.items() if name not in names}


def grid_points(grid: Sequence[Settings]) -> list[GridPoint]:
    seen = Counter[str]()
    points = []
    for order, settings in enumerate(grid):
        text = describe(settings)
        points.append(GridPoint(settings, order, seen[text]))
        seen[text] += 1
    return points


def planned_runs(
    points: Sequence[GridPoint], seeds: Sequence[int], role: Role, common: str, start_of: Callable[[int], str]
) -> list[PlannedRun]:
    """Each point at each seed. `common` and `start_of(seed)` are hashes of all else that the runs depend on."""
    starts = {seed: start_of(seed) for seed in seeds}
    runs = []
    for point in points:
        label = point.label
        for seed in seeds:
            text = f"{common} {label} {seed} {role} {starts[seed]}"
            runs.append(PlannedRun(point, label, seed, role, hashlib.sha256(text.encode()).hexdigest()[:32]))
    return runs


def runs_together(runs: int, alone: bool) -> int:
    """How many runs may share a batch. Two batches side by side keep two cores busier than XLA does with one."""
    if alone and runs >= _WORTH_HALVING:
        return math.ceil(runs / 2)
    return runs


def job_order[P, M](dearest_first: Sequence[P], methods: Sequence[M]) -> list[tuple[P, M]]:
    """Spreads every problem and every method through the queue, so that Python's work overlaps XLA's.

    It starts with the dearest problem and the last method, which is the likeliest to have been edited.
    """
    order = []
    for turn in range(len(methods)):
        for place, problem in enumerate(dearest_first):
            order.append((problem, methods[(place - turn - 1) % len(methods)]))
    return order


def check_size(jobs: Sequence[JobSize], saved: bool) -> None:
    """Refuses too many runs, and more than would fit in memory if they are not saved."""
    runs = sum(job.runs for job in jobs)
    if runs > MAX_RUNS:
        raise InputError(f"This asks for {runs:,} runs, and the limit is {MAX_RUNS:,}. Use fewer settings or seeds.")
    if not saved:
        size = sum(job.runs * (job.rows * _BYTES_PER_STEP + 8 * job.dim) for job in jobs)
        require_memory(size, f"Keeping {runs:,} runs", "Pass `out`, so that they go to disk as they finish.")
