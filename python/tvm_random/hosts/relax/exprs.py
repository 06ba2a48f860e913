"""Relax's expressions and types, and the tensors of `relax.frontend.nn`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax
from tvm.relax.frontend import nn
from tvm.relax.frontend.nn.exporter import Exporter

from topi_kernels import _tvm, extents

from ...core.op import Graph, Type

SYMBOLIC = "For a run-time size, pass a symbolic int64 dimension."


def is_graph(thing: Any) -> bool:
    return isinstance(thing, relax.Expr) and not _tvm.is_expr(thing)


def is_dimension(size: Any) -> bool:
    """Whether this is a size that is known only at run time."""
    return isinstance(size, relax.Expr) and _tvm.is_expr(size) and "int" in _tvm.dtype_of(size)


def is_size(thing: Any) -> bool:
    """Whether this is sure to be a run-time size, and not a tensor to take entries from."""
    return is_dimension(thing) and not isinstance(thing, _tvm.tir.IntImm)


def scalar_tensor(op: str, name: str, size: Any) -> Graph:
    """A symbolic dimension as a tensor."""
    if not is_dimension(size):
        raise TypeError(f"{op}: {name} may be a symbolic integer, but got {size}. Pass a float as a tensor.")
    size = extents.expr(extents.extent(size))
    return relax.op.reshape(relax.op.arange(size, size + 1, dtype="int64"), ())


def cast(x: Graph, dtype: str) -> Graph:
    return relax.op.astype(x, dtype)


def dimensions(op: str, shape: Any) -> Any:
    """An expression that is a shape as a list of sizes, and anything else as it is."""
    if not is_graph(shape):
        return shape
    if (value := constant_value(shape)) is not None:
        return value.tolist()
    if isinstance(shape, relax.Call) and getattr(shape.op, "name", "") == "relax.shape_of":
        shape = getattr(shape.args[0].ty, "shape", None) or shape
    if not isinstance(shape.ty, relax.ShapeType) or shape.ty.values is None:
        raise TypeError(f"{op}: shape must have named dimensions, got {shape.ty}. Name them with match_cast.")
    return list(shape.ty.values)


def unwrap(thing: Any) -> Any:
    if isinstance(thing, nn.Tensor):
        return thing._expr
    return thing.numpy() if isinstance(thing, tvm.runtime.Tensor) else thing


def like(result: Graph, arguments: Iterable[Any]) -> Graph:
    """An `nn.Tensor`, if that is what the caller works with."""
    given = list(arguments)
    in_module = hasattr(Exporter._tls, "current") and not any(map(is_graph, given))
    return nn.wrap_nested(result, "random") if in_module or any(isinstance(x, nn.Tensor) for x in given) else result


def parts(thing: Any) -> list[Graph] | None:
    return list(thing.fields) if isinstance(thing, relax.Tuple) else None


def fields(thing: Any) -> list[Graph] | None:
    """The parts of a tuple, or None for anything else."""
    if not is_graph(thing):
        return None
    if isinstance(thing, relax.Tuple):
        return list(thing.fields)
    found = relax.BlockBuilder.current().bound(thing).ty
    is_tuple = isinstance(found, relax.TupleType)
    return [relax.TupleGetItem(thing, n) for n in range(len(found.fields))] if is_tuple else None


def row_sum(x: Graph) -> Graph:
    return relax.op.sum(x, -1, keepdims=True)


def joined(parts: Sequence[Graph], shape: Sequence[int]) -> Graph:
    """Concatenated along the last axis, and reshaped."""
    return like(relax.op.reshape(relax.op.concat([unwrap(part) for part in parts], -1), list(shape)), parts)


def pair(*parts: Graph) -> Graph:
    if any(isinstance(field, nn.Tensor) for field in parts):
        return tuple(like(unwrap(field), parts) for field in parts)
    return relax.Tuple(list(parts))


def constant(array: np.ndarray) -> Graph:
    return relax.const(array, array.dtype.name)


def constant_value(expr: Graph) -> np.ndarray | None:
    is_constant = isinstance(expr, tvm.ir.GenericConst) and isinstance(expr.ty, relax.TensorType)
    return expr.value.numpy() if is_constant else None


def variable(name: str, shape: Sequence[Any], dtype: str) -> Graph:
    return relax.Var(name, to_relax(Type(tuple(shape), dtype)))


def to_relax(result: Type, vdevice: Any = None) -> Any:
    return relax.TensorType([extents.expr(size) for size in result.shape], result.dtype, vdevice)


def known_type(found: Any) -> Type | None:
    """The type, if it is that of a tensor whose dtype and dimensions all have names."""
    if (
        not isinstance(found, relax.TensorType)
        or found.shape is None
        or found.shape.ty.values is None
        or not found.dtype
    ):
        return None
    return Type(tuple(map(extents.extent, found.shape.ty.values)), str(found.dtype.dtype))


def type_of(op: str, name: str, expr: Graph) -> Type | None:
    """None if it has not been emitted, and so has no type yet."""
    if expr.ty.is_missing() and not isinstance(expr, relax.Tuple):
        return None
    if (found := known_type(expr.ty)) is None:
        is_tensor = isinstance(expr.ty, relax.TensorType)
        remedy = "Give it them with match_cast." if is_tensor else "A draw returns (next_key, values): unpack it."
        raise TypeError(f"{op}: {name} must be a tensor with a dtype and a shape, got {expr.ty}. {remedy}")
    return found
