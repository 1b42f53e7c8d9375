"""How SentencePiece writes spaces, and characters that it lacks."""

import re

SPACE_MARK = "▁"
# SentencePiece reads its own space mark as a space, so text that holds one carries a noncharacter.
# Text that holds that noncharacter is escaped in turn.
_STAND_INS = {SPACE_MARK: "\ufdd0", "\ufdd0": "\ufdd1\ufdd2", "\ufdd1": "\ufdd1\ufdd1"}
_ORIGINALS = {stand_in: original for original, stand_in in _STAND_INS.items()}
_NEEDS_STAND_IN, _STAND_IN = re.compile("|".join(_STAND_INS)), re.compile("|".join(_ORIGINALS))
BYTE_PIECES = [f"<0x{byte:02X}>" for byte in range(256)]
_BYTE_OF_PIECE = {piece: bytes([byte]) for byte, piece in enumerate(BYTE_PIECES)}
_RUN_OF_BYTES = re.compile(r"(?:<0x[0-9A-F]{2}>)+")


def spelling_of(piece: str) -> bytes:
    return _BYTE_OF_PIECE.get(piece) or piece.replace(SPACE_MARK, " ").encode()


def decode_byte_pieces(text: str) -> str:
    """SentencePiece spells a character that it lacks in pieces such as `<0xC3>`."""
    return _RUN_OF_BYTES.sub(lambda found: bytes.fromhex(re.sub("<0x|>", "", found[0])).decode(errors="replace"), text)


def protected(text: str) -> str:
    return text if text.isascii() else _NEEDS_STAND_IN.sub(lambda found: _STAND_INS[found[0]], text)


def restored(text: str) -> str:
    return _STAND_IN.sub(lambda found: _ORIGINALS[found[0]], text)
