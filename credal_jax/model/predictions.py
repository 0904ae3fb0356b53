"""What `Model.predict` returns."""

import collections
import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, overload

import numpy as np
from jaxtyping import Float, Int, Shaped

from credal_jax._runtime import notebook
from credal_jax._runtime.atomic import check_output
from credal_jax.data.corrections import correction_indices
from credal_jax.data.prediction_files import check_suffix, holds_only_predictions, write_rows
from credal_jax.data.table import VoteTable, has_label
from credal_jax.decisions.drift import MOST_ROWS, Traffic
from credal_jax.decisions.policy import ACTIONS, decide
from credal_jax.decisions.units import item_hashes
from credal_jax.encoders.features import Features, Flags
from credal_jax.errors import CredalError, printable
from credal_jax.model.contents import Contents
from credal_jax.presets.outputs import Scores

ByClass = dict[str, float]

_SIMILAR, _SHOWN = 3, 10
_LABEL_TYPES: dict[str, Callable[[str], object]] = {
    "str": str,
    "int": int,
    "float": float,
    "bool": lambda name: name.casefold() == "true",
}


class _Fields(Mapping[str, Any]):
    """Lets a dataclass be read as the output row that it stands for."""

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))


@dataclasses.dataclass(frozen=True)
class SlotPrediction(_Fields):
    """One concept of one item. The fields that `Prediction` has too mean what they do there.

    Attributes:
      contribution: What it adds to the predicted label's centred logit, beyond what it would add
        with all its classes equally likely. None with no label.
      influence: How much of the label's probability is expected to move if a person sets it.
      corrected: Whether a person has set it.
    """

    label: str
    probabilities: ByClass
    lower: ByClass
    upper: ByClass
    epistemic: float
    aleatoric: float
    epistemic_by_class: ByClass
    skewed: bool
    contribution: float | None
    influence: float | None
    corrected: bool
    rating: float | None = None


@dataclasses.dataclass(frozen=True)
class Prediction(_Fields):
    """One output row. With no label slot, the fields about the label are None.

    Attributes:
      id: The item's id, or its position.
      label: The likeliest class.
      probabilities: Each class's probability.
      lower: Each class's lowest probability in the credal set.
      upper: Each class's highest.
      label_set: Classes that hold the annotators' majority at the model's coverage; a range, if
        they are ordered.
      epistemic: How much the model lacks knowledge.
      aleatoric: How much annotators would disagree, in nats: their votes' entropy, or on an
        ordered scale their spread.
      risk: The probability that `label` is wrong, by more than the model's `tolerance`. With no
        label, the probability that any concept is: for a set of labels, that the set is wrong.
      action: `trust`, `data`, `review` or `abstain`.
      epistemic_by_class: Each class's part `C_k` of the doubt within the credal set.
      skewed: Whether those parts are a poor approximation of mutual information.
      label_from_concepts: The label that the concepts alone would give.
      concept_share: How much of the label's logits comes through the concepts, from 0 to 1.
      ask_about: The uncorrected concept with the most influence; with no label, the least sure.
      concepts: Each concept's own prediction.
      flags: `empty`, `truncated` or `unknown_tokens`. A flagged row was not read whole, so it
        gets `abstain`, every class in its `label_set`, and the `risk` of a guess.
      model_id: Names the model that made the row.
      meta: The input row's `meta`.
      novelty: The share of familiar held-out rows that lie closer to the training items than this
        one does, from 0 to 1. None for `paper`, and for a model from release 0.1.0.
      similar: The ids of the three nearest training items, nearest first; or None likewise.
      rating: On an ordered label, the expected value of a vote; for words, its expected position,
        from 0. Otherwise None.
      labels: With sets of labels, those that are predicted. Otherwise None.
      reducible: The expected squared distance between `probabilities` and the annotators' true
        shares: the part of the error that more data can remove. With no label, the sum over the
        concepts. None for `paper`, and for a model from before release 0.3.
    """

    id: str
    label: str | None
    probabilities: ByClass | None
    lower: ByClass | None
    upper: ByClass | None
    label_set: list[str] | None
    epistemic: float
    aleatoric: float
    risk: float
    action: str
    epistemic_by_class: ByClass | None
    skewed: bool | None
    label_from_concepts: str | None
    concept_share: float | None
    ask_about: str | None
    concepts: dict[str, SlotPrediction]
    flags: list[str]
    model_id: str
    meta: Any
    novelty: float | None = None
    similar: list[str] | None = None
    rating: float | None = None
    labels: list[str] | None = None
    reducible: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """Returns the row in plain types, without a `meta`, `rating` or `labels` that is None."""
        row = vars(self) | {
            "concepts": {name: {**vars(one)} for name, one in self.concepts.items()}
        }
        for part in (row, *row["concepts"].values()):
            if part["rating"] is None:
                del part["rating"]
        if row["labels"] is None:
            del row["labels"]
        meta = row.pop("meta")
        return row if meta is None else row | {"meta": meta}


_EMPTY_ROW = dict.fromkeys(field.name for field in dataclasses.fields(Prediction))


def check_predictions_target(path: str | os.PathLike[str], overwrite: bool) -> None:
    """Refuses an existing file without `overwrite`, unless it holds unedited predictions."""
    check_suffix(path)
    fields = {x.name for kind in (Prediction, SlotPrediction) for x in dataclasses.fields(kind)}
    check_output(path, overwrite, lambda file: holds_only_predictions(file, fields))


def _short(value: float) -> float:
    """Drops the digits that single precision does not have."""
    return float(f"{value:.7g}")


class Predictions(Sequence[Prediction]):
    """One `Prediction` for each item, in order.

    Attributes:
      items: What was predicted, as a vote table.
      epistemic: An array of the rows' `epistemic` scores.
      aleatoric: An array of their `aleatoric` scores.
      risk: An array of their `risk`.
      reducible: An array of their `reducible`, or None if the model does not predict it.
      action: An array of their actions, as strings.
    """

    items: VoteTable
    epistemic: Float[np.ndarray, " items"]
    aleatoric: Float[np.ndarray, " items"]
    risk: Float[np.ndarray, " items"]
    reducible: Float[np.ndarray, " items"] | None
    action: Shaped[np.ndarray, " items"]

    def __init__(
        self,
        items: VoteTable,
        contents: Contents,
        model_id: str,
        scores: Scores,
        flags: Flags,
        rescore: Callable[[Int[np.ndarray, "items slots"]], Scores],
    ) -> None:
        self.items, self._contents, self._slots = items, contents, contents.slots
        self._model_id, self._rescore = model_id, rescore
        self._scores, self._choices, self._flags = scores, scores.choices, flags
        rows = scores.for_decisions(contents.preset, np.array(list(map(bool, flags))))
        self._decisions = risk, reducible, _, action = decide(
            contents.preset, contents.policy, rows
        )
        self.epistemic = self._scores.row_epistemic[: len(items)]
        self.aleatoric = self._scores.row_aleatoric[: len(items)]
        self.risk, self.action = risk[: len(items)], np.array(ACTIONS)[action[: len(items)]]
        self.reducible = None if reducible is None else reducible[: len(items)]

    @property
    def probabilities(self) -> Float[np.ndarray, "items classes"]:
        """The label's probabilities, in the order of `model.slots[0].classes`."""
        if not has_label(self._slots):
            raise CredalError("This model has no label, only concepts. See each row's `concepts`.")
        return self._scores.probabilities[: len(self), 0, : len(self._slots[0].classes)].copy()

    @property
    def labels(self) -> Shaped[np.ndarray, " items"]:
        """The predicted labels, in the type that the training labels had: int, bool or str."""
        convert = _LABEL_TYPES[self._contents.label_type]
        return np.array(list(map(convert, self._slots[0].classes)))[self.probabilities.argmax(-1)]

    def _traffic(self, features: Features) -> Traffic:
        """Returns the sample of the rows that the drift test reads."""
        contents, count = self._contents, len(self)
        hashes = item_hashes(self.items)
        rows = np.argsort(hashes)[: 2 * MOST_ROWS]
        sketches = None
        if contents.calibration.sketches is not None:
            sketches = contents.preset.sketches(contents.state, features.take(rows))
        return Traffic(
            epistemic=self.epistemic[rows],
            trusted=self.action[rows] == "trust",
            choices=self._choices[:count, contents.preset.primary_slots][rows],
            sketches=sketches,
            content=hashes[rows],
            group=np.array([hash(self.items.groups[row]) for row in rows.tolist()], int),
        )

    @property
    def _tolerance(self) -> float:
        return self._contents.config.tolerance

    def __len__(self) -> int:
        return len(self.items)

    @overload
    def __getitem__(self, index: int) -> Prediction: ...
    @overload
    def __getitem__(self, index: slice) -> list[Prediction]: ...
    def __getitem__(self, index: int | slice) -> Prediction | list[Prediction]:
        chosen = range(len(self))[index]
        return self._row(chosen) if isinstance(chosen, int) else [self._row(i) for i in chosen]

    def __iter__(self) -> Iterator[Prediction]:
        return map(self._row, range(len(self)))

    def __repr__(self) -> str:
        lines = [
            f"  {row.id}: {row.label or ', '.join(row.labels or ['no label'])}, {row.action} "
            f"(epistemic {row.epistemic:.2f}, aleatoric {row.aleatoric:.2f}, risk {row.risk:.2f})"
            for row in self[:_SHOWN]
        ]
        more = ["  ..."] if len(self) > len(lines) else []
        return printable("\n".join([f"Predictions for {len(self)} items", *lines, *more]))

    def _repr_html_(self) -> str:
        wanted = (
            "label",
            "labels",
            "rating",
            "label_set",
            "action",
            "epistemic",
            "aleatoric",
            "risk",
        )
        rows, texts = self[:_SHOWN], self.items.texts
        fields = [name for name in wanted if any(row[name] is not None for row in rows)]
        table: list[Sequence[object]] = [("id", *(["text"] if texts else []), *fields)]
        for item, row in enumerate(rows):
            cells = (", ".join(x) if isinstance(x := row[name], list) else x for name in fields)
            table.append((row.id, *([texts[item]] if texts else []), *cells))
        counts = collections.Counter(self.action.tolist()).most_common()
        title = f"Predictions for {len(self):,} items: {', '.join(f'{n:,} {a}' for a, n in counts)}"
        more = f". These are the first {_SHOWN}." if len(self) > _SHOWN else ""
        return notebook.card(title + more, tables=[table])

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes the rows to a `.jsonl`, `.csv` or `.parquet` file.

        Without `overwrite`, it replaces only earlier predictions that no one has edited.
        """
        check_predictions_target(path, overwrite)
        write_rows((row.to_dict() for row in self), path, self._slots)

    def correct(self, corrections: object = None, /, **concepts: object) -> "Predictions":
        """Returns the same items with some concepts set by a person, on top of any set before.

        Args:
          corrections: A mapping like `concepts`, or a file with an `id` column and a column for
            each concept. An empty cell corrects nothing.
          **concepts: For each concept, its class, as in `service="unknown"`; or a list with a
            class or None for each item.
        """
        indices = np.where(self._scores.corrected, self._scores.probabilities.argmax(-1), -1)
        for given in (concepts,) if corrections is None else (corrections, concepts):
            new = correction_indices(given, self.items.ids, self._slots)
            indices[: len(self)][new >= 0] = new[new >= 0]
        rescore, flags = self._rescore, self._flags
        return Predictions(
            self.items, self._contents, self._model_id, rescore(indices), flags, rescore
        )

    def _slot(self, item: int, slot: int) -> SlotPrediction:
        scores, classes = self._scores, self._slots[slot].classes
        labelled, scales = has_label(self._slots), self._contents.preset.scales
        rating = None
        if scales and (scale := scales[slot]):
            p = scores.probabilities[item, slot, : len(scale)]
            rating = _short(np.average(scale, weights=p).item())

        def named(values: Float[np.ndarray, "items slots classes"]) -> ByClass:
            return dict(zip(classes, map(_short, values[item, slot].tolist()), strict=False))

        return SlotPrediction(
            label=classes[scores.choices[item, slot]],
            probabilities=named(scores.probabilities),
            lower=named(scores.lower),
            upper=named(scores.upper),
            epistemic=_short(scores.epistemic.item(item, slot)),
            aleatoric=_short(scores.aleatoric.item(item, slot)),
            epistemic_by_class=named(scores.by_class),
            skewed=scores.skewed.item(item, slot),
            contribution=_short(scores.contribution.item(item, slot)) if labelled else None,
            influence=_short(scores.influence.item(item, slot)) if labelled else None,
            corrected=scores.corrected.item(item, slot),
            rating=rating,
        )

    def _row(self, item: int) -> Prediction:
        parts = {slot.name: self._slot(item, index) for index, slot in enumerate(self._slots)}
        fields: dict[str, Any] = dict(_EMPTY_ROW)
        if has_label(self._slots):
            classes, inside = self._slots[0].classes, self._decisions.label_set[item].tolist()
            fields |= {k: x for k, x in vars(parts.pop(self._slots[0].name)).items() if k in fields}
            fields["label_set"] = [
                name for name, kept in zip(classes, inside, strict=False) if kept
            ]
            if parts:
                fields["label_from_concepts"] = classes[
                    self._scores.through_concepts[item].argmax()
                ]
                fields["concept_share"] = _short(self._scores.concept_share.item(item))
        priority = {
            name: -max(part.probabilities.values()) if part.influence is None else part.influence
            for name, part in parts.items()
            if not part.corrected
        }
        if self._scores.novelty is not None and self._scores.nearest is not None:
            ids = self._contents.indexed_ids
            fields["novelty"] = _short(self._scores.novelty.item(item))
            nearest = self._scores.nearest[item, :_SIMILAR].tolist()
            fields["similar"] = [ids[i] for i in nearest if i < len(ids)] if ids else None
        if members := [slot.name for slot in self._slots if slot.in_set]:
            fields["labels"] = [name for name in members if parts[name].label == "yes"]
        if self.reducible is not None:
            fields["reducible"] = _short(self.reducible.item(item))
        fields.update(
            ask_about=max(priority, key=priority.__getitem__, default=None),
            id=self.items.ids[item],
            epistemic=_short(self.epistemic.item(item)),
            aleatoric=_short(self.aleatoric.item(item)),
            risk=_short(self.risk.item(item)),
            action=str(self.action[item]),
            concepts=parts,
            flags=list(self._flags[item]),
            model_id=self._model_id,
            meta=self.items.meta[item],
        )
        return Prediction(**fields)
