"""What torch's random operators mean. In-place forms arrive here as their functional twins."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np
from tvm import relax, tirx

from ...core.op import INTEGERS, Graph
from ...hosts import host
from ...ops import continuous, counts, orders, sampling, uniform
from ..builder import Builder, Stream, scalar


@dataclass(frozen=True)
class Use:
    """One random node."""

    arguments: dict[str, Any]  # By their names in the operator's schema, defaults included.
    dtype: str  # Of the first result.
    results: int  # One past the last result that is used.

    def shape(self, builder: Builder) -> list[Any]:
        if "size" in self.arguments:
            return self.arguments["size"]
        if "self" in self.arguments:
            return builder.shape(self.arguments["self"])
        tensors = [builder.shape(x) for x in self.arguments.values() if host.is_graph(x)]
        # Left unused, the sum serves only to have Relax broadcast the two shapes.
        return builder.shape(relax.op.add(relax.op.zeros(tensors[0], "int8"), relax.op.zeros(tensors[-1], "int8")))


def _uniform(use: Use, stream: Stream) -> Graph:
    low, high = use.arguments.get("from", 0.0), use.arguments.get("to", 1.0)
    return stream.uniform(use.shape(stream.builder), use.dtype, low, high)


def _normal(use: Use, stream: Stream) -> Graph:
    mean, std = use.arguments.get("mean", 0.0), use.arguments.get("std", 1.0)
    return stream.normal(use.shape(stream.builder), use.dtype, mean, std)


def _exponential(use: Use, stream: Stream) -> Graph:
    """Never 0, as in torch, whose callers divide by it or take its logarithm. The floor is that of torch's own."""
    rate, wide = use.arguments["lambd"], "float64" if use.dtype == "float64" else "float32"
    least = max(float(np.finfo(wide).eps) / 2 / rate, float(ml_dtypes.finfo(use.dtype).smallest_subnormal))
    x = stream.draw(continuous.exponential, use.shape(stream.builder), use.dtype, rate=rate)
    return stream.builder.bind(relax.op.maximum(x, scalar(least, use.dtype)))


def _randint(use: Use, stream: Stream) -> Graph:
    builder, low, high = stream.builder, use.arguments.get("low", 0), use.arguments["high"]
    dtype = use.dtype if use.dtype in INTEGERS else "int64"
    return builder.cast(stream.draw(uniform.randint, use.shape(builder), dtype, low=low, high=high), use.dtype)


def _random(use: Use, stream: Stream) -> Graph:
    """With no upper bound, it goes as far as the dtype holds every integer."""
    if "float" in use.dtype:
        end = 2 ** (ml_dtypes.finfo(use.dtype).nmant + 1) + 1
    else:
        end = 2 if use.dtype == "bool" else np.iinfo(use.dtype).max + 1
    bounds = {
        "low": use.arguments.get("from", 0),
        "high": end if use.arguments.get("to") is None else use.arguments["to"],
    }
    return _randint(replace(use, arguments=use.arguments | bounds), stream)


def _gamma(use: Use, stream: Stream) -> Graph:
    """Never 0, as in torch."""
    x = stream.draw(continuous.gamma, use.shape(stream.builder), use.dtype, alpha=use.arguments["self"])
    return _kept_from(stream.builder, x, relax.op.less, ml_dtypes.finfo(use.dtype).tiny)


def _dirichlet(use: Use, stream: Stream) -> Graph:
    """Never 0 or 1, as in torch."""
    builder, limits = stream.builder, ml_dtypes.finfo(use.dtype)
    x = stream.draw(sampling.dirichlet, use.shape(builder)[:-1], use.dtype, alpha=use.arguments["self"])
    return _kept_from(builder, _kept_from(builder, x, relax.op.less, limits.tiny), relax.op.greater, 1 - limits.epsneg)


def _kept_from(builder: Builder, x: Graph, beyond: Callable[[Graph, Graph], Graph], limit: Any) -> Graph:
    """NaN stays."""
    bound = scalar(limit, builder.dtype(x))
    return builder.bind(relax.op.where(beyond(x, bound), bound, x))


def _poisson(use: Use, stream: Stream) -> Graph:
    x = stream.draw(counts.poisson, use.shape(stream.builder), "int64", rate=use.arguments["self"])
    return stream.builder.cast(x, use.dtype)


def _binomial(use: Use, stream: Stream) -> Graph:
    n, p = use.arguments["count"], use.arguments["prob"]
    return stream.builder.cast(stream.draw(counts.binomial, use.shape(stream.builder), "int64", n=n, p=p), use.dtype)


def _bernoulli(use: Use, stream: Stream) -> Graph:
    return stream.bernoulli(use.arguments["self"], use.dtype, use.arguments.get("p", use.arguments["self"]))


def _randperm(use: Use, stream: Stream) -> Graph:
    return stream.builder.cast(stream.draw(orders.permutation, use.arguments["n"]), use.dtype)


def _multinomial(use: Use, stream: Stream) -> Graph:
    builder, op = stream.builder, relax.op
    weights, count = use.arguments["self"], use.arguments["num_samples"]
    if use.arguments["replacement"] or (isinstance(count, int) and count == 1):
        return builder.cast(stream.draw(sampling.multinomial, weights, count), use.dtype)
    if not isinstance(count, int):
        raise ValueError("without replacement, num_samples must be a constant. Export it as a fixed size.")
    *rows, classes = builder.shape(weights)
    if isinstance(classes, tirx.IntImm) and count > int(classes):
        raise ValueError(f"num_samples is {count}, but there are {int(classes)} classes. Ask for fewer, or replace.")
    # The classes with the largest log-weight plus Gumbel noise are distributed as successive draws are.
    weights = builder.widened(weights)
    real = builder.dtype(weights)
    zero, lowest = scalar(0, real), scalar(-math.inf, real)
    fine = op.logical_and(op.greater_equal(weights, zero), op.less(weights, scalar(math.inf, real)))
    row_is_fine = op.greater(op.min(op.astype(fine, real), axis=-1, keepdims=True), zero)
    scores = op.add(op.log(weights), stream.draw(continuous.gumbel, builder.shape(weights), real))
    scores = op.where(row_is_fine, scores, lowest)
    if not isinstance(classes, tirx.IntImm):  # topk leaves its output unwritten past the end of a short row.
        scores = op.concat([scores, op.broadcast_to(lowest, [*rows, count])], axis=-1)
    best = builder.bind(op.topk(scores, count, dtype=use.dtype))
    return builder.bind(op.where(op.greater(best[0], lowest), best[1], scalar(-1, use.dtype)))


def _dropout(use: Use, stream: Stream) -> list[Graph]:
    return stream.dropout(use.arguments["input"], use.arguments["p"], with_mask=use.results == 2)


CONVERTERS: dict[str, Callable[[Use, Stream], Any]] = {
    "rand": _uniform,
    "rand_like": _uniform,
    "uniform": _uniform,
    "randn": _normal,
    "randn_like": _normal,
    "normal": _normal,
    "normal_functional": _normal,
    "exponential": _exponential,
    "_standard_gamma": _gamma,
    "_sample_dirichlet": _dirichlet,
    "poisson": _poisson,
    "binomial": _binomial,
    "random": _random,
    "randint": _randint,
    "randint_like": _randint,
    "bernoulli": _bernoulli,
    "randperm": _randperm,
    "multinomial": _multinomial,
    "native_dropout": _dropout,
}
