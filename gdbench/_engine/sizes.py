"""How many runs go side by side, and for how many steps. Rounding depends on these, so only the request sets them."""

import math

from gdbench._checks.history import kept_rows
from gdbench._checks.prepared import PreparedProblem
from gdbench._tracing.heuristics import heuristics

# Limits on memory, in numbers: the iterates of a batch, the data that a tile's runs read, and a batch's steps table.
_MOST_COORDINATES = 2**22
_MOST_DATA = 2**28
_MOST_ROWS = 2**21
_MOST_TILES = 4


def tile_width(prepared: PreparedProblem, runs: int, early_stop: bool) -> int:
    """Narrow tiles let the last runs leave sooner. Wide ones suit tiny problems, and data too big for the cache."""
    if runs == 1:
        return 1
    tuned = heuristics()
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
    return min(width, max(fitting, 1), 4 * math.ceil(runs / 4))


def batch_size(prepared: PreparedProblem, width: int, steps: int) -> int:
    """How many runs go into one batch, which is also the most work that an interruption can lose."""
    fitting = min(_MOST_ROWS // kept_rows(steps), _MOST_COORDINATES // prepared.problem.dim)
    tiles = min(_MOST_TILES, fitting // width)
    return width * max(tiles, 1)


def chunk_length(prepared: PreparedProblem, width: int) -> int:
    """The most steps between visits to the host. A chunk's iterates are kept until it has been judged."""
    per_step = width * (prepared.problem.dim + 16)
    usual = heuristics().chunk_size
    wanted = min(max(usual // per_step, 128), 8192)
    return min(wanted, max(16 * usual // per_step, 2))


def stride(prepared: PreparedProblem, runs: int, first: int) -> int:
    """The steps to take next, when runs can stop.

    Over n more steps, chunks of length s cost n/s visits to the host and waste s/2 steps past the stop. The sum is
    least at s = √(2·n·visit/step). A run that has taken `first` steps is expected to take as many again, and 200.
    """
    tuned = heuristics()
    step = runs * (prepared.arithmetic + 20 * prepared.problem.dim + tuned.judging)
    return max(round(math.sqrt(2 * tuned.chunk_overhead / step * (first + 200))), 4)
