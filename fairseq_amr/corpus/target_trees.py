"""Encodes the target side of a corpus as trees."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat

import numpy as np

from fairseq_amr.corpus.graph_alignment import AlignedGraphs, AlignOptions
from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.indexed import Integers, Rows
from fairseq_amr.data.vocabulary import END
from fairseq_amr.errors import UserError
from fairseq_amr.graphs.dependencies import read_tokens
from fairseq_amr.graphs.levi import GraphError, is_role
from fairseq_amr.graphs.pairing import pick
from fairseq_amr.parallel import chunked, ordered_map
from fairseq_amr.text.subwords import Subwords
from fairseq_amr.trees.notation import generic_symbol, linearize, tree_symbols
from fairseq_amr.trees.tree import flat_tree, projective, read_tree


def symbols_for(corpora: Iterable[AlignedGraphs]) -> list[str]:
    relations, roots = set(), set()
    for trees in corpora:
        relations |= {"_".join(label[1:].split()) for label in trees.scanned.labels if is_role(label)}
        for record in pick(trees.scanned.file.records(), np.flatnonzero(~trees.scanned.failed)[:100]):
            roots |= {token["deprel"] for token in read_tokens(record.body) if token.get("head") == 0}
    return tree_symbols(relations, roots)


@dataclass
class TreeEncoder:
    """A line without a good tree keeps its place, and gets a flat one."""

    folder: DataFolder
    trees: AlignedGraphs | None
    options: AlignOptions
    counts: Counter[str] = field(default_factory=Counter)
    mismatches: list[str] = field(default_factory=list)

    def encode(self, numbers: Integers, lines: Iterable[str]) -> Iterator[Rows]:
        index = self.folder.target_index
        assert self.folder.subwords
        items = chunked(zip(numbers.tolist(), lines, self._bodies(numbers), strict=True))
        for chunk in ordered_map(partial(_linearize_chunk, self.folder.subwords), items, self.options.workers):
            for _, moved, mismatch in chunk:
                self.counts.update(trees=bool(moved), words=moved)
                self.mismatches += [mismatch] if mismatch else []
            self.counts["labels"] += sum(token not in index for tokens, _, _ in chunk for token in tokens)
            yield Rows.of(
                [[*(index.get(t) or index[generic_symbol(t)] for t in tokens), END] for tokens, _, _ in chunk]
            )
        if self.trees:
            failed = len(self.mismatches) + np.isin(numbers, self.trees.failed_lines).sum()
            if failed > self.options.allowed_failures(len(numbers)):
                raise UserError(
                    f"Too many trees in {self.trees.scanned.file.path} failed ({failed:,}). Mend them, or raise "
                    "--max-failed to give those sentences flat trees.\n" + "\n".join(self.summary())
                )

    def summary(self) -> list[str]:
        counts = self.counts
        lines = [f"  {counts['trees']:,} non-projective trees: {counts['words']:,} words got a higher head"]
        if counts["labels"]:
            lines.append(f"  {counts['labels']:,} relations that the folder lacks became 'dep'")
        if self.mismatches:
            lines.append(f"  {len(self.mismatches):,} trees do not match their line, and became flat")
        return lines + [f"    {mismatch}" for mismatch in self.mismatches[:10]]

    def _bodies(self, numbers: Integers) -> Iterator[str | None]:
        if self.trees is None:
            return repeat(None, len(numbers))
        scanned, wanted = self.trees.scanned, self.trees.graph_of_line[numbers]
        good = ~np.append(scanned.failed, True)[wanted]
        rising = np.sort(wanted[good])
        bodies = (record.body for record in pick(scanned.file.records(), rising))
        if (rising != wanted[good]).any():  # matched by sentence, in another order than the file's
            bodies = (body for body in np.array(list(bodies), object)[np.searchsorted(rising, wanted[good])])
        return (next(bodies) if has_tree else None for has_tree in good)


def _linearize_chunk(subwords: Subwords, items: list[tuple[int, str, str | None]]) -> list[tuple[list[str], int, str]]:
    results = []
    for number, line, body in items:
        words, moved, mismatch = flat_tree(line), 0, ""
        try:
            if body is not None:
                words, moved = projective(read_tree(body, line))
        except GraphError as error:
            mismatch = f"line {number + 1}: {error}"
        results.append((linearize(words, subwords), moved, mismatch))
    return results
