"""How a graph stores an operator's constants: as text such as `dtype=float32 low=0.0 high=@`.

`@` says that the argument is a tensor. The text has no quotes, which Relay's printer does not escape.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any

_WORDS = {"inf": float("inf"), "-inf": float("-inf"), "nan": float("nan"), "True": True, "False": False}


def encode(options: dict[str, Any], tensors: Iterable[str]) -> str:
    constants = [f"{name}={str(value).replace(' ', '')}" for name, value in options.items()]
    return " ".join([*(f"{name}=@" for name in tensors), *constants])


def decode(text: str) -> tuple[dict[str, Any], list[str]]:
    """The constants, and the names of the tensors."""
    items = dict(item.split("=") for item in text.split())
    options = {name: _value(value) for name, value in items.items() if value != "@"}
    return options, [name for name in items if name not in options]


def is_name(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


def _value(text: str) -> Any:
    return _WORDS[text] if text in _WORDS else text if is_name(text) else ast.literal_eval(text)
