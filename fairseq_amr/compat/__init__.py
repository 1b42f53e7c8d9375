"""Everything that exists because fairseq is archived."""

import importlib.util
import sys

from fairseq_amr.compat import hook
from fairseq_amr.errors import UserError


def require_fairseq() -> None:
    """Make `import fairseq` work, also where no .pth file ran, or say how to install it."""
    if importlib.util.find_spec("fairseq") is None:
        raise UserError("fairseq is not installed. Install it with: pip install --no-deps fairseq==0.12.2")
    if "fairseq" not in sys.modules:
        sys.meta_path.insert(0, hook)
