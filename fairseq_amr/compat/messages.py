"""One message in place of a traceback, for mistakes made with fairseq's commands."""

import sys
import traceback
from types import TracebackType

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
