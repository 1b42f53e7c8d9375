"""One message in place of a traceback, for mistakes made with fairseq's commands."""

import functools
import sys
import traceback
from types import TracebackType
from typing import Any

from fairseq import checkpoint_utils

from fairseq_amr.errors import ERROR_PREFIX, UserError

# fairseq checks its flags with assertions and plain exceptions.
_FAIRSEQS_COMPLAINTS = (AssertionError, ValueError, Exception)


def print_mistakes_plainly() -> None:
    """Python's development mode (PYTHONDEVMODE=1) keeps the tracebacks."""
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if _explains_itself(error, trace) and not sys.flags.dev_mode:
            print(f"{ERROR_PREFIX}{error}", file=sys.stderr)
        else:
            previous(kind, error, trace)

    sys.excepthook = hook


def _explains_itself(error: BaseException, trace: TracebackType | None) -> bool:
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(trace)] or [""]
    from_fairseq = modules[-1].partition(".")[0] in ("fairseq", "fairseq_cli")
    complains = from_fairseq and type(error) in _FAIRSEQS_COMPLAINTS and bool(str(error))
    return complains or isinstance(error, UserError | OSError)


def name_failing_checkpoints() -> None:
    stock_load, stock_save = checkpoint_utils.load_checkpoint_to_cpu, checkpoint_utils.torch_persistent_save

    @functools.wraps(stock_load)
    def load(path: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return stock_load(path, *args, **kwargs)
        except (FileNotFoundError, PermissionError, MemoryError):
            raise
        except IsADirectoryError as error:
            raise UserError(f"{path} is a folder. Name a .pt file, or use `fairseq-amr translate`.") from error
        except Exception as error:  # unpickling raises whatever the bytes lead to
            raise UserError(f"{path} is damaged, or is not a fairseq checkpoint ({error!r}).") from error

    @functools.wraps(stock_save)
    def save(state: Any, path: str, *args: Any, **kwargs: Any) -> None:
        try:
            stock_save(state, path, *args, **kwargs)
        except (RuntimeError, OSError) as error:
            raise UserError(
                f"{path} could not be written ({error}). Is the disk full? The same command resumes the training."
            ) from error

    checkpoint_utils.load_checkpoint_to_cpu, checkpoint_utils.torch_persistent_save = load, save
