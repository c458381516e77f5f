"""The steps at which the recorder evaluates a stochastic problem on all of its data."""

import numpy as np
from jaxtyping import Bool, Int

from gdbench._checks.history import EVERY_STEP
from gdbench._checks.options import Options
from gdbench._checks.prepared import PreparedProblem
from gdbench._core.measures import STAYING_SHARE

# Checkpoints take about this share of a run's work.
_SHARE = 0.1
# A row costs this many times as much in a small batch as among all the rows.
# A method's update adds work for each parameter.
_BATCH_OVERHEAD = 1.5
_UPDATE_WORK = 5
# A curve looks smooth with this many points. It gets them anyway, as far as they cost less than this much work.
_SMOOTH = 50
_NEGLIGIBLE_WORK = 1e7
# The end of a run decides whether it stayed within the tolerance, so it gets up to this many more.
_AT_THE_END = 8
# A run that arrives within this share of its steps is compared by its cost, so where checkpoints are cheap a third of
# them are there, evenly spaced in the logarithm.
_EARLY = 1 / 8
# A run that costs more than its allowance is recorded each time that its steps have grown by this factor.
_RUNG = 1.05


def checkpoints(prepared: PreparedProblem, options: Options) -> Int[np.ndarray, " checkpoints"]:
    """In ascending order, from 0 to the horizon."""
    horizon = options.steps
    if options.record_every is not None:
        return np.append(np.arange(0, horizon, options.record_every), horizon)
    count = EVERY_STEP
    if prepared.problem.sampler is not None or prepared.problem.uses_key:
        step = _BATCH_OVERHEAD * prepared.fraction * prepared.arithmetic + _UPDATE_WORK * prepared.problem.dim
        affordable = _SHARE * horizon * step / prepared.arithmetic
        count = min(count, round(max(affordable, min(_SMOOTH, _NEGLIGIBLE_WORK / prepared.arithmetic), 1)))
    if count >= horizon:
        return np.arange(horizon + 1)
    at_the_end = min(_AT_THE_END, count // 4)
    at_the_start = count // 3 if count >= _SMOOTH else 0
    early = np.geomspace(max(horizon * _EARLY / count, 1), horizon * _EARLY + 1, at_the_start)
    evenly = np.linspace(0, horizon, count - at_the_end - at_the_start + 1)
    late = np.linspace((1 - STAYING_SHARE) * horizon, horizon, at_the_end, endpoint=False)
    return np.unique(np.concatenate([early.round(), evenly.round(), np.floor(late)]).astype(np.int64))


def ladder(options: Options) -> Int[np.ndarray, " rungs"]:
    """Steps at which a run is recorded if it `overspends` there. A budget in passes needs none.

    A ranking reads every run at the passes that the cheapest had, which may be at any step of a dearer one.
    """
    if options.passes is not None:
        return np.empty(0, np.int64)
    rungs = np.arange(np.log(options.steps) / np.log(_RUNG))
    return np.unique(options.steps / _RUNG**rungs // 1).astype(np.int64)


def overspends(evaluations: np.ndarray, k: np.ndarray, options: Options) -> Bool[np.ndarray, " ..."]:
    """Marks the points that cost more than one evaluation a step, from the last stretch of the allowance on."""
    return (evaluations > k) & (evaluations >= (1 - STAYING_SHARE) * options.steps)
