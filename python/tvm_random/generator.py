"""Every draw, straight to NumPy arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .core.arrays import as_numpy
from .core.op import Call, Op
from .eager.launch import Launch, prepare
from .eager.stateful import Stateful
from .methods import GeneratorMethods
from .ops.keys import SPLIT_MANY, key_data
from .ops.native import Eager
from .ops.native import engine as check_engine
from .typing import Engine, Seed

_DRAWS_SO_FAR = 7  # The word of a key that counts them.
_PLAIN = (int, str, bool, type, type(None))


class _Preparer(Eager):
    def __init__(self, batch: tuple[int, ...]) -> None:
        self._key = np.zeros((*batch, 10), "uint64")

    def draw(self, op: Op, *shape: Any, **arguments: Any) -> Launch:
        return prepare(op, self._key, *shape, **arguments)


def _prepared(function: Callable[..., Any], batch: tuple[int, ...], /, *args: Any, **kwargs: Any) -> Launch:
    return function(_Preparer(batch), *args, **kwargs)


_remembered = functools.lru_cache(256, typed=True)(_prepared)  # Checking a call takes longer than a small draw.


def _is_plain(x: Any) -> bool:
    """Whether this is a safe key for `_remembered`, to which -0.0 would be the same as 0.0."""
    if type(x) is float:
        return x != 0 or str(x) == "0.0"
    return type(x) in _PLAIN or (type(x) is tuple and all(type(size) is int for size in x))


def _count_a_draw(key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The next key, and this one."""
    after = key.copy()
    after[..., _DRAWS_SO_FAR] += 1
    return after, key


class Generator(Stateful, GeneratorMethods):
    """Draws straight to NumPy arrays, with the values that the graph gives for the same key.

    Each draw is a method. It compiles once for each dtype, and a new size or parameter value compiles nothing. A
    generator can be pickled, copied, and shared by threads.

    Parameters
    ----------
    seed
        An integer. An array of them gives a batch of streams, and so leading axes on every draw.
    engine
        The hash that makes the bits. "philox" is the fastest on a GPU, and "ars5" on a CPU with AES instructions.

    Examples
    --------
    >>> generator = tr.Generator(0)
    >>> generator.normal((3, 4)).shape
    (3, 4)
    """

    _STATE_NAME = "key"

    def __init__(self, seed: Seed, engine: Engine = "threefry") -> None:
        check_engine(Call(SPLIT_MANY, {"after": "Generator", "engine": engine}))
        super().__init__(key_data(seed))
        self.engine = engine

    @property
    def key(self) -> np.ndarray:
        """A copy of the key of the next draw. Assign one to go on from there."""
        return self._state.copy()

    @key.setter
    def key(self, key: Any) -> None:
        if not isinstance(key, np.ndarray) or key.dtype != "uint64" or key.shape[-1:] != (10,):
            raise TypeError(f"Generator: key must be a uint64[..., 10] array, got {key!r}. Make one with key_data.")
        self._state = np.array(key, order="C")

    def _draw(
        self, function: Callable[..., Any], /, *args: Any, out: np.ndarray | None = None, **kwargs: Any
    ) -> np.ndarray:
        kwargs["engine"] = kwargs.get("engine") or self.engine
        if all(map(_is_plain, (*args, *kwargs.values()))):
            launch = _remembered(function, self._state.shape[:-1], *args, **kwargs)
        else:
            op = function.__name__
            args = tuple(as_numpy(op, f"argument {n}", x) for n, x in enumerate(args))
            kwargs = {name: as_numpy(op, name, x) for name, x in kwargs.items()}
            launch = _prepared(function, self._state.shape[:-1], *args, **kwargs)
        if out is not None:
            launch.fits(out)
        return launch.run(self._advance(_count_a_draw), out)

    def spawn(self, n: int) -> list[Generator]:
        """Makes generators for workers. They are independent of this one, of each other and of later ones.

        Parameters
        ----------
        n
            How many to make.

        Returns
        -------
        children : list of Generator
            With this one's engine.

        Examples
        --------
        >>> first, second = tr.Generator(0).spawn(2)
        >>> np.array_equal(first.bits(4), second.bits(4))
        False
        """
        keys, children = prepare(SPLIT_MANY, self._state, [n]).run(self._advance(_count_a_draw), None), []
        for key in np.moveaxis(keys, -2, 0):
            children.append(child := Generator(0, self.engine))
            child.key = key
        return children
