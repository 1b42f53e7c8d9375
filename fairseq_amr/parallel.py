"""Ordered work on a stream, in bounded memory."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing.context import BaseContext

CHUNK_SIZE = 1000


def chunked[Item](items: Iterable[Item], size: int = CHUNK_SIZE) -> Iterator[list[Item]]:
    stream = iter(items)
    while chunk := list(islice(stream, size)):
        yield chunk


def worker_context() -> BaseContext:
    """Forks where Python would use a fork server, whose workers spend seconds importing the libraries again."""
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    return multiprocessing.get_context("fork" if method == "forkserver" else method)


def ordered_map[Item, Result](work: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Iterator[Result]:
    """`map` over processes, which reads only a few items ahead."""
    if workers <= 1:
        yield from map(work, items)
        return
    with ProcessPoolExecutor(workers, worker_context(), initializer=_follow_parent) as pool:
        yield from pool.map(work, items, buffersize=3 * workers)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and do not outlive it if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
