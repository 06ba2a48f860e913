"""`default_rng` and the less common draws beside NumPy, and Sobol points beside torch."""

import itertools
from functools import partial

import numpy as np

import peers
import tvm_random as tr
from ours import compiled
from timing import Row, repeated

N = 10**6
# NumPy's methods, and their parameters.
METHODS = {
    "normal": {"loc": 100, "scale": 15},
    **{name: {} for name in ("random", "exponential", "lognormal", "laplace", "gumbel", "logistic", "rayleigh")},
    "standard_cauchy": {},
    "uniform": {"low": -1, "high": 1},
    "integers": {"low": 0, "high": 1000},
    "gamma": {"shape": 2.5},
    "beta": {"a": 2, "b": 3},
    "poisson": {"lam": 100},
    "binomial": {"n": 1000, "p": 0.3},
    **{name: {"a": 2.5} for name in ("pareto", "weibull")},
    **{name: {"df": 5} for name in ("standard_t", "chisquare")},
    "f": {"dfnum": 5, "dfden": 9},
    "triangular": {"left": 0, "mode": 1, "right": 3},
    "wald": {"mean": 1, "scale": 2},
    "vonmises": {"mu": 0, "kappa": 2},
    "geometric": {"p": 0.1},
}
RANDOMPACK = {
    "normal": lambda rng: rng.normal(N, mu=100, sigma=15),
    "exponential": lambda rng: rng.exp(N),
    "gamma": lambda rng: rng.gamma(N, shape=2.5),
    "integers": lambda rng: rng.int(0, 999, size=N, dtype=np.int64),
}
DRAWS = {
    "standard_cauchy": "cauchy",
    "standard_t": "student_t",
    **{
        name: name
        for name in [
            "logistic",
            "rayleigh",
            "pareto",
            "weibull",
            "chisquare",
            "f",
            "triangular",
            "wald",
            "vonmises",
            "geometric",
        ]
    },
}


def drop_in():
    ours, theirs = tr.default_rng(0), peers.numpy

    def row(title, count, job, goal):
        return Row(f"default_rng: {title}", count, job(ours), {"NumPy": job(theirs)}, [("NumPy", goal)])

    for name, law in METHODS.items():
        yield row(
            name,
            N,
            lambda rng, n=name, law=law: partial(getattr(rng, n), **law, size=N),
            4 if name == "normal" else 2.5,
        )
    yield row("calls of random()", 1000, lambda rng: repeated(rng.random), 0.5)
    yield row("calls of normal(1.0, 2.0)", 1000, lambda rng: repeated(partial(rng.normal, 1.0, 2.0)), 0.5)
    yield row("calls of random(10)", 1000, lambda rng: repeated(partial(rng.random, 10)), 0.5)
    highs = itertools.count(1000)
    yield row(
        "integers, 2^18, with a new bound each time",
        30 << 18,
        lambda rng: lambda: [rng.integers(next(highs), size=1 << 18)[0] for _ in range(30)],
        0.5,
    )


def beside_randompack():
    theirs = peers.randompack and peers.randompack.Rng()
    for name, function in RANDOMPACK.items() if theirs else ():
        for engine in ("threefry", "ars5"):
            ours = partial(getattr(tr.default_rng(0, engine=engine), name), **METHODS[name], size=N)
            yield Row(
                f"default_rng: {name}, {engine}", N, ours, {"Randompack": partial(function, theirs)}, [("best", 1.2)]
            )


def _row(name, count, draw, goal=3, **others):
    return Row(name, count, compiled(lambda key: draw(key)[1]), peers.libraries(**others), [("NumPy", goal)])


def laws_in_numpys_dtypes():
    for name, dtype, law in [
        ("negative_binomial", "int64", {"n": 5, "p": 0.4}),
        ("noncentral_chisquare", "float64", {"df": 4, "nonc": 3}),
        ("noncentral_chisquare", "float64", {"df": 0.5, "nonc": 30}),
        ("noncentral_f", "float64", {"dfnum": 5, "dfden": 9, "nonc": 3}),
        ("hypergeometric", "int64", {"ngood": 30, "nbad": 70, "nsample": 8}),
        ("hypergeometric", "int64", {"ngood": 3000, "nbad": 7000, "nsample": 500}),
        ("zipf", "int64", {"a": 2}),
        ("logseries", "int64", {"p": 0.6}),
        ("power", "float64", {"a": 2.5}),
    ]:
        yield _row(
            f"{name}({', '.join(map(str, law.values()))}), {dtype}",
            N,
            partial(getattr(tr, name), shape=N, dtype=dtype, **law),
            goal=2,
            NumPy=lambda g, name=name, law=law: getattr(g, name)(**law, size=N),
        )


def further_laws():
    for method, name in DRAWS.items():
        law = METHODS[method]
        yield _row(
            name,
            N,
            partial(getattr(tr, name), shape=N, **law),
            NumPy=lambda g, m=method, law=law: getattr(g, m)(**law, size=N),
        )
    yield _row(
        "loggamma",
        N,
        partial(tr.loggamma, shape=N, alpha=2.5),
        NumPy=lambda g: np.log(g.standard_gamma(2.5, N, "float32")),
    )
    yield _row(
        "rademacher",
        N,
        partial(tr.rademacher, shape=N),
        NumPy=lambda g: g.integers(2, size=N, dtype=bool) * np.float32(2) - 1,
    )
    yield from laws_in_numpys_dtypes()
    law = {"mean": np.zeros(8), "cov": np.eye(8) + 0.5}
    yield _row(
        "multivariate_normal, 8 dimensions",
        N,
        partial(tr.multivariate_normal, shape=N // 8, **law),
        NumPy=lambda g: g.multivariate_normal(**law, size=N // 8, method="cholesky"),
    )
    p = np.arange(1, 9) / 36
    yield _row(
        "multinomial_counts, 100 in 8 classes",
        N,
        partial(tr.multinomial_counts, shape=N // 8, n=100, p=p),
        NumPy=lambda g: g.multinomial(100, p, N // 8),
    )
    yield _row(
        "init.orthogonal, 512 × 512",
        2**18,
        partial(tr.init.orthogonal, shape=(512, 512)),
        NumPy=lambda g: np.linalg.qr(g.standard_normal((512, 512), "float32")),
    )
    for dimensions in (64, 4):
        shape, others = (2**20 // dimensions, dimensions), {}
        if peers.torch:
            engine = peers.torch.quasirandom.SobolEngine(dimensions, scramble=True)
            others["torch"] = lambda engine=engine, count=shape[0]: engine.reset().draw(count)
        ours = compiled(lambda key, shape=shape: tr.sobol(key, shape)[1])
        yield Row(f"sobol, {dimensions} dimensions", 2**20, ours, others, [("torch", 4)])
