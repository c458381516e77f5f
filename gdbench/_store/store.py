"""A set of results as it is held in memory: a manifest, and the runs that count in each part."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gdbench._store.manifest import Manifest
from gdbench._store.part import Part
from gdbench._store.schema import RUNS, RunRow

# The numbers of some runs of each part.
Selection = Mapping[Part, frozenset[int]]


class StoredRun(NamedTuple):
    row: RunRow
    part: Part


def selection_of(runs: Iterable[StoredRun]) -> dict[Part, frozenset[int]]:
    numbers: dict[Part, set[int]] = {}
    for row, part in runs:
        numbers.setdefault(part, set()).add(row.run)
    return {part: frozenset(chosen) for part, chosen in numbers.items()}


def runs_in(selection: Selection) -> list[StoredRun]:
    return [StoredRun(row, part) for part, chosen in selection.items() for row in part.rows() if row.run in chosen]


@dataclass(frozen=True)
class Store:
    manifest: Manifest
    selection: Selection
    folder: Path | None = None

    def runs_table(self, part: Part) -> pa.Table:
        """The runs that count in one part."""
        table = part.read(RUNS).select(RUNS.schema.names)
        chosen = self.selection[part]
        if len(chosen) == table.num_rows:
            return table
        return table.filter(np.isin(table["run"].to_numpy(), list(chosen)))
