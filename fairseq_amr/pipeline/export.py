"""Checkpoints and their data folder to a model folder."""

import shutil
from pathlib import Path

from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.manifest import Manifest, TextSettings
from fairseq_amr.data.staging import finish_commit, staged
from fairseq_amr.errors import UserError
from fairseq_amr.models.checkpoint import Checkpoint
from fairseq_amr.pipeline.checkpoints import average_weights
from fairseq_amr.pipeline.model_folder import DESCRIPTION, WEIGHTS, ModelFolder, portable_config
from fairseq_amr.tasks.identity import check_identity
from fairseq_amr.text.subwords import SPACE_MARK, Subwords


def export_model(
    checkpoints: list[Checkpoint],
    data: DataFolder,
    output: Path,
    overwrite: bool,
    subwords: Subwords | None = None,
    text: TextSettings | None = None,
) -> None:
    """`subwords` and `text` say what a folder from fairseq-preprocess does not record."""
    first = checkpoints[0]
    for checkpoint in checkpoints:
        if checkpoint.identity:
            check_identity(checkpoint.identity, data)
    if data.manifest.text and text not in (None, data.manifest.text):
        raise UserError(f"{data.root} records its own tokenization. Leave out --tokenizer.")
    if data.subwords and subwords not in (None, data.subwords):
        raise UserError(f"{data.root} was built with another subword model. Leave out --bpe.")
    subwords = data.subwords or subwords
    if subwords is None and any(each.startswith(SPACE_MARK) or each.endswith("@@") for each in data.source_symbols):
        raise UserError(f"{data.root} holds subwords. Name their model with --sentencepiece-model or --bpe-codes.")
    arch = first.model_config["_name"]
    config, weights = portable_config(arch, first.model_config), average_weights(checkpoints)
    obsolete = _replaced_files(output, overwrite)
    with staged(output) as stage:
        stage.obsolete = obsolete
        folder, manifest = data.at(stage.files), Manifest(text=data.manifest.text or text)
        for language in (data.source, data.target):
            shutil.copyfile(data.dictionary(language), folder.dictionary(language))
        if "graph" in (first.identity or {}):
            folder.write_vocabulary(data.vocabulary, manifest)
        folder.write_subwords(subwords, manifest)
        manifest.write(folder.manifest_path)
        exported = ModelFolder(folder, arch, config, first.state["cfg"]["task"].get("graph_control") or "none")
        model = exported.build()
        try:
            model.load_state_dict(weights)
        except RuntimeError:
            raise UserError(f"{first.path} does not fit the dictionaries in {data.root}.") from None
        exported.save(model)


def _replaced_files(output: Path, overwrite: bool) -> list[str]:
    finish_commit(output)
    if not any(output.glob("[!.]*")):
        return []
    if not (output / DESCRIPTION).exists() and not (output / WEIGHTS).exists():
        raise UserError(f"{output} holds other files. Export to a new or empty folder.")
    if not overwrite:
        raise UserError(f"{output} already holds a model. Pass --overwrite to replace it.")
    patterns = ["dict.*.txt", "manifest.*.json", "graph.*.symbols.json", "subwords.*.model"]
    return [path.name for pattern in patterns for path in output.glob(pattern)]
