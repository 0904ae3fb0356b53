"""Which items to put in front of a person."""

from typing import Any

import numpy as np
import scipy
from jaxtyping import Float, Int

Scores = Float[np.ndarray, " items"]

# The model's opinion counts as this many votes.
_PRIOR_VOTES = 2.0


def distinct_best(
    worth: Scores, vectors: Float[np.ndarray, "items width"] | Any, count: int, closeness: float
) -> Int[np.ndarray, " chosen"]:
    """The worthiest items, passing over any that is a near-duplicate of a worthier one.

    `vectors` are centred, and read a slice at a time. Two are near if their squared distance is
    under `closeness` times what it would be at a right angle.
    """
    chosen: list[int] = []
    kept = np.empty((min(count, len(worth)), vectors[:1].shape[1]), np.float32)
    squares = np.empty(len(kept), np.float32)
    for item in np.argsort(-worth, kind="stable").tolist():
        (vector,), filled = vectors[item : item + 1], len(chosen)
        apart = squares[:filled] + vector @ vector
        if (apart - 2 * kept[:filled] @ vector > closeness * apart).all():
            kept[filled], squares[filled] = vector, vector @ vector
            chosen.append(item)
            if len(chosen) == count:
                break
    return np.array(chosen, int)


def labelling_worth(epistemic: Scores, luck: Scores) -> Scores:
    """Its top items are a random draw, weighted by the cube of the rank of `epistemic`.

    The very highest scores are outliers, which teach less than random items do. `luck` is uniform
    on [0, 1).
    """
    return np.asarray(3 * np.log(scipy.stats.rankdata(epistemic)) - np.log(-np.log(luck + 1e-300)))


def review_worth(
    aleatoric: Scores,
    probabilities: Float[np.ndarray, "items slots classes"],
    votes: Float[np.ndarray, "items slots classes"],
) -> Scores:
    """`aleatoric`, drawn towards the disagreement in an item's own votes as they grow in number."""
    counts = votes.sum(-1)
    shares = (votes + _PRIOR_VOTES * probabilities) / (counts + _PRIOR_VOTES)[..., None]
    seen = counts * scipy.special.entr(shares).sum(-1)
    return np.asarray(
        ((_PRIOR_VOTES * aleatoric[:, None] + seen) / (_PRIOR_VOTES + counts)).mean(-1)
    )
