"""Holds an evaluation's figures, and presents them as tables and sentences."""

import dataclasses
import functools
import io
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from credal_jax._runtime import notebook
from credal_jax.data.names import listed
from credal_jax.data.table import LABEL
from credal_jax.errors import printable
from credal_jax.evaluation.alignment import Details
from credal_jax.evaluation.ceiling import Ceiling
from credal_jax.evaluation.constant import Constant, against_constant
from credal_jax.evaluation.intervals import Figure

Lines = Mapping[str, Mapping[str, Figure]]

# The overall figures, in the order in which they are shown.
TITLES = {
    "trusted_share": "Share of the items that is trusted",
    "trusted_error": "Errors among the trusted items",
    "accuracy": "Accuracy",
    "majority_baseline": "Accuracy of always the commonest class",
    "exact_match": "Sets of labels that match exactly",
    "micro_f1": "Micro F1 of the sets of labels",
    "set_macro_f1": "Macro F1 of the sets of labels",
    "macro_f1": "F1, averaged over the classes",
    "exact_accuracy": "Accuracy with no tolerance",
    "mean_absolute_error": "Mean absolute error of rating, against the mean vote",
    "rank_correlation": "Rank correlation of rating with the mean vote",
    "wasserstein_distance": "Wasserstein distance from the votes",
    "concept_accuracy": "Concept accuracy",
    "concept_path_accuracy": "Accuracy through the concepts alone",
    "concept_share": "Share of the label's logits from the concepts",
    "brier": "Brier score against the votes",
    "measured_reducible": "Squared distance from the annotators' true shares",
    "mean_reducible": "Mean of reducible, which predicts that distance",
    "disagreement": "Disagreement between two annotators",
    "calibration_error": "Calibration error of the label's probability",
    "rho_aleatoric_entropy": "rho(aleatoric, H)",
    "concept_rho_aleatoric_entropy": "rho(aleatoric, H) per annotated concept",
    "rho_epistemic_aleatoric": "rho(epistemic, aleatoric)",
    "rho_epistemic_entropy": "rho(epistemic, H)",
    "rho_epistemic_error": "rho(epistemic, error)",
    "auroc_max_probability": "Error AUROC of max-probability",
    "auroc_risk": "Error AUROC of risk",
    "auroc_epistemic": "Error AUROC of epistemic",
    "auroc_epistemic_unanimous": "Error AUROC of epistemic, unanimous items",
    "concept_auroc_epistemic": "Concept error AUROC of epistemic",
    "risk_calibration_error": "Calibration error of risk",
    "label_set_coverage": "Coverage of label_set",
    "label_set_size": "Mean size of label_set",
    "bound_coverage": "Estimated coverage of the true share by the bounds",
    "bound_width": "Mean of upper - lower",
    "quadrant_balance": "Balance of the four actions",
    "critical_missed": "Critical items given a safe label",
    "critical_missed_and_trusted": "Critical items given a safe label and trusted",
    "critical_deferred": "Critical items not trusted",
    "critical_ausc_by_class": "AUSC, deferring by the critical classes' C_k",
    "critical_ausc_epistemic": "AUSC, deferring by epistemic",
    "critical_ausc_probability": "AUSC, deferring by P(critical)",
}
PLAIN_FIGURES = (
    *("trusted_share", "trusted_error", "accuracy", "exact_match", "micro_f1", "set_macro_f1"),
    *("macro_f1", "mean_absolute_error", "concept_accuracy"),
)
# A column of the other tables is headed by its figure's name, unless it has a heading here.
_HEADINGS = {
    "auroc_epistemic": "AUROC epistemic",
    "auroc_max_probability": "AUROC max-prob.",
    "rho_aleatoric_entropy": "rho(aleatoric, H)",
    "entropy": "Mean H",
    "caught": "Trusted and right",
    "let_through": "Trusted and wrong",
    "trusted_share": "Trusted",
    "trusted_error": "Errors among trusted",
}
_CEILING_OF = {"rho_aleatoric_entropy": "label", "concept_rho_aleatoric_entropy": "concepts"}
# For each kind of error target, the figure that checks it and what that counts.
_TARGETS = {
    "max_error": ("trusted_error", "of the trusted items are wrong"),
    "max_missed": ("critical_missed_and_trusted", "of the critical items are let through"),
    "max_review": ("trusted_share", "of the items are held back"),
}


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class Evaluation:
    """The result of `evaluate`. Print it, or index it by a name: `result["accuracy"].value`.

    A figure has a `value`, the ends `low` and `high` of its 95% interval, and the number `n` of
    observations behind it. Where `value` is None, `reason` says why.

    A ceiling is the highest rank correlation that any score could have with the entropy of so few
    votes. It has a `value`, `n` and `reason` too, and `low` and `high` bracket all estimates that
    fit as well. `votes` is the least and most votes on an item, `tie_cap` a weaker limit that
    assumes nothing, and `misfit` the share of vote patterns that independent votes cannot explain.

    Attributes:
      split: The split that was evaluated, or `"all"`.
      items: How many items it has.
      groups: How many independent groups they form, with copies of a text in one.
      ties: How many have tied votes, so that a prediction can be only partly right.
      figures: The overall figures, by name.
      ceilings: The ceilings of `aleatoric`, under `"label"` and `"concepts"`.
      classes: For each class of the label, its figures by name.
      confusion: For each majority class of the label, its items by their predicted class. An item
        with k tied classes counts 1/k in each.
      concepts: For each concept, its figures by name.
      ambiguity: The same for each range of the votes' entropy.
      reducible: The same for each fifth of the items by `reducible`, from `"1"` to `"5"`.
      quadrants: The same for each action.
      by: The column or field of `meta` that the items were divided by, if any.
      slices: For each of its values, the figures by name.
    """

    split: str
    items: int
    groups: int
    ties: int
    figures: Mapping[str, Figure]
    ceilings: Mapping[str, Ceiling]
    classes: Lines
    confusion: Mapping[str, Mapping[str, float]]
    concepts: Lines
    ambiguity: Lines
    reducible: Lines
    quadrants: Lines
    by: str | None
    slices: Lines
    _details: Details = dataclasses.field(compare=False)

    def __getitem__(self, name: str) -> Figure:
        return self.figures[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.figures)

    def to_dict(self) -> dict[str, Any]:
        """Returns all attributes as nested dicts of plain types, for JSON."""

        def plain(value: object) -> object:
            if isinstance(value, Figure | Ceiling):
                return value._asdict()
            return {k: plain(v) for k, v in value.items()} if isinstance(value, Mapping) else value

        return {name: plain(value) for name, value in vars(self).items() if name[0] != "_"}

    @functools.cached_property
    def _constant(self) -> Constant | None:
        return against_constant(self._details)

    @property
    def _warning(self) -> str | None:
        return self._constant and self._constant.warning

    @property
    def _remarks(self) -> list[str | None]:
        return [*target_checks(self), self._warning, scale_note(self), error_sources(self)]

    def _repr_html_(self) -> str:
        first, *rest = tables(self) or [[]]
        return notebook.card(
            f"Evaluation of {self.items:,} items ({self.split})",
            notes=[*self._remarks, *self._details.cautions],
            tables=[overall_table(self, PLAIN_FIGURES), first],
            folded={"All figures": [overall_table(self), *rest]},
        )

    def __repr__(self) -> str:
        first = (
            f"{self.items} items ({self.split}) in {self.groups} groups; {self.ties} have tied "
            "votes. H is the entropy of an item's votes. Brackets are 95% intervals."
        )
        shown = plain_tables([overall_table(self), *tables(self)])
        return printable("\n".join([first, *filter(None, self._remarks), shown]))


def plain_tables(tables: Iterable[Sequence[Sequence[str]]]) -> str:
    """Lays out tables for a terminal. Each one's first row holds its headings."""
    text = io.StringIO()
    plain: dict[str, Any] = {"markup": False, "emoji": False, "color_system": None}
    console = Console(file=text, width=200, force_jupyter=False, **plain)
    for headings, *rows in tables:
        table = Table(*headings, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
        for row in rows:
            table.add_row(*map(printable, row))
        console.print(table)
    lines = (line.rstrip() for line in text.getvalue().splitlines())
    return "\n".join(lines).replace("\n\n\n", "\n\n").rstrip()


def target_checks(result: Evaluation) -> dict[str, bool]:
    """Returns a sentence on each of the model's error targets, and whether it holds here."""
    checks = {}
    for promise in result._details.promises:
        name, counted = _TARGETS[promise.need]
        rate, low, high, n, _ = result[name]
        target = f"target --{promise.need}={promise.limit:g}"
        if not promise.met or rate is None:
            reason = "No item here can check it." if promise.met else str(promise)
            checks[f"The {target} is not shown to hold. {reason}"] = False
            continue
        if name == "trusted_share":
            rate, low = 1 - rate, None if high is None else 1 - high
        seen = f"on these items: {rate:.1%} {counted} ({round(rate * n, 1):,g} of {n:,})."
        if rate <= promise.limit + 1e-9:
            checks[f"The {target} holds {seen}"] = True
        elif low is not None and low <= promise.limit:
            checks[f"The {target} is broken {seen} Sampling error could explain it."] = False
        else:
            checks[f"The {target} is broken {seen} Calibrate on newer labelled data."] = False
    return checks


def error_sources(result: Evaluation) -> str:
    """Says whether more labels or better guidelines would remove more of the Brier score."""
    model, annotators = (result[name].value for name in ("measured_reducible", "disagreement"))
    if model is None or annotators is None or model + annotators <= 0:
        return ""
    several, items = np.isfinite(result._details.entropy).sum(), result["disagreement"].n
    if several < items / 2:
        return "With one vote an item, the model's error cannot be told from the annotators'."
    share = max(model, 0) / (max(model, 0) + annotators)
    advice = "More labelled items" if share > 0.5 else "Clearer guidelines, and not more labels,"
    return (
        f"Of the squared error against the votes, {share:.0%} is the model's own and "
        f"{1 - share:.0%} is the annotators' disagreement. {advice} would address the larger part."
        + (" On items with one vote, all of it counts as the model's." if several < items else "")
    )


def scale_note(result: Evaluation) -> str:
    """Says what the ordered slots change about the figures; nothing if there are none."""
    slots = {LABEL: result._details.label, **result._details.concepts}
    if not (ordered := {name: slot for name, slot in slots.items() if slot.scale}):
        return ""
    note = f"On the ordered scale of {listed(ordered)}, disagreement is the votes' spread."
    if tolerance := max(slot.tolerance for slot in ordered.values()):
        note += f" An answer within {tolerance:g} of the leading vote counts as right."
    return note


def overall_table(result: Evaluation, names: Collection[str] = TITLES) -> list[list[str]]:
    """Returns the named figures that have a value, each beside that of the constant answer."""
    constants = {name: f"constant_{name.removeprefix('set_')}" for name in TITLES}
    constants["accuracy"], hidden = "majority_baseline", {"majority_baseline"}
    if "set_macro_f1" in result.figures:
        del constants["macro_f1"]
    elif all(slot.in_set for slot in result._details.answers.values()):
        hidden |= {"accuracy", "concept_accuracy"}  # One is `exact_match`; the other, mostly "no".
    rows = [["Figure", "Value", "Constant answer", "n"]]
    for name in (name for name in names if name not in hidden):
        if value := _cell(result.figures, name):
            beside = _cell(result.figures, constants.get(name, ""))
            rows.append([TITLES[name], value, beside, str(result[name].n)])
            if name in _CEILING_OF and (ceiling := result.ceilings[_CEILING_OF[name]]).value:
                rows.append(["  its noise ceiling", str(ceiling), "", str(ceiling.n)])
    return rows


def tables(result: Evaluation) -> list[list[list[str]]]:
    """Returns the tables by class, concept, action and so on that have any lines."""
    sections = {
        "Class": result.classes,
        "Concept": result.concepts,
        "H in nats": result.ambiguity,
        "Fifth by reducible": result.reducible,
        "Action": result.quadrants,
        f"By {result.by}": result.slices,
    }
    return list(filter(None, (table_of(heading, lines) for heading, lines in sections.items())))


def table_of(heading: str, lines: Lines, names: Collection[str] = ()) -> list[list[str]]:
    """Returns the headings and rows of all or the named figures, without empty rows or columns."""
    names = names or dict.fromkeys(name for figures in lines.values() for name in figures)
    names = [name for name in names if any(_cell(figures, name) for figures in lines.values())]
    rows = [
        [line, str(next(iter(figures.values())).n), *cells]
        for line, figures in lines.items()
        if any(cells := [_cell(figures, name) for name in names])
    ]
    headings = [_HEADINGS.get(name, name.replace("_", " ").capitalize()) for name in names]
    return [[heading, "n", *headings], *rows] if rows else []


def _cell(figures: Mapping[str, Figure], name: str) -> str:
    return "" if name not in figures or figures[name].value is None else str(figures[name])
