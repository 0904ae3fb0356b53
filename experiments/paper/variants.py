"""The `paper` preset with other losses, or with its heads joined."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from credal_jax import losses
from credal_jax._geometry import target_width
from credal_jax._masking import centre, softmax
from credal_jax.ellipsoid import probability_bounds
from credal_jax.heads import Ambiguity, Centre, Inputs
from credal_jax.heads.bottleneck import TaskHead
from credal_jax.heads.pooled import Pooled
from credal_jax.heads.signals import real_classes
from credal_jax.routing import Loss, Params, Routes
from credal_jax.training.objectives import Batch, StageObjective, named_losses, output
from credal_jax.training.recipe import Recipe
from credal_jax.votes import majority, vote_entropy, vote_shares

Scalar = Float[Array, ""]
BySlot = Float[Array, "items slots"]

SEPARATE = {"likelihood": "mean", "epistemic": "epistemic", "aleatoric": "aleatoric"}


class _OtherEpistemicLoss(StageObjective):
    @property
    def losses(self) -> Mapping[str, Loss]:
        return {name: self._loss for name in self.routes if name == "epistemic"}

    def _loss(self, params: Params, batch: Batch) -> Scalar:
        votes, mu = batch.given["votes"], output(self.recipe, "mean", params, batch).logits
        sigma = output(self.recipe, "epistemic", params, batch)
        divergence = losses.hausdorff_kl(
            centre(mu, self.recipe.real), sigma, where=self.recipe.real
        )
        voted = (batch.inputs.lengths[:, None] > 0) & votes.any(-1)
        values = self._value(mu, sigma, votes, divergence, batch.weights.beta)
        return losses.masked_mean(values, where=voted & self.recipe.has_ellipsoid[None])

    def _value(self, mu: Array, sigma: Array, votes: Array, kl: BySlot, beta: Any) -> BySlot:
        raise NotImplementedError


class KLAlone(_OtherEpistemicLoss):
    def _value(self, mu: Array, sigma: Array, votes: Array, kl: BySlot, beta: Any) -> BySlot:
        return kl


class ResidualTarget(_OtherEpistemicLoss):
    """Eq. 30: each half-width is pulled towards the error less H, floored at 0."""

    def _value(self, mu: Array, sigma: Array, votes: Array, kl: BySlot, beta: Any) -> BySlot:
        real, truth = self.recipe.real, majority(votes)
        error = 1 - jnp.sum(softmax(mu, real) * truth, -1)
        target = target_width(jnp.maximum(error - vote_entropy(votes), 0))
        miss = jnp.sum(jnp.square(sigma - target[..., None]) * real[None], -1) / real.sum(-1)[None]
        return miss * truth.any(-1) + beta * kl


class PureELBO(_OtherEpistemicLoss):
    """Eq. 19: the least likelihood in the set, and the KL at full weight. It trains both groups."""

    @property
    def routes(self) -> Routes:
        return {"epistemic": ("mean", "epistemic"), "task": "mean"}

    @property
    def losses(self) -> Mapping[str, Loss]:
        return {"epistemic": self._loss, "task": self._task}

    def _value(self, mu: Array, sigma: Array, votes: Array, kl: BySlot, beta: Any) -> BySlot:
        lower, _ = probability_bounds(mu, sigma, where=self.recipe.real)
        return kl - jnp.sum(vote_shares(votes) * jnp.log(lower + 1e-12), -1)

    def _task(self, params: Params, batch: Batch) -> Scalar:
        alone = batch._replace(weights=batch.weights._replace(concept=0.0))
        return named_losses(self.recipe, {"likelihood": "mean"})["likelihood"](params, alone)


class AllAtOnce(StageObjective):
    """The three groups in one stage, each still trained by its own loss alone."""

    @property
    def routes(self) -> Routes:
        penalised = self.recipe.config.decorrelation > 0
        return SEPARATE | ({"decorrelation": ("epistemic", "aleatoric")} if penalised else {})


class SharedHeads(Pooled):
    """One projection and one hidden layer under all three outputs."""

    bottleneck: bool = False

    @nn.compact
    def __call__(self, inputs: Inputs) -> dict[str, Any]:
        size = max(self.classes)
        raw = self._mlp(inputs, 2 * size + 1)
        logits, positive = raw[..., :size], jax.nn.softplus(raw[..., size:]) + 1e-6
        if self.bottleneck:
            concepts = softmax(logits[:, 1:], real_classes(self.classes)[1:])
            logits = logits.at[:, 0].set(TaskHead()(concepts))
        return {
            "mean": Centre(logits, logits[:, None], logits[:, 0]),
            "epistemic": positive[..., :size],
            "aleatoric": Ambiguity(positive[:, None, :, size], None),
        }


@dataclasses.dataclass(frozen=True)
class Summed:
    """The sum of the three losses, on one `network` that gives every group's output."""

    recipe: Recipe
    network: nn.Module

    @property
    def routes(self) -> Routes:
        return {"sum": "mean"}

    @property
    def losses(self) -> Mapping[str, Loss]:
        return {"sum": self._loss}

    def _loss(self, params: Params, batch: Batch) -> Scalar:
        variables = {"params": params["mean"], "constants": batch.constants["mean"]}
        rngs = {} if batch.key is None else {"dropout": batch.key}
        outputs: Any = self.network.apply(variables, batch.inputs, rngs=rngs)
        shown = batch._replace(given={**batch.given, **outputs})
        terms = (loss({}, shown) for loss in named_losses(self.recipe, SEPARATE).values())
        return sum(terms, jnp.zeros(()))
