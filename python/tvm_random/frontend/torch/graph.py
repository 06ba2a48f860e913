"""Reads an exported program, and rewrites it in the operators that can be imported."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.export.graph_signature import InputKind

from ..errors import UnsupportedModel

NAME = "from_exported_program"
_LARGEST_MATRIX = 128
aten = torch.ops.aten


def arguments_of(node: Any) -> dict[str, Any]:
    schema = node.target._schema.arguments
    given = dict(zip((argument.name for argument in schema), node.args, strict=False))
    return {argument.name: argument.default_value for argument in schema} | given | dict(node.kwargs)


def is_random(node: Any) -> bool:
    """torch tags every operator that may draw. Dropout, attention and recurrent layers can be told not to."""
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    arguments = arguments_of(node)
    switches = ["train", "training", "dropout", "dropout_p", *["p"] * ("dropout" in op_name(node))]
    return arguments.get("num_layers") != 1 and not any(arguments.get(switch) in (False, 0) for switch in switches)


def op_name(node: Any) -> str:
    return node.target.overloadpacket.__name__ if node.target.namespace == "aten" else str(node.target)


def place_of(node: Any) -> str:
    return f"{NAME}: {node.target} (node {node.name!r})"


def nodes_of(module: Any) -> Iterator[Any]:
    """In order, with a branch's nodes where it is called."""
    for node in module.graph.nodes:
        for argument in node.all_input_nodes:
            if argument.op == "get_attr" and isinstance(
                inner := getattr(module, argument.target, None), torch.fx.GraphModule
            ):
                yield from nodes_of(inner)
        yield node


def draws_of(program: Any) -> list[Any]:
    return list(filter(is_random, nodes_of(program.graph_module)))


def _columns(op: str, matrix: Any) -> range:
    if not isinstance(size := matrix.shape[-1], int) or size > _LARGEST_MATRIX:
        raise UnsupportedModel(
            f"{NAME}: {op} needs a fixed size of at most {_LARGEST_MATRIX}, got {size}. Do it before exporting."
        )
    return range(size)


def _cholesky(matrix: Any, *, upper: bool = False) -> Any:
    """A matrix that is not positive definite gives NaN."""
    columns = []
    for n in _columns("linalg_cholesky", matrix):
        column = matrix[..., n : n + 1] / matrix[..., n : n + 1, n : n + 1].sqrt()
        columns.append(column * (torch.arange(matrix.shape[-1])[:, None] >= n))
        matrix = matrix - columns[-1] * columns[-1].mT
    return torch.cat(columns, -1).mT if upper else torch.cat(columns, -1)


def _solve_triangular(a: Any, b: Any, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Any:
    if not left:
        return _solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    rows, order = [], -1 if upper else 1
    for n in _columns("linalg_solve_triangular", a)[::order]:
        rows.append(b[..., n : n + 1, :] / (1 if unitriangular else a[..., n : n + 1, n : n + 1]))
        b = b - a[..., n : n + 1] * rows[-1]
    return torch.cat(torch.broadcast_tensors(*rows[::order]), -2)


def _rrelu(
    x: Any, _: Any, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, generator: Any = None
) -> Any:
    slope = torch.rand_like(x) * (upper - lower) + lower if training else torch.full_like(x, (lower + upper) / 2)
    return torch.where(x > 0, x, x * slope), torch.where(x > 0, 1, slope)


def decomposed(
    program: Any, kept: Collection[str], extra: dict[Any, Any], *, through_uniforms: bool, differentiable: bool
) -> Any:
    """A new program, in core operators and the `kept` ones. In it, dropout inside other operators has come out.

    `through_uniforms` lets torch rewrite a draw as a formula of others, which has its law but not its values.
    """
    for node in draws_of(program):
        if "num_layers" in arguments_of(node):
            raise UnsupportedModel(
                f"{place_of(node)} has dropout between its layers, which torch's decomposition would leave out. "
                "Stack single layers with nn.Dropout between them, or call eval() on this one."
            )
    table = torch.export.default_decompositions()
    for op in list(table.keys()):
        if getattr(op, "namespace", None) == "aten" and op.overloadpacket.__name__ in kept:
            table.pop(op)
    table.update(get_decompositions([aten.masked_scatter, aten.var.dim, aten.sym_numel]) | extra)
    table.update({aten.linalg_cholesky.default: _cholesky, aten.linalg_solve_triangular.default: _solve_triangular})
    if differentiable:  # Relax has no gradients of these.
        table.update(get_decompositions([aten.clamp, aten.clamp_min, aten.clamp_max]))
    if through_uniforms:
        table.update(get_decompositions([aten.cauchy, aten.geometric, aten.log_normal]))
    if through_uniforms or not any(op_name(node).startswith("rrelu") for node in draws_of(program)):
        table[aten.rrelu_with_noise_functional.default] = _rrelu
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # torch's own use of torch.
        return program.run_decompositions(table)


def constant_indices(program: Any, operators: Collection[str]) -> dict[Any, Any]:
    """The values of the integer tensors that these operators take, where no input, weight or draw affects them."""
    signature, held = program.graph_signature, {**dict(program.named_buffers()), **program.constants}
    targets = {**signature.inputs_to_buffers, **signature.inputs_to_lifted_tensor_constants}
    values: dict[Any, Any] = {
        node: held[targets[node.name]]
        for node in program.graph.find_nodes(op="placeholder")
        if node.name in targets and targets[node.name] not in signature.buffers_to_mutate.values()
    }
    found: dict[Any, Any] = {}
    for node in nodes_of(program.graph_module):
        if not isinstance(node.target, torch._ops.OpOverload):
            continue
        if node.target.__name__ in operators:
            found |= {x: values[x] for x in node.all_input_nodes if x in values and _is_index(x)}
        if _is_index(node) and not is_random(node) and all(x in values for x in node.all_input_nodes):
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.get)
            with suppress(IndexError, RuntimeError):  # Its converter names the node.
                values[node] = node.target(*args, **kwargs)
    return {node: value.cpu().contiguous().numpy() for node, value in found.items()}


def _is_index(node: Any) -> bool:
    return getattr(node.meta.get("val"), "dtype", None) in (torch.int32, torch.int64)


def drop_generators(program: Any) -> None:
    """The key stands for all of them."""
    for node in nodes_of(program.graph_module):
        if node.kwargs.get("generator") is not None:
            node.update_kwarg("generator", None)
    for spec in list(program.graph_signature.input_specs):
        if spec.kind is InputKind.CUSTOM_OBJ and spec.arg.class_fqn == "torch._C.Generator":
            program.graph_signature.input_specs.remove(spec)
            program._constants = {name: value for name, value in program.constants.items() if name != spec.target}


def add_key(module: Any, holders: dict[Any, Any]) -> None:
    """Gives the graph a last placeholder, and passes it to every branch. `holders` maps each graph to that node."""
    graph = module.graph
    if graph in holders:
        return
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        names = (f"rng_{n}" if n else "rng" for n in itertools.count())
        holders[graph] = graph.placeholder(next(name for name in names if all(n.name != name for n in graph.nodes)))
    for node in graph.find_nodes(op="call_function", target=torch.ops.higher_order.cond):
        node.update_arg(3, (*node.args[3], holders[graph]))
        for branch in node.args[1:3]:
            add_key(getattr(module, branch.target), holders)
