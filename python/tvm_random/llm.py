"""For serving a language model, around `sample_tokens`. No row's result depends on the rest of the batch."""

from __future__ import annotations

from functools import partial
from typing import Any

from topi_kernels._tvm import Tensor
from topi_kernels.routines import scores, tokens

from .core import roles
from .core.kinds import RoutineOp
from .core.op import FLOATS, INTEGERS, Call, Graph, Type, line_up
from .core.rules import finite, positive, rule, rules
from .hosts import host
from .ops.apply import apply
from .ops.native import draw, engine
from .ops.rows import check_length, row_length, rows_of, words
from .ops.tokens import SETTING_RULES, SETTINGS, check_filters, check_rows, check_settings, staged

__all__ = ["logprobs", "penalize", "probabilities", "verify"]

_LOGITS = roles.tensor("logits")
_PENALTIES = ("repetition", "presence", "frequency")
_MOST_TOP = 1024


def _penalized_type(call: Call) -> str:
    length = row_length(call)
    check_settings(call, _PENALTIES)
    check_rows(call, "counts", (*INTEGERS, *FLOATS, "bool"), length)
    check_rows(call, "bias", (*FLOATS, *INTEGERS), length)
    return call.types["logits"].dtype


def _probability_type(call: Call) -> str:
    row_length(call)
    check_filters(call)
    return "float32"


def _normalizer_type(call: Call) -> str:
    row_length(call)
    return "float64" if call.types["logits"].dtype == "float64" else "float32"


def _top_type(call: Call) -> str:
    count, length = call.options["top_n"], row_length(call)
    call.assume(count <= length, f"top_n must be at most the {length} tokens of a row, got {count}.")
    return "int32"


def _matches(call: Call, name: str, shape: tuple[Any, ...]) -> None:
    found = call.types[name]
    message = f"{name} must have the shape {list(shape)}, got {found}."
    call.assume(len(found.shape) == len(shape), message)
    for size, wanted in zip(found.shape, shape, strict=True):
        call.match(size, wanted, message)


def _logprob_type(call: Call) -> str:
    shape = call.expect("tokens", INTEGERS).shape
    _matches(call, "tokens", (*rows_of(call), *shape[-1:] * call.options["several"]))
    return "float32"


def _verified_shape(call: Call) -> tuple[Any, ...]:
    return call.types["target_probs"].shape[:-1]


def _verified_type(call: Call) -> str:
    *rows, drafts = call.expect("draft_tokens", INTEGERS, rank=1).shape
    length = call.expect("target_probs", FLOATS, rank=2).shape[-1]
    check_length(call, "target_probs", length)
    call.expect("draft_probs", FLOATS)
    _matches(call, "draft_probs", (*rows, drafts, length))
    _matches(call, "target_probs", (*rows, drafts + 1, length))
    line_up(call, "draft_tokens", spare=1)
    return "int32"


def _verify(call: Call, tensors: dict[str, Tensor], result: Type) -> Tensor:
    return staged(tokens.verify, call, {**tensors, "words": words(call, tensors["key"], result.shape)}, result)


_PENALIZE = RoutineOp(
    "llm.penalize",
    (_LOGITS, roles.tensor("counts"), *_PENALTIES, roles.tensor("bias")),
    key=None,
    constants=rules(positive("repetition"), finite("presence frequency")),
    shape_rule=lambda call: call.types["logits"].shape,
    dtype_rule=_penalized_type,
    stages=partial(staged, scores.penalize),
)
_PROBABILITIES = RoutineOp(
    "llm.probabilities",
    (_LOGITS, *SETTINGS, roles.tensor("mask")),
    key=None,
    constants=SETTING_RULES,
    shape_rule=lambda call: call.types["logits"].shape,
    dtype_rule=_probability_type,
    stages=partial(staged, scores.probabilities),
)
_NORMALIZER = RoutineOp(
    "llm.normalizer",
    (_LOGITS,),
    key=None,
    shape_rule=lambda call: (*rows_of(call), 2),
    dtype_rule=_normalizer_type,
    stages=partial(staged, scores.normalizer),
)
_TOP_TOKENS = RoutineOp(
    "llm.top_tokens",
    (_LOGITS,),
    key=None,
    constants=rule("top_n", lambda n: isinstance(n, int) and 0 <= n <= _MOST_TOP, f"an integer from 0 to {_MOST_TOP}"),
    shape_rule=lambda call: (*rows_of(call), call.options["top_n"]),
    dtype_rule=_top_type,
    stages=partial(staged, scores.top_tokens),
)
_LOGPROBS = RoutineOp(
    "llm.logprobs",
    (_LOGITS, roles.tensor("normalizer"), roles.tensor("tokens")),
    key=None,
    shape_rule=lambda call: call.types["tokens"].shape,
    dtype_rule=_logprob_type,
    stages=partial(staged, scores.log_probabilities),
)
_VERIFY = RoutineOp(
    "llm.verify",
    (roles.KEY, *map(roles.tensor, ("draft_tokens", "draft_probs", "target_probs"))),
    constants=engine,
    shape_rule=_verified_shape,
    dtype_rule=_verified_type,
    stages=_verify,
)


def penalize(
    logits: Graph,
    counts: Graph,
    repetition: Any = 1.0,
    presence: Any = 0.0,
    frequency: Any = 0.0,
    bias: Graph | None = None,
) -> Graph:
    settings = dict(zip(_PENALTIES, (repetition, presence, frequency), strict=True))
    return apply(_PENALIZE, optional=["bias"], logits=logits, counts=counts, **settings, bias=bias)


def probabilities(
    logits: Graph, temperature: Any = 1.0, top_k: Any = 0, top_p: Any = 1.0, min_p: Any = 0.0, mask: Graph | None = None
) -> Graph:
    settings = dict(zip(SETTINGS, (temperature, top_k, top_p, min_p), strict=True))
    return apply(_PROBABILITIES, optional=["mask"], logits=logits, **settings, mask=mask)


def logprobs(logits: Graph, tokens: Graph, top_n: int = 0) -> Graph:
    normalizer = apply(_NORMALIZER, after=_LOGPROBS.name, logits=logits)
    top = apply(_TOP_TOKENS, after=_LOGPROBS.name, logits=logits, top_n=top_n)
    of = partial(apply, _LOGPROBS, logits=logits, normalizer=normalizer)
    return host.pair(of(tokens=tokens, several=False), of(tokens=top, several=True), top)


def verify(
    keys: Graph, draft_tokens: Graph, draft_probs: Graph, target_probs: Graph, *, engine: str = "threefry"
) -> Graph:
    return draw(
        _VERIFY, keys, draft_tokens=draft_tokens, draft_probs=draft_probs, target_probs=target_probs, engine=engine
    )
