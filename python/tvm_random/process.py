"""Threads and forks, for the code that is called from Python."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


class _Process:
    """What a forked child must not share with its parent."""

    def __init__(self) -> None:
        self.tracing = threading.RLock()  # For all functions, since Relax has one current builder for all threads.
        self._forker: int | None = None
        os.register_at_fork(after_in_child=self._forked)

    def _forked(self) -> None:
        self.tracing, self._forker, self._stand_in = threading.RLock(), threading.get_ident(), ThreadPoolExecutor(1)

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Each thread has a pool of TVM's workers. The one that forked has lost its own, and would wait for ever."""
        if self._forker and threading.get_ident() == self._forker:
            return self._stand_in.submit(function, *arguments).result()
        return function(*arguments)


PROCESS = _Process()
