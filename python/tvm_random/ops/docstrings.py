"""The text that the draws' docstrings share."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import Any

_PARAMETERS = {
    "key": "A uint64[10] key, or a batch of them. Use it only once.",
    "shape": "The shape to draw, for each key.",
    "dtype": "float16, bfloat16, float32 or float64.",
    "engine": 'The hash that makes the bits. "philox" is the fastest on a GPU, and "ars5" on a CPU.',
    "offset": "Where to start: element i is element `offset + i` of the same draw.",
}
_RETURNS = """Returns
-------
next_key : Tensor
    The key to go on from.
x : Tensor
    The values, in the shape `[*batch, *shape]`.

"""


def completed(function: Callable[..., Any]) -> str:
    """Its docstring, with the usual text for each parameter that it leaves out, and for its results if it does."""
    text = (inspect.getdoc(function) or "") + "\n\n"
    found = re.fullmatch(r"(.*?)(?:Parameters\n-+\n(.*?\n)\n)?(Returns\n-.*?)?(Examples\n-.*)?", text, re.DOTALL)
    assert found
    summary, described, returns, examples = found.groups("")
    entries = {name: f"    {line}\n" for name, line in _PARAMETERS.items()}
    entries |= re.findall(r"(?m)^(\w+)\n((?:    .*\n)+)", described)
    parameters = "".join(f"{name}\n{entries.get(name, '')}" for name in inspect.signature(function).parameters)
    return f"{summary}Parameters\n----------\n{parameters}\n{returns or _RETURNS}{examples}".rstrip()
