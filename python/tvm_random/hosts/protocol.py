"""What the rest of the package needs of a graph IR. The packages `relax` and `relay` each provide it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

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


class Host(Protocol):
    SYMBOLIC: str  # Advice on how to give a run-time size.
    Tuple: Any
    Wrapper: Any  # The base of Python classes whose instances are handles of any tensor.

    @property
    def operators(self) -> Operators: ...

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

    # Making expressions

    def variable(self, name: str, shape: Sequence[Any], dtype: str) -> Graph: ...

    def constant(self, array: np.ndarray) -> Graph: ...

    def scalar_tensor(self, op: str, name: str, size: Any) -> Graph:
        """A symbolic dimension as a tensor."""

    def as_size(self, op: str, name: str, count: Any) -> Any:
        """A scalar tensor as a size, and anything else as it is."""

    def loop(
        self,
        count: Any,
        step: Callable[[Graph, list[Graph]], tuple[list[Graph], list[Graph]]],
        state: list[Graph],
        check: Callable[[int, Type | None, Type | None], None],
        needed: list[Graph],
    ) -> list[Graph]:
        """The state after `count` times `step(i, state)`. `check` sees each tensor's types before and after a step."""

    def wrap(self, kind: type, expr: Graph) -> Any:
        """A handle of the expression, of a class that is derived from `Wrapper`."""

    def like(self, result: Graph, arguments: Iterable[Any]) -> Graph:
        """`result` in the wrapper that the caller works with, if any."""

    # Modules

    def module(self, parameters: Sequence[Graph], results: Callable[[], list[Graph]]) -> Any:
        """A module whose `main` returns the tuple of `results()`."""

    def bind_parameters(self, mod: Any, values: dict[str, Graph], first: Sequence[Graph]) -> Any:
        """`main` with expressions in place of the parameters that they name, and with new parameters in front."""

    def compile(self, code: Any, target: Any, database: Any = None, *, for_arrays: bool = False) -> Any:
        """A module, or a PrimFunc. `for_arrays` suits to `runner` a module whose parameters are arg0, arg1, ..."""

    def is_tuning(self) -> bool:
        """Whether a tuner's records are in force."""

    def export(self, compiled: Any, path: Path) -> None: ...

    def load(self, path: Path) -> Any:
        """What `export` wrote. It is unloaded once nothing uses it."""

    def holds_data(self, mod: Any) -> bool:
        """Whether the module has a constant array. A scalar is part of the program, as `mean=0.5` is."""

    def runner(self, compiled: Any, target: Any) -> Callable[..., list[np.ndarray]]:
        """Calls `main` from one thread, with as few copies as it can. Its results share memory with nothing else."""

    def kernel_runner(self, compiled: Any, target: Any) -> Callable[..., None]:
        """Calls a PrimFunc on contiguous arrays, from any thread. It writes to the last."""
