"""An import finder that lets stock fairseq load on today's Python and torch.

fairseq's commands import it before they read --user-dir, so `fairseq_amr.start` sends imports of
`fairseq.*` here. Other processes never load this module.
"""

import argparse
import dataclasses
import functools
import importlib
import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType, NoneType, UnionType
from typing import Any

from fairseq_amr.compat.literals import evaluate_literal
from fairseq_amr.parallel import worker_context
from fairseq_amr.patching import added, replaced

_PACKAGE = "fairseq_amr"


def _hashable_dataclasses(module: ModuleType) -> AbstractContextManager[None]:
    """Python refuses an unhashable default, and fairseq nests its configs as defaults."""
    stock: Any = dataclasses.dataclass

    def dataclass(cls: Any = None, /, **options: Any) -> Any:
        if cls is None or cls.__module__ != module.__name__:
            return stock(cls, **options)
        return stock(cls, **options, unsafe_hash=True)

    return replaced(dataclasses, "dataclass", dataclass)


def _type_of_missing(module: ModuleType) -> AbstractContextManager[None]:
    """fairseq imports a private name that `dataclasses` does not have."""
    return added(dataclasses, "_MISSING_TYPE", type(dataclasses.MISSING))


@contextmanager
def _loadable_configs(module: ModuleType) -> Iterator[None]:
    with _type_of_missing(module), _hashable_dataclasses(module):
        yield


@contextmanager
def _optional_settings(module: Any) -> Iterator[None]:
    """fairseq knows `Optional[str]` by how it prints, which is `str | None`."""
    with _type_of_missing(module):
        yield
    stock = module.interpret_dc_type

    def interpret_dc_type(annotation: Any) -> Any:
        choices = annotation.__args__ if isinstance(annotation, UnionType) else ()
        return next(each for each in choices if each is not NoneType) if NoneType in choices else stock(annotation)

    module.interpret_dc_type = interpret_dc_type


def _no_torchscript(module: ModuleType) -> AbstractContextManager[None]:
    """torch has no `torch.jit.script`, and the functions it decorates run as they are."""
    return added(importlib.import_module("torch.jit"), "script", lambda function: function)


@contextmanager
def _user_dir_by_name(load_plugin: Callable[[], None], module: Any) -> Iterator[None]:
    """`import_user_module` wants a path, and fails on a package that is already imported."""
    yield
    stock = module.import_user_module

    @functools.wraps(stock)
    def import_user_module(args: object) -> None:
        user_dir = getattr(args, "user_dir", None)
        if user_dir is None:
            return
        name = Path(user_dir).absolute().name
        if name in (_PACKAGE, "fairseq-amr"):
            return load_plugin()
        if not _is_imported(Path(user_dir)):
            stock(args)
        if _imports_the_plugin(name):
            load_plugin()

    module.import_user_module = import_user_module


def _is_imported(user_dir: Path) -> bool:
    paths = getattr(sys.modules.get(user_dir.absolute().name), "__path__", [])
    return any(Path(path).resolve() == user_dir.resolve() for path in paths)


def _imports_the_plugin(package: str) -> bool:
    """This hook has imported it in any case, so look for its modules and classes among the package's own names."""
    own = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package]
    values = [value for module in own for value in vars(module).values()]
    origins = (each.__name__ if isinstance(each, ModuleType) else getattr(each, "__module__", "") for each in values)
    return any(str(origin).partition(".")[0] == _PACKAGE for origin in origins)


@contextmanager
def _only_line_feeds_end_lines(module: Any) -> Iterator[None]:
    """fairseq-preprocess also splits at a bare carriage return, which shifts one side of a corpus."""
    yield
    module.open = functools.partial(open, newline="\n")


@contextmanager
def _forked_pool(module: Any) -> Iterator[None]:
    yield
    module.Pool = lambda processes: worker_context().Pool(processes)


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
    """Python warns of an escape in a speech model, wherever the installer did not compile it beforehand."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)
        yield


def _no_import_time_log(module: ModuleType) -> AbstractContextManager[None]:
    """A speech task asks for tensorboardX on standard output, in the middle of users' results."""
    return replaced(logging.getLogger(module.__name__), "disabled", True)


_AROUND_IMPORT: dict[str, Callable[[ModuleType], AbstractContextManager[None]]] = {
    "fairseq.binarizer": _forked_pool,
    "fairseq.checkpoint_utils": _loadable_checkpoints,
    "fairseq.data.dictionary": _forked_pool,
    "fairseq.dataclass.configs": _loadable_configs,
    "fairseq.dataclass.utils": _optional_settings,
    "fairseq.models.transformer.transformer_config": _hashable_dataclasses,
    "fairseq.file_chunker_utils": _only_line_feeds_end_lines,
    "fairseq.models.model_utils": _no_torchscript,
    "fairseq.models.wav2vec.wav2vec2_asr": _no_syntax_warning,
    "fairseq.modules.transformer_layer": _no_encoder_fast_path,
    "fairseq.tasks.text_to_speech": _no_import_time_log,
}


def find_spec(name: str, path: Sequence[str] | None, load_plugin: Callable[[], None]) -> ModuleSpec | None:
    spec = PathFinder.find_spec(name, path) if name.startswith("fairseq.") else None
    if spec is None or spec.loader is None:
        return None
    around: Any = {**_AROUND_IMPORT, "fairseq.utils": functools.partial(_user_dir_by_name, load_plugin)}.get(name)
    loader: Any = spec.loader
    execute = loader.exec_module

    def exec_module(module: Any) -> None:
        module.eval = evaluate_literal
        with around(module) if around else nullcontext():
            execute(module)

    loader.exec_module = exec_module
    return spec
