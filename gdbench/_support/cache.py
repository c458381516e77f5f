"""Keeps on disk what a library is slow to hand over. Only the command line gives it a folder."""

import gzip
import json
import zlib
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

folder: Path | None = None


def from_library(library: str, name: str, fetch: Callable[[], Any]) -> Any:
    """`fetch()`, a JSON value that changes only with the library's version."""
    if folder is None:
        return fetch()
    path = folder / f"{library}-{metadata.version(library)}-{name}.json.gz"
    with suppress(OSError, EOFError, ValueError, zlib.error):  # gzip's checksum tells a file that is not whole.
        return json.loads(gzip.decompress(path.read_bytes()))
    value = fetch()
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(json.dumps(value).encode(), compresslevel=1, mtime=0))
    return value
