"""Reads a results folder, and sorts its parts into those that count, those that wait and those that are damaged."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from gdbench._store.manifest import Manifest
from gdbench._store.part import CacheRoom, Damaged, Part
from gdbench._store.schema import RUNS, Pair
from gdbench._store.store import Store

PARTS = "parts"
# Any other file, such as a conflicted copy or the ._ twin that macOS makes, is ignored.
_PART_FILE = re.compile(r"([0-9a-f-]+)\.(runs|checks|steps|solutions)\.parquet")


@dataclass
class Contents:
    """What a folder holds.

    Attributes:
        selection: The runs that count.
        waiting: Whole parts that do not count, since the call that made them did not finish. A later call can use them.
        remains: Other parts that do not count, such as one that was being written when a process died.
        damaged: Parts that should count, and cannot be read.
        room: What is left of the memory for its tables.
    """

    manifest: Manifest = field(default_factory=Manifest)
    selection: dict[Part, frozenset[int]] = field(default_factory=dict)
    waiting: list[Part] = field(default_factory=list)
    remains: list[Part] = field(default_factory=list)
    damaged: dict[Part, Damaged] = field(default_factory=dict)
    room: CacheRoom = field(default_factory=CacheRoom)


def read_contents(folder: Path, needed: Collection[Pair] = ()) -> Contents:
    """Every page is checked while there is room to keep it, and always for the `needed` pairs."""
    manifest = Manifest.read(folder)
    contents = Contents(manifest)
    listed = manifest.parts or {}
    matches = [_PART_FILE.fullmatch(path.name) for path in folder.glob(f"{PARTS}/*")]
    found = {match[1] for match in matches if match}
    for name in sorted(found | listed.keys()):
        entry = listed.get(name)
        pair = None if entry is None else (entry.problem, entry.method)
        part = Part.saved(folder / PARTS / name, contents.room, pair)
        counts = entry is not None or _counts_unlisted(manifest, part)
        if not counts and not needed:
            continue
        try:
            part.check(every_page=part.pair in needed or not contents.room.is_full)
        except Damaged as damage:
            if counts:
                contents.damaged[part] = damage
            else:
                contents.remains.append(part)
            continue
        if counts:
            contents.selection[part] = part.numbers() - set(entry.dropped if entry else ())
        else:
            contents.waiting.append(part)
    return contents


def _counts_unlisted(manifest: Manifest, part: Part) -> bool:
    """A part counts as soon as its runs file is there, if it replaces nothing. Its name then says so."""
    is_open = manifest.open_call is not None and part.name.startswith(manifest.open_call)
    return (manifest.parts is None or is_open) and part.path(RUNS).exists()


def read_store(folder: Path) -> Store:
    """The results that count. Raises an InputError that names any damage."""
    contents = read_contents(folder)
    manifest = contents.manifest
    for damage in contents.damaged.values():
        raise damage
    found = sum(map(len, contents.selection.values()))
    if manifest.parts is None and manifest.complete and found != manifest.runs:
        raise Damaged(f"{folder} should hold {manifest.runs} runs, and has {found}")
    return Store(manifest, contents.selection, folder)
