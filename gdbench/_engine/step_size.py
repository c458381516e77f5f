"""Finds the step size η at which a method is held to a guarantee that it claims at its own settings."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from gdbench._core.outcomes import RATE_NAMES
from gdbench._core.settings import Settings
from gdbench._engine.batch import Batch, identity
from gdbench._engine.engine import Engine
from gdbench._engine.timing import bare_run
from gdbench.methods.schedules import DECAYING

# Two measured steps count as equal within this share.
_CLOSE = 1e-3


def step_sizes(engine: Engine, batch: Batch) -> list[float] | None:
    """One for each run, or None for 1/β. It is NaN for a schedule, which has no one step size."""
    prepared = engine.prepared(batch.problem, batch.options.dtype)
    if batch.textbook or not batch.claims:
        return None
    first = batch.settings[0]
    if first.get("scheduler") is not None or first.get("schedule") in DECAYING:
        return [math.nan] * len(batch.settings)
    # In a method that reads β, a learning rate may well be a multiple of 1/β.
    reads_beta = "beta" in engine.method(batch).read
    names = ["step"]
    if not reads_beta:
        names += [batch.method.tune or "step", *RATE_NAMES]
    for name in names:
        if callable(first.get(name)):
            return [math.nan] * len(batch.settings)
        if _is_number(first.get(name)):
            return [each[name] for each in batch.settings]
    has_numbers = any(map(_is_number, first.values()))
    if batch.method.built_in or (reads_beta and not has_numbers):
        return None
    if batch.problem.stochastic:  # A trial step would say nothing of the true gradient.
        return [math.nan] * len(batch.settings)
    distinct = {identity(each): each for each in batch.settings}
    try:
        trial = _Trial(engine, batch)
        found = {key: trial.step_size(each, reads_beta) for key, each in distinct.items()}
    except Exception:  # The run itself reports a method that crashes.
        return None
    textbook = 1 / prepared.declared.beta if prepared.declared.beta else math.nan
    return [found[identity(each)] or textbook for each in batch.settings]


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


class _Trial:
    """Takes a step or two of the method, from the start at which rounding blurs a step least."""

    def __init__(self, engine: Engine, batch: Batch) -> None:
        if batch.problem.penalty is not None:  # A prox would hide the length of the step.
            without = partial(replace, batch.problem, penalty=None, x_star=None, f_star=None)
            batch = replace(batch, problem=engine.cache.get((batch.problem, "no penalty"), without))
        self._engine = engine
        self._prepared = engine.prepared(batch.problem, batch.options.dtype)
        seed = max(set(batch.seeds), key=lambda seed: self._sharpness(batch.problem.start_at(seed)))
        self._batch = replace(batch, seeds=[seed])
        self._start = batch.problem.start_at(seed).astype(batch.options.dtype).astype(float)

    def _sharpness(self, x: np.ndarray) -> float:
        """‖g‖/‖x‖, which is how far a step stands out from the rounding of x."""
        _, gradient = self._prepared.objective(x)
        return float(np.linalg.norm(gradient) / (np.linalg.norm(x) + 1e-150))

    def _iterate(self, settings: Settings, steps: int) -> np.ndarray:
        batch = replace(self._batch, settings=[settings])
        run = bare_run(self._engine, batch, steps, is_known_to_end=False)
        return run().astype(float)

    def _along_gradient(self, before: np.ndarray, after: np.ndarray) -> float:
        gradient = self._prepared.objective(before)[1]
        with np.errstate(all="ignore"):
            return float((before - after) @ gradient / (gradient @ gradient))

    def _first_step(self, settings: Settings) -> float:
        return self._along_gradient(self._start, self._iterate(settings, 1))

    def step_size(self, settings: Settings, reads_beta: bool) -> float | None:
        """The one setting that multiplies the gradient; else the step that it takes, if that is fixed; else None."""
        first = self._first_step(settings)
        if not first > 0:
            return None
        effects = {}
        for name, value in settings.items():
            if _is_number(value):
                doubled = self._first_step(settings | {name: 2 * value}) / first
                if not math.isclose(doubled, 1, rel_tol=_CLOSE):
                    effects[name] = doubled
        if reads_beta and not effects:
            return None
        if not reads_beta and len(effects) == 1:
            ((name, doubled),) = effects.items()
            if math.isclose(doubled, 2, rel_tol=_CLOSE):
                return settings[name]
        if self._is_fixed(settings, first) and not self._is_textbook(first):
            return first
        return None

    def _is_fixed(self, settings: Settings, first: float) -> bool:
        """Whether the second step is the same multiple of its gradient."""
        x1 = self._iterate(settings, 1)
        x2 = self._iterate(settings, 2)
        expected = x1 - first * self._prepared.objective(x1)[1]
        return bool(np.linalg.norm(x2 - expected) <= _CLOSE * np.linalg.norm(x1 - self._start))

    def _is_textbook(self, step: float) -> bool:
        """Whether it is 1/β, to within the rounding of the measurement."""
        facts = self._prepared.declared
        blur = 4 * facts.eps * (1 + 1 / (step * self._sharpness(self._start)))
        return facts.beta is not None and abs(step * facts.beta - 1) <= blur
