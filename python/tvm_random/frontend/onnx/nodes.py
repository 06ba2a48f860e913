"""What ONNX's random operators mean, on either host."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from ...core.op import FLOATS, INTEGERS, Graph
from ...hosts import host
from ...ops import keys, sampling
from ..builder import Builder, Stream, scalar
from ..errors import blaming


@dataclass(frozen=True)
class Site:
    """One random node."""

    op: str
    place: str  # For messages.
    number: int
    attributes: dict[str, Any]
    outputs: int
    loops: int  # How many Loop and Scan nodes it is inside.
    opset: int
    engine: str

    def build(self, builder: Builder, inputs: Sequence[Graph | None]) -> list[Graph]:
        """`inputs` are the key, the iteration of each loop from the outermost in, and then the node's own."""
        with blaming(self.place):
            key, rest = builder.bind(inputs[0]), [None if x is None else builder.bind(x) for x in inputs[1:]]
            iterations = [builder.bind(builder.op.reshape(count, ())) for count in rest[: self.loops]]
            for data in [self.number, *self._seed(), *iterations]:
                key = builder.bind(keys.fold_in(key, data))
            return CONVERTERS[self.op](self, Stream(builder, key, self.engine), *rest[self.loops :])

    def _seed(self) -> list[int]:
        """A float counts by its bits, so that 0.25 and 0.5 differ. Adding 0.0 makes -0.0 the same seed as 0.0."""
        seed = self.attributes.get("seed")
        if isinstance(seed, float):
            return list(struct.unpack("<I", struct.pack("<f", seed + 0.0)))
        return [] if seed is None else [seed]

    def dtype(self, default: str) -> str:
        code = self.attributes.get("dtype")
        if code is None:
            return default
        if code not in onnx.helper.get_all_tensor_dtypes():
            raise ValueError(f"dtype must be a TensorProto.DataType, got {code}.")
        return "bfloat16" if code == onnx.TensorProto.BFLOAT16 else onnx.helper.tensor_dtype_to_np_dtype(code).name


def _form(site: Site, stream: Stream, like: Graph | None) -> tuple[Any, str]:
    if like is None:
        return site.attributes["shape"], site.dtype("float32")
    return like, site.dtype(stream.builder.dtype(like))


def _normal(site: Site, stream: Stream, like: Graph | None = None) -> list[Graph]:
    given = site.attributes
    return [stream.normal(*_form(site, stream, like), given.get("mean", 0.0), given.get("scale", 1.0))]


def _uniform(site: Site, stream: Stream, like: Graph | None = None) -> list[Graph]:
    given = site.attributes
    return [stream.uniform(*_form(site, stream, like), given.get("low", 0.0), given.get("high", 1.0))]


def _bernoulli(site: Site, stream: Stream, p: Graph) -> list[Graph]:
    dtype = site.dtype(stream.builder.dtype(p))
    if dtype not in (*FLOATS, *INTEGERS, "bool"):
        raise ValueError(f"dtype must be a float of 16 bits or more, an integer or bool, got {dtype}.")
    return [stream.bernoulli(p, dtype, p)]


def _multinomial(site: Site, stream: Stream, logits: Graph) -> list[Graph]:
    builder, dtype = stream.builder, site.dtype("int32")
    if dtype not in ("int32", "int64"):
        raise ValueError(f"dtype must be int32 or int64, got {dtype}.")
    probs = builder.bind(builder.op.nn.softmax(builder.widened(logits), axis=-1))
    return [builder.cast(stream.draw(sampling.multinomial, probs, site.attributes.get("sample_size", 1)), dtype)]


def _rate(site: Site, builder: Builder, ratio: Graph | None, training: Graph | None) -> Any:
    """None in inference."""
    if site.opset < 12:  # From opset 7 on, a graph has no way to ask for training.
        return site.attributes.get("ratio", 0.5) if site.opset < 7 and not site.attributes.get("is_test") else None
    if training is None:
        return None
    ratio = scalar(0.5, "float32") if ratio is None else ratio
    if (known := host.constant_value(training)) is not None:
        return ratio if known.item() else None
    ratio = builder.widened(ratio)
    return builder.bind(builder.op.where(training, ratio, scalar(0, builder.dtype(ratio))))


def _dropout(
    site: Site, stream: Stream, x: Graph, ratio: Graph | None = None, training: Graph | None = None
) -> list[Graph]:
    builder, with_mask = stream.builder, site.outputs == 2
    mask_dtype = "bool" if site.opset >= 10 else builder.dtype(x)
    if (rate := _rate(site, builder, ratio, training)) is None:
        return [x, builder.ones_like(x, mask_dtype)] if with_mask else [x]
    y, *masks = stream.dropout(x, rate, with_mask=with_mask)
    return [y, *(builder.cast(mask, mask_dtype) for mask in masks)]


CONVERTERS: dict[str, Callable[..., list[Graph]]] = {
    "RandomNormal": _normal,
    "RandomNormalLike": _normal,
    "RandomUniform": _uniform,
    "RandomUniformLike": _uniform,
    "Bernoulli": _bernoulli,
    "Multinomial": _multinomial,
    "Dropout": _dropout,
}
