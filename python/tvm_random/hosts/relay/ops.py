"""Registers operators with Relay, in a form that stock `relay.build` fuses and then leaves to our schedule.

A draw is `draw(anchor(), key, fence(parameter), ...)`. Relay hands a fused group to the schedule of its one
OUT_ELEMWISE_FUSABLE operator, but fuses no producer into that operator. So the anchor takes that role, and the draw is
merely elementwise. A fence adds an axis of 1, which keeps a dense or a convolution from claiming the draw first.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import relay, te, tir, topi
from tvm.relay.op import OpPattern
from tvm.relay.op import op as registry

import topi_kernels
from topi_kernels import _tvm, extents
from topi_kernels._tvm import Tensor
from topi_kernels.extents import Shape
from topi_kernels.lower import finish

from ...ops.base import NEGATIVE_SIZE, OPS, Call, Graph, Op, Type
from ...ops.options import decode, encode
from .exprs import from_relay, to_relay

PREFIX = "tvm_random."
_ATTRS = "relay.attrs.ScatterNDAttrs"  # One string. Unlike DictAttrs, it survives printing and parsing.
_LONGEST_CHAIN = 16  # Of key operators in one kernel. Short pieces compile in linear time, and repeat.
_PATTERNS = {"draw": OpPattern.ELEMWISE, "key": OpPattern.BROADCAST, "routine": OpPattern.OPAQUE}


@dataclass(frozen=True)
class _Structure:
    """A node that is compared by its structure."""

    node: Any

    def __hash__(self) -> int:
        return int(tvm.ir.structural_hash(self.node))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Structure) and bool(tvm.ir.structural_equal(self.node, other.node))


@functools.lru_cache(maxsize=4096)
def _inferred(relation: Callable, text: str, types: _Structure) -> tuple[Any, str] | None:
    """Relay asks again after every pass. It gets a new type each time, since its solver merges types by identity."""
    found = list(types.node)
    if any(isinstance(one, relay.IncompleteType) for one in found):
        return None
    result = relation(text, found)
    return result.shape, result.dtype


def _define(
    name: str, inputs: Sequence[str], pattern: int, relation: Callable, compute: Callable, shapes: Callable
) -> None:
    def strategy(attrs: Any, tensors: Any, result: Any, target: Any) -> Any:
        chosen = registry.OpStrategy()
        chosen.add_implementation(
            lambda attrs, tensors, result: [compute(attrs.mode, list(tensors), result, target)],
            lambda attrs, outputs, target: topi_kernels.schedule(outputs[0], target),
            name=f"{PREFIX}{name}.{target.kind.name}",
        )
        return chosen

    def typed(types: Any, attrs: Any) -> Any:
        result = _inferred(relation, attrs.mode, _Structure(types))
        return result and relay.TensorType(*result)

    full = PREFIX + name
    registry.register(full)
    op = registry.get(full)
    op.set_num_inputs(len(inputs))
    for argument in inputs:
        op.add_argument(argument, "Tensor", "")
    op.set_attrs_type_key(_ATTRS)
    op.add_type_rel(full, typed)
    registry.register_pattern(full, pattern)
    registry.register_stateful(full, True)  # Or FoldConstant would bake a draw from a constant key into the library.
    generic = tvm.target.get_native_generic_func(f"{full}.strategy")
    generic.set_default(strategy)
    registry.register_strategy(full, generic)
    registry.register_shape_func(full, name == "shaped", lambda attrs, ins, _: [_vector(shapes(attrs.mode, list(ins)))])


def _make(name: str, arguments: Sequence[Graph], text: str = "") -> Graph:
    return relay.Call(registry.get(PREFIX + name), list(arguments), tvm.ir.make_node(_ATTRS, mode=text))


def _checked_sizes(text: str, sizes: Tensor) -> Shape:
    """Run-time sizes, through a stage that refuses a negative one. The text names the operator that asked for them."""

    def body(inputs: list[Any], outputs: list[Any]) -> Any:
        entries = [inputs[0][n] for n in range(int(sizes.shape[0]))]
        refusal = _tvm.assertion(tir.all(*(size >= 0 for size in entries)), f"{text or 'a draw'}: {NEGATIVE_SIZE}")
        return _tvm.sequence([refusal, *(tir.BufferStore(outputs[0], size, [n]) for n, size in enumerate(entries))])

    return _entries(te.extern([sizes.shape], [sizes], body, "sizes", "int64"))


def _vector(shape: Shape) -> Tensor:
    def element(i: Any) -> Any:
        result = extents.expr(0)
        for axis, size in enumerate(shape):
            result = tir.Select(i == axis, extents.expr(size), result)
        return result

    return te.compute((len(shape),), element, "shape") if shape else te.compute((), lambda: extents.expr(0), "shape")


def _entries(vector: Tensor) -> Shape:
    return tuple(extents.extent(vector[n]) for n in range(int(vector.shape[0]))) if vector.shape else ()


_define(
    "anchor",
    [],
    OpPattern.OUT_ELEMWISE_FUSABLE,
    lambda text, types: relay.TensorType((), "int32"),
    lambda text, tensors, *_: te.compute((), lambda: tir.const(0, "int32"), "anchor", topi.tag.ELEMWISE),
    lambda text, shapes: (),
)
_define(
    "fence",
    ["data"],
    OpPattern.BROADCAST,
    lambda text, types: relay.TensorType([*types[0].shape, 1], types[0].dtype),
    lambda text, xs, *_: te.compute([*xs[0].shape, 1], lambda *at: xs[0](*at[:-1]), "fence", topi.tag.BROADCAST),
    lambda text, shapes: (*_entries(shapes[0]), 1),
)
# An empty tensor that carries run-time sizes in its shape, where operators can see them without a look at any data.
_define(
    "shaped",
    ["sizes"],
    OpPattern.OPAQUE,
    lambda text, types: relay.TensorType([*[relay.Any()] * int(types[0].shape[0]), 0], "int8"),
    lambda text, _, result, target: te.compute(result.shape, lambda *_: tir.const(0, "int8"), "shaped"),
    lambda text, data: (*_checked_sizes(text, data[0]), 0),
)
registry.register_gradient(PREFIX + "anchor", lambda call, grad: [])
registry.register_gradient(PREFIX + "fence", lambda call, grad: [relay.squeeze(grad, [-1])])
registry.register_gradient(PREFIX + "shaped", lambda call, grad: [relay.zeros_like(call.args[0])])


def _slots(op: Op) -> list[str]:
    return ["anchor"] * (op.kind == "draw") + list(op.operands)


def _is_fenced(op: Op, name: str) -> bool:
    return op.kind == "draw" and name not in ("key", "shape")


def _unpack(op: Op, text: str, inputs: Sequence[Any], sizes: Callable[[Any], Shape]) -> tuple[dict, dict, Shape]:
    """The constants, the operands that are tensors, and the shape asked for. In the text, -1 is a run-time size."""
    options, names = decode(text)
    given = {name: item for name, item in zip(_slots(op), inputs, strict=True) if name in names}
    run_time = iter(sizes(given.pop("shape")) if "shape" in given else ())
    return options, given, tuple(next(run_time) if size < 0 else size for size in options.pop("sizes", ()))


def _as_call(op: Op, text: str, types: Sequence[Any], convert: Callable[[Any], Type]) -> Call:
    options, given, shape = _unpack(op, text, types, lambda item: convert(item).shape)
    found = {name: convert(item) for name, item in given.items()}
    return Call(
        op, options, {n: Type(t.shape[:-1], t.dtype) if _is_fenced(op, n) else t for n, t in found.items()}, shape
    )


def parse(expr: Graph) -> tuple[Op, dict[str, Any], dict[str, Graph]] | None:
    """The operator, the constants and the tensors of a call, if it is one of ours."""
    op = OPS.get(expr.op.name.removeprefix(PREFIX)) if getattr(expr.op, "name", "").startswith(PREFIX) else None
    if op is None:
        return None
    options, names = decode(expr.attrs.mode)
    return op, options, {name: item for name, item in zip(_slots(op), expr.args, strict=True) if name in names}


def register(op: Op) -> None:
    def compute(text: str, inputs: list[Tensor], result: Any, target: Any) -> Tensor:
        options, tensors, shape = _unpack(op, text, inputs, extents.shape_of)
        tensors = {name: _unfenced(t) if _is_fenced(op, name) else t for name, t in tensors.items()}
        output = op.lower(options, tensors, shape)
        is_ours = op.kind == "routine" or (op.kind == "draw" and isinstance(inputs[0].op, te.ComputeOp))  # The anchor.
        return output if is_ours else finish(output, result.shape, target)

    _define(
        op.name,
        _slots(op),
        _PATTERNS[op.kind],
        lambda text, types: to_relay(op.infer(_as_call(op, text, types, from_relay))),
        compute,
        lambda text, shapes: op.shape(_as_call(op, text, shapes, lambda vector: Type(_entries(vector), ""))),
    )
    registry.register_gradient(PREFIX + op.name, lambda expr, grad: _gradient(op, expr, grad))


def _unfenced(tensor: Tensor) -> Tensor:
    return te.compute(tensor.shape[:-1], lambda *at: tensor(*at, 0), "unfenced", topi.tag.INJECTIVE)


def _gradient(op: Op, expr: Graph, grad: Graph) -> list[Graph]:
    call = _as_call(op, expr.attrs.mode, expr.type_args, from_relay)
    inputs = dict(zip(_slots(op), expr.args, strict=True))
    arguments = {n: relay.squeeze(inputs[n], [-1]) if _is_fenced(op, n) else inputs[n] for n in call.types}
    found = op.gradient(call, arguments, grad)

    def of(name: str) -> Graph:
        if name not in found or name not in call.types or "float" not in call.types[name].dtype:
            return relay.zeros_like(inputs[name])
        if found[name] is None:
            return relay.full_like(inputs[name], relay.const(math.nan))
        total = found[name] if name == "x" else relay.collapse_sum_like(found[name], arguments[name])
        return relay.expand_dims(relay.cast(total, call.types[name].dtype), -1)

    return [of(name) for name in inputs]


def _chain_length(key: Graph | None) -> int:
    """How many key operators in a row made `key`, as far as the limit."""
    for length in range(_LONGEST_CHAIN):
        parsed = parse(key) if isinstance(key, relay.Call) else None
        if parsed is None or parsed[0].kind != "key":
            return length
        key = parsed[2].get("key")
    return _LONGEST_CHAIN


def call(use: Call, tensors: dict[str, Graph], infer: Callable[[Call], Type] | None) -> Graph:
    op, options = use.op, dict(use.options)
    if use.shape:
        options["sizes"] = tuple(size if extents.known(size) else -1 for size in use.shape)
    if run_time := [relay.reshape(relay.cast(size, "int64"), [1]) for size in use.shape if not extents.known(size)]:
        tensors = {**tensors, "shape": _make("shaped", [relay.concatenate(run_time, 0)], op.name)}
        use.shape = tuple(size if extents.known(size) else tir.Var("?", "int64") for size in use.shape)
    if infer:
        infer(use)

    if op.kind == "key" and _chain_length(tensors.get("key")) == _LONGEST_CHAIN:
        tensors = {**tensors, "key": relay.annotation.stop_fusion(tensors["key"])}

    def argument(name: str) -> Graph:
        if name not in tensors:  # Relay's operators have a fixed number of inputs.
            return _make("anchor", []) if name == "anchor" else relay.const(0, "int32")
        return _make("fence", [tensors[name]]) if _is_fenced(op, name) else tensors[name]

    return _make(op.name, [argument(name) for name in _slots(op)], encode(options, tensors))
