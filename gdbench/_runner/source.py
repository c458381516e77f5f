"""Reads a method without running it: its code, and the values that this code can reach."""

import dataclasses
import dis
import functools
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import jax
import numpy as np

from gdbench._core.method import Method
from gdbench._tracing.fingerprint import fingerprint
from gdbench._tracing.precision import is_key

_DEEPEST = 60
_SCALARS = bool | int | float | complex | str | bytes | None
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("purelib", "platlib"))
# The libraries whose objects can hold a method's settings. Those of others, such as loggers, change as a process runs.
_HOLDERS = ("gdbench", "optax", "types", "argparse")
# An upgrade of any other library makes a new version of the methods that use it.
_FOUNDATIONS = ("gdbench", "jax", "jaxlib", "numpy")

# What a value holds, each with its variable's name, or "" if it has none of its own.
_Members = list[tuple[str, Any]]


class Piece(NamedTuple):
    """One thing that a method holds. `variable` is what its code calls it, or "" if it is not fit to show."""

    variable: str
    text: str


def source_digest(method: Method, with_settings: bool = False) -> str:
    """A hash that is the same in every process. Comments and docstrings do not change it."""
    if not with_settings:
        method = dataclasses.replace(method, settings={})
    return hashlib.sha256(repr(pieces(method)).encode()).hexdigest()[:32]


def pieces(method: Method) -> list[Piece]:
    """All that can be read of a method before it meets a problem: its code, and what that code can reach."""
    seen: dict[int, Any] = {}

    def walk(variable: str, value: Any, depth: int) -> Iterator[Piece]:
        if is_plain(value):
            is_shown = variable.isidentifier() and value not in (None, "", (), [])
            yield Piece(variable if is_shown else "", repr(value))
        elif _is_array(value):
            if value.ndim == 0 and variable.isidentifier() and not is_key(value):
                yield Piece(variable, str(np.asarray(value)))
            yield Piece("", fingerprint(value))
        elif id(value) not in seen and depth < _DEEPEST:
            seen[id(value)] = value  # Holding it keeps its id from being used again.
            description, members = _opened(value)
            yield Piece("", description)
            for key, member in members:
                yield from walk(key or variable, member, depth + 1)
        else:
            yield Piece("", "seen")

    content = [method.init, method.step, method.settings, method.tune, {"claims": method.claims}]
    return list(walk("", content, 0))


def is_plain(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(isinstance(item, tuple | _SCALARS) and is_plain(item) for item in value)
    return isinstance(value, _SCALARS) and not isinstance(value, np.generic)


def _is_array(value: Any) -> bool:
    """Whether it has numbers to read. A closure may hold a tracer from an earlier run, or a donated array."""
    if isinstance(value, jax.Array):
        return not isinstance(value, jax.core.Tracer) and not value.is_deleted()
    return isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject


def _opened(value: Any) -> tuple[str, _Members]:
    """A description of a value that is the same in every process, and what it holds."""
    kind = type(value).__name__
    if isinstance(value, FunctionType):
        return _opened_function(value)
    if isinstance(value, CodeType):
        return _opened_code(value)
    if inspect.ismethod(value):
        return kind, [("", value.__func__), ("", value.__self__)]
    if isinstance(value, functools.partial):
        return kind, [("", value.func), ("", value.args), ("", value.keywords)]
    if isinstance(value, Mapping):
        keys = [key for key in value if is_plain(key)]
        return f"{kind}{keys}", [(key if isinstance(key, str) else "", item) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return str(sorted(repr(item) for item in value if is_plain(item))), []
    if isinstance(value, tuple | list):
        fields = getattr(value, "_fields", [""] * len(value))
        return f"{kind} of {len(value)}", list(zip(fields, value, strict=True))
    if inspect.ismodule(value):
        return value.__name__, []
    if inspect.isclass(value):
        own = {} if _is_library(value) else vars(value)
        members = [(key, item) for key, item in own.items() if not _is_bookkeeping(key, item)]
        bases = [("", base) for base in value.__bases__ if own and not _is_library(base)]
        return value.__qualname__, members + bases
    return _opened_object(value)


def _opened_code(code: CodeType) -> tuple[str, _Members]:
    """The instructions, with the constants that they load. A docstring is never loaded."""
    words = []
    constants = []
    for instruction in dis.get_instructions(code):
        if instruction.opcode in dis.hasconst:
            assert instruction.arg is not None
            constants.append(code.co_consts[instruction.arg])
            words.append(instruction.opname)
        elif instruction.opname not in ("NOP", "EXTENDED_ARG"):
            is_name = instruction.opcode in dis.hasname
            words.append(f"{instruction.opname} {instruction.argval if is_name else instruction.arg}")
    return ";".join(words), [("<constant>", tuple(constants))]


def _opened_function(function: FunctionType) -> tuple[str, _Members]:
    code = function.__code__
    is_library = _is_library(function)
    if is_library and "<" not in code.co_qualname:
        return f"{function.__module__}.{code.co_qualname} {_version_of(function)}", []

    variables = dict(function.__kwdefaults__ or {})
    arguments = code.co_varnames[: code.co_argcount]
    variables |= zip(reversed(arguments), reversed(function.__defaults__ or ()), strict=False)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell has yet to be assigned.
            variables[name] = cell.cell_contents
    if is_library:
        variables = _as_given(code.co_qualname, variables)
    else:
        variables |= {name: function.__globals__[name] for name in _globals_in(code) if name in function.__globals__}
        for value in list(variables.values()):
            variables |= _attributes_read(value, code)
    return "function", [("", code), *variables.items()]


def _version_of(function: FunctionType) -> str:
    package = str(function.__module__).partition(".")[0]
    if package in _FOUNDATIONS:
        return ""
    return str(getattr(sys.modules.get(package), "__version__", ""))


def _attributes_read(module: Any, code: CodeType) -> dict[str, Any]:
    """What the code may read from one of the user's own modules, and from that module's submodules."""
    if not inspect.ismodule(module) or _is_library_namespace(vars(module)):
        return {}
    found = {name: vars(module)[name] for name in sorted(_names_in(code)) if name in vars(module)}
    for value in list(found.values()):
        if inspect.ismodule(value) and value.__name__.startswith(f"{module.__name__}."):
            found |= _attributes_read(value, code)
    return found


def _as_given(function: str, variables: dict[str, Any]) -> dict[str, Any]:
    """The variables in the user's terms. optax holds a learning rate negated, and a schedule beside its sign `m`."""
    if function.startswith("scale_by_learning_rate."):
        return {"<sign>" if name == "m" else name: value for name, value in variables.items()}
    factor: Any = variables.get("step_size")
    is_number = isinstance(factor, int | float) or (_is_array(factor) and factor.ndim == 0)
    if function.startswith("scale.") and is_number and factor <= 0:
        return {"learning_rate": abs(factor)}
    return variables


def _opened_object(value: Any) -> tuple[str, _Members]:
    kind = type(value)
    attributes = getattr(value, "__dict__", {})
    if "__wrapped__" in attributes:  # A jitted function, for one.
        return kind.__name__, [("", attributes["__wrapped__"])]
    if dataclasses.is_dataclass(value):
        attributes = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    elif _is_library(kind) and kind.__module__.partition(".")[0] not in _HOLDERS:
        name = getattr(value, "__name__", None) or getattr(value, "name", None)
        return f"{kind.__name__} {name if isinstance(name, str) else ''}", []
    members = [(key, item) for key, item in attributes.items() if not _is_bookkeeping(key, item)]
    return "object", [("", kind), *members]


def _is_bookkeeping(key: str, value: Any) -> bool:
    """Whether an attribute is one that Python adds, such as `__module__`."""
    return key.startswith("__") and not inspect.isfunction(value)


def _nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the functions which it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _globals_in(code: CodeType) -> Iterator[str]:
    for inner in _nested(code):
        for instruction in dis.get_instructions(inner):
            if instruction.opname == "LOAD_GLOBAL":
                yield instruction.argval


def _names_in(code: CodeType) -> set[str]:
    """Of globals and attributes."""
    return {name for inner in _nested(code) for name in inner.co_names}


def _is_library(definition: Callable[..., Any]) -> bool:
    """Whether a function or class is gdbench's or an installed package's, and so not what the user has varied."""
    if isinstance(definition, FunctionType):
        return _is_library_namespace(definition.__globals__)
    return _is_library_namespace(getattr(sys.modules.get(definition.__module__), "__dict__", {}))


def _is_library_namespace(namespace: Mapping[str, Any]) -> bool:
    package = namespace.get("__name__", "").partition(".")[0]
    if package == "gdbench" or package in sys.stdlib_module_names:
        return True
    return str(namespace.get("__file__")).startswith(_INSTALLED)
