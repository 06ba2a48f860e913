"""Random numbers for the TVM compiler, as pure graph operators: a key goes in, a new key and a tensor come out."""

from topi_kernels._tvm import LEGACY as _LEGACY

from . import compat, frontend, init
from .compiler import check_keys, compile, jit
from .distributions import beta, binomial, exponential, gamma, gumbel, laplace, lognormal, poisson, truncated_normal
from .draws import bernoulli, bits, dropout, normal, normal_like, randint, threefry_generate, uniform, uniform_like
from .keys import fold_in, key_data, key_input, split_many, threefry_key, threefry_split
from .orders import choice, permutation, shuffle
from .reuse import KeyReuse, KeyReuseWarning
from .rng import Rng
from .sampling import categorical, dirichlet, multinomial, sample_tokens

__all__ = [
    "KeyReuse",
    "KeyReuseWarning",
    "Rng",
    "bernoulli",
    "beta",
    "binomial",
    "bits",
    "categorical",
    "check_keys",
    "choice",
    "compat",
    "compile",
    "dirichlet",
    "dropout",
    "exponential",
    "fold_in",
    "frontend",
    "gamma",
    "gumbel",
    "init",
    "jit",
    "key_data",
    "key_input",
    "laplace",
    "lognormal",
    "multinomial",
    "normal",
    "normal_like",
    "permutation",
    "poisson",
    "randint",
    "sample_tokens",
    "shuffle",
    "split_many",
    "threefry_generate",
    "threefry_key",
    "threefry_split",
    "truncated_normal",
    "uniform",
    "uniform_like",
]

if not _LEGACY:
    from . import nn as nn
