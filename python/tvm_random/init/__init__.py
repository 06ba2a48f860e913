"""Weight initialisers, with torch's conventions, and a model's whole initialisation as one compiled function.

An initialiser is `(key, shape, dtype="float32", *, rows=None) -> (next_key, values)`.
"""

from .models import bind, compile, module
from .orthogonal import orthogonal
from .weights import (
    constant,
    fans,
    kaiming_normal,
    kaiming_uniform,
    lecun_normal,
    lecun_uniform,
    xavier_normal,
    xavier_uniform,
)

__all__ = [
    "bind",
    "compile",
    "constant",
    "fans",
    "kaiming_normal",
    "kaiming_uniform",
    "lecun_normal",
    "lecun_uniform",
    "module",
    "orthogonal",
    "xavier_normal",
    "xavier_uniform",
]
