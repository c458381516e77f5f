"""Runs a method that steps in Python on a task."""

import math
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np

from gdbench._checks.options import Options
from gdbench._core.host_oracle import Draw, HostProblem, Observation
from gdbench._core.oracle import Skip
from gdbench._core.outcomes import Status
from gdbench._engine.batch import Batch
from gdbench._engine.host.runs import HostRun
from gdbench._support.randomness import TURNS, RandomStream
from gdbench._verification.subjects.base import BRISK_STEPS, STEPS, Ends, OwnLoop, Subject, has_arrived
from gdbench._verification.tasks import Path, Task, Vector
from gdbench.methods.torch_steps import Iterates, Optimisation

# A long run ends early at this cost, since a method with an inner loop has then done as much as any other.
_GRADIENTS_A_STEP = 3


class _Observer:
    """The task's loss. It is also a `Loss` for PyTorch's own loop."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.evaluation = 0
        self.reads_curvature = False

    def value_and_grad(self, x: Vector) -> tuple[np.floating, Vector]:
        return self._task.bowl_at(self.evaluation).evaluate(x)

    def value(self, x: Vector) -> np.floating:
        return self.value_and_grad(x)[0]

    def grad(self, x: Vector) -> Vector:
        return self.value_and_grad(x)[1]

    def observe(self, _: Draw, x: Vector) -> Observation:
        value, gradient = self.value_and_grad(x)
        return Observation(value, gradient, gradient)

    def hessian_product(self, _: Draw, x: Vector, direction: Vector) -> Vector:
        self.reads_curvature = True
        return self._task.bowl_at(self.evaluation).hessian_product(x, direction).astype(x.dtype)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with TURNS.taken(threading.Event()), RandomStream(seed).in_use():
        yield


class HostSubject(Subject):
    def _run(self, task: Task, x: np.ndarray) -> Path:
        if task.dtype == "bfloat16" and not isinstance(self.method.step, Iterates):
            raise Skip("works in NumPy, which has no bfloat16")
        observer = _Observer(task)
        # Fed gradients are stochastic: a point that is visited again gets another one.
        facts = replace(task.facts, stochastic=task.fed is not None)
        problem = HostProblem(observer, facts, task.tree.value, task.numpy_dtype, 1, task.steps, self.claims)
        options = Options(task.steps, 0.0, None, "float64")
        batch = Batch(task.problem, self.method, (), False, options, settings=[self.settings(task)], seeds=[task.seed])

        def count(_: Vector) -> None:
            observer.evaluation = max(run.oracle.cost.gradients - 1, 0)

        run = HostRun(problem, replace(batch, watch=count), 0, threading.Event())
        with _seeded(task.seed), closing(run):
            while run.going and run.steps < task.steps and np.isfinite(x[run.steps]).all():
                run.oracle.begin_step(run.steps, None)
                run.advance()
                x[run.steps] = run.x
                is_spent = task.steps >= STEPS and run.cost.gradients > _GRADIENTS_A_STEP * task.steps
                if is_spent or has_arrived(task, x, run.steps):
                    x[run.steps :] = run.x
                    break
        error = ""
        if run.ending is not None:
            if run.ending.status == Status.SKIPPED:
                raise Skip(run.ending.reason)
            if run.ending.status == Status.BUDGET:
                x[run.steps :] = run.x
            else:
                error = run.ending.reason
        return Path(task, x, run.cost.values, run.cost.gradients, observer.reads_curvature, error)

    def own_loop(self, task: Task) -> OwnLoop:
        return self._torch_loop(task)

    def _torch_loop(self, task: Task) -> _TorchLoop:
        if not isinstance(self.method.step, Iterates):
            raise Skip("keeps its state to itself")
        return _TorchLoop(self, self.method.step, task)

    def state_size(self, task: Task) -> float:
        if not isinstance(self.method.step, Iterates):
            return math.inf
        return sum(tensor.numel() for _, tensor in self._torch_loop(task).stepped().state_tensors())

    @cached_property
    def is_random(self) -> bool:
        task = self.task(BRISK_STEPS)
        return not np.array_equal(self.run(task).x, self.run(replace(task, seed=1)).x, equal_nan=True)


class _TorchLoop:
    def __init__(self, subject: Subject, iterates: Iterates, task: Task) -> None:
        self._subject = subject
        self._iterates = iterates
        self._task = task

    def _fresh(self, x: Vector) -> Optimisation:
        task = self._task
        return self._iterates.begin(x, self._subject.settings(task), task.tree.value.shapes, task.steps)

    def stepped(self, saved_at: int | None = None) -> Optimisation:
        with _seeded(0):
            optimisation = self._fresh(self._task.x0.astype(self._task.numpy_dtype))
            for k in range(self._task.steps):
                if k == saved_at:
                    saved = optimisation.saved()
                    optimisation = self._fresh(optimisation.next_point)
                    optimisation.restore(saved)
                if not optimisation.has_ended:
                    optimisation.step(_Observer(self._task))
        return optimisation

    def changed_shape(self) -> str:
        tree = self._task.tree
        expected = [f"torch.{self._task.dtype}{list(shape)}" for shape in tree.value.shapes]
        for name, was, parameter in zip(tree.leaves, expected, self.stepped().parameters, strict=True):
            now = f"{parameter.dtype}{list(parameter.shape)}"
            if now != was:
                return f"x{name} is {now} after a step, and not {was}"
        return ""

    def eager(self, saved_at: int) -> Ends:
        if self._subject.is_random:
            raise Skip("draws from generators that are no part of its state")
        return Ends(self.stepped().next_point, self.stepped(saved_at).next_point)

    def shared_buffer(self) -> str:
        """`zero_grad(set_to_none=False)` writes over a gradient, and a step over the parameters."""
        optimisation = _TorchLoop(self._subject, self._iterates, replace(self._task, steps=1)).stepped()
        owners = {}
        for name, parameter in zip(self._task.tree.leaves, optimisation.parameters, strict=True):
            owners[parameter.data_ptr()] = f"x{name}"
            if parameter.grad is not None:
                owners[parameter.grad.data_ptr()] = f"the gradient of x{name}"
        for name, tensor in optimisation.state_tensors():
            if tensor.data_ptr() in owners:
                return f"state{name} is the same buffer as {owners[tensor.data_ptr()]}"
        return ""

    def jitted(self) -> Vector:
        raise Skip("is not written in JAX")
