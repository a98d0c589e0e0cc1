"""A bound on the memory that a process's threads take together."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class MemoryBudget:
    """A semaphore that counts bytes. Small reservations cannot starve a large one."""

    def __init__(self, limit: int) -> None:
        self._limit = self._free = limit
        self._next_in_line = threading.Lock()
        self._released = threading.Condition()

    @contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        """Wait until `size` bytes are free, and hold them. More than the limit runs alone.

        A thread must not nest two reservations: the second could wait for the first.
        """
        size = min(size, self._limit)
        with self._next_in_line, self._released:
            self._released.wait_for(lambda: size <= self._free)
            self._free -= size
        try:
            yield
        finally:
            with self._released:
                self._free += size
                self._released.notify()
