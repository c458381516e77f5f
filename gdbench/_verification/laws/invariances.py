"""The laws that only some optimisers obey. A method is held to one if it claims it."""

from dataclasses import replace

import numpy as np

from gdbench._core.oracle import Skip
from gdbench._verification.laws.law import Unresolved, law, parting, require_progress
from gdbench._verification.subjects.base import BRISK_STEPS, Subject
from gdbench._verification.tasks import Path, Tree

# The sizes of the gradient. The least is far above any epsilon in use, and no ratio is a power of two.
_GRADIENT_SIZES = (1e4, 3e7, 7e11)
# What an epsilon, or a little weight decay, may change.
_NEARLY = 1e-3
# What rounding may change, in a method that keeps a number or two in float32.
_EXACTLY = 1e-5
_STEADY_STEPS = 32


def _require_motion(path: Path) -> None:
    if (path.x == path.x[0]).all():
        raise Unresolved("it does not move there")


@law
def scale_invariant(subject: Subject) -> str:
    """Multiplying f by a constant leaves the path alone, where gradients are far above any epsilon."""
    require_progress(subject)
    task = subject.brisk
    size = task.beta * np.abs(task.x0).mean()
    first, *others = (subject.run(task.scaled(each / size)) for each in _GRADIENT_SIZES)
    if first.fault:
        return f"with gradients near {_GRADIENT_SIZES[0]:g}, {first.fault}"
    for other, other_size in zip(others, _GRADIENT_SIZES[1:], strict=True):
        if evidence := parting(first, other, _NEARLY):
            return f"with f multiplied by {other_size / _GRADIENT_SIZES[0]:g}, {evidence}"
    _require_motion(first)
    return ""


@law
def layout_invariant(subject: Subject) -> str:
    """Splitting the parameters into other leaves leaves the path alone."""
    require_progress(subject)
    if subject.is_random:
        raise Skip("draws other random numbers for other leaves")
    task = subject.task(BRISK_STEPS)
    path = subject.run(task)
    _require_motion(path)
    evidence = parting(path, subject.run(replace(task, tree=Tree.FLAT)), _EXACTLY)
    return evidence and f"with all the parameters in one vector, {evidence}"


@law
def steady_step(subject: Subject) -> str:
    """A constant gradient gives the same step from the first step on, which is what bias correction is for."""
    require_progress(subject)
    task = subject.task(_STEADY_STEPS)
    _, gradient = task.bowl.evaluate(task.x0)
    path = subject.run(task.with_bowl(curvature=np.zeros_like(gradient), tilt=gradient))
    if path.fault:
        return path.fault
    _require_motion(path)
    steps = np.diff(path.x, axis=0)
    for name, span in task.tree.leaves.items():
        leaf_steps = steps[:, span]
        changes = leaf_steps - leaf_steps[0]
        lengths = np.linalg.norm(leaf_steps, axis=1)
        has_changed = np.linalg.norm(changes, axis=1) > _NEARLY * lengths[0]
        if has_changed.any():
            k = int(has_changed.argmax())
            return f"x{name} moves {lengths[0]:.4g} in step 1, and {lengths[k]:.4g} in step {k + 1}"
    return ""
