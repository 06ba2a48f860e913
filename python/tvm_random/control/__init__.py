"""Operators that take functions: loops, calls of modules, and gradients."""

from ..hosts import host
from .calls import call
from .gradients import value_and_grad
from .loop_gradient import loop_gradient
from .loops import loop, scan, while_loop
from .lowering import expand

__all__ = ["call", "loop", "scan", "value_and_grad", "while_loop"]

host.loops.register(expand, loop_gradient)
