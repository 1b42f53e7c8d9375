"""Progress on standard error."""

import sys
from collections.abc import Iterable, Iterator, Sized

from tqdm import tqdm


def progress_bar(description: str, unit: str, total: int | None = None) -> tqdm:
    """Redrawn often on a terminal, and seldom in a log file."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(desc=description, unit=f" {unit}", total=total, mininterval=interval, maxinterval=interval, delay=1)


def counted[Chunk: Sized](
    chunks: Iterable[Chunk], description: str, unit: str, total: int | None = None
) -> Iterator[Chunk]:
    with progress_bar(description, unit, total) as bar:
        for chunk in chunks:
            yield chunk
            bar.update(len(chunk))
