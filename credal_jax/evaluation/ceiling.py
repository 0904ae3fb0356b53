"""Estimates the noise ceiling: the highest rank correlation with the entropy of a few votes.

Votes are taken to be independent draws from each item's true probabilities p*. No predictor that
does not see them has a Spearman correlation with their entropy above
`sqrt(Var E[R | p*] / Var R)`, where R is the entropy's mid-rank. A few votes do not pin the
distribution of p* down, so this fits one, and also brackets all that fit as well.
"""

import collections
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Real
from scipy import optimize, stats

_MOST_VOTES = 12
# A number of votes is left out if it is this much rarer than the commonest.
_RARE = 0.02
_WORST_MISFIT = 0.005

Pattern = tuple[int, ...]


class Ceiling(NamedTuple):
    """The estimate and its bracket, on `n` items with this range of `votes`.

    The bracket leaves out sampling error. `misfit` is the share of the vote patterns that
    independent votes cannot explain. `tie_cap` is a weaker limit that assumes nothing.
    """

    value: float | None = None
    low: float | None = None
    high: float | None = None
    tie_cap: float | None = None
    misfit: float | None = None
    votes: tuple[int, int] = (0, 0)
    n: int = 0
    reason: str | None = None

    def __str__(self) -> str:
        if self.value is None:
            return f"undefined: {self.reason}"
        fewest, most = self.votes
        # With three votes or fewer, only the bracket's upper end says anything.
        bracket = f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"
        shown = f"at most {self.high:.3f}" if most <= 3 else bracket
        caveat = ", rough" if (self.misfit or 0) > _WORST_MISFIT else ""
        votes = f"{fewest} to {most}" if fewest < most else str(most)
        return f"{shown} with {votes} votes{caveat}"


def noise_ceiling(votes: Real[np.ndarray, "items classes"]) -> Ceiling:
    """Estimates the ceiling from counts of votes. Rows with fewer than two are ignored."""
    counts = np.rint(votes[np.isclose(votes, np.rint(votes)).all(-1)]).astype(int)
    totals = counts.sum(-1)
    if not (totals > 1).any():
        return Ceiling(reason="no item has two counted votes")
    sizes = np.bincount(totals[totals > 1])
    usual = np.flatnonzero(sizes >= _RARE * sizes.max()).tolist()
    votes_each = usual[0], usual[-1]
    if usual[-1] > _MOST_VOTES:
        return Ceiling(votes=votes_each, reason=f"not estimated above {_MOST_VOTES} votes")
    seen = collections.Counter(_pattern(row) for row in counts[np.isin(totals, usual)].tolist())
    # An item's number of votes is taken to be independent of its p*.
    tables = {n: _pattern_likelihoods(n, max(2, int(counts.any(axis=0).sum()))) for n in usual}
    patterns = [pattern for possible, _ in tables.values() for pattern in possible]
    likelihood = np.concatenate([p * sizes[n] / seen.total() for n, (_, p) in tables.items()])
    shares = np.array([seen[pattern] for pattern in patterns]) / seen.total()
    entropy = np.array([stats.entropy(pattern) for pattern in patterns]).round(9)
    tied = (entropy[:, None] == entropy) @ shares
    if tied.max() > 1 - 1e-12:
        return Ceiling(votes=votes_each, n=seen.total(), reason="every item has the same entropy")
    rank = (entropy[:, None] > entropy) @ shares + tied / 2

    weights = np.full(likelihood.shape[1], 1 / likelihood.shape[1])
    for _ in range(2000):  # Expectation-maximisation for the distribution of p*.
        weights *= (shares / np.maximum(likelihood @ weights, 1e-300)) @ likelihood
    fitted = likelihood @ weights
    rank -= fitted @ rank
    explained = (rank @ likelihood) ** 2 / (fitted @ rank**2)
    value = float(np.sqrt(weights @ explained))
    ends = [optimize.linprog(sign * explained, A_eq=likelihood, b_eq=fitted) for sign in (1, -1)]
    low, high = (math.sqrt(abs(end.fun)) if end.success else value for end in ends)
    tie_cap = math.sqrt(1 - shares @ tied**2)
    misfit = float(np.abs(fitted - shares).sum() / 2)
    return Ceiling(
        value, min(low, value), max(high, value), tie_cap, misfit, votes_each, seen.total()
    )


def _pattern(counts: list[int] | Pattern) -> Pattern:
    return tuple(sorted(filter(None, counts), reverse=True))


def _partitions(total: int, parts: int, largest: int) -> Iterator[Pattern]:
    if total == 0:
        yield ()
    for first in range(min(total, largest), 0, -1) if parts else ():
        yield from ((first, *rest) for rest in _partitions(total - first, parts - 1, first))


@functools.cache
def _pattern_likelihoods(
    votes: int, classes: int
) -> tuple[list[Pattern], Float[np.ndarray, "patterns grid"]]:
    """Returns the likelihood of each sorted pattern of votes, on a sorted grid over p*."""
    steps = 60 if classes <= 3 else 30 if classes == 4 else 20
    classes = min(classes, steps)
    points = list(_partitions(steps, classes, steps))
    grid = np.array([point + (0,) * (classes - len(point)) for point in points]) / steps
    # Hand out the votes class by class, adding up the ways that lead to one pattern.
    ways = {_pattern([]): np.ones(len(grid))}
    for p in grid.T:
        onward: dict[Pattern, Float[np.ndarray, " grid"]] = {}
        for pattern, weight in ways.items():
            for count in range(votes - sum(pattern) + 1):
                longer = _pattern((*pattern, count))
                onward[longer] = onward.get(longer, 0) + weight * p**count / math.factorial(count)
        ways = onward
    patterns = [pattern for pattern in ways if sum(pattern) == votes]
    return patterns, math.factorial(votes) * np.array([ways[pattern] for pattern in patterns])
