"""Drift detection: whether new rows differ from the calibration rows in a way that does harm."""

import operator
from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np
import scipy
from jaxtyping import Bool, Float, Integer

FEWEST_ROWS = 30
# More rows than this add nothing, since a share must also grow by a certain amount.
MOST_ROWS = 4000
# The test of the unfamiliar rows has the most power, and so gets most of the false alarms.
_SIGNIFICANCE, _OF_UNFAMILIAR = 2e-4, 0.005
_CLUSTERED_SHARE, _NEIGHBOURS, _PERMUTATIONS = 0.1, 6, 1999
_LEAST_GROWTH, _FAR = 0.035, 0.03
# The squared distance that the mean must move, as a share of the rows' variance.
_LEAST_SHIFT = 0.03
_SKETCH_WIDTH = 64


class Traffic(NamedTuple):
    """What the tests read of each row.

    Attributes:
      epistemic: Its score.
      trusted: Whether its action is `trust`.
      choices: Its predicted classes.
      sketches: A short form of its vector. None if the model has none to compare it with.
      content: Rows with the same number are copies, and count once.
      group: Rows with the same number are related, and count once too.
    """

    epistemic: Float[np.ndarray, " rows"]
    trusted: Bool[np.ndarray, " rows"]
    choices: Integer[np.ndarray, "rows slots"]
    sketches: Float[np.ndarray, "rows width"] | None
    content: Integer[np.ndarray, " rows"]
    group: Integer[np.ndarray, " rows"]

    @classmethod
    def sample(cls, parts: Iterable["Traffic"]) -> "Traffic":
        """Returns independent rows. If `content` is a hash, they are a random sample of all."""
        joined = jax.tree.map(lambda *xs: np.concatenate(xs), *parts)
        rows = np.unique(joined.content, return_index=True)[1]
        rows = rows[np.sort(np.unique(joined.group[rows], return_index=True)[1])[:MOST_ROWS]]
        return cls(*jax.tree.map(operator.itemgetter(rows), joined))


class DriftTest(NamedTuple):
    """One comparison of new rows with the calibration rows.

    Attributes:
      name: `held back`, `unfamiliar`, `very unfamiliar` or `content shift`.
      now: The share of the new rows; or for the shift, its size.
      before: The share of the calibration rows; or 0.
      p_value: The chance of so high a value without drift.
      alarm: Whether the rise is both significant and large enough to matter.
    """

    name: str
    now: float
    before: float
    p_value: float
    alarm: bool

    def __str__(self) -> str:
        if self.name == "content shift":
            return "as a whole they are about other things, or are written differently"
        return f"{self.now:.0%} are {self.name}, against {self.before:.0%}"


def sketched(vectors: Float[np.ndarray, "rows width"]) -> Float[np.ndarray, "rows sketch"]:
    """Projects standardised vectors onto fixed random directions, which keeps their distances."""
    if (width := vectors.shape[1]) > _SKETCH_WIDTH:
        # NumPy promises that this older generator never changes.
        vectors = vectors @ np.float32(np.random.RandomState(0).randn(width, _SKETCH_WIDTH))
    return (vectors / width**0.5).clip(-5, 5).astype(np.float16)


def past_rounding(threshold: float) -> float:
    """Raises a threshold so that rounding, which differs between batches, breaks no tie."""
    return threshold + 1e-4 * abs(threshold)


def drift_tests(reference: Traffic, new: Traffic, unfamiliar_above: float) -> list[DriftTest]:
    """Compares two results of `Traffic.sample`, unless either has too few rows."""
    if min(len(reference.trusted), len(new.trusted)) < FEWEST_ROWS:
        return []
    top = np.quantile(reference.epistemic, 1 - _FAR, method="higher")
    far, unfamiliar = past_rounding(float(top)), past_rounding(unfamiliar_above)
    tests = [
        _share_test("held back", ~new.trusted, ~reference.trusted),
        _share_test(
            "unfamiliar",
            new.epistemic > unfamiliar,
            reference.epistemic > unfamiliar,
            _clustering_p_value(reference, new),
        ),
        _share_test("very unfamiliar", new.epistemic > far, reference.epistemic > far),
    ]
    return tests + _shift_test(reference, new)


def _share_test(
    name: str,
    now: Bool[np.ndarray, " new"],
    before: Bool[np.ndarray, " reference"],
    other_p_value: float | None = None,
) -> DriftTest:
    """Runs Fisher's exact test, for a rise only. Another test may show the rise to be no chance."""
    counts = [[rows.sum(), (~rows).sum()] for rows in (now, before)]
    p_value = float(scipy.stats.fisher_exact(counts, "greater").pvalue)
    if other_p_value is not None:  # Bonferroni's correction.
        p_value = min(2 * p_value, 2 * other_p_value, 1)
    level = _OF_UNFAMILIAR if name == "unfamiliar" else _SIGNIFICANCE
    alarm = p_value < level and now.mean() - before.mean() > _LEAST_GROWTH
    return DriftTest(name, float(now.mean()), float(before.mean()), p_value, bool(alarm))


def _clustering_p_value(reference: Traffic, new: Traffic) -> float | None:
    """Tests whether the least familiar new rows are each other's neighbours, as in a new topic.

    It is a permutation test on the edges of a nearest-neighbour graph that join two new rows.
    """
    if reference.sketches is None or new.sketches is None:
        return None
    epistemic, generator = np.r_[new.epistemic, reference.epistemic], np.random.default_rng(0)
    rows = np.flatnonzero(epistemic > np.quantile(epistemic, 1 - _CLUSTERED_SHARE))
    if len(rows) <= _NEIGHBOURS:
        return 1.0
    rows = generator.permutation(rows)  # So that ties among neighbours favour neither side.
    vectors = np.r_[new.sketches, reference.sketches][rows].astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9
    nearest = np.argsort(3 * np.eye(len(rows)) - vectors @ vectors.T)[:, :_NEIGHBOURS]
    sizes = len(new.epistemic), len(reference.epistemic)
    counts = generator.hypergeometric(*sizes, len(rows), (_PERMUTATIONS, 1))
    shuffled = generator.permuted(np.arange(len(rows)) < counts, axis=1)
    is_new = np.vstack([rows < sizes[0], shuffled])
    edges = np.sum(is_new[:, :, None] & is_new[:, nearest], (1, 2))
    return float(np.mean(edges >= edges[0]))


def _shift_test(reference: Traffic, new: Traffic) -> list[DriftTest]:
    """Tests whether the mean vector has moved, which no single row need show.

    Each row is compared with the calibration rows that have its prediction and its trust. So
    another mix of the known classes, or easier rows, are no shift.
    """
    if reference.sketches is None or new.sketches is None:
        return []
    keys = np.concatenate([np.c_[rows.choices, rows.trusted] for rows in (reference, new)])
    strata = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    known, arrived = np.split(strata, [len(reference.trusted)])
    sizes = np.bincount(known, minlength=strata.max() + 1)
    matched, freedom = sizes[arrived] > 0, len(known) - np.count_nonzero(sizes)
    if min(matched.sum(), freedom) < FEWEST_ROWS:
        return []
    means = np.zeros((len(sizes), reference.sketches.shape[1]))
    np.add.at(means, known, reference.sketches / sizes[known, None])
    within, residuals = reference.sketches - means[known], (new.sketches - means[arrived])[matched]
    covariance = within.T @ within / freedom
    variance = np.trace(covariance) + 1e-12
    # Without drift, the shift is this multiple of a chi-squared variable over its degrees.
    shares = np.bincount(arrived[matched], minlength=len(sizes)) / matched.sum()
    noise = 1 / matched.sum() + np.sum(shares**2 / np.maximum(sizes, 1))
    degrees = max(variance**2 / (np.sum(covariance**2) + 1e-24), 1)
    shift = np.sum(residuals.mean(0) ** 2) / variance
    p_value = float(scipy.stats.chi2.sf(degrees * shift / noise, degrees))
    size = float(max(shift - noise, 0))
    alarm = p_value < _SIGNIFICANCE and size > _LEAST_SHIFT
    return [DriftTest("content shift", size, 0.0, p_value, alarm)]
