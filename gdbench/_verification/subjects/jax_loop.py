"""A task as a JAX method sees it, and the plain loop that the users of such a method write."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gdbench._core.method import Method
from gdbench._core.oracle import Oracle, Skip
from gdbench._core.sampling import Stream, step_key
from gdbench._core.settings import Settings
from gdbench._tracing.precision import DType, index_type, is_key, working
from gdbench._tracing.program import Program
from gdbench._verification.subjects.base import Ends
from gdbench._verification.tasks import Bowl, Task, Vector


def ambient(task: Task) -> DType:
    """JAX's default precision. Those who train in bfloat16 leave it at float32."""
    return "float64" if task.dtype == "float64" else "float32"


class Scene(NamedTuple):
    """The numbers of a task at one step. They are arguments, so that similar tasks share a program."""

    bowl: Bowl
    constants: dict[str, Any]
    seed: Any
    horizon: Any
    k: Any

    @staticmethod
    def of(task: Task) -> Scene:
        bowl = Bowl(*(np.asarray(part, ambient(task)) for part in task.bowl_at(0)))
        constants = {name: np.asarray(getattr(task.facts, name), task.numpy_dtype) for name in ("beta", "mu", "f_star")}
        integers = np.array([task.seed, task.steps, 0], index_type(ambient(task)))
        with working():
            return jax.device_put(Scene(bowl, constants, *integers))

    def at(self, task: Task, k: int, evaluation: int = 0) -> Scene:
        bowl = self.bowl
        if task.fed is not None:
            bowl = bowl._replace(tilt=task.bowl_at(evaluation).tilt)
        return self._replace(bowl=bowl, k=self.horizon.dtype.type(k))


@dataclass(frozen=True)
class TaskOracle(Oracle):
    """It also notes a Hessian product, as "hvp" among what was read."""

    @staticmethod
    def of(like: Task, claims: frozenset[str], scene: Scene, x: Any, read: set[str]) -> TaskOracle:
        def observe(point: Any, _rows: Any = None) -> tuple[Any, Any]:
            return scene.bowl.evaluate(jnp.asarray(point), jnp)

        return TaskOracle(
            k=jnp.asarray(scene.k),
            horizon=scene.horizon,
            layout=like.tree.value,
            claims=claims,
            _key=partial(step_key, scene.seed, Stream.METHOD, scene.k),
            _observe=observe,
            _observe_all=observe,
            _batch=np.zeros(0, np.int32),  # type: ignore[arg-type]
            _rows=1,
            _iterate=x,
            _facts=like.facts,
            _constants=scene.constants,
            _read=read,
        )

    def hvp(self, x: Any, direction: Any) -> Any:
        self._read.add("hvp")
        return super().hvp(x, direction)


class _Carry(NamedTuple):
    """`updates` is what the last step added to the parameters, where the framework has such a thing."""

    params: Any
    state: Any
    updates: Any = None


_Step = Callable[[Scene, _Carry], _Carry]


def _plain_loop_of(method: Method) -> Any:
    """That of its optax adapter, or None. optax is slow to import, so the adapter's class is not asked."""
    return getattr(getattr(method.step, "__self__", None), "plain_loop", None)


def unused_copies(method: Method) -> Callable[[], Method]:
    """Gives the method as it is now, with its own copy of anything that its closures may go on to remember."""
    import cloudpickle

    try:
        pickled = cloudpickle.dumps(method)
        pickle.loads(pickled)
    except Exception:  # Anything may be in a closure. The method itself then has to do.
        return lambda: method
    return partial(pickle.loads, pickled)


class JaxLoop:
    """An optax transformation works on the tree itself here, and any other method on the flat vector."""

    def __init__(self, method: Method, unused: Callable[[], Method], settings: Settings, task: Task) -> None:
        self._method = method
        self._unused = unused
        self._settings = settings
        self._task = task
        self._scene = Scene.of(task)

    def _oracle(self, scene: Scene, x: Any = None) -> Oracle:
        return TaskOracle.of(self._task, frozenset(), scene, x, set())

    def _begin(self, method: Method) -> tuple[_Carry, _Step]:
        """The first parameters and state, and the step."""
        x0 = jnp.array(self._task.x0, self._task.numpy_dtype)
        if _plain_loop_of(method) is None:
            assert method.init is not None
            state = method.init(x0, self._oracle(self._scene, x0), **self._settings)

            def own_step(scene: Scene, carry: _Carry) -> _Carry:
                f = self._oracle(scene, carry.params)
                return _Carry(*method.step(carry.params, carry.state, f, **self._settings))

            return _Carry(x0, jax.tree.map(jnp.asarray, state)), own_step

        params, state, step = _plain_loop_of(method)(x0, self._oracle(self._scene), self._settings)
        return _Carry(params, state), lambda scene, carry: _Carry(*step(carry.params, carry.state, self._oracle(scene)))

    def _require_optax(self) -> None:
        if _plain_loop_of(self._method) is None:
            raise Skip("is run only by gdbench, which sees to that")

    def changed_shape(self) -> str:
        self._require_optax()

        def before_and_after() -> tuple[_Carry, _Carry]:
            carry, step = self._begin(self._method)
            return carry, step(self._scene, carry)

        with working(ambient(self._task)):
            before, after = jax.eval_shape(before_and_after)
        # One that was told to keep its moments in another precision may give its updates in that too.
        moments = {leaf.dtype for leaf in jax.tree.leaves(before.state) if leaf.ndim > 1}

        def as_applied(update: Any) -> Any:
            return jax.ShapeDtypeStruct(update.shape, self._task.numpy_dtype) if update.dtype in moments else update

        return (
            _first_change("x", before.params, after.params)
            or _first_change("the update of x", before.params, jax.tree.map(as_applied, after.updates))
            or _first_change("state", before.state, after.state)
        )

    def shared_buffer(self) -> str:
        self._require_optax()
        with working(ambient(self._task)):
            first, _ = self._begin(self._method)
            second, _ = self._begin(self._method)
        owners: dict[int, str] = {}
        for name, tree in (("x", first.params), ("state", first.state), ("another run's state", second.state)):
            for path, leaf in jax.tree.leaves_with_path(tree):
                if not isinstance(leaf, jax.Array) or is_key(leaf) or not leaf.size:
                    continue
                full_name = name + jax.tree_util.keystr(path)
                owner = owners.setdefault(leaf.unsafe_buffer_pointer(), full_name)
                if owner != full_name:
                    return f"{full_name} is the same buffer as {owner}"
        return ""

    def _advanced(self, step: _Step, carry: _Carry, steps: range) -> _Carry:
        for k in steps:
            carry = step(self._scene.at(self._task, k), carry)
        return carry

    def eager(self, saved_at: int) -> Ends:
        the_rest = range(saved_at, self._task.steps)
        with working(), jax.disable_jit():
            carry, step = self._begin(self._unused())
            midway = self._advanced(step, carry, range(saved_at))
            saved = jax.tree.map(_through_the_host, midway)
            straight = self._advanced(step, midway, the_rest)
            _, new_step = self._begin(self._unused())
            resumed = self._advanced(new_step, saved, the_rest)
        return Ends(_flat(straight.params), _flat(resumed.params))

    def jitted(self) -> Vector:
        with working():
            carry, step = self._begin(self._unused())
            carry = jax.tree.map(jnp.asarray, carry)
            programs: dict[str, Callable[..., _Carry]] = {}
            for k in range(self._task.steps):
                arguments = (self._scene.at(self._task, k), carry._replace(updates=None))
                shapes = str(jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), arguments[1]))
                if shapes not in programs:
                    programs[shapes] = Program.of(step, *arguments).compiled(repeats=1)
                carry = programs[shapes](*arguments)
        return _flat(carry.params)


def _flat(tree: Any) -> Vector:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def _through_the_host(leaf: Any) -> Any:
    return leaf if is_key(leaf) else jnp.asarray(np.array(leaf))


def _first_change(name: str, before: Any, after: Any) -> str:
    if str(jax.tree.structure(before)) != str(jax.tree.structure(after)):
        return f"{name} has another structure after a step"
    for (path, old), new in zip(jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True):
        has_own_dtype = hasattr(old, "dtype") and not getattr(old, "weak_type", False)
        if np.shape(old) != new.shape or (has_own_dtype and old.dtype != new.dtype):
            was = f"{getattr(old, 'dtype', type(old).__name__)}{list(np.shape(old))}"
            return f"{name}{jax.tree_util.keystr(path)} is {new.dtype}{list(new.shape)} after a step, and not {was}"
    return ""
