"""A loop as a function that halves its range. The virtual machine recurses on the C++ stack, and so goes log n deep."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tvm import relax, tirx

from topi_kernels import _tvm, extents
from topi_kernels.fusion.graph import postorder

from ...core.op import INTEGERS, Graph, Type
from .binding import TraceBuilder, bound, operands_of, with_operands
from .exprs import constant_value, is_graph, scalar_tensor, type_of


def _builder(op: str) -> Any:
    if relax.BlockBuilder.current() is None:
        raise ValueError(f"{op}: it adds a function to the module, so call it inside jit or a BlockBuilder's function.")
    return relax.BlockBuilder.current()


def as_size(op: str, name: str, count: Any) -> Any:
    if not is_graph(count) or constant_value(count) is not None:
        return count
    builder, size = _builder(op), tirx.Var("count", "int64")
    found = type_of(op, name, count := bound(builder, count))
    if found is None or found.shape or found.dtype not in INTEGERS:
        raise TypeError(f"{op}: {name} must be an int or an integer scalar, got {found}.")
    as_shape = relax.op.tensor_to_shape(relax.op.reshape(relax.op.astype(count, "int64"), (1,)))
    builder.match_cast(builder.emit(as_shape), relax.ShapeType([size]))
    return size


class _Body:
    """A step's results as expressions of parameters alone: its own, and one for each value from outside."""

    def __init__(self, builder: Any, trace: Callable[[], Any], variables: Sequence[Graph]) -> None:
        builder._begin_dataflow_block()  # To catch what the step emits, as the operators of `nn` do.
        try:
            results, drawn = trace()
        finally:
            bindings = builder._end_block().bindings
        if not all(isinstance(binding, relax.VarBinding) for binding in bindings):
            raise TypeError(
                "loop: body must not use match_cast, or a loop with a run-time count. Name sizes outside it."
            )
        drawn = set(drawn)
        emitted = {binding.var: binding.value for binding in bindings}
        self._builder, self._varying = builder, set(variables)
        self.outside: dict[Graph, Graph] = {}  # From each value to its parameter.

        def operands(node: Graph) -> list[Graph]:
            return [emitted[node]] if node in emitted else operands_of(node)

        new: dict[Graph, Graph] = {}
        for node in postorder(results, operands, hash):
            parts = [new[operand] for operand in operands(node)]
            if node in emitted:
                new[node] = parts[0]
            elif self._varying.intersection(parts) or node in drawn:
                self._varying.add(new.setdefault(node, with_operands(node, list(map(self._inside, parts)))))
            else:
                unchanged = all(a.same_as(b) for a, b in zip(parts, operands(node), strict=True))
                new[node] = node if unchanged and parts else with_operands(node, parts)
        self.results = [self._inside(new[result]) for result in results]

    def _inside(self, value: Graph) -> Graph:
        if isinstance(value, relax.Tuple) and value not in self._varying:
            return relax.Tuple(list(map(self._inside, value.fields)))
        if (
            value in self._varying
            or not is_graph(value)
            or not isinstance(value, (relax.Call, relax.TupleGetItem, relax.Var))
        ):
            return value
        value = bound(self._builder, value)
        return self.outside.setdefault(value, relax.Var("outside", value.ty))


def _function(parameters: list[Graph], body: Graph, result: Any) -> Any:
    """With variables of its own, symbolic sizes included."""
    return relax.utils.copy_with_new_vars(relax.BlockBuilder().normalize(relax.Function(parameters, body, result)))


def loop(
    count: Any,
    step: Callable[[Graph, list[Graph]], tuple[list[Graph], list[Graph]]],
    state: list[Graph],
    check: Callable[[int, Type | None, Type | None], None],
    needed: list[Graph],
) -> list[Graph]:
    builder, (start, length) = _builder("loop"), (tirx.Var(name, "int64") for name in ("i", "length"))
    state = [bound(builder, tensor) for tensor in state]
    i, carried = relax.Var("i", relax.TensorType((), "int64")), [relax.Var("state", tensor.ty) for tensor in state]
    body = _Body(builder, lambda: step(i, carried), [i, *carried])
    list(map(body._inside, needed))
    tensors, result = [*body.outside.values(), *carried], relax.TupleType([tensor.ty for tensor in state])

    inner = TraceBuilder()
    inner._begin_dataflow_block()
    inner.emit_normalized(relax.VarBinding(i, inner.normalize(scalar_tensor("loop", "i", start))))
    results = inner.bound(relax.Tuple(body.results))
    for n, pair in enumerate(zip(carried, results.fields, strict=True)):
        check(n, *(type_of("loop", "state", tensor) for tensor in pair))
    checked = [
        x if _tvm.equal(x.ty, to.ty) else inner.match_cast(x, to.ty)
        for x, to in zip(results.fields, carried, strict=True)
    ]
    output = inner.emit_output(relax.Tuple(checked))
    one_step = relax.SeqExpr([inner._end_block()], output)

    draft = relax.Function(tensors, one_step, result)
    named = {*relax.analysis.free_symbolic_vars(draft), *relax.analysis.defined_symbolic_vars(draft)} - {start}
    sizes = sorted(named, key=lambda size: size.name)
    parameters = [relax.Var("range", relax.ShapeType([start, length, *sizes])), *tensors]
    again = builder.add_func(_function(parameters, one_step, result), "loop")

    def call(first: Any, steps: Any, arguments: Sequence[Graph]) -> Graph:
        return relax.Call(again, [relax.ShapeExpr([extents.expr(first), extents.expr(steps), *sizes]), *arguments])

    middle = call(start, length // 2, tensors)
    later = [*body.outside.values(), *(relax.TupleGetItem(middle, n) for n in range(len(state)))]
    halves = call(start + length // 2, length - length // 2, later)
    choice = relax.If(length > 1, halves, relax.If(length > 0, one_step, relax.Tuple(carried)))
    builder.update_func(again, _function(parameters, choice, result))
    last = call(0, count, [*body.outside, *state])
    return [relax.TupleGetItem(last, n) for n in range(len(state))]
