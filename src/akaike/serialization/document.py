"""Serialisation of a model file: strict JSON, with a format version and a checksum."""

import hashlib
import json
import math
import os
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from akaike import __version__
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError

FORMAT, VERSION = "akaike model", 2
#: The maximum size of a model file that is written or read.
MAX_FILE_BYTES = 250_000_000
_REMEDY = "Use a complete, unmodified copy, or save the model again."

Record = dict[str, Any]
_encode_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False).encode


def to_json_value(value: object) -> Any:
    """Convert `value` to JSON types: NaN becomes null, and an infinity becomes a string.

    `to_floats` reverses both conversions.
    """
    if isinstance(value, np.ndarray) and value.dtype.kind == "f" and (abs(value) < 2**53).all():
        numbers, is_integer = value.astype(object), value == np.floor(value)
        numbers[is_integer] = value[is_integer].astype(np.int64)
        return numbers.tolist()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.dtype.kind in "biu" else to_json_value(value.tolist())
    if isinstance(value, dict):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if isinstance(value, float):
        if math.isfinite(value):
            return _normalise_number(value)
        return None if math.isnan(value) else str(value)
    return value


def to_floats(value: Any) -> Floats:
    return np.array(value, dtype=np.float64)


class RecordPool:
    """Deduplicated records that several models share and reference by index."""

    def __init__(self) -> None:
        self.records: list[object] = []
        self._indices: dict[str, int] = {}

    def add_record(self, record: object) -> int:
        """Add `record` if it is new, and return its index."""
        index = self._indices.setdefault(repr(record := to_json_value(record)), len(self.records))
        if index == len(self.records):
            self.records.append(record)
        return index


def _normalise_number(text: str | float) -> float:
    """Return an integral value as an int, since JSON tools interchange 1 and 1.0."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _compute_digest(text: str) -> str:
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def compute_checksum(document: Record) -> str:
    """Compute a checksum that ignores line endings, indentation and key order."""
    content = {key: value for key, value in document.items() if key != "checksum"}
    return _compute_digest(_encode_canonical(content))


def _serialise(value: object, depth: int = 0) -> tuple[str, str]:
    """Return the formatted text of `value`, and the canonical text for the checksum.

    Both are built in one pass, because formatting the numbers dominates the cost.
    """
    if isinstance(value, dict):
        items = [
            (key, _encode_canonical(key), *_serialise(item, depth + 1))
            for key, item in value.items()
        ]
        formatted = (", " if depth else ",\n ").join(f"{key}: {text}" for _, key, text, _ in items)
        canonical = ",".join(f"{key}:{text}" for _, key, _, text in sorted(items))
        return f"{{{formatted}}}", f"{{{canonical}}}"
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return (text := _encode_canonical(value)), text
    formatted_items, canonical_items = zip(
        *(_serialise(item, depth + 1) for item in value), strict=True
    )
    # At the top level, a list of records has one record per line.
    formatted = (
        ", ".join(formatted_items) if depth > 1 else "\n  " + ",\n  ".join(formatted_items) + "\n "
    )
    return f"[{formatted}]", f"[{','.join(canonical_items)}]"


def measure_size(value: object) -> int:
    """Return the size of `value` in a file, in bytes, excluding spaces after separators."""
    return len(_encode_canonical(to_json_value(value)))


def check_size(byte_count: float) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise InputError(
            f"The model file would have about {byte_count / 1e6:,.0f} MB; the limit is "
            f"{MAX_FILE_BYTES / 1e6:,.0f} MB. Save a smaller model, or one model of a ranking."
        )


def encode_document(content: Record) -> bytes:
    """Encode `content` as ASCII, which editors and file transfers do not corrupt."""
    header = {"format": FORMAT, "version": VERSION, "written_by": f"akaike {__version__}"}
    formatted, canonical = _serialise(header | to_json_value(content))
    checksum = _compute_digest(canonical)
    content_bytes = f'{{\n {formatted[1:-1]},\n "checksum": "{checksum}"\n}}\n'.encode()
    check_size(len(content_bytes))
    return content_bytes


def build_corrupt_file_error(path: str | os.PathLike[str], reason: str) -> InputError:
    return InputError(f"The model file {os.fspath(path)!r} {reason}. {_REMEDY}")


def _build_format_error(path: str | os.PathLike[str]) -> InputError:
    return InputError(
        f"{os.fspath(path)!r} is not an akaike model file. Give one that save() or --save wrote."
    )


def _reject_constant(token: str) -> NoReturn:
    raise ValueError(f"{token} is not JSON")


def _parse_file(path: str | os.PathLike[str]) -> object:
    try:
        with Path(path).expanduser().open("rb") as file:
            # A pipe or a device has no size until it is read.
            size = os.fstat(file.fileno()).st_size
            content = b"" if size > MAX_FILE_BYTES else file.read(MAX_FILE_BYTES + 1)
    except (OSError, RuntimeError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"The file {os.fspath(path)!r} cannot be read: {reason}.") from None
    if max(size, len(content)) > MAX_FILE_BYTES:
        raise InputError(
            f"The file {os.fspath(path)!r} exceeds the limit of {MAX_FILE_BYTES / 1e6:,.0f} MB for "
            "a model file."
        )
    try:
        return json.loads(content, parse_float=_normalise_number, parse_constant=_reject_constant)
    except (ValueError, RecursionError) as error:
        if content.strip() and not (FORMAT.encode() in content or content.startswith(b"{")):
            raise _build_format_error(path) from None
        raise build_corrupt_file_error(path, f"is truncated or damaged ({error})") from None


def read_document(path: str | os.PathLike[str]) -> Record:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, not a value of type {type(path).__name__}.")
    document = _parse_file(path)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _build_format_error(path)
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"The model file {os.fspath(path)!r} has format version {version}, which is newer than "
            f"the {VERSION} that akaike {__version__} reads. Upgrade akaike."
        )
    try:
        is_intact = document.get("checksum") == compute_checksum(document)
    except ValueError:  # A number such as 1e999.
        is_intact = False
    if not is_intact:
        raise build_corrupt_file_error(
            path, "was edited or damaged after it was saved, as its checksum shows"
        )
    return document
