"""One call's changes to a results folder.

Parts are only ever added, and the manifest says which of them count. So replacing runs is one atomic write of the
manifest, made once all their replacements are on disk. Until then the new parts wait beside the old ones, where an
interrupted call finds them again. A part that replaces nothing counts as soon as it is written.
"""

import threading
import uuid
import warnings
from collections.abc import Collection, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from gdbench._store.folder import PARTS, Contents, read_contents
from gdbench._store.manifest import FORMAT, MANIFEST, Manifest, PartEntry
from gdbench._store.part import Part
from gdbench._store.schema import KINDS, Pair
from gdbench._store.store import Selection, Store, StoredRun, runs_in
from gdbench._support.files import TEMPORARY, flush, is_litter
from gdbench.errors import InputError

_LOCK = ".lock"
_DAMAGED = "damaged"


class Transaction:
    """With no folder, it keeps the parts in memory. Nothing on disk changes before the first `add` or the `commit`."""

    def __init__(self, folder: Path | None, contents: Contents) -> None:
        self.folder = folder
        self.manifest = contents.manifest
        self.selection: Selection = contents.selection
        self._contents = contents
        self._selected: dict[Pair, dict[Part, frozenset[int]]] = {}
        for part, numbers in contents.selection.items():
            self._selected.setdefault(part.pair, {})[part] = numbers
        self._name = uuid.uuid4().hex[:8]
        self._added: list[Part] = []
        self._meanwhile = contents.manifest
        self._has_begun = False
        self._is_closed = False
        self._writers = 0
        self._condition = threading.Condition()

    def pairs(self) -> list[Pair]:
        """Those that have runs that count."""
        return list(self._selected)

    def stored(self, pair: Pair) -> list[StoredRun]:
        """A pair's runs that count."""
        return runs_in(self._selected.get(pair, {}))

    def waiting(self, pair: Pair) -> list[StoredRun]:
        """A pair's runs that an unfinished call left."""
        return runs_in({part: part.numbers() for part in self._contents.waiting if part.pair == pair})

    def describe_meanwhile(self, manifest: Manifest) -> None:
        """Sets the manifest that readers see until the commit. It must describe each part that counts at once."""
        self._meanwhile = manifest

    def add(self, part: Part, counts_at_once: bool) -> None:
        if self.folder is None:
            return
        name = uuid.uuid4().hex[:16]
        if counts_at_once:
            name = f"{self._name}-{name}"
        with self._writing(self.folder):
            self._added.append(part)
            part.save(self.folder / PARTS / name, self._contents.room)

    def commit(self, manifest: Manifest, selection: Selection) -> Store:
        """Makes exactly these runs count, and deletes the parts that they replace."""
        if self.folder is None:
            return Store(manifest, selection)
        with self._writing(self.folder):
            changed = {part.pair for part, numbers in self.selection.items() if selection.get(part) != numbers}
            replaces = bool(changed)
            arrivals = [part for part in selection if part not in self.selection]
            if replaces:
                for part in arrivals:
                    for kind in KINDS:
                        flush(part.path(kind))
            manifest = _listing(manifest, selection)
            manifest.write(self.folder, durable=replaces)
            changed.update(part.pair for part in arrivals)
            for part in (*self.selection, *self._contents.waiting, *self._added):
                if part not in selection and part.pair in changed:
                    part.delete()
        return Store(manifest, selection, self.folder)

    def close(self) -> None:
        """After this no thread can write, even one that is still computing."""
        with self._condition:
            self._is_closed = True
            self._condition.wait_for(lambda: self._writers == 0)

    @contextmanager
    def _writing(self, folder: Path) -> Iterator[None]:
        with self._condition:
            if self._is_closed:
                raise CancelledError
            if not self._has_begun:
                self._begin(folder)
            self._writers += 1
        try:
            yield
        finally:
            with self._condition:
                self._writers -= 1
                self._condition.notify_all()

    def _begin(self, folder: Path) -> None:
        """Marks the folder as unfinished, and clears away what cannot be read."""
        manifest = replace(_listing(self._meanwhile, self.selection), complete=False, open_call=self._name)
        manifest.write(folder, durable=bool(self.selection))
        self._has_begun = True
        (folder / PARTS).mkdir(exist_ok=True)
        for path in (*folder.glob(f".*{TEMPORARY}"), *folder.glob(f"{PARTS}/.*{TEMPORARY}")):
            path.unlink(missing_ok=True)
        for part in self._contents.remains:
            part.delete()
        for part in self._contents.damaged:
            _set_aside(part, folder / _DAMAGED)

    def warn_of_damage(self) -> None:
        for damage in self._contents.damaged.values():
            runs = "Its runs" if damage.pair is None else f"Its runs of {damage.pair[1]} on {damage.pair[0]}"
            warnings.warn(
                f"{damage.cause}. {runs} are computed again when a call asks for them, "
                f"and what is left of that part is moved to {_DAMAGED}/.",
                stacklevel=2,
            )


def _listing(manifest: Manifest, selection: Selection) -> Manifest:
    entries = {}
    for part, numbers in selection.items():
        entries[part.name] = PartEntry(*part.pair, dropped=sorted(part.numbers() - numbers))
    return replace(manifest, format=FORMAT, parts=entries, open_call=None, runs=None)


def _set_aside(part: Part, destination: Path) -> None:
    destination.mkdir(exist_ok=True)
    for kind in KINDS:
        path = part.path(kind)
        if path.exists():
            path.replace(destination / path.name)


@contextmanager
def transaction_on(folder: Path | None, pairs: Collection[Pair]) -> Iterator[Transaction]:
    """Continues a results folder or starts one, for a call on these pairs. It keeps other processes out meanwhile."""
    if folder is None:
        yield Transaction(None, Contents())
        return
    import filelock

    if _is_foreign(folder):
        raise InputError(f"{folder} exists and is not a results folder. Choose a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another process is writing to {folder}. Wait for it, or choose another folder.") from None
    with lock:
        contents = read_contents(folder, pairs) if (folder / MANIFEST).exists() else Contents()
        transaction = Transaction(folder, contents)
        try:
            yield transaction
        finally:
            transaction.close()


def _is_foreign(folder: Path) -> bool:
    if not folder.exists() or (folder / MANIFEST).exists():
        return False
    return folder.is_file() or not all(map(is_litter, folder.iterdir()))
