"""A parallel corpus after its first pass: tokenized into scratch files, with each line's length and key."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import compress, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairseq_amr.corpus.text_alignment import trace_of
from fairseq_amr.data.indexed import Integers
from fairseq_amr.errors import UserError
from fairseq_amr.graphs.clues import sentence_key
from fairseq_amr.parallel import chunked, ordered_map
from fairseq_amr.progress import counted
from fairseq_amr.text.codec import Codec
from fairseq_amr.text.lines import carriage_return_hint, is_blank, read_lines
from fairseq_amr.text.words import word_count


@dataclass(frozen=True)
class Tokenized:
    """`lengths` and `keys` are [lines, sides]. `altered` marks the targets that detokenizing does not restore."""

    files: list[Path]
    lengths: Integers
    keys: NDArray[Any]
    altered: NDArray[np.bool_]
    traces: Integers  # [lines, sides, 2], for finding shifts

    def lines(self, side: int, chosen: Integers) -> Iterator[str]:
        wanted = np.zeros(len(self.lengths), dtype=bool)
        wanted[chosen] = True
        with self.files[side].open(encoding="utf-8", newline="\n") as file:
            yield from (line[:-1] for line in compress(file, wanted))


def count_pairs(paths: list[Path]) -> int:
    """Blank lines after the end of the shorter file do not count."""
    counts = [sum(1 for _ in read_lines(path)) for path in paths]
    surplus = islice(read_lines(paths[counts.index(max(counts))]), min(counts), None)
    if len(set(counts)) > 1 and not all(map(is_blank, surplus)):
        raise UserError(
            f"{paths[0]} has {counts[0]:,} lines but {paths[1]} has {counts[1]:,}. Each line needs its translation."
            + "".join(map(carriage_return_hint, paths))
        )
    if not min(counts):
        raise UserError(f"{paths[counts.index(0)]} is empty.")
    return min(counts)


def tokenize_corpus(
    paths: list[Path], codecs: list[Codec], count: int, scratch: Path, with_keys: bool, workers: int
) -> Tokenized:
    files = [Path(f"{scratch}.{number}") for number in range(len(paths))]
    pairs = chunked(zip(*map(read_lines, paths), strict=False))
    work = partial(_tokenize_chunk, codecs, with_keys)
    for codec in codecs:
        codec.tokenize("a")  # loads sacremoses here, and not once in each worker
    facts = []
    with ExitStack() as stack:
        outputs = [stack.enter_context(path.open("wb")) for path in files]
        chunks = counted(pairs, f"tokenizing {paths[0]}", "lines", count)
        for texts, *chunk_facts in ordered_map(work, chunks, workers):
            for output, text in zip(outputs, texts, strict=True):
                output.write(text)
            facts.append(chunk_facts)
    return Tokenized(files, *map(np.concatenate, zip(*facts, strict=True)))


def _tokenize_chunk(
    codecs: list[Codec], with_keys: bool, pairs: list[tuple[str, ...]]
) -> tuple[list[bytes], Integers, NDArray[Any], NDArray[np.bool_], Integers]:
    tokenized = [[codec.tokenize(pair[side]) for pair in pairs] for side, codec in enumerate(codecs)]
    texts = ["".join(f"{line}\n" for line in lines).encode() for lines in tokenized]
    lengths = np.array([list(map(word_count, pair)) for pair in pairs], np.int32)
    keys = np.array([list(map(sentence_key, pair)) for pair in pairs if with_keys], np.uint64)
    altered = np.zeros(len(pairs), dtype=bool)
    if len(codecs) > 1 and codecs[1].uses_moses:
        altered[:] = [codecs[0].detokenize(line) != pair[1] for line, pair in zip(tokenized[1], pairs, strict=True)]
    return texts, lengths, keys, altered, np.array([list(map(trace_of, pair)) for pair in pairs], np.int32)
