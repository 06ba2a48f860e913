"""The time to a first result, beside JAX's, with no cache: python benchmarks/compile_time.py [job ...]"""

import os
import sys
import time

os.environ |= {"TVM_RANDOM_CACHE_MB": "0", "TOPHUB_LOCATION": "NONE", "JAX_PLATFORMS": "cpu"}

import jax
import jax.numpy as jnp
import numpy as np

import tvm_random as tr


def chain(length, xp, x):
    """Of that many ufuncs. Each has a constant of its own, so that no kernel can be used twice."""
    for n in range(length // 4):
        x = xp.tanh(xp.arctan2(xp.expm1(x), 1.5 + n) + 0.01 * n)
    return x


def price(xp, z, spot, vol):
    return xp.maximum(spot * xp.exp(vol * z - vol**2 / 2) - 100, 0).mean()


def our_scan(key, x):
    return tr.scan(key, 100, lambda key, i, x: (y := x + tr.normal_like(key, x)[1], y), x)[2]


def their_scan(key, x):
    return jax.lax.scan(lambda x, key: (y := x + jax.random.normal(key, x.shape), y), x, jax.random.split(key, 100))[1]


def splits(split, draw, key, x):
    for _ in range(200):
        key, own = split(key)
        x = x + draw(own, x.shape)
    return x


def chains(length, finish=lambda x: x):
    return lambda key, x: finish(chain(length, np, x)), lambda key, x: finish(chain(length, jnp, x))


# Ours and JAX's, each as a function of a key and a vector.
JOBS = {
    "chain-100": chains(100),
    "chain-1000": chains(1000),
    "sum-100": chains(100, lambda x: x.sum()),
    "price": (
        lambda key, x: price(np, tr.normal(key, 10**5)[1], x[0], x[1]),
        lambda key, x: price(jnp, jax.random.normal(key, (10**5,)), x[0], x[1]),
    ),
    "scan": (our_scan, their_scan),
    "splits": (
        lambda key, x: splits(tr.threefry_split, lambda key, shape: tr.uniform(key, shape)[1], key, x),
        lambda key, x: splits(jax.random.split, jax.random.uniform, key, x),
    ),
}


def seconds(function, *arguments):
    start = time.perf_counter()
    np.asarray(function(*arguments))
    return time.perf_counter() - start


def main(names):
    x, our_key, their_key = np.linspace(0, 1, 1024, dtype="float32"), tr.key_data(0), jax.random.key(0)
    seconds(tr.jit(lambda x: x + 1), x), seconds(jax.jit(lambda x: x + 1), x)  # Each compiler starts up.
    print("| job | ours, s | JAX, s | ratio |\n|---|---:|---:|---:|")
    for name in names or JOBS:
        ours, theirs = seconds(tr.jit(JOBS[name][0]), our_key, x), seconds(jax.jit(JOBS[name][1]), their_key, x)
        print(f"| {name} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.1f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
