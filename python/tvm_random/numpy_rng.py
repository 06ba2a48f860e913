"""What a `numpy.random.Generator` is inside `jit`."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from .array import Array, Weak, arrays_in, asarray
from .core.op import Graph
from .numpy_laws import LAWS, dtype_of
from .ops.keys import split_many
from .rng import Rng

# `default_rng` leaves these to NumPy, since the values that its seeds give are frozen.
_ONLY_INSIDE = "negative_binomial noncentral_chisquare noncentral_f hypergeometric zipf logseries power"
_LAWS = LAWS | {name: lambda name=name, **given: (name, given) for name in _ONLY_INSIDE.split()}
_NOT_ARRAYS = ("dtype", "method", "endpoint")


def _parameter(x: Any) -> Any:
    """An Array if it has no value yet, and otherwise a number or a NumPy array."""
    if isinstance(x, (Array, numbers.Real)):
        return x
    return asarray(x) if arrays_in(x) else np.asarray(x)


def _shape(size: Any, *shapes: tuple[int, ...]) -> Any:
    if size is None:
        return np.broadcast_shapes(*shapes)
    return tuple(size) if isinstance(size, (tuple, list, np.ndarray)) else (size,)


class NumPyRng:
    """Has NumPy's methods, signatures and dtypes. Each call is one draw of the `Rng` that it holds."""

    def __init__(self, rng: Rng) -> None:
        self._rng = rng

    def _for_a_loop(self) -> tuple[Graph, Callable[[Graph], NumPyRng]]:
        key, beside = self._rng._for_a_loop()
        return key, lambda step_key: NumPyRng(beside(step_key))

    def _elementwise(self, method: str, given: dict[str, Any]) -> Array:
        size = given.pop("size")
        if given.pop("out", None) is not None:
            raise TypeError(f"{method}: out cannot be used inside jit. Assign the result to a name.")
        if given.pop("method", None):  # Both of NumPy's methods give the same law.
            given["method"] = "zig"
        if method == "integers" and given["high"] is None:
            given |= {"low": 0, "high": given["low"]}
        parameters = {name: _parameter(x) for name, x in given.items() if name not in _NOT_ARRAYS}
        draw, arguments = _LAWS[method](**given | parameters)
        shape = _shape(size, *map(np.shape, parameters.values()))
        return getattr(self._rng, draw)(shape, **{**arguments, "dtype": dtype_of(draw, arguments).name})

    def choice(
        self, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0, shuffle: bool = True
    ) -> Array:
        a, shape = _parameter(a), _shape(size)
        if isinstance(a, Weak):
            raise TypeError("choice: the size of the population must be fixed. List it in static, or use integers.")
        population = np.shape(a)[axis] if np.ndim(a) else int(a)
        places = asarray(self._rng.choice(population, shape, replace, p), "int64")
        if not np.ndim(a):
            return places
        return np.take(asarray(a), np.where(places < 0, population, places), axis)  # Bad run-time weights give -1.

    def permutation(self, x: Any, axis: int = 0) -> Array:
        x = _parameter(x)
        if np.ndim(x):
            return self._rng.shuffle(asarray(x), axis)
        return asarray(self._rng.permutation(x), "int64")

    def permuted(self, x: Any, *, axis: int | None = None) -> Array:
        x = asarray(x)
        if axis is None:
            return self.permutation(x.ravel()).reshape(x.shape)
        rows = np.moveaxis(x, axis, -1)
        count = math.prod(rows.shape[:-1])
        by_row = self._rng._beside(split_many(self._rng._take_key(), count))
        shuffled = asarray(by_row.shuffle(rows.reshape(count, rows.shape[-1]), 1))
        return np.moveaxis(shuffled.reshape(rows.shape), -1, axis)

    def multivariate_normal(self, mean: Any, cov: Any, size: Any = None, *_: Any, **__: Any) -> Array:
        """NumPy's settings for checking and factoring the covariance have no effect."""
        return self._rng.multivariate_normal(_shape(size), "float64", mean=mean, cov=cov)

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Array:
        """As in NumPy, the last class has whatever probability the others leave."""
        n, pvals = _parameter(n), _parameter(pvals)
        rest = 1 - pvals[..., :-1].sum(-1, keepdims=True)
        p = np.concatenate([pvals[..., :-1], np.where(abs(rest) < 1e-12, 0, rest)], -1)
        return self._rng.multinomial_counts(_shape(size, np.shape(n), p.shape[:-1]), "int64", n=n, p=p)

    def dirichlet(self, alpha: Any, size: Any = None) -> Array:
        return self._rng.dirichlet(_shape(size), "float64", alpha=alpha)

    def spawn(self, n_children: int) -> list[NumPyRng]:
        return [NumPyRng(self._rng._beside(key)) for key in asarray(split_many(self._rng._take_key(), n_children))]

    def __getattr__(self, name: str) -> Any:
        if name not in _LAWS:
            self._refuse(name)
        signature = inspect.signature(getattr(np.random.Generator, name))

        def method(*args: Any, **kwargs: Any) -> Array:
            bound = signature.bind(None, *args, **kwargs)
            bound.apply_defaults()
            return self._elementwise(name, dict(list(bound.arguments.items())[1:]))

        return method

    @staticmethod
    def _refuse(name: str) -> NoReturn:
        remedy = "Write x = rng.permutation(x)" if name == "shuffle" else "Call it outside, and pass the result"
        raise AttributeError(f"jit: a NumPy generator has no {name} inside a compiled function. {remedy}.")
