"""Other frameworks' random streams as graph operators, so that a seed gives what it gave there."""

from . import cinn, jax, relay, tensorflow, torch_cpu, torch_cuda, xla2018

__all__ = ["cinn", "jax", "relay", "tensorflow", "torch_cpu", "torch_cuda", "xla2018"]
