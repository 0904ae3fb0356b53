"""Compares predictions with the constant answer, which gives every item the commonest class."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import stats

from credal_jax.evaluation.alignment import Details, PerItem, SlotEval, row_error


class Constant(NamedTuple):
    """The constant answer in words and its error, with a warning unless the model beats it."""

    answer: str
    error: PerItem
    warning: str | None


def constant_answers(slots: Mapping[str, SlotEval]) -> dict[str, SlotEval]:
    """Returns the slots as if each predicted its commonest class, and a set its commonest set."""
    best = {name: s.accepted(np.nansum(s.truth, 0)[None]).argmax() for name, s in slots.items()}
    if in_set := [name for name, slot in slots.items() if slot.in_set]:
        votes = np.stack([slots[name].votes[:, :2] for name in in_set], 1)
        sets, counts = np.unique(votes[votes.any((1, 2))].argmax(-1), axis=0, return_counts=True)
        best |= zip(in_set, sets[counts.argmax()] if len(sets) else (), strict=False)
    return {
        name: dataclasses.replace(slot, label=0 * slot.label + np.eye(slot.votes.shape[1])[k])
        for (name, slot), k in zip(slots.items(), best.values(), strict=True)
    }


def against_constant(details: Details) -> Constant | None:
    """Tests for a lead in accuracy or in balanced accuracy, at a one-sided level of 2.5%.

    Balanced accuracy counts too, since finding a rare class may cost some false alarms.
    """
    slots = {name: s for name, s in details.answers.items() if np.isfinite(s.error).any()}
    if not slots:
        return None
    constants, gains = constant_answers(slots), np.zeros((2, len(details.units)))
    for name, slot in slots.items():
        gain, truth = np.nan_to_num(constants[name].error - slot.error), slot.tallies[1]
        gains += [gain, gain * (truth @ (1 / np.maximum(truth.sum(0), 1)))]
    by_unit = np.array([np.bincount(details.units, gain) for gain in gains])
    # The statistic of a sign-flip test, with each unit of evidence flipped whole.
    z = np.max(by_unit.sum(-1) / np.maximum(np.linalg.norm(by_unit, axis=-1), 1e-12))
    answer, warning = _in_words(constants, "each concept's commonest class"), None
    if len(details.units) > 1 and all((s.label == 1).any(0).sum() == 1 for s in slots.values()):
        warning = f"The model adds nothing: it always answers {_in_words(slots, 'the same')}."
    elif z <= 1e-9:
        warning = f"The model adds nothing: it is no better than always answering {answer}."
    elif z <= stats.norm.ppf(0.975):
        warning = f"The model is not shown to be better than always answering {answer}."
    return Constant(answer, row_error(list(constants.values())), warning)


def _in_words(slots: Mapping[str, SlotEval], for_several: str) -> str:
    answers = {name: s.classes[np.nansum(s.label, 0).argmax()] for name, s in slots.items()}
    if all(slot.in_set for slot in slots.values()):
        return " and ".join(f"“{name}”" for name, x in answers.items() if x == "yes") or "no label"
    return f"“{next(iter(answers.values()))}”" if len(slots) == 1 else for_several
