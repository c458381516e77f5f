"""Compiles equal programs once, with an XLA optimisation level that is picked from the planned work."""

import functools
import hashlib
import math
import operator
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import jax
import numpy as np
from jax.experimental.xla_metadata import xla_metadata_call

from gdbench._support.keyed_cache import KeyedCache
from gdbench._tracing.heuristics import XlaOptions, heuristics
from gdbench._tracing.interpreter import CONTAINERS
from gdbench._tracing.precision import equations, working
from gdbench._tracing.primitives import PRODUCTS
from gdbench._tracing.user_settings import current_device, result_settings

# A matrix product does this many terms in the time of one elementwise operation.
_TERMS_AT_ONCE = 8
# With Eigen's products, XLA kills the process as it compiles an array of 2**36 numbers, rather than raise an error.
_MOST_EIGEN_WORK = 2**32
_process_cache = KeyedCache(capacity=512)
# These kernels share their work among XLA's threads, and wait for it on one of them. As many at once as there are
# threads wait for ever.
_FANNING_OUT = ("@lapack_", "stablehlo.fft")
_one_at_a_time = threading.Lock()


def _alone(executable: Callable[..., Any], *args: Any) -> Any:
    with _one_at_a_time:
        return jax.block_until_ready(executable(*args))


def cached_in_process[T](key: Hashable, build: Callable[[], T], cache: KeyedCache = _process_cache) -> T:
    """What this process built for an equal key, on the same device and under the same settings."""
    return cache.get((key, current_device(), result_settings()), build)


@functools.cache
def accepted(options: XlaOptions) -> XlaOptions:
    """Drops the XLA options that this jaxlib rejects. They come and go, and none is needed for a right result."""
    try:
        with working():
            jax.jit(lambda: None).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:
        if len(options) == 1:
            return ()
        return tuple(option for option in options if accepted((option,)))
    return options


def as_one_kernel[F: Callable[..., Any]](function: F) -> F:
    """Asks XLA on a CPU to compile it into one kernel, as it does by itself with the simplest loops.

    Launching each equation apart can take ten times as long as a small step. XLA still does so if one of them needs a
    library, as a product of two matrices does.
    """
    return xla_metadata_call(function, xla_cpu_small_call=True, inlineable=False)


def _size(atoms: Any) -> int:
    return sum(math.prod(getattr(atom.aval, "shape", ())) for atom in atoms)


def _computing(jaxpr: Any) -> list[Any]:
    """The equations of a program, less those that only hold a buffer or other equations."""
    idle = (*CONTAINERS, "xla_metadata_call", "dynamic_update_slice")
    return [equation for equation in equations(jaxpr) if equation.primitive.name not in idle]


def _cost(equation: Any) -> float:
    """In elementwise operations."""
    if equation.primitive.name != "dot_general":
        return _size(equation.outvars)
    (summed_axes, _), _ = equation.params["dimension_numbers"]
    terms = math.prod(equation.invars[0].aval.shape[axis] for axis in summed_axes)
    return _size(equation.outvars) * terms / _TERMS_AT_ONCE


def _is_thin_product(equation: Any) -> bool:
    """Whether it multiplies a large matrix by a few vectors. Eigen would spend most of its time copying the matrix."""
    smaller, larger = sorted(equation.invars, key=lambda atom: atom.aval.size)[:2]
    if larger.aval.size <= heuristics().large_matrix:
        return False
    # The three arrays of a product have the sizes k·m, m·n and k·n, for k vectors.
    vectors = math.sqrt(smaller.aval.size * equation.outvars[0].aval.size / larger.aval.size)
    return 1 < vectors < heuristics().few_vectors


def operations(jaxpr: Any) -> float:
    """Roughly what a program costs, with each loop run once."""
    return sum(map(_cost, _computing(jaxpr)))


def intermediates(jaxpr: Any) -> int:
    """How many numbers a program computes, with each loop run once."""
    return sum(_size(equation.outvars) for equation in _computing(jaxpr))


def in_groups(program: Callable[[Any], Any], points: Any, group: int) -> Any:
    """A program for `group` points, run on any number of them. Copies of the last point fill the last group.

    The points and the results may be pytrees of arrays.
    """
    count = len(jax.tree.leaves(points)[0])
    results = []
    with working():
        for first in range(0, count, group):
            rows = np.minimum(np.arange(first, first + group), count - 1)
            results.append(program(jax.tree.map(operator.itemgetter(rows), points)))
    return jax.tree.map(lambda *pieces: np.concatenate(pieces)[:count], *results)


class Program:
    """A lowered function, compiled on first use. Equal programs in a process share their executables."""

    def __init__(self, traced: Any) -> None:
        self._lowered = traced.lower()
        self._executables: dict[XlaOptions, Any] = {}
        self._lock = threading.Lock()
        self._heuristics = heuristics()
        computing = _computing(traced.jaxpr)
        self._mean_size = sum(_size(equation.outvars) for equation in computing) / max(len(computing), 1)
        self._largest_work = max((_cost(equation) + _size(equation.invars) for equation in computing), default=0)
        products = [equation for equation in computing if equation.primitive.name in PRODUCTS]
        self._in_float64 = all(equation.outvars[0].aval.dtype == np.float64 for equation in products)
        self._has_thin_product = any(map(_is_thin_product, products))
        text = self._lowered.as_text()
        # The text does not show what a callback does, so such a program never equals another. It is searched in
        # place of the equations because any primitive may lower to one.
        self.opaque = "callback" in text
        self._fans_out = current_device().platform == "cpu" and any(kernel in text for kernel in _FANNING_OUT)
        self.digest = hashlib.sha256(text.encode()).hexdigest()

    @staticmethod
    def of(function: Callable[..., Any], *example: Any, donate: tuple[int, ...] = ()) -> Program:
        jitted = jax.jit(function, keep_unused=True, donate_argnums=donate)
        program = Program(jitted.trace(*example))
        if program.opaque:
            return program
        key = (program.digest, program._lowered.in_tree, program._lowered.out_tree)
        return cached_in_process(key, lambda: program)

    def _options(self, repeats: float, careful: bool) -> XlaOptions:
        tuned = self._heuristics
        if careful:
            options = tuned.careful
        elif repeats * self._mean_size > tuned.worth_optimising:
            options = tuned.quick
        else:
            options = tuned.unoptimised
        if self._largest_work <= tuned.worth_sharing:
            options += tuned.one_thread
        if self._in_float64 and not self._has_thin_product and self._largest_work < _MOST_EIGEN_WORK:
            options += tuned.in_float64
        return options

    def compiled(self, repeats: float = 100, careful: bool = False) -> Callable[..., Any]:
        """The executable for equations that will each run about `repeats` times.

        The optimisation level changes rounding, so it never depends on what happens to be compiled already.
        """
        return self._executable(self._options(repeats, careful))

    def _executable(self, options: XlaOptions) -> Callable[..., Any]:
        with self._lock:
            if options not in self._executables:
                known = accepted(self._heuristics.every_option)
                executable = self._lowered.compile({name: value for name, value in options if (name, value) in known})
                self._executables[options] = functools.partial(_alone, executable) if self._fans_out else executable
        return self._executables[options]

    def compile_meanwhile(self, repeats: float = 100, careful: bool = False) -> None:
        """Begins `compiled` on a thread of its own. An error recurs when the executable is asked for."""
        options = self._options(repeats, careful)

        def attempt() -> None:
            with suppress(Exception):
                self._executable(options)

        if options not in self._executables and not self._lock.locked():
            threading.Thread(target=attempt).start()

    def __call__(self, *args: Any) -> Any:
        return self.compiled()(*args)
