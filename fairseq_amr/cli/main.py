"""The `fairseq-amr` command. Subcommands import their jobs only when they run, so that --help is instant."""

import argparse
import os
import sys
from collections.abc import Sequence

from fairseq_amr import __version__
from fairseq_amr.cli import attention, binarize, experiment, export, import_, inspect, parse, prepare, score, translate
from fairseq_amr.errors import ERROR_PREFIX, UserError

_COMMANDS = [import_, parse, prepare, binarize, inspect, export, translate, attention, score, experiment]


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fairseq-amr", description="Structure-aware translation with fairseq.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2].rstrip("_")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    args, unknown = parser.parse_known_args(argv)
    if args.command == "experiment":
        args.passed_on = [word for word in unknown if word != "--"]
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    try:
        args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        print(f"{ERROR_PREFIX}{error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
