"""The queue of items whose votes are most likely wrong."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float

from credal_jax.auditing.classifier import FEWEST_GROUPS, Probabilities
from credal_jax.auditing.findings import (
    MISLABELLED,
    SlotAudit,
    audit_slot,
    can_be_audited,
    has_content,
    held_out_predictions,
)
from credal_jax.auditing.rows import votes_in_words
from credal_jax.data.queue_files import QUEUED, RELABEL
from credal_jax.data.table import VoteTable
from credal_jax.encoders.features import Features, Indices
from credal_jax.errors import CredalError, warn
from credal_jax.model.contents import Contents
from credal_jax.model.queues import Queue, Row, input_row
from credal_jax.presets.scoring import score_only

_SIMILAR, _EXCERPT = 3, 200


def relabel_queue(contents: Contents, table: VoteTable, features: Features, count: int) -> Queue:
    """`table` has the model's slots. The queue goes by the label, or else by every concept."""
    trained, tuned, calibrated = contents.has_seen(table)
    if contents.preset.content_vectors(contents.state, features) is None:
        raise CredalError("--for=relabel needs a model that was fitted with texts or features.")
    vectors = features.tokens.means()
    audits = _audits(contents, table, features, vectors, trained)
    doubts = np.nan_to_num([audit.p_wrong for audit in audits], nan=-1)
    p_wrong = doubts.max(0)
    # A queued row will train, so none is taken that serves only to evaluate the model.
    held_out = ~trained & (tuned | calibrated | (np.array(table.splits) == "test"))
    order = np.argsort(-p_wrong, kind="stable")
    order = order[((p_wrong >= 0) & has_content(table))[order]]
    if not (chosen := order[~held_out[order]][:count]).size:
        reasons = audits[0].notes[-1:] if not order.size else ["All are held-out rows."]
        raise CredalError(" ".join(["No item can be queued.", *reasons]))
    if passed := np.sum(held_out & np.any([x.verdicts == MISLABELLED for x in audits], 0)):
        warn(
            f"{passed} held-out rows are likely mislabelled too. A queued row trains, so they were "
            "passed over. `credal-jax audit` lists them, to be mended in the file."
        )
    if len(chosen) < count:
        warn(f"Only {len(chosen)} of {len(table)} items could be queued.")
    nearest, rows = _nearest(vectors, np.flatnonzero(trained)), []
    for rank, item in enumerate(chosen.tolist(), 1):
        shown, kept = input_row(table, item)
        advice = _advice(table, audits[doubts[:, item].argmax()], item, nearest(item))
        rows.append(shown | advice | {"rank": rank, "split": "train", QUEUED: RELABEL} | kept)
    return Queue(rows, chosen, contents.slots)


def _audits(
    contents: Contents,
    table: VoteTable,
    features: Features,
    vectors: Float[np.ndarray, "items width"],
    trained: Bool[np.ndarray, " items"],
) -> list[SlotAudit]:
    """The model predicts the rows that it was not trained on, and a linear classifier the rest."""
    primary = np.flatnonzero(contents.preset.primary_slots).tolist()
    slots = [index for index in primary if can_be_audited(table, index)]
    if not slots:
        raise CredalError(
            "--for=relabel checks the votes that items have, and these have none, or all for one "
            "class. Give the labelled data, and name its votes with --label if need be."
        )
    own = score_only(contents.preset, contents.state, features, "probabilities").probabilities
    audits = []
    for index in slots:
        known = len(contents.slots[index].classes)
        predicted: Probabilities = np.full((len(table), len(table.slots[index].classes)), 1e-4)
        predicted[:, :known] = own[:, index, :known]
        if trained.any():
            if (linear := held_out_predictions(table, vectors, [index])[0]) is None:
                raise CredalError(
                    "The model has seen these items' votes, and a held-out prediction needs "
                    f"{FEWEST_GROUPS} items or groups with votes. Give more of its training data."
                )
            predicted[trained] = linear[trained]
        audits.append(audit_slot(table, index, predicted))
    return audits


def _nearest(vectors: Float[np.ndarray, "items width"], among: Indices) -> Callable[[int], Indices]:
    """Returns a function that finds an item's nearest others, by the cosine of centred vectors."""
    scaled = (vectors - vectors.mean(0)) / np.maximum(vectors.std(0), 1e-12)
    scaled /= np.maximum(np.linalg.norm(scaled, axis=-1, keepdims=True), 1e-12)
    candidates = scaled[among]

    def find(item: int) -> Indices:
        ranked = among[np.argsort(-(candidates @ scaled[item]), kind="stable")[: _SIMILAR + 1]]
        return ranked[ranked != item][:_SIMILAR]

    return find


def _advice(table: VoteTable, audit: SlotAudit, item: int, similar: Indices) -> Row:
    assert audit.predicted is not None
    classes, predicted = audit.slot.classes, audit.predicted[item]
    votes, *others = (votes_in_words(audit.counts[i].tolist(), classes) for i in (item, *similar))
    best, p_wrong = classes[predicted.argmax()], float(audit.p_wrong[item])
    advice = {
        "reason": f"The votes on {audit.slot.name} are {votes}, and the majority is wrong with "
        f"probability {p_wrong:.2f}. The held-out prediction is {best} ({predicted.max():.2f}).",
        "doubt_about": audit.slot.name,
        "votes_so_far": votes,
        "predicted": best,
        "consensus": classes[audit.posterior[item].argmax()],
        "p_wrong": p_wrong,
        "similar": [table.ids[i] for i in similar],
        "similar_votes": others,
    }
    if table.texts:
        texts = (" / ".join(table.text_fields(i).values()) for i in similar)
        advice["similar_texts"] = [text[:_EXCERPT] for text in texts]
    return advice
