"""Some of the methods and problems of a set of results, under other names, as if nothing else had been run."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from gdbench._report.export_options import ExportOptions
from gdbench._store.part import Part
from gdbench._store.store import Store
from gdbench.errors import InputError, printable, storable, unknown


@dataclass(frozen=True)
class _Relabelled(Store):
    """Only the table of runs holds names. The other tables refer to runs by number."""

    labels: Mapping[str, str] = field(default_factory=dict)

    def runs_table(self, part: Part) -> pa.Table:
        table = super().runs_table(part)
        for column, name in zip(("problem", "method"), part.pair, strict=True):
            position = table.schema.get_field_index(column)
            label = pa.scalar(self.labels[name], pa.string())
            table = table.set_column(position, column, pa.repeat(label, table.num_rows))
        return table


def subset(store: Store, options: ExportOptions) -> Store:
    """The methods and the problems come in the order in which `options` lists them."""
    manifest = store.manifest
    labels = options.labels or {}
    known = [*manifest.methods, *manifest.problems]
    for name, label in labels.items():
        if name not in known:
            raise unknown("method or problem", name, known)
        if not label.strip():
            raise InputError(f"The label of {name!r} is empty.")
    methods = _shown("method", options.methods, manifest.methods, labels)
    problems = _shown("problem", options.problems, manifest.problems, labels)

    selection = {}
    for part, runs in store.selection.items():
        problem, method = part.pair
        if problem in problems and method in methods:
            selection[part] = runs
    if store.selection and not selection:
        raise InputError("None of the chosen methods has a run on any of the chosen problems.")
    shown = replace(
        manifest,
        methods={label: manifest.methods[name] for name, label in methods.items()},
        problems={label: manifest.problems[name] for name, label in problems.items()},
        requested=None,  # It counts runs that are left out here.
    )
    return _Relabelled(shown, selection, store.folder, labels=methods | problems)


def _shown(
    kind: str, chosen: Sequence[str] | None, known: Collection[str], labels: Mapping[str, str]
) -> dict[str, str]:
    """The text to show for each chosen name. Two that read alike would be merged in every table."""
    shown = {}
    owners: dict[str, str] = {}
    for name in chosen or known:
        if name not in known:
            raise unknown(kind, name, known)
        label = storable(labels.get(name, name))
        owner = owners.setdefault(printable(label), name)
        if owner != name and (owner in labels or name in labels):
            raise InputError(f"The {kind}s {owner!r} and {name!r} would both be shown as {label!r}.")
        shown[name] = label
    return shown
