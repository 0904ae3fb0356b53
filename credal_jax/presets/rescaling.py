"""Correcting a trained network's scale on rows that it was not trained on."""

import numpy as np
import scipy
from jaxtyping import Bool, Float

_SLOPE_PRIOR_SD, _ANSWER_PRIOR_SD = 0.25, 1.0
_LEAST_SLOPE = 0.1
_WASSERSTEIN_WEIGHT = 2.0
# A typical weight of shares among logits.
_KERNEL_UNIT = 5.0


def stack_weights(
    logits: Float[np.ndarray, "rows slots classes"],
    shares: Float[np.ndarray, "rows slots classes"] | None,
    votes: Float[np.ndarray, "rows slots classes"],
    real: Bool[np.ndarray, "slots classes"],
    cut_weights: Float[np.ndarray, "slots cuts"] | None = None,
) -> Float[np.ndarray, "2 slots"]:
    """Returns each slot's t and w under which `softmax(logits / t + w shares)` fits the votes best.

    The temperature t stays near 1 if the rows are few, and w is 0 without a kernel head's `shares`.

    On a scale, the likeliest shares are wider than an item's votes, since they also hedge about
    where the item lies. With `cut_weights` the Wasserstein distance counts too, which narrows them.
    Single votes have no width, so they are left out of that term.
    """

    def one(slot: int) -> Float[np.ndarray, " 2"]:
        voted, given = (
            votes[:, slot].any(-1),
            (logits, 0 * logits if shares is None else shares, votes),
        )
        z, kernel, counts = (x[voted, slot][:, real[slot]].astype(float) for x in given)
        truth = counts / counts.sum(-1, keepdims=True)
        several = (counts.sum(-1) > 1.5) | (truth.max(-1, initial=0) < 1)

        def cost(weights: Float[np.ndarray, " 2"]) -> float:
            inverse, weight = weights
            log_p = scipy.special.log_softmax(inverse * z + _KERNEL_UNIT * weight * kernel, -1)
            total = 2 * (inverse - 1) ** 2 + weight**2 / 8 - np.sum(truth * log_p)
            if cut_weights is not None and cut_weights[slot].any():
                gaps = np.abs(np.cumsum(np.exp(log_p) - truth, -1)[several, :-1]).sum(0)
                total += _WASSERSTEIN_WEIGHT * gaps @ cut_weights[slot, : len(gaps)]
            return float(total)

        if not len(z):
            return np.array([1.0, 0.0])
        inverse, weight = scipy.optimize.minimize(cost, (1, 0), bounds=((0.02, 8), (0, 20))).x
        return np.array([1 / inverse, _KERNEL_UNIT * weight])

    return np.array([one(slot) for slot in range(len(real))], np.float32).T


def stack_losses(
    logits: Float[np.ndarray, "rows slots classes"],
    shares: Float[np.ndarray, "rows slots classes"] | None,
    votes: Float[np.ndarray, "rows slots classes"],
    real: Bool[np.ndarray, "slots classes"],
) -> Float[np.ndarray, " rows"]:
    """Returns each row's cross-entropy at the best weights, summed over its slots."""
    temperature, weight = stack_weights(logits, shares, votes, real)[..., None]
    z = logits / temperature + (0 if shares is None else weight * shares)
    log_p = scipy.special.log_softmax(np.where(real, z, -1e9), -1)
    return -np.sum(votes / np.maximum(votes.sum(-1, keepdims=True), 1e-9) * log_p, (1, 2))


def answers_kernel(
    logits: Float[np.ndarray, "rows slots classes"],
    label_logits: Float[np.ndarray, "rows classes"],
    votes: Float[np.ndarray, "rows slots classes"],
    real: Bool[np.ndarray, "slots classes"],
    prior: Float[np.ndarray, "concepts classes classes"],
) -> Float[np.ndarray, "concepts classes classes"]:
    """Fits how a person's answer on a concept should move the label's logits.

    It is a logistic regression of the label on the answers less the predicted concepts, with
    `label_logits` as its offset. The trained layer, which is the `prior`, does not serve by itself:
    predicted concepts carry more than their class, and it has learned to read that too.
    """
    voted = votes[:, 0].any(-1) & votes[:, 1:].any((1, 2))
    votes, offset = votes[voted].astype(float), label_logits[voted][:, real[0]]
    truth = (votes[:, 0] / votes[:, 0].sum(-1, keepdims=True))[:, real[0]]
    answers = (votes == votes.max(-1, keepdims=True)) & real
    predicted = scipy.special.softmax(np.where(real, logits[voted], -np.inf), -1)
    change = (answers / answers.sum(-1, keepdims=True) - predicted) * votes.any(-1, keepdims=True)
    x, used = change[:, 1:][:, real[1:]], real[1:, :, None] & real[0]
    start = prior[used].astype(float)

    def cost(weights: Float[np.ndarray, " used"]) -> tuple[float, Float[np.ndarray, " used"]]:
        log_p = scipy.special.log_softmax(offset + x @ weights.reshape(x.shape[1], -1), -1)
        pull = (weights - start) / _ANSWER_PRIOR_SD**2
        gradient = (x.T @ (np.exp(log_p) - truth)).ravel() + pull
        return pull @ (weights - start) / 2 - np.sum(truth * log_p), gradient

    kernel = np.zeros(prior.shape, np.float32)
    kernel[used] = scipy.optimize.minimize(cost, start, jac=True, method="L-BFGS-B").x
    return kernel


def entropy_lines(
    predicted: Float[np.ndarray, "rows slots"], entropy: Float[np.ndarray, "rows slots"]
) -> Float[np.ndarray, "2 slots"]:
    """Each slot's slope and intercept from predicted to observed entropy, negative if unknown.

    The slope is drawn towards 1 and stays positive, so the ranking of items never changes.
    """
    lines = []
    for x, y in zip(predicted.T, entropy.T, strict=True):
        x, y = x[y >= 0].astype(float), y[y >= 0].astype(float)
        if len(y) < 10:
            lines.append((1.0, 0.0))
            continue
        prior = max(y.var(), 1e-6) / _SLOPE_PRIOR_SD**2
        slope = max(
            (len(y) * np.cov(x, y, ddof=0)[0, 1] + prior) / (len(y) * x.var() + prior), _LEAST_SLOPE
        )
        lines.append((slope, y.mean() - slope * x.mean()))
    return np.array(lines, np.float32).T
