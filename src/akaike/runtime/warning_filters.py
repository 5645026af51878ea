"""Change the process-wide warning filters from one thread at a time."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_FILTERS_LOCK = threading.RLock()


@contextmanager
def ignore_warnings(category: type[Warning] = Warning) -> Iterator[None]:
    """Ignore warnings of `category`, holding a lock.

    Overlapping `catch_warnings` blocks in two threads would restore each other's filters.
    """
    with _FILTERS_LOCK, warnings.catch_warnings(action="ignore", category=category):
        yield
