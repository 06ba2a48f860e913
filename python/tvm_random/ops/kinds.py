"""The three kinds of operator, one for each kind of kernel."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from topi_kernels import extents
from topi_kernels._tvm import Tensor, tir
from topi_kernels.extents import Extent, Shape
from topi_kernels.kernel import Draw, KeyFunction, Source

from .base import FLOATS, INTEGERS, NATIVE, Call, Graph, KeyType, Op, Type, batch_of, line_up

Gradient = Callable[[Call, dict[str, Graph], Graph], dict[str, Graph | None]]


@dataclass(frozen=True, eq=False, kw_only=True)
class DrawOp(Op):
    """Elementwise and fusible. Its shape is that of the operand `like` or `x`, or else the one asked for."""

    function: Callable[..., Any]
    source: Callable[[Call, str], Source]  # Given the result's dtype.
    dtypes: Collection[str] = FLOATS
    parameter_dtypes: Collection[str] = (*FLOATS, *INTEGERS)
    extras: tuple[str, ...] = ()  # Options that the function takes, and that are never tensors.
    loops: bool = False
    derivative: Gradient | None = None

    kind: ClassVar[Literal["draw"]] = "draw"

    @property
    def model(self) -> str | None:
        return next((name for name in ("like", "x") if name in self.operands), None)

    @property
    def parameters(self) -> list[str]:
        return [name for name in self.operands if name not in ("key", "shape", "offset", "like")]

    def shape(self, call: Call) -> Shape:
        return call.types[self.model].shape if self.model else (*batch_of(call), *call.shape)

    def dtype(self, call: Call) -> str:
        if self.model:
            call.expect(self.model, (*FLOATS, *INTEGERS, "bool") if "dtype" in call.options else self.dtypes)
            line_up(call, self.model)
        for name in self.parameters:
            if name in call.types:
                call.expect(name, self.parameter_dtypes)
                call.broadcasts(name, self.shape(call))
        if "offset" in call.types and call.expect("offset", INTEGERS).shape:
            call.fail(f"offset must be an int or a scalar tensor, got {call.types['offset']}.", TypeError)
        call.require("offset", lambda m: isinstance(m, int) and 0 <= m < 2**63, "an integer from 0 to 2**63 - 1")
        inherited = self.model if "dtype" not in call.options else None
        dtype = call.types[inherited].dtype if inherited else call.choose("dtype", self.dtypes)
        self.source(call, dtype)  # It may have limits of its own.
        return dtype

    def compute(self, call: Call, tensors: dict[str, Tensor], result: Type) -> Tensor:
        constants = {name: call.options[name] for name in (*self.parameters, *self.extras) if name in call.options}
        source, offset = self.source(call, result.dtype), call.options.get("offset", 0)
        return call.stage(
            Draw(self.function, constants, source=source, offset=offset, loops=self.loops), tensors, result
        )

    def gradient(self, call: Call, arguments: dict[str, Graph], grad: Graph) -> dict[str, Graph | None]:
        if self.derivative:
            return self.derivative(call, arguments, grad)
        return dict.fromkeys(self.parameters) if call.options.get("dtype") in FLOATS else {}


@dataclass(frozen=True, eq=False, kw_only=True)
class KeyOp(Op):
    """Makes keys, inside the kernel that uses them. Its operands broadcast against the batch of keys."""

    function: Callable[..., Any]
    makes: KeyType | None = None  # For an operator that takes no key.
    extras: tuple[str, ...] = ()
    fans_out: bool = False  # It makes as many keys from each as the shape asked for says.
    size: Callable[[Call], Extent] = field(default=lambda call: 0)  # See `Row.size`.

    kind: ClassVar[Literal["key"]] = "key"

    @property
    def parameters(self) -> list[str]:
        return [name for name in self.operands if name not in ("key", "shape", "like")]

    @property
    def _result(self) -> KeyType:
        return self.makes or self.key or NATIVE

    def shape(self, call: Call) -> Shape:
        batch = batch_of(call) if self.key else ()
        for name in self.parameters:
            batch = _broadcast(batch, call.types[name].shape) if name in call.types else batch
        return (*batch, *(call.shape if self.fans_out else ()), self._result.width)

    def dtype(self, call: Call) -> str:
        batch = self.shape(call)[:-1]
        for name in self.parameters:
            call.require(name, lambda value: not isinstance(value, float), "an integer")
            if name in call.types:
                call.expect(name, INTEGERS)
                call.broadcasts(name, batch)
        if self.key and not self.fans_out:
            call.broadcasts("key", (*batch, self.key.width))
        return self._result.dtypes[0]

    def compute(self, call: Call, tensors: dict[str, Tensor], result: Type) -> Tensor:
        constants = {name: call.options[name] for name in (*self.parameters, *self.extras) if name in call.options}
        return call.stage(
            KeyFunction(self.function, constants, fans_out=self.fans_out), tensors, result, self.size(call)
        )


def _broadcast(a: Shape, b: Shape) -> Shape:
    def either(m: Extent, n: Extent) -> Extent:
        if extents.is_exactly(m, 1) or extents.is_exactly(n, 1):
            return n if extents.is_exactly(m, 1) else m
        if extents.known(m) or extents.known(n) or extents.same(m, n):
            return m if extents.known(m) else n
        return tir.Select(tir.EQ(m, extents.expr(1)), n, m)

    rank = max(len(a), len(b))
    return tuple(map(either, (1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b))


@dataclass(frozen=True, eq=False, kw_only=True)
class RoutineOp(Op):
    """Makes launches of its own. Its three rules are plain functions."""

    shape_rule: Callable[[Call], Shape]
    dtype_rule: Callable[[Call], str]
    stages: Callable[[Call, dict[str, Tensor], Type], Tensor]

    kind: ClassVar[Literal["routine"]] = "routine"

    def shape(self, call: Call) -> Shape:
        return self.shape_rule(call)

    def dtype(self, call: Call) -> str:
        return self.dtype_rule(call)

    def compute(self, call: Call, tensors: dict[str, Tensor], result: Type) -> Tensor:
        return self.stages(call, tensors, result)

    def gradient(self, call: Call, arguments: dict[str, Graph], grad: Graph) -> dict[str, Graph | None]:
        return dict.fromkeys(arguments) if self.dtype(call) in FLOATS else {}
