"""Brings the indices and axes of an ONNX node into range, before either host converts it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.op import Graph
from ...hosts import host
from .. import indices
from ..builder import Builder, scalar
from ..errors import blaming

Inputs = list[Graph]
Attributes = dict[str, Any]


def optional(inputs: Inputs, n: int) -> Graph | None:
    return inputs[n] if n < len(inputs) else None


def reduction_of(attributes: Attributes) -> str:
    """A scatter's, as TVM spells it."""
    return attributes.get("reduction", b"update").decode()


def _axis(builder: Builder, x: Graph, attributes: Attributes, default: int = 0) -> int:
    attributes["axis"] = indices.axis_of(attributes.get("axis", default), len(builder.sizes(x)))
    return attributes["axis"]


def _gather(builder: Builder, inputs: Inputs, attributes: Attributes) -> None:
    size = builder.sizes(inputs[0])[_axis(builder, inputs[0], attributes)]
    inputs[1] = indices.inside(builder, inputs[1], [size])


def _elements(builder: Builder, inputs: Inputs, attributes: Attributes) -> None:
    inputs[1] = indices.along(builder, inputs[0], inputs[1], _axis(builder, inputs[0], attributes))
    if len(inputs) > 2:
        _check_updates(builder, inputs, inputs[2], builder.sizes(inputs[1]))


def _check_updates(builder: Builder, inputs: Inputs, updates: Graph, wanted: list[Any]) -> None:
    complaint, sizes = "its updates do not match its indices. Give one for each.", builder.sizes(updates)
    if len(sizes) != len(wanted):
        raise ValueError(complaint)
    for size, other in zip(sizes, wanted, strict=True):
        inputs[1] = builder.provided(builder.provided(inputs[1], size, other, complaint), other, size, complaint)


def _coordinates(builder: Builder, inputs: Inputs, attributes: Attributes) -> None:
    sizes, (*rows, depth), batch = builder.sizes(inputs[0]), builder.sizes(inputs[1]), attributes.get("batch_dims", 0)
    if not isinstance(depth, int):
        raise NotImplementedError("the last axis of its indices has no fixed size")
    if batch + depth > len(sizes):
        raise ValueError(f"an index has {depth} coordinates. Give it at most {len(sizes) - batch}.")
    if depth:
        inputs[1] = indices.inside(builder, inputs[1], sizes[batch : batch + depth])
    for length, most in zip(rows[:batch], sizes, strict=False):
        inputs[1] = builder.provided(inputs[1], length, most, "its indices have a larger batch than its data. Cut it.")
    if len(inputs) > 2:
        _check_updates(builder, inputs, inputs[2], [*rows, *sizes[depth:]])


def _compress(builder: Builder, inputs: Inputs, attributes: Attributes) -> None:
    """As in onnxruntime, conditions past the end of the data are ignored."""
    if "axis" not in attributes:
        inputs[0] = builder.bind(builder.op.reshape(inputs[0], [-1]))
    size, [length] = builder.sizes(inputs[0])[_axis(builder, inputs[0], attributes)], builder.sizes(inputs[1])
    if not builder.same(kept := builder.smaller(length, size), length):
        inputs[1] = builder.bind(builder.op.take(inputs[1], builder.positions(kept), 0))


def _count(builder: Builder, count: Graph, most: Any, name: str) -> Graph:
    """A number of elements, in [0, most]."""
    if (constant := host.constant_value(count)) is None:
        return indices.clamped(builder, count, 0, most)
    if constant.min(initial=0) < 0 or (isinstance(most, int) and constant.max(initial=0) > most):
        raise ValueError(f"{name} is {constant.tolist()}. Keep it between 0 and the size of the axis.")
    return count if isinstance(most, int) else indices.clamped(builder, count, 0, most)


def _top_k(builder: Builder, inputs: Inputs, attributes: Attributes) -> None:
    size = builder.sizes(inputs[0])[_axis(builder, inputs[0], attributes, -1)]
    k = host.constant_value(inputs[1]) if len(inputs) > 1 else np.asarray(attributes["k"])
    if k is None:
        inputs[1] = indices.clamped(builder, inputs[1], 0, size)
    elif k.item() < 0:
        raise ValueError(f"k is {k.item()}. Make it positive.")
    else:
        inputs[0] = builder.provided(inputs[0], k.item(), size, f"k is {k.item()}, more than its axis has. Lower it.")


def _split(builder: Builder, inputs: Inputs, attributes: Attributes) -> None:
    size, given = builder.sizes(inputs[0])[_axis(builder, inputs[0], attributes)], optional(inputs, 1)
    parts = attributes.get("split") if given is None else host.constant_value(given)
    if parts is None or not np.ndim(parts):
        return
    total, complaint = int(sum(parts)), f"the parts {list(map(int, parts))} do not make up its axis. Correct them."
    if min(parts) < 0 or (isinstance(size, int) and total != size):
        raise ValueError(complaint)
    inputs[0] = builder.provided(inputs[0], total, size, complaint)


def _tile(builder: Builder, inputs: Inputs, _: Attributes) -> None:
    if (repeats := host.constant_value(inputs[1])) is not None and (repeats < 0).any():
        raise ValueError(f"it repeats {repeats.tolist()} times. Use no negative count.")


def _reverse_sequence(builder: Builder, inputs: Inputs, attributes: Attributes) -> None:
    inputs[1] = _count(builder, inputs[1], builder.sizes(inputs[0])[attributes.get("time_axis", 0)], "sequence_lens")


def _roi_align(builder: Builder, inputs: Inputs, _: Attributes) -> None:
    inputs[2] = indices.inside(builder, inputs[2], builder.sizes(inputs[0])[:1], wraps=False)


def _max_roi_pool(builder: Builder, inputs: Inputs, _: Attributes) -> None:
    """The first number of each region is its image."""
    op, dtype, far = builder.op, builder.dtype(inputs[1]), [2**24] * 4
    last = op.subtract(builder.vector([builder.sizes(inputs[0])[0], *far]), scalar(1, "int64"))
    least, most = scalar(np.negative([0, *far]), dtype), builder.cast(last, dtype)
    inputs[1] = builder.bind(op.where(op.greater(inputs[1], least), op.minimum(inputs[1], most), least))


def _max_unpool(builder: Builder, inputs: Inputs, attributes: Attributes) -> None:
    """Its indices are places in the flattened result."""
    op, sizes, kernel = builder.op, builder.sizes(inputs[0]), attributes["kernel_shape"]
    pads = np.reshape(attributes.get("pads", [0, 0] * len(kernel)), (2, -1))
    attributes["pads"] = pads.T.ravel().tolist()  # TVM reads them axis by axis.
    if (shape := optional(inputs, 2)) is None:
        strides = np.array(attributes.get("strides", [1] * len(kernel)))
        shape = op.multiply(builder.vector(sizes), scalar([1, 1, *strides], "int64"))
        shape = op.add(shape, scalar([0, 0, *(kernel - strides - pads.sum(0))], "int64"))
    last = op.subtract(op.prod(shape), scalar(1, "int64"))
    inputs[1] = builder.bind(op.maximum(op.minimum(inputs[1], last), scalar(0, "int64")))
    _check_updates(builder, inputs, inputs[0], builder.sizes(inputs[1]))


def _embeddings(builder: Builder, inputs: Inputs, _: Attributes) -> None:
    """Of words, segments and positions."""
    for ids, table in ((0, 2), (1, 4), (8, 3)):
        if optional(inputs, ids) is not None:
            inputs[ids] = indices.inside(builder, inputs[ids], builder.sizes(inputs[table])[:1], wraps=False)
    if optional(inputs, 8) is None:
        length, most = builder.sizes(inputs[0])[1], builder.sizes(inputs[3])[0]
        inputs[0] = builder.provided(inputs[0], length, most, "it has more words than positions. Shorten the input.")


def _aten(builder: Builder, inputs: Inputs, attributes: Attributes) -> None:
    if attributes.get("operator") == b"index_put":
        pairs = zip(inputs[1:-2], builder.sizes(inputs[0]), strict=False)
        inputs[1:-2] = [indices.inside(builder, index, [size]) for index, size in pairs]


def _spread(builder: Builder, values: Graph, axes: Graph, rank: int, default: int) -> Graph:
    """One entry for each axis, from those for the listed `axes`."""
    axes, whole = indices.inside(builder, axes, [rank]), np.full(rank, default, "int64")
    places, entries = host.constant_value(axes), host.constant_value(values)
    if places is None or entries is None:
        return builder.bind(builder.op.scatter_elements(host.constant(whole), axes, builder.cast(values, "int64"), 0))
    whole[places] = entries
    return host.constant(whole)


def _slice(builder: Builder, inputs: Inputs, _: Attributes) -> None:
    """Leaves the axes constant."""
    axes, steps, rank = optional(inputs, 3), optional(inputs, 4), len(builder.sizes(inputs[0]))
    if steps is not None and (known := host.constant_value(steps)) is not None and not known.all():
        raise ValueError("a step is 0. Use a positive or a negative one.")
    if axes is None:
        return
    if host.constant_value(axes) is not None:
        inputs[3] = indices.inside(builder, axes, [rank])
        return
    for n, default in {1: 0, 2: np.iinfo("int64").max, 4: 1}.items():
        if optional(inputs, n) is not None:
            inputs[n] = _spread(builder, inputs[n], axes, rank, default)
    inputs[3] = host.constant(np.arange(rank, dtype="int64"))


def _pad(builder: Builder, inputs: Inputs, _: Attributes) -> None:
    """Leaves amounts for every axis, and no list of axes."""
    if (axes := optional(inputs, 3)) is not None:
        op, rank = builder.op, len(builder.sizes(inputs[0]))
        axes = indices.inside(builder, axes, [rank])
        if (known := host.constant_value(axes)) is None:
            side, n = np.divmod(np.arange(2 * builder.sizes(axes)[0]), builder.sizes(axes)[0])
            both = op.add(op.take(axes, host.constant(n), 0), host.constant(side * rank))
        else:
            both = host.constant(np.concatenate([known, known + rank]))
        inputs[1] = _spread(builder, inputs[1], both, 2 * rank, 0)
    del inputs[3:]


_RULES: dict[str, Callable[[Builder, Inputs, Attributes], None]] = {
    "Gather": _gather,
    **dict.fromkeys(("GatherElements", "ScatterElements", "Scatter"), _elements),
    **dict.fromkeys(("GatherND", "ScatterND"), _coordinates),
    "Compress": _compress,
    "TopK": _top_k,
    "Split": _split,
    "Tile": _tile,
    "ReverseSequence": _reverse_sequence,
    "RoiAlign": _roi_align,
    "MaxRoiPool": _max_roi_pool,
    "MaxUnpool": _max_unpool,
    "EmbedLayerNormalization": _embeddings,
    "ATen": _aten,
    "Slice": _slice,
    "Pad": _pad,
}


def normalize(builder: Builder, op: str, place: str, inputs: Inputs, attributes: Attributes) -> None:
    """Edits `inputs` and `attributes` in place."""
    if op in _RULES:
        with blaming(place):
            _RULES[op](builder, inputs, attributes)
