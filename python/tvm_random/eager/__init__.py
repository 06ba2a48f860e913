"""Running at once, on arrays: `jit`, the kernels and the state behind the generators, and the cache on disk."""
