"""Scoring a default model of release 0.1.0, whose ellipsoids are sized by leverage and doubt."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from credal_jax._core.arrays import entropy, softmax
from credal_jax.config import Config
from credal_jax.decisions.calibrators import CalibrationSet, fit_policy
from credal_jax.decisions.policy import Policy, Thresholds
from credal_jax.errors import CredalError
from credal_jax.heads import Inputs
from credal_jax.presets.attention import Attention
from credal_jax.presets.base import Preset
from credal_jax.presets.outputs import Corrections, HeadOutputs, Scores, State

_SPREAD, _MOST_GROWTH = 0.5, 3.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class DefaultVersion1(Attention):
    """It has today's attention heads, no index of training items, and no calibrated bounds."""

    name: ClassVar[str] = "default-version-1"
    margin: ClassVar[float] = 0.0

    bound_samples = Preset.bound_samples
    rank_for_labelling = Preset.rank_for_labelling

    def apply_epistemic(self, variables: PyTree, tokens: Inputs) -> Float[Array, " items"]:
        """Returns each item's ridge leverage, among the training rows' random Fourier features."""
        phase = tokens.mean() @ variables["waves"]
        basis = jnp.concatenate([tokens.mean(), jnp.cos(phase), jnp.sin(phase)], -1)
        return jnp.sum((basis @ variables["whitening"]) ** 2, -1)

    def score(self, state: State, outputs: HeadOutputs, corrections: Corrections) -> Scores:
        mean, head = self.centres(state, outputs, corrections), state.groups.epistemic
        auxiliary, aleatoric = self.ambiguity(state, outputs, corrections, mean)
        aleatoric = jnp.where(state.supervised[None], aleatoric, entropy(auxiliary))
        p = softmax(mean.logits, self.class_mask)
        doubt = jnp.sum(p, -1, where=jnp.arange(p.shape[-1])[None, None] != p.argmax(-1)[..., None])

        levels = np.linspace(0, 1, head["doubt_quantiles"].shape[-1])
        ranks = jax.vmap(lambda x, quantiles: jnp.interp(x, quantiles, levels), (1, 0), 1)
        beyond = jnp.log(jnp.maximum(jnp.asarray(outputs.epistemic), 1e-12)) - head["novel_from"]
        novelty = jnp.maximum(beyond / head["novel_unit"], 0)
        signs = ranks(doubt, head["doubt_quantiles"]) + novelty[:, None]
        level, slope = head["expected"][:, None]
        expected = level + slope * (ranks(aleatoric, head["aleatoric_quantiles"]) - 0.5)
        growth = _SPREAD * (signs - expected)
        growth = _MOST_GROWTH * growth / (_MOST_GROWTH + jnp.abs(growth))
        sigma = jnp.exp(head["size"] + growth[..., None] + head["offset"][None])
        return self.credal_scores(state, mean, sigma, aleatoric, corrections, (p + auxiliary) / 2)

    def calibrate(self, rows: CalibrationSet, config: Config, critical: Sequence[int]) -> Policy:
        for name in ("bound_coverage", "unfamiliar_share", "ambiguous_above"):
            if getattr(config, name) != getattr(Config, name):
                raise CredalError(f"--{name} has no meaning for a model of 0.1.0. Fit it again.")
        thresholds = Thresholds.at_medians(rows.scores.epistemic, rows.scores.aleatoric)
        return fit_policy(self, config, critical, rows, thresholds)
