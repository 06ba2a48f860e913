"""torch's indexing operators. TVM's converters neither wrap a negative index nor keep one inside its tensor."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tvm import relax, te, tirx

from topi_kernels import extents
from topi_kernels.extents import Extent

from ...core.op import Graph
from ...hosts import host
from .. import indices
from ..builder import scalar
from ..onnx.sizes import simplified
from ..relax_builder import RelaxBuilder
from .ops import Use

op = relax.op


def _size(value: Any) -> Extent:
    """TVM's importer holds a fixed size as a constant tensor."""
    constant = host.constant_value(value) if host.is_graph(value) else None
    return extents.extent(value if constant is None else constant.item())


def _operand(use: Use, builder: RelaxBuilder) -> tuple[Graph, int]:
    """The tensor and its axis. torch indexes a scalar as a vector of one element."""
    x = _ranked(builder, use.arguments["self"])
    return x, indices.axis_of(use.arguments["dim"], x.ty.ndim)


def _ranked(builder: RelaxBuilder, x: Graph) -> Graph:
    return x if x.ty.ndim else builder.bind(op.reshape(x, [1]))


def _taken(builder: RelaxBuilder, x: Graph, index: Graph, axis: int, *, wraps: bool) -> Graph:
    return builder.bind(op.take(x, indices.inside(builder, index, [builder.sizes(x)[axis]], wraps=wraps), axis))


def _select(use: Use, builder: RelaxBuilder) -> Graph:
    x, axis = _operand(use, builder)
    return _taken(builder, x, builder.number(_size(use.arguments["index"])), axis, wraps=True)


def _index_select(use: Use, builder: RelaxBuilder) -> Graph:
    x, axis = _operand(use, builder)
    result = _taken(builder, x, _ranked(builder, use.arguments["index"]), axis, wraps=False)
    return result if use.arguments["self"].ty.ndim else builder.bind(op.reshape(result, []))


def _embedding(use: Use, builder: RelaxBuilder) -> Graph:
    weight, index = use.arguments["weight"], use.arguments["indices"]
    index = indices.inside(builder, index, builder.sizes(weight)[:1], wraps=False)
    rows = op.take(weight, op.reshape(index, [-1]), 0)  # Relax's gradient needs an index of one axis.
    return builder.bind(op.reshape(rows, [*builder.sizes(index), builder.sizes(weight)[1]]))


def _take(use: Use, builder: RelaxBuilder) -> Graph:
    return _taken(builder, builder.bind(op.reshape(use.arguments["self"], [-1])), use.arguments["index"], 0, wraps=True)


def _gather(use: Use, builder: RelaxBuilder) -> Graph:
    (x, axis), given = _operand(use, builder), use.arguments["index"]
    index = indices.along(builder, x, _ranked(builder, given), axis, wraps=False)
    result = builder.bind(op.gather_elements(x, index, axis))
    return result if given.ty.ndim else builder.bind(op.reshape(result, []))


def _scatter(reduction: str, use: Use, builder: RelaxBuilder) -> Graph:
    (x, axis), given = _operand(use, builder), use.arguments
    index = indices.along(builder, x, _ranked(builder, given["index"]), axis, wraps=False)
    shape = builder.sizes(index)
    if "value" in given:
        source = op.broadcast_to(scalar(given["value"], use.dtype), shape)
    elif not extents.same_shape(tuple(builder.sizes(source := _ranked(builder, given["src"]))), tuple(shape)):
        for length, most in zip(shape, builder.sizes(source), strict=True):
            index = builder.provided(index, length, most, "its index is larger than its source. Shorten it.")
        source = builder.window(source, shape, [0] * len(shape), [1] * len(shape))
    result = indices.scattered(builder, x, index, builder.bind(source), axis, reduction)
    return result if given["self"].ty.ndim else builder.bind(op.reshape(result, []))


def _bound(index: Any, default: Extent, size: Extent) -> Extent:
    """One end of a slice, as Python places it."""
    if index is None or extents.same(index := _size(index), default):
        return default
    if extents.known(index) and abs(index) >= 2**62:
        return size if index > 0 else 0
    from_start = simplified(tirx.Select(extents.expr(index) < 0, extents.expr(index) + size, extents.expr(index)))
    return simplified(extents.smaller(extents.larger(from_start, 0), size))


def _slice(use: Use, builder: RelaxBuilder) -> Graph:
    (x, axis), step = _operand(use, builder), _size(use.arguments["step"])
    shape = builder.sizes(x)
    start, end = _bound(use.arguments["start"], 0, shape[axis]), _bound(use.arguments["end"], shape[axis], shape[axis])
    count = simplified(extents.larger((end - start + (step - 1)) // step, 0))
    if extents.same(count, shape[axis]):
        return x
    if extents.known(start, end, step) and count:
        return builder.bind(op.strided_slice(x, [axis], [start], [end], [step], assume_inbound=True))
    firsts, strides = [0] * len(shape), [1] * len(shape)
    shape[axis], firsts[axis], strides[axis] = count, start, step
    return builder.window(x, builder.settled(shape), firsts, strides)


def _slice_scatter(use: Use, builder: RelaxBuilder) -> Graph:
    """Or `select_scatter`."""
    (x, axis), given = _operand(use, builder), use.arguments
    size, step = builder.sizes(x)[axis], given.get("step", 1)
    source = builder.cast(op.expand_dims(given["src"], axis) if "index" in given else given["src"], use.dtype)
    start = _bound(given.get("index", given.get("start")), 0, size)
    if "index" in given:
        start = simplified(extents.smaller(start, size - 1))

    def scattered(x: Any, source: Any, start: Any) -> Any:
        def element(*at: Any) -> Any:
            past = at[axis] - start
            inside = tirx.all(past >= 0, past % step == 0, past // step < source.shape[axis])
            return tirx.if_then_else(inside, source(*at[:axis], past // step, *at[axis + 1 :]), x(*at))

        return te.compute(x.shape, element, "slice_scatter")

    return builder.blocks.emit_te(scattered, x, source, extents.expr(start), primfunc_name_hint="slice_scatter")


def _is_mask(builder: RelaxBuilder, index: Graph | None) -> bool:
    return index is not None and builder.dtype(index) in ("bool", "uint8")


def _advanced(use: Use, builder: RelaxBuilder) -> tuple[dict[int, Graph], int]:
    """The index of each axis that has one, and the axis of the result at which their common shape starts."""
    sizes, given = builder.sizes(use.arguments["self"]), use.arguments["indices"]
    if any(_is_mask(builder, index) for index in given):
        raise NotImplementedError("a mask selects a number of elements that depends on the data; torch.where does not")
    found = {n: indices.inside(builder, index, [sizes[n]]) for n, index in enumerate(given) if index is not None}
    are_adjacent = max(found) - min(found) == len(found) - 1
    return found, min(found) if are_adjacent else 0


def _index(use: Use, builder: RelaxBuilder) -> Graph:
    x, (found, place) = use.arguments["self"], _advanced(use, builder)
    sizes = builder.sizes(x)
    if len(found) > 1:  # The indexed axes are merged into one.
        others = [n for n in range(len(sizes)) if n not in found]
        if (order := [*others[:place], *found, *others[place:]]) != sorted(order):
            x = op.permute_dims(x, order)
        shape = [sizes[n] for n in others]
        x = op.reshape(x, [*shape[:place], extents.product(sizes[n] for n in found), *shape[place:]])
    return builder.bind(op.take(x, indices.offsets(builder, [*found.values()], [sizes[n] for n in found]), place))


def _masked_put(use: Use, builder: RelaxBuilder) -> Graph | None:
    """`x[mask] = value`, where all that the mask selects take the same value."""
    x, values = use.arguments["self"], builder.cast(use.arguments["values"], use.dtype)
    (axis, mask), *more = [(n, index) for n, index in enumerate(use.arguments["indices"]) if index is not None]
    if more or not _is_mask(builder, mask):
        return None
    after = x.ty.ndim - axis - mask.ty.ndim
    if not all(extents.is_exactly(size, 1) for size in builder.sizes(values)[: max(values.ty.ndim - after, 0)]):
        return None
    mask = op.reshape(builder.cast(mask, "bool"), [*builder.sizes(mask), *[1] * after])
    return builder.bind(op.where(mask, op.add(x, values) if use.arguments["accumulate"] else values, x))


def _index_put(use: Use, builder: RelaxBuilder) -> Graph:
    if (result := _masked_put(use, builder)) is not None:
        return result
    x, (found, place) = use.arguments["self"], _advanced(use, builder)
    sizes = builder.sizes(x)
    others = [n for n in range(len(sizes)) if n not in found]
    common, after = builder.sizes(indices.offsets(builder, [*found.values()], [1] * len(found))), len(others) - place
    coordinates = {n: builder.bind(op.reshape(i, [*builder.sizes(i), *[1] * after])) for n, i in found.items()}
    for at, n in enumerate(others):
        coordinates[n] = builder.positions(sizes[n], len(others) - at - 1 + len(common) * (at < place))
    ordered = [_ranked(builder, coordinates[n]) for n in range(len(sizes))]
    shape = [*(sizes[n] for n in others[:place]), *common, *(sizes[n] for n in others[place:])] or [1]
    values = builder.cast(use.arguments["values"], use.dtype)
    values = builder.bind(op.broadcast_to(op.reshape(values, builder.sizes(values)[-len(shape) :]), shape))
    if not use.arguments["accumulate"] and extents.known(*shape):
        return builder.bind(op.index_put(x, relax.Tuple(ordered), values))
    # TVM's index_put broadcasts no symbolic sizes, and its threads race to add to a repeated index.
    flat = [op.reshape(part, [-1]) for part in (x, indices.offsets(builder, ordered, sizes), values)]
    return builder.reshape_like(op.scatter_elements(*flat, 0, "add" if use.arguments["accumulate"] else "update"), x)


INDEXING: dict[str, Callable[[Use, RelaxBuilder], Graph]] = {
    "select.int": _select,
    "slice.Tensor": _slice,
    "index_select.default": _index_select,
    "embedding.default": _embedding,
    "take.default": _take,
    "gather.default": _gather,
    "index.Tensor": _index,
    "index_put.default": _index_put,
    **dict.fromkeys(("scatter.src", "scatter.value"), partial(_scatter, "update")),
    "scatter_add.default": partial(_scatter, "add"),
    **dict.fromkeys(("slice_scatter.default", "select_scatter.default"), _slice_scatter),
}
