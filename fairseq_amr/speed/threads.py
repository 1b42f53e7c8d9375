"""Keeps torch's threads from hanging a forked process."""

import os
from functools import cache

import torch


@cache
def use_one_thread_after_forks() -> None:
    """A child inherits OpenMP's pool without its threads, and would wait for them for ever."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
