"""results.json: what the results are about, and which parts hold them."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from gdbench._core.records import ProblemEntry
from gdbench._support.files import write_text
from gdbench.errors import InputError, one_line

FORMAT = 2
MANIFEST = "results.json"


@dataclass(frozen=True)
class MethodEntry:
    """`tuned` names the settings that were tuned, with commas between them.

    `source` is a hash of its code and of what that code reads. The report leads with a `featured` method.
    """

    tuned: str | None = None
    source: str = ""
    featured: bool = False

    @property
    def searched(self) -> list[str]:
        return self.tuned.split(", ") if self.tuned else []


@dataclass(frozen=True)
class GuaranteeEntry:
    statement: str = ""
    hypotheses: str = ""


@dataclass(frozen=True)
class PartEntry:
    """`dropped` numbers the part's runs that have been replaced."""

    problem: str
    method: str
    dropped: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Provenance:
    """Of the last call. Each run also names the libraries that computed it."""

    date: str = ""
    python: str = ""
    system: str = ""
    device: str = ""
    dtype: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    xla_options: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Manifest:
    """Every field has a default, so that one can be added.

    Attributes:
        complete: Whether the last call finished.
        requested: How many of the runs the last call asked for.
        seconds: The wall time of each timed run, by its fingerprint.
        parts: The parts that count, by name. None in format 1, where every part in the folder counts.
        open_call: While a call is unfinished, parts whose names start with this count too.
        runs: In format 1, how many runs there are.
    """

    format: int = FORMAT
    complete: bool = False
    requested: int | None = None
    problems: dict[str, ProblemEntry] = field(default_factory=dict)
    methods: dict[str, MethodEntry] = field(default_factory=dict)
    guarantees: dict[str, GuaranteeEntry] = field(default_factory=dict)
    provenance: Provenance = field(default_factory=Provenance)
    seconds: dict[str, float] = field(default_factory=dict)
    parts: dict[str, PartEntry] | None = None
    open_call: str | None = None
    runs: int | None = None

    @staticmethod
    def read(folder: Path) -> Manifest:
        from pydantic import TypeAdapter

        path = folder / MANIFEST
        if not path.is_file():
            raise InputError(f"{folder} is not a results folder: it has no {MANIFEST}.")
        try:
            fields = json.loads(path.read_text(encoding="utf-8"))
            if fields["format"] <= FORMAT:
                return TypeAdapter(Manifest).validate_python(fields)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"The results are damaged: {path} cannot be read ({one_line(error)}).") from None
        raise InputError(
            f"{folder} is in format {fields['format']}, and this gdbench reads up to {FORMAT}. Upgrade gdbench."
        )

    def write(self, folder: Path, *, durable: bool) -> None:
        write_text(folder / MANIFEST, json.dumps(self, default=vars), durable=durable)
