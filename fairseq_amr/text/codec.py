"""Raw text to subword pieces and back, as a prepared folder or an exported model defines it."""

from dataclasses import dataclass

from fairseq_amr.text import moses
from fairseq_amr.text.lines import composed
from fairseq_amr.text.subwords import Subwords


@dataclass(frozen=True)
class Codec:
    source: str
    target: str
    uses_moses: bool
    escapes: bool = False
    subwords: Subwords | None = None
    composes: bool = False

    def tokenize(self, line: str) -> str:
        line = composed(line).strip() if self.composes else line
        line = moses.tokenize(line, self.source) if self.uses_moses else line
        return moses.escape(line) if self.escapes else line

    def detokenize(self, line: str) -> str:
        # A model can spell a line feed in bytes, and one translation must stay one line.
        line = line.replace("\n", " ")
        line = moses.unescape(line) if self.escapes else line
        return moses.detokenize(line, self.target) if self.uses_moses else line

    def split(self, tokenized: str) -> list[str]:
        return self.subwords.split(tokenized) if self.subwords else tokenized.split()

    def join(self, pieces: list[str]) -> str:
        return self.subwords.join(pieces) if self.subwords else " ".join(pieces)

    def encode(self, line: str) -> list[str]:
        return self.split(self.tokenize(line))

    def decode(self, pieces: list[str]) -> str:
        return self.detokenize(self.join(pieces))
