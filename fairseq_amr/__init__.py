"""Structure-aware machine translation for stock fairseq."""

__version__ = "0.1.0"
