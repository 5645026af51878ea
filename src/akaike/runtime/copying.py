"""Copies of objects that cache derived values."""

from copy import copy
from functools import cached_property


def copy_without_caches[T](instance: T) -> T:
    """Return a shallow copy of `instance` in which every cached property is unset."""
    duplicate = copy(instance)
    for name in list(vars(duplicate)):
        if isinstance(getattr(type(instance), name, None), cached_property):
            delattr(duplicate, name)
    return duplicate
