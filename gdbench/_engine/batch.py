"""Runs a batch: one method on one problem, at several settings and seeds."""

import math
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gdbench._checks.history import kept_rows
from gdbench._checks.options import Options
from gdbench._checks.prepared import PreparedProblem
from gdbench._checks.recorder import Recorder
from gdbench._core.facts import HYPOTHESES
from gdbench._core.guarantee import Guarantee
from gdbench._core.method import Method, Settings
from gdbench._core.problem import Problem
from gdbench._core.steps import Rounding
from gdbench._engine.loop import RunState, TracedMethod
from gdbench._engine.tiles import Tiles
from gdbench._tracing.precision import DType, working
from gdbench.errors import one_line

# Past about this many operations, what autodiff produces is worth compiling with care. A hand-written gradient is not.
_HEAVY = 5e8
# What the host spends, in the same unit, on each chunk and on each step of a run.
_VISIT, _JUDGING = 1e7, 3000


def _ignore(point: Any) -> None:
    pass


@dataclass(frozen=True)
class Batch:
    """All that a worker needs. The runs go through the loop `width` at a time, so one program serves them all.

    `traced` names the settings that vary from run to run. `textbook` holds the claims at their own settings.
    `planned` counts the runs of the method on all problems of this shape, which share its program.
    `step_sizes` has the η of each run's guarantees, unless that is 1/β.
    """

    problem: Problem
    method: Method
    claims: tuple[Guarantee, ...]
    textbook: bool
    options: Options
    traced: tuple[str, ...] = ()
    width: int = 1
    planned: int = 1
    settings: Sequence[Settings] = ()
    seeds: Sequence[int] = ()
    step_sizes: Sequence[float] | None = None
    watch: Callable[[Any], None] = _ignore

    @property
    def fixed(self) -> Settings:
        return {name: value for name, value in self.settings[0].items() if name not in self.traced}


class Record(NamedTuple):
    """A batch's rows as columns of arrays, where `run` counts from 0. `checks` has a block for each guarantee."""

    runs: dict[str, Any]
    checks: list[dict[str, Any]]
    steps: dict[str, np.ndarray] | None = None
    solutions: np.ndarray | None = None


def failed(runs: int, status: str, reason: str) -> Record:
    """Runs that never started."""
    return Record({"status": [status] * runs, "reason": [reason] * runs}, [])


def tile_width(prepared: PreparedProblem, runs: int, early_stop: bool) -> int:
    """Narrow tiles let the last runs leave sooner. Wide ones suit tiny problems, and data too big for the cache."""
    narrow = early_stop and 2_000 < prepared.work < 500_000
    widest = 16 if narrow else 64
    # A family's gradient has a row for each run, and XLA multiplies five rows at a time: 16 cost as much as 20.
    if prepared.problem.value_and_grad and prepared.work > 2_000 and runs > 16:
        widest = min(runs // 5 * 5, 60 if not narrow else 20 if runs > 60 else 15)
    widest = min(widest, max(2**22 // prepared.problem.dim, 1), max(2**28 // prepared.work, 1))
    return min(widest, runs if runs == 1 else -(-runs // 4) * 4)


def batch_size(prepared: PreparedProblem, width: int, steps: int) -> int:
    """How many runs go into one batch, which is also the most work that an interruption can lose."""
    return width * max(1, min(4, 2**21 // (width * kept_rows(steps)), 2**22 // (width * prepared.problem.dim)))


def chunk_length(prepared: PreparedProblem, width: int) -> int:
    """Steps between visits to the host. A chunk's iterates are kept until it has been judged."""
    size = width * (prepared.problem.dim + 16)
    return int(min(max(2**19 // size, 128), max(2**23 // size, 2), 8192))


def _stride(prepared: PreparedProblem, runs: int, first: int) -> int:
    """The steps to take next, when runs can stop. It balances the visits against the steps taken past a stop."""
    step = runs * (prepared.arithmetic + 20 * prepared.problem.dim + _JUDGING)
    return max(round(math.sqrt(2 * _VISIT / step * (first + 200))), 4)


class Engine:
    """Remembers what it has traced, so that problems of one shape share their programs."""

    def __init__(self) -> None:
        self._built: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}
        self.cancelled = threading.Event()
        # Once it has freed a block this large, glibc keeps the memory of each chunk for the next. Otherwise
        # it hands it back to the kernel every time, and faulting it in again is a twentieth of a sweep.
        np.empty(31 * 2**20, np.uint8)

    def shared(self, key: Hashable, build: Callable[[], Any]) -> Any:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._built:
                self._built[key] = build()
            return self._built[key]

    def close(self) -> None:
        """Frees the copies of the data now. They refer back to the engine, so they would wait for a collection."""
        self._built.clear()
        self._locks.clear()

    def prepared(self, problem: Problem, dtype: DType) -> PreparedProblem:
        return self.shared((problem, dtype), lambda: PreparedProblem(problem, dtype, self.shared))

    def traced_method(self, batch: Batch) -> TracedMethod:
        prepared, method = self.prepared(batch.problem, batch.options.dtype), batch.method
        claims = frozenset(claim.name for claim in batch.claims)
        kind = (prepared.shape, *map(prepared.declared.has, HYPOTHESES), batch.problem.noise > 0)
        key = (kind, method.init, method.step, claims, batch.traced, identity(batch.fixed), batch.watch)
        return self.shared(key, lambda: TracedMethod(prepared, method, claims, batch.traced, batch.fixed, batch.watch))

    def start(self, batch: Batch) -> RunState:
        starts = {seed: batch.problem.start_at(seed) for seed in set(batch.seeds)}
        return self.traced_method(batch).start(
            np.stack([starts[seed] for seed in batch.seeds]), batch.settings, batch.seeds
        )

    def execute(self, batch: Batch) -> Record:
        prepared, traced_method = self.prepared(batch.problem, batch.options.dtype), self.traced_method(batch)
        numeric = (name for name, value in batch.settings[0].items() if isinstance(value, int | float))
        settings = {name: np.array([each[name] for each in batch.settings], float) for name in numeric}
        if batch.step_sizes is not None:
            settings["step"] = np.array(batch.step_sizes, float)
        live, crash = np.arange(len(batch.seeds)), None
        with np.errstate(all="ignore"):
            recorder = Recorder(
                prepared,
                batch.options,
                batch.claims,
                {} if batch.textbook else settings,
                Rounding(traced_method.update_type, from_start=not batch.method.built_in),
                batch.seeds,
                traced_method.random,
            )
            try:
                for still in self._chunks(batch, recorder):
                    live = still
            except CancelledError:
                raise
            except Exception as error:
                if not recorder.steps.any():
                    return failed(len(batch.seeds), "error", one_line(error))
                crash = one_line(error)
            runs = recorder.runs()
            if crash:
                runs["status"][live], runs["reason"][live] = "error", crash
            checks = [tally.rows() for tally in recorder.counts]
        return Record(runs, checks, recorder.curves.table(), recorder.solutions)

    def _chunks(self, batch: Batch, recorder: Recorder) -> Iterator[np.ndarray]:
        """Advances the runs chunk by chunk, and yields those that are still going."""
        options, width = batch.options, batch.width
        prepared, traced_method = self.prepared(batch.problem, options.dtype), self.traced_method(batch)
        length = chunk_length(prepared, width)
        log = traced_method.log(width, length)
        heavy = not batch.problem.value_and_grad and width * options.steps * prepared.arithmetic > _HEAVY
        program = traced_method.program(width, log).compiled(
            options.steps * max(batch.planned / width, 1), careful=heavy
        )
        x_star = np.zeros(prepared.problem.dim, options.dtype) if prepared.x_star is None else prepared.x_star
        chunk = partial(program, traced_method.arrays, traced_method.shared(prepared, options.steps), x_star)
        tiles = Tiles(self.start(batch), width, traced_method.in_unison, log)
        while tiles.live.size:
            if self.cancelled.is_set():
                raise CancelledError
            runs, first = tiles.moving, tiles.first
            stride = _stride(prepared, len(runs), first.min()) if options.tolerance else length
            with working():
                rows = tiles.advance(chunk, min(length, stride, tiles.longest_turn(options.steps + 1)))
            tiles.repack(recorder.absorb(runs, first, rows, tiles.points))
            yield tiles.live


def identity(settings: Settings) -> Hashable:
    """Tells settings apart by value where they have one, and otherwise as objects."""

    def of(value: Any) -> Hashable:
        if type(value) is tuple:
            return tuple(map(of, value))
        # Only these types have a text that leaves nothing out.
        if type(value) in (bool, int, float, str, type(None)):
            return repr(value)
        return id(value)

    return tuple((name, of(value)) for name, value in settings.items())
