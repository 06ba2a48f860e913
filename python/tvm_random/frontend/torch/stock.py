"""Operators that draw nothing, but that stochastic models use, and that TVM's importer lacks or gets wrong."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from tvm import relax

from ...core.op import Graph
from ...hosts import host
from ..builder import scalar
from ..relax_builder import RelaxBuilder
from .ops import Use


def _reduced(reduce: Callable[..., Graph], x: Graph, use: Use, builder: RelaxBuilder) -> Graph:
    axes = use.arguments.get("dim")
    x = builder.cast(x, "int8") if builder.dtype(x) == "bool" else x
    return builder.bind(reduce(x, None if axes == [] or not x.ty.ndim else axes, use.arguments.get("keepdim", False)))


def _product(use: Use, builder: RelaxBuilder) -> Graph:
    return _reduced(relax.op.prod, builder.cast(use.arguments["self"], use.dtype), use, builder)


def _any(use: Use, builder: RelaxBuilder) -> Graph:
    return _reduced(relax.op.max, builder.cast(use.arguments["self"], "bool"), use, builder)


def _extreme(reduce: Callable[..., Graph], use: Use, builder: RelaxBuilder) -> Graph:
    """The value or its place. In torch the first NaN wins, where TVM's reductions pass over it."""
    result = _reduced(reduce, x := use.arguments["self"], use, builder)
    if "float" not in (dtype := builder.dtype(x)):
        return result
    nans = builder.bind(relax.op.isnan(builder.widened(x)))
    is_place = builder.dtype(result) != dtype
    nan = _reduced(relax.op.argmax, nans, use, builder) if is_place else scalar(math.nan, dtype)
    return builder.bind(relax.op.where(builder.cast(_reduced(relax.op.max, nans, use, builder), "bool"), nan, result))


def _with_place(name: str, use: Use, builder: RelaxBuilder) -> list[Graph]:
    return [_extreme(getattr(relax.op, prefix + name), use, builder) for prefix in ("", "arg")]


def _blank(use: Use, builder: RelaxBuilder) -> Graph:
    """The tensor that an in-place draw fills. TVM's own converter takes no symbolic sizes."""
    return builder.bind(relax.op.zeros(use.arguments["size"], use.dtype))


def _item(use: Use, builder: RelaxBuilder) -> Any:
    """TVM's own takes an integer for a size, which cannot be negative."""
    x = use.arguments["self"]
    return builder.entries(x)[0] if "int" in builder.dtype(x) else None


def _cumulative_sum(use: Use, builder: RelaxBuilder) -> Graph:
    return builder.bind(relax.op.cumsum(builder.cast(use.arguments["self"], use.dtype), use.arguments["dim"]))


def _on_bools(operator: Callable[..., Graph], use: Use, builder: RelaxBuilder) -> Graph | None:
    operands = [scalar(x, "bool") if isinstance(x, bool) else x for x in map(use.arguments.get, ("self", "other"))]
    return builder.on_bools(operator, operands, use.dtype) if all(map(host.is_graph, operands)) else None


_ON_BOOLS = {
    **dict.fromkeys(("add.Tensor", "maximum.default"), relax.op.maximum),
    **dict.fromkeys(("mul.Tensor", "minimum.default"), relax.op.minimum),
    **{
        "eq.Tensor": relax.op.equal,
        "ne.Tensor": relax.op.not_equal,
        "lt.Tensor": relax.op.less,
        "gt.Tensor": relax.op.greater,
    },
}
# One that returns None leaves the node to TVM's.
STOCK: dict[str, Callable[[Use, RelaxBuilder], Any]] = {
    **dict.fromkeys(("amax.default", "max.default"), partial(_extreme, relax.op.max)),
    **dict.fromkeys(("amin.default", "min.default"), partial(_extreme, relax.op.min)),
    **{f"arg{name}.default": partial(_extreme, getattr(relax.op, f"arg{name}")) for name in ("max", "min")},
    **{f"{name}.dim": partial(_with_place, name) for name in ("max", "min")},
    "prod.dim_int": _product,
    "cumsum.default": _cumulative_sum,
    **{name: partial(_on_bools, operator) for name, operator in _ON_BOOLS.items()},
    **dict.fromkeys(("any.default", "any.dim"), _any),
    "_local_scalar_dense.default": _item,
    "sym_storage_offset.default": lambda *_: 0,  # torch asserts on it after a slice. No tensor here is a view.
    **dict.fromkeys(("empty.memory_format", "empty_permuted.default", "empty_strided.default"), _blank),
}
