"""Modules for `tvm.relax.frontend.nn`. They need Relax."""

from __future__ import annotations

from typing import Any

from tvm.relax.frontend import nn

from .ops.masks import dropout

__all__ = ["Dropout"]


class Dropout(nn.Module):
    """`key, y = layer(key, x)`. If `training` is false when the model is exported, it returns both unchanged."""

    def __init__(self, rate: float = 0.5, *, training: bool = True, engine: str = "threefry") -> None:
        if not 0 <= rate <= 1:
            raise ValueError(f"Dropout: rate must be in [0, 1], got {rate}.")
        self.rate, self.training, self.engine = rate, training, engine

    def forward(self, key: nn.Tensor, x: nn.Tensor) -> Any:
        return dropout(key, x, self.rate, engine=self.engine) if self.training else (key, x)
