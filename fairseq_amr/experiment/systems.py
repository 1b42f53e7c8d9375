"""The systems that an experiment can compare, and the recipes that train them."""

import math
from dataclasses import dataclass

from fairseq_amr.registry import Registry


@dataclass(frozen=True)
class System:
    """`flags` go to fairseq-train. `arch` is None for the experiment's Transformer preset."""

    flags: str = ""
    arch: str | None = None
    reads_graphs: bool = True
    is_control: bool = False
    probes: tuple[str, ...] = ()  # further --graph-control values to decode it with
    control: str = "shuffled"  # the system that it must beat, beside the text-only one, to show that graphs help
    is_recurrent: bool = False
    is_trained: bool = True


_ANCHORED = "--encoder-integration anchored --decoders text"
# The model of `prepare --model` as it is.
UNTOUCHED = "untouched"
_BUILT_IN = {
    UNTOUCHED: System(reads_graphs=False, is_trained=False),
    "text": System("--decoders text", reads_graphs=False),
    "text-matched": System("--decoders text", reads_graphs=False),  # widened to the AMR model's size
    "amr": System(probes=("shuffled", "empty")),
    "anchored": System(_ANCHORED, probes=("empty",), control="chain"),
    "chain": System(f"{_ANCHORED} --graph-control chain", is_control=True),
    "direct": System("--encoder-integration direct"),
    "no-integration": System("--encoder-integration none"),
    "single-decoder": System("--decoders graph"),
    "direct-single-decoder": System("--encoder-integration direct --decoders graph"),
    "graph-to-sequence": System("--encoder-integration none --decoders graph"),
    "shuffled": System("--graph-control shuffled", is_control=True),
    "empty": System("--graph-control empty", is_control=True),
    "cgru": System(arch="cgru", is_recurrent=True, reads_graphs=False),
    "amr_bilstm_gat": System(arch="amr_bilstm_gat", is_recurrent=True),
    "dual2seq": System(arch="dual2seq", is_recurrent=True),
}
SYSTEMS = Registry("system", _BUILT_IN)
DEFAULT_SYSTEMS = ["text", "anchored", "chain"]
# For folders from before format 3, which have no anchors.
UNANCHORED_SYSTEMS = ["text", "amr", "shuffled"]


@dataclass(frozen=True)
class Recipe:
    """`averaged` is how many checkpoints make the model: the last ones, or with `by_validation` the best."""

    preset: str
    flags: str
    averaged: int = 1
    by_validation: bool = True
    recurrent_flags: str = "--clip-norm 1"
    fits_corpus: bool = False

    def flags_for(self, pairs: int, recurrent: bool, can_swap: bool = True) -> list[str]:
        fitted = _fitted_flags(pairs, can_swap) if self.fits_corpus else ""
        return f"{COMMON_FLAGS} {self.flags} {fitted} {self.recurrent_flags if recurrent else ''}".split()


def _fitted_flags(pairs: int, can_swap: bool) -> str:
    # Under 4,000 pairs, 16 epochs are too few updates. A batch under 1,024 tokens could not hold the longest sentence.
    stretch = min(5, math.ceil(4000 / pairs))
    # Decay acts in every update, so a corpus with more updates to an epoch needs less of it.
    decay = min(0.8, 8000 / pairs)
    # Swapped phrases give each epoch something new, so more epochs pay.
    swaps = can_swap and 4000 <= pairs <= 30_000
    schedule = "--swap-phrases 0.5 --max-epoch 24" if swaps else f"--max-epoch {16 * stretch}"
    return f"--max-tokens {1024 if stretch > 1 else 2048} {schedule} --weight-decay {decay:.1g}"


FINETUNE = "finetune"
COMMON_FLAGS = (
    "--criterion amr_label_smoothed_cross_entropy "
    "--best-checkpoint-metric accuracy --maximize-best-checkpoint-metric --keep-last-epochs 5"
)
_ADAM = "--optimizer adam --lr-scheduler inverse_sqrt"
_PAPER = f"{_ADAM} --adam-betas (0.9,0.998) --max-tokens 4096 --update-freq 2 --patience 20"
# The authors' scheduler divides the step by 5, and peaks at 2 / sqrt(width * their warm-up steps).
RECIPES = {
    "small": Recipe(
        "amr_transformer_tiny",
        "--optimizer muon --lr 0.006 --lr-scheduler trapezoid --consistency 1",
        by_validation=False,
        fits_corpus=True,
    ),
    FINETUNE: Recipe(
        "amr_transformer_tiny",
        "--optimizer adam --adam-betas (0.9,0.98) --lr-scheduler trapezoid --warmup-updates 40 --clip-norm 1 "
        "--max-tokens 1024 --max-epoch 3 --keep-last-epochs 1",
        by_validation=False,
    ),
    "small-adam": Recipe(
        "amr_transformer_tiny",
        f"{_ADAM} --adam-betas (0.9,0.98) --lr 0.005 --warmup-updates 1000 --max-tokens 2048 --max-epoch 60",
        averaged=5,
        by_validation=False,
        recurrent_flags="--lr 0.003 --warmup-updates 400 --clip-norm 1",
    ),
    "paper-en-de": Recipe("amr_transformer", f"{_PAPER} --lr 0.0007 --warmup-updates 80000 --max-update 300000"),
    "paper-en-vi": Recipe("amr_transformer_iwslt", f"{_PAPER} --lr 0.0028 --warmup-updates 10000 --max-update 120000"),
}
