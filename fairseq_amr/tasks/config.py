"""The task's flags."""

from dataclasses import dataclass
from typing import Any

from fairseq.dataclass import ChoiceEnum
from fairseq.tasks.translation import TranslationConfig
from omegaconf import II

from fairseq_amr.data.dataset import GRAPH_CONTROLS
from fairseq_amr.models.habits import flag
from fairseq_amr.speed.frozen import DTYPES

Precision: Any = ChoiceEnum(list(DTYPES))
GraphControl: Any = ChoiceEnum(GRAPH_CONTROLS)


@dataclass
class AmrTranslationConfig(TranslationConfig):
    precision: Precision | None = flag(None, "arithmetic for decoding (default: fp32)")
    no_acceleration: bool = flag(False, "run the model in plain torch, as it is written")
    drop_graph_prob: float = flag(0.05, "share of training sentences that get the placeholder for their graph")
    second_drop_graph_prob: float = flag(0.5, "the same in the second pass of --consistency")
    swap_phrases: float = flag(0.0, "share of training pairs in which a phrase is swapped for another pair's")
    graph_control: GraphControl | None = flag(
        None, "other sentences' graphs, none, or a chain of the words (default: as the checkpoint was trained)"
    )
    continue_model: str | None = flag(None, "a model folder to train on; --finetune-from-model sets it")
    post_process: str | None = II("common_eval.post_process")
    seed: int = II("common.seed")
    max_epoch: int = II("optimization.max_epoch")
    max_update: int = II("optimization.max_update")
