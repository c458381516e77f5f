"""Where finished work goes: a results folder that is safe to interrupt and to continue, or memory."""

import itertools
import json
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdbench._store.part import KINDS, Part, write_atomically
from gdbench.errors import InputError, one_line

FORMAT = 1
MANIFEST = "results.json"
_LOCK = ".lock"
_SECTIONS = ("problems", "methods", "guarantees", "provenance", "seconds")
# Up to this many bytes of tables stay in memory, so that small results outlive changes to their folder.
_HELD_BYTES = 2**28
_BYTES_PER_STEP, _BYTES_PER_RUN = 48, 4000


class Store:
    """`manifest` describes the problems, methods and machine. `parts` hold the rows."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.manifest: dict[str, Any] = {"format": FORMAT, "complete": False} | {key: {} for key in _SECTIONS}
        self.parts: list[Part] = []
        self._by_pair: dict[tuple[str, str], list[Part]] = defaultdict(list)
        self._fresh: list[Part] = []
        self._added = self._held = 0
        self._lock = threading.Lock()

    @staticmethod
    def read(folder: Path) -> "Store":
        store, path = Store(folder), folder / MANIFEST
        if not path.is_file():
            raise InputError(f"{folder} is not a results folder: it has no {MANIFEST}.")
        try:
            store.manifest = json.loads(path.read_text(encoding="utf-8"))
            if store.manifest["format"] > FORMAT:
                raise InputError(
                    f"{folder} is in format {store.manifest['format']}, and this gdbench reads up to {FORMAT}. "
                    "Upgrade gdbench."
                )
            for key in _SECTIONS:
                dict(store.manifest[key])
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"The results are damaged: {path} cannot be read ({one_line(error)}).") from None
        for runs in sorted(folder.glob("parts/*.runs.parquet")):
            part = Part({}, runs.with_name(runs.name.removesuffix(".runs.parquet")))
            part.tables["runs"] = part.read("runs")
            store._register(part)
        found = sum(part.read("runs").num_rows for part in store.parts)
        if store.manifest.get("complete") and found != store.manifest.get("runs"):
            raise InputError(
                f"The results are damaged: {folder} should hold {store.manifest.get('runs')} runs, and has {found}."
            )
        return store

    @staticmethod
    @contextmanager
    def writing(folder: Path | None) -> Iterator["Store"]:
        """Continues a results folder or starts one, and keeps other processes out of it meanwhile."""
        if folder is None:
            yield Store()
            return
        import filelock

        if folder.is_file() or (folder.exists() and _is_foreign(folder)):
            raise InputError(f"{folder} exists and is not a results folder. Choose a new or empty folder.")
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"Another process is writing to {folder}. Wait for it, or choose another folder."
            ) from None
        with lock:
            store = Store.read(folder) if (folder / MANIFEST).exists() else Store(folder)
            whole = {part.path(kind) for part in store.parts for kind in KINDS}
            for path in {*folder.glob("parts/*.parquet"), *folder.glob("parts/*.tmp")} - whole:
                path.unlink()  # The remains of a part that was being written when a process died.
            yield store

    def _register(self, part: Part) -> None:
        runs = part.read("runs")
        with self._lock:
            self.parts.append(part)
            self._by_pair[runs["problem"][0].as_py(), runs["method"][0].as_py()].append(part)

    def pairs(self) -> list[tuple[str, str]]:
        """The (problem, method) pairs that have runs."""
        with self._lock:
            return [pair for pair, parts in self._by_pair.items() if parts]

    def rows(self, pair: tuple[str, str]) -> list[dict[str, Any]]:
        """A pair's stored runs, each with the `part` that holds it."""
        return [row | {"part": part} for part in self._by_pair.get(pair, ()) for row in part.read("runs").to_pylist()]

    def add(self, part: Part) -> None:
        """Takes the runs of one method on one problem."""
        if self.folder is not None:
            (self.folder / "parts").mkdir(exist_ok=True)
            part.stem = self.folder / "parts" / uuid.uuid4().hex[:16]
            part.save()
        self._register(part)
        with self._lock:
            self._fresh.append(part)
            self._added += sum(table.nbytes for table in part.tables.values())
            # Once they cannot all stay in memory, keeping some of them is of no use.
            while self.folder is not None and self._added > _HELD_BYTES and self._fresh:
                self._fresh.pop().release()

    def discard(self, pair: tuple[str, str], unwanted: Callable[[dict[str, Any]], bool]) -> None:
        for part in list(self._by_pair.get(pair, ())):
            kept = np.array([not unwanted(row) for row in part.read("runs").to_pylist()])
            if not kept.any():
                with self._lock:
                    self.parts.remove(part)
                    self._by_pair[pair].remove(part)
                for kind in reversed(KINDS):
                    part.path(kind).unlink(missing_ok=True)
            elif not kept.all():
                part.keep(kept)
                part.save(["runs"])

    def table(self, part: Part, kind: str) -> pa.Table:
        """One of a part's tables, which stays in memory while there is room."""
        table = part.read(kind)
        if kind not in part.tables and self._added * bool(self._fresh) + self._held + table.nbytes < _HELD_BYTES:
            part.tables[kind] = table
            self._held += table.nbytes
        return table

    def hold(self) -> None:
        """Reads the parts into memory, if they all fit."""
        runs = [part.read("runs") for part in self.parts]
        size = sum(_BYTES_PER_STEP * (pc.sum(each["steps"]).as_py() or 0) + _BYTES_PER_RUN * len(each) for each in runs)
        if size < _HELD_BYTES:
            for part, kind in itertools.product(self.parts, KINDS):
                self.table(part, kind)

    def save_manifest(self, complete: bool) -> None:
        self.manifest |= {
            "complete": complete,
            "runs": sum(part.read("runs").num_rows for part in self.parts),
        }
        if self.folder is not None:
            text = json.dumps(self.manifest, ensure_ascii=False)
            write_atomically(self.folder / MANIFEST, lambda path: path.write_text(text, encoding="utf-8"))


def _is_foreign(folder: Path) -> bool:
    names = {path.name for path in folder.iterdir()}
    return MANIFEST not in names and bool(names - {_LOCK, MANIFEST + ".tmp"})
