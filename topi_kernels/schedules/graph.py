"""Kernels as stages of a TE graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tvm import te

from .. import _tvm, extents
from .._tvm import Expr, Tensor
from ..extents import Extent
from ..kernel import Kernel

T = TypeVar("T")

# A stage carries only TVM objects, and must outlive the Python that made it. So it names its kernel, and this table,
# with one entry for each distinct kernel, has the rest.
_KERNELS: dict[str, Kernel] = {}


@dataclass(frozen=True)
class Node:
    kernel: Kernel
    tensors: dict[str, Tensor]
    size: Extent = 0  # See `Row.size`.
    checks: Sequence[tuple[Expr, str]] = ()  # Conditions on symbolic shapes, and what to say if one fails.

    @property
    def parameters(self) -> dict[str, Tensor]:
        """The tensors whose elements a draw's function is given."""
        return {name: tensor for name, tensor in self.tensors.items() if name not in ("key", "offset", "like")}

    def attrs(self) -> dict[str, Any]:
        label = repr((self.kernel, type(getattr(self.kernel, "source", None))))  # Two streams may share a class name.
        _KERNELS[label] = self.kernel
        return {
            "tvm_random": label,
            "names": list(self.tensors),
            "tensors": list(self.tensors.values()),
            "size": extents.expr(self.size),
            "checks": [list(check) for check in self.checks],
        }


def node_of(tensor: Tensor) -> Node | None:
    """The kernel that makes `tensor`, if it is one of ours."""
    attrs = tensor.op.attrs
    if not isinstance(tensor.op, te.ExternOp) or attrs is None or "tvm_random" not in attrs:
        return None
    tensors = dict(zip(map(str, attrs["names"]), attrs["tensors"], strict=True))
    checks = [(condition, str(message)) for condition, message in attrs["checks"]]
    return Node(_KERNELS[str(attrs["tvm_random"])], tensors, extents.extent(attrs["size"]), checks)


def is_formula(tensor: Tensor) -> bool:
    """Whether any one element of `tensor` is an expression of its inputs."""
    return isinstance(tensor.op, te.ComputeOp) and not tensor.op.reduce_axis


def identity(tensor: Tensor) -> Hashable:
    """A dictionary key. Tensors of rank 0 refuse `==`."""
    return tensor.op, tensor.value_index


def inputs_of(tensor: Tensor) -> list[Tensor]:
    node = node_of(tensor)
    return list(node.tensors.values() if node else tensor.op.input_tensors)


def reads_of(formula: Tensor) -> list[Tensor]:
    """The tensor of each read in its expression, as often as it is read."""
    found: list[Tensor] = []

    def on_load(tensor: Tensor, indices: list[Expr]) -> Expr:
        found.append(tensor)
        return tensor(*indices)

    _tvm.rewrite(formula.op.body[formula.value_index], on_load, lambda var: var)
    return found


def postorder(root: T, children: Callable[[T], Sequence[T]], name: Callable[[T], Hashable] = identity) -> list[T]:
    """All that `root` reaches, each after its children. A fused chain can be longer than Python's stack is deep."""
    order, seen, stack = [], set(), [(root, False)]
    while stack:
        item, expanded = stack.pop()
        if expanded:
            order.append(item)
        elif name(item) not in seen:
            seen.add(name(item))
            stack.append((item, True))
            stack.extend((child, False) for child in reversed(children(item)))
    return order
