"""Downloads or opens a model, and writes its folder."""

import contextlib
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import fairseq_amr.register  # noqa: F401
from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.manifest import Manifest, TextSettings
from fairseq_amr.data.staging import staged
from fairseq_amr.data.vocabulary import write_dictionary
from fairseq_amr.errors import UserError
from fairseq_amr.models.model_folder import ModelFolder, Origin
from fairseq_amr.models.settings import flat_model_config, portable_config
from fairseq_amr.serving.export import replaced_files
from fairseq_amr.serving.importing.architectures import settings_of, weights_of
from fairseq_amr.serving.importing.tokenizer import Frame, Vocabulary

_ARCH = "amr_transformer"
_TABLE, _OUTPUT = "encoder.embed_tokens.weight", "decoder.output_projection.weight"
# The output bias of a symbol that the model lacks.
_NEVER = -1e4


def import_model(name: str, source: str, target: str, task: str | None, output: Path, overwrite: bool) -> Origin:
    ours = replaced_files(output, overwrite)
    config = _pretrained("AutoConfig", name)
    settings = settings_of(config)
    tokenizer = _pretrained("AutoTokenizer", name)
    frame = Frame.of(tokenizer, config, source, target, task)
    weights = weights_of(_pretrained("AutoModelForSeq2SeqLM", name, dtype=torch.float32))
    vocabulary = Vocabulary.of(tokenizer, len(weights[_TABLE]))
    settings |= {part: vocabulary.numbers(rows) for part, rows in vars(frame).items()}
    settings |= {"untie_output": weights[_OUTPUT] is not weights[_TABLE], "_name": _ARCH}
    settings |= dict.fromkeys(["max_source_positions", "max_target_positions"], 1024)
    origin = Origin(imported_from=Path(name).resolve().name if Path(name).is_dir() else name, licence=_licence(name))
    with staged(output, ours) as stage:
        stage.obsolete = ours
        data, manifest = DataFolder(stage.files, source, target), Manifest(text=TextSettings(False, composes=True))
        for language in (source, target):
            write_dictionary(data.dictionary(language), vocabulary.symbols)
        data.write_subwords(vocabulary.subwords, manifest)
        manifest.write(data.manifest_path)
        folder = ModelFolder(data, _ARCH, portable_config(flat_model_config(settings)), "none", origin)
        folder.save(_filled(folder.build(), weights, vocabulary))
    return origin


def _pretrained(kind: str, name: str, **options: Any) -> Any:
    try:
        import transformers
    except ImportError:
        raise UserError("`import` needs transformers. Install fairseq-amr with its 'import' extra.") from None
    transformers.logging.set_verbosity_error()
    try:
        return getattr(transformers, kind).from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise UserError(f"{name} cannot be loaded: {' '.join(str(error).split())[:400]}") from None


def _filled(model: Any, weights: dict[str, Tensor], vocabulary: Vocabulary) -> Any:
    rows = torch.tensor([row or 0 for row in vocabulary.rows])
    lacking = torch.tensor([row is None for row in vocabulary.rows])
    for name, weight in model.named_parameters():
        found = weights.pop(name, None)
        if found is not None and name.startswith(("encoder.embed_tokens", "decoder.output_projection")):
            found = found[rows]
            found[lacking] = _NEVER if name.endswith(".bias") else 0
        if found is None and name.endswith(".bias"):
            found = torch.zeros_like(weight)
        if found is None or found.shape != weight.shape:
            raise UserError(f"This model's {name} is not as its configuration says, so it cannot be reproduced.")
        weight.data = found
    if left := weights.keys() - {_OUTPUT}:
        raise UserError(f"This model has a part that fairseq-amr cannot reproduce: {min(left)}.")
    return model


def _licence(name: str) -> str | None:
    """As its model card names it."""
    from transformers.utils import cached_file

    with contextlib.suppress(OSError):
        card = Path(cached_file(name, "README.md") or "").read_text(encoding="utf-8", errors="replace")
        found = re.search(r"^license:[\s-]*[\"']?([\w.-]+)", card, re.MULTILINE)
        return found and found[1]
    return None
