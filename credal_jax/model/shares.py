"""`class_shares`: how common each class is in a pile, from a few human labels and a predictor."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from credal_jax._runtime import notebook
from credal_jax.data.given import as_table
from credal_jax.data.machine_labels import machine_votes, with_machine_labels
from credal_jax.data.options import ReadOptions
from credal_jax.data.table import LABEL, Slot, VoteTable, plurality, regroup_classes
from credal_jax.errors import CredalError, printable, warn
from credal_jax.evaluation.evaluate import slices
from credal_jax.evaluation.intervals import Figure
from credal_jax.evaluation.prevalence import labels_for_width, share_interval, share_with_worth
from credal_jax.evaluation.result import plain_tables
from credal_jax.model.model import Model
from credal_jax.presets.scoring import score_only

_NO_SAMPLE = (
    "no human labels are from this pile, so the predictor's bias is unknown, and this is only its "
    "count. Label a random sample of 100 or more"
)


class Share(NamedTuple):
    """One class's share of the items.

    Attributes:
      figure: The corrected share with its 95% interval. Its `n` is the number of human labels.
      naive: The share that the predictor gives it; None with no predictor.
      worth: How many human labels alone would be as precise.
    """

    figure: Figure
    naive: float | None
    worth: float

    def more_labels(self, width: float) -> int | None:
        """Returns about how many more random human labels narrow the interval to `width`."""
        _, low, high, count, _ = self.figure
        if low is None or high is None:
            return None
        needed = labels_for_width((low + high) / 2, self.worth / count, width)
        return max(needed - count, 0) if high - low > width else 0


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ClassShares(Mapping[str, Figure]):
    """Maps each class of the label, or each label of a set, to a `Figure` of its share.

    Attributes:
      rows: The number of items in the pile.
      classes: The same shares with their `naive` count, their `worth` and `more_labels(width)`.
      concepts: Those of each concept's classes.
      slices: With `by`, the shares for each value of that column.
      width: The width of interval that the printed table asks for.
      notes: Which rows were left out, and why any share has no interval.
    """

    rows: int
    classes: dict[str, Share]
    concepts: dict[str, dict[str, Share]]
    slices: dict[str, "ClassShares"]
    width: float
    notes: list[str]

    def __getitem__(self, name: object) -> Figure:
        return self.classes[str(name)].figure

    def __iter__(self) -> Iterator[str]:
        return iter(self.classes)

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def _table(self) -> list[list[str]]:
        more = f"More for a width of {self.width:g}"
        rows = [["Class", "Share [95% interval]", "Naive count", "Human labels", "Worth", more]]
        for where, part in {"": self, **{f"{k}, ": x for k, x in self.slices.items()}}.items():
            slots = {"": part.classes, **{f"{k}: ": x for k, x in part.concepts.items()}}
            for slot, shares in slots.items():
                for name, x in shares.items():
                    naive = "" if x.naive is None else f"{x.naive:.3f}"
                    counts = x.figure.n, round(x.worth), x.more_labels(self.width)
                    cells = ("" if n is None else f"{n:,}" for n in counts)
                    rows.append([where + slot + name, str(x.figure), naive, *cells])
        return rows

    def __repr__(self) -> str:
        notes = (f"note: {note}" for note in self.notes)
        title = f"Shares of {self.rows:,} items. Rows with votes are taken for a random sample."
        return printable("\n".join([title, plain_tables([self._table]), *notes]))

    def _repr_html_(self) -> str:
        title = f"Shares of {self.rows:,} items"
        return notebook.card(title, notes=self.notes, tables=[self._table])


def class_shares(
    data: object,
    model: Model | None = None,
    predicted: object = None,
    *,
    by: str | None = None,
    width: float = 0.05,
    **columns: Any,
) -> ClassShares:
    """Estimates each class's share of a pile, by prediction-powered inference.

    An item's class is the one with the most human votes. Rows from a queue, and rows whose votes
    trained `model`, are no random sample, and are left out.

    Args:
      data: The whole pile, as for `read_votes`. Its rows with votes must be a random sample of it.
      model: A model that predicts every row.
      predicted: Or else the column of a machine's labels, or of its probabilities. For several
        slots, or a column for each class, it is written as `--machine_label` is.
      by: A column, such as the week. Adds the shares for each of its values.
      width: The width of interval for which the result says how many more labels are needed.
      **columns: Options of `read_votes`.

    Returns:
      Each class's share with its 95% interval, beside the predictor's naive count.

    Examples:
      >>> rows = [{"text": f"Item {i}", "llm": "rude" if i % 2 else "fine"} for i in range(900)]
      >>> for i in range(120):  # People find half of those rude.
      ...     rows[i]["label"] = "rude" if i % 4 == 1 else "fine"
      >>> print(class_shares(rows, predicted="llm")["rude"])
      0.250 [0.189, 0.322]
    """
    if model is not None and not isinstance(model, Model):
        raise CredalError("The second argument is a model. Name a column with predicted=COLUMN.")
    if not 0 < width < 1:
        raise CredalError(f"--width must be between 0 and 1; got {width!r}.")
    if model and predicted is not None and not model._contents.preset.wraps_a_model:
        raise CredalError("Give either --model or --predicted, and not both.")
    classes, role = columns.pop("classes", None), "predicted" if model else "machine_label"
    options = ReadOptions.of(**columns | ({} if predicted is None else {role: predicted}))
    how: Any = {"remembered": model and model._options, "needs_text": bool(model), "keep": by}
    table = as_table(data, options, classes=classes, partly_labelled=True, **how)
    table = regroup_classes(table, model.slots) if model else with_machine_labels(table, options)
    if not table.slots:
        raise CredalError("The data has no votes. Name them with --label, or give a predictor.")

    unfit = {"were queued for being hard": table.is_queued}
    if model:
        unfit["trained the model"] = model._contents.learnt_votes_of(table) & ~table.is_queued
    notes = [
        f"{rows.sum():,} rows {reason}, so they are no random sample, and were left out."
        for reason, rows in unfit.items()
        if rows.any()
    ]
    if not len(table := table.take(~np.any(list(unfit.values()), 0))):
        raise CredalError(f"{' '.join(notes)} No others remain.")
    for note in notes:
        warn(note)
    predictions = _probabilities(model, table) if model else machine_votes(table)
    parts = slices(table.meta, by) if by else {}
    result = _shares(table, predictions, np.ones(len(table), bool), width)
    by_slice = {name: _shares(table, predictions, parts[name], width) for name in sorted(parts)}
    notes += result.notes + [f"{k}: {x}" for k, part in by_slice.items() for x in part.notes]
    return dataclasses.replace(result, slices=by_slice, notes=notes)


def _probabilities(model: Model, table: VoteTable) -> Float[np.ndarray, "items slots classes"]:
    features = model._features(table)
    p = score_only(model._contents.preset, model._state, features, "probabilities").probabilities
    return np.pad(p, ((0, 0), (0, 0), (0, table.votes.shape[-1] - p.shape[-1])))


def _shares(
    table: VoteTable,
    predictions: Float[np.ndarray, "items slots classes"],
    rows: Bool[np.ndarray, " items"],
    width: float,
) -> ClassShares:
    classes, concepts = dict[str, Share](), dict[str, dict[str, Share]]()
    for index, slot in enumerate(table.slots):
        shares = _of_slot(slot, table.votes[rows, index], predictions[rows, index])
        if slot.in_set and table.slots[0].name != LABEL:
            classes[slot.name] = shares[slot.classes[1]]
        elif slot.name == LABEL:
            classes = shares
        else:
            concepts[slot.name] = shares
    every = [x for shares in (classes, *concepts.values()) for x in shares.values()]
    notes = [f"Where there is no interval, {_NO_SAMPLE}."] * any(not x.figure.n for x in every)
    return ClassShares(int(rows.sum()), classes, concepts, {}, width, notes)


def _of_slot(
    slot: Slot, votes: Float[np.ndarray, "items classes"], p: Float[np.ndarray, "items classes"]
) -> dict[str, Share]:
    sample, stated = np.asarray(votes.any(-1)), np.asarray(p.any(-1))
    truth, answers = plurality(votes), plurality(p)
    if stated.any():  # A row with no prediction gets the mean one, which keeps it in the estimate.
        if sample.any() and not stated[sample].any():
            warn(
                f"No row with votes on {slot.name} has a prediction, so the predictions cannot be "
                "corrected, and are not used. Give both in one row, or join the files by --id."
            )
        p = np.where(stated[:, None], p, p[stated].mean(0))
    found = {}
    for k, name in enumerate(slot.classes):
        naive = float(answers[stated, k].mean()) if stated.any() else None
        if sample.any():
            value, worth = share_with_worth(truth[sample, k], p[sample, k], p[~sample, k])
            figure = Figure(value, *share_interval(value, worth), n=int(sample.sum()))
            found[name] = Share(figure, naive, worth)
        else:
            found[name] = Share(Figure(naive, reason=_NO_SAMPLE), naive, 0.0)
    return found
