"""The regression gate, which compares two baselines run by run."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from gdbench._core.outcomes import SOUND, Status
from gdbench.analysis.baselines import KEY, baseline, read_baseline, whole, with_keys, write_baseline
from gdbench.analysis.cost import SETTING
from gdbench.errors import InputError

__all__ = ["baseline", "compare", "read_baseline", "whole", "write_baseline"]

_SEVERITY = {Status.CONVERGED: 0, Status.BUDGET: 1, Status.DIVERGED: 2, Status.SKIPPED: 2, Status.ERROR: 3}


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


class _Change(NamedTuple):
    is_worse: bool
    words: str


def compare(old: pd.DataFrame, new: pd.DataFrame, threshold: float = 0.1) -> pd.DataFrame:
    """A row for each run of either baseline: whether it is a `regression`, and the `change` in words, or "".

    Args:
        old: From `baseline` or `read_baseline`. A threshold that is set in it applies to every seed of its case.
        new: The baseline to judge.
        threshold: The share by which a count may grow.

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
    rows = []
    for key, line in (before | after).items():
        changes = list(_changes(before.get(key), after.get(key)))
        worse = [change.words for change in changes if change.is_worse]
        others = [change.words for change in changes if not change.is_worse]
        rows.append((line.problem, line.method, line.settings, line.seed, bool(worse), "; ".join(worse + others)))
    return pd.DataFrame(rows, columns=[*SETTING, "seed", "regression", "change"]).astype({"regression": bool})


def _lines_by_key(table: pd.DataFrame) -> dict[tuple[object, ...], _Line]:
    keys = table[KEY].itertuples(index=False, name=None)
    rows = table[list(_Line._fields)].itertuples(index=False, name=None)
    return dict(zip(keys, map(_Line._make, rows), strict=True))


def _changes(old: _Line | None, new: _Line | None) -> Iterator[_Change]:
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
    elif old.status != new.status:
        is_worse = _SEVERITY[new.status] >= _SEVERITY[old.status]
        yield _Change(is_worse, f"the status went from {old.status} to {new.status}")
    elif new.status in SOUND:
        yield from _cost_changes(old, new)


def _aim(line: _Line) -> str:
    return f"a {line.measure} of {line.tolerance:g}"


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
        words = f"the final {new.measure} went from {old.reached:.3g} to {new.reached:.3g}"
        if _is_less_accurate(new.reached, old.reached, old.threshold):
            yield _Change(True, words)
        if _is_less_accurate(old.reached, new.reached, old.threshold):
            yield _Change(False, words)
    if not out_of_steps or old.budget == new.budget:
        yield from _count_change("value evaluations", old.value_evals, new.value_evals, old.threshold)
        yield from _count_change("gradient evaluations", old.grad_evals, new.grad_evals, old.threshold)
    if out_of_steps:
        yield from _count_change(f"passes to {new.tolerance:g}", old.cost, new.cost, old.threshold)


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
