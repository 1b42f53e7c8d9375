"""What a checkpoint remembers of its data, so that it is never used with other dictionaries or as another model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.manifest import FORMAT_VERSION, check_version
from fairseq_amr.data.vocabulary import fingerprint, read_dictionary
from fairseq_amr.errors import UserError
from fairseq_amr.models.checkpoint import Checkpoint
from fairseq_amr.models.settings import first_difference, flat_model_config


def identity_of(folder: DataFolder, with_graphs: bool) -> dict[str, Any]:
    identity = {
        "format_version": FORMAT_VERSION,
        "source": fingerprint(folder.source_symbols),
        "target": fingerprint(read_dictionary(folder.dictionary(folder.target))),
    }
    if with_graphs:
        identity.update(graph_format=folder.vocabulary.graph_format, graph=folder.vocabulary.fingerprint)
    return identity


def check_identity(saved: Mapping[str, Any], folder: DataFolder) -> None:
    check_version(saved["format_version"], "The checkpoint")
    current = identity_of(folder, with_graphs=False)
    for side, language in (("source", folder.source), ("target", folder.target)):
        if saved[side] != current[side]:
            raise UserError(
                f"The checkpoint was trained with another {side} dictionary than {folder.dictionary(language)}. "
                "Use the folder it was trained on, or give that folder's dictionaries to fairseq-preprocess "
                "with --srcdict and --tgtdict."
            )
    if "graph" not in saved:
        return
    vocabulary = folder.vocabulary
    if saved["graph_format"] != vocabulary.graph_format:
        raise UserError(
            f"The checkpoint was trained on {saved['graph_format']} graphs, "
            f"and {folder.root} holds {vocabulary.graph_format} graphs."
        )
    if saved["graph"] != vocabulary.fingerprint:
        raise UserError(
            f"The checkpoint was trained with another graph dictionary than {folder.symbols_path}. "
            "Run `fairseq-amr binarize` again with --graph-dict set to the folder it was trained on."
        )


def check_resumed(trainer: Any, path: str, state: dict[str, Any]) -> None:
    saved = Checkpoint(Path(path), state).model_config
    if difference := first_difference(saved, flat_model_config(trainer.cfg.model)):
        raise UserError(f"{path} is another model than the flags describe: {difference}.")
