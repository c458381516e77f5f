"""Reads Parquet files, Excel workbooks and ARFF files, each with a library."""

import contextlib
import io
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator

import pandas as pd
import pyarrow.parquet as pq

from gdbench.data.arrays import Origin
from gdbench.data.cells import listed, shown
from gdbench.data.columns import Table, from_frame
from gdbench.data.files import require_expansion, require_size
from gdbench.data.table import read_table
from gdbench.errors import InputError

_BYTES_PER_CELL = 8
_ARFF_DATA = re.compile(r"^[ \t]*@data\b.*", re.IGNORECASE | re.MULTILINE)


@contextlib.contextmanager
def _reading(source: str, kind: str, remedy: str) -> Iterator[None]:
    """Turns a library's failure into an InputError. The libraries raise many types of error for a damaged file."""
    try:
        yield
    except ImportError, InputError, MemoryError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or "it is cut short"
        raise InputError(f"Cannot read {source} as {kind} ({cause}). {remedy}") from None


def read_parquet(content: bytearray, source: str) -> Table:
    with _reading(source, "Parquet", "Save it again."):
        metadata = pq.read_metadata(io.BytesIO(content))
        require_size(source, _BYTES_PER_CELL * metadata.num_rows * metadata.num_columns)
        frame = pd.read_parquet(io.BytesIO(content))
    return from_frame(frame, Origin(source))


def read_workbook(content: bytearray, source: str, header: bool | None, wanted: Collection[str]) -> Table:
    """The first sheet that is not empty. It is read as a text table, since it has the same titles and totals."""
    with _reading(source, "an .xlsx workbook", "Save it as .xlsx or CSV, or unpack it if it is a zip archive."):
        members = zipfile.ZipFile(io.BytesIO(content)).infolist()
        require_expansion(source, len(content), sum(member.file_size for member in members), "save it as CSV")
        sheets = pd.read_excel(
            io.BytesIO(content), sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    names = [name for name, sheet in sheets.items() if not sheet.empty]
    if not names:
        raise InputError(f"{source} is empty.")
    first, *others = names
    text = sheets[first].to_csv(sep="\t", header=False, index=False, lineterminator="\n")
    if not others:
        return read_table(text, source, header, wanted, separator="\t")
    choice = (
        f"read the sheet {shown(first)}, and not {listed(others)}. "
        "For another, pass pandas.read_excel(path, sheet_name=...)."
    )
    try:
        table = read_table(text, source, header, wanted, separator="\t")
    except InputError as error:
        raise InputError(f"{error} gdbench {choice}") from None
    warnings.warn(f"{source}: {choice}", stacklevel=1)
    return table


def read_arff(text: str, source: str) -> Table:
    """Numeric attributes as numbers, and nominal ones as declared categories.

    pandas reads the rows, since SciPy guesses the quoting from the first one, and Weka quotes only where it must.
    """
    from scipy.io import arff

    with _reading(source, "ARFF", "It must have dense rows with commas, and no string attributes."):
        header, *body = _ARFF_DATA.split(text, maxsplit=1)
        if not body:
            raise ValueError("it has no @data line")
        _, attributes = arff.loadarff(io.StringIO(f"{header}@data\n"))
        frame = pd.read_csv(
            io.StringIO(body[0]),
            header=None,
            dtype=str,
            keep_default_na=False,
            na_values=[""],
            quotechar="'",
            escapechar="\\",
            comment="%",
            skipinitialspace=True,
        ).dropna(how="all")
        names = attributes.names()
        if frame.shape[1] != len(names) or frame.isna().any(axis=None):
            raise ValueError(f"a row does not have {len(names)} values")
    nominal = [name for name, kind in zip(names, attributes.types(), strict=True) if kind == "nominal"]
    frame = frame.set_axis(names, axis=1).astype(dict.fromkeys(nominal, "category"))
    return from_frame(frame, Origin(source, row=lambda row: f"data row {row + 1}"))
