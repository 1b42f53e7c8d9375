"""When a sentence's search is over. fairseq ends it once a beam's worth of hypotheses have ended, however poor."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# A hypothesis is credited with growing to this length at no cost. Crediting it up to the length limit, some 200 tokens
# more, found the same translations on real models in three times as long.
_GROWTH, _EXTRA_TOKENS = 1.5, 5


def may_still_win(
    totals: NDArray[Any], length: int, best: NDArray[Any], limits: NDArray[Any], length_penalty: float
) -> NDArray[np.bool_]:
    """`totals` are the log-probabilities of live hypotheses of `length` tokens, and `best` the scores to beat."""
    reach = np.minimum(_GROWTH * length + _EXTRA_TOKENS, limits + 1) if length_penalty > 0 else length + 1
    return totals / reach**length_penalty > best
