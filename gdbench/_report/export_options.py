"""What a user chose for an export. It is saved with the files, so that the command line can refresh them alike."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from gdbench._report.text import some
from gdbench._support.validation import Real, checked
from gdbench.errors import InputError, counted, one_line, unknown

OPTIONS = ".gdbench-options.json"

_Names = Annotated[list[str], Field(min_length=1)]
# Under two inches an axis and its labels leave no room for the data. Over twenty, the unit is probably not the inch.
_Inches = Annotated[Real, Field(ge=2, le=20)]


@dataclass(frozen=True)
class ExportOptions:
    """The arguments of `Results.export`."""

    methods: list[str] | None = None
    problems: list[str] | None = None
    labels: dict[str, str] | None = None
    width: float | None = None

    @staticmethod
    def of(methods: Any = None, problems: Any = None, labels: Any = None, width: Any = None) -> ExportOptions:
        """Checks the types. Whether the names exist depends on the results."""
        return ExportOptions(
            methods=_names("methods", methods),
            problems=_names("problems", problems),
            labels=checked("labels", labels, dict[str, str] | None),
            width=checked("width (in inches)", width, _Inches | None),
        )

    @staticmethod
    def read(folder: Path) -> ExportOptions:
        """Those of the export in `folder`, or the defaults if it has none."""
        path = folder / OPTIONS
        if not path.is_file():
            return ExportOptions()
        try:
            return ExportOptions.of(**json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} cannot be read ({one_line(error)}). Delete it, and export again.") from None

    def as_json(self) -> bytes:
        return json.dumps(asdict(self), indent=2).encode()

    def __str__(self) -> str:
        """The options that are set, in words."""
        parts = []
        if self.methods:
            parts.append(f"only the methods {some(self.methods, 6)}")
        if self.problems:
            parts.append(f"only the problems {some(self.problems, 6)}")
        if self.labels:
            parts.append(counted(len(self.labels), "label"))
        if self.width:
            parts.append(f"{self.width:g} inches wide")
        return "; ".join(parts)


def _names(argument: str, given: Any) -> list[str] | None:
    if isinstance(given, str):
        return [given]
    return checked(argument, given, _Names | None)


def parse_labels(assignments: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """Reads each NAME=TEXT. Both sides may hold "=", so the name is the longest known one that fits."""
    names = list(known)
    labels = {}
    for assignment in assignments:
        if "=" not in assignment or assignment in names:
            raise InputError(f"A label is written NAME=TEXT, and {assignment!r} is not.")
        fitting = [name for name in names if assignment.startswith(f"{name}=")]
        if not fitting:
            raise unknown("method or problem", assignment.rpartition("=")[0], names)
        name = max(fitting, key=len)
        labels[name] = assignment.removeprefix(f"{name}=")
    return labels
