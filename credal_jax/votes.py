"""Statistics of vote counts. The last axis holds one count per class; `where` masks padding."""

from typing import Literal

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Real

from credal_jax._core.arrays import (
    Mask,
    check_last_axis,
    check_votes,
    divide,
    entropy,
    masked,
    replicated,
    shape_of,
)
from credal_jax.errors import CredalError

__all__ = [
    "krippendorff_alpha",
    "majority",
    "unbiased_disagreement",
    "unbiased_squared_error",
    "vote_entropy",
    "vote_shares",
]

Votes = Real[ArrayLike, "*#batch classes"]


def _counts(votes: Votes, where: Mask | None) -> Float[Array, "*batch classes"]:
    check_votes(votes, where)
    return masked(votes, where)[0]


def vote_shares(votes: Votes, *, where: Mask | None = None) -> Float[Array, "*batch classes"]:
    """Computes each class's share of an item's votes, `q_k = n_k / sum_j n_j`.

    Args:
      votes: A count for each class, of shape (..., K).
      where: A class mask, False for padding.

    Returns:
      The shares, of shape (..., K), with zeros for an item that has no votes.

    Examples:
      >>> vote_shares(jnp.array([3.0, 1.0, 0.0])).tolist()
      [0.75, 0.25, 0.0]
    """
    counts = _counts(votes, where)
    return divide(counts, counts.sum(-1, keepdims=True))


def vote_entropy(votes: Votes, *, where: Mask | None = None) -> Float[Array, "*batch"]:
    """Computes the entropy of each item's vote shares q, `-sum_k q_k log q_k`.

    Args:
      votes: A count for each class, of shape (..., K).
      where: A class mask, False for padding.

    Returns:
      The entropies in nats, of shape (...), with 0 for an item that has no votes.

    Examples:
      >>> round(float(vote_entropy(jnp.array([3.0, 2.0, 0.0]))), 3)
      0.673
    """
    return entropy(vote_shares(votes, where=where))


def majority(votes: Votes, *, where: Mask | None = None) -> Float[Array, "*batch classes"]:
    """Finds each item's majority label, `one_hot(argmax_k n_k)`.

    Args:
      votes: A count for each class, of shape (..., K).
      where: A class mask, False for padding.

    Returns:
      One-hot labels of shape (..., K), with zeros for a tie or an item that has no votes.

    Examples:
      >>> majority(jnp.array([[3.0, 2.0], [2.0, 2.0]])).tolist()
      [[1.0, 0.0], [0.0, 0.0]]
    """
    counts = _counts(votes, where)
    top = (counts == counts.max(-1, keepdims=True)) & (counts > 0)
    return (top & (top.sum(-1, keepdims=True) == 1)).astype(counts.dtype)


def unbiased_disagreement(votes: Votes, *, where: Mask | None = None) -> Float[Array, "*batch"]:
    """Computes the share of an item's pairs of annotators who disagree.

    With n votes and shares q this is `n / (n - 1) * (1 - |q|^2)`, which estimates `1 - |p*|^2`
    without bias, for the true probabilities p*. Entropy has no such estimator.

    Args:
      votes: A count for each class, of shape (..., K).
      where: A class mask, False for padding.

    Returns:
      The disagreements, of shape (...), with 0 for an item that has fewer than two votes.

    Examples:
      >>> round(float(unbiased_disagreement(jnp.array([3.0, 2.0, 0.0]))), 3)
      0.6
    """
    counts = _counts(votes, where)
    total = counts.sum(-1)
    return divide(total * (1 - jnp.sum(vote_shares(counts) ** 2, axis=-1)), total - 1)


def unbiased_squared_error(
    probabilities: Real[ArrayLike, "*#batch classes"], votes: Votes, *, where: Mask | None = None
) -> Float[Array, "*batch classes"]:
    """Estimates `(p_k - p*_k)^2`, the squared error against the true probabilities p*.

    With n votes and shares q it is `(p_k - q_k)^2 - q_k (1 - q_k) / (n - 1)`. It is unbiased if
    `probabilities` were not fitted to these votes. Single values are often negative: average
    them, since clipping brings the bias back.

    Args:
      probabilities: The predicted p, of shape (..., K).
      votes: A count for each class, of shape (..., K).
      where: A class mask, False for padding.

    Returns:
      The estimates, of shape (..., K), with zeros for an item that has fewer than two votes.

    Examples:
      >>> p, votes = jnp.array([0.7, 0.2, 0.1]), jnp.array([3.0, 2.0, 0.0])
      >>> round(float(unbiased_squared_error(p, votes).sum()), 3)
      -0.06
    """
    check_votes(votes, where, probabilities=probabilities)
    counts, class_mask = masked(votes, where)
    p, class_mask = masked(probabilities, class_mask & (counts.sum(-1, keepdims=True) > 1))
    counts, _ = masked(counts, class_mask)
    q = vote_shares(counts)
    return (p - q) ** 2 - divide(q * (1 - q), counts.sum(-1, keepdims=True) - 1)


def krippendorff_alpha(
    votes: Real[ArrayLike, "*#batch items classes"],
    *,
    level: Literal["nominal", "ordinal", "interval"] = "nominal",
    values: Real[ArrayLike, " classes"] | None = None,
    where: Mask | None = None,
) -> Float[Array, "*batch"]:
    """Computes Krippendorff's alpha, the annotators' agreement corrected for chance.

    It is `1 - D_o / D_e`: the mean distance between two votes on one item, over that between any
    two votes. Items may have different numbers of votes, and those with fewer than two are left
    out. 1 is perfect agreement, and 0 is chance.

    Args:
      votes: A count for each item and class, of shape (..., items, K).
      level: The distance between classes. `"nominal"` is 1 for any two that differ. `"ordinal"` is
        the squared difference of their mid-ranks, for classes that are in order. `"interval"` is
        the squared difference of their `values`.
      values: For `"interval"`, each class's place on the scale; by default 0, 1, ..., K - 1.
      where: A class mask, False for padding.

    Returns:
      Alpha, of shape (...): a scalar for one table. It is NaN where it is undefined, which is when
      the items with two or more votes have them all in one class.

    Examples:
      >>> votes = jnp.array([[3, 0, 0], [1, 2, 0], [0, 1, 2]])
      >>> [round(float(krippendorff_alpha(votes, level=x)), 3) for x in ("nominal", "interval")]
      [0.385, 0.68]
    """
    if level not in ("nominal", "ordinal", "interval"):
        raise CredalError(f"level must be 'nominal', 'ordinal' or 'interval'; got {level!r}.")
    if values is not None and level != "interval":
        raise CredalError(f"values applies only to level='interval'; got level={level!r}.")
    if len(shape_of(votes)) < 2:
        raise CredalError(f"votes must have the shape (items, classes); got {shape_of(votes)}.")
    check_last_axis("classes", None, counts=votes, values=values)
    counts = replicated(_counts(votes, where), -1)
    # Not "> 1", which probabilities can pass by a rounding error.
    counts, _ = masked(counts, counts.sum(-1, keepdims=True) > 1.5)
    marginals = counts.sum(-2, keepdims=True)
    if level == "ordinal":
        positions = jnp.cumsum(marginals, axis=-1) - marginals / 2
    else:
        positions = jnp.asarray(jnp.arange(counts.shape[-1]) if values is None else values)
    positions, used = masked(positions, marginals > 0)

    def disagreement(counts: Float[Array, "*tables rows classes"]) -> Float[Array, "*tables"]:
        """Sums the distances between a row's n votes, divides by n - 1, and sums the rows."""
        n = counts.sum(-1, keepdims=True)
        if level == "nominal":
            distances = counts * (n - counts)
        else:
            mean = divide(jnp.sum(counts * positions, axis=-1, keepdims=True), n)
            distances = 2 * n * counts * (positions - mean) ** 2
        return divide(distances, n - 1).sum((-2, -1))

    observed, expected = disagreement(counts), disagreement(marginals)
    defined = (used.sum((-2, -1)) > 1) & (expected > 0)
    return jnp.where(defined, 1 - divide(observed, expected), jnp.nan)
