"""A prepared folder's text handling, in the shapes that fairseq's commands call."""

from dataclasses import dataclass
from typing import Any

from fairseq.data import BaseWrapperDataset, Dictionary, FairseqDataset
from torch import Tensor

from fairseq_amr.text.codec import Codec
from fairseq_amr.text.pieces import decode_byte_pieces


def pieces_of(tokens: Tensor, dictionary: Dictionary) -> list[str]:
    return [dictionary[token] for token in tokens.tolist() if token not in (dictionary.bos(), dictionary.eos())]


@dataclass(frozen=True)
class FolderTokenizer:
    codec: Codec

    def encode(self, line: str) -> str:
        return self.codec.tokenize(line)

    def decode(self, line: str) -> str:
        return self.codec.detokenize(line)


@dataclass(frozen=True)
class FolderSubwords:
    """With --remove-bpe, fairseq has joined the pieces before we see them."""

    codec: Codec
    joined_already: bool

    def encode(self, line: str) -> str:
        return " ".join(self.codec.split(line))

    def decode(self, line: str) -> str:
        return decode_byte_pieces(line) if self.joined_already else self.codec.join(line.split())


class WithReferences(BaseWrapperDataset):
    """Gives each batch its untouched references."""

    def __init__(self, dataset: FairseqDataset, references: list[str]) -> None:
        super().__init__(dataset)
        self._references = references

    def collater(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        batch = self.dataset.collater(samples)
        if batch:
            batch["references"] = [self._references[index] for index in batch["id"].tolist()]
        return batch
