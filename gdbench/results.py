"""The object that users hold."""

import os
from pathlib import Path

from gdbench.store.folder import Store
from gdbench.store.tables import Tables


class Results(Tables):
    """The tables `problems`, `runs`, `steps` and `checks`, and what is made from them."""

    def failures(self) -> list[str]:
        """A line for each guarantee that a method violated on a problem, and for each crash."""
        violated = self.violations.sort_values("kind", ascending=False, kind="stable")
        crashed = self.runs[self.runs["status"] == "error"]
        return [
            *(
                f"{row.method} on {row.problem}: {row.guarantee} is violated: {row.reason}"
                for row in violated.drop_duplicates(["problem", "method", "guarantee"]).itertuples()
            ),
            *(
                f"{row.method} on {row.problem} crashed: {row.reason}"
                for row in crashed.drop_duplicates(["problem", "method"]).itertuples()
            ),
        ]

    @property
    def ok(self) -> bool:
        """Nothing was violated, and nothing crashed."""
        return not self.failures()

    def assert_ok(self) -> None:
        """Raises an AssertionError that says what failed, unless `ok`."""
        __tracebackhide__ = True  # pytest then points at the caller.
        if failures := self.failures():
            more = [f"... and {len(failures) - 10} more"] if len(failures) > 10 else []
            raise AssertionError("\n".join([*failures[:10], *more]))

    def report(self, path: str | os.PathLike[str] = "report.html") -> Path:
        """Writes one HTML file that works offline."""
        from gdbench.report.page import write_report

        return write_report(self, Path(path))

    def export(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Writes the report's figures as PDF and SVG, and its tables as LaTeX, Markdown and CSV."""
        from gdbench.report.export import export

        return export(self, Path(folder))

    def __repr__(self) -> str:
        from gdbench.report.summary import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from gdbench.report.summary import as_html

        return as_html(self)


def load(folder: str | os.PathLike[str]) -> Results:
    """The results that `out=` saved. Nothing is run."""
    return Results(Store.read(Path(folder)))
