"""Settings as the text that labels their runs."""

import inspect
import json
from typing import Any

from gdbench._core.settings import Settings

_DEEPEST_SCHEDULE = 3


def _described(value: Any, depth: int = 0) -> str:
    """An object's name. A function that another has built, as optax's schedules are, is named as a call of that."""
    name = getattr(value, "__name__", type(value).__name__)
    if not inspect.isfunction(value) or depth > _DEEPEST_SCHEDULE:
        return name

    def text(held: Any) -> str:
        if isinstance(held, list | tuple):
            return f"[{', '.join(filter(None, map(text, held)))}]"
        if inspect.isfunction(held):
            return _described(held, depth + 1)
        return repr(held) if isinstance(held, int | float) else ""

    try:
        variables = inspect.getclosurevars(value).nonlocals
    except ValueError:  # One of them has no value yet.
        return name
    words = [f"{key}={text(held)}" for key, held in variables.items() if text(held) not in ("", "[]")]
    if not words:
        return name
    maker = value.__qualname__.split(".<locals>.")[-2:][0] if name == "schedule" else name
    return f"{maker}({', '.join(words)})"


def describe(settings: Settings) -> str:
    """Settings as JSON. An object such as a schedule appears by its name, with the numbers that it was built from."""
    return json.dumps(settings, sort_keys=True, default=_described)
