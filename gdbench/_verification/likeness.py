"""Holds a method to a reference, step by step.

Both are fed the same gradients, so that chaos cannot magnify rounding. That hides where a method takes its gradient,
and is no use to a line search, so both also take a few steps on real bowls.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from gdbench._core.oracle import Skip
from gdbench._core.outcomes import RATE_NAMES, Verdict
from gdbench._verification.laws import Finding
from gdbench._verification.subjects.base import Subject
from gdbench._verification.tasks import Pace, Path, Task, Tree

# Two steps agree within this share of the leaf's recent steps. It leaves room for a constant that is kept in float32.
TOLERANCE = 1e-6
_RECENT = 8
_ROUNDINGS = 16
# The reference is run again on inputs that are off by this share. What that changes is rounding, magnified.
_NUDGE = 1e-13
_NUDGES_ALLOWED = 10
# A method that has come this near the minimum is steered by rounding.
_ARRIVED = 1e-10

_BETA = 3.0
_SCALES = (1e-6, 1e-12, 1e6, 1e12)
_BOWL_STEPS = 24
_SHORT = 100
_LONG = 4000


class Likeness(NamedTuple):
    """With a violation: the `task`, `step` and `leaf` at which the two first differ, and by what share of the step."""

    finding: Finding
    task: str = ""
    step: int = 0
    leaf: str = ""
    difference: float = 0.0


class Replay(NamedTuple):
    """What `gb.replay` returns. Each is a list of pytrees: the iterates from x₀, and any gradients that were fed."""

    ours: list[Any]
    theirs: list[Any]
    gradients: list[Any] | None


def _fed(task: Task, steps: int, scale: float = 1.0) -> Task:
    """Gradients with a steady part and a noisy one. Coordinates differ in size, and often change their signs."""
    random = np.random.default_rng(1)
    dim = len(task.x0)
    sizes = scale * 10 ** random.uniform(-1, 0, dim)
    return replace(task, steps=steps, fed=sizes * (random.normal(size=dim) + random.normal(size=(steps + 1, dim))))


def _eventful(task: Task) -> Task:
    """Gradients that swell and fade, with spells of zeros, of constancy and of flipping signs."""
    task = _fed(task, _LONG)
    assert task.fed is not None
    k = np.arange(_LONG + 1)[:, None]
    gradients = task.fed * 10 ** (2 * np.sin(k / 150))
    spell = k // 25 % 8
    gradients = np.where(spell == 2, 0, gradients)
    gradients = np.where((spell == 4) & (gradients > 0), 0, gradients)
    gradients = np.where(spell == 5, task.fed[0], gradients)
    gradients = np.where(spell == 7, task.fed[0] * (-1) ** k, gradients)
    return replace(task, fed=gradients)


def tasks(tree: Tree, large_tree: Tree) -> dict[str, Task]:
    """By name, with the plainest first."""
    bowl = Task.at(Pace(None, _BETA), tree, _BOWL_STEPS)
    found = {"ordinary gradients": _fed(bowl, _SHORT)}
    for scale in _SCALES:
        found[f"gradients near {scale:g}"] = _fed(replace(bowl, x0=min(scale, 1) * bowl.x0), _SHORT, scale)
    from_zero = _fed(replace(bowl, x0=0 * bowl.x0), _SHORT)
    assert from_zero.fed is not None
    from_zero.fed[:3] = 0
    return found | {
        "zeros at the start": from_zero,
        "a long run": _eventful(bowl),
        "a quadratic": bowl,
        "a steep quadratic": bowl.scaled(100),
        "a flat quadratic": bowl.scaled(0.01),
        "a convex bowl": replace(bowl.with_bowl(bend=0.75), x0=3 * bowl.x0, mu=bowl.mu / 4),
        "large leaves": Task.at(Pace(None, _BETA), large_tree, _BOWL_STEPS // 2),
    }


class Comparison:
    """A method with no learning rate takes the other's. If neither has one, both take 1/β."""

    def __init__(self, ours: Subject, theirs: Subject) -> None:
        self._subjects = (ours, theirs)
        trees = (Tree.MATRICES, Tree.LARGE_MATRIX)
        if ours.tree is theirs.tree is Tree.MIXED:
            trees = (Tree.MIXED, Tree.LARGE if ours.large_tree is theirs.large_tree is Tree.LARGE else Tree.MEDIUM)
        self.tasks = {name: self._with_rate(task) for name, task in tasks(*trees).items()}

    def _with_rate(self, task: Task) -> Task:
        for subject in self._subjects:
            if not subject.method.lacks_rate:
                settings = subject.settings(task)
                for name in (subject.method.tune or "step", *RATE_NAMES):
                    if isinstance(settings.get(name), int | float):
                        return replace(task, rate=float(settings[name]))
        return replace(task, rate=1 / task.beta)

    def paths(self, task: Task) -> list[Path]:
        return [subject.run(task) for subject in self._subjects]

    def replay(self, name: str) -> Replay:
        task = self.tasks[name]
        ours, theirs = (list(map(task.tree.value.unflatten, path.x)) for path in self.paths(task))
        return Replay(ours, theirs, None if task.fed is None else list(map(task.tree.value.unflatten, task.fed)))

    def _can_be_fed(self) -> bool:
        """Whether each takes one gradient a step, and learns nothing else of f but its value there."""
        paths = self.paths(self.tasks["a quadratic"]) + self.paths(self.tasks["a steep quadratic"])
        return not any(path.reads_curvature or max(path.values, path.gradients) > _BOWL_STEPS + 1 for path in paths)

    def _tried(self) -> Iterator[tuple[str, Path, Path]]:
        can_be_fed = self._can_be_fed()
        for name, task in self.tasks.items():
            if task.fed is None or can_be_fed:
                try:
                    ours, theirs = self.paths(task)
                except Skip:
                    continue
                yield name, ours, theirs

    def likeness(self) -> Likeness:
        has_compared = False
        for name, ours, theirs in self._tried():
            if theirs.error and not np.isfinite(theirs.x[1]).any():
                return Likeness(Finding(Verdict.UNRESOLVED, f"on {name}, the reference's {theirs.fault}"))
            has_compared |= bool(np.isfinite(theirs.x[1]).all())
            found = _first_difference(name, ours, theirs, np.zeros_like(theirs.x[1:]))
            if found is not None:
                nudged = self._subjects[1].run(_nudged(theirs.task))
                sensitivity = np.abs(np.diff(nudged.x - theirs.x, axis=0))
                found = _first_difference(name, ours, theirs, sensitivity)
            if found is None:
                continue
            if any(subject.method.lacks_rate for subject in self._subjects):
                reason = f"{found.finding.reason}. A rate that was not given is {theirs.task.rate:.3g} there"
                return found._replace(finding=Finding(Verdict.VIOLATED, reason))
            return found
        if not has_compared:
            return Likeness(Finding(Verdict.UNRESOLVED, "there is no task on which both run"))
        return Likeness(Finding(Verdict.HELD))


def _nudged(task: Task) -> Task:
    random = np.random.default_rng(2)

    def nudge(array: np.ndarray) -> np.ndarray:
        return array * (1 + _NUDGE * random.normal(size=array.shape))

    return replace(task, x0=nudge(task.x0), fed=None if task.fed is None else nudge(task.fed))


def _recent_largest(sizes: Float[np.ndarray, " steps"]) -> Float[np.ndarray, " steps"]:
    padded = np.concatenate([np.zeros(_RECENT - 1), sizes])
    return np.lib.stride_tricks.sliding_window_view(padded, _RECENT).max(axis=1)


def _first_difference(name: str, ours: Path, theirs: Path, sensitivity: np.ndarray) -> Likeness | None:
    """Steps are compared, and not iterates, so that neither their size nor earlier rounding hides a difference."""
    our_steps = np.diff(ours.x, axis=0)
    their_steps = np.diff(theirs.x, axis=0)
    # Where the reference is not finite there is nothing to be like.
    counts = np.isfinite(their_steps).all(axis=1)
    if theirs.task.fed is None:
        counts &= np.minimum.accumulate(theirs.gaps[:-1]) > _ARRIVED
    found = []
    for leaf, span in theirs.task.tree.leaves.items():
        our_leaf = our_steps[:, span]
        their_leaf = their_steps[:, span]
        differences = np.abs(our_leaf - their_leaf)
        lengths = np.abs(their_leaf).max(axis=1)
        rounding = _ROUNDINGS * np.finfo(float).eps * np.abs(theirs.x[1:, span]).max(axis=1)
        magnified = _NUDGES_ALLOWED * _recent_largest(np.nan_to_num(sensitivity[:, span].max(axis=1), nan=np.inf))
        differs = counts & ~(differences.max(axis=1) <= TOLERANCE * _recent_largest(lengths) + rounding + magnified)
        if differs.any():
            k = int(differs.argmax())
            place = span.start + int(differences[k].argmax())
            share = float(differences[k].max() / lengths[k])
            how = f"moves by {our_steps[k, place]:.9g} and not {their_steps[k, place]:.9g}"
            reason = f"on {name}, step {k + 1} differs by {share:.2g} of its length in x{leaf}, where a number {how}"
            if not np.isfinite(our_steps[k]).all():
                reason = f"on {name}, {ours.fault}"
            found.append(Likeness(Finding(Verdict.VIOLATED, reason), name, k + 1, leaf, share))
    return min(found, key=lambda likeness: likeness.step, default=None)
