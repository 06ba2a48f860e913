"""How a graph stores an operator's constants: as text such as `dtype=float32 low=0.0 high=@`.

`@` says that the argument is a tensor. The text has no quotes, which Relay's printer does not escape.
"""

from __future__ import annotations

import ast
import base64
import zlib
from collections.abc import Iterable
from typing import Any

import tvm

_WORDS = {"inf": float("inf"), "-inf": float("-inf"), "nan": float("nan"), "True": True, "False": False}


def encode(options: dict[str, Any], tensors: Iterable[str]) -> str:
    constants = [f"{name}={str(value).replace(' ', '')}" for name, value in options.items()]
    return " ".join([*(f"{name}=@" for name in tensors), *constants])


def decode(text: str) -> tuple[dict[str, Any], list[str]]:
    """The constants, and the names of the tensors."""
    items = dict(item.split("=") for item in text.split())
    options = {name: _value(value) for name, value in items.items() if value != "@"}
    return options, [name for name in items if name not in options]


def packed(body: Any) -> str:
    """A loop's body, as a name. It is a tuple that ends in the tuple of its parameters and that of its results."""
    compressed = zlib.compress(tvm.ir.save_json(body).encode())
    return "b" + base64.b32encode(compressed).decode().replace("=", "_")


def unpacked(name: str) -> Any:
    compressed = base64.b32decode(name.removeprefix("b").replace("_", "="))
    return tvm.ir.load_json(zlib.decompress(compressed).decode())


def is_name(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


def _value(text: str) -> Any:
    return _WORDS[text] if text in _WORDS else text if is_name(text) else ast.literal_eval(text)
