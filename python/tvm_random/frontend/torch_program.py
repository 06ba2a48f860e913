"""Relax's importer for `torch.export`, with a key and the random operators."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from tvm import relax
from tvm.relax.frontend.torch.exported_program_translator import ExportedProgramImporter

from ..compat import torch_cuda
from ..core.op import Graph
from ..hosts import host
from ..ops import keys
from .builder import Stream
from .errors import UnsupportedModel, blaming, host_importer
from .relax_builder import RelaxBuilder
from .torch_ops import CONVERTERS, Use

_NAME = "from_exported_program"
_STANDARD = {"from": 0, "to": 1, "mean": 0, "std": 1}  # With these, uniform_ is rand and normal_ is randn.
_ON_CUDA = {
    **dict.fromkeys(("rand", "rand_like", "uniform"), "rand"),
    **dict.fromkeys(("randn", "randn_like", "normal_functional"), "randn"),
}


def _arguments(node: Any) -> dict[str, Any]:
    schema = node.target._schema.arguments
    given = dict(zip((argument.name for argument in schema), node.args, strict=False))
    return {argument.name: argument.default_value for argument in schema} | given | dict(node.kwargs)


def _is_random(node: Any) -> bool:
    """torch tags every operator that may draw. Dropout, attention and recurrent layers can be told not to."""
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    arguments = _arguments(node)
    switches = ["train", "training", "dropout", "dropout_p", *["p"] * ("dropout" in _op_name(node))]
    return arguments.get("num_layers") != 1 and not any(arguments.get(switch) in (False, 0) for switch in switches)


def _op_name(node: Any) -> str:
    return node.target.overloadpacket.__name__ if node.target.namespace == "aten" else str(node.target)


def _place(node: Any) -> str:
    return f"{_NAME}: {node.target} (node {node.name!r})"


def _nodes(module: Any) -> Iterator[Any]:
    """In order, with a branch's nodes where it is called."""
    for node in module.graph.nodes:
        for argument in node.all_input_nodes:
            if argument.op == "get_attr" and isinstance(
                inner := getattr(module, argument.target, None), torch.fx.GraphModule
            ):
                yield from _nodes(inner)
        yield node


def _draws(program: Any) -> list[Any]:
    return list(filter(_is_random, _nodes(program.graph_module)))


def _decomposed(program: Any) -> Any:
    """A new program, in the core operators that TVM imports. In it, dropout inside other operators has come out."""
    for node in _draws(program):
        if _arguments(node).get("generator") is not None:
            raise UnsupportedModel(f"{_place(node)} has a generator of its own. Remove it: the key is the generator.")
        if "num_layers" in _arguments(node):
            raise UnsupportedModel(
                f"{_place(node)} has dropout between its layers, which torch's decomposition would leave out. "
                "Stack single layers with nn.Dropout between them, or call eval() on this one."
            )
    table = torch.export.default_decompositions()
    for op in list(table.keys()):
        if getattr(op, "namespace", None) == "aten" and op.overloadpacket.__name__ in CONVERTERS:
            table.pop(op)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # torch's own use of torch.
        return program.run_decompositions(table)


def _add_key(module: Any, holders: dict[Any, Any]) -> None:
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
            _add_key(getattr(module, branch.target), holders)


def _check_on_cuda(node: Any, main: Any) -> None:
    """A GPU has one generator for all operators, so one draw that is not imitated would shift all that follow."""
    arguments, name = _arguments(node), _op_name(node)
    filled = arguments["self"] if name in ("uniform", "normal_functional") else node
    if name not in _ON_CUDA or any(arguments.get(option, usual) != usual for option, usual in _STANDARD.items()):
        reason = "is not rand or randn"
    elif node.graph is not main:
        reason = "is inside a branch"
    elif not filled.meta["val"].is_contiguous():
        reason = "fills a tensor that is not contiguous"
    else:
        return
    raise UnsupportedModel(f"{_place(node)} {reason}, so it would not match a GPU. Import without torch_cuda.")


class _Importer(ExportedProgramImporter):
    def __init__(self, program: Any, engine: str, device: Any) -> None:
        super().__init__()
        self._engine, self._device = engine, device
        self._numbers = {node: n for n, node in enumerate(_draws(program))}
        self._holders: dict[Any, Any] = {}
        _add_key(program.graph_module, self._holders)
        self.convert_map["native_dropout.default"] = self._convert_random
        self.convert_map |= dict.fromkeys(("empty.memory_format", "empty_permuted.default"), self._blank)
        for node in self._numbers:
            if _op_name(node) not in CONVERTERS:
                raise UnsupportedModel(
                    f"{_place(node)} is random, and has no converter. Build it from rand or randn, or pass it as input."
                )
            if device is not None:
                _check_on_cuda(node, program.graph)
            self.convert_map[node.target.__name__] = self._convert_random

    def create_input_vars(self, program: Any) -> tuple[Any, Any, Any]:
        weights, inputs, ranges = super().create_input_vars(program)
        name = self._holders[program.graph].name
        key = keys.key_input(name) if self._device is None else torch_cuda.state_input(name)
        return weights, {name: key, **inputs}, ranges

    def _blank(self, node: Any) -> Graph:
        """The tensor that an in-place draw fills. TVM's own converter takes no symbolic sizes."""
        dtype = self._convert_data_type(node.meta["val"].dtype)
        return self.block_builder.emit(relax.op.zeros(self.retrieve_args(node)[0], dtype))

    def _convert_random(self, node: Any) -> Any:
        builder, holder, value = RelaxBuilder(self.block_builder), self._holders[node.graph], node.meta["val"]
        if node not in self._numbers:  # A dropout that is switched off.
            x = self.env[node.args[0]]
            return [x, builder.ones_like(x, "bool")]
        several = isinstance(value, (tuple, list))
        with blaming(_place(node)):
            arguments = self._retrieve_args(_arguments(node))
            use = Use(
                {name: builder.bind(x) if host.is_graph(x) else x for name, x in arguments.items()},
                self._convert_data_type((value[0] if several else value).dtype),
                1 + max((user.args[1] for user in node.users if several), default=0),
            )
            if self._device is None:
                key = builder.bind(keys.fold_in(self.env[holder], self._numbers[node]))
                return CONVERTERS[_op_name(node)](use, Stream(builder, key, self._engine))
            draw = getattr(torch_cuda, _ON_CUDA[_op_name(node)])
            state, values = draw(self.env[holder], use.shape(builder), use.dtype, device=self._device)
            self.env[holder] = builder.bind(state)
            return builder.bind(values)


def convert(program: Any, engine: str, device: Any) -> Any:
    if not isinstance(program, torch.export.ExportedProgram):
        raise TypeError(
            f"{_NAME}: program must be an ExportedProgram, got {type(program).__name__}. "
            "Make one with torch.export.export(model, args)."
        )
    core = _decomposed(program)
    importer = _Importer(core, engine, device)
    if device is not None and len(_draws(core)) < len(_draws(program)):
        raise UnsupportedModel(
            f"{_NAME}: the program has a draw whose values it never uses. torch removes it here, but on a GPU it would "
            "move the generator on. Return its values, or import without torch_cuda."
        )
    with host_importer(_NAME):
        return importer.from_exported_program(
            core,
            keep_params_as_input=False,
            unwrap_unit_return_tuple=False,
            no_bind_return_tuple=False,
            custom_convert_map=None,
        )
