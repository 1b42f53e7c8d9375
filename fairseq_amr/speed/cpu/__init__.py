"""Decoding on a CPU: loops that Numba compiles on first use and caches on disk. Training never imports them."""
