"""What the rest of the package needs of a graph IR. The packages `relax` and `relay` each provide it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from topi_kernels.extents import Shape
from topi_kernels.interrupts import Running

from ..core.op import Call, Graph, Op, Type
from ..core.reuse import Ledger


class Operators(Protocol):
    """What `Array` is built from. Operands have one dtype and known types. A size is an int or a run-time size."""

    stock: Any  # The host's own operators, for those that Relay and Relax spell alike.
    cast: Callable[..., Graph]
    transpose: Callable[..., Graph]
    flip: Callable[..., Graph]
    concatenate: Callable[..., Graph]

    def matmul(self, a: Graph, b: Graph) -> Graph:
        """Of two matrices, or of two stacks of them."""

    def size(self, x: Graph, axis: int) -> Any: ...
    def reshape(self, x: Graph, sizes: Sequence[Any]) -> Graph: ...
    def broadcast_to(self, x: Graph, sizes: Sequence[Any]) -> Graph: ...
    def sliced(self, x: Graph, axis: int, start: int, stop: int, step: int) -> Graph: ...
    def argsort(self, x: Graph, axis: int) -> Graph: ...
    def searchsorted(self, ordered: Graph, values: Graph, right: bool) -> Graph: ...


class Graphs(Protocol):
    """Reads and rebuilds nested expressions, whose calls have not been bound to variables."""

    def operands(self, node: Graph) -> list[Graph]: ...
    def with_operands(self, node: Graph, new: list[Graph]) -> Graph: ...
    def tensor_type(self, node: Graph) -> Type | None: ...
    def variable_like(self, x: Graph) -> Graph: ...

    def op_name(self, node: Graph) -> str:
        """That of the operator that it calls, or else the empty string."""

    def tuple_of(self, node: Graph) -> Graph | None:
        """The tuple of which it is the field `node.index`, if it is one."""

    def our_call(self, node: Graph) -> Any:
        """A `Call` and its tensors by name, if it calls one of our operators. Else None."""

    def stand_in(self, x: Graph) -> Graph:
        """A variable that holds the place of any operand in a stored body."""

    def stays_with_its_user(self, node: Graph) -> bool:
        """Whether it is part of a call, and not worth computing apart from it."""

    def captured(
        self, trace: Callable[[], list[Graph]], variables: Sequence[Graph], marked: list[Graph]
    ) -> list[Graph]:
        """What `trace` gives, as nested expressions of the variables. It adds to `marked` what those become."""

    def stock_gradient(self, node: Graph, grad: Graph) -> Any:
        """Pairs of an operand and its gradient, by the host's own rule. None if it has none."""

    def as_stage(self, node: Graph, stages: dict[Graph, Any]) -> Any:
        """The TE tensor of a stock operator, given those of its operands. None if it has none."""

    def signature(self, function: Any) -> dict[str, Type | None]: ...

    def called(self, mod: Any, arguments: list[Graph]) -> tuple[Graph, dict[Graph, Graph]]:
        """The result of `main`, and the values of any variables that are left in it."""


class Loops(Protocol):
    """The operator that `control.body.Loop` describes. Its constants are a text."""

    gradient: Callable[..., list[Any]]

    def register(self, expand: Callable[..., list[Graph] | None], by_operands: Callable[..., list[Any]]) -> None: ...
    def call(self, text: str, tensors: Sequence[Graph]) -> list[Graph]: ...
    def parse(self, node: Graph) -> tuple[str, list[Graph]] | None: ...

    def expanded(self, mod: Any, target: Any, **options: Any) -> Any:
        """The module with what `expand` gives in place of each loop."""

    def as_size(self, op: str, name: str, count: Any) -> Any:
        """A scalar tensor as a size, and anything else as it is."""

    def call_kernel(self, body: Callable[..., Any], tensors: list[Graph], types: list[Type], target: Any) -> Any:
        """The results of the kernel that `body(inputs, outputs, target)` gives, or None if that gives none."""

    def repeat(
        self, count: Any, step: Callable[..., list[Graph]], outside: list[Graph], state: list[Graph], flag: int | None
    ) -> list[Graph]:
        """The state after `count` times `step(outside, state)`. It stops early if `state[flag]` is false."""


class Dropouts(Protocol):
    """The host's own `nn.dropout`."""

    def inlined(self, mod: Any) -> tuple[Any, list[str], list[str]]:
        """The module with calls inlined, the functions that have dropout, and those that may still run one twice."""

    def replaced(self, function: Any, key: Graph, dropped: Callable[[Graph, float, bool], list[Graph]]) -> Any:
        """With `key` first, and the fields `dropped(x, rate, whether its mask is used)` in place of each dropout."""

    def updated(self, mod: Any, functions: dict[Any, Any]) -> Any: ...


class Host(Protocol):
    SYMBOLIC: str  # Advice on how to give a run-time size.
    Tuple: Any
    Runner: Any  # Takes what `compile` gives and a target. It is called with a dict of arrays, and returns a flat list.
    Wrapper: Any  # The base of Python classes whose instances are handles of any tensor.

    @property
    def operators(self) -> Operators: ...
    @property
    def graphs(self) -> Graphs: ...
    @property
    def loops(self) -> Loops: ...
    @property
    def dropouts(self) -> Dropouts: ...

    # Our operators

    def register(self, op: Op) -> None:
        """Teach TVM the operator: its type rule, kernel, gradient and text form."""

    def call(self, use: Call, tensors: dict[str, Graph], infer: Callable[[Call], Type] | None) -> Graph:
        """A call of `use.op`. `infer` is given if the types of all the tensors are known."""

    def trace(self, mod: Any, name: Any) -> Ledger:
        """What a function of the module does with its keys."""

    # Looking at what users pass

    def unwrap(self, thing: Any) -> Any:
        """The expression or the array inside any of the host's wrappers."""

    def is_graph(self, thing: Any) -> bool: ...

    def is_dimension(self, size: Any) -> bool:
        """Whether this may stand in a shape, as a size that is known only at run time."""

    def is_size(self, thing: Any) -> bool:
        """Whether this is sure to be such a size, and not a tensor to take entries from."""

    def dimensions(self, op: str, shape: Any) -> Any:
        """An expression that is a shape as a list of sizes, and anything else as it is."""

    def type_of(self, op: str, name: str, expr: Graph) -> Type | None:
        """None if it is not known yet. `op` and `name` are for the error if it is no tensor."""

    def constant_value(self, expr: Graph) -> np.ndarray | None: ...

    def fields(self, thing: Any) -> list[Graph] | None:
        """The parts of a tuple, or None for anything else."""

    def parameters_of(self, model: Any) -> dict[str, tuple[Any, str]]:
        """The shape and dtype of each of a model's weights, by name."""

    def calls_of(self, model: Any) -> tuple[dict[Graph, str], list[tuple[Graph, Graph, list[Shape | None]]]]:
        """The name of each parameter, and for each call: what its users hold, the call, and its operands' shapes."""

    # Making expressions

    def variable(self, name: str, shape: Sequence[Any], dtype: str) -> Graph: ...

    def constant(self, array: np.ndarray) -> Graph: ...

    def scalar_tensor(self, op: str, name: str, size: Any) -> Graph:
        """A symbolic dimension as a tensor."""

    def wrap(self, kind: type, expr: Graph) -> Any:
        """A handle of the expression, of a class that is derived from `Wrapper`."""

    def like(self, result: Graph, arguments: Iterable[Any]) -> Graph:
        """`result` in the wrapper that the caller works with, if any."""

    # Modules

    def module(self, parameters: Sequence[Graph], results: Callable[[], list[Graph]]) -> Any:
        """A module whose `main` returns the tuple of `results()`."""

    def bind_parameters(self, mod: Any, values: dict[str, Graph], first: Sequence[Graph]) -> Any:
        """`main` with expressions in place of the parameters that they name, and with new parameters in front."""

    def compile(self, code: Any, target: Any, database: Any = None, *, running: Running | None = None) -> Any:
        """A module, or a PrimFunc. With `running`, a module suits `runner`, and has the parameters arg0, arg1, ..."""

    def is_tuning(self) -> bool:
        """Whether a tuner's records are in force."""

    def export(self, compiled: Any, path: Path) -> None: ...

    def load(self, path: Path) -> Any:
        """What `export` wrote. It is unloaded once nothing uses it."""

    def holds_data(self, mod: Any) -> bool:
        """Whether the module has a constant array. A scalar is part of the program, as `mean=0.5` is."""

    def runner(self, compiled: Any, target: Any) -> Callable[..., list[np.ndarray]]:
        """Calls `main` from one thread, with as few copies as it can. Its results share memory with nothing else."""

    def shared(self, array: np.ndarray) -> Any:
        """What a kernel for a CPU takes in its place, to save converting it at every call."""

    def kernel_runner(self, compiled: Any, target: Any) -> Callable[..., None]:
        """Calls a PrimFunc on contiguous arrays, from any thread. It writes to the last."""
