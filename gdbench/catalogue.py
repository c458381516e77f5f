"""What is registered, described from the definitions themselves, for `gdbench list` and the docs."""

import textwrap
from typing import Any

from gdbench.families import FAMILIES
from gdbench.guarantees import GUARANTEES
from gdbench.methods import BUILT_IN
from gdbench.registry import claims_of, instances
from gdbench.suite import Suite, bundled_suites

Sections = dict[str, dict[str, str]]


def _first_line(function: Any) -> str:
    return function.__doc__.splitlines()[0]


def problems() -> Sections:
    def call(keys: dict[str, Any]) -> str:
        return f"{keys['family']}({', '.join(f'{key}={value}' for key, value in keys.items() if key != 'family')})"

    return {
        "Problem families": {name: _first_line(family) for name, family in sorted(FAMILIES.items())},
        "Named problems": {name: call(keys) for name, keys in instances().items()},
    }


def methods() -> Sections:
    from gdbench.methods import optax_catalogue

    def role(name: str) -> str:
        return "tuned unless given a learning_rate" if optax_catalogue.baseline(name).tuned else "not tuned"

    return {
        "Built-in methods": {name: _first_line(method) for name, method in BUILT_IN.items()},
        "optax": {name: role(name) for name in optax_catalogue.factories()},
        "optax, refused by name": optax_catalogue.REFUSED,
    }


def claimants(guarantee: str) -> list[str]:
    return [name for name, method in BUILT_IN.items() if guarantee in (g.name for g in claims_of(method())[0])]


def guarantees() -> Sections:
    def described(audits: bool) -> dict[str, str]:
        return {
            name: f"{g.statement}. Needs {g.hypotheses}."
            + ("" if audits else f" Claimed by {', '.join(claimants(name))}.")
            for name, g in GUARANTEES.items()
            if g.is_audit == audits
        }

    return {"Guarantees": described(audits=False), "Audits of declared constants": described(audits=True)}


def suites() -> Sections:
    return {"Suites": {name: Suite.read(path).description for name, path in bundled_suites().items()}}


def as_text(topic: str) -> str:
    blocks = []
    for title, entries in {f.__name__: f for f in (problems, methods, guarantees, suites)}[topic]().items():
        width = max(map(len, entries)) + 4
        lines = (
            textwrap.fill(text, 110, initial_indent=f"  {name}".ljust(width), subsequent_indent=" " * width)
            for name, text in entries.items()
        )
        blocks.append("\n".join([title, *lines]))
    return "\n\n".join(blocks)
