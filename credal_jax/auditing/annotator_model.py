"""Fits the annotator model of `propagation.py` to one slot's votes."""

from typing import NamedTuple

import jax
import numpy as np
import scipy
from jaxtyping import Float
from numpy.typing import ArrayLike

from credal_jax.auditing.propagation import LEVELS, Beliefs, Findings, Problem, step
from credal_jax.auditing.slot_votes import SlotVotes
from credal_jax.data.table import plurality
from credal_jax.errors import CredalError

_MOST_STEPS, _TOLERANCE = 80, 1e-4
_MOST_CELLS = 2**27
_CORRELATIONS = (0, 0.01, 0.03, 0.06, 0.1, 0.2, 0.4)
# Of the smooth argmax in `_offsets`, and the votes that an offset of 1 must win.
_SHARPNESS, _OFFSET_PRIOR = 2.0, 2.0
_SHARE_SLACK = 0.01
_FINE_LEVELS = np.linspace(-1, 1, 801)[1:-1]


class AnnotatorModel(NamedTuple):
    """What the votes say of the items and the annotators. The last annotator is the unknown ones.

    Attributes:
      posterior: Each item's probability of being of each class.
      grid: Reliabilities, in equal steps on either side of 0.
      masses: Each annotator's posterior over `grid`.
      expected: For each vote, what an equally reliable annotator with no bias would say.
      own_gain: What each one's own confusion matrix adds to the held-out log-likelihood.
    """

    posterior: Float[np.ndarray, "items classes"]
    grid: Float[np.ndarray, " grid"]
    masses: Float[np.ndarray, "annotators grid"]
    expected: Float[np.ndarray, "votes classes"]
    own_gain: Float[np.ndarray, " annotators"]

    @property
    def reliability(self) -> Float[np.ndarray, " annotators"]:
        return self.quantile(0.5)

    def quantile(self, share: float) -> Float[np.ndarray, " annotators"]:
        return np.asarray(self.grid[(self.masses.cumsum(-1) >= share).argmax(-1)])


def fit_annotators(
    votes: SlotVotes, prior: Float[np.ndarray, "items classes"] | None = None
) -> AnnotatorModel:
    """Iterates to convergence. `prior` predicts each item's votes, and has not seen them."""
    n_annotators, n_classes = len(votes.names) + 1, votes.n_classes
    if max(len(votes.items), n_annotators * len(LEVELS)) * n_classes > _MOST_CELLS:
        raise CredalError(
            f"{len(votes.items)} votes by {len(votes.names)} annotators on {n_classes} classes are "
            "too many for the annotator model. Merge classes with --classes, or take fewer rows."
        )
    problem, beliefs = _start(votes, prior)
    before = np.zeros(())
    for count in range(_MOST_STEPS):
        beliefs, found = step(problem, beliefs)
        posterior = np.asarray(found.posterior)[: votes.n_items]
        if count > 10 and np.abs(posterior - before).sum() < _TOLERANCE * votes.n_items:
            break
        before = posterior
    beliefs, found = jax.device_get((beliefs, found))
    given = np.asarray(problem.logits)[: votes.n_items]
    log_prior = beliefs.prior_scale * given + beliefs.prior_offset[None]
    messages = beliefs.messages[: len(votes.items)]
    evidence = votes.sum_by_item(votes.counts[:, None] * messages)
    own = np.minimum(votes.counts, 1)[:, None] * messages
    others = np.asarray(evidence[votes.items] - own, np.float32)
    correlation = _correlation(votes, log_prior, others, messages)
    masses = _masses(found, beliefs, n_annotators, n_classes)
    effect = _design_effect(votes.totals[votes.items] - 1, correlation)
    logits = log_prior + evidence / _design_effect(votes.totals, correlation)
    without_own = log_prior[votes.items] + others / effect
    posterior = _softmax(logits + _offsets(votes, logits, without_own, masses @ _FINE_LEVELS))
    cavity = _softmax(log_prior[votes.items] + others)
    return AnnotatorModel(
        posterior=posterior,
        grid=_reliabilities(_FINE_LEVELS, n_classes),
        masses=masses,
        expected=_expected(cavity, (masses @ _FINE_LEVELS)[votes.annotators], found, beliefs),
        own_gain=found.own_gain[:n_annotators],
    )


def _start(
    votes: SlotVotes, prior: Float[np.ndarray, "items classes"] | None
) -> tuple[Problem, Beliefs]:
    """Starts from a soft majority vote. Sizes are rounded up, so that fits share compiled code."""
    n_classes, n_named = votes.n_classes, len(np.unique(votes.annotators[_named(votes)]))
    keys, pairs = np.unique(votes.annotators * n_classes + votes.labels, return_inverse=True)
    logits = np.zeros((votes.n_items, n_classes)) if prior is None else np.log(prior + 1e-12)
    personal = _padded((np.arange(len(votes.names) + 1) < len(votes.names)) & (n_named > 1), bool)
    level_prior = _on_device(_flat_prior(LEVELS, n_classes))
    least = 2**14 // n_classes
    problem = Problem(
        items=_padded(votes.items, np.int32, least),
        pairs=_padded(pairs, np.int32, least),
        counts=_padded(votes.counts, np.float32, least),
        pair_annotators=_padded(keys // n_classes, np.int32),
        pair_labels=_padded(keys % n_classes, np.int32),
        logits=_padded(logits - logits.mean(0), np.float32, least // 4),
        personal=personal,
        overlap=_on_device((votes.shared & _named(votes)).any(), bool),
        several=_on_device(votes.shared.any(), bool),
        level_prior=level_prior,
    )
    soft_vote = np.log(0.6 * (votes.labels[:, None] == np.arange(n_classes)) + 0.4 / n_classes)
    beliefs = Beliefs(
        messages=_padded(soft_vote, np.float32, least),
        prior_scale=_on_device(1),
        prior_offset=_on_device(logits.mean(0)),
        pool_bias=_on_device(np.zeros(n_classes)),
        bias=_on_device(np.zeros((len(LEVELS), len(personal), n_classes))),
        bias_scale=_on_device(0.4),
        level_prior=level_prior,
    )
    return problem, beliefs


def _named(votes: SlotVotes) -> np.ndarray:
    return np.asarray(votes.annotators < len(votes.names))


def _padded(values: np.ndarray, dtype: type, least: int = 256) -> jax.Array:
    power = 1 << (len(values) - 1).bit_length()
    unit = least if len(values) <= least else power if power <= 2**13 else power // 8
    widths = [(0, -len(values) % unit), *[(0, 0)] * (values.ndim - 1)]
    return _on_device(np.pad(values, widths), dtype)


def _on_device(values: ArrayLike, dtype: type = np.float32) -> jax.Array:
    return jax.device_put(np.asarray(values, dtype))


def _softmax(logits: Float[np.ndarray, "rows classes"]) -> Float[np.ndarray, "rows classes"]:
    return np.asarray(scipy.special.softmax(logits, -1))


def _reliabilities(levels: Float[np.ndarray, " n"], n_classes: int) -> Float[np.ndarray, " n"]:
    """Never giving the true class is `-1 / (classes - 1)`."""
    return np.where(levels < 0, levels / (n_classes - 1), levels)


def _flat_prior(levels: Float[np.ndarray, " n"], n_classes: int) -> Float[np.ndarray, " n"]:
    masses = np.gradient(_reliabilities(levels, n_classes)) * np.where(levels < 0, 0.3, 1)
    return np.asarray(masses / masses.sum())


def _design_effect(
    totals: Float[np.ndarray, " rows"], correlation: float
) -> Float[np.ndarray, "rows 1"]:
    return 1 + np.asarray(correlation * np.maximum(totals - 1, 0), np.float32)[:, None]


def _correlation(
    votes: SlotVotes,
    log_prior: Float[np.ndarray, "items classes"],
    others: Float[np.ndarray, "votes classes"],
    messages: Float[np.ndarray, "votes classes"],
) -> float:
    """Votes on an ambiguous item are not independent. Returns their likeliest correlation."""
    rows = slice(None, None, 1 + others.size // 2**20)
    items, likelihood = votes.items[rows], np.exp(messages[rows])

    def score(correlation: float) -> float:
        effect = _design_effect(votes.totals[items] - 1, correlation)
        cavity = _softmax(log_prior[items] + others[rows] / effect)
        return float(votes.counts[rows] @ np.log((cavity * likelihood).sum(-1) + 1e-20))

    return max(_CORRELATIONS, key=score)


def _offsets(
    votes: SlotVotes,
    logits: Float[np.ndarray, "items classes"],
    without_own: Float[np.ndarray, "votes classes"],
    reliability: Float[np.ndarray, " annotators"],
) -> Float[np.ndarray, "1 classes"]:
    """Returns what each class's logit gains, so that the consensus is what careful annotators say.

    On a subjective question the latent classes may divide the items anywhere, such as where only a
    third of the annotators would say yes. The offsets move those borders to where the consensus of
    an item's other votes best agrees with a held-out careful vote, while each class's share stays
    near its share of the careful votes' majorities.
    """
    care = np.maximum(reliability, 0)
    weights = votes.counts * votes.shared * care[votes.annotators] ** 2
    if not (rows := np.flatnonzero(weights)[:: 1 + without_own.size // 2**21]).size:
        return np.zeros((1, votes.n_classes))
    weights = weights[rows] / weights[rows].mean()
    given, items = np.eye(votes.n_classes)[votes.labels[rows]], np.unique(votes.items[rows])
    majority = plurality(votes.by_item(care)[items]).mean(0)

    def cost(offsets: Float[np.ndarray, " classes"]) -> tuple[float, np.ndarray]:
        p, q = (_softmax(_SHARPNESS * (x + offsets)) for x in (without_own[rows], logits[items]))
        agreement, gap = np.sum(p * given, -1), q.mean(0) - majority
        excess, stiffness = gap - gap.clip(-_SHARE_SLACK, _SHARE_SLACK), 20 * len(rows)
        penalty = _OFFSET_PRIOR * offsets @ offsets + stiffness * excess @ excess
        slope = 2 * stiffness * np.mean(q * (excess - (q @ excess)[:, None]), 0)
        slope -= (weights * agreement) @ (given - p)
        return penalty - weights @ agreement, 2 * _OFFSET_PRIOR * offsets + _SHARPNESS * slope

    start = np.zeros(votes.n_classes)
    return np.asarray(scipy.optimize.minimize(cost, start, jac=True, method="L-BFGS-B").x[None])


def _masses(
    found: Findings, beliefs: Beliefs, n_annotators: int, n_classes: int
) -> Float[np.ndarray, "annotators grid"]:
    """Interpolates between the levels, under a prior that is wider than the fitted one."""
    sharpness = found.sharpness + 1e-6 * np.arange(len(LEVELS))
    between = scipy.interpolate.PchipInterpolator(LEVELS, sharpness)(_FINE_LEVELS.clip(-0.9, 0.997))
    curve = scipy.interpolate.CubicSpline(sharpness, found.log_likelihood[:, :n_annotators])
    flat = _flat_prior(_FINE_LEVELS, n_classes)
    bumps = flat * np.exp(-0.5 * ((_FINE_LEVELS - LEVELS[:, None]) / 0.05) ** 2)
    fitted = beliefs.level_prior @ (bumps / bumps.sum(-1, keepdims=True))
    trust = 0.8 * n_annotators / (n_annotators + 10)
    return _softmax(curve(between).T + np.log(trust * fitted + (1 - trust) * flat))


def _expected(
    cavity: Float[np.ndarray, "votes classes"],
    levels: Float[np.ndarray, " votes"],
    found: Findings,
    beliefs: Beliefs,
) -> Float[np.ndarray, "votes classes"]:
    places, expected = np.interp(levels, LEVELS, np.arange(len(LEVELS))), np.zeros_like(cavity)
    for index, sharpness in enumerate(found.sharpness):
        rows = np.flatnonzero(np.abs(places - index) < 1)
        matrix = _softmax(sharpness * found.similarity + beliefs.pool_bias)
        expected[rows] += (1 - np.abs(places[rows, None] - index)) * (cavity[rows] @ matrix)
    return expected
