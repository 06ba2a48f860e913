"""Collects the statements of one kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, cast

from .. import _tvm
from .._tvm import Buffer, Stmt

_SLOTS = 128

Function = TypeVar("Function", bound=Callable[..., Any])


class Backend(Protocol):
    """What the language asks of a target."""

    gpu: bool
    intrinsics: Mapping[Callable[..., Any], Callable[..., Any]]  # Its own versions of `replaceable` functions.

    def hash_lanes(self, bits: int) -> int: ...

    def require(self, dtype: str) -> None: ...


@dataclass
class Scope:
    """A run of statements. `frame` is the scope that allocates its variables: a thread's or a task's outermost."""

    frame: Scope | None
    statements: list[Stmt] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)
    slots: dict[str, list[tuple[Buffer, int]]] = field(default_factory=dict)  # Unused places for scalars, by dtype.

    def finish(self) -> Stmt:
        return _tvm.allocate(self.buffers, _tvm.sequence(self.statements), on_stack=not current().backend.gpu)


class Builder:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.top = self.scope = Scope(None)
        self._names = 0

    def emit(self, statement: Stmt) -> None:
        self.scope.statements.append(statement)

    def allocate(self, size: Any, dtype: str, storage: str = "local") -> Buffer:
        self.backend.require(dtype)
        self._names += 1
        buffer = _tvm.new_buffer((size,), dtype, f"v{self._names}", storage)
        (self.scope.frame or self.scope).buffers.append(buffer)
        return buffer

    def slot(self, dtype: str) -> tuple[Buffer, int]:
        """A place for one scalar. They share arrays, since TVM 0.19's passes are quadratic in the number of those."""
        free = (self.scope.frame or self.scope).slots.setdefault(dtype, [])
        if not free:
            buffer = self.allocate(_SLOTS, dtype)
            free += [(buffer, n) for n in reversed(range(_SLOTS))]
        return free.pop()

    @contextmanager
    def at(self, scope: Scope) -> Iterator[Scope]:
        """Emit into `scope`. If it encloses the present one, that puts statements before the loops still open."""
        outer, self.scope = self.scope, scope
        try:
            yield scope
        finally:
            self.scope = outer

    def nested(self, *, frame: bool = False) -> Any:
        return self.at(Scope(None if frame else self.scope.frame or self.scope))


_CURRENT: ContextVar[Builder] = ContextVar("builder")


def current() -> Builder:
    try:
        return _CURRENT.get()
    except LookupError:
        raise RuntimeError(
            "Values exist only while a kernel is built: call this from the function of a Kernel."
        ) from None


@contextmanager
def building(backend: Backend) -> Iterator[Builder]:
    token = _CURRENT.set(Builder(backend))
    try:
        yield current()
    finally:
        _CURRENT.reset(token)


def replaceable(portable: Function) -> Function:
    """A function for which a target may have better instructions. Its version may return None, to decline."""

    @functools.wraps(portable)
    def call(*arguments: Any) -> Any:
        own = current().backend.intrinsics.get(call)
        result = own(*arguments) if own else None
        return portable(*arguments) if result is None else result

    return cast(Function, call)
