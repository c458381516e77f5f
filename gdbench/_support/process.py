"""Settings for a process that is gdbench's alone. The command line makes them, and the library never does."""

import atexit
import gc
import io
import os
import platform
import sys
import threading
import warnings
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from gdbench._support import cache

_KEPT_PROGRAMS = 3000

users_code_ran = threading.Event()


def _before_exit() -> None:
    """Skips Python's last collection, which takes up to a second, unless a user's objects may need it."""
    if users_code_ran.is_set():
        _flush_open_files()
    elif "triton" not in sys.modules:  # PyTorch imports it, and it would list its uncollected objects as leaks.
        gc.freeze()


def _flush_open_files() -> None:
    """A collection may close a file beneath its own buffer, which loses what is in the buffer."""
    for each in gc.get_objects():
        if issubclass(type(each), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
            with suppress(OSError, ValueError):  # It may be closed already.
                each.flush()


def take_over() -> None:
    """Call it before JAX and pyarrow are imported, since they read their variables then."""
    # JAX and pandas are half a million objects that live to the end, and collecting walks through them all.
    gc.set_threshold(100_000)
    atexit.register(_before_exit)
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own cannot reuse what the runs have freed.

    # Compiled programs are machine code, so they are kept for each user and each host.
    ours = user_cache_path("gdbench") / platform.node()
    chosen = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(ours))
    enabled = os.environ.get("JAX_ENABLE_COMPILATION_CACHE", "").lower() not in ("false", "f", "no", "n", "off", "0")
    cache.folder = Path(chosen) if enabled and chosen and "://" not in chosen else None
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    warnings.filterwarnings("ignore", ".*persistent compilation cache")  # What cannot be read is compiled again.
    with suppress(OSError):  # JAX's own limit reads the whole cache at every write.
        for path in sorted(ours.glob("*-cache"), key=os.path.getmtime)[:-_KEPT_PROGRAMS]:
            path.unlink()
