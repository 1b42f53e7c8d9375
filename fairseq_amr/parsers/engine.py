"""A BART or T5 model from `transformers`, run by our own Transformer and search."""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

import fairseq_amr.register  # noqa: F401
from fairseq_amr.errors import UserError
from fairseq_amr.models.amr_transformer import AmrTransformer
from fairseq_amr.models.config import AmrTransformerConfig
from fairseq_amr.models.pretrained import OUTPUT, TABLE, filled, settings_of, weights_of
from fairseq_amr.search.beam import BeamSearch
from fairseq_amr.search.rules import LengthLimit, Rule
from fairseq_amr.speed.threads import use_one_thread_after_forks

from fairseq.data import Dictionary  # isort: skip

# Generation settings that the search below follows, that amrlib passes itself, or that change no output.
_KNOWN_SETTINGS = {
    *(f"{name}_token_id" for name in ("bos", "eos", "pad", "decoder_start", "forced_bos", "forced_eos")),
    *("min_length", "length_penalty", "max_length", "num_beams", "num_return_sequences", "early_stopping"),
    *("use_cache", "output_attentions", "output_hidden_states", "transformers_version", "_from_model_config"),
}


class Engine:
    """Takes the model's place in amrlib, which calls these two methods of it."""

    def __init__(self, original: Any, precision: str) -> None:
        self._settings = own = original.generation_config
        if unknown := [name for name, value in own.to_diff_dict().items() if value and name not in _KNOWN_SETTINGS]:
            raise UserError(f"This model sets {unknown[0]}, which only `transformers` follows.")
        if not all(isinstance(each, int) for each in (own.eos_token_id, own.pad_token_id, own.decoder_start_token_id)):
            raise UserError("This model does not name one start, end and padding token.")
        settings, weights = settings_of(original.config), weights_of(original)
        symbols = Dictionary()
        symbols.symbols, symbols.pad_index = [""] * len(weights[TABLE]), own.pad_token_id
        config = AmrTransformerConfig(
            **settings,
            untie_output=weights[OUTPUT] is not weights[TABLE],
            target_prefix=str(own.decoder_start_token_id),
            max_source_positions=1024,
            max_target_positions=1024,
        )
        task = SimpleNamespace(source_dictionary=symbols, target_dictionary=symbols)
        model = filled(AmrTransformer.build_model(config, task), weights).to(original.device).eval()
        use_one_thread_after_forks()
        self._model = model.decoding_copies.of(model, precision)

    def eval(self) -> None:
        pass

    def generate(self, input_ids: Tensor, max_length: int, num_beams: int, **_: object) -> Iterable[Tensor]:
        """Every sentence's `num_beams` best outputs, as `transformers` finds them with early stopping."""
        own, end = self._settings, self._settings.eos_token_id
        limits = np.full(len(input_ids), max_length - 2)  # it counts the start and the end
        rules: list[Rule] = [LengthLimit(torch.from_numpy(limits).to(input_ids.device), end)]
        forced = {0: own.forced_bos_token_id, max_length - 2: own.forced_eos_token_id}
        rules += [_Forced(step, token) for step, token in forced.items() if token is not None]
        penalty = 1.0 if own.length_penalty is None else own.length_penalty
        search = BeamSearch(num_beams, own.pad_token_id, end, end, (own.min_length or 0) - 1, penalty, 0, 1, False)
        found = search.run([self._model], {"src_tokens": input_ids}, rules, limits)
        return [each[min(rank, len(each) - 1)]["tokens"] for each in found for rank in range(num_beams)]


class _Forced:
    """One step has only this token, at no cost."""

    def __init__(self, step: int, token: int) -> None:
        self._step, self._token = step, token

    def acts_at(self, step: int) -> bool:
        return step == self._step

    def restrict(self, log_probs: Tensor, newest: Tensor, step: int) -> None:
        if self.acts_at(step):
            log_probs.fill_(-torch.inf)
            log_probs[:, self._token] = 0

    def reorder(self, parents: Tensor) -> None:
        pass
