"""Atomic file writes."""

import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from akaike.runtime.errors import InputError


def resolve_output_path(path: str | os.PathLike[str]) -> Path:
    """Resolve `path`, and raise `InputError` if a file cannot be written there."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, not a value of type {type(path).__name__}.")
    name = repr(os.fspath(path)[:200])
    try:
        target = Path(path).expanduser().resolve()
        if target.exists() and not target.is_file():
            raise InputError(f"path {name} is a directory or a device. Specify a regular file.")
        if not target.parent.is_dir():
            raise InputError(f"The parent directory of {name} does not exist. Create it first.")
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        raise _build_write_error(name, error) from None
    if not all(os.access(entry, os.W_OK) for entry in (target.parent, target) if entry.exists()):
        raise InputError(f"path {name} is not writable: permission denied. Choose another path.")
    return target


def _build_write_error(name: str, error: Exception) -> InputError:
    reason = getattr(error, "strerror", None) or error
    return InputError(f"The file {name} cannot be written: {reason}.")


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    target = resolve_output_path(path)
    temporary_path = target.with_name(f".akaike-{secrets.token_hex(8)}.tmp")
    try:
        temporary_path.write_bytes(content)
        with suppress(FileNotFoundError):
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    except OSError as error:
        raise _build_write_error(repr(os.fspath(path)), error) from None
    finally:
        temporary_path.unlink(missing_ok=True)
