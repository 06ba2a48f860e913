"""Rewrites or refuses the nodes that TVM's converters would import with a wrong result."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._decomp import decomposition_table

from ..errors import UnsupportedModel
from .graph import NAME, arguments_of, aten, nodes_of, op_name, place_of

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# Of each of these, TVM computes only the first result.
_FIRST_ONLY = ("max_pool2d_with_indices", "max_pool3d_with_indices", "native_layer_norm", "native_group_norm")


def _without_alpha(op: Any, x: Any, other: Any, alpha: Any = 1) -> Any:
    return NotImplemented if alpha == 1 else op(x, other * alpha)


def _scaled_elu(x: Any, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    if scale == input_scale == 1:
        return NotImplemented
    return scale * torch.where(x > 0, x, alpha * torch.expm1(x * input_scale))


def _clamped(x: Any, min: Any = None, max: Any = None) -> Any:
    """TVM fills in a missing bound with infinity, which no integer holds."""
    return NotImplemented if x.is_floating_point() else decomposition_table[aten.clamp.default](x, min, max)


def _resized(op: Any, x: Any, size: Any, *rest: Any) -> Any:
    """TVM takes the scale from the sizes, and its nearest neighbour is torch's only at a whole multiple."""
    old, factors = x.shape[2:], rest[-1]
    if not all(isinstance(n, int) for n in (*old, *(size or ()))):
        is_right = op is not aten.upsample_nearest2d.vec and bool(size)
    elif op is aten.upsample_nearest2d.vec:
        is_right = all(factor % 1 == 0 for factor in factors or (new / n for new, n in zip(size, old, strict=True)))
    else:
        is_right = bool(size) or all(n * factor % 1 == 0 for n, factor in zip(old, factors, strict=True))
    return NotImplemented if is_right else decomposition_table[op](x, size, *rest)


# One that returns NotImplemented leaves the node as it is.
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    **{op: partial(_without_alpha, op) for op in (aten.add.Tensor, aten.add.Scalar, aten.sub.Tensor, aten.sub.Scalar)},
    **{op: partial(_resized, op) for op in (aten.upsample_nearest2d.vec, aten.upsample_bilinear2d.vec)},
    aten.clamp.default: _clamped,
    aten.elu.default: _scaled_elu,
    aten.grid_sampler_2d.default: decomposition_table[aten.grid_sampler_2d.default],
}


def _value(x: Any) -> Any:
    return x.meta.get("val") if isinstance(x, torch.fx.Node) else x


def promote(program: Any) -> None:
    """Spells out torch's type promotion. TVM gives a number the dtype of the tensor, even 0.5 beside integers."""
    for node in list(nodes_of(program.graph_module)):
        if torch.Tag.pointwise not in getattr(node.target, "tags", ()) or not torch.is_tensor(result := _value(node)):
            continue
        dtype = result.dtype
        if op_name(node) in _COMPARISONS:
            dtype = torch.result_type(*(1 if isinstance(x, torch.SymInt) else x for x in map(_value, node.args)))
        elif dtype == torch.bool:
            continue
        for n, (x, formal) in enumerate(zip(node.args, node.target._schema.arguments, strict=False)):
            if torch.is_tensor(_value(x)) and _value(x).dtype != dtype and formal.name not in ("condition", "mask"):
                with node.graph.inserting_before(node):
                    node.update_arg(n, node.graph.call_function(aten._to_copy.default, (x,), {"dtype": dtype}))
                node.args[n].meta["val"] = _value(x).to(dtype)


def _read_by(node: Any) -> list[Any]:
    """The inputs whose values matter to it."""
    if isinstance(node.target, torch._ops.OpOverload):
        given, name = arguments_of(node), op_name(node)
        if name in ("copy", "fill", "sym_size") or name.endswith("_like"):
            return [x for key, x in given.items() if key != "self" and isinstance(x, torch.fx.Node)]
        if "batch_norm" in name and given.get("training"):
            return [given[key] for key in ("input", "weight", "bias") if given[key] is not None]
    return list(node.all_input_nodes)


def _check_state(program: Any) -> None:
    signature = program.graph_signature
    changed = set(signature.buffers_to_mutate.values())
    sources: dict[Any, str] = {}
    for node in program.graph.nodes:
        if (buffer := signature.inputs_to_buffers.get(node.name)) not in changed:
            buffer = next((sources[x] for x in _read_by(node) if x in sources), None)
        if buffer is not None:
            sources[node] = buffer
            if node.name in signature.user_outputs:
                raise UnsupportedModel(
                    f"{NAME}: an output depends on the buffer {buffer!r}, which the model changes, but an imported "
                    "model keeps no state between calls. Pass the buffer as an input, and return its new value."
                )


def check(program: Any) -> None:
    _check_state(program)
    for node in nodes_of(program.graph_module):
        if not isinstance(node.target, torch._ops.OpOverload):
            continue
        if op_name(node) in _FIRST_ONLY and any(user.args[1] and user.users for user in node.users):
            raise UnsupportedModel(f"{place_of(node)}: TVM computes only its first result. Do without the others.")
        if op_name(node) == "_upsample_bilinear2d_aa":  # Which is plain bilinear interpolation unless it shrinks.
            old, new = _value(node.args[0]).shape, _value(node).shape
            if any(a > b for a, b in zip(old, new, strict=True)):
                raise UnsupportedModel(f"{place_of(node)}: TVM ignores antialias. Shrink with a convolution instead.")
