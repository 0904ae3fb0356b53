"""What is measured of one run."""

import numpy as np
from jaxtyping import Bool
from scipy import special

from credal_jax.baselines import Estimate
from credal_jax.baselines.estimate import GroundTruth
from credal_jax.data.table import VoteTable, leading
from credal_jax.decisions.policy import ACTIONS, Thresholds
from credal_jax.evaluation import metrics
from credal_jax.evaluation.intervals import Measure
from credal_jax.evaluation.measures import (
    PerItem,
    accuracy_of,
    action_balance,
    measure_of,
)
from experiments.paper.tasks import FOREIGN

BINS = ("low", "medium", "high")


def ambiguity_edges(table: VoteTable, truth: GroundTruth) -> list[float]:
    """Thirds of the largest possible entropy; the rows' tertiles if those fill more bins."""
    observed = truth.of_row(truth.entropy)
    observed = observed[np.isfinite(observed)]
    choices = [np.log(len(table.slots[0].classes)) * np.array([1 / 3, 2 / 3])]
    choices += [np.quantile(observed, [1 / 3, 2 / 3])] if len(observed) else []
    edges = max(choices, key=lambda x: (np.bincount(np.digitize(observed, x)) >= 20).sum())
    return list(edges.round(6).tolist())


def measures_of(estimate: Estimate, table: VoteTable, truth: GroundTruth) -> dict[str, Measure]:
    """Foreign rows have no votes, and count only in the figure that is about them."""
    p, foreign = estimate.probabilities, np.array(table.splits) == FOREIGN
    error = np.where(np.isfinite(truth.answers(p)).all(-1), truth.errors(p), np.nan)
    epistemic, aleatoric = truth.of_row(estimate.epistemic), truth.of_row(estimate.aleatoric)
    entropy, concepts = truth.of_row(truth.entropy), slice(int(truth.has_label), None)
    risk = estimate.risk if estimate.risk is not None and truth.has_label else None
    risk = -truth.answers(p).max(-1) if risk is None else risk
    top = metrics.normalised(leading(table.votes))
    right = np.take_along_axis(top, p.argmax(-1)[..., None], -1)[..., 0]
    right = np.where(np.isfinite(p).all(-1), right, np.nan)

    def annotated(by_slot: PerItem) -> PerItem:
        """The mean over the concepts whose entropy is known."""
        known = np.ma.masked_where(np.isnan(truth.entropy), by_slot)[:, concepts]
        return np.asarray(known.mean(-1).filled(np.nan)) if known.size else np.nan * entropy

    found: dict[str, Measure] = {
        "accuracy": accuracy_of(error=error),
        "concept_accuracy": measure_of(metrics.mean, concepts=right[:, concepts]),
        "rho_aleatoric_entropy": measure_of(metrics.spearman, aleatoric=aleatoric, entropy=entropy),
        "concept_rho_aleatoric_entropy": measure_of(
            metrics.spearman,
            aleatoric=estimate.aleatoric[:, concepts],
            entropy=truth.entropy[:, concepts],
        ),
        "item_rho_aleatoric_entropy": measure_of(
            metrics.spearman,
            aleatoric=annotated(estimate.aleatoric),
            entropy=annotated(truth.entropy),
        ),
        "concept_auroc_epistemic": measure_of(
            metrics.auroc, epistemic=estimate.epistemic[:, concepts], error=1 - right[:, concepts]
        ),
        "rho_epistemic_aleatoric": measure_of(
            metrics.spearman, ~foreign, epistemic=epistemic, aleatoric=aleatoric
        ),
        "rho_epistemic_entropy": measure_of(metrics.spearman, epistemic=epistemic, entropy=entropy),
        "rho_epistemic_error": measure_of(metrics.spearman, epistemic=epistemic, error=error),
        "auroc_epistemic": measure_of(metrics.auroc, epistemic=epistemic, error=error),
        "auroc_risk": measure_of(metrics.auroc, risk=risk, error=error),
        "epistemic_sd": measure_of(lambda x: float(x.std()), ~foreign, epistemic=epistemic),
    }
    if foreign.any():
        found["foreign_auroc"] = measure_of(
            metrics.auroc, epistemic=epistemic, foreign=foreign.astype(float)
        )
    if table.exact[:, 0].all():
        kl = special.rel_entr(table.votes[:, 0], np.maximum(p[:, 0], 1e-12)).sum(-1)
        found["kl_divergence"] = measure_of(metrics.mean, probabilities=kl)
    bins = np.where(np.isnan(entropy), -1, np.digitize(entropy, ambiguity_edges(table, truth)))
    for index, name in enumerate(BINS):
        found[f"auroc_{name}"] = measure_of(
            metrics.auroc, bins == index, epistemic=epistemic, error=error
        )
    return found | _quadrants(epistemic, aleatoric, error, ~foreign)


def _quadrants(
    epistemic: PerItem, aleatoric: PerItem, error: PerItem, own: Bool[np.ndarray, " items"]
) -> dict[str, Measure]:
    """Cut at the scored rows' own medians, which needs none of their votes."""
    medians = Thresholds.at_medians(epistemic[own], aleatoric[own])
    action = np.array(ACTIONS)[medians.quadrants(epistemic, aleatoric)]
    action = np.where(own & np.isfinite(epistemic + aleatoric), action, "")
    return {"quadrant_balance": action_balance(action)} | {
        f"accuracy_{name}": accuracy_of(action == name, error=error) for name in ACTIONS
    }
