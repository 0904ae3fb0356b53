"""Comparing two models on the same labelled rows."""

import dataclasses
import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from credal_jax._runtime import notebook
from credal_jax._runtime.atomic import replacing
from credal_jax.data.table import VoteTable
from credal_jax.errors import CredalError, CredalWarning, printable, warn
from credal_jax.evaluation.alignment import Details, align
from credal_jax.evaluation.evaluate import choose_split
from credal_jax.evaluation.intervals import Figure, Rate, paired_difference
from credal_jax.evaluation.matching import read_predictions
from credal_jax.evaluation.result import plain_tables
from credal_jax.model.model import Model
from credal_jax.report import builder
from credal_jax.report.page import answer_in_words, check_report_target

_TITLES = {
    "accuracy": "Accuracy",
    "trusted_share": "Trusted",
    "trusted_error": "Errors among the trusted",
}
# Models are alike if no difference can be larger than this.
_NEGLIGIBLE = 0.03


class Change(NamedTuple):
    """An item whose answer or action differs. Each of the last three is a pair: old, then new."""

    id: str
    text: str
    answer: tuple[str, str]
    action: tuple[str, str]
    error: tuple[float, float]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison(Mapping[str, Figure]):
    """Maps `accuracy`, `trusted_share` and `trusted_error` to their paired differences.

    Each is a `Figure` of the new model's value less the old one's.

    Attributes:
      model_ids: The old model's id, and the new one's.
      rows: The number of rows that were compared.
      left_out: The number of rows that either model was fitted on.
      figures: The differences.
      old: The old model's own value of each; None where it trusts nothing.
      new: The new model's.
      classes: The differences among the items of each class of the label.
      changes: The items whose answer or action differs.
    """

    model_ids: tuple[str, str]
    rows: int
    left_out: int
    figures: dict[str, Figure]
    old: dict[str, float | None]
    new: dict[str, float | None]
    classes: dict[str, dict[str, Figure]]
    changes: list[Change]

    def __getitem__(self, name: str) -> Figure:
        return self.figures[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.figures)

    def __len__(self) -> int:
        return len(self.figures)

    @property
    def verdict(self) -> str:
        """Says in words which model is better, or that the rows are too few to say."""
        accuracy, share, errors = map(_sign, self.figures.values())
        findings = (  # Whether it got better or worse, and the words for each.
            (accuracy, "is right more often", "is right less often"),
            (-errors, "errs less among the items it trusts", "errs more among the items it trusts"),
            (share, "trusts more items", "trusts fewer items"),
        )
        better = " and ".join(gain for sign, gain, _ in findings if sign > 0)
        worse = " and ".join(loss for sign, _, loss in findings if sign < 0)
        if better and worse:
            return f"Neither model is better in every way: the new one {better}, but it {worse}."
        if better or worse:
            return f"The new model is {'better' if better else 'worse'}: it {better or worse}."
        ends = [x for name in ("accuracy", "trusted_share") for x in self[name][1:3]]
        if all(x is not None and abs(x) < _NEGLIGIBLE for x in ends):
            return f"The models do equally well, to within {_NEGLIGIBLE:.0%} of the rows."
        return "Too few rows to say which model is better. Label a larger random sample."

    @property
    def _summary(self) -> list[str]:
        mended = sum(x.error[1] < x.error[0] for x in self.changes)
        broken = sum(x.error[1] > x.error[0] for x in self.changes)
        old, new = self.model_ids
        actions = sum(len(set(x.action)) > 1 for x in self.changes)
        left_out = f", without {self.left_out:,} that they were fitted on" * bool(self.left_out)
        return [
            f"Model {new} against {old} on {self.rows:,} rows{left_out}.",
            f"It mends {mended:,} answers and breaks {broken:,}, and {actions:,} actions change.",
        ]

    @property
    def _tables(self) -> list[list[list[str]]]:
        """The overall figures, and the classes, those that fell most first."""
        overall = [["", "Old", "New", "Difference [95% interval]"]]
        for name, title in _TITLES.items():
            own = ("" if x[name] is None else f"{x[name]:.3f}" for x in (self.old, self.new))
            overall.append([title, *own, _cell(self[name])])
        ranked = sorted(self.classes.items(), key=lambda item: item[1]["accuracy"].value or 0)
        by_class = [[name, str(x["accuracy"].n), *map(_cell, x.values())] for name, x in ranked]
        return [overall, [["Class", "Items", *_TITLES.values()], *by_class]]

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes one HTML page, which opens offline. It holds the changed items' texts."""
        target = check_report_target(path, overwrite, "changes")
        page = builder.render("compare.html", title="Two models compared", result=self)
        with replacing(target) as draft:
            draft.write_text(page, encoding="utf-8", errors="replace")

    def __repr__(self) -> str:
        overall, (headings, *by_class) = self._tables
        clear = [row for row in by_class if any(map(_sign, self.classes[row[0]].values()))]
        tables = [overall, [["Class with a clear change", *headings[1:]], *clear]]
        lines = [*self._summary, plain_tables(tables[: 1 + bool(clear)]), "", self.verdict]
        return printable("\n".join(lines))

    def _repr_html_(self) -> str:
        overall, by_class = self._tables
        title = " ".join([self.verdict, *self._summary])
        return notebook.card(title, tables=[overall], folded={"By class": [by_class]})


def compare(old: Model, new: Model, data: object, *, split: str | None = None) -> Comparison:
    """Compares two models on the same labelled rows, less those that either was fitted on.

    Args:
      old: The model in use.
      new: The model that might replace it.
      data: Anything that `Model.evaluate` takes. It should be a random sample of today's items.
      split: A split, or `"all"`. By default test, or else validation, or else all items.

    Returns:
      The paired differences, new less old, with 95% intervals and a verdict in words.
    """
    if not (isinstance(old, Model) and isinstance(new, Model)):
        raise CredalError("compare takes two models and then the data. `load` opens a saved model.")
    table = new._aligned(data)
    voted = table.annotated[:, np.flatnonzero(new._contents.preset.primary_slots)].any(-1)
    table = table.take(choose_split(table, split)[1] & voted)
    trained, *held_out = np.any([model._contents.has_seen(table) for model in (old, new)], 0)
    seen = np.any(held_out, 0) | np.isin(table.groups, np.array(table.groups)[trained])
    if seen.all():
        raise CredalError(
            f"The models were fitted on all {len(table):,} of these rows, which flatters them. "
            "Give other labelled rows, or mark some as split=test before fitting."
        )
    table = table.take(~seen)
    if table.is_queued.any():
        warn("Some of these rows are from a queue, so they are harder than usual for one model.")
    before, after = (_details(model, table) for model in (old, new))
    overall = [_rates(x, np.ones(len(table))) for x in (before, after)]

    def differences(weights: Float[np.ndarray, " items"]) -> dict[str, Figure]:
        first, second = (_rates(x, weights) for x in (before, after))
        return {name: paired_difference(first[name], second[name], after.units) for name in first}

    own = [
        {k: x.events.sum() / n if (n := x.trials.sum()) else None for k, x in rates.items()}
        for rates in overall
    ]
    truth = zip(after.label.classes, np.nan_to_num(after.label.truth).T, strict=False)
    return Comparison(
        model_ids=(old.id, new.id),
        rows=len(table),
        left_out=int(seen.sum()),
        figures=differences(np.ones(len(table))),
        old=own[0],
        new=own[1],
        classes={name: differences(weights) for name, weights in truth if weights.any()},
        changes=list(_changes(before, after)),
    )


def _details(model: Model, table: VoteTable) -> Details:
    table = model._aligned(table)
    predictions = model._predict(table, model._features(table, store="always"), bounds=False)
    arrays = read_predictions(predictions, table, np.ones(len(table), bool))
    # An old model is expected to lack the new classes.
    with warnings.catch_warnings(action="ignore", category=CredalWarning):
        return align(arrays, table, tolerance=model.config.tolerance)


def _rates(details: Details, weights: Float[np.ndarray, " items"]) -> dict[str, Rate]:
    error, trusted = np.nan_to_num(details.error, nan=1), weights * details.trusted
    return {
        "accuracy": Rate(weights * (1 - error), weights),
        "trusted_share": Rate(trusted, weights),
        "trusted_error": Rate(trusted * error, trusted, "a model trusts none of these items"),
    }


def _changes(*both: Details) -> Iterator[Change]:
    for item, name in enumerate(both[0].table.ids):
        answer: Any = tuple(answer_in_words(x, item)[0] for x in both)
        action: Any = tuple(str(x.action[item]) for x in both)
        if answer[0] != answer[1] or action[0] != action[1]:
            error: Any = tuple(float(x.error[item]) for x in both)
            yield Change(name, builder.item_text(both[0].table, item), answer, action, error)


def _sign(figure: Figure) -> int:
    """Returns 1 or -1 if the interval lies on that side of 0, and otherwise 0."""
    return ((figure.low or 0) > 0) - ((figure.high or 0) < 0)


def _cell(figure: Figure) -> str:
    return "" if figure.value is None else f"{'+' * (figure.value > 0)}{figure}"
