"""A part: some runs of one method on one problem, in four tables. Once saved, its files never change."""

import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from jaxtyping import Int

from gdbench._core.records import BatchResult, joined_column
from gdbench._store.schema import CHECKS, KINDS, RUNS, SOLUTIONS, STEPS, Pair, RunRow, TableKind
from gdbench._support.files import write_atomically
from gdbench.errors import InputError, one_line

# Up to this many bytes of saved tables stay in memory, so that small results outlive changes to their folder.
CACHE_BYTES = 2**28

# Counters differ by a constant from row to row. Nearby floats share their leading bytes, which compress once set apart.
_ENCODINGS = {
    pa.int64(): "DELTA_BINARY_PACKED",
    pa.float32(): "BYTE_STREAM_SPLIT",
    pa.float64(): "BYTE_STREAM_SPLIT",
}


class Damaged(InputError):
    """A part's file cannot be read. `cause` says which and why."""

    def __init__(self, cause: str, pair: Pair | None = None) -> None:
        self.cause = cause
        self.pair = pair
        held = "" if pair is None else f" It held runs of {pair[1]} on {pair[0]}."
        remedy = "Repeat the call that made them, with this folder as `out`: it computes only what is missing."
        super().__init__(f"The results are damaged: {cause}.{held} {remedy}")


class CacheRoom:
    """The memory that is left for the tables of one folder."""

    def __init__(self) -> None:
        self.is_full = False
        self._left = CACHE_BYTES
        self._lock = threading.Lock()

    def take(self, size: int) -> bool:
        with self._lock:
            self.is_full |= size > self._left
            if not self.is_full:
                self._left -= size
            return not self.is_full


class Part:
    """Holds its tables in memory, or reads them from `stem`.<kind>.parquet. `run` counts from 0 in each part."""

    def __init__(self, tables: dict[str, pa.Table]) -> None:
        self._tables = tables
        self._room: CacheRoom | None = None
        self._listed_pair: Pair | None = None
        self.stem: Path | None = None

    @staticmethod
    def saved(stem: Path, room: CacheRoom, pair: Pair | None = None) -> Part:
        """`pair` is what the manifest says of it, for when its own runs cannot be read."""
        part = Part({})
        part.stem = stem
        part._room = room
        part._listed_pair = pair
        return part

    @staticmethod
    def build(rows: Sequence[RunRow], result: BatchResult) -> Part:
        """`rows` may leave out some runs of the batch. Their rows in the other tables are then never read."""
        runs = dict(zip(RunRow._fields, zip(*rows, strict=True), strict=True))
        checks = {name: joined_column(result.checks, name) for name in CHECKS.schema.names}
        steps = STEPS.schema.empty_table()
        if result.steps:
            steps = pa.table({**result.steps, "run": result.steps["run"].astype(np.int64)})
        solutions = SOLUTIONS.schema.empty_table()
        if result.solutions is not None:
            count, dim = result.solutions.shape
            points = pa.LargeListArray.from_arrays(np.arange(count + 1) * dim, result.solutions.ravel())
            solutions = pa.table({"run": np.arange(count), "x": points})
        return Part(
            {
                RUNS.name: pa.table(runs, schema=RUNS.schema),
                CHECKS.name: pa.table(checks, schema=CHECKS.schema),
                STEPS.name: steps,
                SOLUTIONS.name: solutions,
            }
        )

    @staticmethod
    def joined(parts: Sequence[Part]) -> Part:
        """Several parts of one pair as one."""
        pieces: dict[str, list[pa.Table]] = {kind.name: [] for kind in KINDS}
        offset = 0
        for part in parts:
            for kind in KINDS:
                table = part.read(kind)
                pieces[kind.name].append(renumbered(table, table["run"].to_numpy() + offset))
            offset += int(part.read(CHECKS)["run"].to_numpy().max()) + 1
        return Part({name: pa.concat_tables(tables, promote_options="default") for name, tables in pieces.items()})

    @property
    def pair(self) -> Pair:
        runs = self.read(RUNS)
        return runs["problem"][0].as_py(), runs["method"][0].as_py()

    @property
    def name(self) -> str:
        assert self.stem is not None
        return self.stem.name

    def path(self, kind: TableKind) -> Path:
        assert self.stem is not None
        return self.stem.with_name(f"{self.name}.{kind.name}.parquet")

    def numbers(self) -> frozenset[int]:
        return frozenset(self.read(RUNS)["run"].to_pylist())

    def rows(self) -> list[RunRow]:
        runs = self.read(RUNS)
        columns = [runs[name].to_pylist() for name in RunRow._fields]
        return list(map(RunRow, *columns, strict=True))

    def read(self, kind: TableKind) -> pa.Table:
        """One of the tables. The runs stay in memory, and so do the others while there is room."""
        if kind.name in self._tables:
            return self._tables[kind.name]
        table = self._read_file(kind)
        self._cache(kind, table)
        return table

    def _cache(self, kind: TableKind, table: pa.Table) -> None:
        assert self._room is not None
        if kind is RUNS or self._room.take(table.nbytes):
            self._tables[kind.name] = table

    def _read_file(self, kind: TableKind, footer_only: bool = False) -> pa.Table:
        path = self.path(kind)
        try:
            # Python opens the file, since Arrow takes only paths that are UTF-8.
            with path.open("rb") as opened:
                file = pq.ParquetFile(opened, page_checksum_verification=True, pre_buffer=False)
                # These files are small, and threads only slow them.
                table = file.schema_arrow.empty_table() if footer_only else file.read(use_threads=False)
            return kind.completed(table)
        except FileNotFoundError:
            cause = "is missing"
        except PermissionError:
            raise
        except KeyError as error:
            cause = f"has no column {error}"
        except (OSError, ValueError, pa.ArrowException) as error:
            cause = f"cannot be read ({one_line(error)})"
        raise Damaged(f"{path} {cause}", self._listed_pair)

    def check(self, every_page: bool) -> None:
        """Raises `Damaged` unless all four files open. With `every_page`, their checksums must match too."""
        for kind in reversed(KINDS):
            if every_page or kind is RUNS:
                self.read(kind)
            else:
                self._read_file(kind, footer_only=True)

    def steps_of(self, run: int) -> dict[str, np.ndarray]:
        """One run's columns of the steps table, which is in the order of the runs."""
        table = self.read(STEPS)
        first, end = np.searchsorted(table["run"].to_numpy(), [run, run + 1])
        return {name: table[name][first:end].to_numpy() for name in table.column_names}

    def save(self, stem: Path, room: CacheRoom) -> None:
        """Writes the files, and frees the tables for which there is no room."""
        self.stem = stem
        self._room = room
        self._listed_pair = self.pair
        for kind in KINDS:
            write_atomically(self.path(kind), partial(_write_table, kind, self._tables[kind.name]))
        for kind in KINDS:
            self._cache(kind, self._tables.pop(kind.name))

    def delete(self) -> None:
        for kind in reversed(KINDS):
            self.path(kind).unlink(missing_ok=True)


def _write_table(kind: TableKind, table: pa.Table, path: Path) -> None:
    encodings = _column_encodings(kind, table)
    with path.open("wb") as file:
        pq.write_table(
            table,
            file,
            compression="zstd",
            compression_level=1,
            use_dictionary=encodings is None,
            column_encoding=encodings,
            write_statistics=False,
            write_page_checksum=True,
            # Arrow's copy of the schema is much of a small file, and only a large list needs it.
            store_schema=kind is SOLUTIONS,
        )


def _column_encodings(kind: TableKind, table: pa.Table) -> dict[str, str] | None:
    """None for the tables whose values repeat, which a dictionary suits."""
    if kind is SOLUTIONS:
        return {"x.list.element": _ENCODINGS[pa.float64()]}
    if kind is STEPS:
        return {column.name: _ENCODINGS[column.type] for column in table.schema if column.type in _ENCODINGS}
    return None


def renumbered(table: pa.Table, runs: Int[np.ndarray, " rows"]) -> pa.Table:
    return table.set_column(table.schema.get_field_index("run"), "run", pa.array(runs))
