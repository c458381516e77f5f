"""Settings for a process that is gdbench's alone. The command line makes them, and the library never does."""

import atexit
import gc
import os
import platform
import sys
import warnings
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from gdbench._support import cache

_KEPT_PROGRAMS = 3000


def _skip_last_collection() -> None:
    # PyTorch's optimisers import triton, which would list each of its uncollected objects as a leak.
    if "triton" not in sys.modules:
        gc.freeze()


def collect_at_exit() -> None:
    """Call it before running a user's file. Only the last collection closes, and so saves, what that leaves open."""
    atexit.unregister(_skip_last_collection)


def take_over() -> None:
    """Call it before JAX and pyarrow are imported, since they read their variables then."""
    # JAX and pandas are half a million objects that live to the end, and collecting walks through them all.
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)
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
