"""All code that depends on numba's internals: compilation, caching and translation."""
