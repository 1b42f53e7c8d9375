"""Sums and softmax over segments of the first dimension, from torch-scatter if it is installed."""

import importlib.util

import torch
from torch import Tensor
lazy from torch_scatter import scatter_softmax, scatter_sum

USE_TORCH_SCATTER = importlib.util.find_spec("torch_scatter") is not None


def segment_sum(values: Tensor, segment: Tensor, segments: int) -> Tensor:
    """[E, ...] to [segments, ...], where row `e` belongs to `segment[e]`."""
    if USE_TORCH_SCATTER:
        return scatter_sum(values, segment, dim=0, dim_size=segments)
    return values.new_zeros(segments, *values.shape[1:]).index_add_(0, segment, values)


def segment_softmax(scores: Tensor, segment: Tensor, segments: int) -> Tensor:
    """[E, H] scores, normalized within each segment, in at least single precision."""
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    if USE_TORCH_SCATTER:
        return scatter_softmax(scores, segment, dim=0, dim_size=segments)
    highest = scores.new_full((segments, scores.size(1)), -torch.inf)
    highest.scatter_reduce_(0, segment[:, None].expand_as(scores), scores.detach(), "amax")
    weights = (scores - highest.index_select(0, segment)).exp()
    return weights / segment_sum(weights, segment, segments).index_select(0, segment)
