"""Predicts each item's prior: out of fold, by linear discriminant analysis with shrinkage."""

from collections.abc import Callable

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from credal_jax.training.splits import fold_numbers

Probabilities = Float[np.ndarray, "items classes"]

FEWEST_GROUPS = 50
_FOLDS, _TUNING_FOLDS = 10, 3
_MOST_COLUMNS = 1024
_SHRINKAGES = (0.001, 0.03, 0.1, 0.3, 1, 3, 10, 100)


def out_of_fold(
    vectors: Float[np.ndarray, "items width"],
    votes: Float[np.ndarray, "items classes"],
    groups: Int[np.ndarray, " items"],
) -> Probabilities | None:
    """Predicts each item's vote shares, or returns None if too few groups have votes.

    A fold's weights, shrinkage and temperature all come from the other folds.
    """
    voted = votes.any(-1)
    if len(np.unique(groups[voted])) < FEWEST_GROUPS:
        return None
    x, shares = _standardised(vectors), votes / np.maximum(votes.sum(-1, keepdims=True), 1e-9)
    folds = fold_numbers(groups.astype(str).tolist(), _FOLDS)
    parts = [x[voted & (folds == fold)] for fold in range(_FOLDS)]
    scatters = np.array([part.T @ part for part in parts], float)
    predicted = np.empty(votes.shape)
    for fold in range(_FOLDS):
        steps = (np.arange(_FOLDS) - fold) % _FOLDS
        tuning, rest = voted & (steps <= _TUNING_FOLDS)[folds] & (folds != fold), steps > 0

        def fitted(used: Bool[np.ndarray, " folds"]) -> Callable[..., np.ndarray]:
            return _discriminant(x, shares * used[folds, None], scatters[used].sum(0))

        trial, base = fitted(steps > _TUNING_FOLDS), np.log(shares[folds != fold].sum(0) + 0.5)
        _, scale, shrinkage = min(
            (*_best_scale(trial(x[tuning], value), base, shares[tuning]), value)
            for value in _SHRINKAGES
        )
        logits = scale * fitted(rest)(x[folds == fold], shrinkage) + base
        predicted[folds == fold] = scipy.special.softmax(logits, -1)
    return predicted


def tempered(
    logits: Float[np.ndarray, "items classes"], votes: Float[np.ndarray, "items classes"]
) -> Probabilities:
    """Returns another model's probabilities, at the temperature that fits the votes best."""
    shares = votes / np.maximum(votes.sum(-1, keepdims=True), 1e-9)
    scale = _best_scale(logits, np.zeros(votes.shape[1]), shares)[1]
    return np.asarray(scipy.special.softmax(scale * logits, -1))


def without_noise(
    predicted: Probabilities, votes: Float[np.ndarray, "items classes"]
) -> Probabilities:
    """Turns predictions of single labels into predictions of the true class.

    It fits `(1 - noise) * softmax(scale * log p) + noise / classes` to the labels, so the noise is
    told by how often the most confident predictions are contradicted.
    """
    logits = np.log(predicted + 1e-12)

    def cost(point: Float[np.ndarray, " 2"]) -> float:
        scale, noise = point
        p = (1 - noise) * scipy.special.softmax(scale * logits, -1) + noise / votes.shape[1]
        return float(-np.sum(votes * np.log(p)) - np.log(noise) - 20 * np.log1p(-noise))

    best = scipy.optimize.minimize(cost, [1.2, 0.05], bounds=[(0.5, 4), (1e-4, 0.8)])
    return np.asarray(scipy.special.softmax(best.x[0] * logits, -1))


def _standardised(vectors: Float[np.ndarray, "items width"]) -> Float[np.ndarray, "items kept"]:
    x = vectors - vectors.mean(0, np.float64)
    x = (x / np.maximum(x.std(0), 1e-12)).clip(-10, 10).astype(np.float32)
    if x.shape[1] <= _MOST_COLUMNS:
        return np.asarray(x)
    from sklearn.decomposition import PCA

    return np.asarray(PCA(min(len(x), _MOST_COLUMNS // 2), random_state=0).fit_transform(x))


def _discriminant(
    x: Float[np.ndarray, "items width"],
    shares: Float[np.ndarray, "items classes"],
    scatter: Float[np.ndarray, "width width"],
) -> Callable[..., np.ndarray]:
    """Returns the classes' log-densities, as a function of vectors and of the shrinkage."""
    sizes, sums = shares.sum(0), (shares.T.astype(np.float32) @ x).astype(float)
    count = max(sizes.sum(), 1)
    centre = sums.sum(0) / count
    within = scatter - sums.T @ (sums / np.maximum(sizes, 1e-9)[:, None])
    variances, axes = np.linalg.eigh(within / count)
    means = (sums - sizes[:, None] * centre) / (sizes[:, None] + 1) @ axes

    def log_densities(rows: np.ndarray, shrinkage: float) -> np.ndarray:
        weights = means / (np.maximum(variances, 0) + shrinkage)
        kernel = axes @ weights.T
        offset = centre @ kernel + 0.5 * np.sum(means * weights, -1)
        return np.asarray(rows @ kernel.astype(np.float32) - offset)

    return log_densities


def _best_scale(
    logits: Float[np.ndarray, "rows classes"],
    base: Float[np.ndarray, " classes"],
    shares: Float[np.ndarray, "rows classes"],
) -> tuple[float, float]:
    """Returns the least cross-entropy, and the factor on the logits that gives it."""
    spread = logits.std(-1).mean() + 1e-9 if len(logits) else 1.0

    def cost(log_scale: float) -> float:
        scaled = np.exp(log_scale) / spread * logits + base
        return float(-np.sum(shares * scipy.special.log_softmax(scaled, -1)))

    best = scipy.optimize.minimize_scalar(cost, bounds=(-5, 3), options={"xatol": 0.02})
    return float(best.fun), float(np.exp(best.x) / spread)
