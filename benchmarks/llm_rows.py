"""The sampler and its companions, on 8 rows of 128,256 logits, which are what is counted."""

import numpy as np

import tvm_random as tr
from ours import compiled
from peers import libraries
from timing import Row

ROWS, VOCABULARY, DRAFTS = 8, 128_256, 4
KEYS, RNG = tr.key_data(np.arange(ROWS)), np.random.default_rng(0)


def _each_row(value):
    return np.full(ROWS, value, "int32" if isinstance(value, int) else "float32")


def _torch_top_p(torch, logits, k=None):
    if k is None:
        ordered, indices = logits.softmax(-1).sort(descending=True)
    else:
        top, indices = logits.topk(k)
        ordered = top.softmax(-1)
    return indices.gather(1, torch.multinomial(ordered.masked_fill(ordered.cumsum(-1) - ordered > 0.9, 0), 1))


def _torch_verify(torch, tokens, q, p):
    """It draws by a running sum, which is faster than `multinomial`."""
    rows, chosen = torch.arange(ROWS), tokens[..., None]
    passes = torch.rand(ROWS, DRAFTS) * q.gather(2, chosen)[..., 0] < p[:, :-1].gather(2, chosen)[..., 0]
    count = passes.cumprod(1).sum(1)
    excess = p[rows, count].sub_(q[rows, count.clamp(max=DRAFTS - 1)].mul_((count < DRAFTS)[:, None])).clamp_(min=0)
    totals = excess.cumsum_(1)
    last = torch.searchsorted(totals, torch.rand(ROWS, 1) * totals[:, -1:])
    kept = torch.nn.functional.pad(tokens, (0, 1)).masked_fill(torch.arange(DRAFTS + 1) > count[:, None], -1)
    return kept.scatter_(1, count[:, None], last)


def _served(keys, logits, counts, mask, repetition, presence, frequency, k, p):
    logits = tr.llm.penalize(logits, counts, repetition, presence, frequency)
    tokens = tr.sample_tokens(keys, logits, top_k=k, top_p=p, mask=mask)[1]
    return [tokens, *tr.llm.logprobs(logits, tokens, 5)]


def _softmax(x):
    return (shares := np.exp(x)) / shares.sum(-1, keepdims=True)


def rows():
    normal, size, p = RNG.standard_normal((ROWS, VOCABULARY), "float32"), ROWS * VOCABULARY, _each_row(0.9)
    counts = RNG.poisson(500 / VOCABULARY, normal.shape).astype("int32")
    mask = RNG.integers(-(2**31), 2**31, (ROWS, VOCABULARY // 32), "int32")
    for name, logits in (("peaked", normal * 4), ("flat", normal / 10)):
        top_p = compiled(lambda keys, x, p: tr.sample_tokens(keys, x, top_p=p)[1], logits, p, key=KEYS)
        yield Row(f"top-p 0.9, {name} logits", size, top_p, libraries(logits, Torch=_torch_top_p), [("torch", 10)])
        ours = compiled(lambda keys, x, k, p: tr.sample_tokens(keys, x, 1, k, p)[1], logits, _each_row(50), p, key=KEYS)
        others = libraries(logits, Torch=lambda t, x: _torch_top_p(t, x, 50))
        yield Row(f"top-k 50 and top-p 0.9, {name}", size, ours, others, [("torch", 4)])
        ours = compiled(_served, logits, counts, mask, *map(_each_row, (1.2, 0.5, 0.1, 50, 0.9)), key=KEYS)
        name = f"penalties, mask, top-k, top-p and 5 logprobs, {name}"
        yield Row(name, size, ours, {"top-p alone": top_p}, [("top-p alone", 0.67)])

    ours = compiled(lambda keys, x, t: tr.sample_tokens(keys, x, t)[1], normal, _each_row(0.7), key=KEYS)
    others = libraries(normal, Torch=lambda t, x: t.multinomial((x / 0.7).softmax(-1), 1))
    yield Row("temperature alone", size, ours, others, [("torch", 3)])

    target = RNG.standard_normal((ROWS, DRAFTS + 1, VOCABULARY), "float32") * 4
    q = _softmax(target[:, :-1] + RNG.standard_normal((ROWS, DRAFTS, VOCABULARY), "float32"))
    arrays = (q / RNG.exponential(size=q.shape)).argmax(-1), q, _softmax(target)
    ours = compiled(lambda *given: tr.llm.verify(*given)[1], *arrays, key=KEYS)
    yield Row("verify, 4 drafts", size, ours, libraries(*arrays, Torch=_torch_verify), [("torch", 5)])
