"""Threads and forks, for the code that is called from Python."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def _forget_thread_destructors() -> None:
    """Empties glibc's list of the C++ destructors that run as this thread ends.

    That of TVM's pool waits for workers which a forked child does not have, so the child would hang or abort as it
    exits. Nothing public cancels a destructor. The head of the list is a thread-local word near errno, and is found
    as the only one that changes each time that a harmless destructor is added.
    """
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "gnu_get_libc_version"):
        return
    errno_location, add_destructor = libc["__errno_location"], libc["__cxa_thread_atexit_impl"]
    errno_location.restype = ctypes.c_size_t
    words = (ctypes.c_size_t * 64).from_address(errno_location() // 8 * 8 - 256)
    states = [list(words)]
    for _ in range(3):
        add_destructor(libc.free, None, libc.free)
        states.append(list(words))
    heads = [n for n, values in enumerate(zip(*states, strict=True)) if len(set(values)) == len(states)]
    if len(heads) == 1:
        words[heads[0]] = 0


class _Process:
    """What a forked child must not share with its parent."""

    def __init__(self) -> None:
        self.tracing = threading.RLock()  # For all functions, since Relax has one current builder for all threads.
        self._forker: int | None = None
        os.register_at_fork(after_in_child=self._forked)

    def _forked(self) -> None:
        _forget_thread_destructors()
        self.tracing, self._forker, self._stand_in = threading.RLock(), threading.get_ident(), ThreadPoolExecutor(1)

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Each thread has a pool of TVM's workers. The one that forked has lost its own, and would wait for ever."""
        if self._forker and threading.get_ident() == self._forker:
            return self._stand_in.submit(function, *arguments).result()
        return function(*arguments)


PROCESS = _Process()
