"""A user's stated needs, turned into a rule for what to trust."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from credal_jax.decisions.bounds import fewest_trials, last_safe_step, most_events, upper_bound

Scores = Float[np.ndarray, " rows"]
Mask = Bool[np.ndarray, " rows"]

# `risk` knows nothing of foreign text, so the rows with the highest `epistemic` are held back too.
_UNFAMILIAR = 0.05
# An estimate of the rows that a need would take assumes that this share is then to be trusted.
_WORTH_TRUSTING = 0.1


class Needs(NamedTuple):
    """A limit of 1 is no need."""

    max_error: float = 1.0
    max_missed: float = 1.0
    max_review: float = 1.0
    confidence: float = 0.95

    @property
    def stated(self) -> bool:
        return min(self.max_error, self.max_missed, self.max_review) < 1


class Promise(NamedTuple):
    """How one need fared on the calibration rows. Print it for a sentence.

    Attributes:
      need: `"max_error"`, `"max_missed"` or `"max_review"`.
      limit: The rate that was asked for.
      confidence: The level of the bound.
      met: Whether the bound is within the limit.
      events: The errors, the critical items let through, or the items held back.
      rows: The calibration rows that those are counted among.
      more_rows: If it was not met, about how many more labelled rows it would take; None if more
        would not help.
    """

    need: str
    limit: float
    confidence: float
    met: bool
    events: int
    rows: int
    more_rows: int | None = None

    def __str__(self) -> str:
        what, fallback = _WORDS[self.need]
        asked = f"At most {100 * self.limit:g}% {what}"
        seen = f"{self.events} of {self.rows} calibration rows"
        if self.met:
            return f"{asked}: met with {100 * self.confidence:g}% confidence ({seen})."
        remedy = (
            f"Showing it would take about {self.more_rows} more labelled calibration rows"
            if self.more_rows
            else "More calibration rows would not help: relax the need, or train on more data"
        )
        seen = "at best " * (self.need == "max_error") + seen
        return (
            f"{asked}: cannot be met with {100 * self.confidence:g}% confidence ({seen}), "
            f"so {fallback}. {remedy}."
        )


_WORDS = {
    "max_error": ("errors among trusted items", "nothing is trusted"),
    "max_missed": ("of the critical items let through", "only critical labels are trusted"),
    "max_review": (
        "of the items held back",
        "more are held back: --max_error and --critical come first",
    ),
}


class Gate(NamedTuple):
    """A row may be trusted if neither of its scores is above these."""

    risk: float
    epistemic: float

    def passes(self, risk: Scores, epistemic: Scores) -> Mask:
        return (risk <= self.risk) & (epistemic <= self.epistemic)


def critical_cut(
    probability: Scores, predicted_critical: Mask, rows: int, needs: Needs
) -> tuple[float, Promise]:
    """The probability of a critical class from which a row is held back.

    The arrays are about the truly critical items, among `rows` in all.
    """
    limit, count = needs.max_missed, len(probability)
    allowed = most_events(count, limit, needs.confidence)
    missed = np.sort(probability[~predicted_critical])
    cut = 0.0 if allowed < 0 else float(np.r_[missed, 1.0][min(allowed, len(missed))])
    lacking = fewest_trials(limit, needs.confidence) - count
    more = math.ceil(lacking * rows / max(count, 1)) if allowed < 0 else None
    events = int((missed < cut).sum())
    return cut, Promise("max_missed", limit, needs.confidence, allowed >= 0, events, count, more)


def fit_gate(
    risk: Scores, epistemic: Scores, wrong: Scores, barred: Mask, needs: Needs
) -> tuple[Gate, list[Promise]]:
    """Trusts as much as `max_error` allows; with no such need, it spends the reviewing budget.

    `wrong` is NaN where it is not known, and `barred` rows are held back whatever their scores.
    """
    unfamiliar = min(_UNFAMILIAR, needs.max_review / 4)
    gate = Gate(1.0, float(np.quantile(epistemic, 1 - unfamiliar, method="higher")))
    open_rows, promises = gate.passes(risk, epistemic) & ~barred, []
    if needs.max_error < 1:
        judged = open_rows & np.isfinite(wrong)
        cut, promise = _error_cut(risk[judged], wrong[judged], len(risk), needs)
        gate, promises = gate._replace(risk=cut), [promise]
    elif needs.max_review < 1:
        spare = most_events(len(risk), needs.max_review, needs.confidence) - (~open_rows).sum()
        if spare > 0:
            gate = gate._replace(risk=float(np.r_[np.sort(risk[open_rows])[::-1], -1.0][spare]))
    if needs.max_review < 1:
        promises.append(
            _budget(int((barred | ~gate.passes(risk, epistemic)).sum()), len(risk), needs)
        )
    return gate, promises


def _error_cut(risk: Scores, wrong: Scores, rows: int, needs: Needs) -> tuple[float, Promise]:
    cuts, tier = np.unique(risk, return_inverse=True)
    trials, events = (np.bincount(tier, weights).cumsum() for weights in (None, wrong))
    level = needs.max_error, needs.confidence
    if (step := last_safe_step(events, trials, *level)) >= 0:
        counts = int(events[step]), int(trials[step])
        return float(cuts[step]), Promise("max_error", *level, True, *counts)
    if not len(risk):
        return -1.0, Promise("max_error", *level, False, 0, 0, fewest_trials(*level))
    useful = trials >= min(_WORTH_TRUSTING * rows, trials[-1])
    events, trials = events[useful], trials[useful]
    enough = (f for f in _growth() if last_safe_step(f * events, f * trials, *level) >= 0)
    more = math.ceil((factor - 1) * rows) if (factor := next(enough, None)) else None
    best = np.argmin(upper_bound(events, trials, needs.confidence))
    return -1.0, Promise("max_error", *level, False, int(events[best]), int(trials[best]), more)


def _budget(held: int, rows: int, needs: Needs) -> Promise:
    level = needs.max_review, needs.confidence
    factors = np.r_[1, _growth()]
    enough = factors[upper_bound(factors * held, factors * rows, needs.confidence) <= level[0]]
    more = math.ceil((enough[0] - 1) * rows) if len(enough) else None
    return Promise("max_review", *level, more == 0, held, rows, more or None)


def _growth() -> Float[np.ndarray, " factors"]:
    """Multiples of the calibration rows to try, at the rates that were seen."""
    return 1.1 ** np.arange(1, 90)
