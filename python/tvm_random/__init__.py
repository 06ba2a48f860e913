"""Random numbers for the TVM compiler, as pure graph operators: a key goes in, a new key and a tensor come out."""

from .compiler import compile, jit
from .distributions import beta, binomial, exponential, gamma, gumbel, laplace, lognormal, poisson, truncated_normal
from .draws import bernoulli, bits, dropout, normal, normal_like, randint, threefry_generate, uniform, uniform_like
from .keys import fold_in, key_data, key_input, split_many, threefry_key, threefry_split
from .orders import choice, permutation, shuffle
from .sampling import categorical, dirichlet, multinomial, sample_tokens
