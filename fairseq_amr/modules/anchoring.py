"""Anchored integration: the graph reaches the text encoder through the words that its nodes stand for."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_amr.data.anchors import TAGS
from fairseq_amr.data.batch import GraphBatch
from fairseq_amr.data.indexed import Integers
from fairseq_amr.modules.layers import StackShape
from fairseq_amr.modules.packing import Packed
from fairseq_amr.modules.planning import AttentionPlan
from fairseq_amr.modules.transfer import sent_to

# A path is its steps up to the common ancestor and its steps down, each from 0 to 3. One more class is "no path".
_STEPS = 4
_NO_PATH = _STEPS * _STEPS


class Anchors:
    """The node of each token of a batch, as a row of the batch's packed nodes. -1 is none."""

    def __init__(self, tokens: Packed, nodes: Packed, graphs: GraphBatch, skipped: int = 0) -> None:
        self._tokens = tokens
        own, self.tags = graphs.anchors_of(tokens.lengths, skipped).T
        self._first_node = np.repeat(nodes.starts, tokens.lengths)
        self.nodes = np.where(own > 0, self._first_node + own - 1, -1)
        # Nodes are in depth-first order, so the role that leads to one stands just before it.
        self.roles = np.where(own > 1, self.nodes - 1, -1)
        parents, children = (graphs.edges + np.repeat(nodes.starts, graphs.edge_counts)[:, None]).T
        parent_of = np.full(len(nodes.values) + 1, -1)
        parent_of[children + 1] = parents
        parent_of[nodes.starts] = -1
        self._head_of = np.append(parent_of[:-1], -1)

    def paths(self, sentences: Integers) -> Tensor:
        """[B, L, L] classes of the path from each token's node to each other's, in a group of sentences."""
        lengths = self._tokens.lengths[sentences]
        steps = np.arange(lengths.max())
        rows = np.where(steps < lengths[:, None], self._tokens.starts[sentences, None] + steps, -1)
        node, first = np.where(rows >= 0, self.nodes[rows], -1), self._first_node[rows[:, :1]]
        is_anchored = node >= 0
        lineage = np.zeros((*node.shape, max(int((node - first).max()), 0) + 1), np.float32)
        while (node >= 0).any():
            lineage[(*np.nonzero(node >= 0), (node - first)[node >= 0])] = 1
            node = self._head_of[node]
        ancestors, anchored = (sent_to(self._tokens.values.device, array) for array in (lineage, is_anchored))
        with torch.autocast(ancestors.device.type, enabled=False):  # these are counts
            shared = ancestors @ ancestors.mT
        up = (shared.diagonal(dim1=1, dim2=2)[:, :, None] - shared).clamp(max=_STEPS - 1).long()
        return torch.where(anchored[:, :, None] & anchored[:, None], up * _STEPS + up.mT, _NO_PATH)


class AnchoredIntegration(nn.Module):
    def __init__(self, shape: StackShape) -> None:
        super().__init__()
        self.shape = shape
        self.tags = nn.Embedding(TAGS, shape.width)
        nn.init.zeros_(self.tags.weight)
        self.root = nn.Parameter(torch.randn(shape.width) * shape.width**-0.5)
        self.role_gain = nn.Parameter(torch.full((shape.width,), 0.3))
        self.label_gain = nn.Parameter(torch.full((shape.width,), 0.5))
        # Flat, so that weight decay takes it for a bias.
        self.path_scores = nn.Parameter(_first_scores(shape.heads).repeat(shape.layers, 1).flatten())

    def forward(self, words: Packed, nodes: Packed, anchors: Anchors) -> Packed:
        """Adds to each token's embedding its node's label and tag, and the role that leads to that node."""
        x = words.values
        table = torch.cat([nodes.values, self.root[None], x.new_zeros(1, x.size(1))])
        roles = np.where((anchors.roles < 0) & (anchors.nodes >= 0), -2, anchors.roles)
        label, role, tag = sent_to(x.device, np.stack([anchors.nodes, roles, anchors.tags]))
        label, role = (table.index_select(0, rows % len(table)) for rows in (label, role))
        tag = self.tags(tag) * (tag > 0)[:, None]
        return words.with_values(x + self.label_gain * label + self.role_gain * role + tag)

    def path_bias(self, anchors: Anchors, plan: AttentionPlan) -> Callable[[int], AttentionPlan]:
        """Gives each layer's plan, in which every head adds its own score for the path between two tokens."""
        scores = self.path_scores.view(self.shape.layers, self.shape.heads, -1).float()
        classes = torch.arange(_NO_PATH + 1, device=scores.device)[:, None, None]
        # As a product with one-hot classes, whose backward pass is another product and not a scatter.
        paths = [(anchors.paths(group)[:, None] == classes).float() for group in plan.groups]
        return partial(_with_paths, plan, scores, paths)

    def switch_off(self) -> None:
        """The model then computes what a text-only one would, and learns the graph from there."""
        for weight in (self.role_gain, self.label_gain, self.path_scores):
            nn.init.zeros_(weight)


def _with_paths(plan: AttentionPlan, scores: Tensor, paths: list[Tensor], layer: int) -> AttentionPlan:
    own = scores[layer][None]
    return plan.biased((own @ each.flatten(2)).unflatten(2, each.shape[2:]) for each in paths)


def _first_scores(heads: int) -> Tensor:
    """[H, classes]. Of every four heads, the first favours a token's parent, and the last its children."""
    up, down = torch.arange(_NO_PATH) // _STEPS, torch.arange(_NO_PATH) % _STEPS
    scores = torch.zeros(heads, _NO_PATH + 1)
    scores[0::4, :_NO_PATH] = 3 - 1.5 * ((up - 1).abs() + down)
    scores[3::4, :_NO_PATH] = 2.0 - (up + (down - 1).abs())
    return scores.clamp(min=-1)
