"""Importing this module adds the plugin to fairseq. `--user-dir fairseq_amr` does so."""

from importlib import import_module

from fairseq_amr.compat import require_fairseq

require_fairseq()
import_module("fairseq_amr.compat.mends").apply()
import_module("fairseq_amr.models.amr_transformer")
import_module("fairseq_amr.models.recurrent")
import_module("fairseq_amr.criterions.label_smoothed")
import_module("fairseq_amr.optim.muon")
import_module("fairseq_amr.optim.schedule")
import_module("fairseq_amr.tasks.amr_translation")
import_module("fairseq_amr.tasks.arguments").adjust_fairseq_commands()
