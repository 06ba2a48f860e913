"""NumPy's elementwise distributions in terms of our draws, for `default_rng` and for a generator inside `jit`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .array import Array


def _bound(x: Any) -> Any:
    """A Python int if it can be, since that may go one past the end of its dtype."""
    if isinstance(x, Array):
        return x
    x = np.asarray(x)
    return operator.index(x.flat[0]) if (x == x.flat[0]).all() else x.astype("int64", casting="safe")


def _integers(low: Any, high: Any, dtype: Any, endpoint: bool) -> tuple[str, dict[str, Any]]:
    return "randint", {"low": _bound(low), "high": _bound(high) + bool(endpoint), "dtype": dtype}


def _binomial(n: Any, p: Any) -> tuple[str, dict[str, Any]]:
    return "binomial", {
        "n": n if type(n) is int or isinstance(n, Array) else np.asarray(n).astype("int64", casting="safe"),
        "p": p,
    }


# For each of NumPy's methods: from its arguments but `size` and `out`, our draw and its arguments.
LAWS: dict[str, Callable[..., tuple[str, dict[str, Any]]]] = {
    "random": lambda dtype: ("uniform", {"dtype": dtype}),
    "standard_normal": lambda dtype: ("normal", {"dtype": dtype}),
    "standard_exponential": lambda dtype, method: ({"zig": "exponential"}[method], {"dtype": dtype}),
    "standard_gamma": lambda shape, dtype: ("gamma", {"alpha": shape, "dtype": dtype}),
    "standard_cauchy": lambda: ("cauchy", {}),
    "standard_t": lambda df: ("student_t", {"df": df}),
    "normal": lambda loc, scale: ("normal", {"mean": loc, "scale": scale}),
    "lognormal": lambda mean, sigma: ("lognormal", {"mean": mean, "scale": sigma}),
    "exponential": lambda scale: ("exponential", {"rate": 1 / scale}),
    "gamma": lambda shape, scale: ("gamma", {"alpha": shape, "scale": scale}),
    "beta": lambda a, b: ("beta", {"alpha": a, "beta": b}),
    "poisson": lambda lam: ("poisson", {"rate": lam}),
    "binomial": _binomial,
    "integers": _integers,
}
_SAME = "uniform chisquare f laplace logistic gumbel pareto rayleigh triangular weibull wald vonmises geometric"
LAWS |= {name: lambda name=name, **given: (name, given) for name in _SAME.split()}
_COUNTS = ("poisson", "binomial", "geometric", "negative_binomial", "hypergeometric", "zipf", "logseries")


def dtype_of(draw: str, arguments: dict[str, Any]) -> np.dtype:
    """NumPy's, for an entry's draw and arguments."""
    return np.dtype(arguments.get("dtype", "int64" if draw in _COUNTS else "float64"))
