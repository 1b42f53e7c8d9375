"""Where the plugin meets fairseq: the import finder that `fairseq_amr.start` installs, and what `--user-dir` loads."""

import argparse
import importlib.util
import logging
import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from fairseq_amr.compat import hook
from fairseq_amr.errors import UserError


def find_spec(name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> ModuleSpec | None:
    return hook.find_spec(name, path, load)


def require_fairseq() -> None:
    """Make `import fairseq` work, also where no .start file ran, or say how to install it."""
    if importlib.util.find_spec("fairseq") is None:
        raise UserError("fairseq is not installed. Install it with: pip install --no-deps fairseq==0.12.2")
    if "fairseq" not in sys.modules:
        sys.meta_path.insert(0, sys.modules[__name__])


@cache
def load() -> None:
    require_fairseq()
    for part in ("models.amr_transformer", "models.recurrent", "criterions.label_smoothed", "optim.schedule"):
        import_module(f"fairseq_amr.{part}")
    from fairseq_amr.compat import checkpoints, commands, mends
    from fairseq_amr.optim.muon import tag_matrices
    from fairseq_amr.search.generator import generator_for
    from fairseq_amr.tasks.amr_translation import TASK
    from fairseq_amr.tasks.defaults import adjust_flags, implied_flags
    from fairseq_amr.tasks.identity import check_resumed

    mends.apply(before_optimizer=tag_matrices, generator_for=generator_for)
    checkpoints.apply(check_resumed)
    commands.apply(TASK, implied_flags, adjust_flags)


def load_extension(user_dir: Path | None) -> None:
    """The plugin, and the user's own folder if one is named."""
    load()
    logging.getLogger().setLevel(logging.WARNING)  # importing fairseq turns on INFO for every library
    if user_dir is not None:
        if not user_dir.exists() and user_dir.name != __package__:
            raise UserError(f"--user-dir {user_dir} does not exist.")
        import_module("fairseq.utils").import_user_module(argparse.Namespace(user_dir=str(user_dir)))
