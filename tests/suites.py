"""Judges the cases of a framework's own suite. Each must give the right values, or be refused as it is imported."""

import collections
import zlib

import numpy as np

from graphs import KEY, built

TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2}


def is_in_share(name, one_in):
    return zlib.crc32(name.encode()) % one_in == 0


def check(got, want, tolerance):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{got.dtype}{got.shape}, not {want.dtype}{want.shape}"
    if "float" not in want.dtype.name:
        return np.testing.assert_array_equal(got, want)
    tolerance, want = TOLERANCES.get(want.dtype.name, tolerance), want.astype("float64")
    scale = np.median(abs(want[np.isfinite(want)])) if np.isfinite(want).any() else 0
    return np.testing.assert_allclose(got.astype("float64"), want, tolerance, tolerance * max(scale, 0.1))


def outcome(importer, inputs, wanted, names, tolerance=1e-4):
    """The word "right", or "refused" and why, or what went wrong. A refusal must have one of the `names` in it."""
    try:
        mod = importer()
    except NotImplementedError as error:
        return f"{'refused' if any(name in str(error) for name in names) else 'unnamed'}: {error}"
    except Exception as error:
        return f"import: {error!r}"
    try:
        for got, want in zip(built(mod)(KEY, *inputs), wanted, strict=True):
            check(got, want, tolerance)
    except AssertionError as error:
        return f"wrong: {error}"
    except Exception as error:
        return f"error: {error!r}"
    return "right"


def judge(outcomes, least_right):
    """`least_right` is a share of the cases, so that refusing more is noticed."""
    counts = collections.Counter(text.partition(":")[0] for text in outcomes.values())
    print(f"{counts['right']} right and {counts['refused']} refused, of {len(outcomes)}")
    assert {name: text for name, text in outcomes.items() if not text.startswith(("right", "refused"))} == {}
    assert counts["right"] >= least_right * len(outcomes) > 0
