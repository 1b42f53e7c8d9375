"""Each sentence's best continuations, from the log-probabilities of a step."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Continuations = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]

_BLOCK = 64


def best_of(log_probs: Tensor, totals: Tensor, beams: int) -> Continuations:
    """Each sentence's 2 * beams best continuations: their totals, the rows they continue, and their words.

    `topk` is slow on a long row, and `amax` is fast. The best words lie in the blocks with the best maxima.
    """
    rows, words = log_probs.shape
    sentences, count, device = rows // beams, 2 * beams, log_probs.device
    whole = words // _BLOCK * _BLOCK
    maxima = log_probs[:, :whole].view(rows, whole // _BLOCK, _BLOCK).amax(-1)
    if whole < words:
        maxima = torch.cat([maxima, log_probs[:, whole:].amax(-1, keepdim=True)], 1)
    blocks = maxima.size(1)
    best_blocks = (maxima + totals[:, None]).view(sentences, -1).topk(min(count, beams * blocks)).indices
    row = (best_blocks // blocks + torch.arange(0, rows, beams, device=device)[:, None])[..., None]
    word = (best_blocks % blocks * _BLOCK)[..., None] + torch.arange(_BLOCK, device=device)
    flat = row * words + word.clamp(max=words - 1)
    candidates = (log_probs.take(flat) + totals[row]).masked_fill_(word >= words, -torch.inf)
    scores, places = candidates.flatten(1).topk(count)
    return scores.cpu().numpy(), *np.divmod(flat.flatten(1).gather(1, places).cpu().numpy(), words)
