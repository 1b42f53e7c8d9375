"""Structure-aware machine translation for stock fairseq."""

from typing import TYPE_CHECKING

from fairseq_amr.errors import UserError

if TYPE_CHECKING:
    from fairseq_amr.serving.translator import Translator

__version__ = "0.4.0"

__all__ = ["Translator", "UserError"]


def __getattr__(name: str) -> object:
    """Translator needs torch and fairseq, which most commands do not."""
    if name == "Translator":
        from fairseq_amr.serving.translator import Translator

        return Translator
    raise AttributeError(f"module 'fairseq_amr' has no attribute '{name}'")
