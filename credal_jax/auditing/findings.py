"""Audits one slot: its annotators, its items, and what its votes cannot show."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped

from credal_jax.auditing.annotator_model import AnnotatorModel, fit_annotators
from credal_jax.auditing.assessment import Assessment, assess
from credal_jax.auditing.classifier import Probabilities, out_of_fold, without_noise
from credal_jax.auditing.slot_votes import SlotVotes
from credal_jax.data.names import listed
from credal_jax.data.table import Slot, VoteTable, leading
from credal_jax.decisions.units import evidence_units

CLEAR, AMBIGUOUS = "clear", "ambiguous"
MISLABELLED, NOT_CHECKED = "likely mislabelled", "cannot be checked"

# Careful votes are split if the leading class has less than this share: 3 of 5, but not 2 of 3.
_SPLIT_BELOW = 0.65
_SURE, _VERY_LIKELY = 0.8, 0.9


class SlotAudit(NamedTuple):
    """`p_wrong` is NaN where nothing can check an item's votes."""

    slot: Slot
    votes: SlotVotes
    counts: Float[np.ndarray, "items classes"]
    predicted: Probabilities | None
    posterior: Probabilities
    p_wrong: Float[np.ndarray, " items"]
    verdicts: Shaped[np.ndarray, " items"]
    model: AnnotatorModel
    assessment: Assessment
    notes: list[str]


def has_content(table: VoteTable) -> Bool[np.ndarray, " items"]:
    """Marks the items that have features, or a text that is not empty."""
    if table.texts is None:
        return np.full(len(table), not table._is_bare)
    return np.array([bool("".join(text).strip()) for text in table.texts], bool)


def held_out_predictions(
    table: VoteTable, vectors: Float[np.ndarray, "items width"], slots: Sequence[int]
) -> list[Probabilities | None]:
    """Returns each slot's out-of-fold predictions. An empty text gets the classes' mean."""
    units, filled, found = evidence_units(table), has_content(table), []
    for index in slots:
        votes = table.votes[:, index, : len(table.slots[index].classes)] * filled[:, None]
        if (predicted := out_of_fold(vectors, votes, units)) is not None:
            predicted[~filled] = predicted[filled].mean(0)
        found.append(predicted)
    return found


def can_be_audited(table: VoteTable, index: int) -> bool:
    """Whether the slot has counted votes for two classes or more."""
    return bool(table.votes[~table.exact[:, index], index].any(0).sum() > 1)


def audit_slot(table: VoteTable, index: int, predicted: Probabilities | None) -> SlotAudit:
    """Judges a slot's votes. `predicted` must not have seen an item's own votes."""
    slot, votes = table.slots[index], SlotVotes.of(table, index)
    counts, prior = table.votes[:, index, : len(slot.classes)], predicted
    if predicted is not None and not votes.shared.any():
        prior = without_noise(predicted, votes.by_item())
    model = fit_annotators(votes, prior)
    assessment = assess(votes, model, prior)
    is_checked = (votes.totals > 0) & (votes.shared.any() or assessment.beats_chance)
    shares = counts / np.maximum(counts.sum(-1, keepdims=True), 1e-9)
    posterior = np.where(is_checked[:, None], model.posterior, shares)
    top = leading(counts)
    # Of a tie, the majority is taken to be drawn by lot.
    p_wrong = np.where(is_checked, 1 - np.sum(posterior * top, -1) / top.sum(-1).clip(1), np.nan)
    verdicts = _item_verdicts(votes, assessment, posterior, p_wrong, top)
    notes = limits(votes, assessment.beats_chance, predicted is not None)
    if n_exact := table.exact[:, index].sum():
        notes.append(f"{n_exact} items have probabilities and no votes, so they are not checked.")
    return SlotAudit(
        slot, votes, counts, predicted, posterior, p_wrong, verdicts, model, assessment, notes
    )


def _item_verdicts(
    votes: SlotVotes,
    assessment: Assessment,
    posterior: Probabilities,
    p_wrong: Float[np.ndarray, " items"],
    top: Bool[np.ndarray, "items classes"],
) -> Shaped[np.ndarray, " items"]:
    careful = votes.by_item(assessment.weights)
    most, total = careful.max(-1), careful.sum(-1)
    unsure = posterior.max(-1) < _SURE
    split = (total > 1.5) & ((most < _SPLIT_BELOW * total) | (unsure & (most < total)))
    # Split votes are mislabelled if discounted annotators decided them, or there is little doubt.
    overturned = ~(leading(careful) & top).any(-1)
    mislabelled = (
        (p_wrong > 0.5) & (top.sum(-1) == 1) & (~split | overturned | (p_wrong > _VERY_LIKELY))
    )
    rules = {NOT_CHECKED: np.isnan(p_wrong), MISLABELLED: mislabelled, AMBIGUOUS: split}
    return np.select(list(rules.values()), list(rules), CLEAR)


def limits(votes: SlotVotes, beats_chance: bool, has_classifier: bool) -> list[str]:
    """Says what cannot be learned from these votes."""
    voting = np.bincount(votes.annotators, minlength=len(votes.names) + 1)[:-1] > 0
    peers, notes = votes.peers[:-1][voting], []
    if not voting.any():
        notes.append(
            "No vote names its annotator, so nothing can be learned about annotators, "
            "and all votes count alike. If a column names them, pass --annotator."
        )
    elif voting.sum() == 1 and not peers.any():
        notes.append(
            "There is one annotator, so their leaning cannot be told from the truth, nor a slip "
            "from an ambiguous item. A second annotator on some of the items would show both."
        )
    elif not peers.any():
        notes.append(
            "No two annotators share an item, so a difference between them cannot be told from a "
            "difference between their items. Give some items to three annotators."
        )
    elif (teams := len(np.unique(votes.teams[:-1][voting]))) > 1:
        notes.append(
            f"The annotators form {teams} sets that share no item with each other, so leanings "
            "can be compared only within a set."
        )
    if np.any(peers == 1) and not has_classifier:
        notes.append(
            f"{np.sum(peers == 1)} annotators share items with only one other. Where two disagree, "
            "it takes a third to tell which is wrong."
        )
    if votes.shared.any():
        if not beats_chance and voting.any():
            notes.append(
                "The votes show no agreement beyond chance, so nobody can be judged by them, and "
                "the consensus means little."
            )
    elif beats_chance:
        notes.append(
            "Each item has one vote, so ambiguity cannot be seen, and a label is checked against "
            "the classifier alone. An error that is made consistently goes unnoticed."
        )
    else:
        reason = "the classifier is no better than chance" if has_classifier else "no classifier"
        notes.append(f"No label can be checked: there is one vote an item, and {reason}.")
    if 1 < len(votes.names) < 10 and all(re.fullmatch(r"label\W*_?\d*\)?", n) for n in votes.names):
        notes.append(
            f"The annotators are the columns {listed(votes.names, 3)}. If a column is not one "
            "person throughout, its verdict is about nobody."
        )
    return notes
