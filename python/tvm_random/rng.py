"""Draws without key plumbing."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from . import distributions, draws, orders, sampling
from .hosts import host
from .keys import fold_in, next_key
from .ops.base import Graph

P = ParamSpec("P")


def name_number(op: str, name: str) -> int:
    """The first eight bytes of the name's SHA-256, little-endian: the same in every process, unlike `hash`."""
    if not isinstance(name, str):
        raise TypeError(f"{op}: name must be a string, got {name!r}. For a number, use fold_in.")
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little")


def _method(draw: Callable[Concatenate[Graph, P], Graph]) -> Callable[Concatenate[Rng, P], Graph]:
    def method(self: Rng, /, *args: P.args, **kwargs: P.kwargs) -> Graph:
        self._key, values = draw(self._key, *args, **kwargs)
        return values

    method.__name__, method.__doc__ = draw.__name__, f"The values of `tvm_random.{draw.__name__}`, from `self.key`."
    return method


class Rng:
    """Holds a key while a graph is built. Each draw is a method that returns only the values, and moves `key` on.

    >>> def layer(key, x):
    ...     rng = tr.Rng(key)
    ...     y = rng.dropout(x + rng.normal_like(x), 0.1)
    ...     return rng.key, y
    >>> key, y = tr.jit(layer)(tr.key_data(0), np.zeros(4, "float32"))
    """

    def __init__(self, key: Any) -> None:
        if not host.is_graph(host.unwrap(key)):
            raise TypeError(f"Rng: key must be a tensor, got {key!r}. Make one with threefry_key(seed) or key_input().")
        self._root = self._key = key
        self._children: dict[str, Rng] = {}

    @property
    def key(self) -> Graph:
        """The key to go on from. It has moved on even if only children have drawn, so that they too get new values."""
        return next_key(self._key) if self._children and self._key is self._root else self._key

    def child(self, name: str) -> Rng:
        """The stream of this name, which no draw elsewhere affects. Asking again gives it where it left off."""
        number = name_number("Rng.child", name)
        if name not in self._children:
            self._children[name] = Rng(fold_in(self._root, number))
        return self._children[name]

    threefry_generate = _method(draws.threefry_generate)
    bits = _method(draws.bits)
    uniform = _method(draws.uniform)
    uniform_like = _method(draws.uniform_like)
    normal = _method(draws.normal)
    normal_like = _method(draws.normal_like)
    bernoulli = _method(draws.bernoulli)
    dropout = _method(draws.dropout)
    randint = _method(draws.randint)
    truncated_normal = _method(distributions.truncated_normal)
    exponential = _method(distributions.exponential)
    gumbel = _method(distributions.gumbel)
    laplace = _method(distributions.laplace)
    lognormal = _method(distributions.lognormal)
    gamma = _method(distributions.gamma)
    beta = _method(distributions.beta)
    poisson = _method(distributions.poisson)
    binomial = _method(distributions.binomial)
    dirichlet = _method(sampling.dirichlet)
    categorical = _method(sampling.categorical)
    multinomial = _method(sampling.multinomial)
    sample_tokens = _method(sampling.sample_tokens)
    permutation = _method(orders.permutation)
    shuffle = _method(orders.shuffle)
    choice = _method(orders.choice)
