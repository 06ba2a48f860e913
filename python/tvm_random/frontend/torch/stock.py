"""Operators that draw nothing, but that stochastic models use, and that TVM's importer lacks or gets wrong."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...array.core import Array, stock
from .. import symbols
from .ops import Use


def _reduced(reduce: Callable[..., Array], use: Use, **options: Any) -> Array:
    x, axes = use.arguments["self"], use.arguments.get("dim")
    return reduce(
        x, None if axes == [] or not x.ndim else axes, keepdims=use.arguments.get("keepdim", False), **options
    )


def _item(use: Use) -> Any:
    """TVM's own takes an integer for a size, which cannot be negative."""
    x = use.arguments["self"]
    return symbols.entries(x)[0] if "int" in x.dtype.name else None


def _on_bools(operator: Callable[..., Array], use: Use) -> Array | None:
    """TVM's LLVM back end can neither compare nor multiply them."""
    operands = use.arguments["self"], use.arguments["other"]
    are_bools = all(isinstance(x, bool) or (isinstance(x, Array) and x.dtype == bool) for x in operands)
    return operator(*operands) if are_bools else None


def _blank(use: Use) -> Array:
    """The tensor that an in-place draw fills. TVM's own converter takes no symbolic sizes."""
    return stock("zeros", use.arguments["size"], use.dtype)


_ON_BOOLS = {
    "add.Tensor": np.add,
    "mul.Tensor": np.multiply,
    "maximum.default": np.maximum,
    "minimum.default": np.minimum,
}
_ON_BOOLS |= {"eq.Tensor": np.equal, "ne.Tensor": np.not_equal, "lt.Tensor": np.less, "gt.Tensor": np.greater}
# One that returns None leaves the node to TVM's.
STOCK: dict[str, Callable[[Use], Any]] = {
    **{
        f"{name}.default": partial(_reduced, getattr(np, name))
        for name in ("amax", "amin", "max", "min", "argmax", "argmin")
    },
    "max.dim": lambda use: [_reduced(np.max, use), _reduced(np.argmax, use)],
    "min.dim": lambda use: [_reduced(np.min, use), _reduced(np.argmin, use)],
    **dict.fromkeys(("any.default", "any.dim"), partial(_reduced, np.any)),
    "prod.dim_int": lambda use: _reduced(np.prod, use, dtype=use.dtype),
    "cumsum.default": lambda use: stock("cumsum", use.arguments["self"].astype(use.dtype), use.arguments["dim"]),
    **{name: partial(_on_bools, operator) for name, operator in _ON_BOOLS.items()},
    "_local_scalar_dense.default": _item,
    "sym_storage_offset.default": lambda *_: 0,  # torch asserts on it after a slice. No tensor here is a view.
    **dict.fromkeys(("empty.memory_format", "empty_permuted.default", "empty_strided.default"), _blank),
}
