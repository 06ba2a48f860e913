"""The token sampler. It returns `(next_keys, tokens)`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from topi_kernels import extents
from topi_kernels._tvm import Tensor
from topi_kernels.kernel import Routine
from topi_kernels.routines import tokens

from ..core import roles
from ..core.kinds import RoutineOp
from ..core.op import FLOATS, INTEGERS, Call, Graph, Type
from ..core.rules import not_negative, probability, rule, rules
from .native import draw, engine, public
from .rows import index_type, rows_of, words

__all__ = ["sample_tokens"]

SETTINGS = ("temperature", "top_k", "top_p", "min_p")
SETTING_RULES = rules(
    not_negative("temperature"),
    probability("top_p min_p"),
    rule("top_k", lambda k: not isinstance(k, float) and (k >= -1) & (k < 2**63), "an integer, -1 or more"),
)


def check_settings(call: Call, names: tuple[str, ...]) -> None:
    """Each is a number, or has one for each row."""
    for name in names:
        if name in call.types:
            call.expect(name, INTEGERS if name == "top_k" else (*FLOATS, *INTEGERS))
            call.broadcasts(name, rows_of(call))


def check_rows(call: Call, name: str, dtypes: tuple[str, ...], length: extents.Extent) -> None:
    """If it is given, it has a row of this length for each row of logits, or one for several."""
    if name in call.types or name in call.options:
        found = call.expect(name, dtypes, rank=1)
        call.match(found.shape[-1], length, f"{name} must have a last axis of {length} for these logits, got {found}.")
        call.broadcasts(name, (*rows_of(call), found.shape[-1]))


def check_filters(call: Call) -> None:
    check_settings(call, SETTINGS)
    check_rows(call, "mask", ("int32", "uint32"), extents.ceil_div(call.types["logits"].shape[-1], 32))


def staged(function: Callable[..., None], call: Call, tensors: dict[str, Tensor], result: Type) -> Tensor:
    """A routine that takes each operand but the key by its name."""
    constants = {name: value for name, value in call.options.items() if name in call.op.operands}
    return call.stage(Routine(function, constants), {n: t for n, t in tensors.items() if n != "key"}, result)


def _token_type(call: Call) -> str:
    dtype = index_type(call, "logits")
    check_filters(call)
    return dtype


def _sample(call: Call, tensors: dict[str, Tensor], result: Type) -> Tensor:
    shape = result.shape if call.shape else (*result.shape, tokens.ATTEMPTS)
    function = tokens.sample_several if call.shape else tokens.sample_tokens
    return staged(function, call, {**tensors, "words": words(call, tensors["key"], shape)}, result)


# Saved graphs have the first, whose operands can never change.
_PLAIN, _GENERAL = (
    RoutineOp(
        name,
        (roles.KEY, roles.tensor("logits"), *SETTINGS, *more),
        constants=rules(engine, SETTING_RULES),
        shape_rule=lambda call: (*rows_of(call), *call.shape),
        dtype_rule=_token_type,
        stages=_sample,
    )
    for name, more in (("sample_tokens", ()), ("sample_tokens_masked", (roles.SHAPE, roles.tensor("mask"))))
)


@public(_PLAIN)
def sample_tokens(
    keys: Graph,
    logits: Graph,
    temperature: Any = 1.0,
    top_k: Any = 0,
    top_p: Any = 1.0,
    min_p: Any = 0.0,
    *,
    engine: str = "threefry",
    mask: Graph | None = None,
    num_samples: Any = None,
) -> Graph:
    """An int32 token for each row of `logits`. With a key for each row, it depends on nothing but that row.

    Each setting is a number, or a tensor with one for each row. They apply in the order given, and the best token
    always survives. Temperature 0 is argmax, and top_k 0 or -1 is no limit. A row of -inf,
    a NaN or a bad setting gives -1.

    >>> sample = tr.jit(lambda keys, logits: tr.sample_tokens(keys, logits, top_k=1))
    >>> sample(tr.key_data([1, 2]), np.array([[0, 3, 1], [5, 0, 0]], "float32"))[1].tolist()
    [1, 0]
    """
    arguments = {
        "logits": logits,
        "engine": engine,
        **dict(zip(SETTINGS, (temperature, top_k, top_p, min_p), strict=True)),
    }
    if mask is None and num_samples is None:
        return draw(_PLAIN, keys, **arguments)
    shape = [] if num_samples is None else [num_samples]
    return draw(_GENERAL, keys, shape, optional=["mask"], after="sample_tokens", **arguments, mask=mask)
