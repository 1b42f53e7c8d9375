"""What a job's result depends on, so that a job is reused only if it would come out the same."""

import ast
from functools import cache
from pathlib import Path
from typing import Any

from fairseq_amr.data.folder import DataFolder, file_fingerprint
from fairseq_amr.data.vocabulary import fingerprint
from fairseq_amr.models.model_folder import DESCRIPTION

_PACKAGE = Path(__file__).parent.parent
# What decides how a model learns and decodes.
_MODEL_CODE = [
    "modules",
    "speed",
    "models",
    "criterions",
    "optim",
    "search",
    "swapping",
    "tasks",
    "data/anchors.py",
    "data/batch.py",
    "data/dataset.py",
    "data/spelling.py",
]
_USED_FILES = ("valid", "test", "dict", "graph", "subwords")


@cache
def data_fingerprint(data: DataFolder) -> str:
    used = (*data.training_splits(), *_USED_FILES)
    return file_fingerprint([data.root / name for name in data.listed_files() if name.split(".")[0] in used])


@cache
def code_fingerprint(user_dir: Path | None) -> str:
    """Comments, docstrings and layout do not count."""
    roots = [*(_PACKAGE / part for part in _MODEL_CODE), *filter(None, [user_dir])]
    files = [path for root in roots for path in (sorted(root.rglob("*.py")) if root.is_dir() else [root])]
    return fingerprint([_statements(path) for path in files if path.is_file()])


def starting_weights(config: Any) -> list[str]:
    """The contents of the checkpoints that a training begins with."""
    saving = config.checkpoint
    named = [saving.finetune_from_model, saving.continue_once, getattr(config.model, "init_text_from", None)]
    named += [saving.restore_file] * (saving.restore_file != "checkpoint_last.pt")
    paths = [Path(path) for path in (*named, config.task.continue_model) if path]
    files = [path / DESCRIPTION if path.is_dir() else path for path in paths]  # it holds the other files' hashes
    return [_file_contents(path) for path in files if path.is_file()]


@cache
def _file_contents(path: Path) -> str:
    return file_fingerprint([path])


def _statements(path: Path) -> str:
    tree = ast.parse(path.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value = ast.Constant(None)
    return ast.unparse(tree)
