"""A cache in memory that forgets what was used longest ago."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import LRUCache

Value = TypeVar("Value")


class BoundedCache(LRUCache, Generic[Value]):
    """Holds at most `limit` bytes, or its newest entry if that alone is larger."""

    def __init__(self, limit: int, size_of: Callable[[Value], int]) -> None:
        super().__init__(limit, lambda value: min(size_of(value), limit))
        self._changed = threading.Condition()
        self._being_made: set[Hashable] = set()

    def obtain(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Of several threads that want one key, the first makes it and the others wait."""
        with self._changed:
            self._changed.wait_for(lambda: key not in self._being_made)
            if key in self:
                return self[key]
            self._being_made.add(key)
        try:
            value = make()
            with self._changed:
                self[key] = value
            return value
        finally:
            with self._changed:
                self._being_made.remove(key)
                self._changed.notify_all()
