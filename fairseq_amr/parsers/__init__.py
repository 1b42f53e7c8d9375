"""Other people's parsers, made to give one record for every line."""

from pathlib import Path

from fairseq_amr.errors import UserError
from fairseq_amr.parsers.amrlib_parser import AmrlibParser
from fairseq_amr.parsers.base import Parser, ParserOptions, import_extra
from fairseq_amr.parsers.spacy_parser import SpacyParser


def load_parser(name: str, options: ParserOptions | None = None) -> Parser:
    """`name` is an amrlib model folder, or a spaCy pipeline's name or folder."""
    options = options or ParserOptions()
    if _is_amrlib_model(name):
        return AmrlibParser(Path(name), options)
    return SpacyParser(name, options)


def graph_format_of(name: str) -> str:
    return (AmrlibParser if _is_amrlib_model(name) else SpacyParser).graph_format


def recordable_name(name: str) -> str:
    """The same parser from any working folder."""
    return str(Path(name).resolve()) if Path(name).exists() else name


def load_recorded_parser(name: str, model: Path, options: ParserOptions) -> Parser:
    """Loading a parser runs code, so a model may name only one that the user has installed apart from it."""
    path = Path(name)
    if path.is_absolute():
        is_installed = path.is_dir() and not path.resolve().is_relative_to(model.resolve())
    else:
        is_installed = name in import_extra("spacy").util.get_installed_models()
    if not is_installed:
        raise UserError(
            f"This model's graphs came from {name}, which is not here. Pass a parser, graphs or --no-graphs."
        )
    return load_parser(name, options)


def _is_amrlib_model(name: str) -> bool:
    return Path(name, "amrlib_meta.json").exists()
