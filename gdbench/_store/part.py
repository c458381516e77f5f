"""A part: the rows of some runs that finished together, and their Parquet files."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gdbench.errors import InputError, one_line


def _schema(**groups: str) -> pa.Schema:
    return pa.schema([(name, pa.type_for_alias(kind)) for kind, names in groups.items() for name in names.split()])


RUNS = _schema(
    string="problem method settings role status reason note measure claims knows dtype fingerprint code solved_by",
    int64="run seed steps value_evals grad_evals budget order",
    float64="value grad_norm start_value progress predicted_steps learning_rate tolerance f_star fraction "
    "lowest gap_error",
    bool="tuned",
)
CHECKS = _schema(
    string="guarantee kind verdict reason constants evidence",
    int64="run held unresolved violated",
    float64="first_violation tightness left right factor curvature_error f_star_error",
)
STEPS = _schema(int64="run step value_evals grad_evals", float64="value grad_norm")
# Columns that the first release did not write. They are read as empty.
_OPTIONAL = {"solved_by", "lowest", "gap_error", "curvature_error", "f_star_error"}
# Written in this order. The runs file is the last, and a part exists only once that is in place.
KINDS = ("steps", "solutions", "checks", "runs")


def write_atomically(path: Path, write: Callable[[Path], object]) -> None:
    """A reader sees the old file or the whole new one, whenever the process is killed or the disk fills."""
    temporary = path.with_name(path.name + ".tmp")
    try:
        write(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


class Part:
    """Holds tables in memory, or reads them from `stem`.<kind>.parquet when asked. `run` counts from 0 in each."""

    def __init__(self, tables: dict[str, pa.Table], stem: Path | None = None) -> None:
        self.tables, self.stem = tables, stem

    @staticmethod
    def build(
        runs: Mapping[str, Any],
        checks: Sequence[Mapping[str, Any]],
        steps: Mapping[str, np.ndarray] | None,
        solutions: np.ndarray | None,
    ) -> "Part":
        count = len(runs["status"])
        columns = {name: np.concatenate([block[name] for block in checks]) for name in CHECKS.names}
        points = np.empty((0, 0)) if solutions is None else solutions
        offsets = np.arange(len(points) + 1) * points.shape[1]
        return Part(
            {
                "runs": pa.table({name: runs.get(name, [None] * count) for name in RUNS.names}, schema=RUNS),
                "checks": pa.table(columns, schema=CHECKS),
                "steps": pa.table({**steps, "run": steps["run"].astype(np.int64)}) if steps else STEPS.empty_table(),
                "solutions": pa.table(
                    {
                        "run": np.arange(len(points)),
                        "x": pa.LargeListArray.from_arrays(offsets, points.ravel()),
                    }
                ),
            }
        )

    @staticmethod
    def joined(parts: Sequence["Part"]) -> "Part":
        """Several parts as one."""
        tables, offset = {kind: [] for kind in KINDS}, 0  # type: ignore[var-annotated]
        for part in parts:
            for kind in KINDS:
                tables[kind].append(renumbered(part.read(kind), part.read(kind)["run"].to_numpy() + offset))
            offset += int(part.read("runs")["run"].to_numpy().max()) + 1
        return Part({kind: pa.concat_tables(tables[kind], promote_options="default") for kind in KINDS})

    def path(self, kind: str) -> Path:
        assert self.stem is not None
        return self.stem.with_name(f"{self.stem.name}.{kind}.parquet")

    def read(self, kind: str) -> pa.Table:
        if kind in self.tables:
            return self.tables[kind]
        try:
            file = pq.ParquetFile(self.path(kind), page_checksum_verification=True, pre_buffer=False)
            table = file.read(use_threads=False)  # These files are small, and threads only slow them.
        except (OSError, pa.ArrowException) as error:
            raise InputError(
                f"The results are damaged: {self.path(kind)} cannot be read ({one_line(error)})."
            ) from None
        schema = {"runs": RUNS, "checks": CHECKS, "steps": STEPS}.get(kind)
        absent = set(["run", "x"] if schema is None else schema.names) - set(table.column_names)
        if missing := absent - _OPTIONAL:
            raise InputError(f"The results are damaged: {self.path(kind)} has no column {min(missing)!r}.")
        if schema is None or not absent:
            return table
        return pa.concat_tables([schema.empty_table(), table], promote_options="default")

    def steps_of(self, run: int) -> dict[str, np.ndarray]:
        """One run's columns of the steps table, which is in the order of the runs."""
        table = self.read("steps")
        first, end = np.searchsorted(table["run"].to_numpy(), [run, run + 1])
        return {name: table[name][first:end].to_numpy() for name in STEPS.names}

    def save(self, kinds: Sequence[str] = KINDS) -> None:
        for kind in kinds:
            table = self.tables[kind]
            # Counters differ by a constant from row to row, and values hardly compress at all.
            deltas = dict.fromkeys(STEPS.names[:4], "DELTA_BINARY_PACKED")
            tuned = (
                {"use_dictionary": False, "column_encoding": deltas, "write_statistics": False}
                if kind == "steps"
                else {}
            )
            write_atomically(self.path(kind), partial(pq.write_table, table, write_page_checksum=True, **tuned))

    def release(self) -> None:
        """Frees the tables that can be read again, but for the runs."""
        for kind in KINDS[:-1]:
            self.tables.pop(kind, None)

    def keep(self, rows: np.ndarray) -> None:
        """Drops runs. Their rows in the other tables stay where they are, and are never read."""
        self.tables["runs"] = self.read("runs").filter(rows)


def renumbered(table: pa.Table, runs: np.ndarray) -> pa.Table:
    return table.set_column(table.schema.get_field_index("run"), "run", pa.array(runs))
