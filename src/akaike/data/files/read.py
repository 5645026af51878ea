"""Read a data file into a frame."""

import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from akaike.data.files.contents import FileContents
from akaike.data.files.delimited import read_delimited
from akaike.data.files.labels import restore_merged_labels
from akaike.data.files.options import ReadOptions
from akaike.data.files.parquet import read_parquet
from akaike.data.files.workbook import read_workbook
from akaike.runtime.errors import InputError, format_suggestion

# The `attrs` key for the reader's notes in a frame from `read`.
NOTES_KEY = "akaike_notes"
# The `attrs` key for the value format of the file.
NOTATION_KEY = "akaike_notation"


_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COMPRESSED_SIGNATURES = (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


def read(
    path: str | os.PathLike[str],
    encoding: str = "utf-8",
    sheet: str | int | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    dayfirst: bool | None = None,
    na: Iterable[str | float] = (),
) -> pd.DataFrame:
    r"""Read a CSV, TSV, Excel or Parquet file, or standard input if `path` is "-".

    Titles and empty rows are skipped, and numbers and dates are converted. An ambiguous column
    stays text, and raises an error with the reason if a model uses it. Repeated labels such as 3.1
    and 3.10 also stay text, so that they remain distinct.

    Parameters
    ----------
    path : str or path-like
        The file. The format is detected from its contents, not its extension.
    encoding : str, default "utf-8"
        The encoding of a text file, such as "cp932", "cp1252" or "utf-16".
    sheet : str or int, optional
        A sheet's name, or its index from 0. By default, the first with a table.
    sep : str, optional
        The separator. By default, detected among comma, semicolon, tab, bar and space.
    decimal : {".", ","}, optional
        The decimal mark, for ambiguous numbers such as 1,234. By default, inferred from the
        file's other numbers.
    thousands : str, optional
        The digit grouping mark, which resolves the same ambiguity.
    dayfirst : bool, optional
        Whether 01/02/2024 is in February. Needed only if no date in a column shows the order.
    na : iterable of str or float, default ()
        Additional missing value codes, such as [-999, "--"]. Numbers match by value.

    Returns
    -------
    pandas.DataFrame
        The table. Its `attrs` hold the reader's notes, such as which rows were skipped, and a
        result that is fitted to the frame reports them.

    Raises
    ------
    InputError
        If an option is invalid, or `path` cannot be opened or parsed as a table.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> import akaike as ak
    >>> lines = ["Field survey", "", "mass;temp", "2160;14,3", "2198;-999", "2075;15,1"]
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = Path(directory, "survey.csv")
    ...     _ = path.write_text("\n".join(lines))
    ...     survey = ak.read(path, na=[-999])
    >>> survey
       mass  temp
    0  2160  14.3
    1  2198   NaN
    2  2075  15.1
    """
    options = ReadOptions.from_arguments(encoding, sheet, sep, decimal, thousands, dayfirst, na)
    contents = load_contents(path, (), options)
    frame = restore_merged_labels(contents.frame, contents.source_text)
    if contents.notes:
        frame.attrs[NOTES_KEY] = contents.notes
    if notation := options.get_notation(contents.decimal):
        frame.attrs[NOTATION_KEY] = notation
    return frame


def load_contents(
    path: str | os.PathLike[str], expected: Sequence[str], options: ReadOptions
) -> FileContents:
    """Read `path`. The `expected` column names help to detect the separator, header and sheet."""
    raw = _read_bytes(path)
    try:
        return _parse_contents(raw, [str(name) for name in expected], options)
    except InputError as error:
        source = "Standard input" if path == "-" else os.fspath(path)
        raise InputError(f"{source}: {error}") from None


def _parse_contents(raw: bytes, expected: Sequence[str], options: ReadOptions) -> FileContents:
    signature = raw[:8]
    if signature.startswith(_WORKBOOK_SIGNATURES):
        return read_workbook(raw, expected, options)
    # PAR1 alone could be a column name. In Parquet, a Thrift field marker follows it.
    if signature.startswith(b"PAR1") and (signature[4:5] == b"\x15" or raw[-5:] == b"\0PAR1"):
        return read_parquet(raw, options)
    if signature.startswith(_COMPRESSED_SIGNATURES):
        raise InputError("The file is compressed. Unpack it first.")
    return read_delimited(raw, expected, options)


def _read_bytes(path: str | os.PathLike[str]) -> bytes:
    """Return the contents of `path`, where "-" is standard input."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, not a value of type {type(path).__name__}.")
    if path == "-":
        return _read_standard_input()
    try:
        file = Path(path).expanduser()
        if file.is_dir():
            raise InputError(f"{str(path)!r} is a directory. Pass the path of one file in it.")
        return file.read_bytes()
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"There is no file {str(path)!r}.{_suggest_file_name(file)}") from None
    except (OSError, RuntimeError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"The file {str(path)[:200]!r} cannot be opened: {reason}.") from None


def _read_standard_input() -> bytes:
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("'-' means standard input, but nothing is piped in. Name a file instead.")
    data: bytes | str = getattr(sys.stdin, "buffer", sys.stdin).read()
    return data.encode() if isinstance(data, str) else data


def _suggest_file_name(file: Path) -> str:
    with suppress(OSError):
        if suggestion := format_suggestion(file.name, os.listdir(file.parent)):
            return suggestion
    return " Check its name and directory."
