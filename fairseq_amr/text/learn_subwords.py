"""Learns a SentencePiece BPE model that can spell any text exactly."""

import io
from collections import Counter

import sentencepiece

from fairseq_amr.errors import UserError
from fairseq_amr.text.pieces import SPACE_MARK
from fairseq_amr.text.subwords import SENTENCEPIECE, Subwords

_RESERVED = 3 + 256  # SentencePiece's special symbols, and one piece for each byte
_MAX_WORD = 200
# Unprintable, but part of ordinary spelling in Persian, Khmer and the scripts of India.
_JOINERS = "\u200b\u200c\u200d"


def learn_subwords(lines: list[str], vocab_size: int) -> Subwords:
    """At most `vocab_size` learnt pieces."""
    counts: Counter[str] = Counter()
    for line in lines:
        counts.update(line.split())
    words = sorted(_spellable_words(counts, vocab_size).items())
    if not words:
        raise UserError("The training text has no printable characters to learn subwords from.")
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(f"{word}\t{count}" for word, count in words),
        input_format="tsv",
        model_writer=model,
        model_type="bpe",
        vocab_size=vocab_size + _RESERVED,
        hard_vocab_limit=False,
        character_coverage=1.0,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        num_threads=1,
        minloglevel=2,
    )
    return Subwords(SENTENCEPIECE, model.getvalue())


def _spellable_words(words: Counter[str], vocab_size: int) -> Counter[str]:
    """Unprintable characters, and rare ones that would leave no room for merges, are left to the byte pieces."""
    characters: Counter[str] = Counter()
    for word, count in words.items():
        for character in word:
            characters[character] += count
    printable = [each for each, _ in characters.most_common() if _deserves_a_piece(each)]
    left_out = {ord(each): " " for each in characters.keys() - printable[: vocab_size * 3 // 4]}
    spellable: Counter[str] = Counter()
    for word, count in words.items():
        for part in word.translate(left_out).split():
            for start in range(0, len(part), _MAX_WORD):
                spellable[part[start : start + _MAX_WORD]] += count
    return spellable


def _deserves_a_piece(character: str) -> bool:
    return (character.isprintable() and character != SPACE_MARK) or character in _JOINERS
