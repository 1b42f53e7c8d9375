"""Other people's parsers, made to give one record for every line."""

from pathlib import Path

from fairseq_amr.parsers.amrlib_parser import AmrlibParser
from fairseq_amr.parsers.base import Parser
from fairseq_amr.parsers.spacy_parser import SpacyParser


def load_parser(name: str, batch_size: int | None = None) -> Parser:
    """`name` is an amrlib model folder, or a spaCy pipeline's name or folder."""
    if Path(name, "amrlib_meta.json").exists():
        return AmrlibParser(Path(name), batch_size)
    return SpacyParser(name, batch_size)
