"""Traces functions into pure programs whose arrays are arguments, and compiles equal programs once."""

import functools
import hashlib
import math
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.lax import bitcast_convert_type as bitcast

from gdbench._tracing.interpreter import CONTAINERS, Interpreter, Outcome, encloses
from gdbench._tracing.precision import DType, equations, forget_casts, held_arrays, working

_KEPT_PROGRAMS = 512
_kept: dict[Hashable, Any] = {}


_CAREFUL = (("xla_cpu_prefer_vector_width", 512),)  # Uses AVX-512 where there is any.
# These more than halve the time to compile, and can double the time to run.
_QUICK = (
    *_CAREFUL,
    ("xla_cpu_use_fusion_emitters", False),
    ("xla_cpu_parallel_codegen_split_count", 1),
    ("xla_llvm_disable_expensive_passes", True),
    ("xla_backend_optimization_level", 1),
)
# This takes a third of that time again, and all but matrix products then run five times as slowly.
_UNOPTIMISED = (*_QUICK, ("xla_backend_optimization_level", 0))
# Optimising an equation takes about as long as it saves on this many numbers.
_WORTH_OPTIMISING = 2e6
# Batches already run side by side, and sharing a smaller equation among threads costs more than it saves.
_WORTH_SHARING = 1e6
_ONE_THREAD = (("xla_disable_hlo_passes", "cpu-parallel-task-assigner"),)


@functools.cache
def _known(options: tuple[tuple[str, Any], ...]) -> dict[str, Any]:
    """Those that this version of JAX has, since compiler options come and go."""
    try:
        jax.jit(lambda: None).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return dict(option for option in options if len(options) > 1 and _known((option,)))
    return dict(options)


def _sizes(atoms: Any) -> int:
    return sum(math.prod(getattr(atom.aval, "shape", ())) for atom in atoms)


def _computing(jaxpr: Any) -> list[Any]:
    """The equations of a program, less those that only hold a buffer or other equations."""
    return [each for each in equations(jaxpr) if each.primitive.name not in (*CONTAINERS, "dynamic_update_slice")]


def _cost(equation: Any) -> float:
    """In elementwise operations. A matrix product does eight terms in the time of one."""
    if equation.primitive.name != "dot_general":
        return _sizes(equation.outvars)
    axes = equation.params["dimension_numbers"][0][0]
    return _sizes(equation.outvars) * math.prod(equation.invars[0].aval.shape[axis] for axis in axes) / 8


def operations(jaxpr: Any) -> float:
    """Roughly what a program costs, with each loop run once."""
    return sum(map(_cost, _computing(jaxpr)))


def intermediates(jaxpr: Any) -> int:
    """How many numbers a program computes, with each loop run once."""
    return sum(_sizes(equation.outvars) for equation in _computing(jaxpr))


def in_groups(program: Callable[[np.ndarray], Any], points: np.ndarray, group: int) -> np.ndarray:
    """A program for `group` points, run on any number of them."""
    places = np.arange(math.ceil(len(points) / group) * group).reshape(-1, group)
    with working():
        results = [program(points.take(rows, axis=0, mode="clip")) for rows in places]
    return np.concatenate(results)[: len(points)]


def for_each(function: Callable[..., Any], *batches: Any) -> Any:
    """`jax.vmap(function)(*batches)`, or one row after another if an operation in it cannot be batched."""
    try:
        return jax.vmap(function)(*batches)
    except Exception:  # Each primitive that lacks a rule fails in its own way. Any other error recurs below.
        return jax.lax.map(lambda rows: function(*rows), batches)


def kept(key: Hashable, build: Callable[[], Any]) -> Any:
    """What this process built for an equal key, if it still has it."""
    if (found := _kept.get(key)) is None:
        if len(_kept) > _KEPT_PROGRAMS:
            _kept.clear()
        found = _kept.setdefault(key, build())
    return found


class Program:
    """A lowered function, compiled on first use. Equal programs in a process share their executables."""

    def __init__(self, traced: Any) -> None:
        self._lowered, self._executables = traced.lower(), dict[Any, Any]()
        self._lock = threading.Lock()
        computing = _computing(traced.jaxpr.jaxpr)
        self._mean_size = sum(_sizes(each.outvars) for each in computing) / max(len(computing), 1)
        self._threads = () if any(_cost(e) + _sizes(e.invars) > _WORTH_SHARING for e in computing) else _ONE_THREAD
        text = self._lowered.as_text()
        # The text does not show what a callback does, so such a program never equals another. It is searched in
        # place of the equations because any primitive may lower to one.
        self.opaque = "callback" in text
        self.digest = hashlib.sha256(text.encode()).hexdigest()

    @staticmethod
    def of(function: Callable[..., Any], *example: Any, donate: tuple[int, ...] = ()) -> "Program":
        program = Program(jax.jit(function, keep_unused=True, donate_argnums=donate).trace(*example))
        key = (program.digest, program._lowered.in_tree, program._lowered.out_tree)
        return program if program.opaque else kept(key, lambda: program)

    def compiled(self, repeats: float = 100, careful: bool = False) -> Callable[..., Any]:
        """Compiled with as much effort as pays off, if its equations will each run about `repeats` times.

        The effort changes rounding, so it never depends on what happens to be compiled already.
        """
        options = _CAREFUL if careful else _QUICK if repeats * self._mean_size > _WORTH_OPTIMISING else _UNOPTIMISED
        with self._lock:
            if options not in self._executables:
                self._executables[options] = self._lowered.compile(_known(options + self._threads))
        return self._executables[options]

    def __call__(self, *args: Any) -> Any:
        return self.compiled()(*args)


@dataclass(frozen=True)
class Traced:
    """A function as a program, and the arrays that it reads: `traced(traced.arrays, *args)`."""

    jaxpr: Any
    shapes: Any
    arrays: list[jax.Array]

    def __call__(self, arrays: Sequence[Any], *args: Any) -> Any:
        held = len(self.jaxpr.constvars)
        results = jax.core.eval_jaxpr(self.jaxpr, arrays[:held], *arrays[held:], *jax.tree.leaves(args))
        return self.shaped(results)

    def shaped(self, results: Sequence[Any]) -> Any:
        """The program's flat results in the structure that the function returned."""
        return jax.tree.unflatten(jax.tree.structure(self.shapes), results)


def _is_custom_vjp(equation: Any) -> bool:
    return equation.primitive.name == "custom_vjp_call"


def _needs_rewriting(equation: Any) -> bool:
    return _is_custom_vjp(equation) or equation.primitive.name == "pure_callback"


class _Inliner(Interpreter):
    """Also sends a callback its operands as raw bits. XLA calls it on a thread where JAX would cut them to 32.

    A `custom_vjp` has served once the gradient is traced. It is inlined, or it would forbid Hessian products.
    """

    def enters(self, equation: Any) -> bool:
        return super().enters(equation) or _is_custom_vjp(equation) or encloses(equation, _needs_rewriting)

    def apply(self, equation: Any, cells: list[Any]) -> Outcome:
        if equation.primitive.name != "pure_callback":
            return super().apply(equation, cells)
        inputs, outputs = ([atom.aval for atom in atoms] for atoms in (equation.invars, equation.outvars))

        def wide(aval: Any) -> bool:
            return aval.dtype in (np.float64, np.int64)

        def call(*bits: Any) -> list[np.ndarray]:
            operands = [np.array(b).view(a.dtype)[..., 0] if wide(a) else b for b, a in zip(bits, inputs, strict=True)]
            with working():
                results = [np.array(r, a.dtype) for r, a in zip(callback(*operands), outputs, strict=True)]
            return [r[..., None].copy().view(np.uint32) if wide(r) else r for r in results]

        callback = equation.params["callback"]
        shapes = [
            jax.ShapeDtypeStruct(*(((*a.shape, 2), np.uint32) if wide(a) else (a.shape, a.dtype))) for a in outputs
        ]
        packed = [bitcast(cell, np.uint32) if wide(a) else cell for cell, a in zip(cells, inputs, strict=True)]
        results = jax.pure_callback(call, shapes, *packed, vmap_method=equation.params["vmap_method"] or "sequential")
        return [bitcast(r, a.dtype) if wide(a) else r for r, a in zip(results, outputs, strict=True)], 0


def trace(function: Callable[..., Any], dtype: DType, *example: Any) -> Traced:
    """Traces `function(*example)` at a precision. The arrays that it closes over are copied."""
    with working(dtype):
        closed, shapes = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*example)
        casts = [weakref.ref(array) for array in held_arrays(closed) if isinstance(array, np.ndarray)]
        closed = jax.make_jaxpr(lambda *flat: _Inliner().run(closed, flat)[0])(*jax.tree.leaves(example))
        traced = Traced(closed.jaxpr, shapes, list(jax.device_put(closed.consts)))
    if jax.dtypes.canonicalize_dtype(float) != dtype and any(cast() is not None for cast in casts):
        forget_casts()  # A jitted function has kept our casts, which would break the user's next call to it.
    return traced
