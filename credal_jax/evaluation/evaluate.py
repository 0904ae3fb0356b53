"""Evaluates predictions against votes: chooses the items, then estimates every figure."""

import collections
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike

from credal_jax.config import Config
from credal_jax.data.given import as_table
from credal_jax.data.names import as_text, class_positions, column_key, listed, split_name
from credal_jax.data.table import VoteTable, leading
from credal_jax.decisions.policy import ACTIONS
from credal_jax.decisions.units import typical_unit_size
from credal_jax.errors import CredalError
from credal_jax.evaluation import measures
from credal_jax.evaluation.alignment import Details, SlotEval, align
from credal_jax.evaluation.ceiling import Ceiling, noise_ceiling
from credal_jax.evaluation.intervals import Figure, estimate, fisher_interval
from credal_jax.evaluation.matching import read_predictions
from credal_jax.evaluation.metrics import equal_mass_bins
from credal_jax.evaluation.result import Evaluation

Subsets = dict[str, Bool[np.ndarray, " items"]]

_RESAMPLED_ITEMS = 2_000_000
_MOST_SLICES = 30


def evaluate(
    predictions: object,
    data: object,
    *,
    split: str | None = None,
    critical: Sequence[str | int] | str | int = (),
    interval: str = "bootstrap",
    resamples: int | None = None,
    by: str | None = None,
    ambiguity_edges: Sequence[int | float] | None = None,
    classes: Iterable[object] | None = None,
    epistemic: ArrayLike | None = None,
    aleatoric: ArrayLike | None = None,
    risk: ArrayLike | None = None,
    ordered: bool | str | Sequence[str] = False,
    tolerance: float | None = None,
) -> Evaluation:
    """Evaluates any model's predictions against annotators' votes.

    A prediction is right when its class has the most votes, and 1/k right if k classes tie for
    that. Items that share a group or a text are one unit of evidence in every interval.

    Args:
      predictions: The result of `Model.predict`, a list of output rows, or a file of them. They
        are matched to items by `id`, or by position. Each figure needs only the fields that it
        reads. Or a matrix of the label's probabilities, (items, classes), with a row for each item
        of the split or of all the data, in order.
      data: A vote table, a benchmark's name, or anything that `read_votes` takes.
      split: A split, or `"all"`. By default test, or else validation, or else all items.
      critical: Classes of the label that must not be missed. Adds figures on how many are.
      interval: `"bootstrap"`, or `"fisher"` to give the correlations Fisher's z intervals.
      resamples: Bootstrap resamples of whole groups; 0 for no intervals. By default 400, and
        fewer for many thousands of items.
      by: A column, or a field of the items' `meta`. Adds figures for each of its values.
      ambiguity_edges: Where to cut the votes' entropy, in nats. By default at a third and two
        thirds of its largest possible value.
      classes: The class of each column of a matrix, such as scikit-learn's `classes_`. By default,
        a data frame's column names, or else `read_votes(data).slots[0].classes`.
      epistemic: With a matrix, each row's epistemic uncertainty. Only the order matters.
      aleatoric: With a matrix, each row's aleatoric uncertainty.
      risk: With a matrix, each row's probability that its likeliest class is wrong.
      ordered: The label (True) or concepts whose classes have an order, as in `fit`. Adds figures
        on their ratings. It is implied for the rows of a model that was fitted so.
      tolerance: How far off on that scale still counts as right. By default 0, or for the result of
        `Model.predict` that model's.

    Returns:
      The figures with their 95% intervals, by name.

    Examples:
      >>> data = [{"text": "Superb", "label": "good"}, {"text": "Cold soup", "label": "bad"}]
      >>> probs = [[0.9, 0.1], [0.6, 0.4]]
      >>> result = evaluate(probs, data, classes=["good", "bad"], risk=[0.1, 0.5])
      >>> result["accuracy"].value, result["auroc_risk"].value
      (0.5, 1.0)
    """
    if interval not in ("bootstrap", "fisher"):
        raise CredalError(f"interval must be 'bootstrap' or 'fisher'; got {interval!r}.")
    whole = as_table(data, keep=by)
    split, wanted = choose_split(whole, split)
    scores = {"epistemic": epistemic, "aleatoric": aleatoric, "risk": risk}
    given = {name: values for name, values in scores.items() if values is not None}
    predicted = read_predictions(predictions, whole, wanted, classes, given)
    if tolerance is None:
        tolerance = getattr(predictions, "_tolerance", 0.0)
    config = Config(critical=critical, ordered=ordered, tolerance=tolerance)  # type: ignore[arg-type]
    details = align(predicted, whole.take(wanted), config.ordered, config.tolerance)
    label, units = details.label, details.units
    sections = _sections(details, config.critical, ambiguity_edges, by)
    flat = {
        (section, line, name): measure
        for section, lines in sections.items()
        for line, named in lines.items()
        for name, measure in named.items()
    }
    if resamples is None:
        resamples = int(np.clip(_RESAMPLED_ITEMS // len(units), 50, 400))
    found: dict[str, dict[str, dict[str, Figure]]] = {section: {} for section in sections}
    for (section, line, name), figure in estimate(flat, units, resamples).items():
        is_correlation = "rho_" in name or name == "rank_correlation"
        if interval == "fisher" and is_correlation and figure.value is not None:
            low, high = fisher_interval(figure.value, figure.n / typical_unit_size(units))
            figure = figure._replace(low=low, high=high)
        if name == "share":  # It counts the subset's own items.
            figure = figure._replace(n=round((figure.value or 0) * figure.n))
        found[section].setdefault(line, {})[name] = figure
    counts = [[n if n % 1 else int(n) for n in row] for row in label.confusion.round(6).tolist()]
    return Evaluation(
        split=split,
        items=len(units),
        groups=len(np.unique(units)),
        ties=int(np.any([leading(s.votes).sum(-1) > 1 for s in details.answers.values()], 0).sum()),
        figures=found.pop("figures")[""]
        | {"bound_coverage": measures.bound_coverage(label, units)},
        ceilings={"label": _ceiling([label]), "concepts": _ceiling([*details.concepts.values()])},
        by=by,
        confusion={
            name: dict(zip(label.classes, row, strict=True))
            for name, row in zip(label.classes, counts, strict=False)
        },
        _details=details,
        **found,
    )


def choose_split(table: VoteTable, split: str | None) -> tuple[str, Bool[np.ndarray, " items"]]:
    """Returns the name of the split to evaluate, and a mask of its items."""
    if not table.annotated.any():
        raise CredalError("The data has no votes to evaluate against. Name them with --label.")
    splits = np.array(table.splits)
    if split is None:
        voted = set(splits[table.annotated.any(-1)])
        split = next((name for name in ("test", "validation") if name in voted), "all")
    name = "all" if split == "all" else split_name(split)
    wanted = (splits == name) | (name == "all")
    if name is None or not wanted.any():
        present = [*sorted(set(table.splits) - {""}), "all"]
        raise CredalError(
            f"--split: the data has no {split!r} rows. Choose from {listed(present)}."
        )
    if not table.annotated[wanted].any():
        raise CredalError(f"--split: the {name} rows have no votes to evaluate against.")
    return name, wanted


def _sections(
    details: Details, critical: Sequence[str], edges: Sequence[float] | None, by: str | None
) -> dict[str, dict[str, measures.Measures]]:
    """Returns the measures of each line of each table, under the attributes of `Evaluation`."""
    label, overall = details.label, measures.overall_measures(details)
    if critical_classes := class_positions(critical, label.classes, "--critical"):
        overall |= measures.critical_measures(details, critical_classes)
    fifths = equal_mass_bins(label.reducible, 5)
    return {
        "figures": {"": overall},
        "classes": {x: measures.class_measures(details, k) for k, x in enumerate(label.classes)},
        "concepts": {
            name: (measures.precision_and_recall(concept, 1) if concept.in_set else {})
            | measures.concept_measures([concept], len(details.table))
            | measures.rating_measures(concept)
            for name, concept in details.concepts.items()
        },
        "ambiguity": {
            name: measures.subset_measures(details, inside) | measures.error_aurocs(details, inside)
            for name, inside in _ambiguity_bins(label, edges).items()
        },
        "reducible": {
            str(fifth + 1): measures.reducible_measures(details, fifths == fifth)
            for fifth in np.unique(fifths[fifths >= 0])
        },
        "quadrants": {
            action: measures.subset_measures(details, details.action == action)
            for action in (ACTIONS if np.isfinite(details.trusted).any() else ())
        },
        "slices": {
            value: measures.subset_measures(details, inside)
            | measures.trust_measures(details, inside)
            for value, inside in (slices(details.table.meta, by) if by else {}).items()
        },
    }


def _ambiguity_bins(label: SlotEval, edges: Sequence[float] | None) -> Subsets:
    """Divides the items by the entropy of their label's votes."""
    if np.isnan(label.entropy).all():
        return {}
    if edges is None:
        most = np.log(2 if label.scale else max(len(label.classes), 2))
        edges = (most * np.array([1 / 3, 2 / 3])).tolist()
    lows, highs = [0.0, *sorted(edges)], [*sorted(edges), np.inf]
    return {
        f"{low:.2f} to {high:.2f}" if high < np.inf else f"{low:.2f} and up": (
            (label.entropy >= round(low, 6)) & (label.entropy < round(high, 6))
        )
        for low, high in zip(lows, highs, strict=True)
    }


def slices(meta: Sequence[object], by: str) -> Subsets:
    """Divides the items by a field of their meta, commonest first. The rarest share one slice."""
    fields = [entry if isinstance(entry, Mapping) else {"meta": entry} for entry in meta]
    names = dict.fromkeys(name for entry in fields for name in entry if entry[name] is not None)
    # A column that was nested in a file comes with its parents' names.
    wanted = [n for n in names if column_key(by) in map(column_key, (n, n.rpartition(".")[2]))]
    if not wanted:
        known = f" Their meta has {listed(names)}." if names else ""
        raise CredalError(f"--by: the items have no column, or field of meta, named {by!r}.{known}")
    values = np.array([as_text(x.get(wanted[0])).strip() or "(empty)" for x in fields], object)
    common = [value for value, _ in collections.Counter(values.tolist()).most_common()]
    found = {value: values == value for value in common[:_MOST_SLICES]}
    if rest := common[_MOST_SLICES:]:
        found[f"({len(rest)} rarer values)"] = ~np.any(list(found.values()), axis=0)
    return found


def _ceiling(slots: Sequence[SlotEval]) -> Ceiling:
    if any(slot.scale for slot in slots):
        return Ceiling(reason="not estimated for an ordered scale")
    width = max((slot.votes.shape[1] for slot in slots), default=1)
    blocks = [np.pad(s.votes[~s.exact], ((0, 0), (0, width - s.votes.shape[1]))) for s in slots]
    return noise_ceiling(np.concatenate([np.zeros((0, width)), *blocks]))
