"""Error targets: upper limits on rates, turned into a rule for which rows to trust."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from credal_jax.decisions.confidence import (
    RateCounts,
    fewest_trials,
    growing_events,
    last_safe_step,
    last_step_within,
)
from credal_jax.decisions.units import effective_size

# `risk` does not detect out-of-distribution text, so this top share of `epistemic` is held back.
_OUT_OF_DISTRIBUTION = 0.05
# An estimate of the rows that a target would take assumes that this share is then to be trusted.
_LEAST_TRUSTED_SHARE = 0.1
# Multiples of the calibration rows that such an estimate tries, at the observed rates.
_GROWTH_FACTORS = (1.1 ** np.arange(1, 90)).tolist()
# For each target: what it limits, what is counted, and what happens if it cannot be met.
_WORDING = {
    "max_error": ("errors among trusted items", "errors among {} trusted", "nothing is trusted"),
    "max_missed": (
        "of the critical items let through",
        "let through among {} critical",
        "only critical labels are trusted",
    ),
    "max_review": (
        "of the items held back",
        "held back among {}",
        "more are held back: --max_error, --max_risk and --critical come first",
    ),
}


class ErrorTargets(NamedTuple):
    """Upper limits on three rates. A limit of 1 is no constraint."""

    max_error: float = 1.0
    max_missed: float = 1.0
    max_review: float = 1.0
    confidence: float = 0.95


class Promise(NamedTuple):
    """How one error target fared on the calibration rows. Print it for a sentence.

    Attributes:
      need: The target: `"max_error"`, `"max_missed"` or `"max_review"`.
      limit: The rate that was asked for.
      confidence: The level of the bound.
      met: Whether the bound is within the limit.
      events: The errors, the critical items let through, or the items held back. A row whose votes
        are tied counts in part.
      rows: The calibration rows that those are counted among.
      more_rows: If it was not met, about how many more labelled rows it would take; None if more
        would not help.
      groups: How many independent groups the `rows` form; None if every row is independent.
      approximate: Whether some of the rows also trained the model, and were cross-fitted.
      assumption: What else it rests on, as a sentence; or empty.
    """

    need: str
    limit: float
    confidence: float
    met: bool
    events: float
    rows: int
    more_rows: int | None = None
    groups: int | None = None
    approximate: bool = False
    assumption: str = ""

    def __str__(self) -> str:
        what, counted, fallback = _WORDING[self.need]
        asked = f"At most {100 * self.limit:g}% {what}"
        level = f"met with {100 * self.confidence:g}% confidence"
        seen = f"{self.events:g} {counted.format(f'{self.rows:,}')} calibration rows"
        if self.groups:
            seen += f", in {self.groups} independent group{'s' if self.groups > 1 else ''}"
        if self.approximate:
            seen += "; approximate, since rows were cross-fitted"
        if self.met:
            return f"{asked}: {level} ({seen}). {self.assumption}".strip()
        remedy = "More calibration rows would not help: relax the target, or train on more data"
        if self.more_rows:
            remedy = f"Showing it would take about {self.more_rows} more labelled calibration rows"
            remedy += ", in new groups" if self.groups else ""
        if self.need == "max_error":
            seen = f"at best {seen}; several cuts are tried, so each needs more evidence"
        return f"{asked}: cannot be {level} ({seen}), so {fallback}. {remedy}."


class AcceptRule(NamedTuple):
    """Accepts a row if none of its scores is above these limits. None is no limit."""

    risk: float
    epistemic: float
    aleatoric: float | None = None

    def accepts(
        self,
        risk: Float[np.ndarray, " rows"],
        epistemic: Float[np.ndarray, " rows"],
        aleatoric: Float[np.ndarray, " rows"] | None = None,
    ) -> Bool[np.ndarray, " rows"]:
        within = (risk <= self.risk) & (epistemic <= self.epistemic)
        if self.aleatoric is None or aleatoric is None:
            return within
        return within & (aleatoric <= self.aleatoric)


def critical_cut(
    probability: Float[np.ndarray, " rows"],
    caught: Bool[np.ndarray, " rows"],
    critical: Float[np.ndarray, " rows"],
    units: Int[np.ndarray, " rows"],
    targets: ErrorTargets,
) -> tuple[float, Promise]:
    """Returns the probability of a critical class from which a row is held back.

    `critical` is how far each row truly is critical, and `caught` marks those predicted to be.
    """
    missed, counted = np.flatnonzero(~caught & (critical > 0)), units[critical > 0]
    missed = missed[np.argsort(probability[missed], kind="stable")]
    level = targets.max_missed, targets.confidence
    if (allowed := last_step_within(growing_events(missed, critical, units), *level)) >= 0:
        cut = float(np.r_[probability[missed], 1.0][allowed])
        events = critical[missed] * (probability[missed] < cut)
        return cut, _promise("max_missed", targets, True, events, counted)
    size = effective_size(counted) * (critical.sum() / max(len(counted), 1))
    more = math.ceil((fewest_trials(*level) - size) * len(units) / max(size, 1))
    return 0.0, _promise("max_missed", targets, False, np.zeros(0), counted, more)


def fit_accept_rule(
    risk: Float[np.ndarray, " rows"],
    epistemic: Float[np.ndarray, " rows"],
    wrong: Float[np.ndarray, " rows"],
    excluded: Bool[np.ndarray, " rows"],
    units: Int[np.ndarray, " rows"],
    targets: ErrorTargets,
    max_risk: float = 1.0,
) -> tuple[AcceptRule, list[Promise]]:
    """Trusts as much as `max_error` allows. Without that target, it spends the review budget.

    `wrong` is NaN where it is not known, and `excluded` rows are held back whatever their scores.
    """
    tail = min(_OUT_OF_DISTRIBUTION, targets.max_review / 4)
    rule = AcceptRule(max_risk, float(np.quantile(epistemic, 1 - tail, method="higher")))
    eligible, promises = rule.accepts(risk, epistemic) & ~excluded, []
    if targets.max_error < 1:
        known = eligible & np.isfinite(wrong)
        cut, promise = _error_cut(risk[known], wrong[known], units[known], len(risk), targets)
        rule, promises = rule._replace(risk=cut), [promise]
    elif targets.max_review < 1:
        order = np.lexsort((-risk, eligible))  # Those already held back, then the riskiest.
        counts = growing_events(order, np.ones(len(order)), units)
        allowed = last_step_within(counts, targets.max_review, targets.confidence)
        if allowed > (~eligible).sum():
            rule = rule._replace(risk=float(np.r_[risk[order], -1.0][allowed]))
    if targets.max_review < 1:
        promises.append(_review_promise(excluded | ~rule.accepts(risk, epistemic), units, targets))
    return rule, promises


def _error_cut(
    risk: Float[np.ndarray, " eligible"],
    wrong: Float[np.ndarray, " eligible"],
    units: Int[np.ndarray, " eligible"],
    rows: int,
    targets: ErrorTargets,
) -> tuple[float, Promise]:
    """Returns the highest risk that may be trusted, or -1. There are `rows` in all."""
    level = targets.max_error, targets.confidence
    if not len(risk):
        return -1.0, _promise("max_error", targets, False, wrong, units, fewest_trials(*level))
    order = np.argsort(risk, kind="stable")
    cuts, ties = np.unique(risk, return_counts=True)
    counts = RateCounts.cumulative(wrong[order], np.ones(len(risk)), units[order])
    counts = counts.take(ties.cumsum() - 1)
    if (step := last_safe_step(counts, *level)) >= 0:
        trusted = risk <= cuts[step]
        return float(cuts[step]), _promise(
            "max_error", targets, True, wrong[trusted], units[trusted]
        )
    useful = counts.trials >= min(_LEAST_TRUSTED_SHARE * rows, len(risk))
    cuts, counts = cuts[useful], counts.take(useful)
    enough = (f for f in _GROWTH_FACTORS if last_safe_step(counts.scaled(f), *level) >= 0)
    more = math.ceil((factor - 1) * rows) if (factor := next(enough, None)) else None
    best = risk <= cuts[np.argmin(counts.upper_bound(targets.confidence))]
    return -1.0, _promise("max_error", targets, False, wrong[best], units[best], more)


def _review_promise(
    held_back: Bool[np.ndarray, " rows"], units: Int[np.ndarray, " rows"], targets: ErrorTargets
) -> Promise:
    counts = RateCounts.total(held_back, np.ones(len(units)), units)
    enough = (
        factor
        for factor in (1.0, *_GROWTH_FACTORS)
        if counts.scaled(factor).upper_bound(targets.confidence).item() <= targets.max_review
    )
    more = math.ceil((factor - 1) * len(units)) if (factor := next(enough, None)) else None
    return _promise("max_review", targets, more == 0, held_back, units, more or None)


def _promise(
    need: str,
    targets: ErrorTargets,
    met: bool,
    events: Shaped[np.ndarray, " candidates"],
    units: Int[np.ndarray, " rows"],
    more_rows: int | None = None,
) -> Promise:
    groups = len(np.unique(units))
    return Promise(
        need=need,
        limit=getattr(targets, need),
        confidence=targets.confidence,
        met=met,
        events=round(float(events.sum()), 1),
        rows=len(units),
        more_rows=more_rows,
        groups=groups if groups < len(units) else None,
    )
