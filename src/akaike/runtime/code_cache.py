"""On-disk cache of compiled code. A failed read or write only causes recompilation."""

import hashlib
import os
import uuid
from contextlib import suppress
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def get_cache_directory() -> Path:
    return Path(os.environ.get("AKAIKE_CACHE_DIR") or platformdirs.user_cache_dir("akaike"))


def compute_digest(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()[:16]


def read_entry(path: Path) -> bytes | None:
    """Return the code stored at `path`, or None if the file is missing or corrupt."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return code if checksum == hashlib.sha256(code).digest() else None


def write_entry(path: Path, code: bytes) -> None:
    temporary_path = path.with_name(uuid.uuid4().hex)
    with suppress(OSError):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.write_bytes(hashlib.sha256(code).digest() + code)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
