"""A loop that carries a key and a state."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from topi_kernels import extents
from topi_kernels.streams import keys

from ..array import like
from ..core import roles
from ..core.kinds import KeyOp
from ..core.op import Graph, Type
from ..hosts import host
from ..typing import Key, Size, Tensor
from .apply import DRAWN_IN_BODY, apply, dimensions
from .keys import next_key
from .trees import flatten

# The first consumes the loop's key, and checks its count. The second is a row of split_many, and new in each step.
_LOOP = KeyOp("loop", (roles.KEY, roles.SHAPE), function=keys.unchanged)
_STEP_KEY = KeyOp("step_key", (roles.KEY, "number"), function=keys.sibling_at, consumes_key=False, never_repeats=True)


def _tensor(leaf: Any) -> Graph:
    leaf = host.unwrap(leaf)
    if host.is_graph(leaf):
        return leaf
    if not isinstance(leaf, (bool, int, float, np.ndarray, np.generic)):
        raise TypeError(f"loop: state must be a tensor, or a tuple of them, got {leaf!r}.")
    return host.constant(np.asarray(leaf, {float: "float32", int: "int32"}.get(type(leaf))))


def _leaves_like(state: Any, result: Any) -> list[Graph]:
    """The tensors of what the body returned, in the order of those of the state."""
    if isinstance(state, dict) and isinstance(result, dict) and state.keys() == result.keys():
        return [leaf for name in state for leaf in _leaves_like(state[name], result[name])]
    parts = result if isinstance(result, (tuple, list)) else host.fields(host.unwrap(result))
    if isinstance(state, tuple) and parts is not None and len(parts) == len(state):
        return [leaf for pair in zip(state, parts, strict=True) for leaf in _leaves_like(*pair)]
    if isinstance(state, (tuple, dict)) or isinstance(result, dict) or parts is not None or result is None:
        raise TypeError(
            "loop: body must return the next state, nested as the first one is, and no key. "
            "A draw returns (next_key, values): take the values."
        )
    return [_tensor(result)]


def _check_type(number: int, before: Type | None, after: Type | None) -> None:
    if before is None or after is None:
        return
    sizes = zip(before.shape, after.shape, strict=False)
    fits = len(before.shape) == len(after.shape) and all(a == b for a, b in sizes if extents.known(a, b))
    if not fits or before.dtype != after.dtype:
        raise TypeError(
            f"loop: body turns tensor {number} of the state from {before} into {after}. "
            "Start from a state of the shape and dtype that it returns."
        )


def loop(key: Key, n: Size, body: Callable[[Tensor, Tensor, Any], Any], state: Any) -> tuple[Tensor, Any]:
    """Runs `state = body(step_key, i, state)` for i from 0 to n - 1, as a loop in the graph.

    Parameters
    ----------
    key
        A uint64[10] key, or a batch of them. Use it only once.
    n
        The number of steps: an int, or an integer scalar tensor.
    body
        It is traced once, and may use tensors from outside. `step_key` is row i of `split_many(key, n)`, and `i` is an
        int64 scalar.
    state
        A tensor, or tuples or dicts of them. Each keeps its shape and dtype.

    Returns
    -------
    next_key : Tensor
        The key to go on from.
    state : Tensor, tuple or dict
        The state after the last step.

    Examples
    --------
    >>> def walk(key, start):
    ...     return tr.loop(key, 100, lambda key, i, x: x + tr.normal_like(key, x)[1], start)
    >>> key, ends = tr.jit(walk)(tr.key_data(0), np.zeros(10_000, "float32"))
    >>> round(float(ends.std()))
    10
    """
    if not callable(body):
        raise TypeError(f"loop: body must be a function of (step_key, i, state), got {body!r}.")
    leaves: list[Any] = []
    rebuild = flatten(state, leaves, host.fields)
    [count] = dimensions("loop", [host.as_size("loop", "n", host.unwrap(n))])
    used = host.unwrap(apply(_LOOP, [count], key=key))

    def wrapped(tensors: list[Graph]) -> Any:
        return rebuild(iter(like(tensor, [key, *leaves]) for tensor in tensors))

    def step(i: Graph, tensors: list[Graph]) -> tuple[list[Graph], list[Graph]]:
        step_key, i = (like(x, [key, *leaves]) for x in (host.unwrap(apply(_STEP_KEY, key=used, number=i)), i))
        token = DRAWN_IN_BODY.set(drawn := list[Graph]())
        try:
            return _leaves_like(wrapped(tensors), body(step_key, i, wrapped(tensors))), drawn
        finally:
            DRAWN_IN_BODY.reset(token)

    checks = [] if extents.known(count) else [host.unwrap(apply(_LOOP, [count], key=key, replay=True))]
    return next_key(key, "loop"), wrapped(host.loop(count, step, list(map(_tensor, leaves)), _check_type, checks))
