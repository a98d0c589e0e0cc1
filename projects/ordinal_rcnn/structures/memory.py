"""A bound on the memory that a process's threads take together."""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
_LARGE_BLOCK_BYTES = 4 * 1024**2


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


def return_large_blocks() -> None:
    """Make the process give large blocks back to the system as soon as they are freed.

    glibc otherwise keeps them for the thread that had them, so a server would come to hold the
    memory of one large photo for each of its threads.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)
        mallopt(_M_TRIM_THRESHOLD, _LARGE_BLOCK_BYTES)
        mallopt(_M_ARENA_MAX, 2)  # threads then reuse the small blocks that others freed
