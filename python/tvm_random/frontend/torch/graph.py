"""Reads an exported program, and rewrites it in the operators that can be imported."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch._decomp import decomposition_table, get_decompositions

from ..errors import UnsupportedModel, host_importer

NAME = "from_exported_program"
_LARGEST_MATRIX = 128
_ASSERTIONS = ("_assert", "sym_constrain_range", "_linalg_check_errors")
aten = torch.ops.aten


def arguments_of(node: Any) -> dict[str, Any]:
    schema = node.target._schema.arguments
    given = dict(zip((argument.name for argument in schema), node.args, strict=False))
    return {argument.name: argument.default_value for argument in schema} | given | dict(node.kwargs)


def is_operator(node: Any) -> bool:
    return isinstance(node.target, torch._ops.OpOverload)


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
    """With the operator that the user wrote, if the node is a part of that."""
    written = node.meta.get("torch_fn", ("", ""))[1].partition(".")[2].removesuffix(".default")
    origin = f", from {written}" if written not in str(node.target) else ""
    return f"{NAME}: {node.target} (node {node.name!r}{origin})"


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


def _geometric(x: Any, p: float, generator: Any = None) -> Any:
    """torch's own draws its uniforms in the type of the result, even if that holds integers."""
    return decomposition_table[aten.geometric.default](x if x.is_floating_point() else x.double(), p).to(x.dtype)


def decomposed(
    program: Any, kept: Collection[str], converter_of: Callable[[Any], Any], *, through_uniforms: bool
) -> Any:
    """A new program, of the `kept` operators and those with converters. Dropout has come out of other operators.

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
    for op, rule in decomposition_table.items():
        is_plain = op.namespace == "aten" and torch.Tag.nondeterministic_seeded not in getattr(op, "tags", ())
        if is_plain and op not in table and not converter_of(op) and not op._schema.is_mutable:
            table[op] = rule
    table.update({aten.linalg_cholesky.default: _cholesky, aten.linalg_solve_triangular.default: _solve_triangular})
    if through_uniforms:
        table.update(get_decompositions([aten.cauchy, aten.log_normal]) | {aten.geometric.default: _geometric})
    if through_uniforms or not any(op_name(node).startswith("rrelu") for node in draws_of(program)):
        table[aten.rrelu_with_noise_functional.default] = _rrelu
    with warnings.catch_warnings(), host_importer(f"{NAME}: decomposing {_uncommon(program)}"):
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # torch's own use of torch.
        core = program.run_decompositions(table)
    for module in core.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in [x for x in module.graph.nodes if is_operator(x) and op_name(x).startswith(_ASSERTIONS)]:
                module.graph.erase_node(node)
            module.graph.eliminate_dead_code(lambda node: node.op != "call_function" or is_random(node))
    return core


def _uncommon(program: Any) -> str:
    ops = [node.target for node in nodes_of(program.graph_module) if is_operator(node)]
    return ", ".join(dict.fromkeys(str(op) for op in ops if torch.Tag.core not in op.tags))


def _read_by(node: Any) -> list[Any]:
    """The inputs whose values matter to it."""
    if is_operator(node) and (op_name(node) in ("copy", "fill", "sym_size") or op_name(node).endswith("_like")):
        return [x for key, x in arguments_of(node).items() if key != "self" and isinstance(x, torch.fx.Node)]
    return list(node.all_input_nodes)


def check_stateless(program: Any) -> None:
    signature = program.graph_signature
    held = {**signature.inputs_to_buffers, **signature.inputs_to_parameters}
    changed = {*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()}
    sources: dict[Any, str] = {}
    for node in program.graph.nodes:
        if (buffer := held.get(node.name)) not in changed:
            buffer = next((sources[x] for x in _read_by(node) if x in sources), None)
        if buffer is not None:
            sources[node] = buffer
            if node.name in signature.user_outputs:
                raise UnsupportedModel(
                    f"{NAME}: an output depends on the buffer {buffer!r}, which the model changes. "
                    "Pass return_state=True, and give each call the buffers that the last one returned."
                )
