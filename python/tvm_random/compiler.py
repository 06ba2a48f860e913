"""Compiling a module, and calling a traced function on NumPy arrays."""

from __future__ import annotations

import functools
import os
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

import numpy as np
import tvm

from topi_kernels.targets.cpu import full_triple

from .core.op import Graph
from .core.reuse import KeyReuse, KeyReuseWarning
from .hosts import host
from .ops.apply import INTEGER_LISTS, exact_array
from .ops.trees import flatten


class _Process:
    """What a forked child must not share with its parent."""

    def __init__(self) -> None:
        self.tracing = threading.RLock()  # For all functions, since Relax has one current builder for all threads.
        self._forker: int | None = None
        os.register_at_fork(after_in_child=self._forked)

    def _forked(self) -> None:
        self.tracing, self._forker, self._stand_in = threading.RLock(), threading.get_ident(), ThreadPoolExecutor(1)

    def run(self, function: Callable[[], Any]) -> Any:
        """Each thread has a pool of TVM's workers. The one that forked has lost its own, and would wait for ever."""
        return self._stand_in.submit(function).result() if threading.get_ident() == self._forker else function()


_PROCESS = _Process()


def as_target(target: Any) -> Any:
    """None is this CPU. Bare `llvm` would be the oldest of its family, with narrow vectors."""
    if target is None:
        target = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}
    try:
        target = tvm.target.Target(target)
    except (ValueError, RuntimeError) as error:
        reason = str(error).strip().splitlines()[-1]
        example = '{"kind": "cuda", "arch": "sm_90"}'
        raise ValueError(f"target {target!r} is not one that TVM knows ({reason}). Try llvm, or {example}.") from None
    return tvm.target.Target({**target.export(), "mtriple": triple}) if (triple := full_triple(target)) else target


def as_module(op: str, mod: Any) -> Any:
    if isinstance(mod, tvm.IRModule):
        return mod
    if not isinstance(mod, tvm.ir.BaseFunc):
        raise TypeError(f"{op}: mod must be an IRModule or a function of the graph IR, got {type(mod).__name__}.")
    return tvm.IRModule.from_expr(mod.with_attr("global_symbol", "main"))


def check_keys(mod: Any) -> list[KeyReuse]:
    """Each place where a key is consumed a second time, through tuples, lets and calls. Empty if all is well.

    A draw or a split consumes its key. A gradient does not, nor does `fold_in`, whose equal data gives equal keys.
    """
    mod = as_module("check_keys", mod)
    found: dict[Any, KeyReuse] = {}
    for name in sorted(mod.get_global_vars(), key=lambda name: name.name_hint != "main"):
        found = host.trace(mod, name).findings() | found
    return list(found.values())


def compile(mod: Any, target: Any = None, *, database: Any = None) -> Any:
    """What `tvm.compile` or `relay.build` returns, with draws fused into their users. None is this CPU.

    A Relay module with control flow or run-time shapes gives what `relay.vm.compile` returns. Warns of reused keys.
    On Relax, a MetaSchedule `database` comes before the default schedules.
    """
    mod = as_module("compile", mod)
    for reuse in check_keys(mod):
        warnings.warn(str(reuse), KeyReuseWarning, stacklevel=2)
    return host.compile(mod, as_target(target), database)


def jit(fn: Callable[..., Any], target: Any = None) -> Callable[..., Any]:
    """`fn`, from and to NumPy arrays. It is traced and compiled once for each set of shapes and dtypes.

    `fn` takes tensors and returns one, or nested tuples or dicts of them. Threads may share the result.
    """
    target, own = as_target(target), threading.local()

    @functools.cache
    def build(positional: int, signature: tuple[tuple[str, tuple[int, ...], str, bool], ...]) -> tuple[Any, Callable]:
        variables = [host.variable(f"arg{n}", shape, dtype) for n, (_, shape, dtype, _) in enumerate(signature)]
        named = {name: var for (name, *_), var in zip(signature[positional:], variables[positional:], strict=True)}
        rebuilders = []

        def trace() -> list[Graph]:
            leaves: list[Graph] = []
            INTEGER_LISTS.set({var for var, (*_, is_list) in zip(variables, signature, strict=True) if is_list})
            with host.tracing():
                result = fn(*variables[:positional], **named)
            rebuilders.append(flatten(result, leaves, host.fields))
            for leaf in leaves:
                if not host.is_graph(leaf):
                    raise TypeError(
                        f"jit: fn must return tensors of the graph, or tuples or dicts of them, got {leaf!r}."
                    )
            return leaves

        return compile(copy_context().run(host.module, variables, trace), target), rebuilders[0]

    @functools.wraps(fn)
    def run(*args: Any, **kwargs: Any) -> Any:
        given = {**{str(n): x for n, x in enumerate(args)}, **kwargs}
        arrays = {name: _as_array(name, x) for name, x in given.items()}
        signature = tuple(
            (name, x.shape, x.dtype.name, x.dtype == "int64" and isinstance(given[name], (list, tuple)))
            for name, x in arrays.items()
        )
        if signature not in vars(own).setdefault("runners", {}):
            with _PROCESS.tracing:
                compiled, rebuild = build(len(args), signature)
                own.runners[signature] = host.runner(compiled, target), rebuild
        runner, rebuild = own.runners[signature]
        return rebuild(
            iter(_PROCESS.run(lambda: runner({f"arg{n}": array for n, array in enumerate(arrays.values())})))
        )

    return run


def _as_array(name: str, given: Any) -> np.ndarray:
    array = exact_array(host.unwrap(given))
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise TypeError(f"jit: argument {name} must be a number or an array of numbers, got {given!r}.")
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")
