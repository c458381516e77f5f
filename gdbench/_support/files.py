"""Writes files so that a failure never spoils the one that is there."""

import os
import uuid
from collections.abc import Callable
from pathlib import Path

TEMPORARY = ".tmp"


def write_atomically(path: Path, write: Callable[[Path], object], *, durable: bool = False) -> None:
    """A reader sees the old file or the whole new one, whenever the process is killed or the disk fills.

    With `durable`, the same holds after a power cut.
    """
    if path.is_fifo() or path.is_char_device():  # A pipe or a device is written to, and never replaced.
        write(path)
        return
    target = path.resolve()  # A link keeps pointing at the file.
    temporary = target.with_name(f".{uuid.uuid4().hex[:12]}{TEMPORARY}")
    try:
        write(temporary)
        if durable:
            flush(temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str, *, durable: bool = False) -> None:
    """`write_atomically` for UTF-8 text, with its line ends as they are."""
    write_atomically(path, lambda temporary: temporary.write_bytes(text.encode()), durable=durable)


def flush(path: Path) -> None:
    """Waits until the file is on the disk."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def is_litter(path: Path) -> bool:
    """Whether an operating system or a version control tool is likely to have left it."""
    names = ("thumbs.db", "desktop.ini", "lost+found", "icon\r", "$recycle.bin", "__macosx")
    return path.name.startswith(".") or path.name.lower() in names
