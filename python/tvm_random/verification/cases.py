"""Reading a vector file, and comparing a result with what a case expects."""

from __future__ import annotations

import hashlib
import json
import math
from pathlib import Path
from typing import Any

import numpy as np


def read(path: Path) -> list[Any]:
    try:
        content = json.loads(path.read_bytes())  # From bytes, it also reads UTF-16 and skips a byte-order mark.
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not JSON: {error}") from None
    if not isinstance(content, dict) or not isinstance(content.get("cases"), list) or not content["cases"]:
        raise ValueError('must hold an object whose "cases" is a list of one or more cases')
    return list(content["cases"])


_KINDS: dict[type, str] = {dict: "object", list: "list", str: "string"}


def _is_a(value: Any, kind: type, name: str) -> None:
    if not isinstance(value, kind):
        raise ValueError(f'"{name}" must be a JSON {_KINDS[kind]}, got {value!r}')


def validate(case: Any) -> None:
    _is_a(case, dict, "case")
    _is_a(case.get("op"), str, "op")
    _is_a(case.get("args"), dict, "args")
    for name in ("atol", "rtol"):
        if not isinstance(case.get(name, 0), (int, float)) or not 0 <= case.get(name, 0) < math.inf:
            raise ValueError(f'"{name}" must be a finite number, 0 or more, got {case[name]!r}')
    if (expect := case.get("expect")) == "error":
        return
    _is_a(expect, dict, "expect")
    _is_a(expect.get("dtype"), str, "expect.dtype")
    _is_a(expect.get("shape"), list, "expect.shape")
    for name in ("values", "first", "last", "at"):
        _is_a(expect.get(name, []), list, f"expect.{name}")
    size = math.prod(expect["shape"])
    if len(expect.get("values", range(size))) != size:
        raise ValueError(f'"expect.values" must have {size} entries, got {len(expect["values"])}')
    if "values" not in expect and not any(expect.get(name) for name in ("first", "last", "at", "sha256")):
        raise ValueError('"expect" must have values, first, last, at or sha256')
    if not all(isinstance(at, int) and 0 <= at < size for at, _ in _points(expect, size)):
        raise ValueError(f'"expect" names an element outside the {size} of its shape')


def _points(expect: dict[str, Any], size: int) -> list[tuple[int, Any]]:
    last = expect.get("last", [])
    leading = [*enumerate(expect.get("values", [])), *enumerate(expect.get("first", []))]
    return [*leading, *enumerate(last, size - len(last)), *((at, value) for at, value in expect.get("at", []))]


def mismatch(case: dict[str, Any], got: np.ndarray, state: Any) -> str | None:
    expect = case["expect"]
    if (got.dtype.name, list(got.shape)) != (expect["dtype"], expect["shape"]):
        return f"got {got.dtype}{list(got.shape)}, expected {expect['dtype']}{expect['shape']}"
    points = _points(expect, got.size)
    places, found = [at for at, _ in points], got.ravel()[[at for at, _ in points]]
    if "float" in expect["dtype"]:
        wanted = np.array([value for _, value in points], "float64").astype(got.dtype).astype("float64")
        found = found.astype("float64")
        good = np.isclose(found, wanted, case.get("rtol", 0), case.get("atol", 0), equal_nan=True)
    else:
        wanted = np.array([value for _, value in points], object)
        good = np.abs(found.astype(object) - wanted) <= case.get("atol", 0) + case.get("rtol", 0) * np.abs(wanted)
    if not good.all():
        n = int(np.argmin(good))
        return f"element {places[n]} is {found[n]}, expected {wanted[n]} ({np.sum(~good)} of {len(good)} differ)"
    if "sha256" in expect and hashlib.sha256(got.tobytes()).hexdigest() != str(expect["sha256"]).lower():
        return "the SHA-256 of the result differs"
    if "state_after" in case and (state := np.asarray(state).tolist()) != case["state_after"]:
        return f"the state after it is {state}, expected {case['state_after']}"
    return None
