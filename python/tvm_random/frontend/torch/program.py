"""Relax's importer for `torch.export`, with a key and the random operators."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from math import prod
from operator import add, floordiv, mod, mul
from typing import Any

import numpy as np
import torch
from tvm import relax, tirx
from tvm.relax.frontend.torch.exported_program_translator import ExportedProgramImporter

from topi_kernels import extents

from ...array import Array
from ...hosts import host
from ...ops import keys
from ..errors import UnsupportedModel, blaming, host_importer
from ..stream import Stream
from ..symbols import as_operand, bind, checked
from . import mending
from .eager import Eager, check_imitated
from .graph import (
    NAME,
    add_key,
    arguments_of,
    constant_indices,
    decomposed,
    draws_of,
    drop_generators,
    nodes_of,
    op_name,
    place_of,
)
from .indexing import INDEXING
from .ops import CONVERTERS, Use
from .stock import STOCK

_ARITHMETIC = {"Add": add, "Mul": mul, "FloorDiv": floordiv, "Mod": mod, "Min": extents.smaller, "Max": extents.larger}


def _has_symbolic_sizes(node: Any) -> bool:
    values = [other.meta.get("val") for other in (node, *node.all_input_nodes)]
    return any(isinstance(size, torch.SymInt) for value in values for size in getattr(value, "shape", [value]))


def _as_extent(size: Any, symbols: dict[str, Any]) -> Any:
    """From one of torch's sizes."""
    size = size.node.expr if isinstance(size, torch.SymInt) else size
    if isinstance(size, int) or size.is_Integer:
        return int(size)
    if size.is_Symbol:
        return symbols[size.name]
    return reduce(_ARITHMETIC[type(size).__name__], (_as_extent(part, symbols) for part in size.args))


def _bound(result: Any) -> Any:
    """A converter's results, with no Array among them: TVM's importer tests and compares what it holds."""
    if isinstance(result, list):
        return list(map(_bound, result))
    return bind(result) if isinstance(result, Array) else result


class _Importer(ExportedProgramImporter):
    convert_map: dict[str, Any]

    def __init__(self, program: Any, engine: str, eager: Eager | None, *, weights_are_fixed: bool) -> None:
        super().__init__()
        self._engine, self._eager, self._main = engine, eager, program.graph_module
        self._numbers = {node: n for n, node in enumerate(draws_of(program))}
        self._indices = constant_indices(program, INDEXING) if weights_are_fixed else {}
        self._holders: dict[Any, Any] = {}
        add_key(program.graph_module, self._holders)
        self.convert_map |= {name: partial(self._convert_stock, self.convert_map.get(name)) for name in STOCK}
        self.convert_map |= dict.fromkeys(INDEXING, self._convert_indexing)
        self.convert_map["native_dropout.default"] = self._convert_random
        for node in self._numbers:
            if op_name(node) not in CONVERTERS:
                raise UnsupportedModel(
                    f"{place_of(node)} is random, and has no converter. Use rand or randn, or pass it as input."
                )
            self.convert_map[node.target.__name__] = self._convert_random
        for node in nodes_of(program.graph_module):
            if node.op == "call_function" and node.target.__name__ not in self.convert_map:
                raise UnsupportedModel(f"{place_of(node)} has no converter in TVM. Write it with other operators.")
        self.convert_map = {name: partial(self._convert, converter) for name, converter in self.convert_map.items()}

    def create_input_vars(self, program: Any) -> tuple[Any, Any, Any]:
        weights, inputs, ranges = super().create_input_vars(program)
        name, sizes = self._holders[program.graph].name, [n for x in inputs.values() for n in x.ty.shape.values]
        self._symbols = {size.name: size for size in sizes if isinstance(size, tirx.Var)}
        return weights, {name: (self._eager.state_input if self._eager else keys.key_input)(name), **inputs}, ranges

    def _use(self, node: Any) -> Use:
        value, arguments = node.meta["val"], self._retrieve_args(arguments_of(node))
        several = isinstance(value, (tuple, list))
        return Use(
            {
                name: list(map(as_operand, x)) if name == "indices" and isinstance(x, list | tuple) else as_operand(x)
                for name, x in arguments.items()
            },
            self._convert_data_type(getattr(value[0] if several else value, "dtype", torch.int64)),
            1 + max((user.args[1] for user in node.users if several), default=0),
        )

    def _convert(self, converter: Callable[[Any], Any], node: Any) -> Any:
        with host_importer(place_of(node), symbolic=lambda: _has_symbolic_sizes(node)):
            result = _bound(converter(node))
            if not isinstance(getattr(result, "ty", None), relax.TensorType):
                return result
            if result.ty.shape is not None:
                return self._as_in_torch(result, node.meta.get("val"))
            # TVM cannot prove that the operands' sizes agree. torch has, from the ranges of the symbols.
            for operand in node.all_input_nodes:
                if isinstance(value := operand.meta.get("val"), torch.Tensor):
                    with suppress(KeyError):  # It depends on data.
                        shape = [_as_extent(size, self._symbols) for size in value.shape]
                        self.env[operand] = bind(checked(as_operand(self.env[operand]), shape))
            return _bound(converter(node))

    def _as_in_torch(self, result: Any, value: Any) -> Any:
        """With torch's dtype. A size other than torch's shows that TVM's converter has misread the node."""
        if not isinstance(value, torch.Tensor):
            return result
        result = as_operand(result)
        ours, theirs = list(result.shape), list(value.shape)
        if extents.known(*ours, *theirs) and prod(ours) != prod(theirs):
            raise ValueError(f"its result has the shape {ours}, not {theirs}")
        return bind(result.astype(str(value.dtype).removeprefix("torch.")))

    def _convert_stock(self, otherwise: Any, node: Any) -> Any:
        result = STOCK[node.target.__name__](self._use(node))
        return otherwise(node) if result is None else result

    def _convert_indexing(self, node: Any) -> Any:
        self.env |= {x: host.constant(self._indices[x]) for x in node.all_input_nodes if x in self._indices}
        with blaming(place_of(node)):
            result = INDEXING[node.target.__name__](self._use(node))
        if node.target.__name__ == "slice.Tensor":
            # torch knows a simpler length, from the ranges of the symbols, and later operators count on that one.
            with suppress(KeyError):  # It depends on data.
                if node.graph.owning_module is self._main:
                    return checked(result, [_as_extent(n, self._symbols) for n in node.meta["val"].shape])
        return result

    def _convert_random(self, node: Any) -> Any:
        holder = self._holders[node.graph]
        if node not in self._numbers:  # A dropout that is switched off.
            x = self.env[node.args[0]]
            return [x, np.ones_like(as_operand(x), bool)]
        with blaming(place_of(node)):
            use = self._use(node)
            if self._eager is None:
                key = keys.fold_in(self.env[holder], self._numbers[node])
                return CONVERTERS[op_name(node)](use, Stream(key, self._engine))
            state, values = self._eager.draw(as_operand(self.env[holder]), op_name(node), use)
            self.env[holder] = bind(state)
            return values


def convert(program: Any, engine: str, eager: Eager | None, keep_params_as_input: bool) -> Any:
    if not isinstance(program, torch.export.ExportedProgram):
        raise TypeError(
            f"{NAME}: program must be an ExportedProgram, got {type(program).__name__}. "
            "Make one with torch.export.export(model, args)."
        )
    core = decomposed(
        program,
        CONVERTERS,
        mending.DECOMPOSITIONS,
        through_uniforms=eager is None,
        differentiable=keep_params_as_input,
    )
    if eager:
        check_imitated(eager, program, core)
    mending.check(core)
    mending.promote(core)
    drop_generators(core)
    importer = _Importer(core, engine, eager, weights_are_fixed=not keep_params_as_input)
    with host_importer(NAME):
        return importer.from_exported_program(
            core,
            keep_params_as_input=keep_params_as_input,
            unwrap_unit_return_tuple=False,
            no_bind_return_tuple=keep_params_as_input,  # Which relax.transform.Gradient needs.
            custom_convert_map=None,
        )
