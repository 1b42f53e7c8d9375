"""The parts of a sidecar row that can be taken out whole, and the row with another part in its place."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

from fairseq_amr.data.vocabulary import END


@dataclass(frozen=True)
class AnchoredGraph:
    """A sidecar row taken apart, with the node (-1 for none) and the tag of each piece of its sentence."""

    labels: list[tuple[int, ...]]
    edges: list[tuple[int, int]]
    node_of: list[int]
    tag_of: list[int]

    @classmethod
    def read(cls, row: list[int], anchors: list[int]) -> AnchoredGraph:
        start = 2 + 2 * row[1]
        ends = [start, *(place + 1 for place in range(start, len(row)) if row[place] == END)]
        edges = list(zip(row[2:start:2], row[3:start:2], strict=True))
        return cls(
            [tuple(row[a:b]) for a, b in pairwise(ends)], edges, [node - 1 for node in anchors[::2]], anchors[1::2]
        )

    def rows(self) -> tuple[list[int], list[int]]:
        row = [len(self.labels), len(self.edges), *chain(*self.edges), *chain(*self.labels)]
        return row, [number for node, tag in zip(self.node_of, self.tag_of, strict=True) for number in (node + 1, tag)]

    def subtrees(self) -> Iterator[tuple[range, range, Hashable]]:
        """The nodes, pieces and kind of each that has an unbroken run of pieces, and no re-entrancy in or out."""
        # Nodes are in depth-first order, and each role is followed by its child unless that is a re-entrancy.
        edges, concepts = set(self.edges), {0}
        for node in range(2, len(self.labels)):
            if node - 1 not in concepts and (node - 1, node) in edges:
                concepts.add(node)
        parent_of = {child: parent for parent, child in edges if parent in concepts or child == parent + 1}
        re_entrancies = [(parent, child) for parent, child in edges if parent_of.get(child) != parent]
        ends = list(range(1, len(self.labels) + 1))
        for child, parent in sorted(parent_of.items(), reverse=True):
            ends[parent] = max(ends[parent], ends[child])
        for top in sorted(concepts - {0}):
            nodes = range(top, ends[top])
            own = [piece for piece, node in enumerate(self.node_of) if node in nodes]
            if not own or any((role in nodes) != (child in nodes) for role, child in re_entrancies):
                continue
            pieces = range(own[0], own[-1] + 1)
            if all(self.node_of[piece] < 0 or self.node_of[piece] in nodes for piece in pieces):
                head = self.tag_of[self.node_of.index(top)] if top in self.node_of else self.labels[top]
                yield nodes, pieces, (self.labels[top - 1], head)

    def swapped(
        self, nodes: range, pieces: range, donor: AnchoredGraph, new_nodes: range, new_pieces: range
    ) -> AnchoredGraph:
        def kept(node: int) -> int:
            return node + (len(new_nodes) - len(nodes)) * (node >= nodes.stop)

        def brought(node: int) -> int:
            return node + (nodes.start - new_nodes.start) * (node >= 0)

        edges = [(kept(parent), kept(child)) for parent, child in self.edges if parent not in nodes]
        edges += [(brought(parent), brought(child)) for parent, child in donor.edges if parent in new_nodes]
        return AnchoredGraph(
            spliced(self.labels, nodes, donor.labels, new_nodes),
            edges,
            spliced(list(map(kept, self.node_of)), pieces, list(map(brought, donor.node_of)), new_pieces),
            spliced(self.tag_of, pieces, donor.tag_of, new_pieces),
        )


def spliced[Item](own: list[Item], place: range, donor: list[Item], part: range) -> list[Item]:
    return own[: place.start] + donor[part.start : part.stop] + own[place.stop :]
