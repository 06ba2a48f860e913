"""Importers that keep a model's random nodes random. Neither onnx nor torch is loaded until one is called."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from topi_kernels._tvm import LEGACY
from topi_kernels.streams.engines import ENGINES

__all__ = ["from_exported_program", "from_onnx"]


def _check(importer: str, package: str, engine: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise ModuleNotFoundError(f"{importer}: the {package} package is not installed. Run: pip install {package}")
    if engine not in ENGINES:
        raise ValueError(f"{importer}: engine must be one of {', '.join(ENGINES)}, got {engine!r}.")


def data_files(model: Path) -> set[Path]:
    """The files beside an ONNX model that hold its weights."""
    _check("from_onnx", "onnx", "threefry")
    from . import onnx_model

    return onnx_model.data_files(model)


def from_onnx(
    model: Any,
    shapes: Mapping[str, Sequence[int]] | None = None,
    *,
    engine: str = "threefry",
    keep_params_as_input: bool = False,
) -> Any:
    """An IRModule whose `main` takes a key and then the model's inputs, and returns the model's outputs.

    `model` is an `onnx.ModelProto`, which is left as it is, or a path. `shapes` fixes the shapes of inputs, by name.
    Random node number n draws from `fold_in(key, n)`, into which its `seed` attribute is then folded.
    """
    _check("from_onnx", "onnx", engine)
    from . import onnx_model, onnx_rewrite

    if LEGACY:
        from .onnx_relay import convert
    else:
        from .onnx_relax import convert

    model = onnx_model.read(model, shapes or {})
    weights = onnx_model.weights_to_inputs(model.graph) if keep_params_as_input else {}
    return convert(onnx_rewrite.keyed(model, engine), weights)


def from_exported_program(
    program: Any,
    *,
    engine: str = "threefry",
    torch_cuda: Any = None,
    torch_cpu: bool = False,
    keep_params_as_input: bool = False,
) -> Any:
    """A Relax module whose `main` takes a key and then the program's inputs, and returns a tuple of its outputs.

    Random operator number n draws from `fold_in(key, n)`. With `torch_cuda`, the name of a GPU or a
    `compat.torch_cuda.Device`, `main` takes that generator's state instead, and rand and randn match a run on that GPU.
    """
    if LEGACY:
        raise NotImplementedError(
            "from_exported_program: Relay cannot import torch.export programs. Export to ONNX and use from_onnx."
        )
    _check("from_exported_program", "torch", engine)
    if torch_cuda is not None and torch_cpu:
        raise ValueError("from_exported_program: a run is on one device. Leave out torch_cuda or torch_cpu.")
    from . import torch_eager, torch_program

    eager: torch_eager.Eager | None = None
    if torch_cpu or torch_cuda is not None:
        eager = torch_eager.OnCpu() if torch_cpu else torch_eager.OnCuda(torch_cuda)
    if eager and engine != "threefry":
        raise ValueError(f"from_exported_program: {eager.option} brings its own generator. Leave out engine.")
    return torch_program.convert(program, engine, eager, keep_params_as_input)
