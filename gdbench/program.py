"""Traces functions into pure programs whose arrays are arguments, and compiles equal programs once."""

import functools
import hashlib
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.lax import bitcast_convert_type as bitcast

from gdbench.interpreter import Interpreter, Outcome, encloses
from gdbench.precision import DType, forget_casts, held_arrays, working

_KEPT_PROGRAMS = 256
_compiled: dict[Any, "Program"] = {}


_WIDE = [("xla_cpu_prefer_vector_width", 512)]  # Uses AVX-512 where there is any.
# These more than halve the time to compile, and can double the time to run.
_QUICK = [
    ("xla_cpu_use_fusion_emitters", False),
    ("xla_cpu_parallel_codegen_split_count", 1),
    ("xla_llvm_disable_expensive_passes", True),
]


@functools.cache
def _known(option: tuple[str, Any]) -> bool:
    """Compiler options come and go between versions of JAX."""
    try:
        jax.jit(lambda: None).lower().compile(dict([option]))
    except jax.errors.JaxRuntimeError:
        return False
    return True


class Program:
    """A lowered function, compiled on first use. Equal programs in a process share one executable."""

    def __init__(self, lowered: Any, heavy: bool) -> None:
        self._lowered, self._options = lowered, _WIDE if heavy else _WIDE + _QUICK
        self._executable: Any = None
        self._lock = threading.Lock()
        text = lowered.as_text()
        # The text does not show what a callback does, so such a program never equals another.
        self.opaque = "callback" in text
        self.digest = hashlib.sha256(text.encode()).hexdigest()

    @staticmethod
    def of(function: Callable[..., Any], *example: Any, heavy: bool = False, donate: tuple[int, ...] = ()) -> "Program":
        """`heavy` says that it will spend longer running than compiling."""
        lowered = jax.jit(function, keep_unused=True, donate_argnums=donate).lower(*example)
        program = Program(lowered, heavy)
        if program.opaque:
            return program
        if len(_compiled) > _KEPT_PROGRAMS:
            _compiled.clear()
        return _compiled.setdefault((program.digest, lowered.in_tree, lowered.out_tree, heavy), program)

    def __call__(self, *args: Any) -> Any:
        with self._lock:
            if self._executable is None:
                self._executable = self._lowered.compile(dict(filter(_known, self._options)))
        return self._executable(*args)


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


class _Inliner(Interpreter):
    """Also sends a callback its operands as raw bits. XLA calls it on a thread where JAX would cut them to 32."""

    def enters(self, equation: Any) -> bool:
        return super().enters(equation) or encloses(equation, lambda inner: inner.primitive.name == "pure_callback")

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
