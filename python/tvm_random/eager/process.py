"""The threads that run long calls from Python.

TVM keeps a pool of workers for each thread that starts a parallel kernel. That pool takes half of the CPUs, may pin its
owner to one, and hangs a forked child. So no user's thread starts one: a short call is compiled without parallel loops,
and a long one is handed to a thread of ours. The user's thread waits, and so can take Ctrl-C.
"""

from __future__ import annotations

import functools
import os
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

import tvm

from topi_kernels import _tvm, interrupts

# The most elements that a call may compute on its user's thread.
_MOST_INLINE = 1 << 18  # With fewer, sharing the work saves little more than handing it over costs.
_MOST_INLINE_ON_ONE_CPU = 1 << 24  # There, the only gain is that Ctrl-C works.
_SECONDS_TO_STOP = 0.5
_SHARE_THESE_CPUS = -3  # A mode of TVM's pool, in which each thread may run on any of the listed CPUs.
_OWN = threading.local()  # On a helper's thread, `helper` is that helper.


def _allowed_cpus() -> list[int]:
    """Only Linux has the means to restrict them."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def _thread_count(cpus: list[int]) -> int:
    """As TVM does, it reads OpenMP's variable if its own is not set."""
    text = os.environ.get("TVM_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return int(text) if text.strip().isdecimal() and int(text) else len(cpus)


def running_for(work: float) -> interrupts.Running:
    """How a CPU runs a call that computes this many elements."""
    if work <= _MOST_INLINE or (work <= _MOST_INLINE_ON_ONE_CPU and _thread_count(_allowed_cpus()) == 1):
        return "inline"
    return "parallel"


class _Helper(threading.Thread):
    """Runs one call at a time, with a pool of TVM's workers on these CPUs."""

    def __init__(self, cpus: list[int], count: int) -> None:
        super().__init__(name="tvm_random", daemon=True)
        self.settings, self.is_dismissed = (cpus, count), False
        self.calls: queue.SimpleQueue[Callable[[], Any] | None] = queue.SimpleQueue()
        self.outcomes: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        self.start()

    def run(self) -> None:
        _OWN.helper = self
        cpus, count = self.settings
        # The pool has a thread for each entry. If it had only one, TVM would drop the error of an interrupted task.
        listed = [cpus[n % len(cpus)] for n in range(max(count, len(cpus), 2))]
        tvm.get_global_func("runtime.config_threadpool")(_SHARE_THESE_CPUS, count, list(map(str, listed)))
        while call := self.calls.get():
            try:
                self.outcomes.put((call(), None))
            except BaseException as error:  # The waiting thread raises it.
                self.outcomes.put((None, error))
            del call  # It holds the user's arrays.

    def outcome(self) -> tuple[Any, BaseException | None]:
        while True:
            try:
                return self.outcomes.get(timeout=0.1)  # On Windows, Ctrl-C does not end a wait.
            except queue.Empty:
                continue

    def dismiss(self) -> None:
        self.is_dismissed = True
        self.calls.put(None)


class _Process:
    """What a forked child must not share with its parent."""

    def __init__(self) -> None:
        self.tracing = threading.RLock()  # For all functions, since Relax has one current builder for all threads.
        self.idle_helpers: queue.SimpleQueue[_Helper] = queue.SimpleQueue()
        # TVM's workers cannot tell whose call they run, so an interrupt stops every call until this time.
        self.stop_until = 0.0

    def helper(self) -> _Helper:
        cpus = _allowed_cpus()
        settings = cpus, _thread_count(cpus)
        while True:
            try:
                helper = self.idle_helpers.get_nowait()
            except queue.Empty:
                return _Helper(*settings)
            if helper.settings == settings:
                return helper
            helper.dismiss()

    def stop(self, helper: _Helper) -> None:
        """A kernel of TVM's own cannot be stopped. It ends in the background, and its result is dropped."""
        helper.dismiss()
        self.stop_until = time.monotonic() + _SECONDS_TO_STOP
        helper.join(_SECONDS_TO_STOP)
        self.stop_until = time.monotonic()


_process_of = functools.cache(lambda process_id: _Process())


def tracing_lock() -> threading.RLock:
    return _process_of(os.getpid()).tracing


def run_on_a_helper(function: Callable[..., Any], *arguments: Any) -> Any:
    process = _process_of(os.getpid())
    while True:
        helper, started = process.helper(), time.monotonic()
        try:
            helper.calls.put(functools.partial(function, *arguments))
            result, error = helper.outcome()
        except BaseException:  # From the handler of a signal.
            process.stop(helper)
            raise
        process.idle_helpers.put(helper)
        if error is None:
            return result
        if process.stop_until < started:
            raise error
        time.sleep(0.01)  # Another thread's interrupt may have stopped this call, which starts again.


def _check_for_interrupt() -> int:
    """It must not raise: TVM 0.19 crashes on a Python error in a parallel task."""
    is_stopping = time.monotonic() < _process_of(os.getpid()).stop_until
    return int(is_stopping or (hasattr(_OWN, "helper") and _OWN.helper.is_dismissed))


_tvm.register_function(interrupts.CHECK, _check_for_interrupt)
