"""The object that users hold."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from gdbench._core.outcomes import Status, failure_words
from gdbench._store.folder import read_store
from gdbench._store.tables import Tables
from gdbench.errors import for_console

# How many failures `assert_ok` spells out.
_MOST_SHOWN = 10


class Results(Tables):
    """The tables `problems`, `runs`, `steps` and `checks`, and what is made from them.

    `gb.run` and `gb.load` return one. Printing it shows the ranking and the verdicts.

    >>> import gdbench as gb
    >>> results = gb.run("boyd", ["gd", "nesterov"])
    >>> results.runs["status"].tolist()
    ['converged', 'converged']
    """

    def failures(self) -> list[str]:
        """A line for each guarantee that failed for a method on a problem, for each crash, or for an empty call.

        >>> import gdbench as gb
        >>> results = gb.run("boyd", ["gd", "nesterov"])
        >>> results.failures()
        []
        """
        lines = []
        claims_first = self.failed_checks.sort_values("kind", ascending=False, kind="stable")
        for row in claims_first.drop_duplicates(["problem", "method", "guarantee"]).itertuples():
            lines.append(f"{row.method} on {row.problem}: {row.guarantee} {failure_words(row.verdict)}: {row.reason}")
        crashed = self.runs[self.runs["status"] == Status.ERROR]
        for row in crashed.drop_duplicates(["problem", "method"]).itertuples():
            lines.append(f"{row.method} on {row.problem} crashed: {row.reason}")
        if self.nothing_ran:
            lines.append("Nothing ran.")
            for row in self.runs.drop_duplicates(["problem", "method"]).itertuples():
                lines.append(f"{row.method} on {row.problem} was skipped: it {row.reason}")
        return lines

    @property
    def ok(self) -> bool:
        """Whether something ran, no guarantee failed, and nothing crashed.

        >>> import gdbench as gb
        >>> results = gb.run("boyd", ["gd", "nesterov"])
        >>> results.ok
        True
        """
        return not self.failures()

    def assert_ok(self) -> None:
        """Raises an AssertionError that says what failed, unless `ok`.

        >>> import gdbench as gb
        >>> results = gb.run("boyd", ["gd", "nesterov"])
        >>> results.assert_ok()
        """
        __tracebackhide__ = True  # pytest then points at the caller.
        failures = self.failures()
        if not failures:
            return
        lines = failures[:_MOST_SHOWN]
        if len(failures) > _MOST_SHOWN:
            lines.append(f"... and {len(failures) - _MOST_SHOWN} more")
        raise AssertionError("\n".join(lines))

    def report(self, path: str | os.PathLike[str] = "report.html") -> Path:
        """Writes one HTML file that works offline, and returns its path.

        Args:
            path: A file that is already there is replaced only once the new one is whole.

        >>> import tempfile
        >>> import gdbench as gb
        >>> results = gb.run("boyd", ["gd", "nesterov"])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     results.report(f"{folder}/report.html").name
        'report.html'
        """
        from gdbench._report.page import write_report

        return write_report(self, Path(path))

    def export(
        self,
        folder: str | os.PathLike[str],
        methods: str | Sequence[str] | None = None,
        problems: str | Sequence[str] | None = None,
        labels: Mapping[str, str] | None = None,
        width: float | None = None,
    ) -> list[Path]:
        """Writes the report's figures as PDF and SVG, and its tables as LaTeX, Markdown and CSV. Returns their paths.

        The few that a paper needs are at the top of the folder, with one figure of all the problems.

        Args:
            folder: Files that an earlier export wrote there, and that this one does not write, are removed.
            methods: The names of those to show. Every table and ranking is then of these alone.
            problems: The same for problems, in the order of their panels and rows.
            labels: The text to show for a method or a problem, by its name.
            width: The width of the paper's column in inches. Figures are drawn to it, with text of 7 pt or more.

        >>> import tempfile
        >>> import gdbench as gb
        >>> results = gb.run("boyd", ["gd", "nesterov"])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     [path.name for path in results.export(folder, labels={"gd": "Gradient descent"}, width=3.25)]
        ['convergence.svg', 'convergence.pdf', ...]
        """
        from gdbench._report.export import export
        from gdbench._report.export_options import ExportOptions

        options = ExportOptions.of(methods, problems, labels, width)
        return export(self._store, Path(folder), options)

    def __repr__(self) -> str:
        from gdbench._report.summary import as_text

        return for_console(as_text(self))

    def _repr_html_(self) -> str:
        from gdbench._report.summary import as_html

        return as_html(self)


def load(folder: str | os.PathLike[str]) -> Results:
    """The results that `out=` saved. Nothing is run.

    Args:
        folder: What was passed to `gb.run` as `out`.

    >>> import tempfile
    >>> import gdbench as gb
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = gb.run("boyd", ["gd", "nesterov"], out=folder)
    ...     gb.load(folder).runs["method"].tolist()
    ['gd', 'nesterov']
    """
    return Results(read_store(Path(folder).absolute()))
