"""Flags that people bring from a `transformer` command line. Each works, or says what to use in its place."""

import argparse
from dataclasses import dataclass, field
from typing import Any

from fairseq.dataclass import FairseqDataclass
from fairseq.models.transformer import TransformerModel

from fairseq_amr.errors import UserError


def flag(default: Any, description: str, **metadata: str) -> Any:
    return field(default=default, metadata={"help": description, **metadata})


@dataclass
class TransformerHabits(FairseqDataclass):
    """They state what the model is anyway, and never change it."""

    decoder_embed_dim: int | None = flag(None, "must equal --encoder-embed-dim")
    decoder_attention_heads: int | None = flag(None, "must equal --encoder-attention-heads")
    encoder_normalize_before: bool = flag(False, "the default here; --post-norm gives the other order")
    decoder_normalize_before: bool = flag(False, "the default here; --post-norm gives the other order")
    share_decoder_input_output_embed: bool = flag(False, "the default here; --untie-output parts them")


def check_habits(config: Any) -> None:
    for size in ("embed_dim", "attention_heads"):
        asked, actual, name = getattr(config, f"decoder_{size}"), getattr(config, f"encoder_{size}"), _flag(size)[2:]
        if asked not in (None, actual):
            raise UserError(
                f"--decoder-{name} is {asked} and --encoder-{name} is {actual}, but this model has one value "
                f"for both. Use --encoder-{name} {asked}."
            )
    for habit, opposite in (
        ("encoder_normalize_before", "post_norm"),
        ("decoder_normalize_before", "post_norm"),
        ("share_decoder_input_output_embed", "untie_output"),
    ):
        if getattr(config, habit) and getattr(config, opposite):
            raise UserError(f"{_flag(habit)} and {_flag(opposite)} ask for opposites. Leave one out.")


def explain_other_flags(parser: Any) -> None:
    """argparse would call them unrecognized, below several screens of usage."""
    stock = argparse.ArgumentParser(add_help=False)
    TransformerModel.add_args(stock)
    for name in stock._option_string_actions.keys() - parser._option_string_actions.keys():
        # The task and the trainer add these to the same parser.
        if not name.startswith("--max-"):
            parser.add_argument(name, nargs="?", action=_Lacking, dest=argparse.SUPPRESS, help=argparse.SUPPRESS)


class _Lacking(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        raise UserError(
            f"{option_string} belongs to fairseq's own transformer, and this model has no such setting. "
            "Leave it out, or use --arch transformer."
        )


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
