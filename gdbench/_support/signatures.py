"""The signatures of users' functions."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """An annotation may name what is imported only for a type checker, so it need not evaluate."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)
