"""How often probability bounds hold the annotators' true share, which a few votes only hint at.

Each true share is modelled as a Beta variable around its predicted probability, and the votes as
binomial draws from it. The Beta's spread is inferred from how much more the votes scatter than
sampling explains. Coverage is then counted on posterior draws of the true shares.
"""

import itertools
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from credal_jax.data.table import shows_ambiguity

# Only each item's likeliest classes count. Covering the rest, all near 0, would be too easy.
COUNTED_CLASSES = 3

_MOST_ITEMS = 4000
_DRAWS = 32
# Given probabilities count as this many votes.
_EXACT_VOTES = 1000.0
# The grid of a Beta's log overdispersion, `-log(a + b)`.
_LEVELS = np.arange(-9.0, 2.1, 1.0)
_CENTRES = np.arange(-8.0, 1.1, 0.25)
# How much the log overdispersion varies between items, and how it follows log p(1 - p).
_SPREADS, _POWERS = (0.6, 1.5), (0.0, 0.5, 1.0)
# In the logarithm of the error: the spread near its least value, and its range above that.
_PRIOR_SD, _PRIOR_RANGE = 0.4, 4.0


class Shares(NamedTuple):
    """One slot's predictions and votes, for each item's likeliest classes."""

    predicted: Float[np.ndarray, "items counted"]
    votes: Float[np.ndarray, "items counted"]
    totals: Float[np.ndarray, " items"]

    @classmethod
    def of(
        cls,
        probabilities: Float[np.ndarray, "items classes"],
        votes: Float[np.ndarray, "items known_and_new"],
        exact: Bool[np.ndarray, " items"],
    ) -> "Shares":
        votes = votes * np.where(exact, _EXACT_VOTES, 1)[:, None]
        top = likeliest(probabilities, COUNTED_CLASSES)
        parts = (np.take_along_axis(x, top, -1) for x in (probabilities, votes))
        return cls(next(parts), next(parts), votes.sum(-1))


def likeliest(
    probabilities: Float[np.ndarray, "items classes"], count: int
) -> Int[np.ndarray, "items count"]:
    return np.argsort(-probabilities, axis=-1, kind="stable")[:, :count]


def most_informative(
    votes: Float[np.ndarray, "items classes"], exact: Bool[np.ndarray, " items"]
) -> Int[np.ndarray, " rows"]:
    """Returns a sample of the items with votes, several-vote ones first. With none, some others."""
    order = np.random.default_rng(0).permutation(len(votes))
    count = min(int(votes.any(-1).sum()) or len(votes), _MOST_ITEMS)
    worth = 1 * votes.any(-1) + shows_ambiguity(votes, exact)
    return np.sort(order[np.argsort(-worth[order], kind="stable")[:count]])


def true_share_draws(
    shares: Shares, least_error: float | None = None
) -> Float[np.ndarray, "draws items counted"]:
    """Returns posterior draws of the true shares, the same at every call.

    The error is the mean of `(true - predicted)^2`, as a share of the mean of `p (1 - p)`. Its
    prior is flat in the logarithm; or half near `least_error`, and half flat above it. One vote an
    item leaves the prior as it is.
    """
    p = np.clip(shares.predicted.astype(float), 1e-6, 1 - 1e-6)[..., None]
    yes = shares.votes[..., None]
    no = np.maximum(shares.totals[:, None, None] - yes, 0)
    a, b = p * np.exp(-_LEVELS), (1 - p) * np.exp(-_LEVELS)
    log_likelihood = scipy.special.betaln(a + yes, b + no) - scipy.special.betaln(a, b)
    likelihood = np.exp(log_likelihood - log_likelihood.max(-1, keepdims=True))
    # Pairs with nearly the same p(1 - p) share their weights over the levels.
    evenness, bins = np.unique(np.round(np.log(4 * p * (1 - p))[..., 0], 1), return_inverse=True)
    models = list(itertools.product(_CENTRES, _SPREADS, _POWERS))

    def weights(centre: float, spread: float, power: float) -> Float[np.ndarray, "bins levels"]:
        middle = np.maximum(centre + power * evenness[:, None], _LEVELS[0])
        return np.asarray(scipy.special.softmax(-(((_LEVELS - middle) / spread) ** 2) / 2, -1))

    def joint(*model: float) -> Float[np.ndarray, "items counted levels"]:
        return np.asarray(likelihood * weights(*model)[bins] + 1e-300)

    # An item's shares sum to 1, so its classes hold one observation fewer than they seem to.
    discount = 1 - 1 / p.shape[1]
    log_posterior = np.array([discount * np.log(joint(*model).sum(-1)).sum() for model in models])
    if least_error is not None:
        mass = np.bincount(bins.ravel()) * np.exp(evenness)
        errors = np.array([mass @ weights(*model) for model in models]) @ scipy.special.expit(
            _LEVELS
        )
        excess = np.log(errors / mass.sum() / least_error)
        near = np.exp(-((excess / _PRIOR_SD) ** 2) / 2) / (_PRIOR_SD * np.sqrt(2 * np.pi))
        log_posterior += np.log(near + np.where(excess > 0, 1 / _PRIOR_RANGE, 1e-6))
    posterior = scipy.special.softmax(log_posterior)
    generator, draws = np.random.default_rng(0), []
    for index in np.searchsorted(posterior.cumsum(), (np.arange(_DRAWS) + 0.5) / _DRAWS):
        cumulative = joint(*models[index]).cumsum(-1)
        below = cumulative < generator.random(p.shape) * cumulative[..., -1:]
        level = below.sum(-1, keepdims=True)
        draws.append(generator.beta(*(np.take_along_axis(x, level, -1) for x in (a + yes, b + no))))
    return np.array(draws)[..., 0]
