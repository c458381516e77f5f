"""How many runs go side by side, and for how many steps. Rounding depends on these, so only the request sets them."""

import math

from gdbench._checks.history import kept_rows
from gdbench._checks.prepared import PreparedProblem
from gdbench._engine.batch import Batch
from gdbench._engine.traced_method import TracedMethod
from gdbench._tracing.heuristics import heuristics
from gdbench._tracing.program import intermediates

# Limits on memory, in numbers: the iterates of a batch, the data that a tile's runs read, and a batch's steps table.
_MOST_COORDINATES = 2**22
_MOST_DATA = 2**28
_MOST_ROWS = 2**21
_MOST_TILES = 4
MOST_PAUSES = 1024
# A chunk's row indices, and its work, which bounds the wait after Ctrl-C.
_MOST_INDICES = 2**19
_MOST_CHUNK_WORK = 1e10


def tile_width(prepared: PreparedProblem, runs: int, early_stop: bool) -> int:
    """Narrow tiles let the last runs leave sooner. Wide ones suit tiny problems, and data too big for the cache."""
    tuned = heuristics()
    if runs == 1 or any(prepared.size > size and runs <= most for size, most in tuned.one_at_a_time):
        return 1
    smallest, largest = tuned.narrow_sizes
    is_narrow = early_stop and smallest < prepared.size < largest
    width = tuned.narrow_tile if is_narrow else tuned.wide_tile
    # A family's gradient is a matrix product with a row for each run, so whole blocks of rows cost least.
    if prepared.problem.value_and_grad and prepared.size > smallest and runs > tuned.narrow_tile:
        blocks = width // tuned.product_rows
        if is_narrow and runs > _MOST_TILES * blocks * tuned.product_rows:
            blocks = math.ceil(width / tuned.product_rows)
        width = min(blocks, runs // tuned.product_rows) * tuned.product_rows
    fitting = min(_MOST_COORDINATES // prepared.problem.dim, _MOST_DATA // prepared.size)
    width = min(width, max(fitting, 1), 4 * math.ceil(runs / 4))
    even = _even_share(runs, width)
    # Where tiles can hold the runs exactly, none ever has to wait its turn.
    return even if not is_narrow and runs > width and runs % even == 0 else width


def records_afterwards(method: TracedMethod, width: int) -> bool:
    """Whether the recorder's own evaluations wait for the end of the chunk, and then go in blocks.

    That pays where one run reads a large matrix, and the method takes its gradients elsewhere, as Nesterov's does.
    """
    prepared = method.prepared
    if width > 1 or method.evaluates_iterate or prepared.size < heuristics().narrow_sizes[1]:
        return False
    return heuristics().recorded_together * intermediates(prepared.objective.evaluate.jaxpr) < prepared.size


def is_worth_one_kernel(steps: int, step_work: float) -> bool:
    """Whether a loop is long, and its step too small to share among threads."""
    return steps > heuristics().worth_one_kernel and step_work < heuristics().worth_sharing


def batch_size(prepared: PreparedProblem, width: int, steps: int, early_stop: bool) -> int:
    """How many runs go into one batch, which is also the most work that an interruption can lose."""
    if not early_stop and width * steps > heuristics().worth_compiled_audits:
        return width  # Such tiles have no runs to trade, and each can use a core of its own.
    fitting = min(_MOST_ROWS // kept_rows(steps), _MOST_COORDINATES // prepared.problem.dim)
    tiles = min(_MOST_TILES, fitting // width)
    return width * max(tiles, 1)


def chunk_length(prepared: PreparedProblem, width: int, is_long: bool = False) -> int:
    """The most steps between visits to the host. A chunk's iterates are kept until it has been judged."""
    per_step = width * (prepared.problem.dim + 16)
    usual = heuristics().chunk_size
    wanted = min(max((4 if is_long else 1) * usual // per_step, 128), 8192)
    whole_vectors = wanted - wanted % 8  # The compiled audits then need no second loop for the rest.
    return min(whole_vectors, max(16 * usual // per_step, 2))


def stride(prepared: PreparedProblem, runs: int, first: int, update: float = 0) -> int:
    """The steps to take next, when runs can stop. `update` is any work of the method's that does not grow with x.

    Over n more steps, chunks of length s cost n/s visits to the host and waste s/2 steps past the stop. The sum is
    least at s = √(2·n·visit/step). A run that has taken `first` steps is expected to take as many again, and 200.
    """
    tuned = heuristics()
    step = runs * (prepared.arithmetic + 20 * prepared.problem.dim + update + tuned.judging)
    return max(round(math.sqrt(2 * tuned.chunk_overhead / step * (first + 200))), 4)


def is_long(batch: Batch) -> bool:
    """Whether it may take enough steps to repay compiling its audits."""
    return len(batch.seeds) * batch.options.steps > heuristics().worth_compiled_audits


def is_worth_compiling_audits(batch: Batch, judged: int) -> bool:
    """Runs that may stop early must first have taken a fair share of those steps."""
    return is_long(batch) and (not batch.options.tolerance or judged > heuristics().worth_compiled_audits / 8)


def step_work(prepared: PreparedProblem) -> float:
    """Of one run on a stochastic problem: its batch, a method's update, and the loop's own share."""
    return prepared.step_arithmetic + 20 * prepared.problem.dim + heuristics().judging


def training_tile(prepared: PreparedProblem, settings: int, seeds: int, state_size: int) -> tuple[int, int]:
    """How many seeds, and how many settings of each, go side by side on a stochastic problem.

    Settings share their rows, so as many go together as fit. Seeds share nothing but the loop's overhead, so they go
    together only while that dominates, and otherwise on threads of their own.
    """
    tuned = heuristics()
    fitting = max(_MOST_COORDINATES // (prepared.problem.dim + state_size), 1)
    width = _even_share(settings, min(tuned.wide_tile, fitting))
    worth_joining = int(tuned.worth_own_thread / (width * step_work(prepared)))
    return _even_share(seeds, max(min(worth_joining, fitting // width), 1)), width


def _even_share(count: int, most: int) -> int:
    """The size of the fewest equal groups of at most `most` that hold `count`."""
    return math.ceil(count / math.ceil(count / most))


def training_chunk(prepared: PreparedProblem, seeds: int, width: int, checked: bool) -> tuple[int, int]:
    """The most pauses and the most steps of a chunk. A checked run pauses at every step."""
    runs = seeds * width
    pauses = min(max(heuristics().chunk_size // (runs * prepared.problem.dim), 1), MOST_PAUSES)
    by_memory = _MOST_INDICES // (seeds * max(prepared.batch_size, 1))
    by_work = int(_MOST_CHUNK_WORK / (runs * step_work(prepared)))
    length = max(min(by_memory, by_work, pauses if checked else by_work), 1)
    return min(pauses, length), length
