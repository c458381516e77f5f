"""The laws of every optimiser that show in its iterates."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from gdbench._core.oracle import Skip
from gdbench._verification.laws.law import Unresolved, law, parting, require_progress
from gdbench._verification.subjects.base import PROGRESS, STEEP, Subject, final_gap
from gdbench._verification.tasks import Pace, Path, Precision, Task

# A small rate is this many times below the working one, and a run has blown up once its gap has grown this much.
_SMALLER = 100
_BLOWN_UP = 100
_LONG = 2000
# Enough for a warm-up to begin, and for a method that moves only every few steps.
_SHORT = 32
# The share of its way by which a path may stray from the one in float64, beyond the rounding of x itself.
_STRAY = {"float32": 0.01, "bfloat16": 0.25}
# In multiples of the first gap. The values of f keep 10 and 6 of their digits.
_OFFSETS = (1e6, 1e10)
# f is NaN where the gap is this many times the first.
_CEILING = 4
_DESCENT = 0.5


@law
def progress(subject: Subject) -> str:
    """At some learning rate, it closes 95% of the gap on an easy bowl, in 300 steps or else in 5,000."""
    pace, path, gap = subject.working
    if gap <= PROGRESS:
        return ""
    outcome = path.fault or f"the gap is still {gap:.3g} of its start"
    if path.error and not np.isfinite(path.x[1]).any():
        return f"on a tree with the leaves {', '.join(path.task.tree.leaves)}, {path.fault}"
    return f"it does best {pace}, of {len(subject.paces)} tries, and there {outcome}"


@law
def no_blow_up(subject: Subject) -> str:
    """At a hundredth of that rate, 2,000 steps stay finite and never raise the gap a hundredfold."""
    rate, beta, distance = subject.working.pace
    small = Pace(None, beta / _SMALLER, distance * _SMALLER) if rate is None else Pace(rate / _SMALLER)
    path = subject.run(Task.at(small, subject.tree, _LONG))
    if final_gap(path) == np.inf:
        return f"{small}, {path.fault or 'f overflows'}"
    highest = path.gaps[np.isfinite(path.gaps)].max()
    return f"{small}, the gap grows {highest:.3g}-fold" if highest > _BLOWN_UP else ""


@law
def everything_moves(subject: Subject) -> str:
    """Every coordinate answers to its gradient, and every leaf descends, in nested trees and in large ones."""
    require_progress(subject)
    for task in (subject.working.path.task, subject.task(_SHORT, subject.large_tree)):
        # Weight decay and noise move x whatever the gradient is, so it is set beside a run with the opposite one.
        path = subject.run(task)
        mirrored = subject.run(task.with_bowl(centre=2 * task.x0 - task.bowl.centre))
        if final_gap(path) == np.inf:
            return path.fault
        answers = (np.abs(path.x - mirrored.x) > 0).any(axis=0)
        if not answers.any() and (subject.working.path.x[task.steps] == subject.working.path.x[0]).all():
            continue  # It has not set out yet.
        heights = task.bowl.curvature * (path.x - task.bowl.centre) ** 2
        for name, span in task.tree.leaves.items():
            if not answers[span].all():
                still = np.count_nonzero(~answers[span])
                return f"{still:,} of the {answers[span].size:,} numbers of x{name} ignore their gradient"
            own_gaps = heights[:, span].sum(axis=1)
            if task.steps > _SHORT and not np.nanmin(own_gaps) < own_gaps[0]:
                return f"x{name} never comes nearer to its minimum"
    return ""


def _in_precision(subject: Subject, task: Task, dtype: Precision) -> Path | None:
    """None if the method, or a library that it calls, does not offer that precision."""
    try:
        path = subject.run(replace(task, dtype=dtype))
    except Skip:
        if dtype == "float64":
            raise
        return None
    is_refused = "not implemented" in path.error.lower() or path.error.startswith("NotImplementedError")
    return None if is_refused and dtype != "float64" else path


@law
def finite_at_zero(subject: Subject) -> str:
    """It stays finite at a zero gradient and at zero parameters, in every precision."""
    task = replace(subject.brisk, steps=_SHORT)
    zeros = np.zeros_like(task.x0)
    is_settled = np.zeros(len(zeros), bool)
    for span in list(task.tree.leaves.values())[::2]:
        is_settled[span] = True
    cases = {
        "a zero gradient": task.with_bowl(centre=task.x0),
        "a zero gradient in some leaves": task.with_bowl(centre=np.where(is_settled, task.x0, task.bowl.centre)),
        "zero parameters": replace(task, x0=zeros),
        "zero parameters and a zero gradient": replace(task, x0=zeros).with_bowl(centre=zeros),
    }
    precisions: tuple[Precision, ...] = ("float64", "float32", "bfloat16")
    for dtype in precisions:
        ordinary = _in_precision(subject, task, dtype)
        if dtype == "float64" and subject.working.gap == np.inf:
            raise Unresolved("it is not finite on an ordinary bowl either")
        if ordinary is None or ordinary.error:  # Another law reports that.
            continue
        for words, case in cases.items():
            # Rounded first, so that the gradient is zero in this precision too.
            rounded = case.with_bowl(centre=case.bowl.centre.astype(jnp.dtype(dtype)).astype(float))
            if fault := subject.run(replace(rounded, dtype=dtype)).fault:
                return f"from {words}, in {dtype}, {fault}"
    return ""


def _first_step(path: Path) -> float:
    """The length of the first that is not null."""
    lengths = np.linalg.norm(np.diff(path.x, axis=0), axis=1)
    return lengths[np.argmax(lengths > 0)]


def _is_sensitive(subject: Subject, exact: Path, dtype: Precision) -> bool:
    """Whether rounding its start is enough to send it another way in float64, as an arbitrary eigenbasis does."""
    rounded = replace(exact.task, x0=exact.task.x0.astype(jnp.dtype(dtype)).astype(float))
    return bool(parting(exact, subject.run(rounded), _STRAY[dtype], rounding=float(jnp.finfo(dtype).eps) / 2))


@law
def low_precision(subject: Subject) -> str:
    """In float32 and bfloat16 it follows its float64 path, until it has halved the gap."""
    require_progress(subject)
    exact = subject.run(subject.brisk)
    precisions: tuple[Precision, ...] = ("float32", "bfloat16")
    for dtype in precisions:
        path = _in_precision(subject, subject.brisk, dtype)
        if path is None:
            continue
        evidence = path.fault
        eps = float(jnp.finfo(dtype).eps)
        # One key gives other numbers in each precision. And a method that grows its step from a tiny one cannot
        # begin where rounding swallows that.
        if not subject.is_random and _first_step(exact) > eps * np.linalg.norm(exact.x[0]) / 2:
            evidence = parting(exact, path, _STRAY[dtype], rounding=eps / 2)
            if evidence and not path.fault and _is_sensitive(subject, exact, dtype):
                continue
        # Rounding may tip a line search into another step, or in bfloat16 hide every decrease from it.
        least_gain = 0 if dtype == "bfloat16" else (1 - exact.gaps[-1]) / 2
        if evidence and not (subject.searches and path.gaps[-1] <= 1 - least_gain):
            return f"in {dtype}, {evidence}"
    return ""


@law
def large_constant(subject: Subject) -> str:
    """It still descends when a large constant is added to f."""
    require_progress(subject)
    task = subject.working.path.task
    # A method that reads only f(x) may take 0 for a lower bound. A line search has no use for one.
    signs = (1, -1) if subject.searches else (1,)
    # One that slows down on a plateau may measure that relative to f, by design.
    most_left = _DESCENT if subject.searches else 1
    for offset in np.outer(_OFFSETS, signs).ravel() * task.bowl.height(task.x0):
        path = subject.run(task.with_bowl(offset=float(offset)))
        if not final_gap(path) < most_left:
            outcome = path.fault or f"the gap ends at {final_gap(path):.3g} of its start"
            return f"with {offset:.3g} added, {outcome}"
    return ""


@law
def steps_back_from_nan(subject: Subject) -> str:
    """A line search that descends on a steep bowl still does if f is NaN far above the start."""
    require_progress(subject)
    if not subject.searches:
        raise Skip("has no line search")
    task = subject.task(_SHORT).scaled(STEEP)
    plain = subject.run(task)
    if plain.gaps[np.isfinite(plain.gaps)].max() > 1 or final_gap(plain) > _DESCENT:
        raise Unresolved("it does not descend on a steep bowl, even without NaN")
    path = subject.run(task.with_bowl(ceiling=_CEILING * task.bowl.height(task.x0)))
    if final_gap(path) <= (1 + _DESCENT) / 2:
        return ""
    return (
        path.fault or f"the gap ends at {final_gap(path):.3g} of its start, and at {final_gap(plain):.3g} without NaN"
    )
