"""Puts an evaluation's findings, and an item's text and votes, into plain words."""

from typing import NamedTuple

import numpy as np

from credal_jax.data.table import BINARY, LABEL, VoteTable
from credal_jax.decisions.bounds import rate_interval
from credal_jax.evaluation.alignment import Details
from credal_jax.evaluation.result import Evaluation
from credal_jax.report.builder import count, percent


class ClassOutcome(NamedTuple):
    """`caught` items are trusted and right, and `wrong` ones trusted and wrong."""

    name: str
    size: float
    caught: float
    wrong: float


def verdict(result: Evaluation) -> list[str]:
    """Returns a headline and its sentences. A model that adds nothing is called so first."""
    headline, automated = _automation(result)
    if not (constant := result._constant):
        return [headline, automated]
    ours, theirs = (percent(1 - np.nanmean(x)) for x in (result._details.error, constant.error))
    compared = (
        f"Over all items it is right on {ours}, and always answering {constant.answer} would be "
        f"right on {theirs}."
    )
    return (
        [constant.warning, compared, automated]
        if constant.warning
        else [headline, automated, compared]
    )


def _automation(result: Evaluation) -> tuple[str, str]:
    details, share, rate = result._details, result["trusted_share"], result["trusted_error"]
    if share.value is None:
        return "These predictions do not say which to trust.", ""
    if not share.value:
        return "Nothing can be automated.", "The model trusts none of these items."
    trusted = details.action == "trust"
    headline = f"{percent(share.value)} of the items can be automated"
    counted = f"The model trusts {trusted.sum():,} of {result.items:,} items."
    if rate.value is None or result._constant is None:
        return f"{headline}.", f"{counted} None of them has votes to check it by."
    checked = f"the {rate.n:,} with votes" if rate.n < trusted.sum() else "those"
    errors, where = count(rate.value * rate.n), "" if LABEL in details.answers else " in some part"
    # Even an evaluation without intervals must not state this rate as certain.
    rows = trusted & np.isfinite(details.error)
    low, high = rate_interval(details.error[rows], np.ones(rate.n), details.units[rows])
    return (
        f"{headline}, with {percent(rate.value)} errors among them.",
        f"{counted} Of {checked}, {errors} {'is' if errors == '1' else 'are'} wrong{where} (95% "
        f"interval: {percent(low)} to {percent(high)}). Always answering {result._constant.answer} "
        f"would be wrong on {count(result._constant.error[rows].sum())} of them.",
    )


def confusions(result: Evaluation) -> list[tuple[float, str, str]]:
    """Returns the confusions, commonest first: the count, the true class and the predicted one."""
    pairs = ((n, voted, said) for voted, row in result.confusion.items() for said, n in row.items())
    return sorted((x for x in pairs if x[0] and x[1] != x[2]), key=lambda x: -x[0])


def class_outcomes(details: Details) -> list[ClassOutcome]:
    """Counts each class's items, the least caught first; with no label, each concept's."""
    found, trusted = [], details.action == "trust"
    for name, slot in details.answers.items():
        right, true = slot.tallies[:2]
        counts = zip(true.sum(0), trusted @ right, trusted @ (true - right), strict=True)
        titles = [x if name == LABEL else f"{name}: {x}" for x in slot.classes]
        lines = [ClassOutcome(title, *own) for title, own in zip(titles, counts, strict=False)]
        is_yes_or_no = name != LABEL and slot.classes == BINARY
        found += [lines[1]._replace(name=name)] if is_yes_or_no else lines
    return sorted((x for x in found if x.size), key=lambda x: (x.caught / x.size, -x.size))


def item_text(table: VoteTable, item: int) -> str:
    text = "" if table.texts is None else table.texts[item]
    return text if isinstance(text, str) else " ‖ ".join(text)


def shortened(text: str, longest: int = 500) -> str:
    return text if len(text) <= longest else f"{text[:longest]}…"
