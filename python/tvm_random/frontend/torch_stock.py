"""Operators that draw nothing, but that stochastic models use, and that TVM's importer lacks or gets wrong."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tvm import relax, te, tirx

from topi_kernels import extents

from ..core.op import Graph
from ..hosts import host
from .builder import scalar
from .relax_builder import RelaxBuilder
from .torch_ops import Use


def _reduction(reduce: Callable[..., Graph], use: Use, builder: RelaxBuilder) -> Graph:
    axes = use.arguments.get("dim")
    x = builder.cast(use.arguments["self"], "int8" if use.dtype == "bool" else use.dtype)
    return builder.cast(reduce(x, None if axes == [] else axes, use.arguments.get("keepdim", False)), use.dtype)


def _any(use: Use, builder: RelaxBuilder) -> Graph:
    return builder.cast(relax.op.max(builder.cast(builder.cast(use.arguments["self"], "bool"), "int8")), use.dtype)


def _least(use: Use, builder: RelaxBuilder) -> list[Graph]:
    x, axis, keep = (use.arguments[name] for name in ("self", "dim", "keepdim"))
    return [builder.bind(reduce(x, axis, keep)) for reduce in (relax.op.min, relax.op.argmin)]


def _blank(use: Use, builder: RelaxBuilder) -> Graph:
    """The tensor that an in-place draw fills. TVM's own converter takes no symbolic sizes."""
    return builder.bind(relax.op.zeros(use.arguments["size"], use.dtype))


def _scatter_add(use: Use, builder: RelaxBuilder) -> Graph:
    x, index, source = (use.arguments[name] for name in ("self", "index", "src"))
    axes = list(range(source.ty.ndim))
    source = relax.op.strided_slice(source, axes, [0] * len(axes), builder.shape(index), assume_inbound=True)
    return builder.bind(relax.op.scatter_elements(x, index, source, use.arguments["dim"] % len(axes), "add"))


def _slice_scatter(use: Use, builder: RelaxBuilder) -> Graph:
    """Or `select_scatter`."""
    given = use.arguments
    x, axis, step = given["self"], given["dim"] % given["self"].ty.ndim, given.get("step", 1)
    source = builder.cast(relax.op.expand_dims(given["src"], axis) if "index" in given else given["src"], use.dtype)
    start = extents.expr(extents.extent(given.get("index", given.get("start") or 0)))

    def scattered(x: Any, source: Any, start: Any) -> Any:
        def element(*at: Any) -> Any:
            past = at[axis] - tirx.Select(start < 0, tirx.max(start + x.shape[axis], 0), start)
            inside = tirx.all(past >= 0, past % step == 0, past // step < source.shape[axis])
            return tirx.if_then_else(inside, source(*at[:axis], past // step, *at[axis + 1 :]), x(*at))

        return te.compute(x.shape, element, "slice_scatter")

    return builder.blocks.emit_te(scattered, x, source, start, primfunc_name_hint="slice_scatter")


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
    "amax.default": partial(_reduction, relax.op.max),
    "amin.default": partial(_reduction, relax.op.min),
    "prod.dim_int": partial(_reduction, relax.op.prod),
    "cumsum.default": _cumulative_sum,
    **{name: partial(_on_bools, operator) for name, operator in _ON_BOOLS.items()},
    "any.default": _any,
    "min.dim": _least,
    "scatter_add.default": _scatter_add,
    **dict.fromkeys(("slice_scatter.default", "select_scatter.default"), _slice_scatter),
    **dict.fromkeys(("empty.memory_format", "empty_permuted.default", "empty_strided.default"), _blank),
}
