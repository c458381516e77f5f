"""Imports the optional packages, each of which has an extra of its own name."""

from importlib import import_module
from types import ModuleType

from gdbench.errors import InputError


def extra(package: str) -> ModuleType:
    try:
        return import_module(package)
    except ImportError as error:
        raise InputError(
            f'{package} is not installed. Run `pip install {package}`, or install gdbench as ".[{package}]".'
        ) from error
