"""The public operators, a module for each family. Importing one declares its draws."""

from . import continuous, counts, masks, normal, orders, rounding, sampling, tokens, uniform
from .native import DRAWS

__all__ = ["DRAWS", "continuous", "counts", "masks", "normal", "orders", "rounding", "sampling", "tokens", "uniform"]
