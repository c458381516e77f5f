"""The numbers that only affect speed, in one record for each kind of backend."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbench._tracing.user_settings import current_device

XlaOptions = tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Heuristics:
    """Work is counted in elementwise operations, and sizes in numbers.

    Attributes:
        careful: The XLA options for a program that runs long enough to repay any time spent compiling it.
        quick: Those that more than halve the time to compile, and can double the time to run.
        unoptimised: Those that take a third of that time again. All but matrix products then run five times as slowly.
        one_thread: Those that keep XLA from sharing an equation among threads, or running several side by side.
        in_float64: Those for a program whose matrix products are all in float64, and none of a few vectors.
        worth_optimising: Optimising an equation takes about as long as it saves on this much work.
        worth_care: Past this much work, what autodiff produces is compiled with care.
        worth_sharing: Batches already run side by side, so a smaller equation is not shared among threads.
        worth_own_thread: On minibatches, the runs of a seed get their own batch if one step is this much work.
        worth_compiled_audits: Past this many steps in a batch, its audits are compiled.
        worth_one_kernel: Past this many steps, a small step is compiled into one kernel, which can take twice as long.
        worth_pairing: Past this much work for one gradient, rounding is measured at two points at a time. Copies fill
            a group of points that is short, as most are.
        worth_crowds: Past this many points at once, a second program measures their rounding in far larger groups.
        large_matrix, few_vectors: Eigen's product of so large a matrix and so few vectors mostly copies the matrix.
        recorded_together: The iterates that share a pass over the data, where the recorder waits for a chunk's end.
        chunk_overhead: What the host spends on each chunk.
        judging: What the host spends on each step of a run.
        host_step: What a step costs a method that runs in Python.
        host_call: What it costs to call a compiled program from Python.
        wide_tile: The most runs in a tile.
        narrow_tile: The same where runs stop early, and the loss's size is within `narrow_sizes`.
        narrow_sizes: Smaller losses are all overhead, and larger ones no longer fit the processor's cache.
        one_at_a_time: Pairs of a loss's size and a number of runs. Past that size, so few runs go one at a time, since
            a product of two matrices first copies the larger.
        product_rows: XLA multiplies this many rows of a matrix at a time, so that 16 may cost as much as 20.
        chunk_size: A chunk's iterates are about this many numbers, or 4 times that in a long batch, and at most 16.
    """

    careful: XlaOptions = ()
    quick: XlaOptions = ()
    unoptimised: XlaOptions = ()
    one_thread: XlaOptions = ()
    in_float64: XlaOptions = ()
    worth_optimising: float = 2e6
    worth_care: float = 5e8
    worth_sharing: float = 1e6
    worth_own_thread: float = 8e5
    worth_compiled_audits: float = 1.2e6
    worth_one_kernel: float = math.inf
    worth_pairing: float = 5e4
    worth_crowds: int = 4000
    large_matrix: int = 2**16
    few_vectors: int = 8
    recorded_together: int = 32
    chunk_overhead: float = 1e7
    judging: float = 3000
    host_step: float = 5e5
    host_call: float = 1e5
    wide_tile: int = 64
    narrow_tile: int = 64
    narrow_sizes: tuple[int, int] = (2_000, 500_000)
    one_at_a_time: tuple[tuple[int, int], ...] = ()
    product_rows: int = 1
    chunk_size: int = 2**19

    @property
    def every_option(self) -> XlaOptions:
        return (*self.careful, *self.quick, *self.unoptimised, *self.one_thread, *self.in_float64)


def _cpu() -> Heuristics:
    """Measured on an AMD Zen 5, and on a Zen 3 for processors whose vectors have only 256 bits."""
    careful: XlaOptions = (("xla_cpu_prefer_vector_width", 512),)
    in_float64: XlaOptions = ()
    narrow_tile = 16
    product_rows = 5
    extensions = np.show_config("dicts")["SIMD Extensions"].get("found", ())
    if "X86_V3" in extensions and "X86_V4" not in extensions:
        in_float64 = (("xla_cpu_experimental_ynn_fusion_type", ""),)  # Eigen's products are then the faster.
        narrow_tile = 32
        product_rows = 4
    cheap: XlaOptions = (("xla_cpu_parallel_codegen_split_count", 1), ("xla_llvm_disable_expensive_passes", True))
    return Heuristics(
        careful=careful,
        quick=(*careful, *cheap, ("xla_backend_optimization_level", 1)),
        unoptimised=(*careful, *cheap, ("xla_backend_optimization_level", 0)),
        one_thread=(
            ("xla_disable_hlo_passes", "cpu-parallel-task-assigner"),
            ("xla_cpu_scheduler_type", "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"),
        ),
        in_float64=in_float64,
        worth_one_kernel=2e4,
        narrow_tile=narrow_tile,
        one_at_a_time=((50_000, 3), (500_000, 6)),
        product_rows=product_rows,
    )


CPU = _cpu()
# Not measured on any accelerator: XLA's own options, and wide tiles throughout.
ACCELERATOR = Heuristics(worth_own_thread=1e9)


def heuristics() -> Heuristics:
    """Those of the device that this thread computes on."""
    return CPU if current_device().platform == "cpu" else ACCELERATOR
