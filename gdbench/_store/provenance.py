"""What produced a set of results."""

import datetime
import functools
import os
import platform
from importlib import metadata
from typing import Any

LIBRARIES = ("gdbench", "jax", "jaxlib", "optax", "numpy", "scipy", "pandas")


@functools.cache
def versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in LIBRARIES}


def provenance(device: str, dtype: str) -> dict[str, Any]:
    return {
        "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        "device": device,
        "dtype": dtype,
        "versions": versions(),
    }
