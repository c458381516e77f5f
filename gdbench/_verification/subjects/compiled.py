"""Runs a JAX method on a task, one compiled step at a time."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from gdbench._core.method import Method
from gdbench._core.oracle import Skip
from gdbench._core.settings import Settings
from gdbench._engine.batch import identity
from gdbench._engine.engine import FIRST_TURNS
from gdbench._tracing.counting import Counted
from gdbench._tracing.precision import equations, working
from gdbench._tracing.program import Program
from gdbench._tracing.traced import trace
from gdbench._verification.subjects.base import OwnLoop, Subject, has_arrived
from gdbench._verification.subjects.jax_loop import JaxLoop, Scene, TaskOracle, ambient, unused_copies
from gdbench._verification.tasks import Path, Task
from gdbench.errors import one_line

# Most states settle on their shapes at once, and some after a step or two.
_MOST_STATE_SHAPES = 5


class _Compiled(NamedTuple):
    """`call` gives the results, the evaluations, and whether a loop was cut short."""

    call: Callable[..., Any]
    reads_curvature: bool
    is_random: bool


class _Stepper:
    """A method's `init` and `step` for all tasks of one kind, with the `fixed` settings built in."""

    def __init__(self, method: Method, claims: frozenset[str], like: Task, fixed: Settings) -> None:
        self._method = method
        self._oracle = partial(TaskOracle.of, like, claims)
        self._dtype = ambient(like)
        self._fixed = fixed
        self.programs: dict[Any, _Compiled] = {}

    def _init(self, read: set[str], scene: Scene, settings: Settings, x: Any) -> Any:
        assert self._method.init is not None
        return self._method.init(x, self._oracle(scene, x, read), **self._fixed, **settings)

    def _step(self, read: set[str], scene: Scene, settings: Settings, x: Any, state: Any) -> Any:
        following, state = self._method.step(x, state, self._oracle(scene, x, read), **self._fixed, **settings)
        if following.shape != x.shape:
            raise TypeError("step must return (x, state), where x has the shape that it came with")
        return following.astype(x.dtype), state

    def _compiled(self, function: Callable[..., Any], *args: Any) -> _Compiled:
        read: set[str] = set()
        traced = trace(partial(function, read), self._dtype, *args)
        program = Program.of(Counted(traced), traced.arrays, np.int64(FIRST_TURNS), *args)
        is_random = any(equation.primitive.name.startswith("random_") for equation in equations(traced.jaxpr))
        call = partial(program.compiled(repeats=1), traced.arrays, np.int64(FIRST_TURNS))
        return _Compiled(call, "hvp" in read, is_random)

    def init(self, *args: Any) -> Callable[..., Any]:
        if "init" not in self.programs:
            self.programs["init"] = self._compiled(self._init, *args)
        return self.programs["init"].call

    def step(self, *args: Any) -> Callable[..., Any]:
        leaves, structure = jax.tree.flatten(args[-1])
        key = (structure, *((leaf.shape, leaf.dtype) for leaf in leaves))
        if key not in self.programs:
            if len(self.programs) > _MOST_STATE_SHAPES:
                raise TypeError("its state has other shapes at every step")
            self.programs[key] = self._compiled(self._step, *args)
        return self.programs[key].call


class CompiledSubject(Subject):
    def __init__(self, method: Method, claims: frozenset[str]) -> None:
        super().__init__(method, claims)
        self._unused = unused_copies(method)
        self._traces_floats = True

    def _prepared(self, task: Task) -> tuple[_Stepper, Settings]:
        """The stepper, and the settings that are its arguments. Below float64 those would raise the precision."""
        settings = self.settings(task)
        traced = {}
        if self._traces_floats and task.dtype == "float64":
            traced = {name: np.float64(value) for name, value in settings.items() if isinstance(value, float)}
        fixed = {name: value for name, value in settings.items() if name not in traced}
        key = (task.tree, task.dtype, task.facts.quadratic, identity(fixed))
        return self.cache.get(key, partial(_Stepper, self.method, self.claims, task, fixed)), traced

    def _run(self, task: Task, x: np.ndarray) -> Path:
        stepper, settings = self._prepared(task)
        counts = np.zeros(2, int)
        error = ""
        try:
            with working():
                self._fill(stepper, settings, task, x, counts)
        except Skip:
            raise
        except Exception as raised:
            if settings and isinstance(raised, TypeError) and len(stepper.programs) < 2:
                self._traces_floats = False  # It may test a setting with a Python `if`.
                return self._run(task, x)
            error = one_line(raised)
        reads_curvature = any(program.reads_curvature for program in stepper.programs.values())
        return Path(task, x, counts[0], counts[1], reads_curvature, error)

    @staticmethod
    def _fill(stepper: _Stepper, settings: Settings, task: Task, path: np.ndarray, counts: np.ndarray) -> None:
        x = task.x0.astype(task.numpy_dtype)
        scene = Scene.of(task)
        state, cost, _ = stepper.init(scene, settings, x)(scene, settings, x)
        counts += np.asarray(cost)[:2]
        for k in range(task.steps):
            scene = scene.at(task, k, evaluation=counts[1])
            (x, state), cost, is_cut_short = stepper.step(scene, settings, x, state)(scene, settings, x, state)
            if is_cut_short:
                raise RuntimeError(f"a loop had not ended after {FIRST_TURNS:,} turns")
            counts += np.asarray(cost)[:2]
            path[k + 1] = x
            if has_arrived(task, path, k + 1) or not np.isfinite(path[k + 1]).all():
                path[k + 1 :] = x
                return

    def own_loop(self, task: Task) -> OwnLoop:
        return JaxLoop(self.method, self._unused, self.settings(task), task)

    def state_size(self, task: Task) -> float:
        stepper, settings = self._prepared(task)
        with working():
            arguments = (Scene.of(task), settings, task.x0)
            state, _, _ = stepper.init(*arguments)(*arguments)
        return sum(leaf.size for leaf in jax.tree.leaves(state))

    @cached_property
    def is_random(self) -> bool:
        stepper, _ = self._prepared(self.working.path.task)
        return any(program.is_random for program in stepper.programs.values())
