"""Importing this module adds the plugin to fairseq, as `--user-dir fairseq_amr` does."""

from fairseq_amr import plugin

plugin.load()
