"""Compiling and running Relax modules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax
from tvm.relax import transform
from tvm.relax.backend import cpu_generic, gpu_generic

from ...ops.base import OPS, Graph
from .calls import PREFIX
from .fusion import fuse_draws


def module(parameters: Sequence[Graph], results: Any) -> Any:
    """`results` is a function that gives the list of outputs."""
    builder = relax.BlockBuilder()
    with builder.function("main", list(parameters)):
        with builder.dataflow():
            output = builder.emit_output(relax.Tuple(results()))
        builder.emit_func_output(output)
    return builder.finalize()


def lowering(target: Any) -> Any:
    """The passes that leave only TVM's own operators, fused with ours where they can be."""
    backend = gpu_generic if "gpu" in target.keys else cpu_generic
    return tvm.transform.Sequential(
        [
            transform.CanonicalizeBindings(),
            transform.DeadCodeElimination(),
            *backend.library_dispatch_passes(target),
            transform.LegalizeOps(skip_ops=[PREFIX + name for name in OPS]),
            transform.CanonicalizeBindings(),
            fuse_draws(target),
            transform.DeadCodeElimination(),
        ]
    )


def compile(mod: Any, target: Any) -> Any:
    with target:
        lowered = lowering(target)(mod)
    return tvm.compile(lowered, target, relax_pipeline=relax.get_default_pipeline(target))


class Runner:
    """Calls a compiled `main` on NumPy arrays, from one thread at a time."""

    def __init__(self, compiled: Any, target: Any) -> None:
        self.device = tvm.device(target.get_target_device_type(), 0)
        self._main = relax.VirtualMachine(compiled, self.device)["main"]

    def __call__(self, arrays: dict[str, np.ndarray]) -> list[np.ndarray]:
        """`arrays` has every parameter, in order."""
        return _flat(self._main(*(tvm.runtime.tensor(array, self.device) for array in arrays.values())))


def _flat(result: Any) -> list[np.ndarray]:
    return [result.numpy()] if isinstance(result, tvm.runtime.Tensor) else [x for field in result for x in _flat(field)]
