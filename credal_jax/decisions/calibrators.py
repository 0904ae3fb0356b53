"""The calibrators: plain functions from held-out scores and outcomes to the parts of a policy."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from credal_jax.config import Config
from credal_jax.data.table import VoteTable, plurality
from credal_jax.decisions.label_sets import conformal_cut, probability_cuts, unimodal
from credal_jax.decisions.policy import DATA, REVIEW, CriticalClassRule, Policy, Thresholds
from credal_jax.decisions.radius import BoundSample
from credal_jax.decisions.risk import (
    ReducibleCurve,
    RowScores,
    error_sizes,
    fit_reducible_curve,
    fit_risk_curve,
    raw_row_risk,
    right_classes,
    row_risk,
)
from credal_jax.decisions.targets import (
    AcceptRule,
    ErrorTargets,
    Promise,
    critical_cut,
    fit_accept_rule,
)
from credal_jax.decisions.units import Copies, evidence_units
from credal_jax.task import Task


class Outcomes(NamedTuple):
    """What the annotators said of the calibration rows, on the primary slots.

    Attributes:
      plurality: 1 for the leading class, and 1/k for each of k tied ones. It sums to less where a
        class that the model lacks leads.
      voted: Whether the slot has votes.
      units: Rows with the same number are one unit of evidence.
      cross_fitted: Whether the row also trained the model, and was scored by one fitted without it.
      shares: Each class's share of the votes. None in a model from before release 0.3.
      disagreement: The chance that two of the row's annotators differ; NaN with a single vote.
    """

    plurality: Float[np.ndarray, "items slots classes"]
    voted: Bool[np.ndarray, "items slots"]
    units: Int[np.ndarray, " items"]
    cross_fitted: Bool[np.ndarray, " items"]
    shares: Float[np.ndarray, "items slots classes"] | None = None
    disagreement: Float[np.ndarray, "items slots"] | None = None

    @classmethod
    def of(cls, task: Task, table: VoteTable, copies: Copies) -> "Outcomes":
        """Returns the outcomes of the distinct items. Each is the mean over the item's copies."""
        primary = np.flatnonzero(task.primary_slots)
        votes, mask = table.votes[:, primary], task.class_mask[primary]
        counts, top, several = votes.sum(-1), plurality(votes), table.shows_ambiguity[:, primary]
        shares = votes / np.maximum(counts, 1e-30)[..., None]
        # Drawing the two annotators without replacement makes the estimate unbiased.
        unbiased = np.where(table.exact[:, primary], 1, counts / np.maximum(counts - 1, 0.5))
        disagreement = copies.mean((1 - np.sum(shares**2, -1)) * unbiased, several)

        if not task.has_label:  # A label of the set that the model lacks makes the row an error.
            others = table.votes[:, len(task.classes) :]
            top[:, 0] *= np.prod(
                np.sign(others[..., 0] - others[..., 1]) / 2 + 0.5,
                -1,
                keepdims=True,
                where=others.any(-1),
            )

        def of_known_classes(x: Float[np.ndarray, "rows slots all"]) -> np.ndarray:
            return copies.mean(x[..., : mask.shape[-1]] * mask, counts > 0)

        return cls(
            plurality=of_known_classes(top),
            voted=copies.mean(counts, counts > 0) > 0,
            units=evidence_units(table)[copies.first],
            cross_fitted=np.zeros(len(copies.first), bool),
            shares=of_known_classes(shares),
            disagreement=np.where(copies.mean(counts, several) > 0, disagreement, np.nan),
        )


class CalibrationSet(NamedTuple):
    """Held-out rows' scores and outcomes, without their texts, so that they can be used again.

    `assumption` is a sentence that every promise from these rows must carry, or empty. `sketches`
    are the rows' vectors in short, with which the drift test compares new rows.
    """

    scores: RowScores
    outcomes: Outcomes
    bounds: Sequence[BoundSample] = ()
    assumption: str = ""
    sketches: Float[np.ndarray, "items width"] | None = None

    def take(self, rows: Bool[np.ndarray, " items"]) -> "CalibrationSet":
        by_item = self.scores, self.outcomes, self.sketches
        scores, outcomes, sketches = jax.tree.map(operator.itemgetter(rows), by_item)
        return self._replace(scores=scores, outcomes=outcomes, sketches=sketches)


def row_errors(task: Task, tolerance: float, rows: CalibrationSet) -> Float[np.ndarray, " items"]:
    """Returns the chance that any slot is wrong, with ties broken at random; NaN with no votes."""
    right = (rows.outcomes.plurality * right_classes(task, tolerance, rows.scores.choices)).sum(-1)
    voted = rows.outcomes.voted
    return np.where(voted.any(-1), 1 - right.prod(-1, float, where=voted).round(6), np.nan)


def unfamiliar_threshold(epistemic: Float[np.ndarray, " items"], share: float) -> float:
    """Returns the score that a new familiar row exceeds with `share`, or with 1 / (rows + 1)."""
    rank = min(math.ceil((len(epistemic) + 1) * (1 - share)), len(epistemic))
    return float(np.sort(epistemic)[rank - 1])


def fit_reducible(rows: CalibrationSet) -> ReducibleCurve | None:
    """Fits `reducible` to each row's unbiased estimate, if the rows kept their vote shares."""
    scores, outcomes, *_ = rows.take(rows.outcomes.voted.any(-1) & ~rows.scores.flagged)
    if outcomes.shares is None or outcomes.disagreement is None:
        return None
    p, voted = scores.probabilities, outcomes.voted
    brier = 1 + np.sum(p * (p - 2 * outcomes.shares), -1)
    several = np.isfinite(outcomes.disagreement)

    def over_slots(x: Float[np.ndarray, "items slots"], known: np.ndarray) -> np.ndarray:
        count = np.where(known.any(-1), known.sum(-1), np.nan)
        return x.sum(-1, where=known) * known.shape[1] / count

    curve = fit_reducible_curve(
        scores, over_slots(brier, voted), over_slots(outcomes.disagreement, several)
    )
    rates = outcomes.shares.sum(0) / np.maximum(voted.sum(0), 1)[:, None]
    disagreement = error_sizes(curve, scores)[1].sum() / max(len(p), 1)
    return curve._replace(of_constant=float(np.sum(rates * (1 - rates)) - disagreement))


def fit_policy(
    task: Task,
    config: Config,
    critical: Sequence[int],
    rows: CalibrationSet,
    thresholds: Thresholds,
    *,
    radius: Sequence[float] | None = None,
    reducible: ReducibleCurve | None = None,
    risk_reads_aleatoric: bool = False,
) -> Policy:
    """Fits the risk, the label sets and the rule for `trust`, which all presets share."""
    scores, outcomes = rows.scores, rows.outcomes
    wrong, raw = (
        row_errors(task, config.tolerance, rows),
        raw_row_risk(task, config.tolerance, scores),
    )
    read_whole = np.isfinite(wrong) & ~scores.flagged
    aleatoric = scores.aleatoric[read_whole] if risk_reads_aleatoric else None
    curve = fit_risk_curve(raw[read_whole], wrong[read_whole], aleatoric)

    targets = ErrorTargets(
        config.max_error, config.max_missed, config.max_review, config.confidence
    )
    rule, promises, excluded = None, list[Promise](), scores.flagged
    if critical:
        rule, promises = _fit_critical_rule(rows, list(critical), config.coverage, targets)
        excluded = excluded | rule.holds_back(scores)
    accept, uncalibrated = AcceptRule(config.risk_cap, *thresholds), list[int]()
    if targets.max_error < 1 and task.has_label:
        uncalibrated = np.flatnonzero(~outcomes.plurality[:, 0, : task.classes[0]].any(0)).tolist()
        excluded = excluded | np.isin(scores.choices[:, 0], uncalibrated)
    if min(targets[:3]) < 1:
        risk = row_risk(task, curve, config.tolerance, scores)
        accept, more = fit_accept_rule(
            risk, scores.epistemic, wrong, excluded, outcomes.units, targets, config.risk_cap
        )
        promises += more

    caveats = {"approximate": bool(outcomes.cross_fitted.any()), "assumption": rows.assumption}
    return Policy(
        thresholds=thresholds,
        risk=curve,
        reducible=reducible,
        cuts=_fit_label_set_cuts(task, config, rows),
        radius=radius,
        tolerance=config.tolerance,
        accept=accept,
        critical=rule,
        uncalibrated=uncalibrated,
        held_back=REVIEW if scores.aleatoric.any() else DATA,
        promises=[promise._replace(**caveats) for promise in promises],  # type: ignore[arg-type]
    )


def _fit_label_set_cuts(task: Task, config: Config, rows: CalibrationSet) -> list[float]:
    p, (plurality, voted, units, *_) = rows.scores.probabilities[:, 0], rows.outcomes
    p = np.maximum(unimodal(p) if any(task.scales[:1]) else p, rows.scores.flagged[:, None])
    # A class that the model lacks has probability 0, and counts against the coverage.
    unknown = (voted[:, 0] - plurality[:, 0].sum(-1)).round(4)
    p, truth = np.c_[p, np.zeros(len(p))], np.c_[plurality[:, 0], unknown]
    cuts = probability_cuts(p, truth, units, config.coverage, per_class=config.per_class)
    return list(cuts[:-1].tolist())


def _fit_critical_rule(
    rows: CalibrationSet, classes: list[int], coverage: float, targets: ErrorTargets
) -> tuple[CriticalClassRule, list[Promise]]:
    scores, units = rows.scores, rows.outcomes.units
    p, truth, doubt = (
        x[:, 0, classes] for x in (scores.probabilities, rows.outcomes.plurality, scores.by_class)
    )
    p, truth, promises = p.sum(-1), truth.sum(-1), list[Promise]()
    if targets.max_missed == 1:
        cut = conformal_cut(p, truth, units, coverage)
    else:
        caught = np.isin(scores.choices[:, 0], classes)
        cut, *promises = critical_cut(p, caught, truth, units, targets)
    return CriticalClassRule(classes, cut, float(np.median(doubt.max(-1)))), promises
