"""The plugin's defaults for the flags of fairseq's commands."""

import argparse
from pathlib import Path

import torch
from fairseq import utils

from fairseq_amr.data.folder import DataFolder
from fairseq_amr.errors import UserError
from fairseq_amr.models.model_folder import ModelFolder, description_of
from fairseq_amr.models.settings import flat_model_config, portable_config
from fairseq_amr.optim.muon import MUON
from fairseq_amr.search.generator import length_limit
from fairseq_amr.tasks.amr_translation import TASK


def implied_flags(words: list[str]) -> list[str]:
    return _implied_scorer(words) + _implied_architecture(words)


def _implied_scorer(words: list[str]) -> list[str]:
    """fairseq knows a scorer's flags only once it is named."""
    return ["--scoring", "sacrebleu"] if any(word.startswith("--sacrebleu-") for word in words) else []


def _implied_architecture(words: list[str]) -> list[str]:
    """A model folder to start from knows its own."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--finetune-from-model", type=Path)
    parser.add_argument("--init-text-from", type=Path)
    given = parser.parse_known_args(words)[0]
    if given.finetune_from_model and (description := description_of(given.finetune_from_model)):
        return ["--arch", description["arch"]]
    return ["--arch", "amr_transformer_tiny"] if given.init_text_from else []


def _continue_model(args: argparse.Namespace, typed: set[str]) -> None:
    folder = ModelFolder.open(Path(args.finetune_from_model))
    args.continue_model, args.finetune_from_model = args.finetune_from_model, None
    for name, value in portable_config(flat_model_config({**folder.config, "_name": folder.arch})).items():
        is_typed = f"--{name.replace('_', '-')}" in typed or (
            name == "activation_dropout" and "--relu-dropout" in typed
        )
        if not is_typed:
            setattr(args, name, value)


def adjust_flags(args: argparse.Namespace, typed: set[str]) -> None:
    if args.task == TASK and vars(args).get("finetune_from_model") and description_of(Path(args.finetune_from_model)):
        _continue_model(args, typed)
    # Muon needs each matrix's shape, and fairseq can flatten weights on a GPU only.
    if "max_epoch" in args and (args.optimizer == MUON or not torch.cuda.is_available()):
        args.fp16_no_flatten_grads = True
    if args.task == TASK and "beam" in args:
        _adjust_generation(args, typed)


def _adjust_generation(args: argparse.Namespace, typed: set[str]) -> None:
    if args.beam < 1:
        raise UserError("--beam must be at least 1.")
    args.max_len_a, args.max_len_b = length_limit(
        args.max_len_a if "--max-len-a" in typed else None, args.max_len_b if "--max-len-b" in typed else None
    )
    if args.bf16 and args.precision is None:
        args.precision = "bf16"
    folder = DataFolder.open(Path(utils.split_paths(args.data)[0]), args.source_lang, args.target_lang)
    # The task would find them too, but fairseq's Moses tokenizer reads the same two flags.
    args.source_lang, args.target_lang = folder.source, folder.target
    if folder.has_tree_targets and args.post_process:
        raise UserError("Leave out --remove-bpe: it would break the trees, whose sentences are on the D lines.")
    if folder.manifest.text and "--scoring" not in typed:
        # The default scorer counts token ids, which here are subword pieces.
        args.scoring, args.sacrebleu = "sacrebleu", True
    if args.scoring == "sacrebleu" and "--sacrebleu-tokenizer" not in typed:
        args.sacrebleu_tokenizer = folder.metric_settings().tokenizer
