"""The laws of every optimiser that concern its state, tried in the loop that its users write."""

from dataclasses import replace

import numpy as np

from gdbench._core.method import HostMethod
from gdbench._verification.laws.law import Unresolved, law
from gdbench._verification.subjects.base import Ends, OwnLoop, Subject
from gdbench._verification.tasks import Precision, Task, Vector

# A JAX method's steps are slow without `jax.jit`, and those of a line search are slower still. Each pair is the steps
# of a run, and the one at which it is saved, which is no multiple of a usual period.
_IN_PYTHON = (64, 23)
_IN_JAX = (8, 3)
_SEARCHING = (4, 3)
# Some optimisers keep a number or two in float32, which compiling or loading rounds differently.
_SAME = 1e-5


def _lengths(subject: Subject) -> tuple[int, int]:
    if subject.searches:
        return _SEARCHING
    return _IN_PYTHON if isinstance(subject.method, HostMethod) else _IN_JAX


def _short_task(subject: Subject) -> Task:
    steps, _ = _lengths(subject)
    return subject.task(steps, subject.small_tree)


def _loop_that_ends(subject: Subject) -> OwnLoop:
    """Nothing cuts short a `while` loop here, so it must be known to end."""
    loop = subject.own_loop(_short_task(subject))
    if subject.working.path.error:
        raise Unresolved("it does not run")
    return loop


def _eager(subject: Subject) -> Ends:
    _, saved_at = _lengths(subject)
    return subject.cache.get(_eager, lambda: _loop_that_ends(subject).eager(saved_at))


def _difference(subject: Subject, first: Vector, second: Vector) -> str:
    task = _short_task(subject)
    x0 = np.resize(task.x0, len(first))
    moved = np.linalg.norm(first - x0)
    if not np.isfinite(moved):
        raise Unresolved("it does not stay finite")
    apart = np.linalg.norm(first - second)
    if apart <= _SAME * moved + 1e-14 * np.linalg.norm(x0):
        return ""
    return f"after {task.steps} steps the two are {apart:.3g} apart, on a way of {moved:.3g}"


@law
def keeps_shapes(subject: Subject) -> str:
    """A step keeps the shapes and dtypes of the parameters and of the state."""
    precisions: tuple[Precision, ...] = ("float64", "float32", "bfloat16")
    for tree, dtype in [*((subject.tree, dtype) for dtype in precisions), (subject.large_tree, precisions[0])]:
        loop = subject.own_loop(replace(subject.task(2, tree), dtype=dtype))
        try:
            change = loop.changed_shape()
        except TypeError, RuntimeError:  # `low_precision` reports a crash.
            if dtype == "float64":
                raise
            continue
        if change:
            return f"with parameters in {dtype}, {change}"
    return ""


@law
def resumes(subject: Subject) -> str:
    """Its state is all of its memory: saving it midway, and restoring it into a new optimiser, changes nothing."""
    ends = _eager(subject)
    return _difference(subject, ends.straight, ends.resumed)


@law
def jit_equals_eager(subject: Subject) -> str:
    """It takes the same steps with `jax.jit` as without."""
    jitted = _loop_that_ends(subject).jitted()
    return _difference(subject, _eager(subject).straight, jitted)


@law
def safe_to_donate(subject: Subject) -> str:
    """Its state shares no buffer with the parameters, the gradients, itself or another run, so each can be reused."""
    return subject.own_loop(_short_task(subject)).shared_buffer()
