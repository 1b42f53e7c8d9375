"""Batches without padding: sequences end to end, and the moves to and from padded attention heads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairseq_amr.data.indexed import Integers, ranges
from fairseq_amr.modules.transfer import sent_to


@dataclass(frozen=True)
class Packed:
    """`values` is [T, ...]: the positions of every sequence, in order. `lengths` stays on the host."""

    values: Tensor
    lengths: Integers

    @classmethod
    def from_padded(cls, padded: Tensor, real: Tensor) -> Packed:
        """Waits for the device, so a training step does it before it queues any work."""
        mask = real.cpu().numpy()
        return cls(padded.flatten(0, 1).index_select(0, sent_to(padded.device, np.flatnonzero(mask))), mask.sum(1))

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def positions(self) -> Tensor:
        return self._tensor(ranges(np.zeros_like(self.lengths), self.lengths))

    def with_values(self, values: Tensor) -> Packed:
        return Packed(values, self.lengths)

    @property
    def real(self) -> NDArray[np.bool_]:
        """[B, L], padded on the right."""
        return np.arange(self.lengths.max()) < self.lengths[:, None]

    @property
    def padded_rows(self) -> Tensor:
        return self._tensor(np.flatnonzero(self.real))

    def row_numbers(self) -> Tensor:
        """[B, L]: the row of `values` at each position, and 0 in the padding."""
        return self.with_values(torch.arange(len(self.values), device=self.values.device)).to_padded()

    def to_padded(self, real: Tensor | None = None) -> Tensor:
        """Padded with zeros: on the right, or wherever `real` is false."""
        shape, rows = (
            (self.real.shape, self.padded_rows) if real is None else (real.shape, real.flatten().nonzero()[:, 0])
        )
        padded = self.values.new_zeros(shape[0] * shape[1], *self.values.shape[1:])
        return padded.index_copy_(0, rows, self.values).unflatten(0, shape)

    def select(self, sequences: Integers) -> Packed:
        rows = self._tensor(ranges(self.starts[sequences], self.lengths[sequences]))
        return Packed(self.values.index_select(0, rows), self.lengths[sequences])

    def followed_by(self, other: Packed) -> Packed:
        """Each sequence joined with its partner along the length."""
        starts = np.stack([self.starts, len(self.values) + other.starts], 1).ravel()
        rows = ranges(starts, np.stack([self.lengths, other.lengths], 1).ravel())
        values = torch.cat([self.values, other.values]).index_select(0, self._tensor(rows))
        return Packed(values, self.lengths + other.lengths)

    def framed(self, before: Sequence[int], after: Sequence[int] = ()) -> Packed:
        """Each sequence of tokens between these."""

        def repeated(tokens: Sequence[int]) -> Packed:
            return Packed(self._tensor(np.tile(tokens, len(self.lengths))), np.full_like(self.lengths, len(tokens)))

        framed = repeated(before).followed_by(self) if before else self
        return framed.followed_by(repeated(after)) if after else framed

    def without_first(self, count: int) -> Packed:
        if not count:
            return self
        rows = self._tensor(ranges(self.starts + count, self.lengths - count))
        return Packed(self.values.index_select(0, rows), self.lengths - count)

    def _tensor(self, array: Integers) -> Tensor:
        return sent_to(self.values.device, array)


class HeadLayout:
    """Moves [T, parts * heads * d] values to padded blocks, one for each group of sequences, and back."""

    def __init__(self, lengths: Integers, groups: list[Integers], heads: int, device: torch.device) -> None:
        self._heads = heads
        self._device = device
        starts = np.cumsum(lengths) - lengths
        self._tokens = []  # [B, L] for each group, and negative where padded
        for group in groups:
            steps = np.arange(lengths[group].max())
            self._tokens.append(np.where(steps < lengths[group, None], starts[group, None] + steps, -1))
        self._moves: dict[tuple[int, bool], tuple[Tensor, Tensor, Tensor]] = {}

    @property
    def real(self) -> list[NDArray[np.bool_]]:
        return [tokens >= 0 for tokens in self._tokens]

    def spread(self, values: Tensor, parts: int) -> list[tuple[Tensor, ...]]:
        """For each group, `parts` tensors of [B, H, L, d]. Padding holds finite junk, to be masked."""
        to_blocks, to_tokens, _ = self._move(parts, parts_first=True)
        rows = self.take(values.reshape(len(to_tokens), -1), to_blocks, to_tokens)
        shapes = [(len(tokens), self._heads, tokens.shape[1]) for tokens in self._tokens for _ in range(parts)]
        pieces = rows.split([b * h * length for b, h, length in shapes]) if len(shapes) > 1 else [rows]
        blocks = [piece.view(*shape, -1) for piece, shape in zip(pieces, shapes, strict=True)]
        return [tuple(blocks[start : start + parts]) for start in range(0, len(blocks), parts)]

    def collect(self, blocks: list[Tensor], parts: int = 1) -> Tensor:
        """From one [B, H, parts * L, d] tensor for each group."""
        to_blocks, to_tokens, padding = self._move(parts, parts_first=False)
        flat = [block.reshape(-1, block.size(-1)) for block in blocks]
        rows = self.take(torch.cat(flat) if len(flat) > 1 else flat[0], to_tokens, to_blocks, padding)
        return rows.view(-1, parts * self._heads * rows.size(-1))

    def take(self, rows: Tensor, index: Tensor, inverse: Tensor, padding: Tensor | None = None) -> Tensor:
        """`rows[index]`. `inverse` leads back, for all rows but those in `padding`."""
        return rows.index_select(0, index)

    def _move(self, parts: int, parts_first: bool) -> tuple[Tensor, Tensor, Tensor]:
        key = (parts, parts_first or parts == 1)
        if key not in self._moves:
            within_token = np.arange(parts * self._heads).reshape(parts, 1, self._heads, 1)
            order = (0, 1, 2, 3) if parts_first else (1, 2, 0, 3)
            rows = [tokens[:, None, :] * within_token.size + within_token for tokens in self._tokens]
            to_blocks = np.concatenate([block.transpose(order).ravel() for block in rows])
            real = np.flatnonzero(to_blocks >= 0)
            to_tokens = np.empty(len(real), np.int64)
            to_tokens[to_blocks[real]] = real
            arrays = to_blocks.clip(min=0), to_tokens, np.flatnonzero(to_blocks < 0)
            forth, back, padding = (sent_to(self._device, array) for array in arrays)
            self._moves[key] = forth, back, padding
        return self._moves[key]
