"""The one definition of "solved", on plain arrays, for the analyses and for tuning.

A run has solved its problem to a tolerance if it neither diverged nor crashed, and came that near the minimum
within the budget of passes that all runs share. Its cost is the passes that it had made at the first such step.

Where f* is known, the gap decides. Where it is not, the lowest value that any run found stands in for it, as in
Moré and Wild's benchmarks. If the gradient was asked for as the measure, it sets the cost. In these last two cases
the run was not stopped on reaching the minimum and may have left it again, so it must also end there.

On a stochastic problem a run can dip below a tolerance by luck, so there it must also stay: its cost is the passes at
the checkpoint from which it is within the tolerance to the end, if that covers its last tenth. Such runs are compared
by how near they are at the end of the budget. So are all runs whose measure is a recorded column, such as `held_out`.

The lowest value is itself rounded, and luck decides which run has it. So a value counts as near it only with the
noise in f added. Where that noise hides the tolerance, a small gradient decides among the runs within the noise.
"""

from gdbench.analysis.scoring.distances import Curves, distance_along, measure_along
from gdbench.analysis.scoring.runs import COLUMNS, NOISE_WIDTH, Constants, Runs, as_runs
from gdbench.analysis.scoring.scores import Scores, score

__all__ = [
    "COLUMNS",
    "NOISE_WIDTH",
    "Constants",
    "Curves",
    "Runs",
    "Scores",
    "as_runs",
    "distance_along",
    "measure_along",
    "score",
]
