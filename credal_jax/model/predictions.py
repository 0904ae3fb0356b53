"""What `Model.predict` returns."""

import collections
import dataclasses
import itertools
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
from credal_jax.encoders.features import Features, Flags, Indices
from credal_jax.errors import CredalError, printable
from credal_jax.model.contents import Contents
from credal_jax.presets.outputs import Scores

ByClass = dict[str, float]

_SIMILAR, _SHOWN, _ROWS_AT_ONCE = 3, 10, 256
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
      contribution: How far the predicted label's centred logit lies above its mean over the answers
        that a person could give for this concept. None with no label.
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


_FIELDS = [field.name for field in dataclasses.fields(Prediction)]


def check_predictions_target(path: str | os.PathLike[str], overwrite: bool) -> None:
    """Refuses an existing file without `overwrite`, unless it holds unedited predictions."""
    check_suffix(path)
    fields = {x.name for kind in (Prediction, SlotPrediction) for x in dataclasses.fields(kind)}
    check_output(path, overwrite, lambda file: holds_only_predictions(file, fields))


def _short(values: Float[np.ndarray, "..."]) -> list[Any]:
    """Returns nested lists of floats, without the digits that single precision does not have."""
    values = np.array(values, float)
    # Powers of ten up to 1e22 are exact, so dividing by one gives the shortest decimal's float.
    usual = (np.abs(values) > 1e-15) & (np.abs(values) < 1e6)
    scale = 10.0 ** (6 - np.floor(np.log10(np.abs(np.where(usual, values, 1)))))
    rare = ~usual & (values != 0)
    values[rare] = [float(f"{value:.7g}") for value in values[rare].tolist()]
    return list(np.where(usual, np.rint(values * scale) / scale, values).tolist())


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
        rows = self._rows(np.array(chosen, int).reshape(-1))
        return rows[0] if isinstance(chosen, int) else rows

    def __iter__(self) -> Iterator[Prediction]:
        for start in range(0, len(self), _ROWS_AT_ONCE):
            yield from self[start : start + _ROWS_AT_ONCE]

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

    def _slot_columns(self, items: Indices, slot: int) -> dict[str, list[Any]]:
        """Returns the fields of `SlotPrediction` in order, each with a value for every item."""
        scores, classes = self._scores, self._slots[slot].classes
        scales, absent = self._contents.preset.scales, [None] * len(items)
        labelled, scale = has_label(self._slots), scales and scales[slot]
        p = scores.probabilities[items, slot, : len(classes)]

        def named(values: Float[np.ndarray, "_items slots classes"]) -> list[ByClass]:
            rows = _short(values[items, slot, : len(classes)])
            return [dict(zip(classes, row, strict=True)) for row in rows]

        return {
            "label": [classes[k] for k in scores.choices[items, slot].tolist()],
            "probabilities": named(scores.probabilities),
            "lower": named(scores.lower),
            "upper": named(scores.upper),
            "epistemic": _short(scores.epistemic[items, slot]),
            "aleatoric": _short(scores.aleatoric[items, slot]),
            "epistemic_by_class": named(scores.by_class),
            "skewed": scores.skewed[items, slot].tolist(),
            "contribution": _short(scores.contribution[items, slot]) if labelled else absent,
            "influence": _short(scores.influence[items, slot]) if labelled else absent,
            "corrected": scores.corrected[items, slot].tolist(),
            "rating": _short(p @ np.array(scale, float) / p.sum(-1, float)) if scale else absent,
        }

    def _rows(self, items: Indices) -> list[Prediction]:
        """Builds rows a column at a time, since NumPy is slow on single values."""
        scores, slots, positions = self._scores, self._slots, items.tolist()
        columns: dict[str, list[Any]] = dict.fromkeys(_FIELDS, [None] * len(items))
        parts = {slot.name: self._slot_columns(items, index) for index, slot in enumerate(slots)}
        if has_label(slots):
            classes, label = slots[0].classes, parts.pop(slots[0].name)
            columns |= {name: values for name, values in label.items() if name in columns}
            inside = self._decisions.label_set[items].tolist()
            columns["label_set"] = [list(itertools.compress(classes, row)) for row in inside]
            if parts:
                likeliest = scores.through_concepts[items].argmax(-1).tolist()
                columns["label_from_concepts"] = [classes[k] for k in likeliest]
                columns["concept_share"] = _short(scores.concept_share[items])
        by_name = {name: list(map(SlotPrediction, *own.values())) for name, own in parts.items()}
        concepts = [{name: own[row] for name, own in by_name.items()} for row in range(len(items))]
        if scores.novelty is not None and scores.nearest is not None:
            columns["novelty"] = _short(scores.novelty[items])
            if ids := self._contents.indexed_ids:
                nearest = scores.nearest[items, :_SIMILAR].tolist()
                columns["similar"] = [[ids[i] for i in row if i < len(ids)] for row in nearest]
        if members := [slot.name for slot in slots if slot.in_set]:
            columns["labels"] = [[x for x in members if row[x].label == "yes"] for row in concepts]
        if self.reducible is not None:
            columns["reducible"] = _short(self.reducible[items])
        columns.update(
            ask_about=list(map(_ask_about, concepts)),
            id=[self.items.ids[item] for item in positions],
            epistemic=_short(self.epistemic[items]),
            aleatoric=_short(self.aleatoric[items]),
            risk=_short(self.risk[items]),
            action=self.action[items].tolist(),
            concepts=concepts,
            flags=[list(self._flags[item]) for item in positions],
            model_id=[self._model_id] * len(items),
            meta=[self.items.meta[item] for item in positions],
        )
        return list(map(Prediction, *columns.values()))


def _ask_about(concepts: Mapping[str, SlotPrediction]) -> str | None:
    priority = {
        name: -max(part.probabilities.values()) if part.influence is None else part.influence
        for name, part in concepts.items()
        if not part.corrected
    }
    return max(priority, key=priority.__getitem__, default=None)
