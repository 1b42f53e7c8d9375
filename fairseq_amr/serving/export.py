"""Checkpoints and their data folder to a model folder."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.indexed import RowReader
from fairseq_amr.data.manifest import Manifest, TextSettings
from fairseq_amr.data.staging import finish_commit, staged
from fairseq_amr.errors import UserError
from fairseq_amr.models.checkpoint import Checkpoint
from fairseq_amr.models.model_folder import DESCRIPTION, ModelFolder, Origin, description_of
from fairseq_amr.models.settings import portable_config
from fairseq_amr.serving.averaging import average_weights
from fairseq_amr.tasks.identity import check_identity
from fairseq_amr.text.subwords import Subwords


def export_model(
    checkpoints: list[Checkpoint],
    data: DataFolder,
    output: Path,
    overwrite: bool,
    subwords: Subwords | None,
    text: TextSettings | None,
    job: str | None = None,
) -> None:
    """`job` names the folder of the experiment's job that the model comes from."""
    first = checkpoints[0]
    for checkpoint in checkpoints:
        if checkpoint.identity:
            check_identity(checkpoint.identity, data)
    config, weights = portable_config(first.model_config), average_weights(checkpoints)
    ours = replaced_files(output, overwrite)
    with staged(output, ours, [each.path for each in checkpoints] + data.definition_files()) as stage:
        stage.obsolete = ours
        folder, manifest = data.at(stage.files), Manifest(text=text, long_source=_long_source(data))
        for language in (data.source, data.target):
            shutil.copyfile(data.dictionary(language), folder.dictionary(language))
        if "graph" in (first.identity or {}):
            folder.write_vocabulary(data.vocabulary, manifest)
            manifest.parser = data.manifest.parser
        folder.write_subwords(subwords, manifest)
        manifest.write(folder.manifest_path)
        control, origin = (
            first.settings("task").get("graph_control") or "none",
            replace(Origin(**(first.identity or {}).get("origin", {})), extension=_extension_of(first), job=job),
        )
        exported = ModelFolder(folder, first.model_config["_name"], config, control, origin)
        model = exported.build()
        try:
            model.load_state_dict(weights)
        except RuntimeError:
            raise UserError(f"{first.path} does not fit the dictionaries in {data.root}.") from None
        exported.save(model)


def _long_source(data: DataFolder) -> int | None:
    try:
        sizes = [RowReader(data.text(split, data.source)).sizes for split in data.training_splits()]
    except UserError:  # one of fairseq's older formats
        return None
    return int(np.percentile(np.concatenate(sizes), 99)) if sizes else None


def _extension_of(checkpoint: Checkpoint) -> str | None:
    name = Path(checkpoint.settings("common").get("user_dir") or "").name
    return None if name in ("", "fairseq_amr", "fairseq-amr") else name


def replaced_files(output: Path, overwrite: bool) -> list[str]:
    finish_commit(output)
    if not any(output.glob("[!.]*")):
        return []
    description = description_of(output)
    if description is None:
        raise UserError(f"{output} holds other files. Export to a new or empty folder.")
    if not overwrite:
        raise UserError(f"{output} already holds a model. Pass --overwrite to replace it.")
    return [DESCRIPTION, *(Path(name).name for name in description["files"])]
