"""Downloads or opens a model, and writes its folder."""

import contextlib
import re
from pathlib import Path
from typing import Any

import torch

import fairseq_amr.register  # noqa: F401
from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.manifest import Manifest, TextSettings
from fairseq_amr.data.staging import staged
from fairseq_amr.data.vocabulary import write_dictionary
from fairseq_amr.errors import UserError
from fairseq_amr.models.model_folder import ModelFolder, Origin
from fairseq_amr.models.pretrained import OUTPUT, OUTPUT_BIAS, TABLE, Weights, filled, settings_of, weights_of
from fairseq_amr.models.settings import flat_model_config, portable_config
from fairseq_amr.serving.export import replaced_files
from fairseq_amr.serving.importing.tokenizer import Frame, Vocabulary

_ARCH = "amr_transformer"
# The output bias of a symbol that the model lacks.
_NEVER = -1e4


def import_model(name: str, source: str, target: str, task: str | None, output: Path, overwrite: bool) -> Origin:
    ours = replaced_files(output, overwrite)
    config = _pretrained("AutoConfig", name)
    settings = settings_of(config)
    tokenizer = _pretrained("AutoTokenizer", name)
    frame = Frame.of(tokenizer, config, source, target, task)
    weights = weights_of(_pretrained("AutoModelForSeq2SeqLM", name, dtype=torch.float32))
    vocabulary = Vocabulary.of(tokenizer, len(weights[TABLE]))
    settings |= {part: vocabulary.numbers(rows) for part, rows in vars(frame).items()}
    settings |= {"untie_output": weights[OUTPUT] is not weights[TABLE], "_name": _ARCH}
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
        folder.save(filled(folder.build(), _in_our_order(weights, vocabulary)))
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


def _in_our_order(weights: Weights, vocabulary: Vocabulary) -> Weights:
    rows = torch.tensor([row or 0 for row in vocabulary.rows])
    lacking = torch.tensor([row is None for row in vocabulary.rows])
    is_tied = weights[OUTPUT] is weights[TABLE]
    for name in (TABLE, OUTPUT_BIAS, *[OUTPUT] * (not is_tied)):
        weights[name] = weights[name][rows]
        weights[name][lacking] = _NEVER if name == OUTPUT_BIAS else 0
    return weights


def _licence(name: str) -> str | None:
    """As its model card names it."""
    from transformers.utils import cached_file

    with contextlib.suppress(OSError):
        card = Path(cached_file(name, "README.md") or "").read_text(encoding="utf-8", errors="replace")
        found = re.search(r"^license:[\s-]*[\"']?([\w.-]+)", card, re.MULTILINE)
        return found and found[1]
    return None
