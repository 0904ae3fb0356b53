"""Which items to put in front of a person."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy
from jaxtyping import Float, Int

from credal_jax.data.scales import Scale, spread
from credal_jax.encoders.features import Indices
from credal_jax.heads.signals import RowSource

# The model's opinion counts as this many votes.
_PRIOR_VOTES = 2.0
# A round of `variance_reduction` picks up to this many items, among up to this many candidates.
_PICKS, _CANDIDATES = 1000, 2000
# Of a prediction, beside a label's noise of 1: a label all but settles its own item.
_PRIOR_VARIANCE = 16.0
_ROWS_AT_ONCE = 256


def margins(probabilities: Float[np.ndarray, "items slots classes"]) -> Float[np.ndarray, " items"]:
    """Returns the lead of the likeliest class over the next, in the least certain slot."""
    second, first = np.moveaxis(np.partition(probabilities, -2)[..., -2:], -1, 0)
    return np.asarray((first - second).min(-1))


def distinct_best(order: Indices, vectors: RowSource, count: int, closeness: float) -> Indices:
    """Returns the first `count` items of `order` that are no near-duplicate of an earlier one.

    `vectors` are centred, and already in that order. Two are near if their squared distance is
    under `closeness` times what it would be at a right angle.
    """

    def near(a: Float[np.ndarray, "a width"], b: Float[np.ndarray, "b width"]) -> np.ndarray:
        apart = np.sum(a**2, -1)[:, None] + np.sum(b**2, -1)
        return np.asarray(apart - 2 * a @ b.T <= closeness * apart)

    chosen, kept = order[:0], vectors[:0]
    for start in range(0, len(order), _ROWS_AT_ONCE):
        block = vectors[start : start + _ROWS_AT_ONCE]
        distinct, within = np.asarray(~near(block, kept).any(-1)), near(block, block)
        for index in range(len(block)):
            distinct[index] &= not (within[index, :index] & distinct[:index]).any()
        chosen = np.r_[chosen, order[start : start + _ROWS_AT_ONCE][distinct]]
        kept = np.concatenate([kept, block[distinct]])
        if len(chosen) >= count:
            break
    return chosen[:count]


def variance_reduction(
    priority: Float[np.ndarray, " items"],
    embed: Callable[[Indices], Float[np.ndarray, "_rows dimensions"]],
    count: int,
) -> Indices:
    """Returns all items, starting with the `count` that most reduce the pool's uncertainty.

    In a Bayesian linear model with weights of covariance S, labelling x lowers the predictive
    variance of y by `(y' S x)^2 / (1 + x' S x)`. Each pick maximises the sum of that over the items
    of highest `priority`, and then updates S, so that items like it are no longer worth much.
    S starts as a multiple of the identity, so `embed` must give vectors that are whitened by the
    training rows. They should have unit length, or outliers would be picked.
    """
    ranked, picked = np.argsort(-priority, kind="stable"), list[int]()
    count = min(count, len(ranked))
    rounds = -(-count // _PICKS)
    covariance = _PRIOR_VARIANCE * np.eye(embed(ranked[:1]).shape[1], dtype=np.float32)
    for number in range(rounds):
        candidates = ranked[number::rounds][:_CANDIDATES]
        x, picks = embed(candidates), len(range(number, count, rounds))
        picked += candidates[_greedy(x, covariance, picks)].tolist()
    return np.r_[picked, ranked[~np.isin(ranked, picked)]]


def _greedy(
    x: Float[np.ndarray, "candidates dimensions"],
    covariance: Float[np.ndarray, "dimensions dimensions"],
    count: int,
) -> Int[np.ndarray, " picked"]:
    """Picks by rank-one updates, which also change `covariance`. Earlier rows weigh more."""
    weights = np.linspace(1, 0, len(x), endpoint=False, dtype=np.float32) ** 2
    pool, spread = (x.T * weights) @ x, x @ covariance
    gain, variance = np.sum(spread @ pool * spread, -1), np.sum(spread * x, -1)
    picked = []
    for _ in range(count):
        picked.append(best := int(np.argmax(gain / (1 + np.maximum(variance, 0)))))
        step = covariance @ x[best]
        step /= np.sqrt(1 + step @ x[best])
        pulled = pool @ step
        along, across = x @ step, x @ (covariance @ pulled)
        gain += along * (along * (step @ pulled) - 2 * across)
        variance -= along**2
        covariance -= np.outer(step, step)
        gain[best] = -np.inf
    return np.array(picked, int)


def weighted_draw(
    epistemic: Float[np.ndarray, " items"], uniform: Float[np.ndarray, " items"]
) -> Indices:
    """Returns all items in a random order, weighted by the cube of the rank of `epistemic`.

    The very highest scores are outliers, which teach less than random items do.
    """
    gumbel = -np.log(-np.log(uniform + 1e-300))
    return np.argsort(-3 * np.log(scipy.stats.rankdata(epistemic)) - gumbel, kind="stable")


def disagreement(
    shares: Float[np.ndarray, "items slots classes"], scales: Sequence[Scale]
) -> Float[np.ndarray, "items slots"]:
    """Returns the entropy of each slot's shares, or their spread if it has a scale."""
    found = scipy.special.entr(shares).sum(-1)
    for slot, scale in enumerate(scales):
        if scale:
            found[:, slot] = spread(shares[:, slot, : len(scale)], scale)
    return np.asarray(found)


def expected_disagreement(
    aleatoric: Float[np.ndarray, " items"],
    probabilities: Float[np.ndarray, "items slots classes"],
    votes: Float[np.ndarray, "items slots classes"],
    scales: Sequence[Scale] = (),
) -> Float[np.ndarray, " items"]:
    """Returns `aleatoric`, drawn towards the disagreement of an item's votes as they add up."""
    counts = votes.sum(-1)
    shares = (votes + _PRIOR_VOTES * probabilities) / (counts + _PRIOR_VOTES)[..., None]
    seen = counts * disagreement(shares, scales)
    return np.asarray(
        ((_PRIOR_VOTES * aleatoric[:, None] + seen) / (_PRIOR_VOTES + counts)).mean(-1)
    )
