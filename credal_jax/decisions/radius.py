"""Calibrating the radius of a slot's ellipsoids, so that their bounds hold the true share."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Array, Bool, Float, PyTree

from credal_jax.decisions.true_shares import Shares, likeliest, most_informative, true_share_draws
from credal_jax.ellipsoid import probability_bounds
from credal_jax.training.inference import map_rows

# The less likely classes are merged into the last of these. They hardly move the counted bounds.
_KEPT_CLASSES = 5
# Two networks that learn from the same votes share most of their error, so even a model that can
# learn the truth errs by about this multiple of their disagreement.
_ERROR_PER_DISAGREEMENT = 3.0
_RADII = (0.01, 100.0)
_ROUNDS = 3
# Probabilities between this and 1 less this may miss at most twice as often as all together.
_UNSURE, _FEWEST_UNSURE = 0.05, 20


class BoundSample(NamedTuple):
    """One slot's held-out ellipsoids and votes, with the classes in order of probability."""

    probabilities: Float[np.ndarray, "items kept"]
    sigma: Float[np.ndarray, "items kept"]
    votes: Float[np.ndarray, "items counted"]
    totals: Float[np.ndarray, " items"]
    disagreement: Float[np.ndarray, ""]

    @classmethod
    def of(
        cls,
        probabilities: Float[np.ndarray, "rows classes"],
        auxiliary: Float[np.ndarray, "rows classes"],
        sigma: Float[np.ndarray, "rows classes"],
        votes: Float[np.ndarray, "rows known_and_new"],
        exact: Bool[np.ndarray, " rows"],
    ) -> "BoundSample":
        """Samples one slot's rows. `auxiliary` holds a second network's probabilities."""
        rows = most_informative(votes, exact)
        p, second, sigma = probabilities[rows], auxiliary[rows], sigma[rows]
        shares, top = Shares.of(p, votes[rows], exact[rows]), likeliest(p, _KEPT_CLASSES)
        kept = np.take_along_axis(p, top, -1)
        kept[:, -1] += np.maximum(p.sum(-1) - kept.sum(-1), 0)
        disagreement = np.sum((p - second) ** 2) / 2 / (np.sum(p * (1 - p)) + 1e-9)
        sigma = np.take_along_axis(sigma, top, -1)
        return cls(kept, sigma, shares.votes, shares.totals, np.asarray(disagreement))

    @property
    def has_several_votes(self) -> bool:
        return bool((self.totals > 1.5).any())


def fit_radius(sample: BoundSample, coverage: float, margin: float) -> float:
    """Returns the multiple of `sigma` at which the expected coverage is `coverage`.

    The bounds are taken to reach `margin` beyond the ellipsoid's.
    """
    p = sample.probabilities[:, : sample.votes.shape[1]]
    least_error = min(float(_ERROR_PER_DISAGREEMENT * sample.disagreement) + 1e-3, 0.3)
    truth = true_share_draws(Shares(p, sample.votes, sample.totals), least_error)
    below, centre = truth < p, _log_odds(p)
    needed = np.where(
        below,
        centre - _log_odds(truth + margin),
        _log_odds(truth - margin) - centre,
    )
    unsure = (p > _UNSURE) & (p < 1 - _UNSURE)
    enough = unsure.sum() >= _FEWEST_UNSURE
    # Padded, so that slots of all sizes share one program.
    padding, radius = ((0, 0), (0, _KEPT_CLASSES - sample.sigma.shape[1])), 1.0
    logits = np.pad(np.log(sample.probabilities + 1e-30), padding, constant_values=-np.inf)
    sigma = np.pad(sample.sigma, padding)
    # A bound's log-odds move almost in proportion to the radius, so a few rounds converge.
    for _ in range(_ROUNDS):
        bounds = map_rows(_bounds, None, (), (logits, np.float32(radius) * sigma), 512)
        lower, upper = (_log_odds(x[:, : p.shape[1]]) for x in bounds)
        reach = np.maximum(np.where(below, centre - lower, upper - centre), 1e-6)
        factors = needed / reach
        # Where nearly all items are easy, the margin alone would meet the coverage with no width.
        least = np.quantile(factors[:, unsure], 2 * coverage - 1) if enough else 1 / radius
        radius = float(np.clip(radius * max(np.quantile(factors, coverage), least), *_RADII))
    return radius


def _bounds(_: None, ellipsoids: PyTree) -> tuple[Array, Array]:
    return probability_bounds(*ellipsoids)


def _log_odds(p: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    return np.asarray(scipy.special.logit(np.clip(p.astype(float), 1e-12, 1 - 1e-7)))
