"""Names methods that share a label by what tells them apart, so that no name depends on their order."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from gdbench._core.method import Method
from gdbench._core.settings import tune
from gdbench._runner.source import is_plain, pieces, source_digest
from gdbench.errors import InputError, storable
from gdbench.methods import BUILT_IN

# Past these, a digest makes a better name than the values do.
_MOST_WORDS = 4
_LONGEST_VALUE = 40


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
        unique.append(storable(free))
    return unique


def _by_settings(methods: Sequence[Method]) -> list[list[str]]:
    def words(method: Method) -> Iterator[str]:
        for key, value in method.settings.items():
            items = value if isinstance(value, list) else [value]
            # The text of a function, for one, has its address in it.
            has_text = all(is_plain(item) or isinstance(item, np.number) for item in items)
            if isinstance(value, tune) or (isinstance(value, int | float | list) and has_text):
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
    for variable, text in pieces(method):
        if variable and text not in values[variable]:
            values[variable].append(text)
    return {variable: texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]" for variable, texts in values.items()}


def _digest(method: Method) -> str:
    return source_digest(method, with_settings=True)[:8]
