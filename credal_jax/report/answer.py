"""The report's opening, in plain words."""

from typing import NamedTuple

import numpy as np

from credal_jax.data.table import BINARY
from credal_jax.decisions.bounds import upper_bound
from credal_jax.evaluation.intervals import Figure
from credal_jax.evaluation.result import Evaluation

_ADVICE = {
    "trust": "Accept the model's answer.",
    "review": "Ask a person: annotators would disagree, or the answer is not shown to be safe.",
    "data": "Label these and fit again: the model lacks knowledge of them.",
    "abstain": "Use no answer from the model: these are both unfamiliar and ambiguous.",
}
_CHECKED_BY = {
    "max_error": "trusted_error",
    "max_missed": "critical_missed_and_trusted",
    "max_review": "trusted_share",
}


class Step(NamedTuple):
    action: str
    items: int
    share: float
    wrong: str
    advice: str


class Slip(NamedTuple):
    name: str
    items: int
    trusted: int
    wrong: int


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.1 or 0.99 < share < 1 else f"{share:.0%}"


def _range(figure: Figure) -> str:
    if figure.low is None or figure.high is None or figure.low == figure.high:
        return ""
    return f" (95% interval: {percent(figure.low)} to {percent(figure.high)})"


def verdict(result: Evaluation) -> tuple[str, str]:
    """A headline, and the sentences behind it."""
    details, share, rate = result._details, result["trusted_share"], result["trusted_error"]
    wrong = "wrong" if details.label.votes.any() else "wrong on some concept"
    errors = details.error[np.isfinite(details.error)]
    overall = f"Of all items, {percent(errors.mean())} are {wrong}." if len(errors) else ""
    if share.value is None:
        return "These predictions do not say which to trust.", overall
    if not share.value:
        return "Nothing can be automated: the model trusts none of these items.", overall
    trusted = details.action == "trust"
    headline = f"{percent(share.value)} of the items can be automated"
    counted = f"The model trusts {trusted.sum():,} of {result.items:,} items."
    if rate.value is None:
        return f"{headline}.", f"{counted} None of them has votes to check it by. {overall}"
    count = round(rate.value * rate.n)
    checked = f"the {rate.n:,} with votes" if rate.n < trusted.sum() else "those"
    verb = "is" if count == 1 else "are"
    if not count:  # Even with no bootstrap, no errors must not read as a certain zero.
        most = float(upper_bound(0, rate.n, 0.975))
        rate = rate._replace(low=0.0, high=most)
    return (
        f"{headline}, with {percent(count / rate.n)} errors among them.",
        f"{counted} Of {checked}, {count:,} {verb} {wrong}{_range(rate)}. {overall}",
    )


def promises(result: Evaluation) -> list[tuple[str, bool]]:
    """Each need's sentence with its rate on these items, and whether all is well."""
    found = []
    for promise in result._details.promises:
        rate = result[_CHECKED_BY[promise.need]].value
        if rate is not None and promise.need == "max_review":
            rate = 1 - rate
        over = rate is not None and rate > promise.limit
        ending = ", which is over the limit." if over else "."
        here = "" if rate is None else f" On these items it is {percent(float(rate))}{ending}"
        found.append((f"{promise}{here}", promise.met and not over))
    return found


def steps(result: Evaluation) -> list[Step]:
    found = []
    for action, advice in _ADVICE.items() if result.quadrants else ():
        share, accuracy = (result.quadrants[action][name] for name in ("share", "accuracy"))
        wrong = "" if accuracy.value is None else percent(1 - accuracy.value)
        found.append(Step(action, share.n, share.value or 0.0, wrong, advice))
    return found


def slips(result: Evaluation) -> list[Slip]:
    """For each class, its items that are trusted with another. With no label, each concept's."""
    details, found = result._details, []
    trusted = details.action == "trust"
    slots = {"": details.label} if details.label.votes.any() else details.concepts
    for concept, slot in slots.items() if result.quadrants else ():
        alone = slot.leading & (slot.leading.sum(-1, keepdims=True) == 1)
        ticked = bool(concept) and slot.classes == BINARY
        for own, name in list(zip(alone.T, slot.classes, strict=True))[ticked:]:
            counts = own.sum(), (own & trusted).sum(), (own & trusted & (slot.error == 1)).sum()
            title = concept if ticked else f"{concept}: {name}" if concept else name
            found.append(Slip(title, *map(int, counts)))
    return sorted((slip for slip in found if slip.items), key=lambda s: -s.wrong / s.items)
