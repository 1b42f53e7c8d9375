"""When a sentence's search is over. fairseq ends it once a beam's worth of hypotheses have ended, however poor."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# A live hypothesis is credited with this many more tokens at no cost. Crediting it with all that the length limit
# allows, some 200, scores the same BLEU on real models and takes three times as long.
_FREE_TOKENS = 5


def standing(totals: Any, length: Any, length_penalty: float) -> Any:
    """The score that decides whether to search on. Under a penalty above 1, a loop would always win in the end."""
    return totals / length ** min(length_penalty, 1)


def may_still_win(
    totals: NDArray[Any], length: int, best: NDArray[Any], limits: NDArray[Any], length_penalty: float
) -> NDArray[np.bool_]:
    """`totals` are the log-probabilities of live hypotheses of `length` tokens, and `best` the standings to beat."""
    reach = np.minimum(length + _FREE_TOKENS, limits + 1) if length_penalty > 0 else length + 1
    return standing(totals, reach, length_penalty) > best
