"""What computes a run, apart from its problem and its method."""

import datetime
import functools
import hashlib
import platform
import re
from importlib import metadata
from pathlib import Path

from gdbench._store.manifest import Provenance
from gdbench._support.machine import cores
from gdbench._tracing.fingerprint import fingerprint
from gdbench._tracing.heuristics import heuristics
from gdbench._tracing.program import accepted
from gdbench._tracing.user_settings import current_device, result_settings

_LIBRARIES = ("gdbench", "jax", "jaxlib", "optax", "numpy", "scipy", "pandas")
# A method's traced program already shows what optax does, and pandas only reads results.
_COMPUTING_LIBRARIES = ("jax", "jaxlib", "numpy", "scipy")
# Likewise, families and methods show in their programs and constants.
_COMPUTING_SOURCE = (
    *("_tracing/*.py", "_core/*.py", "guarantees/*.py", "_checks/*.py", "_engine/**/*.py"),
    *("_runner/rows.py", "_runner/thinning.py", "analysis/scoring/*.py"),
)
_DOCSTRING = re.compile(rb'(\A|:\r?\n) *""".*?"""', re.DOTALL)
_COMMENT = re.compile(rb"(^|  )#.*", re.MULTILINE)


@functools.cache
def _versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in _LIBRARIES}


def versions() -> str:
    """The libraries and the device of this process, as each run records them."""
    libraries = [f"{name} {version}" for name, version in _versions().items() if name != "pandas"]
    return ", ".join([*libraries, f"Python {platform.python_version()}", current_device().device_kind])


def source_digest(source: bytes) -> str:
    """A hash of formatted Python source, less its docstrings, comments and blank lines. Parsing would take 0.1 s."""
    code = _COMMENT.sub(b"", _DOCSTRING.sub(rb"\1", source))
    lines = filter(None, map(bytes.rstrip, code.splitlines()))
    return hashlib.sha256(b"\n".join(lines)).hexdigest()


@functools.cache
def _own_source() -> list[str]:
    package = Path(__file__).parents[1]
    paths = [path for pattern in _COMPUTING_SOURCE for path in sorted(package.glob(pattern))]
    return [source_digest(path.read_bytes()) for path in paths if not path.name.startswith(".")]


def environment() -> str:
    """Changes with the code in gdbench that computes runs, the libraries that do, the device and JAX's settings."""
    libraries = [_versions()[name] for name in _COMPUTING_LIBRARIES]
    return fingerprint(_own_source(), libraries, current_device().device_kind, result_settings())


def provenance(dtype: str) -> Provenance:
    options = accepted(heuristics().every_option)
    return Provenance(
        date=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        python=platform.python_version(),
        system=f"{platform.system()} {platform.machine()}, {cores()} cores",
        device=current_device().device_kind,
        dtype=dtype,
        versions=_versions(),
        xla_options=sorted({f"{name}={value}" for name, value in options}),
    )
