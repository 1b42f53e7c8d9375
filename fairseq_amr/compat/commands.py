"""Lets the plugin change the defaults of fairseq's commands, when --user-dir has loaded it."""

import argparse
import functools
import sys
from collections.abc import Callable
from typing import Any

from fairseq import options

from fairseq_amr.compat.messages import print_mistakes_plainly

# Takes the parsed flags, and the names of those that the user typed.
Adjust = Callable[[argparse.Namespace, set[str]], None]


def apply(default_task: str, implied: Callable[[list[str]], list[str]], adjust: Adjust) -> None:
    """`implied` gives flags that follow from a command line. They go first, so that typed ones overrule them."""
    stock = options.parse_args_and_arch

    @functools.wraps(stock)
    def parse_args_and_arch(
        parser: argparse.ArgumentParser,
        input_args: list[str] | None = None,
        parse_known: bool = False,
        suppress_defaults: bool = False,
        modify_parser: Callable[[argparse.ArgumentParser], None] | None = None,
    ) -> Any:
        words = sys.argv[1:] if input_args is None else input_args
        typed = {word.partition("=")[0] for word in words}
        if "--user-dir" not in typed:
            return stock(parser, input_args, parse_known, suppress_defaults, modify_parser)
        print_mistakes_plainly()
        if parser.get_default("task") in (None, "translation"):
            parser.set_defaults(task=default_task)
        result = stock(parser, implied(words) + words, parse_known, suppress_defaults, modify_parser)
        if not suppress_defaults:
            args = result[0] if parse_known else result
            args.tpu = "--tpu" in typed  # fairseq takes --bf16 to mean a TPU
            args.load_checkpoint_on_all_dp_ranks = True  # broadcasting a checkpoint fails on its config
            if "beam" in args and args.num_shards > 1 and args.distributed_world_size == 1:
                # fairseq-generate ignores --num-shards.
                args.distributed_world_size, args.distributed_rank = args.num_shards, args.shard_id
            adjust(args, typed)
        return result

    options.parse_args_and_arch = parse_args_and_arch
