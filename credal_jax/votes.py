"""Statistics of vote counts. The last axis holds one count per class; `where` masks padding."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from credal_jax._masking import divide, entropy, masked

__all__ = [
    "majority",
    "unbiased_disagreement",
    "unbiased_squared_error",
    "vote_entropy",
    "vote_shares",
]


def vote_shares(
    votes: Float[ArrayLike, "*batch classes"], *, where: ArrayLike | None = None
) -> Float[Array, "*batch classes"]:
    """Each class's share of a row's votes; zeros for a row with no votes.

    Args:
      votes: A count for each class, in the shape (..., K).
      where: Which classes are real; the others are padding.

    >>> vote_shares(jnp.array([3.0, 1.0, 0.0])).tolist()
    [0.75, 0.25, 0.0]
    """
    counts, _ = masked(votes, where)
    return divide(counts, counts.sum(-1, keepdims=True))


def vote_entropy(
    votes: Float[ArrayLike, "*batch classes"], *, where: ArrayLike | None = None
) -> Float[Array, "*batch"]:
    """Entropy in nats of each row's vote shares; 0 for a row with no votes.

    Args:
      votes: A count for each class, in the shape (..., K).
      where: Which classes are real; the others are padding.

    >>> round(float(vote_entropy(jnp.array([3.0, 2.0, 0.0]))), 3)
    0.673
    """
    return entropy(vote_shares(votes, where=where))


def majority(
    votes: Float[ArrayLike, "*batch classes"], *, where: ArrayLike | None = None
) -> Float[Array, "*batch classes"]:
    """The class with the most votes, one-hot; zeros for a tie or a row with no votes.

    Args:
      votes: A count for each class, in the shape (..., K).
      where: Which classes are real; the others are padding.

    >>> majority(jnp.array([[3.0, 2.0], [2.0, 2.0]])).tolist()
    [[1.0, 0.0], [0.0, 0.0]]
    """
    counts, _ = masked(votes, where)
    top = (counts == counts.max(-1, keepdims=True)) & (counts > 0)
    return (top & (top.sum(-1, keepdims=True) == 1)).astype(counts.dtype)


def unbiased_disagreement(
    votes: Float[ArrayLike, "*batch classes"], *, where: ArrayLike | None = None
) -> Float[Array, "*batch"]:
    """The share of pairs of annotators who disagree; 0 for fewer than two votes.

    With n votes and shares q this is `n / (n - 1) * (1 - |q|^2)`, which estimates `1 - |p*|^2`
    without bias. Entropy has no such estimator.

    Args:
      votes: A count for each class, in the shape (..., K).
      where: Which classes are real; the others are padding.

    >>> round(float(unbiased_disagreement(jnp.array([3.0, 2.0, 0.0]))), 3)
    0.6
    """
    counts, _ = masked(votes, where)
    total = counts.sum(-1)
    return divide(total * (1 - jnp.sum(vote_shares(counts) ** 2, axis=-1)), total - 1)


def unbiased_squared_error(
    probabilities: Float[ArrayLike, "*batch classes"],
    votes: Float[ArrayLike, "*batch classes"],
    *,
    where: ArrayLike | None = None,
) -> Float[Array, "*batch classes"]:
    """Estimates `(p_k - p*_k)^2`, the squared error against the true probabilities p*.

    With n votes and shares q it is `(p_k - q_k)^2 - q_k (1 - q_k) / (n - 1)`, and 0 if n < 2. It is
    unbiased if `probabilities` were not fitted to these votes. Single values are often negative:
    average them, since clipping brings the bias back.

    Args:
      probabilities: The predicted p, in the shape (..., K).
      votes: A count for each class.
      where: Which classes are real; the others are padding.

    >>> p, votes = jnp.array([0.7, 0.2, 0.1]), jnp.array([3.0, 2.0, 0.0])
    >>> round(float(unbiased_squared_error(p, votes).sum()), 3)
    -0.06
    """
    counts, mask = masked(votes, where)
    total = counts.sum(-1, keepdims=True)
    p, _ = masked(probabilities, mask & (total > 1))
    q, _ = masked(vote_shares(counts), total > 1)
    return (p - q) ** 2 - divide(q * (1 - q), total - 1)
