"""Reads Parquet files, Excel workbooks and ARFF files, each with a library."""

import contextlib
import io
import warnings
from collections.abc import Collection, Iterator

import pandas as pd

from gdbench.data.arrays import Origin
from gdbench.data.cells import listed, shown
from gdbench.data.columns import Table, from_frame
from gdbench.data.table import read_table
from gdbench.errors import InputError


@contextlib.contextmanager
def _reading(source: str, kind: str, remedy: str) -> Iterator[None]:
    """Turns a library's failure into an InputError. The libraries raise many types of error for a damaged file."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or "it is cut short"
        raise InputError(f"Cannot read {source} as {kind} ({cause}). {remedy}") from None


def read_parquet(content: bytearray, source: str) -> Table:
    with _reading(source, "Parquet", "Save it again."):
        frame = pd.read_parquet(io.BytesIO(content))
    return from_frame(frame, Origin(source))


def read_workbook(content: bytearray, source: str, header: bool | None, wanted: Collection[str]) -> Table:
    """The first sheet that is not empty. It is read as a text table, since it has the same titles and totals."""
    with _reading(source, "an .xlsx workbook", "Save it as .xlsx or CSV, or unpack it if it is a zip archive."):
        sheets = pd.read_excel(
            io.BytesIO(content), sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    names = [name for name, sheet in sheets.items() if not sheet.empty]
    if not names:
        raise InputError(f"{source} is empty.")
    first, *others = names
    if others:
        warnings.warn(
            f"{source}: read the sheet {shown(first)}, and not {listed(others)}. "
            "For another, pass pandas.read_excel(path, sheet_name=...).",
            stacklevel=1,
        )
    text = sheets[first].to_csv(sep="\t", header=False, index=False, lineterminator="\n")
    return read_table(text, source, header, wanted, separator="\t")


def read_arff(text: str, source: str) -> Table:
    """Numeric attributes as numbers, and nominal ones as declared categories."""
    from scipy.io import arff

    with _reading(source, "ARFF", "It must be dense, ASCII in its values, and without string attributes."):
        records, attributes = arff.loadarff(io.StringIO(text))
    frame = pd.DataFrame(records)
    for name, kind in zip(attributes.names(), attributes.types(), strict=True):
        if kind == "nominal":
            frame[name] = pd.Categorical(records[name].astype(str))
    return from_frame(frame, Origin(source, row=lambda row: f"data row {row + 1}"))
