"""Defines the figures of an evaluation. Each uses the items on which all its inputs are known.

To add a figure, give it a line in one of the dictionaries here, and a title in `result.TITLES`.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from credal_jax.data.scales import shares_below
from credal_jax.decisions import true_shares
from credal_jax.decisions.policy import ACTIONS
from credal_jax.evaluation import metrics
from credal_jax.evaluation.alignment import Details, SlotEval, row_error
from credal_jax.evaluation.constant import constant_answers
from credal_jax.evaluation.intervals import Distance, Figure, Measure, Rate, Rows
from credal_jax.evaluation.metrics import auroc, mean, spearman
from credal_jax.evaluation.selective import weighted_curve

# NaN where it is not known.
PerItem = Float[np.ndarray, "items *slots"]
Where = Shaped[np.ndarray, " items"] | bool
Measures = dict[str, Measure]

_WHY_ABSENT = {
    "error": "no item has both votes and a prediction for this",
    "entropy": "no item has two votes or more",
    "votes": "there are no votes for this",
}


def _why_absent(inputs: Mapping[str, PerItem]) -> str | None:
    """Says which input no item has, if there is one. Missing votes come first."""
    absent = [name for name, values in inputs.items() if not np.isfinite(values).any()]
    name = min(absent, key=lambda name: name not in _WHY_ABSENT, default=None)
    return name and _WHY_ABSENT.get(name, f"the predictions have no {name}")


def measure_of(statistic: Callable[..., float], where: Where = True, **inputs: PerItem) -> Measure:
    """Applies `statistic` to the named inputs. Inputs with an axis of slots are pooled over it."""
    known = np.asarray(np.isfinite([*inputs.values()]).all(0) & where)
    reason = _why_absent(inputs)

    def measure(rows: Rows) -> tuple[float, int]:
        if reason:
            raise metrics.UndefinedError(reason)
        kept = known[rows]
        return statistic(*(values[rows][kept] for values in inputs.values())), int(kept.sum())

    return measure


def rate_of(where: Where = True, **inputs: PerItem) -> Rate:
    """Measures the mean of the first input, weighted by `where`, if the other inputs are known."""
    trials = np.nan_to_num(1.0 * np.isfinite([*inputs.values()]).all(0) * where)
    events = np.nan_to_num(next(iter(inputs.values()))) * trials
    events, trials = (x.sum(tuple(range(1, x.ndim))) for x in (events, trials))
    return Rate(events, trials, _why_absent(inputs) or "no items")


def accuracy_of(where: Where = True, **error: PerItem) -> Rate:
    return rate_of(where, **{name: 1 - values for name, values in error.items()})


def calibration_error_of(**inputs: Float[np.ndarray, " items"]) -> Distance:
    """Takes the stated probabilities and then the events, each under its name."""
    stated, events = inputs.values()
    known, bins = np.isfinite(stated + events), metrics.equal_mass_bins(stated + 0 * events)

    def gaps(rows: Rows) -> Float[np.ndarray, " bins"]:
        rows = rows[known[rows]]
        totals = np.bincount(bins[rows], stated[rows] - events[rows], bins.max() + 1)
        return totals / max(len(rows), 1)

    observed = gaps(np.arange(len(known)))
    return Distance(
        measure_of(metrics.calibration_error, True, **inputs),
        lambda rows: (float(np.abs(gaps(rows) - observed).sum()), len(rows)),
    )


def f1_of(tallies: Float[np.ndarray, "4 items classes"]) -> Measure:
    """Measures the mean F1 of the classes that have or get any item, from `SlotEval.tallies`."""
    tallies, involved = np.ascontiguousarray(tallies), tallies.any((0, 2))

    def measure(rows: Rows) -> tuple[float, int]:
        counts = np.bincount(rows, minlength=tallies.shape[1])
        recalled, true, correct, predicted = counts @ tallies
        if not (used := true + predicted > 0).any():
            raise metrics.UndefinedError("no item has or gets such a class")
        recall, precision = recalled / true.clip(1e-12), correct / predicted.clip(1e-12)
        f1 = 2 * precision * recall / (precision + recall).clip(1e-12)
        return float(f1[used].mean()), int(counts @ involved)

    return measure


def action_balance(actions: Shaped[np.ndarray, " items"]) -> Measure:
    """Measures how evenly the four actions are used, among the items that have one."""
    index = np.select([actions == action for action in ACTIONS], [0.0, 1.0, 2.0, 3.0], np.nan)
    return measure_of(lambda x: metrics.balance(np.bincount(x.astype(int), None, 4)), action=index)


def overall_measures(details: Details) -> Measures:
    """Measures whole rows: by their label, or with no label by all their concepts."""
    label, error, entropy = details.label, details.error, details.entropy
    epistemic, aleatoric = label.epistemic, label.aleatoric
    votes = np.where(label.votes.any(-1), label.votes.sum(-1), np.nan)
    brier = label.brier_parts.sum(0)
    exact = (label.truth * label.label).sum(-1)
    constant = row_error(list(constant_answers(details.answers).values()))
    from_concepts = (label.truth * label.accepted(label.label_from_concepts)).sum(-1)
    concepts = concept_measures(list(details.concepts.values()), len(error))
    return {
        **trust_measures(details),
        "accuracy": accuracy_of(error=error),
        **({"exact_accuracy": rate_of(error=exact)} if label.tolerance else {}),
        "majority_baseline": accuracy_of(error=constant),
        "macro_f1": f1_of(label.tallies),
        **set_measures(details),
        **rating_measures(label),
        **{f"concept_{name}": measure for name, measure in concepts.items()},
        "concept_path_accuracy": rate_of(label_from_concepts=from_concepts),
        "concept_share": measure_of(mean, concept_share=label.concept_share),
        "brier": measure_of(lambda x, n: mean(x * n) / mean(n), probabilities=brier, votes=votes),
        **reducible_measures(details),
        "calibration_error": calibration_error_of(probabilities=label.confidence, error=exact),
        "rho_aleatoric_entropy": measure_of(spearman, aleatoric=aleatoric, entropy=entropy),
        "rho_epistemic_aleatoric": measure_of(spearman, epistemic=epistemic, aleatoric=aleatoric),
        "rho_epistemic_entropy": measure_of(spearman, epistemic=epistemic, entropy=entropy),
        "rho_epistemic_error": measure_of(spearman, epistemic=epistemic, error=error),
        **error_aurocs(details),
        "auroc_risk": measure_of(auroc, risk=label.risk, error=error),
        "auroc_epistemic_unanimous": error_aurocs(details, entropy == 0)["auroc_epistemic"],
        "risk_calibration_error": calibration_error_of(risk=label.risk, error=error),
        "label_set_coverage": rate_of(
            label_set=(label.label_set * label.truth).sum(-1), votes=votes
        ),
        "label_set_size": measure_of(mean, label_set=label.label_set.sum(-1)),
        "bound_width": measure_of(mean, bounds=label.width),
        "quadrant_balance": action_balance(details.action),
    }


def trust_measures(details: Details, where: Where = True) -> Measures:
    return {
        "trusted_share": rate_of(where, action=details.trusted),
        "trusted_error": rate_of(where * details.trusted, error=details.error),
    }


def error_aurocs(details: Details, where: Where = True) -> Measures:
    """Measures how well each score detects errors."""
    label, error = details.label, details.error
    doubt = -label.probabilities.max(-1)
    return {
        "auroc_epistemic": measure_of(auroc, where, epistemic=label.epistemic, error=error),
        "auroc_max_probability": measure_of(auroc, where, probabilities=doubt, error=error),
    }


def reducible_measures(details: Details, where: Where = True) -> Measures:
    """Divides the Brier score between the model and the annotators, summed over a row's slots."""
    (distance, disagreement), predicted = details.brier_parts, details.label.reducible
    return {
        "mean_reducible": measure_of(mean, where & np.isfinite(distance), reducible=predicted),
        "measured_reducible": measure_of(mean, where, probabilities=distance),
        "disagreement": measure_of(mean, where, probabilities=disagreement),
    }


def subset_measures(details: Details, inside: Bool[np.ndarray, " items"]) -> Measures:
    """Measures a subset's share of the items, its accuracy and its mean vote entropy."""
    return {
        "share": rate_of(inside=inside.astype(float)),
        "accuracy": accuracy_of(inside, error=details.error),
        "entropy": measure_of(mean, inside, entropy=details.entropy),
    }


def set_measures(details: Details) -> Measures:
    """Measures the predicted sets of labels, and the commonest set as a constant answer."""
    if not (slots := {name: slot for name, slot in details.concepts.items() if slot.in_set}):
        return {}
    found: Measures = {}
    macro = "set_macro_f1" if details.label.votes.any() else "macro_f1"
    for prefix, answers in {"": slots, "constant_": constant_answers(slots)}.items():
        tallies = np.stack([slot.tallies[..., 1] for slot in answers.values()], -1)
        found[f"{prefix}exact_match"] = accuracy_of(error=row_error(list(answers.values())))
        found[f"{prefix}micro_f1"] = f1_of(tallies.sum(-1, keepdims=True))
        found["constant_macro_f1" if prefix else macro] = f1_of(tallies)
    return found


def precision_and_recall(slot: SlotEval, k: int) -> Measures:
    """Measures class k. An item whose votes are tied belongs in equal parts to the tied classes."""
    recalled, true, correct, predicted = slot.tallies[..., k]
    return {
        "recall": Rate(recalled, true),
        "precision": Rate(correct, predicted),
        "f1": f1_of(slot.tallies[..., k : k + 1]),
    }


def class_measures(details: Details, k: int) -> Measures:
    label, trusted = details.label, details.trusted
    in_class, right = label.truth[:, k], label.accepted(label.label)[:, k]
    return precision_and_recall(label, k) | {
        "caught": rate_of(in_class, action=trusted * right),
        "label_set_coverage": rate_of(in_class, label_set=label.label_set[:, k]),
        "let_through": rate_of(in_class, action=trusted * (1 - right)),
    }


def concept_measures(concepts: Sequence[SlotEval], items: int) -> Measures:
    """Pools all annotated pairs of an item and one of `concepts`."""
    error, entropy, epistemic, aleatoric = (
        np.array([getattr(one, field) for one in concepts]).reshape(-1, items).T
        for field in ("error", "entropy", "epistemic", "aleatoric")
    )
    return {
        "accuracy": accuracy_of(error=error),
        "rho_aleatoric_entropy": measure_of(spearman, aleatoric=aleatoric, entropy=entropy),
        "auroc_epistemic": measure_of(auroc, epistemic=epistemic, error=error),
    }


def rating_measures(slot: SlotEval) -> Measures:
    """Compares an ordered slot's rating and probabilities with its votes."""
    if not slot.scale:
        return {}
    # Rounding makes equal means tie.
    rating, voted = slot.predicted_rating, slot.mean_value(slot.votes).round(9)
    (p, widths), (q, _) = (shares_below(x, slot.scale) for x in (slot.probabilities, slot.votes))
    distance = np.abs(p - q) @ widths + 0 * slot.probabilities.sum(-1)
    return {
        "mean_absolute_error": measure_of(
            lambda a, b: mean(abs(a - b)), rating=rating, votes=voted
        ),
        "rank_correlation": measure_of(spearman, rating=rating, votes=voted),
        "wasserstein_distance": measure_of(mean, np.isfinite(voted), probabilities=distance),
    }


def critical_measures(details: Details, critical: list[int]) -> Measures:
    """Measures the critical items that get a safe label, and selective prediction by each score."""
    label, trusted = details.label, details.trusted
    is_critical, safe = label.truth[:, critical].sum(-1), 1 - label.label[:, critical].sum(-1)

    def area(scores: PerItem, at_risk: PerItem, missed: PerItem) -> float:
        if not at_risk.any():
            raise metrics.UndefinedError("no item is of a critical class")
        return weighted_curve(scores, at_risk, missed).area

    def deferring(**score: PerItem) -> Measure:
        return measure_of(area, **score, votes=is_critical, error=is_critical * safe)

    doubt, probability = label.epistemic_by_class[:, critical], label.probabilities[:, critical]
    return {
        "critical_missed": rate_of(is_critical, error=safe),
        "critical_missed_and_trusted": rate_of(is_critical, action=safe * trusted, error=safe),
        "critical_deferred": rate_of(is_critical, action=1 - trusted),
        "critical_ausc_by_class": deferring(epistemic_by_class=doubt.max(-1)),
        "critical_ausc_epistemic": deferring(epistemic=label.epistemic),
        "critical_ausc_probability": deferring(probabilities=probability.sum(-1)),
    }


def bound_coverage(label: SlotEval, units: Int[np.ndarray, " items"]) -> Figure:
    """Estimates how often the likeliest classes' bounds hold the annotators' true share."""
    inputs = {"bounds": label.width + label.confidence, "entropy": label.entropy}
    if not (rows := np.flatnonzero(np.isfinite([*inputs.values()]).all(0))).size:
        return Figure(None, reason=_why_absent(inputs) or "no items")
    rows = rows[true_shares.most_informative(label.votes[rows], label.exact[rows])]
    p = label.probabilities[rows]
    truth = true_shares.true_share_draws(
        true_shares.Shares.of(p, label.votes[rows], label.exact[rows])
    )
    top = true_shares.likeliest(p, true_shares.COUNTED_CLASSES)
    lower, upper = (np.take_along_axis(x[rows], top, -1) for x in (label.lower, label.upper))
    held = ((lower <= truth) & (truth <= upper)).mean(-1)
    # What the votes leave open about these items, and the sampling of their units of evidence.
    by_unit = np.bincount(units[rows], held.mean(0) - held.mean()) / len(rows)
    value, reach = float(held.mean()), 1.96 * float(np.sqrt(held.mean(1).var() + by_unit @ by_unit))
    return Figure(value, max(value - reach, 0.0), min(value + reach, 1.0), len(rows))
