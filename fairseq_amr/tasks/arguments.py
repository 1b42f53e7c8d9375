"""Defaults that change in fairseq's commands when they run with `--user-dir fairseq_amr`."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from fairseq import options, utils

from fairseq_amr.compat.hook import is_this_plugin
from fairseq_amr.compat.messages import print_mistakes_plainly
from fairseq_amr.data.folder import DataFolder
from fairseq_amr.errors import UserError
from fairseq_amr.optim.muon import MUON
from fairseq_amr.search.generator import DEFAULT_MAX_LEN_A, DEFAULT_MAX_LEN_B

TASK = "amr_translation"


def fill_length_limit(args: argparse.Namespace) -> None:
    """With neither flag given, the limit is twice the source plus fairseq's fixed 200."""
    scale, offset = vars(args).get("max_len_a"), vars(args).get("max_len_b")
    args.max_len_a = scale if scale is not None else DEFAULT_MAX_LEN_A if offset is None else 0.0
    args.max_len_b = offset if offset is not None else DEFAULT_MAX_LEN_B


def adjust_fairseq_commands() -> None:
    stock = options.parse_args_and_arch

    @functools.wraps(stock)
    def parse_args_and_arch(
        parser: argparse.ArgumentParser,
        input_args: list[str] | None = None,
        parse_known: bool = False,
        suppress_defaults: bool = False,
        modify_parser: Callable[[argparse.ArgumentParser], None] | None = None,
    ) -> Any:
        given = _given_flags(input_args)
        ours = is_this_plugin(given.user_dir)
        if ours:
            print_mistakes_plainly()
        if ours and parser.get_default("task") in (None, "translation"):
            parser.set_defaults(task=TASK)
        result = stock(parser, input_args, parse_known, suppress_defaults, modify_parser)
        if ours and not suppress_defaults:
            args = result[0] if parse_known else result
            args.tpu = given.tpu  # fairseq takes --bf16 to mean a TPU
            args.load_checkpoint_on_all_dp_ranks = True  # broadcasting a checkpoint fails on its config
            if "max_epoch" in args:
                _adjust_training(args)
            if args.task == TASK and "beam" in args:
                _adjust_generation(args, given)
        return result

    options.parse_args_and_arch = parse_args_and_arch


def _given_flags(input_args: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--user-dir")
    parser.add_argument("--scoring")
    parser.add_argument("--tpu", action="store_true")
    parser.add_argument("--max-len-a", type=float)
    parser.add_argument("--max-len-b", type=int)
    return parser.parse_known_args(input_args)[0]


def _adjust_training(args: argparse.Namespace) -> None:
    # Muon needs each matrix's shape, and fairseq can flatten weights on a GPU only.
    if args.optimizer == MUON or not torch.cuda.is_available():
        args.fp16_no_flatten_grads = True


def _adjust_generation(args: argparse.Namespace, given: argparse.Namespace) -> None:
    if args.beam < 1:
        raise UserError("--beam must be at least 1.")
    fill_length_limit(given)
    args.max_len_a, args.max_len_b = given.max_len_a, given.max_len_b
    if args.num_shards > 1 and args.distributed_world_size == 1:  # fairseq-generate ignores --num-shards
        args.distributed_world_size, args.distributed_rank = args.num_shards, args.shard_id
    if args.bf16 and args.precision is None:
        args.precision = "bf16"
    folder = DataFolder.open(Path(utils.split_paths(args.data)[0]), args.source_lang, args.target_lang)
    if folder.has_tree_targets and args.post_process:
        raise UserError("Leave out --remove-bpe: it would break the trees, whose sentences are on the D lines.")
    if folder.manifest.text and given.scoring is None:
        # The default scorer counts token ids, which here are subword pieces.
        args.scoring, args.sacrebleu = "sacrebleu", True
