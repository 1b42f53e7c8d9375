"""The plugin's defaults for the flags of fairseq's commands."""

import argparse
from pathlib import Path

import torch
from fairseq import utils

from fairseq_amr.data.folder import DataFolder
from fairseq_amr.errors import UserError
from fairseq_amr.optim.muon import MUON
from fairseq_amr.search.generator import length_limit
from fairseq_amr.tasks.amr_translation import TASK


def adjust_flags(args: argparse.Namespace, typed: set[str]) -> None:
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
