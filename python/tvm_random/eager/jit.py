"""`jit`: a Python function of graph tensors, called on arrays."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm

from ..array import Array, Weak, wrap
from ..compiler import as_target, warn_of_reuse
from ..control import call
from ..control.trees import Rebuild, flatten, tuple_like
from ..core.arrays import NARROW_FLOATS, as_numpy, compact
from ..core.op import TRACING, Graph
from ..hosts import host
from ..ops.apply import INTEGER_LISTS, exact_array
from ..typing import Target
from .cache import cached
from .process import PROCESS
from .snapshot import snapshot


def _as_array(name: str, given: Any) -> np.ndarray:
    array = exact_array(host.unwrap(as_numpy("jit", f"argument {name}", given)))
    if array.dtype.kind not in "biuf" and array.dtype.name not in NARROW_FLOATS:
        raise TypeError(
            f"jit: argument {name} must be a number or an array of numbers, got {given!r}. List it in static."
        )
    return compact(array)


def _is_tree(items: tuple[Any, ...] | list[Any], stack_tuples: bool) -> bool:
    """A sequence of numbers is an array, and so is a list of arrays that are all alike."""
    if hasattr(items, "_fields") or any(
        isinstance(x, dict) or (isinstance(x, (tuple, list)) and _is_tree(x, stack_tuples)) for x in items
    ):
        return True
    if not any(x is None or (hasattr(x, "__dlpack__") and not isinstance(x, np.generic)) for x in items):
        return False
    alike = len({(getattr(x, "shape", ()), getattr(x, "dtype", None)) for x in items}) == 1 and isinstance(
        items[0], np.ndarray
    )
    return not alike or (isinstance(items, tuple) and not stack_tuples)


def _static_key(name: str, value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        raise TypeError(f"jit: static argument {name} must be hashable, got an array. Pass it as a tensor.")
    try:
        return snapshot(value)
    except TypeError as error:
        raise TypeError(
            f"jit: static argument {name} cannot be compared between calls. Pass the plain values in it. {error}"
        ) from None


class _Arguments:
    """Those of one call, as arrays and a signature."""

    def __init__(self, given: dict[Any, Any], static: Collection[Any], stack_tuples: bool = False) -> None:
        self.arrays: list[np.ndarray] = []
        self.kinds: list[type | None] = []  # `list` for a list of ints, and `Weak` for a Python number.
        self.signature: list[Hashable] = []
        self._stack_tuples, self._parts = stack_tuples, dict[Any, Rebuild]()
        for name, value in given.items():
            self.signature.append(name)
            self._parts[name] = self._fixed(name, value) if name in static else self._walk(name, value)

    def _fixed(self, name: str, value: Any) -> Rebuild:
        self.signature.append(_static_key(name, value))
        return lambda _: value

    def _walk(self, name: str, value: Any) -> Rebuild:
        if value is None:
            return self._fixed(name, value)
        if isinstance(value, dict):
            self.signature.append((dict, snapshot(tuple(value))))
            parts = {label: self._walk(f"{name}[{label!r}]", x) for label, x in value.items()}
            return lambda variables: {label: part(variables) for label, part in parts.items()}
        if isinstance(value, (tuple, list)) and _is_tree(value, self._stack_tuples):
            self.signature.append((type(value), len(value)))
            items, make = [self._walk(f"{name}[{n}]", x) for n, x in enumerate(value)], tuple_like(value)
            return lambda variables: make([item(variables) for item in items])
        self.arrays.append(array := _as_array(name, value))
        is_list = isinstance(value, (tuple, list)) and array.dtype == "int64"
        self.kinds.append(list if is_list else Weak if type(value) in (int, float) else None)
        self.signature.append((array.shape, array.dtype, self.kinds[-1]))
        return next

    def call(self, fn: Callable[..., Any], variables: Iterator[Graph]) -> Any:
        given = {name: part(variables) for name, part in self._parts.items()}
        positional = [given.pop(name) for name in list(given) if isinstance(name, int)]
        return fn(*positional, **given)


@dataclass(frozen=True)
class _Compiled:
    library: Any
    rebuild: Rebuild
    limits: list[tuple[int, np.dtype]]  # The Python ints among the arguments that must fit a dtype, by their place.

    def check(self, arrays: list[np.ndarray]) -> None:
        for place, dtype in self.limits:
            if not np.iinfo(dtype).min <= int(arrays[place]) <= np.iinfo(dtype).max:
                raise OverflowError(
                    f"jit: the argument {arrays[place]} does not fit the {dtype} that it is used with. Pass np.int64."
                )


def _compiled(fn: Callable[..., Any], arguments: _Arguments, target: Any) -> _Compiled:
    variables = [host.variable(f"arg{n}", x.shape, x.dtype.name) for n, x in enumerate(arguments.arrays)]
    kinds = list(zip(variables, arguments.kinds, strict=True))
    given, rebuilders = [wrap(variable, Weak if kind is Weak else Array) for variable, kind in kinds], []

    def trace() -> list[Graph]:
        leaves: list[Graph] = []
        TRACING.set(True)
        INTEGER_LISTS.set({variable for variable, kind in kinds if kind is list})
        rebuilders.append(flatten(arguments.call(fn, iter(given)), leaves, host.fields))
        for leaf in leaves:
            if not host.is_graph(leaf):
                raise TypeError(f"jit: fn must return tensors of the graph, or tuples or dicts of them, got {leaf!r}.")
        return list(map(host.unwrap, leaves))

    mod = copy_context().run(host.module, variables, trace)
    warn_of_reuse(mod)
    compile = functools.partial(host.compile, mod, target, for_arrays=True)
    # A library contains its module's constants, and those must not reach the disk.
    library = compile() if host.holds_data(mod) else cached(lambda: tvm.ir.save_json(mod), target, compile)
    numbers = [(n, x) for n, x in enumerate(given) if isinstance(x, Weak) and x.dtype.kind in "iu"]
    return _Compiled(library, rebuilders[0], [(n, dtype) for n, x in numbers for dtype in x.narrowed_to])


def _static_places(fn: Callable[..., Any], static: str | Collection[str]) -> set[Any]:
    """The names, and the positions that they have."""
    if not (names := {static} if isinstance(static, str) else set(static)):
        return set()
    parameters = inspect.signature(fn).parameters.values()
    if (unknown := names - {p.name for p in parameters}) and all(p.kind is not p.VAR_KEYWORD for p in parameters):
        raise ValueError(f"jit: static names {unknown.pop()!r}, but fn takes {', '.join(p.name for p in parameters)}.")
    return {*names, *(n for n, p in enumerate(parameters) if p.name in names and p.kind <= p.POSITIONAL_OR_KEYWORD)}


def jit(fn: Any, target: Target = None, static: str | Collection[str] = ()) -> Callable[..., Any]:
    """Compiles a function of graph tensors, to call on arrays.

    It is compiled once for each set of shapes, dtypes and static arguments, and kept in a cache on disk unless it
    holds constant arrays. It never writes to its inputs, and its results stay valid. Threads and forked children may
    share it.

    Parameters
    ----------
    fn
        It returns tensors, or tuples or dicts of them. Its arguments are `Array`s. An IRModule stands for its `main`.
    target
        A TVM target, or its name or dict. None is this CPU.
    static
        The names of arguments that stay Python values. They are compared by type and contents, at any depth.

    Returns
    -------
    compiled : callable
        It takes NumPy arrays, DLPack tensors and numbers, in any nest of tuples and dicts, and returns NumPy arrays.

    Examples
    --------
    >>> noise = tr.jit(lambda key, shape: tr.normal(key, shape), static="shape")
    >>> key, x = noise(tr.key_data(0), (2, 3))
    >>> x.shape
    (2, 3)
    """
    fn = functools.partial(call, fn) if isinstance(fn, (tvm.IRModule, tvm.ir.BaseFunc)) else fn
    target, places, own = as_target(target), _static_places(fn, static), threading.local()
    programs: dict[Hashable, _Compiled] = {}
    need_stacking: set[Hashable] = set()  # Signatures whose tuples `fn` takes only as arrays.

    def runner(arguments: _Arguments) -> tuple[Callable[..., list[np.ndarray]], Rebuild]:
        runners, signature = vars(own).setdefault("runners", {}), tuple(arguments.signature)
        if signature not in runners:
            with PROCESS.tracing:
                if signature not in programs:
                    programs[signature] = _compiled(fn, arguments, target)
                runners[signature] = host.runner(programs[signature].library, target), programs[signature].rebuild
        programs[signature].check(arguments.arrays)
        return runners[signature]

    def in_general(given: dict[Any, Any]) -> tuple[Any, list[np.ndarray]]:
        arguments = _Arguments(given, places)
        if need_stacking and tuple(arguments.signature) in need_stacking:
            arguments = _Arguments(given, places, stack_tuples=True)
        try:
            return runner(arguments), arguments.arrays
        except TypeError:  # A tuple of arrays that are all alike may also stand for one array.
            if (stacked := _Arguments(given, places, stack_tuples=True)).signature != arguments.signature:
                with suppress(TypeError, ValueError):
                    found = runner(stacked)
                    need_stacking.add(tuple(arguments.signature))
                    return found, stacked.arrays
            raise

    @functools.wraps(fn)
    def run(*args: Any, **kwargs: Any) -> Any:
        # Fast path: positional arrays with the shapes, layouts and dtypes of an earlier call that converted none.
        looks = None if kwargs else tuple([type(x) is np.ndarray and (x.shape, x.flags.num, x.dtype) for x in args])
        known: dict[Any, Any] = vars(own)  # This thread's.
        if found := known.get(looks):
            return found[1](iter(PROCESS.run(found[0], *args)))
        found, arrays = in_general({**dict(enumerate(args)), **kwargs})
        if looks is not None and [*map(id, arrays)] == [*map(id, args)]:
            known[looks] = found
        return found[1](iter(PROCESS.run(found[0], *arrays)))

    return run
