"""The columns of the stored tables. One with a default may be absent from a file, so adding it damages no folder."""

import types
import typing
from typing import Any, NamedTuple

import pyarrow as pa

from gdbench._core.measures import passes
from gdbench._core.outcomes import Role, Status

Pair = tuple[str, str]


class RunRow(NamedTuple):
    """A row of a part's runs. The manual describes most columns, and the last ones serve only reuse."""

    run: int
    problem: str
    method: str
    settings: str
    seed: int
    role: str
    status: str
    reason: str = ""
    note: str = ""
    steps: int | None = None
    value_evals: int | None = None
    grad_evals: int | None = None
    value: float | None = None
    grad_norm: float | None = None
    start_value: float | None = None
    lowest: float | None = None
    progress: float | None = None
    gap_error: float | None = None
    predicted_steps: float | None = None
    # Only a stochastic run stores its passes. Those of others follow from their counts.
    passes: float | None = None
    held_out: float | None = None
    accuracy: float | None = None
    learning_rate: float | None = None
    measure: str = "gap"
    solved_by: str | None = None
    claims: str = ""
    knows: str = ""
    dtype: str = "float64"
    budget: int = 0
    tolerance: float = 0.0
    f_star: float | None = None
    # The share of the data in a minibatch.
    fraction: float = 1.0
    # The passes that it was entitled to.
    allowance: float | None = None
    # Whether its budget was given in passes, and not in steps.
    by_passes: bool = False
    # Whether it has to stay within a tolerance to meet it, as on a stochastic problem.
    must_stay: bool = False
    tuned: bool = False
    versions: str = ""
    # The place of its settings in the method's grid.
    order: int = 0
    # Which of the method's programs it ran, a hyphen, and a hash of that program. "" if no hash can be trusted.
    code: str = ""
    # A hash of the options, the libraries and the device.
    conditions: str = ""
    # A hash of all that the run depends on.
    fingerprint: str = ""

    @property
    def pair(self) -> Pair:
        return self.problem, self.method

    @property
    def key(self) -> tuple[str, int, str]:
        """With the pair, this identifies a run."""
        return self.settings, self.seed, self.role

    @property
    def cost(self) -> float:
        """Its passes, whether or not they are stored."""
        if self.passes is not None:
            return self.passes
        return float(passes(self.value_evals or 0, self.grad_evals or 0, self.fraction))

    @property
    def is_final(self) -> bool:
        return self.role == Role.FINAL

    @property
    def is_result(self) -> bool:
        """Whether it ran, and so would be a loss."""
        return self.status not in (Status.SKIPPED, Status.ERROR)


class CheckRow(NamedTuple):
    run: int
    guarantee: str
    kind: str
    verdict: str
    reason: str = ""
    held: int = 0
    unresolved: int = 0
    violated: int = 0
    first_violation: float | None = None
    tightness: float | None = None
    left: float | None = None
    right: float | None = None
    factor: float | None = None
    constants: str = ""
    evidence: str = ""
    curvature_error: float | None = None
    f_star_error: float | None = None


class StepRow(NamedTuple):
    """A part's steps may have more columns, such as bounds and monitors."""

    run: int
    step: int
    value_evals: int
    grad_evals: int
    value: float
    grad_norm: float


_ARROW_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string(), bool: pa.bool_()}


class TableKind(NamedTuple):
    """One of the four tables of a part."""

    name: str
    schema: pa.Schema
    defaults: dict[str, Any]

    @staticmethod
    def of(name: str, row: Any) -> TableKind:
        fields = []
        for column, annotation in row.__annotations__.items():
            if isinstance(annotation, types.UnionType):
                annotation = typing.get_args(annotation)[0]
            fields.append((column, _ARROW_TYPES[annotation]))
        return TableKind(name, pa.schema(fields), row._field_defaults)

    def completed(self, table: pa.Table) -> pa.Table:
        """The table with each absent column filled in. Raises KeyError for one that has no default."""
        present = set(table.column_names)
        for column in self.schema:
            if column.name not in present:
                default = pa.scalar(self.defaults[column.name], column.type)
                table = table.append_column(column, pa.repeat(default, table.num_rows))
        return table


RUNS = TableKind.of("runs", RunRow)
CHECKS = TableKind.of("checks", CheckRow)
STEPS = TableKind.of("steps", StepRow)
SOLUTIONS = TableKind("solutions", pa.schema([("run", pa.int64()), ("x", pa.large_list(pa.float64()))]), {})
# Written in this order, so a part whose runs are there is whole.
KINDS = (STEPS, SOLUTIONS, CHECKS, RUNS)
