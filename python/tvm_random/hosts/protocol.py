"""What the rest of the package needs of a graph IR. The packages `relax` and `relay` each provide it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ..core.op import Call, Graph, Op, Type
from ..core.reuse import Ledger


class Host(Protocol):
    SYMBOLIC: str  # Advice on how to give a run-time size.

    # Operators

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

    def parts(self, thing: Any) -> list[Graph] | None:
        """The same for just a tuple that is spelled out, which needs no types."""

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

    def cast(self, x: Graph, dtype: str) -> Graph: ...

    def row_sum(self, x: Graph) -> Graph:
        """Over the last axis, which stays."""

    def joined(self, parts: Sequence[Graph], shape: Sequence[int]) -> Graph:
        """Concatenated along the last axis, and reshaped."""

    def pair(self, *parts: Graph) -> Graph:
        """A tuple that also unpacks in Python."""

    def like(self, result: Graph, arguments: Iterable[Any]) -> Graph:
        """`result` in the wrapper that the caller works with, if any."""

    # Modules

    def tracing(self) -> AbstractContextManager[None]:
        """Within this, Python may not branch on a tensor."""

    def module(self, parameters: Sequence[Graph], results: Callable[[], list[Graph]]) -> Any:
        """A module whose `main` returns the tuple of `results()`."""

    def bind_parameters(self, mod: Any, values: dict[str, Graph], first: Sequence[Graph]) -> Any:
        """`main` with expressions in place of the parameters that they name, and with new parameters in front."""

    def compile(self, mod: Any, target: Any, database: Any) -> Any: ...

    def is_tuning(self) -> bool:
        """Whether a tuner's records are in force."""

    def export(self, compiled: Any, path: Path) -> None: ...

    def load(self, path: Path) -> Any:
        """What `export` wrote. It is unloaded once nothing uses it."""

    def holds_data(self, mod: Any) -> bool:
        """Whether the module has a constant array. A scalar is part of the program, as `mean=0.5` is."""

    def runner(self, compiled: Any, target: Any) -> Callable[[dict[str, np.ndarray]], list[np.ndarray]]:
        """Calls `main` on copies of every parameter, in order, from one thread at a time."""

    def compile_for_arrays(self, mod: Any, target: Any) -> Any:
        """`compile`, for `array_runner`. The parameters are named arg0, arg1 and so on."""

    def array_runner(self, compiled: Any, target: Any) -> Callable[..., list[np.ndarray]]:
        """`runner`, with as few copies as the host allows. Its results share memory with nothing else."""

    def compile_kernel(self, function: Any, target: Any) -> Any: ...

    def in_place(self, compiled: Any) -> Callable[..., None]:
        """Calls a CPU kernel on the memory of contiguous arrays, from any thread."""

    def kernel_runner(self, function: Any, target: Any) -> Callable[..., np.ndarray]:
        """Calls a PrimFunc on NumPy arrays, and returns what it leaves in the last."""
