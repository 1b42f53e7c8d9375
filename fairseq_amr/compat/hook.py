"""An import finder that lets stock fairseq load on today's Python and torch.

fairseq's commands import it before they read --user-dir, so `fairseq_amr.pth` sends imports of
`fairseq.*` here. Other processes never load this module.
"""

import argparse
import dataclasses
import functools
import importlib
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def is_this_plugin(user_dir: str | None) -> bool:
    return user_dir is not None and Path(user_dir).name in ("fairseq_amr", "fairseq-amr")


def _hashable_dataclasses(module: ModuleType) -> AbstractContextManager[None]:
    """Python 3.11 refuses an unhashable default, and fairseq nests its configs as defaults."""
    stock: Any = dataclasses.dataclass

    def dataclass(cls: Any = None, /, **options: Any) -> Any:
        if cls is None or cls.__module__ != module.__name__:
            return stock(cls, **options)
        return stock(cls, **options, unsafe_hash=True)

    return replaced(dataclasses, "dataclass", dataclass)


@contextmanager
def _optional_torchscript(module: ModuleType) -> Iterator[None]:
    """torch 2.16 has no `torch.jit.script`, and the functions it decorates run as they are."""
    jit: Any = importlib.import_module("torch.jit")
    missing = not hasattr(jit, "script")
    if missing:
        jit.script = lambda function: function
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*torch.jit.script.*")
            yield
    finally:
        if missing:
            del jit.script


@contextmanager
def _user_dir_by_name(module: Any) -> Iterator[None]:
    """`import_user_module` wants a path, and fails on a package that is already imported."""
    yield
    stock = module.import_user_module

    @functools.wraps(stock)
    def import_user_module(args: object) -> None:
        if is_this_plugin(getattr(args, "user_dir", None)):
            importlib.import_module("fairseq_amr.register")
        else:
            stock(args)

    module.import_user_module = import_user_module


@contextmanager
def _only_line_feeds_end_lines(module: Any) -> Iterator[None]:
    """fairseq-preprocess also splits at a bare carriage return, which shifts one side of a corpus."""
    yield
    module.open = functools.partial(open, newline="\n")


@contextmanager
def _no_encoder_fast_path(module: Any) -> Iterator[None]:
    """In 0.12.2 it crashes on today's torch, whenever a post-norm Transformer decodes."""
    yield
    module.TransformerEncoderLayerBase.can_use_fastpath = property(lambda _: False, lambda _, value: None)


@contextmanager
def _loadable_checkpoints(module: ModuleType) -> Iterator[None]:
    """Keep torch's safe loader on, and admit what --eval-bleu and argparse-style models save."""
    import numpy as np
    import torch

    yield
    numpy_builders = [np.zeros(1).__reduce__()[0], np.float64(0).__reduce__()[0]]
    dtypes = [type(np.dtype(name)) for name in ("int32", "int64", "float32", "float64")]
    allowed: list[Any] = [argparse.Namespace, np.ndarray, np.dtype, *numpy_builders, *dtypes]
    torch.serialization.add_safe_globals(allowed)


@contextmanager
def _no_syntax_warning(module: ModuleType) -> Iterator[None]:
    """Python 3.12 warns of an escape in a speech model, wherever the installer did not compile it beforehand."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)
        yield


def _no_import_time_log(module: ModuleType) -> AbstractContextManager[None]:
    """A speech task asks for tensorboardX on standard output, in the middle of users' results."""
    return replaced(logging.getLogger(module.__name__), "disabled", True)


_AROUND_IMPORT: dict[str, Callable[[ModuleType], AbstractContextManager[None]]] = {
    "fairseq.checkpoint_utils": _loadable_checkpoints,
    "fairseq.dataclass.configs": _hashable_dataclasses,
    "fairseq.models.transformer.transformer_config": _hashable_dataclasses,
    "fairseq.file_chunker_utils": _only_line_feeds_end_lines,
    "fairseq.models.model_utils": _optional_torchscript,
    "fairseq.models.wav2vec.wav2vec2_asr": _no_syntax_warning,
    "fairseq.modules.transformer_layer": _no_encoder_fast_path,
    "fairseq.tasks.text_to_speech": _no_import_time_log,
    "fairseq.utils": _user_dir_by_name,
}


def find_spec(name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> ModuleSpec | None:
    around = _AROUND_IMPORT.get(name)
    if around is None or (spec := PathFinder.find_spec(name, path)) is None:
        return None
    loader: Any = spec.loader
    execute = loader.exec_module

    def exec_module(module: ModuleType) -> None:
        with around(module):
            execute(module)

    loader.exec_module = exec_module
    return spec
