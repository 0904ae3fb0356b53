"""Turns an audit into rows: one for each annotator, and one for each item."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from credal_jax.auditing import assessment
from credal_jax.auditing.findings import SlotAudit
from credal_jax.data.table import LABEL, VoteTable, leading

Row = dict[str, Any]

_LEAST_LEANING, _SIGNIFICANT = 0.03, 3.5
_CAREFUL = (assessment.RELIABLE, assessment.UNCERTAIN, assessment.OWN_VIEW)
_DETAILS = {
    assessment.CONSTANT: "always gives the same class",
    assessment.CONTRARY: "votes against the others",
    assessment.OWN_VIEW: "is consistent, with another point of view",
}


def annotator_rows(audits: Sequence[SlotAudit]) -> list[Row]:
    """Returns the least reliable first, and then those who could not be judged."""
    by_name: dict[str, dict[str, Row]] = {}
    for audit in audits:
        for name, row in _annotators(audit).items():
            by_name.setdefault(name, {})[audit.slot.name] = row
    rows = []
    for name, slots in by_name.items():
        ranked = sorted(slots, key=lambda slot: slots[slot]["reliability"] or 0)
        rows.append({"annotator": name, **_joined(slots, ranked[len(ranked) // 2], len(audits))})
    unjudged = (assessment.TOO_FEW, assessment.UNCHECKED)
    return sorted(rows, key=lambda row: (row["verdict"] in unjudged, row["reliability"] or 0))


def item_rows(table: VoteTable, audits: Sequence[SlotAudit]) -> list[Row]:
    """Returns a row for each item, in the table's order."""
    rows = []
    for item, parts in enumerate(zip(*map(_items, audits), strict=True)):
        slots = {audit.slot.name: part for audit, part in zip(audits, parts, strict=True)}
        worst = max(slots, key=lambda slot: slots[slot]["p_wrong"] or 0)
        row = {"id": table.ids[item], **_joined(slots, worst, len(audits))}
        row |= table.text_fields(item) if table.texts and table.texts[item] else {}
        rows.append(row if table.meta[item] is None else row | {"meta": table.meta[item]})
    return rows


def _joined(slots: dict[str, Row], otherwise: str, n_slots: int) -> Row:
    """The top-level fields are the label's, or else those of the concept that `slot` names."""
    name = LABEL if LABEL in slots else otherwise
    if n_slots == 1 and name == LABEL:
        return slots[name]
    concepts = {slot: row for slot, row in slots.items() if slot != LABEL}
    return slots[name] | {"slot": name, "concepts": concepts}


def votes_in_words(counts: Sequence[float], classes: Sequence[str]) -> str:
    """Returns `"good (3), bad (2)"`."""
    cast = sorted((-count, k) for k, count in enumerate(counts) if count)
    return ", ".join(f"{classes[k]} ({-count:.6g})" for count, k in cast)


def _numbers(values: Float[np.ndarray, " n"]) -> list[float | None]:
    return [float(f"{x:.6g}") if x == x else None for x in values.tolist()]


def _items(audit: SlotAudit) -> list[Row]:
    classes, voted = np.array([*audit.slot.classes, None], object), audit.counts.any(-1)
    untied = leading(audit.counts).sum(-1) == 1
    checked = ~np.isnan(audit.p_wrong)
    columns = {
        "consensus": classes[np.where(voted, audit.posterior.argmax(-1), -1)],
        "p_wrong": _numbers(audit.p_wrong.clip(0, 1)),
        "verdict": audit.verdicts.tolist(),
        "p_consensus": _numbers(np.where(checked, audit.posterior.max(-1), np.nan)),
        "majority": classes[np.where(untied, audit.counts.argmax(-1), -1)],
        "votes": [votes_in_words(counts, audit.slot.classes) for counts in audit.counts.tolist()],
    }
    if audit.predicted is not None:
        columns["predicted"] = classes[audit.predicted.argmax(-1)]
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _annotators(audit: SlotAudit) -> dict[str, Row]:
    found, model, classes = audit.assessment, audit.model, audit.slot.classes
    figures = np.c_[model.reliability, model.quantile(0.025), model.quantile(0.975)].round(3)
    rows = {}
    for a, name in enumerate(audit.votes.names):
        observed, expected, variance = (x[a] for x in found.leanings)
        total, verdict, known = observed.sum(), str(found.verdicts[a]), found.checkable[a]
        leaning = (observed - expected) / total
        clear = np.abs(observed - expected) > _SIGNIFICANT * np.sqrt(variance + 1)
        clear &= np.abs(leaning) > _LEAST_LEANING
        detail = _DETAILS.get(verdict, "")
        if verdict in _CAREFUL and clear.any():
            # Of two classes, the rarer is the one that people speak of.
            k = audit.counts.sum(0).argmin() if len(classes) == 2 else (leaning * clear).argmax()
            k = k if clear[k] else np.abs(leaning * clear).argmax()
            detail = (
                f"says '{classes[k]}' {'more' if leaning[k] > 0 else 'less'} often than others "
                f"({observed[k] / total:.0%} against {expected[k] / total:.0%})"
            )
        reliability, low, high = figures[a].tolist() if known else [None] * 3
        rows[name] = {
            "votes": round(total),
            "reliability": reliability,
            "reliability_low": low,
            "reliability_high": high,
            "verdict": verdict,
            "detail": detail,
            "weight": round(float(found.weights[a]), 3),
            "leaning": {
                name: round(x, 3) if known else None
                for name, x in zip(classes, leaning.tolist(), strict=True)
            },
        }
    return rows
