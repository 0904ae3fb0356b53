"""What `Model.select` returns, and how it chooses the items to label or to review."""

import os
from collections.abc import Sequence
from typing import Any, overload

import numpy as np
from jaxtyping import Float, Int

from credal_jax.data.queue_files import QUEUED, check_queue_target, label_config, write_queue
from credal_jax.data.table import Slot, VoteTable
from credal_jax.decisions import selection
from credal_jax.decisions.units import item_hashes
from credal_jax.encoders.features import Features, Indices
from credal_jax.errors import CredalError, printable, warn
from credal_jax.model.contents import Contents
from credal_jax.model.predictions import Prediction, Predictions, SlotPrediction
from credal_jax.presets.scoring import score_only

Row = dict[str, Any]

PURPOSES = ("data", "review", "relabel")
# Given features may be a few measurements, which can be close and still differ in what matters.
_NEAR_TEXTS, _NEAR_FEATURES = 0.2, 0.001
# Some picks turn out to be near-duplicates.
_SPARE_PICKS = 1.25
_REASONS = {
    "data": "Ranked by what a label would teach the model.",
    "review": "Annotators may disagree.",
}


class Queue(Sequence[Row]):
    """Items for a person, the most useful first, each as an input row with its `reason`.

    Attributes:
      positions: Where each stood among the items that were offered.
    """

    positions: Int[np.ndarray, " chosen"]

    def __init__(
        self, rows: list[Row], positions: Int[np.ndarray, " chosen"], slots: Sequence[Slot]
    ) -> None:
        self._rows, self.positions, self._slots = rows, positions, slots

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        return self._rows[index]

    def __repr__(self) -> str:
        lines = [f"  {row['id']}: {row['reason']}" for row in self[:10]]
        more = ["  ..."] if len(self) > len(lines) else []
        return printable("\n".join([f"A queue of {len(self)} items", *lines, *more]))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes `.csv` for a spreadsheet, `.json` for Label Studio, `.jsonl` or `.parquet`.

        An existing file may hold answers, so it is replaced only with `overwrite`.
        """
        check_queue_target(path, overwrite)
        write_queue(self._rows, self._slots, path)

    def label_config(self) -> str:
        """Returns the XML of a Label Studio project in which to label these items."""
        return label_config(self._slots, any("text_pair" in row for row in self._rows))


def choose(
    contents: Contents,
    table: VoteTable,
    features: Features,
    votes: Float[np.ndarray, "items slots classes"],
    purpose: str,
    count: int,
) -> Indices:
    """Returns the positions of the items to queue, the most useful first."""
    preset, state, votes = contents.preset, contents.state, votes[:, contents.preset.primary_slots]
    (trained, tuned, calibrated), voted = contents.has_seen(table), votes.any((1, 2))
    # A queued row will train, so none is taken that serves to evaluate the model.
    skipped = {
        "are empty": np.array(["empty" in flags for flags in features.flags])[: len(table)],
        "tuned or calibrated the model": calibrated | (tuned & ~trained),
        "are test rows with votes": voted & (np.array(table.splits) == "test"),
        "have votes already": (contents.learnt_votes_of(table) | voted) & (purpose == "data"),
    }
    reasons = [f"{rows.sum()} {reason}" for reason, rows in skipped.items() if rows.any()]
    if not (offered := np.flatnonzero(~np.any(list(skipped.values()), axis=0))).size:
        raise CredalError(f"There is nothing to choose from: {', '.join(reasons) or 'no items'}.")

    features = features.take(offered)
    if purpose == "review":
        worth = _expected_disagreement(contents, features, votes[offered])
        order = np.argsort(-worth, kind="stable")
    else:
        names = item_hashes(table, exact=True)[offered].astype(str).tolist()
        picks = int(np.ceil(_SPARE_PICKS * count))
        order, worth = preset.rank_for_labelling(state, features, names, picks)
    chosen = order[:count]
    if vectors := preset.content_vectors(state, features.take(order)):
        closeness = _NEAR_FEATURES if table.texts is None else _NEAR_TEXTS
        chosen = selection.distinct_best(order, vectors, count, closeness)
    if len(chosen) < count:
        if len(chosen) < len(offered):
            reasons.append(f"{len(offered) - len(chosen)} are near-duplicates")
        warn("; ".join([f"Only {len(chosen)} of {len(table)} items were queued", *reasons]) + ".")
    return offered[chosen[np.argsort(-worth[chosen], kind="stable")]]


def _expected_disagreement(
    contents: Contents, features: Features, votes: Float[np.ndarray, "items slots classes"]
) -> Float[np.ndarray, " items"]:
    preset, scales = contents.preset, contents.preset.primary_scales
    scores = score_only(preset, contents.state, features, "probabilities", "row_aleatoric")
    p, aleatoric = scores.probabilities[:, preset.primary_slots], scores.row_aleatoric
    if not aleatoric.any():
        warn(
            "The model was fitted on single votes, so it cannot tell where annotators would "
            "disagree. The queue goes by its own uncertainty and the items' votes."
        )
        aleatoric = selection.disagreement(p, scales).mean(-1)
    return selection.expected_disagreement(aleatoric, p, votes, scales)


def queue_rows(predictions: Predictions, slots: Sequence[Slot], purpose: str) -> list[Row]:
    """Returns each item as an input row, with advice for the person who will label it."""
    rows = []
    for item, row in enumerate(predictions):
        doubts = {name: _doubt(part, purpose) for name, part in row.concepts.items()}
        about = max(doubts, key=lambda name: doubts[name][0], default=slots[0].name)
        classes = (doubts.get(about) or _doubt(row, purpose))[1]
        sentences = [_REASONS[purpose]]
        if row.label:
            rivals = " or ".join([name for name in row.label_set or () if name != row.label][:3])
            doubted = f", and cannot rule out {rivals}" if rivals else ""
            sentences.append(f"It predicts {row.label}{doubted}.")
        if doubts:
            sentences.append(f"The concept most in doubt is {about}: {' or '.join(classes)}.")
        if row.flags:
            sentences.append(f"Flags: {', '.join(row.flags)}.")
        advice = {
            "reason": " ".join(sentences),
            "doubt_about": about,
            "doubt_between": classes,
            "predicted": row.label,
            "epistemic": row.epistemic,
            "aleatoric": row.aleatoric,
            "rank": item + 1,
        }
        shown, kept = input_row(predictions.items, item)
        rows.append(shown | advice | {"split": "train", QUEUED: purpose} | kept)
    return rows


def _doubt(part: SlotPrediction | Prediction, purpose: str) -> tuple[float, list[str]]:
    """Returns a slot's amount of this kind of doubt, with its predicted class and the rival."""
    by_class = part["epistemic_by_class" if purpose == "data" else "probabilities"]
    amount = sum(by_class.values()) if purpose == "data" else part.aleatoric
    rival = max((name for name in by_class if name != part.label), key=by_class.__getitem__)
    return amount, [part["label"], rival]


def input_row(table: VoteTable, item: int) -> tuple[Row, Row]:
    """Returns the fields that a person reads, and those that only pass through."""
    shown: Row = {"id": table.ids[item], **table.text_fields(item)}
    kept: Row = {"group": table.groups[item]}
    if table.features is not None and not table._is_bare:
        kept["features"] = table.features[item].tolist()
    return shown, kept | ({} if table.meta[item] is None else {"meta": table.meta[item]})
