"""What the file readers share: decompression, size limits, UTF-8, and finding the line at fault."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from pathlib import Path

from gdbench._support.machine import require_memory
from gdbench.errors import InputError

MAX_FILE_BYTES = 4 * 2**30
# Real data compresses about tenfold. The ratio stops a runaway archive long before the size limit would.
MAX_EXPANSION = 200
ANY_EXPANSION_BYTES = 256 * 2**20

_MEMORY_PER_BYTE = 8
_CHUNK_BYTES = 2**24

# The bytes with which each kind of archive starts.
_GZIP = b"\x1f\x8b"
_BZIP2 = tuple(b"BZh%d" % level for level in range(1, 10))
_XZ = b"\xfd7zXZ\x00"


def read_bytes(path: Path) -> bytearray:
    """The file's content, decompressed."""
    try:
        return _read_within_limits(path)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise InputError(f"Cannot read {path}: {cause}.") from None


def read_text(path: Path) -> str:
    """The file's text, with every line ending in a line feed."""
    return decoded(read_bytes(path), path)


def decoded(content: bytearray, path: Path) -> str:
    """UTF-8 as text, with every line ending in a line feed. `path` names the file in messages."""
    if b"\0" in content:
        raise InputError(
            f"{path} is not UTF-8 text; it may be UTF-16, an .xls workbook or another binary format. "
            "Save it as CSV or plain text in UTF-8."
        )
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        up_to_fault = error.object[: error.start + 1]
        line = len(up_to_fault.splitlines())
        raise InputError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None
    if not text or text.isspace():
        raise InputError(f"{path} is empty.")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text


def first_unreadable(count: int, parse: Callable[[int, int], object]) -> int:
    """Bisects for the first item at which `parse(start, end)` raises, for parsers that do not say where."""
    start, end = 0, count
    while end - start > 1:
        middle = (start + end) // 2
        try:
            parse(start, middle)
            start = middle
        except ValueError:
            end = middle
    return start


def _open_decompressed(path: Path) -> io.BufferedIOBase:
    """Opens a plain file or an archive, which it tells apart by their first bytes."""
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith(_GZIP):
        return gzip.open(path, "rb")
    if start.startswith(_BZIP2):
        return bz2.open(path, "rb")
    if start.startswith(_XZ):
        return lzma.open(path, "rb")
    return path.open("rb")


def _read_within_limits(path: Path) -> bytearray:
    size = path.stat().st_size
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give the path of the data file itself.")
    require_size(path, size)
    content = bytearray()
    with _open_decompressed(path) as file:
        while chunk := file.read(_CHUNK_BYTES):
            content += chunk
            require_expansion(path, size, len(content), "decompress it first")
    return content


def require_expansion(path: Path | str, size: int, expanded: int, remedy: str) -> None:
    """Refuses an archive of `size` bytes that holds too many."""
    require_size(path, expanded)
    if expanded > max(ANY_EXPANSION_BYTES, MAX_EXPANSION * size):
        raise InputError(
            f"{path} expands to over {MAX_EXPANSION} times its size, which is the limit. "
            f"If it really is data, {remedy}."
        )


def require_size(path: Path | str, size: int) -> None:
    remedy = "Use a part of it, or load it yourself and pass the arrays."
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} holds more than the limit of {MAX_FILE_BYTES / 2**30:g} GiB. {remedy}")
    require_memory(_MEMORY_PER_BYTE * size, f"Reading {path}", remedy)
