"""Making and splitting keys."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from topi_kernels import keys

from .hosts import host
from .ops.apply import apply, dimensions
from .ops.base import Graph
from .ops.kinds import KeyOp

_KEY = KeyOp("threefry_key", ("seed",), key=None, function=keys.seeded)
_NEXT = KeyOp("next_key", ("key",), function=keys.advanced)
_SPLIT = KeyOp("threefry_split", ("key",), function=keys.child, extras=("side",))
_SPLIT_MANY = KeyOp("split_many", ("key", "shape"), function=keys.sibling, fans_out=True)
_FOLD_IN = KeyOp("fold_in", ("key", "data"), function=keys.folded)


def _key_data(op: str, seed: Any) -> np.ndarray:
    seeds = np.asarray(seed, dtype=object)
    data = np.empty((*seeds.shape, keys.WORDS), "uint64")
    data[..., 4:] = keys.FRESH
    for at, number in np.ndenumerate(seeds):
        if not isinstance(number, numbers.Integral):
            raise TypeError(
                f"{op}: seed must be an integer, got {number!r}. Pass an int, or an array or tensor of them."
            )
        if not -(2**255) <= int(number) < 2**256:
            raise ValueError(f"{op}: seed must lie in [-2**255, 2**256), got {number}. Hash it down to 256 bits.")
        data[at][:4] = [int(number) >> 64 * word & 2**64 - 1 for word in range(4)]
    return data


def key_data(seed: Any) -> np.ndarray:
    """The key of `seed` as the uint64[10] array to feed a compiled graph. An array of seeds gives a batch.

    >>> tr.key_data([7, 8]).shape
    (2, 10)
    """
    return _key_data("key_data", seed)


def threefry_key(seed: Any) -> Graph:
    """The key of `seed`: a constant for an integer, an operator for an integer tensor. One number has one key."""
    given = host.unwrap(seed)
    known = host.constant_value(given) if host.is_graph(given) else given
    if known is None and given is not None:
        return apply(_KEY, seed=seed)
    return host.like(host.constant(_key_data("threefry_key", known)), [seed])


def key_input(name: str = "rng", batch: Any = ()) -> Graph:
    """A function parameter for a key, or for a batch of keys of the shape `batch`. Feed it from `key_data`."""
    return host.variable(name, (*dimensions("key_input", batch, declaring=True), keys.WORDS), "uint64")


def next_key(key: Graph) -> Graph:
    """The key that any draw from `key` returns."""
    return apply(_NEXT, key=key)


def threefry_split(key: Graph) -> Graph:
    """(left, right): two independent keys, to use in place of `key`."""
    return host.pair(*(apply(_SPLIT, key=key, side=side) for side in (0, 1)))


def split_many(key: Graph, n: Any) -> Graph:
    """A batch of `n` independent keys, to use in place of `key`."""
    return apply(_SPLIT_MANY, [n], key=key)


def fold_in(key: Graph, data: Any) -> Graph:
    """An independent key for each integer `data`, taken mod 2**64. A tensor gives a batch, and broadcasts with one."""
    return apply(_FOLD_IN, key=key, data=data)
