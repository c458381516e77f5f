"""The object that users hold."""

import os
from pathlib import Path

from gdbench._core.outcomes import failure_words
from gdbench._store.folder import read_store
from gdbench._store.tables import Tables
from gdbench.errors import for_console


class Results(Tables):
    """The tables `problems`, `runs`, `steps` and `checks`, and what is made from them."""

    def failures(self) -> list[str]:
        """A line for each guarantee that failed for a method on a problem, for each crash, or for an empty call."""
        failed = self.failed_checks.sort_values("kind", ascending=False, kind="stable")
        crashed = self.runs[self.runs["status"] == "error"]
        lines = []
        for row in failed.drop_duplicates(["problem", "method", "guarantee"]).itertuples():
            lines.append(f"{row.method} on {row.problem}: {row.guarantee} {failure_words(row.verdict)}: {row.reason}")
        for row in crashed.drop_duplicates(["problem", "method"]).itertuples():
            lines.append(f"{row.method} on {row.problem} crashed: {row.reason}")
        if self.nothing_ran:
            skipped = self.runs.drop_duplicates(["problem", "method"]).itertuples()
            lines.append("Nothing ran.")
            lines += [f"{row.method} on {row.problem} was skipped: it {row.reason}" for row in skipped]
        return lines

    @property
    def ok(self) -> bool:
        """Something ran, no guarantee failed, and nothing crashed."""
        return not self.failures()

    def assert_ok(self) -> None:
        """Raises an AssertionError that says what failed, unless `ok`."""
        __tracebackhide__ = True  # pytest then points at the caller.
        if failures := self.failures():
            more = [f"... and {len(failures) - 10} more"] if len(failures) > 10 else []
            raise AssertionError("\n".join([*failures[:10], *more]))

    def report(self, path: str | os.PathLike[str] = "report.html") -> Path:
        """Writes one HTML file that works offline."""
        from gdbench._report.page import write_report

        return write_report(self, Path(path))

    def export(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Writes the report's figures as PDF and SVG, and its tables as LaTeX, Markdown and CSV."""
        from gdbench._report.export import export

        return export(self, Path(folder))

    def __repr__(self) -> str:
        from gdbench._report.summary import as_text

        return for_console(as_text(self))

    def _repr_html_(self) -> str:
        from gdbench._report.summary import as_html

        return as_html(self)


def load(folder: str | os.PathLike[str]) -> Results:
    """The results that `out=` saved. Nothing is run."""
    return Results(read_store(Path(folder).absolute()))
