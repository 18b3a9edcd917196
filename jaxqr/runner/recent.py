"""A small cache that threads can share."""

import threading
from collections.abc import Callable, Hashable


class Recent[T]:
    """The `size` values that were last asked for. Each is made once, however many threads ask for it together."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()
        self._entries: dict[Hashable, tuple[threading.Lock, list[T]]] = {}  # the oldest comes first

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """The value under this key."""
        with self._lock:
            making, made = self._entries[key] = self._entries.pop(key, (threading.Lock(), []))
            if len(self._entries) > self._size:
                del self._entries[next(iter(self._entries))]
        with making:
            if not made:
                made.append(make())
            return made[0]

    def clear(self) -> None:
        """Forget every value."""
        with self._lock:
            self._entries.clear()
