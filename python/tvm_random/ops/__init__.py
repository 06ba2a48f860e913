"""The public operators, a module for each family. Importing one declares its draws."""

from . import continuous, counts, gammas, masks, normal, orders, rounding, sampling, sobol, tokens, uniform, vectors
from .native import DRAWS

__all__ = [
    "DRAWS",
    "continuous",
    "counts",
    "gammas",
    "masks",
    "normal",
    "orders",
    "rounding",
    "sampling",
    "sobol",
    "tokens",
    "uniform",
    "vectors",
]
