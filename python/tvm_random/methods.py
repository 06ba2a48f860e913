"""Each draw as a method. Type checkers read methods.pyi, which docs/reference.py writes from the same declarations."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import Any

from .ops import DRAWS

_OUT = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None, annotation="np.ndarray | None")
_OUT_TEXT = "out : array, optional\n    Where to put the values. It must have their shape and dtype.\n"


class RngMethods:
    pass


class GeneratorMethods:
    pass


def _method(owner: type, draw: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._draw(draw, *args, **kwargs)

    key, *rest = inspect.signature(draw).parameters.values()
    is_eager, text = owner is GeneratorMethods, inspect.getdoc(draw) or ""
    parameters = [inspect.Parameter("self", key.kind), *rest, *[_OUT] * is_eager]
    signature = inspect.Signature(parameters, return_annotation="np.ndarray" if is_eager else "Tensor")
    vars(method)["__signature__"], method.__name__ = signature, draw.__name__
    method.__qualname__ = f"{owner.__name__.removesuffix('Methods')}.{draw.__name__}"
    described = re.sub(rf"(?m)^{key.name} : .*\n(    .*\n)*", "", text.partition("\nReturns\n")[0])
    result = f"{'array' if is_eager else 'tensor'}\n    The values of `tvm_random.{draw.__name__}`, from `self.key`."
    method.__doc__ = f"{described}{_OUT_TEXT * is_eager}\nReturns\n-------\n{result}"
    return method


for _owner in (RngMethods, GeneratorMethods):
    for _name, _draw in DRAWS.items():
        setattr(_owner, _name, _method(_owner, _draw.function))
