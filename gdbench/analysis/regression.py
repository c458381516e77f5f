"""The regression gate, which compares two baselines run by run."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from gdbench._core.measures import shortfall
from gdbench._core.outcomes import SOUND, Status
from gdbench.analysis.baselines import KEY, baseline, read_baseline, whole, with_keys, write_baseline
from gdbench.analysis.cost import PAIR, SETTING
from gdbench.errors import InputError

__all__ = ["baseline", "compare", "read_baseline", "whole", "write_baseline"]

_CASE = [*PAIR, "case"]
_SEVERITY = {Status.CONVERGED: 0, Status.BUDGET: 1, Status.DIVERGED: 2, Status.SKIPPED: 2, Status.ERROR: 3}
# A stochastic case has changed only if its mean over seeds moved by more than this many standard errors.
_STANDARD_ERRORS = 3
# An accuracy moves in whole rows, so it must also move by this share of the threshold: one point, by default.
_ACCURACY_SHARE = 0.1


class _Line(NamedTuple):
    """A row of a baseline."""

    problem: str
    method: str
    settings: str
    seed: int
    threshold: float
    status: Status
    value_evals: int
    grad_evals: int
    cost: float
    reached: float
    budget: int
    measure: str
    tolerance: float
    held: str
    violated: str
    stochastic: int
    measured: float
    held_out: float


class _Change(NamedTuple):
    is_worse: bool
    words: str


class _Trend(NamedTuple):
    """For each result of a case: 1 if it got worse by more than its seeds' noise, −1 if better, and else 0."""

    reached: int = 0
    cost: int = 0
    measured: int = 0
    held_out: int = 0


def compare(old: pd.DataFrame, new: pd.DataFrame, threshold: float = 0.1) -> pd.DataFrame:
    """A row for each run of either baseline: whether it is a `regression`, and the `change` in words, or "".

    Args:
        old: From `baseline` or `read_baseline`. A threshold that is set in it applies to every seed of its case.
        new: The baseline to judge.
        threshold: The share by which a count, or a final value, may grow.

    >>> from gdbench.analysis import regression
    >>> import gdbench as gb
    >>> results = gb.run("boyd", ["gd", "nesterov"])
    >>> old = regression.baseline(results)
    >>> regression.compare(old, old.query("method == 'gd'"))["change"].tolist()
    ['', 'the run is missing']
    """
    if not threshold >= 0:
        raise InputError(f"The threshold must be 0 or more, and is {threshold!r}.")
    old, new = with_keys(old, new)
    case_threshold = old.groupby(SETTING)["threshold"].transform("first")
    old["threshold"] = old["threshold"].fillna(case_threshold).fillna(threshold)
    before = _lines_by_key(old)
    after = _lines_by_key(new)
    trends = _trends(old, new)
    rows = []
    for key, line in (before | after).items():
        trend = trends.get(key[: len(_CASE)], _Trend())
        changes = list(_changes(before.get(key), after.get(key), trend))
        worse = [change.words for change in changes if change.is_worse]
        others = [change.words for change in changes if not change.is_worse]
        rows.append((line.problem, line.method, line.settings, line.seed, bool(worse), "; ".join(worse + others)))
    return pd.DataFrame(rows, columns=[*SETTING, "seed", "regression", "change"]).astype({"regression": bool})


def _lines_by_key(table: pd.DataFrame) -> dict[tuple[object, ...], _Line]:
    keys = table[KEY].itertuples(index=False, name=None)
    rows = table[list(_Line._fields)].itertuples(index=False, name=None)
    return dict(zip(keys, map(_Line._make, rows), strict=True))


def _amounts(table: pd.DataFrame) -> pd.DataFrame:
    """By run, the fields of `_Trend` as finite amounts to make small, on scales where their noise is about even."""
    sound = table[table["status"].isin(SOUND)].set_index(KEY)
    with np.errstate(divide="ignore"):
        amounts = np.log(sound[["reached", "cost"]].astype(float))
    amounts["measured"] = shortfall(sound["measured"].to_numpy(float), sound["measure"].to_numpy(str))
    amounts["held_out"] = sound["held_out"].astype(float)
    return amounts.where(np.isfinite(amounts))


def _trends(old: pd.DataFrame, new: pd.DataFrame) -> dict[tuple[object, ...], _Trend]:
    """For each stochastic case. The noise comes from the old seeds alone, so a method cannot hide by being erratic.

    With n seeds of standard deviation s, the difference of two means has the standard error s·√(2/n).
    """
    new = new[new["stochastic"] > 0]
    if new.empty:
        return {}
    before, after = _amounts(old).align(_amounts(new), join="inner")
    shifts = (after - before).groupby(_CASE)
    standard_error = before.groupby(_CASE).std().fillna(0) * np.sqrt(2 / shifts.count())
    mean_shift = shifts.mean()
    directions = np.sign(mean_shift).where(mean_shift.abs() > _STANDARD_ERRORS * standard_error, 0)
    rows = directions[list(_Trend._fields)].astype(int).itertuples(index=False, name=None)
    return dict(zip(directions.index, map(_Trend._make, rows), strict=True))


def _changes(old: _Line | None, new: _Line | None, trend: _Trend) -> Iterator[_Change]:
    if new is None:
        yield _Change(True, "the run is missing")
        return
    yield from _verdict_changes(old, new)
    if old is None:
        if new.status == Status.ERROR:
            yield _Change(True, "a new run, which crashed")
        else:
            yield _Change(False, "a new run")
    elif old.measure != new.measure or old.tolerance != new.tolerance:
        yield _Change(True, f"it cannot be compared: the aim was {_aim(old)}, and is now {_aim(new)}")
    elif lost := _lost_ends(old, new):
        yield _Change(True, f"no longer finite at the end: {', '.join(lost)}")
    elif new.stochastic and old.status in SOUND and new.status in SOUND:
        yield from _stochastic_changes(old, new, trend)
    elif old.status != new.status:
        is_worse = _SEVERITY[new.status] >= _SEVERITY[old.status]
        yield _Change(is_worse, f"the status went from {old.status} to {new.status}")
    elif new.status in SOUND:
        yield from _cost_changes(old, new)
        yield from _measured_change(old, new)
        yield from _held_out_change(old, new)


def _lost_ends(old: _Line, new: _Line) -> list[str]:
    """The last values that were numbers, and are not now, though the run did not fail."""
    if new.status not in SOUND:
        return []
    ends = {new.measure: (old.measured, new.measured), "held_out": (old.held_out, new.held_out)}
    return [name for name, (before, after) in ends.items() if math.isfinite(before) and not math.isfinite(after)]


def _aim(line: _Line) -> str:
    if _has_recorded_measure(line):
        return f"{line.measure}, with a tolerance of {line.tolerance:g}"
    return f"a {line.measure} of {line.tolerance:g}"


def _has_recorded_measure(line: _Line) -> bool:
    return line.measure not in ("gap", "gradient")


def _names(listed: str) -> set[str]:
    return set(listed.split(";")) - {""}


def _verdict_changes(old: _Line | None, new: _Line) -> Iterator[_Change]:
    was_violated: set[str] = set()
    was_held: set[str] = set()
    if old is not None:
        was_violated = _names(old.violated)
        was_held = _names(old.held)
    violated = _names(new.violated)
    broken = sorted(violated - was_violated)
    unconfirmed = sorted(was_held - _names(new.held) - violated)
    mended = sorted(was_violated - violated)
    if broken:
        yield _Change(True, f"now violated: {', '.join(broken)}")
    if unconfirmed:
        yield _Change(True, f"held before, and now not confirmed: {', '.join(unconfirmed)}")
    if mended:
        yield _Change(False, f"no longer violated: {', '.join(mended)}")


def _cost_changes(old: _Line, new: _Line) -> Iterator[_Change]:
    # Runs that use all their steps make the same evaluations however slowly they converge, so accuracy counts too.
    out_of_steps = new.status == Status.BUDGET
    if out_of_steps:
        yield from _reached_change(old, new)
    if not out_of_steps or old.budget == new.budget:
        yield from _evaluation_changes(old, new)
    if out_of_steps:
        yield from _passes_change(old, new)


def _stochastic_changes(old: _Line, new: _Line, trend: _Trend) -> Iterator[_Change]:
    """A run near the tolerance meets it or not by luck, so its end is compared, and not its status."""
    if math.isnan(old.measured):
        yield from _beyond_noise(_reached_change(old, new), trend.reached)
    yield from _beyond_noise(_measured_change(old, new), trend.measured)
    yield from _beyond_noise(_held_out_change(old, new), trend.held_out)
    if math.isfinite(old.cost + new.cost):
        yield from _beyond_noise(_passes_change(old, new), trend.cost)
    if old.budget == new.budget:
        yield from _evaluation_changes(old, new)


def _beyond_noise(changes: Iterator[_Change], direction: int) -> Iterator[_Change]:
    """The changes of one run that go the same way as its whole case."""
    for change in changes:
        if direction == (1 if change.is_worse else -1):
            yield change


def _evaluation_changes(old: _Line, new: _Line) -> Iterator[_Change]:
    yield from _count_change("value evaluations", old.value_evals, new.value_evals, old.threshold)
    yield from _count_change("gradient evaluations", old.grad_evals, new.grad_evals, old.threshold)


def _passes_change(old: _Line, new: _Line) -> Iterator[_Change]:
    return _count_change(f"passes to {new.tolerance:g}", old.cost, new.cost, old.threshold)


def _reached_change(old: _Line, new: _Line) -> Iterator[_Change]:
    if _has_recorded_measure(new):
        return
    words = f"the final {new.measure} went from {old.reached:.3g} to {new.reached:.3g}"
    if _is_less_accurate(new.reached, old.reached, old.threshold):
        yield _Change(True, words)
    if _is_less_accurate(old.reached, new.reached, old.threshold):
        yield _Change(False, words)


def _measured_change(old: _Line, new: _Line) -> Iterator[_Change]:
    name = new.measure if _has_recorded_measure(new) else "loss"
    return _end_change(name, old.measured, new.measured, old.threshold)


def _held_out_change(old: _Line, new: _Line) -> Iterator[_Change]:
    if new.measure != "held_out":
        yield from _end_change("held_out", old.held_out, new.held_out, old.threshold)


def _end_change(name: str, before: float, after: float, threshold: float) -> Iterator[_Change]:
    """A last value has changed if its shortfall moved by more than the threshold's share of the smaller one."""
    was, now = shortfall(np.array([before, after]), np.array(name)).tolist()
    leeway = threshold * min(abs(was), abs(now))
    if name.endswith("accuracy"):
        leeway = max(leeway, _ACCURACY_SHARE * threshold * (1 + 1e-9))
    if abs(now - was) > leeway:
        yield _Change(now > was, f"the final {name} went from {before:.4g} to {after:.4g}")


def _is_less_accurate(reached: float, reference: float, threshold: float) -> bool:
    """Whether both the measure and the digits gained are worse than the reference's by more than the threshold.

    The digits gained grow in proportion to the steps, as evaluations do, so the same threshold suits them.
    """
    slack = 1 + threshold
    return reached > max(reference * slack, reference ** (1 / slack))


def _count_change(name: str, before: float, after: float, threshold: float) -> Iterator[_Change]:
    if max(before, after) > min(before, after) * (1 + threshold) * (1 + 1e-12):
        words = f"{name} went from {before:,.10g} to {after:,.10g}"
        if before > 0 and math.isfinite(before + after):
            words += f" ({after / before - 1:+.0%})"
        yield _Change(after > before, words)
