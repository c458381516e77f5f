"""Names methods that share a label by what tells them apart, so that no name depends on their order."""

import dataclasses
import dis
import functools
import hashlib
import inspect
import sys
import sysconfig
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import jax
import numpy as np

from gdbench._core.method import Method
from gdbench._tracing.fingerprint import fingerprint
from gdbench._tracing.precision import is_key
from gdbench.errors import InputError
from gdbench.methods import BUILT_IN

# Past these, a digest makes a better name than the values do.
_MOST_WORDS = 4
_LONGEST_VALUE = 40
_DEEPEST = 60
_SCALARS = bool | int | float | complex | str | bytes | None
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("purelib", "platlib"))
# The libraries whose objects can hold a method's settings. Those of others, such as loggers, change as a process runs.
_HOLDERS = ("gdbench", "optax", "types", "argparse")

# What a value holds, each with its variable's name, or "" if it has none of its own.
_Members = list[tuple[str, Any]]


class _Part(NamedTuple):
    """One thing that a method holds. `variable` is what its code calls it, or "" if it is not fit to show."""

    variable: str
    text: str


def names(methods: Sequence[Method]) -> list[str]:
    """A name for each method. Each way of telling them apart is tried on those that the earlier ways left alike."""
    words: list[list[str]] = [[] for _ in methods]

    def current() -> list[str]:
        return [method.name or _joined(method.label, own) for method, own in zip(methods, words, strict=True)]

    for describe in (_by_settings, _by_values, _by_code):
        for group in _clashes(current()):
            descriptions = describe([methods[index] for index in group])
            for index, description in zip(group, descriptions, strict=True):
                words[index] += description
    return _numbered(methods, current())


def _joined(label: str, words: list[str]) -> str:
    return f"{label}({', '.join(words)})" if words else label


def _clashes(found: list[str]) -> list[list[int]]:
    places = defaultdict(list)
    for index, name in enumerate(found):
        places[name].append(index)
    return [group for group in places.values() if len(group) > 1]


def _numbered(methods: Sequence[Method], found: list[str]) -> list[str]:
    """Numbers the methods that nothing tells apart. One that was given a name or settings twice is a mistake."""
    counts = Counter(found)
    taken = {method.name for method in methods if method.name}
    given = Counter(method.name for method in methods)
    unique = []
    for method, name in zip(methods, found, strict=True):
        if method.name:
            is_mistake = given[name] > 1
        else:
            is_mistake = counts[name] > 1 and bool(method.settings or method.tuned or name in BUILT_IN)
        if is_mistake:
            raise InputError(f"Two methods are named {name!r}. Give each its own `name`, or `label` in a suite.")
        free, number = name, 1
        while not method.name and free in taken:
            number += 1
            free = f"{name} #{number}"
        taken.add(free)
        unique.append(free)
    return unique


def _by_settings(methods: Sequence[Method]) -> list[list[str]]:
    def words(method: Method) -> Iterator[str]:
        for key, value in method.settings.items():
            items = value if isinstance(value, list) else [value]
            # The text of a function, for one, has its address in it.
            has_text = all(_is_plain(item) or isinstance(item, np.number) for item in items)
            if isinstance(value, int | float | list) and has_text:
                yield f"{key}={value}"

    return [list(words(method)) for method in methods]


def _by_values(methods: Sequence[Method]) -> list[list[str]]:
    """The variables whose values differ, wherever the methods hold them."""
    held = [_variables(method) for method in methods]
    variables = sorted({variable for own in held for variable in own})
    differing = [variable for variable in variables if len({own.get(variable) for own in held}) > 1]

    def words(own: dict[str, str]) -> list[str]:
        shown = [variable for variable in differing if variable in own and len(own[variable]) <= _LONGEST_VALUE]
        return [f"{variable}={own[variable]}" for variable in shown] if len(shown) <= _MOST_WORDS else []

    return [words(own) for own in held]


def _by_code(methods: Sequence[Method]) -> list[list[str]]:
    digests = [_digest(method) for method in methods]
    if len(set(digests)) == 1:
        return [[] for _ in methods]
    # A built-in method at its defaults keeps the name that it is known by.
    defaults = {_digest(BUILT_IN[method.label]()) for method in methods if method.label in BUILT_IN}
    return [[] if digest in defaults else [f"code={digest}"] for digest in digests]


def _variables(method: Method) -> dict[str, str]:
    """The value of each variable. One that has several, in different functions, gets a list."""
    values: dict[str, list[str]] = defaultdict(list)
    for variable, text in _parts(method):
        if variable and text not in values[variable]:
            values[variable].append(text)
    return {variable: texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]" for variable, texts in values.items()}


def _digest(method: Method) -> str:
    return hashlib.sha256(repr(_parts(method)).encode()).hexdigest()[:8]


def _parts(method: Method) -> list[_Part]:
    """All that can be read of a method before it meets a problem: its code, and what that code can reach."""
    seen: dict[int, Any] = {}

    def walk(variable: str, value: Any, depth: int) -> Iterator[_Part]:
        if _is_plain(value):
            is_shown = variable.isidentifier() and value not in (None, "", (), [])
            yield _Part(variable if is_shown else "", repr(value))
        elif _is_array(value):
            if value.ndim == 0 and variable.isidentifier() and not is_key(value):
                yield _Part(variable, str(np.asarray(value)))
            yield _Part("", fingerprint(value))
        elif id(value) not in seen and depth < _DEEPEST:
            seen[id(value)] = value  # Holding it keeps its id from being used again.
            description, members = _opened(value)
            yield _Part("", description)
            for key, member in members:
                yield from walk(key or variable, member, depth + 1)
        else:
            yield _Part("", "seen")

    content = [method.init, method.step, method.settings, method.tune, {"claims": method.claims}]
    return list(walk("", content, 0))


def _is_plain(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(isinstance(item, tuple | _SCALARS) and _is_plain(item) for item in value)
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
        return f"{value.co_code.hex()}{value.co_names}", [("<constant>", value.co_consts)]
    if inspect.ismethod(value):
        return kind, [("", value.__func__), ("", value.__self__)]
    if isinstance(value, functools.partial):
        return kind, [("", value.func), ("", value.args), ("", value.keywords)]
    if isinstance(value, Mapping):
        keys = [key for key in value if _is_plain(key)]
        return f"{kind}{keys}", [(key if isinstance(key, str) else "", item) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return str(sorted(repr(item) for item in value if _is_plain(item))), []
    if isinstance(value, tuple | list):
        fields = getattr(value, "_fields", [""] * len(value))
        return f"{kind} of {len(value)}", list(zip(fields, value, strict=True))
    if inspect.ismodule(value):
        return value.__name__, []
    if inspect.isclass(value):
        own = {} if _is_library(value) else vars(value)
        return value.__qualname__, [(key, item) for key, item in own.items() if not _is_bookkeeping(key, item)]
    return _opened_object(value)


def _opened_function(function: FunctionType) -> tuple[str, _Members]:
    code = function.__code__
    is_library = _is_library(function)
    if is_library and "<" not in code.co_qualname:
        return f"{function.__module__}.{code.co_qualname}", []

    variables = dict(function.__kwdefaults__ or {})
    arguments = code.co_varnames[: code.co_argcount]
    variables |= zip(reversed(arguments), reversed(function.__defaults__ or ()), strict=False)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell has yet to be assigned.
            variables[name] = cell.cell_contents
    if is_library:
        variables = _as_given(code.co_qualname, variables)
    else:
        variables |= {name: function.__globals__[name] for name in _names_in(code) if name in function.__globals__}
    return "function", [("", code), *variables.items()]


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


def _names_in(code: CodeType) -> Iterator[str]:
    """The global variables that the code reads, in the functions that it defines too."""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_library(definition: Callable[..., Any]) -> bool:
    """Whether a function or class is gdbench's or an installed package's, and so not what the user has varied."""
    if isinstance(definition, FunctionType):
        namespace = definition.__globals__
    else:
        namespace = getattr(sys.modules.get(definition.__module__), "__dict__", {})
    package = namespace.get("__name__", "").partition(".")[0]
    if package == "gdbench" or package in sys.stdlib_module_names:
        return True
    return str(namespace.get("__file__")).startswith(_INSTALLED)
