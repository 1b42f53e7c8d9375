"""fairseq's memory-mapped indexed datasets, read and written many rows at a time.

fairseq's own classes take one tensor a row and need torch, which would cost more than parsing the graphs.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairseq_amr.errors import UserError

_HEADER = struct.Struct("<9sQBQ")
_OLDER_MAGIC = b"TNTIDX"
_MAGIC = b"MMIDIDX\x00\x00"
_DTYPES: dict[int, type[np.integer[Any]]] = {4: np.int32, 5: np.int64, 8: np.uint16, 9: np.uint32}
_BLOCK_ROWS = 20_000

Integers = NDArray[np.integer[Any]]


def dataset_files(prefix: Path) -> list[Path]:
    return [Path(f"{prefix}.bin"), Path(f"{prefix}.idx")]


def smallest_dtype(symbols: int) -> type[np.integer[Any]]:
    return np.uint16 if symbols < 65500 else np.int32


def ranges(starts: Integers, sizes: Integers) -> NDArray[np.int64]:
    """`arange(start, start + size)` for each pair, joined."""
    ends = np.cumsum(sizes, dtype=np.int64)
    return np.repeat(starts - (ends - sizes), sizes) + np.arange(ends[-1] if len(ends) else 0)


def blocks(indices: Integers) -> Iterator[Integers]:
    return (indices[start : start + _BLOCK_ROWS] for start in range(0, len(indices), _BLOCK_ROWS))


@dataclass(frozen=True)
class Rows:
    """Integer rows of any length, end to end."""

    values: Integers
    sizes: Integers

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> Rows:
        sizes = np.fromiter(map(len, rows), np.int32, len(rows))
        return cls(np.fromiter(chain.from_iterable(rows), np.int32, int(sizes.sum())), sizes)

    def split(self) -> list[Integers]:
        return np.split(self.values, np.cumsum(self.sizes)[:-1]) if len(self.sizes) else []


class RowWriter:
    def __init__(self, prefix: Path, dtype: type[np.integer[Any]] = np.int32) -> None:
        data, self._index = dataset_files(prefix)
        self._data = data.open("wb")
        self._dtype = dtype
        self._sizes: list[Integers] = [np.empty(0, np.int32)]

    def append(self, rows: Rows) -> None:
        self._data.write(rows.values.astype(self._dtype, copy=False).tobytes())
        self._sizes.append(rows.sizes)

    def __enter__(self) -> RowWriter:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._data.close()
        if kind is None:
            sizes = np.concatenate(self._sizes).astype(np.int32)
            pointers = (np.cumsum(sizes, dtype=np.int64) - sizes) * np.dtype(self._dtype).itemsize
            code = next(code for code, dtype in _DTYPES.items() if dtype is self._dtype)
            header = _HEADER.pack(_MAGIC, 1, code, len(sizes))
            self._index.write_bytes(header + sizes.tobytes() + pointers.tobytes())


class RowReader:
    def __init__(self, prefix: Path) -> None:
        self._data, index = dataset_files(prefix)
        with index.open("rb") as file:
            magic, _, code, count = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
            if magic != _MAGIC or code not in _DTYPES:
                raise UserError(f"{index} is not a memory-mapped dataset (fairseq's default --dataset-impl).")
            self.sizes = np.fromfile(file, np.int32, count)
        self._dtype = _DTYPES[code]
        self._starts = np.cumsum(self.sizes, dtype=np.int64) - self.sizes
        expected_bytes = int(self.sizes.sum(dtype=np.int64)) * np.dtype(self._dtype).itemsize
        if len(self.sizes) != count or self._data.stat().st_size != expected_bytes:
            raise UserError(f"{prefix} is damaged: its .bin and .idx files do not agree.")

    def __len__(self) -> int:
        return len(self.sizes)

    def take(self, indices: Integers) -> Rows:
        sizes = self.sizes[indices]
        if not sizes.any():
            return Rows(np.empty(0, self._dtype), sizes)
        # Mapped afresh each time, so that pages already read stop counting as our memory.
        data = np.memmap(self._data, self._dtype, mode="r")
        return Rows(np.asarray(data[ranges(self._starts[indices], sizes)]), sizes)


def refuse_damaged(prefix: Path) -> None:
    """fairseq would fail on a cut file only when it reached the cut. Its older format is left to it."""
    with dataset_files(prefix)[1].open("rb") as index:
        if index.read(len(_OLDER_MAGIC)) != _OLDER_MAGIC:
            RowReader(prefix)
