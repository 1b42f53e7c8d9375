"""`--swap-phrases`: a training batch is made again, with a phrase swapped in some of its pairs."""

import logging
from functools import cached_property
from typing import Any

import numpy as np
import torch
from fairseq import utils
from fairseq.data import LanguagePairDataset

from fairseq_amr.data.dataset import GraphPairDataset
from fairseq_amr.data.folder import DataFolder
from fairseq_amr.data.spelling import Spelling
from fairseq_amr.errors import UserError
from fairseq_amr.modules.transfer import sent_to
from fairseq_amr.optim.schedule import share_done
from fairseq_amr.swapping.phrases import Pair, PhraseBook
from fairseq_amr.swapping.subtrees import AnchoredGraph
from fairseq_amr.tasks.config import AmrTranslationConfig

logger = logging.getLogger(__name__)

# Many swapped pairs are a little wrong, so training ends on real ones.
_SWAPS_UNTIL = 0.85
# Links cost the product of a pair's lengths, so long pairs and most of a large corpus are left as they are.
_MOST_PIECES, _MOST_PAIRS = 100, 50_000


def check_swapping(cfg: AmrTranslationConfig, folder: DataFolder) -> None:
    if not 0 <= cfg.swap_phrases <= 1:
        raise UserError("--swap-phrases must be between 0 and 1.")
    if cfg.swap_phrases and (folder.has_tree_targets or cfg.load_alignments or cfg.num_batch_buckets):
        raise UserError("Tree targets, --load-alignments and --num-batch-buckets need --swap-phrases 0.")


class SwappedBatches:
    """`dataset` is `text`, with its graphs if the model reads them."""

    def __init__(
        self, cfg: AmrTranslationConfig, folder: DataFolder, text: LanguagePairDataset, dataset: Any, control: str
    ) -> None:
        self._cfg, self._folder, self._text, self._control = cfg, folder, text, control
        self._graphs = dataset if isinstance(dataset, GraphPairDataset) else None
        self._epoch, self._draws = 0, np.empty((0, 3))

    def begin_epoch(self, epoch: int) -> None:
        self._epoch = epoch
        self._draws = np.random.default_rng([self._cfg.seed, epoch, 1]).random((len(self._text), 3))

    def __call__(self, sample: dict[str, Any], updates: int) -> dict[str, Any]:
        cfg = self._cfg
        if share_done(self._epoch, updates, cfg.max_epoch, cfg.max_update) > _SWAPS_UNTIL:
            return sample
        swapped = {index: self._swapped(index) for index in sample["id"].tolist()}
        batch = self._text.collater([self._item(index, pair) for index, pair in swapped.items()])
        ids, device = batch["id"].tolist(), sample["target"].device
        batch = utils.apply_to_sample(lambda tensor: sent_to(device, tensor.numpy()), batch)
        if self._graphs is not None:
            graphs = batch["net_input"]["graphs"] = self._graphs.graphs_of(ids)
            for place, index in enumerate(ids):
                if (pair := swapped[index]) and (pair.graph or self._control == "chain"):
                    rows = pair.graph.rows() if pair.graph else self._folder.anchoring.chain(pair.source)
                    graphs.rows[place], graphs.anchors[place] = map(np.array, rows)
        return batch

    def _item(self, index: int, pair: Pair | None) -> dict[str, Any]:
        if pair is None:
            return self._text[index]
        return {"id": index, "source": torch.tensor(pair.source), "target": torch.tensor(pair.target)}

    def _swapped(self, index: int) -> Pair | None:
        book, numbers = self._book
        chance, *draws = self._draws[index].tolist()
        pair = book.swapped(numbers[index], *draws) if chance < self._cfg.swap_phrases and index in numbers else None
        cfg = self._cfg
        fits = pair and len(pair.source) <= cfg.max_source_positions and len(pair.target) <= cfg.max_target_positions
        return pair if fits else None

    @cached_property
    def _book(self) -> tuple[PhraseBook, dict[int, int]]:
        """Also each pair's number in it."""
        text, folder = self._text, self._folder
        sizes = np.stack([text.src_sizes, text.tgt_sizes])
        # A source that fairseq has truncated no longer matches its anchors.
        longest = min(_MOST_PIECES, self._cfg.max_source_positions - 1)
        usable = np.flatnonzero(((sizes > 1) & (sizes <= longest)).all(0))
        ids = np.sort(np.random.default_rng(0).permutation(usable)[:_MOST_PAIRS]).tolist()
        pairs = [Pair(text.src[index].tolist(), text.tgt[index].tolist(), self._graph(index)) for index in ids]
        book = PhraseBook(pairs, folder.anchoring.spelling, Spelling(text.tgt_dict.symbols, folder.subwords))
        logger.info("%d of %d training pairs have a phrase to swap", book.swappable, len(text))
        return book, {index: number for number, index in enumerate(ids)}

    def _graph(self, index: int) -> AnchoredGraph | None:
        if self._graphs is None or self._control != "none":
            return None
        own = self._graphs.graphs_of([index])
        return AnchoredGraph.read(own.rows[0].tolist(), own.anchors[0].tolist())
