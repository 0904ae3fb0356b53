"""Takes one step of fitting the annotator model, by belief propagation and EM.

Annotator a gives an item of true class k the label l with probability proportional to
`exp(s_a * similarity[k, l] + pool_bias[l] + bias[a, l])`, which is Luce's choice model. The
sharpness s_a is 0 for a guesser, whatever the bias, and strictness changes only the bias. That
matrix is the mean of a Dirichlet prior on the annotator's own confusion matrix. Sharpness and the
Dirichlet's concentration take values on grids. The priors of sharpness and bias are learned from
all annotators, by empirical Bayes.

Each vote is judged against its item's cavity: the belief about the item without that vote.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.ops import segment_sum
from jaxtyping import Array, Bool, Float, Int

# The reliabilities that the grid of sharpness stands for. Negative ones mirror the positive.
LEVELS = np.array(
    [-0.9, -0.5, -0.2, 0, 0.05, 0.12, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.88, 0.94, 0.98, 0.997]
)
_CONCENTRATIONS = np.array([3, 30, 300, 1e7], np.float32)
_CONCENTRATION_PRIOR = np.array([0.003, 0.047, 0.25, 0.7], np.float32)
# A bias has Student's prior, so that one strict annotator among many others is believed.
_BIAS_DEGREES, _LEAST_BIAS_SCALE = 3, 0.15
_POOL_PRIOR_VOTES = 5.0
_TINY = 1e-20


class Problem(NamedTuple):
    """Votes, padded with counts of 0. A pair is an annotator with a label that they have used.

    Attributes:
      logits: The classifier's held-out log-probabilities, or zeros.
      personal: Whether each annotator has a bias and a matrix of their own.
      overlap: Whether named annotators share items, without which the pool's matrix is symmetric.
      several: Whether items have several votes, without which the prior is taken as it is given.
      level_prior: The prior of `LEVELS` before any annotator is seen.
    """

    items: Int[Array, " votes"]
    pairs: Int[Array, " votes"]
    counts: Float[Array, " votes"]
    pair_annotators: Int[Array, " pairs"]
    pair_labels: Int[Array, " pairs"]
    logits: Float[Array, "items classes"]
    personal: Bool[Array, " annotators"]
    overlap: Bool[Array, ""]
    several: Bool[Array, ""]
    level_prior: Float[Array, " levels"]


class Beliefs(NamedTuple):
    """`messages` is each vote's log-likelihood under each true class."""

    messages: Float[Array, "votes classes"]
    prior_scale: Float[Array, ""]
    prior_offset: Float[Array, " classes"]
    pool_bias: Float[Array, " classes"]
    bias: Float[Array, "levels annotators classes"]
    bias_scale: Float[Array, ""]
    level_prior: Float[Array, " levels"]


class Findings(NamedTuple):
    """`own_gain` is the held-out log-likelihood of an annotator's own matrix, less that of Luce's
    model or of their class rates alone, whichever is higher."""

    posterior: Float[Array, "items classes"]
    similarity: Float[Array, "classes classes"]
    sharpness: Float[Array, " levels"]
    log_likelihood: Float[Array, "levels annotators"]
    own_gain: Float[Array, " annotators"]


@jax.jit
def step(problem: Problem, beliefs: Beliefs) -> tuple[Beliefs, Findings]:
    with jax.numpy_rank_promotion("allow"), jax.default_matmul_precision("highest"):
        return _step(problem, beliefs)


def _step(problem: Problem, beliefs: Beliefs) -> tuple[Beliefs, Findings]:
    items, pairs, counts = problem.items, problem.pairs, problem.counts
    n_annotators, n_classes = beliefs.bias.shape[1:]
    annotators = problem.pair_annotators[pairs]

    log_prior = beliefs.prior_scale * problem.logits + beliefs.prior_offset
    evidence = log_prior + segment_sum(counts[:, None] * beliefs.messages, items, len(log_prior))
    posterior = jax.nn.softmax(evidence)
    own = jnp.minimum(counts, 1)[:, None]
    cavity = jax.nn.softmax(evidence[items] - own * beliefs.messages)

    by_pair = segment_sum(counts[:, None] * posterior[items], pairs, len(problem.pair_labels))
    truths = segment_sum(by_pair, problem.pair_annotators, n_annotators)
    places = problem.pair_annotators, problem.pair_labels
    used = jnp.zeros_like(truths).at[places].add(by_pair.sum(-1))
    pooled = segment_sum(by_pair, problem.pair_labels, n_classes).T
    similarity = jnp.where(problem.overlap, _similarity(pooled), jnp.eye(n_classes) - 1)
    sharpness = _sharpness(similarity, pooled.sum(-1) / pooled.sum())
    kernels = jax.nn.softmax(sharpness[:, None, None] * similarity)
    bias, bias_evidence, sums = _biases(problem, beliefs, kernels, truths, used)

    def matrix_columns(level: Array) -> Float[Array, "votes classes"]:
        leaning = jax.nn.softmax(beliefs.pool_bias + bias[level])
        totals = leaning @ kernels[level].T + _TINY
        columns = kernels[level].T[places[1]] * leaning[places][:, None] / totals[places[0]]
        return columns[pairs]

    levels = jnp.arange(len(LEVELS))
    likelihood = jax.lax.map(lambda s: (cavity * matrix_columns(s)).sum(-1) + _TINY, levels)
    log_likelihood = bias_evidence + jax.lax.map(
        lambda own: segment_sum(counts * jnp.log(own), annotators, n_annotators), likelihood
    )
    weights = jax.nn.softmax(log_likelihood + jnp.log(beliefs.level_prior)[:, None], axis=0)
    level_counts = weights @ (truths.sum(-1) > 0).astype(float) + 5 * problem.level_prior

    def add_level(total: Array, s: Array) -> tuple[Array, None]:
        without_vote = weights[s][annotators] / likelihood[s]
        return total + without_vote[:, None] * matrix_columns(s), None

    shrunk = jax.lax.scan(add_level, jnp.zeros_like(cavity), levels)[0]
    shrunk /= jnp.sum(weights[:, annotators] / likelihood, 0)[:, None]

    seen, chances = (
        jnp.maximum(x - own * posterior[items], 0) for x in (by_pair[pairs], truths[annotators])
    )
    matrices = [(seen + c * shrunk) / (chances + c) for c in _CONCENTRATIONS]
    scores = jnp.log(jnp.stack([(cavity * matrix).sum(-1) for matrix in matrices], -1) + _TINY)
    gains = segment_sum(counts[:, None] * (scores - scores[:, -1:]), annotators, n_annotators).T
    # Leaving one vote out counts the evidence of each two votes twice.
    mixing = jax.nn.softmax(gains / 2 + np.log(_CONCENTRATION_PRIOR)[:, None], axis=0)
    mixed = sum(w[annotators, None] * matrix for w, matrix in zip(mixing, matrices, strict=True))
    messages = jnp.log(jnp.where(problem.personal[annotators, None], mixed, shrunk) + _TINY)

    pull, curvature, size, known = (jnp.einsum("sa,sak->k", weights, x) for x in sums)
    bias_scale = beliefs.bias_scale * jnp.sqrt((size.sum() + 1) / (known.sum() + 1))
    pool_step = (pull - beliefs.pool_bias) / (curvature + 1)
    voted = segment_sum(counts, items, len(log_prior)) > 0
    scale, offset = _refitted_prior(problem, beliefs, posterior, voted)
    updated = Beliefs(
        # All votes change at once, which would oscillate without damping.
        messages=0.8 * messages + 0.2 * beliefs.messages,
        prior_scale=jnp.where(problem.several, scale, beliefs.prior_scale),
        prior_offset=jnp.where(problem.several, offset, beliefs.prior_offset),
        pool_bias=beliefs.pool_bias + jnp.where(problem.overlap, pool_step.clip(-0.5, 0.5) / 2, 0),
        bias=bias,
        bias_scale=bias_scale.clip(_LEAST_BIAS_SCALE, 2),
        level_prior=level_counts / level_counts.sum(),
    )
    own_rate = (used[places][pairs] - 0.5) / (used.sum(-1)[annotators] - 1 + n_classes / 2)
    blind = jnp.log(own_rate.clip(_TINY)) - scores[:, -1]
    own_gain = gains.max(0) - segment_sum(counts * blind, annotators, n_annotators).clip(0)
    return updated, Findings(posterior, similarity, sharpness, log_likelihood, own_gain)


def _similarity(pooled: Float[Array, "classes classes"]) -> Float[Array, "classes classes"]:
    """Returns minus half the log odds ratio of each two classes, which no bias can change."""
    eye = jnp.eye(len(pooled))
    errors = (1 - eye) * (pooled + _POOL_PRIOR_VOTES / len(pooled) ** 2)
    # With many classes most cells are noise, so they are shrunk as far as Pearson's test allows.
    even = (1 - eye) * errors.sum(0)
    even *= (errors.sum(1) / even.sum(1))[:, None]
    dispersion = jnp.sum((errors - even) ** 2 / (even + eye)) / (1 - eye).sum()
    errors += (even - errors) / jnp.maximum(dispersion, 1)
    logs = jnp.log(errors + eye * (pooled + _POOL_PRIOR_VOTES))
    relative = logs - jnp.diag(logs)[:, None]
    return (1 - eye) * jnp.minimum((relative + relative.T) / 2, -0.1)


def _sharpness(
    similarity: Float[Array, "classes classes"], rates: Float[Array, " classes"]
) -> Float[Array, " levels"]:
    """Returns the sharpness at which accuracy with no bias, corrected for chance, is each level."""
    candidates, chance = np.r_[0, np.geomspace(0.01, 120, 160)].astype(np.float32), 1 / len(rates)
    accuracy = jax.lax.map(lambda s: rates @ (1 / jnp.exp(s * similarity).sum(-1)), candidates)
    levels = jnp.interp(np.abs(LEVELS), (accuracy - chance) / (1 - chance), candidates)
    return np.sign(LEVELS) * levels


def _biases(
    problem: Problem,
    beliefs: Beliefs,
    kernels: Float[Array, "levels classes classes"],
    truths: Float[Array, "annotators classes"],
    used: Float[Array, "annotators classes"],
) -> tuple[Array, Array, tuple[Array, ...]]:
    """Takes a Newton step on each bias, at each level.

    Returns:
      The biases; their part of Laplace's approximation to the log-likelihood; and four terms to
      sum: the gradient and curvature of the pool's bias, with the annotators' own integrated out,
      and the two sides of MacKay's equation for the biases' scale.
    """
    leaning = jax.nn.softmax(beliefs.pool_bias + beliefs.bias)
    inverse = 1 / (jnp.einsum("sal,skl->sak", leaning, kernels) + 1e-12)
    expected = leaning * ((truths * inverse) @ kernels)
    squares = leaning**2 * ((truths * inverse**2) @ kernels**2)
    free = 1 - 1 / len(kernels[0])  # A constant added to all of a bias changes nothing.
    gradient, curvature = used - expected, jnp.maximum(expected - squares, 0) / free
    # A guesser may draw classes evenly or at their rates. Where those differ, low levels need a
    # wide prior, or the level would be chosen for the rates that it implies.
    log_rates = jnp.log(used.sum(0) + 1)
    slack = jnp.maximum(
        jnp.abs(beliefs.pool_bias), jnp.abs(log_rates - log_rates.mean() - beliefs.pool_bias)
    )
    slack *= np.asarray(1 - LEVELS.clip(0), np.float32)[:, None, None]
    spread, personal = _BIAS_DEGREES * (beliefs.bias_scale**2 + slack**2), problem.personal[:, None]
    precision = (_BIAS_DEGREES + 1) / (spread + beliefs.bias**2)
    change = (gradient - precision * beliefs.bias) / (curvature + precision)
    bias = personal * (beliefs.bias + 0.7 * change.clip(-1, 1))
    cost = (_BIAS_DEGREES + 1) * jnp.log1p(bias**2 / spread) + free * jnp.log1p(
        curvature / precision
    )
    kept = jnp.where(personal, precision / (curvature + precision), 1)
    pool = kept * (gradient + curvature * beliefs.bias), kept * curvature
    return bias, -0.5 * (personal * cost).sum(-1), (*pool, precision * bias**2, free * (1 - kept))


def _refitted_prior(
    problem: Problem,
    beliefs: Beliefs,
    posterior: Float[Array, "items classes"],
    voted: Bool[Array, " items"],
) -> tuple[Float[Array, ""], Float[Array, " classes"]]:
    """The classifier predicts votes, so a scale and offsets turn it into a prior on the truth."""
    logits, voted = problem.logits, voted[:, None]
    prior = voted * jax.nn.softmax(beliefs.prior_scale * logits + beliefs.prior_offset)
    centred = logits - (prior * logits).sum(-1, keepdims=True)
    gradient = jnp.sum(voted * posterior * centred) + 1 - beliefs.prior_scale
    change = (gradient / (jnp.sum(prior * centred**2) + 1)).clip(-0.5, 0.5)
    shift = jnp.log(((voted * posterior).sum(0) + 1) / (prior.sum(0) + 1))
    return jnp.clip(beliefs.prior_scale + 0.7 * change, 0, 4), beliefs.prior_offset + shift
