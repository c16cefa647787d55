"""A cache in memory that forgets what was used longest ago."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class BoundedCache(Generic[Value]):
    """Holds at most `limit` bytes, or its newest entry if that alone is larger."""

    def __init__(self, limit: int, size_of: Callable[[Value], int]) -> None:
        self._limit = limit
        self._size_of = size_of
        self._entries: OrderedDict[Hashable, Value] = OrderedDict()
        self._bytes = 0

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key not in self._entries:
            self._entries[key] = make()
            self._bytes += self._size_of(self._entries[key])
            while self._bytes > self._limit and len(self._entries) > 1:
                self._bytes -= self._size_of(self._entries.popitem(last=False)[1])
        self._entries.move_to_end(key)
        return self._entries[key]

    def values(self) -> list[Value]:
        return list(self._entries.values())

    def clear(self) -> None:
        self._entries.clear()
        self._bytes = 0
