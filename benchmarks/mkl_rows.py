"""Our fastest engine beside MKL's fastest exact method, for every distribution that both have."""

from functools import partial

import peers
import tvm_random as tr
from ours import compiled
from timing import Row

N = 2**20
# Our draw and its parameters; MKL's routine, exact methods and parameters; and any goal for each dtype.
LAWS = [
    ("uniform", {}, "Uniform", [0], (0.0, 1.0), {"float32": 1}),
    ("normal", {}, "Gaussian", [0, 1, 2], (0.0, 1.0), {"float32": 1.15, "float64": 1.1}),
    ("exponential", {}, "Exponential", [0], (0.0, 1.0), {"float32": 1.1, "float64": 1.1}),
    ("laplace", {}, "Laplace", [0], (0.0, 1.0), {"float32": None}),
    ("gumbel", {}, "Gumbel", [0], (0.0, 1.0), {"float32": 1}),
    ("lognormal", {}, "Lognormal", [0, 1], (0.0, 1.0, 0.0, 1.0), {"float32": None, "float64": 1}),
    ("gamma", {"alpha": 2.5}, "Gamma", [0], (2.5, 0.0, 1.0), {"float32": 1.2, "float64": 0.8}),
    ("gamma", {"alpha": 0.3}, "Gamma", [0], (0.3, 0.0, 1.0), {"float32": 1.2}),
    ("beta", {"alpha": 2, "beta": 3}, "Beta", [0], (2.0, 3.0, 0.0, 1.0), {"float32": 0.7, "float64": None}),
    ("cauchy", {}, "Cauchy", [0], (0.0, 1.0), {"float32": None}),
    ("rayleigh", {}, "Rayleigh", [0], (0.0, 2**0.5), {"float32": None}),
    ("weibull", {"a": 2.5}, "Weibull", [0], (2.5, 0.0, 1.0), {"float32": None}),
    ("chisquare", {"df": 5}, "ChiSquare", [0], (5,), {"float32": None}),
    ("geometric", {"p": 0.1}, "Geometric", [0], (0.1,), {"int32": 1}),
    ("negative_binomial", {"n": 5, "p": 0.4}, "Negbinomial", [0], (5.0, 0.4), {"int32": 1}),
    ("randint", {"high": 1000}, "Uniform", [0], (0, 1000), {"int32": 1.1}),
    ("bernoulli", {"p": 0.3}, "Bernoulli", [0], (0.3,), {None: None}),
    ("poisson", {"rate": 4}, "Poisson", [0], (4.0,), {"int32": None}),
    ("poisson", {"rate": 100}, "Poisson", [0], (100.0,), {"int32": 1.5}),
    ("binomial", {"n": 10, "p": 0.3}, "Binomial", [0], (10, 0.3), {"int32": None}),
    ("binomial", {"n": 1000, "p": 0.3}, "Binomial", [0], (1000, 0.3), {"int32": 1.5}),
]


def _ours(name, dtype, **options):
    draw = partial(getattr(tr, name), **options, **({"dtype": dtype} if dtype else {}), engine="ars5")
    return compiled(lambda key: draw(key, N)[1])


def rows():
    """MKL's float64 uniform takes only 32 bits a value, and so ours is measured by our float32."""
    narrow = {"float32": _ours("uniform", "float32")}
    yield Row("uniform, float64", N, _ours("uniform", "float64"), narrow, [("float32", 0.45)])
    for name, options, routine, methods, parameters, goals in LAWS:
        for dtype, goal in goals.items():
            jobs = peers.mkl(routine, methods, parameters, peers.aligned(N, dtype or "int32"))
            title = (
                name + f"({', '.join(map(str, options.values()))})" * bool(options) + ", float64" * (dtype == "float64")
            )
            yield Row(title, N, _ours(name, dtype, **options), dict(list(jobs.items())[:1]), [("best", goal or 0)])
