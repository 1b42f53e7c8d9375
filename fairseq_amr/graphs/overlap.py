"""Finds a shift among graphs that carry no sentence, from how their concepts overlap with words."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

WINDOW = 50
_OFFSETS = (-3, -2, -1, 1, 2, 3)
# Overlap is the share of a graph's concepts found in a line. These are means over a window.
_CLEAR_LEAD = 0.1
_STRONG_OVERLAP = 0.5
_GOOD_OVERLAP = 0.4


def window_means(values: NDArray[Any], window: int) -> NDArray[np.float64]:
    totals = np.concatenate([[0], np.cumsum(values, dtype=np.float64)])
    return (totals[window:] - totals[:-window]) / window


def first_shift(graph_stems: NDArray[np.uint64], line_stems: NDArray[np.uint64]) -> int | None:
    """The position near which graphs stop describing their own lines, if they do."""
    concepts = np.bitwise_count(graph_stems).sum(1, dtype=np.float32)
    rows = np.flatnonzero(concepts)
    if len(rows) < WINDOW // 5:
        return None
    window = min(WINDOW, len(rows))
    graph_stems, concepts = graph_stems[rows], concepts[rows]

    def overlap(offset: int) -> NDArray[np.float32]:
        shared = graph_stems & line_stems[(rows + offset) % len(line_stems)]
        return np.bitwise_count(shared).sum(1, dtype=np.float32) / concepts

    own = overlap(0)
    own_mean = window_means(own, window)
    rival_mean = np.zeros_like(own_mean)
    for offset in _OFFSETS:
        np.maximum(rival_mean, window_means(overlap(offset), window), out=rival_mean)
    lead = own_mean - rival_mean
    # A neighbour fits clearly better: a small shift. Few lines need a larger margin.
    shifted = lead < -_CLEAR_LEAD * np.sqrt(WINDOW / window)
    # Nothing nearby fits, though concepts and words are in one language: a large shift, or a shuffle.
    good_lead, good_mean = np.percentile([lead, own_mean], 90, axis=1)
    if window == WINDOW and good_lead > 2 * _CLEAR_LEAD and good_mean > _STRONG_OVERLAP:
        shifted |= (lead < good_lead / 6) & (own_mean < max(0.65 * good_mean, _GOOD_OVERLAP))
    if window == WINDOW and np.median(lead) < _CLEAR_LEAD / 4 and _share_a_vocabulary(graph_stems, line_stems):
        shifted |= (lead < _CLEAR_LEAD / 4) & (own_mean < _GOOD_OVERLAP)
    if not shifted.any():
        return None
    # The shift starts where the running fit, measured against halfway down, peaks.
    end = int(shifted.argmax()) + window
    begin = max(0, end - 3 * WINDOW)
    halfway = (
        own_mean[end - window] + max(own_mean[begin] if begin else good_mean, rival_mean[end - window], _GOOD_OVERLAP)
    ) / 2
    running = np.concatenate([[0], np.cumsum(own[begin:end] - halfway)])
    return int(rows[min(begin + int(running.argmax()), end - 1)])


def _share_a_vocabulary(graph_stems: NDArray[np.uint64], line_stems: NDArray[np.uint64]) -> bool:
    """Whether graphs find a line somewhere that fits far better than chance, as shuffled ones do."""
    sizes = np.bitwise_count(graph_stems).sum(1)
    sample = graph_stems[sizes >= 6][:WINDOW]
    lines = line_stems[:50_000]
    line_sizes = np.bitwise_count(lines).sum(1)
    fits = []
    for stems in sample:
        shared = np.bitwise_count(stems & lines).sum(1)
        fits.append((2 * shared / (np.bitwise_count(stems).sum() + line_sizes)).max())
    return bool(fits) and float(np.median(fits)) > 0.42
