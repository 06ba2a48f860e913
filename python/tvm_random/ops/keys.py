"""Making and splitting keys."""

from __future__ import annotations

from typing import Any

import numpy as np

from topi_kernels.streams import keys

from ..core import roles
from ..core.kinds import KeyOp
from ..core.op import NATIVE, Graph
from ..hosts import host
from .apply import apply, exact_array, integers, known_or_none, parameter

_KEY = KeyOp("threefry_key", ("seed",), key=None, function=keys.seeded)
_NEXT = KeyOp("next_key", (roles.KEY,), function=keys.advanced, consumes_key=False)
_SPLIT = KeyOp("threefry_split", (roles.KEY,), function=keys.child, extras=("side",), selects="side")
SPLIT_MANY = KeyOp("split_many", (roles.KEY, roles.SHAPE), function=keys.sibling, fans_out=True)
_FOLD_IN = KeyOp("fold_in", (roles.KEY, "data"), function=keys.folded, consumes_key=False)


def _key_data(op: str, seed: Any) -> np.ndarray:
    seeds = integers(op, "seed", seed, -(2**255), 2**256, "[-2**255, 2**256)")
    words = [seeds >> 64 * word & 2**64 - 1 for word in range(4)]
    return np.stack(np.broadcast_arrays(*(np.array(word, "uint64") for word in (*words, *keys.FRESH))), -1)


def key_data(seed: Any) -> np.ndarray:
    """The key of `seed` as the uint64[10] array to feed a compiled graph. An array of seeds gives a batch.

    >>> tr.key_data([7, 8]).shape
    (2, 10)
    """
    return _key_data("key_data", seed)


def threefry_key(seed: Any) -> Graph:
    """The key of `seed`: a constant for an integer, an operator for an integer tensor. One number has one key."""
    if (known := known_or_none(seed)) is None:
        return apply(_KEY, seed=seed)
    return host.like(host.constant(_key_data("threefry_key", known)), [seed])


def key_input(name: str = "rng", batch: Any = ()) -> Graph:
    """A function parameter for a key, or for a batch of keys of the shape `batch`. Feed it from `key_data`."""
    return parameter("key_input", name, batch, NATIVE)


def next_key(key: Graph, after: str | None = None) -> Graph:
    """The key that any draw from `key` returns. `after` is the draw to name in an error."""
    return apply(_NEXT, optional=["after"], key=key, after=after)


def threefry_split(key: Graph) -> Graph:
    """(left, right): two independent keys, to use in place of `key`."""
    return host.pair(*(apply(_SPLIT, key=key, side=side) for side in (0, 1)))


def split_many(key: Graph, n: Any) -> Graph:
    """A batch of `n` independent keys, to use in place of `key`."""
    return apply(SPLIT_MANY, [n], key=key)


def fold_in(key: Graph, data: Any) -> Graph:
    """An independent key for each integer `data`, taken mod 2**64. A tensor gives a batch, and broadcasts with one."""
    if isinstance(data, (list, tuple)) and (exact := exact_array(data)).dtype == object:
        data = (integers("fold_in", "data", exact, -(2**255), 2**256, "[-2**255, 2**256)") % 2**64).astype("uint64")
    return apply(_FOLD_IN, key=key, data=data)
