"""TensorFlow's stateless Philox ops, as they run eagerly on a CPU, from a seed of two integers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from topi_kernels.compat import jax
from topi_kernels.compat import tensorflow as kernels

from ..core import roles
from ..core.kinds import DrawOp
from ..core.op import INTEGERS, Graph, KeyType
from ..core.rules import finite, ordered, rule, rules
from ..ops.apply import apply, dtype_name

__all__ = ["stateless_normal", "stateless_uniform"]

SEED = KeyType(("int32", "int64"), 2, "Pass two integers, or a tensor of them.", "seed")


def _draw(name: str, function: Callable[..., Any], dtype: str, *parameters: str, **details: Any) -> DrawOp:
    details.setdefault("source", lambda *_: kernels.Words())
    return DrawOp(
        f"tensorflow.{name}",
        (roles.KEY, roles.SHAPE, *parameters),
        key=SEED,
        function=function,
        dtypes=(dtype,),
        **details,
    )


_BITS = _draw("bits", jax.raw, "uint32")
_UNIFORM = _draw("stateless_uniform", kernels.uniform, "float32", "minval", "maxval", constants=finite("minval maxval"))
_RANDINT = _draw(
    "randint",
    kernels.randint,
    "int32",
    "minval",
    "maxval",
    parameter_dtypes=INTEGERS,
    constants=rules(
        rule("minval maxval", lambda x: not isinstance(x, float) and (x >= -(2**31)) & (x < 2**31), "a value of int32"),
        ordered("minval", "maxval"),
    ),
)
_NORMAL = _draw(
    "stateless_normal",
    kernels.normal,
    "float32",
    "mean",
    "stddev",
    source=lambda *_: kernels.Normals(),
    constants=finite("mean stddev"),
)


def stateless_uniform(shape: Any, seed: Any, minval: Any = 0, maxval: Any = None, dtype: Any = "float32") -> Graph:
    """float32 in [minval, maxval), by default [0, 1); int32 in that range; or with both None, raw uint32. All exact."""
    dtype = dtype_name(_UNIFORM.name, dtype)
    if dtype == "float32":
        return apply(_UNIFORM, shape, key=seed, dtype=dtype, minval=minval, maxval=1.0 if maxval is None else maxval)
    if dtype == "int32" and minval is not None and maxval is not None:
        return apply(_RANDINT, shape, key=seed, dtype=dtype, minval=minval, maxval=maxval)
    if dtype == "uint32" and minval is None and maxval is None:
        return apply(_BITS, shape, key=seed, dtype=dtype)
    raise ValueError(
        f"{_UNIFORM.name}: dtype must be float32, int32 with both bounds, or uint32 with both None, got {dtype}."
    )


def stateless_normal(shape: Any, seed: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = "float32") -> Graph:
    """Within 5e-6 standard deviations."""
    return apply(_NORMAL, shape, key=seed, dtype=dtype, mean=mean, stddev=stddev)
