"""Structure-aware machine translation for stock fairseq."""

from fairseq_amr.errors import UserError
lazy from fairseq_amr.serving.translator import Translator  # it needs torch and fairseq, which most commands do not

__version__ = "0.4.0"

__all__ = ["Translator", "UserError"]
