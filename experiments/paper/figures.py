"""What is measured of one run."""

import numpy as np
from scipy import special

from credal_jax.baselines import Estimate
from credal_jax.baselines.estimate import Truth
from credal_jax.data.table import VoteTable, leading
from credal_jax.decisions.actions import ACTIONS, Thresholds
from credal_jax.evaluation import metrics
from credal_jax.evaluation.intervals import Measure
from credal_jax.evaluation.measures import Column, accuracy, action_balance, error_auroc, over
from experiments.paper.tasks import FOREIGN

BINS = ("low", "medium", "high")


def ambiguity_edges(table: VoteTable, truth: Truth) -> list[float]:
    """Thirds of the largest possible entropy; the rows' tertiles if those fill more bins."""
    observed = truth.of_row(truth.entropy)
    observed = observed[np.isfinite(observed)]
    choices = [np.log(len(table.slots[0].classes)) * np.array([1 / 3, 2 / 3])]
    choices += [np.quantile(observed, [1 / 3, 2 / 3])] if len(observed) else []
    edges = max(choices, key=lambda x: (np.bincount(np.digitize(observed, x)) >= 20).sum())
    return list(edges.round(6).tolist())


def measures_of(estimate: Estimate, table: VoteTable, truth: Truth) -> dict[str, Measure]:
    """Foreign rows have no votes, and count only in the figure that is about them."""
    p, foreign = estimate.probabilities, np.array(table.splits) == FOREIGN
    error = np.where(np.isfinite(truth.answers(p)).all(-1), truth.errors(p), np.nan)
    epistemic, aleatoric = truth.of_row(estimate.epistemic), truth.of_row(estimate.aleatoric)
    entropy, concepts = truth.of_row(truth.entropy), slice(int(truth.has_label), None)
    risk = estimate.risk if estimate.risk is not None and truth.has_label else None
    risk = -truth.answers(p).max(-1) if risk is None else risk
    top = leading(table.votes)
    right = np.take_along_axis(top, p.argmax(-1)[..., None], -1)[..., 0]
    right = np.where(top.any(-1) & np.isfinite(p).all(-1), right, np.nan)

    def annotated(by_slot: Column) -> Column:
        """The mean over the concepts whose entropy is known."""
        known = np.ma.masked_where(np.isnan(truth.entropy), by_slot)[:, concepts]
        return np.asarray(known.mean(-1).filled(np.nan)) if known.size else np.nan * entropy

    found = {
        "accuracy": over(accuracy, error=error),
        "concept_accuracy": over(metrics.mean, concepts=right[:, concepts]),
        "rho_aleatoric_entropy": over(metrics.spearman, aleatoric=aleatoric, entropy=entropy),
        "concept_rho_aleatoric_entropy": over(
            metrics.spearman,
            aleatoric=estimate.aleatoric[:, concepts],
            entropy=truth.entropy[:, concepts],
        ),
        "item_rho_aleatoric_entropy": over(
            metrics.spearman,
            aleatoric=annotated(estimate.aleatoric),
            entropy=annotated(truth.entropy),
        ),
        "concept_auroc_epistemic": over(
            error_auroc, epistemic=estimate.epistemic[:, concepts], error=1 - right[:, concepts]
        ),
        "rho_epistemic_aleatoric": over(
            metrics.spearman, ~foreign, epistemic=epistemic, aleatoric=aleatoric
        ),
        "rho_epistemic_entropy": over(metrics.spearman, epistemic=epistemic, entropy=entropy),
        "rho_epistemic_error": over(metrics.spearman, epistemic=epistemic, error=error),
        "auroc_epistemic": over(error_auroc, epistemic=epistemic, error=error),
        "auroc_risk": over(error_auroc, risk=risk, error=error),
        "epistemic_sd": over(lambda x: float(x.std()), ~foreign, epistemic=epistemic),
    }
    if foreign.any():
        found["foreign_auroc"] = over(
            error_auroc, epistemic=epistemic, foreign=foreign.astype(float)
        )
    if table.exact[:, 0].all():
        kl = special.rel_entr(table.votes[:, 0], np.maximum(p[:, 0], 1e-12)).sum(-1)
        found["kl_divergence"] = over(metrics.mean, probabilities=kl)
    bins = np.where(np.isnan(entropy), -1, np.digitize(entropy, ambiguity_edges(table, truth)))
    for index, name in enumerate(BINS):
        found[f"auroc_{name}"] = over(error_auroc, bins == index, epistemic=epistemic, error=error)
    return found | _quadrants(epistemic, aleatoric, error, ~foreign)


def _quadrants(
    epistemic: Column, aleatoric: Column, error: Column, own: Column
) -> dict[str, Measure]:
    """Cut at the scored rows' own medians, which needs none of their votes."""
    action = Thresholds.at_medians(epistemic[own], aleatoric[own]).actions(epistemic, aleatoric)
    action = np.where(own & np.isfinite(epistemic + aleatoric), action, "")
    return {"quadrant_balance": action_balance(action)} | {
        f"accuracy_{name}": over(accuracy, action == name, error=error) for name in ACTIONS
    }
