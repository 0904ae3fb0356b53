"""Implements the interval and evidential heads that the paper calls CreINN and CBDL.

They follow its Appendix K.4, and are not the networks of Wang et al. or of Caprio et al.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import digamma, gammaln
from jaxtyping import Array, Float

from credal_jax import losses
from credal_jax._core.arrays import entropy, masked, softmax
from credal_jax.baselines.bench import Bench
from credal_jax.baselines.estimate import Estimate
from credal_jax.baselines.networks import ClassMask, Family, MaskedLoss, MeanOutput, NetworkOutput
from credal_jax.encoders.features import Indices
from credal_jax.training.step import Batch
from credal_jax.votes import vote_shares

ByClass = Float[Array, "*batch classes"]
Raw = Float[Array | np.ndarray, "*batch numbers classes"]

_WIDTH_PENALTY, _KL_PENALTY = 0.1, 0.01
_STRENGTHS = np.linspace(0.5, 2.0, 7, dtype=np.float32)


def intervals(raw: Raw, class_mask: ClassMask, coherent: bool = False) -> tuple[ByClass, ByClass]:
    """Returns each sigmoid at `mu -+ delta`; if `coherent`, the softmax's range over that box."""
    mu, delta = jnp.asarray(raw[..., 0, :]), jax.nn.softplus(raw[..., 1, :])
    low, high = mu - delta, mu + delta
    if not coherent:
        lower, upper = (masked(jax.nn.sigmoid(end), class_mask)[0] for end in (low, high))
        return lower, upper
    diagonal = np.eye(mu.shape[-1], dtype=bool)

    def against(target: ByClass, rivals: ByClass) -> ByClass:
        logits = jnp.where(diagonal, target[..., None, :], rivals[..., None, :])
        return jnp.diagonal(softmax(logits, class_mask[..., None, :]), axis1=-2, axis2=-1)

    return against(low, high), against(high, low)


def _midpoint_logits(low: ByClass, high: ByClass) -> ByClass:
    return jnp.log(low + high + 1e-30)


def _mean_width(low: ByClass, high: ByClass, class_mask: ClassMask) -> Float[Array, "*batch"]:
    width, mask = masked(high - low, class_mask)
    return width.sum(-1) / mask.sum(-1)


def _interval_loss(raw: NetworkOutput, batch: Batch, class_mask: ClassMask) -> MaskedLoss:
    ends, votes = intervals(raw, class_mask), batch.given["votes"]
    fit = losses.concept_loss(_midpoint_logits(*ends), votes[:, None], where=class_mask)
    return fit + batch.weights.beta * _WIDTH_PENALTY * _mean_width(*ends, class_mask), votes.any(-1)


def read_intervals(outputs: MeanOutput, class_mask: ClassMask, coherent: bool = False) -> Estimate:
    """Takes the intervals' mean width as `epistemic`, and their midpoints as the prediction."""
    ends = intervals(outputs, class_mask, coherent)
    p = softmax(_midpoint_logits(*ends), class_mask)
    return Estimate(*map(np.asarray, (p, _mean_width(*ends, class_mask), entropy(p))))


def _concentrations(raw: Raw, class_mask: ClassMask) -> Float[Array, "strengths *batch classes"]:
    """Returns `evidence + s / K` for each prior strength s, and 0 for padding."""
    evidence, mask = masked(jax.nn.softplus(raw[..., 0, :]), class_mask)
    prior = mask / mask.sum(-1, keepdims=True)
    return jnp.stack([evidence + strength * prior for strength in _STRENGTHS])


def _evidential_loss(raw: NetworkOutput, batch: Batch, class_mask: ClassMask) -> MaskedLoss:
    alpha, mask = masked(_concentrations(raw, class_mask), class_mask)
    total, safe = alpha.sum(-1), jnp.where(mask, alpha, 1)
    log_p = digamma(safe) - digamma(total)[..., None]
    fit = -jnp.sum(vote_shares(batch.given["votes"])[None, :, None] * log_p, -1)
    # The KL divergence from the uniform Dirichlet. A padded class has alpha = 1, and adds nothing.
    kl = gammaln(total) - gammaln(mask.sum(-1)) + jnp.sum((safe - 1) * log_p - gammaln(safe), -1)
    return (fit + batch.weights.beta * _KL_PENALTY * kl).mean(0), batch.given["votes"].any(-1)


def read_evidence(outputs: MeanOutput, class_mask: ClassMask, width: bool = False) -> Estimate:
    """Takes the entropy's range over the priors as `epistemic`, or the credal set's `width`."""
    alpha = _concentrations(outputs, class_mask)
    p = alpha / alpha.sum(-1, keepdims=True)
    entropies = np.asarray(entropy(p))
    epistemic = _STRENGTHS[-1] / alpha[-1].sum(-1) if width else np.ptp(entropies, axis=0)
    return Estimate(np.asarray(p.mean(0)), np.asarray(epistemic), entropies.mean(0))


INTERVALS = Family("creinn", 2, _interval_loss, read_intervals, penalised=True)
EVIDENCE = Family("cbdl", 1, _evidential_loss, read_evidence, penalised=True)


def creinn(bench: Bench, seed: int, rows: Indices, *, coherent: bool = False) -> Estimate:
    return read_intervals(bench._trainer.outputs(INTERVALS, seed, rows), bench.real, coherent)


def cbdl(bench: Bench, seed: int, rows: Indices, *, width: bool = False) -> Estimate:
    return read_evidence(bench._trainer.outputs(EVIDENCE, seed, rows), bench.real, width)
