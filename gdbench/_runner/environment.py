"""What computes a run, apart from its problem and its method."""

import ast
import datetime
import functools
import hashlib
import platform
from importlib import metadata
from pathlib import Path
from types import CodeType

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
    *("_tracing/*.py", "_core/*.py", "guarantees/*.py", "_checks/*.py", "_engine/*.py"),
    *("_runner/rows.py", "analysis/scoring.py"),
)


@functools.cache
def _versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in _LIBRARIES}


def versions() -> str:
    """The libraries and the device of this process, as each run records them."""
    libraries = [f"{name} {version}" for name, version in _versions().items() if name != "pandas"]
    return ", ".join([*libraries, f"Python {platform.python_version()}", current_device().device_kind])


def _instructions(code: CodeType) -> list[object]:
    """Compiled code, less its line numbers."""
    constants: list[object] = []
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            constants.append(_instructions(constant))
        elif isinstance(constant, frozenset):
            constants.append(sorted(map(repr, constant)))
        else:
            constants.append(constant)
    return [code.co_code, code.co_names, constants]


def _drop_docstrings(definition: ast.Module | ast.ClassDef | ast.FunctionDef) -> None:
    if ast.get_docstring(definition, clean=False) is not None:
        definition.body = definition.body[1:] or [ast.copy_location(ast.Pass(), definition.body[0])]
    for statement in definition.body:
        if isinstance(statement, ast.ClassDef | ast.FunctionDef):
            _drop_docstrings(statement)


def source_digest(source: bytes) -> str:
    """A hash of Python source that its comments, docstrings and layout do not change."""
    module = ast.parse(source)
    _drop_docstrings(module)
    code = compile(module, "", "exec", dont_inherit=True)
    return hashlib.sha256(repr(_instructions(code)).encode()).hexdigest()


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
    tuned = heuristics()
    options = accepted(tuned.quick + tuned.one_thread) + accepted(tuned.unoptimised + tuned.one_thread)
    return Provenance(
        date=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        python=platform.python_version(),
        system=f"{platform.system()} {platform.machine()}, {cores()} cores",
        device=current_device().device_kind,
        dtype=dtype,
        versions=_versions(),
        xla_options=sorted({f"{name}={value}" for name, value in options}),
    )
