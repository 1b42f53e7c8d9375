"""Which validation and test pairs also stand in the training data."""

import numpy as np
from numpy.typing import NDArray

from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.indexed import RowReader, blocks, ranges

_FACTORS = np.random.default_rng(0).integers(1, 2**63, (2, 4096), np.uint64) | np.uint64(1)


def pair_keys(folder: DataFolder, split: str) -> NDArray[np.uint64]:
    """A hash of each pair's pieces."""
    sides = [RowReader(folder.text(split, language)) for language in (folder.source, folder.target)]
    keys = np.zeros(len(sides[0]), np.uint64)
    for reader, factors in zip(sides, _FACTORS, strict=True):
        for block in blocks(np.arange(len(reader))):
            rows = reader.take(block)
            places = ranges(np.zeros_like(rows.sizes), rows.sizes) % len(factors)
            keys[block] += np.add.reduceat(
                rows.values.astype(np.uint64) * factors[places], np.cumsum(rows.sizes) - rows.sizes
            )
    return keys


def training_keys(folder: DataFolder) -> NDArray[np.uint64]:
    return np.concatenate([pair_keys(folder, split) for split in folder.training_splits()])
