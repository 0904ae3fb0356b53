"""Four actions from two thresholds."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped

ACTIONS = ("trust", "data", "review", "abstain")

Scores = Float[np.ndarray, " items"]


class Thresholds(NamedTuple):
    """A score is high when it is strictly above its threshold."""

    epistemic: float
    aleatoric: float

    @classmethod
    def at_medians(cls, epistemic: Scores, aleatoric: Scores) -> "Thresholds":
        return cls(float(np.median(epistemic)), float(np.median(aleatoric)))

    def actions(
        self,
        epistemic: Scores,
        aleatoric: Scores,
        *,
        unknown: Bool[np.ndarray, " items"] | bool = False,
    ) -> Shaped[np.ndarray, " items"]:
        """`unknown` rows count as high in `epistemic`, so they are never trusted."""
        lacks_knowledge = (epistemic > self.epistemic) | unknown
        ambiguous = aleatoric > self.aleatoric
        return np.array(ACTIONS)[lacks_knowledge + 2 * ambiguous]
