"""The `paper` preset with other losses, another mean head, or its heads joined."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from credal_jax import losses
from credal_jax._core.arrays import centre, softmax
from credal_jax._core.geometry import target_width
from credal_jax.ellipsoid import probability_bounds
from credal_jax.heads import Ambiguity, Centre, Inputs
from credal_jax.heads.bottleneck import TaskHead
from credal_jax.heads.pooled import Pooled
from credal_jax.presets.paper import Paper
from credal_jax.routing import Loss, Params, Routes
from credal_jax.task import class_mask_of
from credal_jax.training.stages import RoutedLosses, Variables
from credal_jax.training.step import Batch
from credal_jax.votes import majority, vote_entropy, vote_shares

Scalar = Float[Array, ""]
BySlot = Float[Array, "items slots"]

SEPARATE: dict[str, Any] = {
    "likelihood": "mean",
    "epistemic": "epistemic",
    "aleatoric": "aleatoric",
}


class _OtherEpistemicLoss(Paper):
    def epistemic_loss(self, params: Params, batch: Batch) -> Scalar:
        votes, mu = batch.given["votes"], self.output("mean", params, batch).logits
        sigma = self.output("epistemic", params, batch)
        divergence = losses.hausdorff_kl(centre(mu, self.class_mask), sigma, where=self.class_mask)
        voted = (batch.inputs.lengths[:, None] > 0) & votes.any(-1)
        values = self._value(mu, sigma, votes, divergence, batch.weights.beta)
        return losses.masked_mean(values, where=voted & self.has_ellipsoid[None])

    def _value(self, mu: Array, sigma: Array, votes: Array, kl: BySlot, beta: Any) -> BySlot:
        raise NotImplementedError


class KLAlone(_OtherEpistemicLoss):
    def _value(self, mu: Array, sigma: Array, votes: Array, kl: BySlot, beta: Any) -> BySlot:
        return kl


class ResidualTarget(_OtherEpistemicLoss):
    """Eq. 30: each half-width is pulled towards the error less H, floored at 0."""

    def _value(self, mu: Array, sigma: Array, votes: Array, kl: BySlot, beta: Any) -> BySlot:
        real, truth = self.class_mask, majority(votes)
        error = 1 - jnp.sum(softmax(mu, real) * truth, -1)
        target = target_width(jnp.maximum(error - vote_entropy(votes), 0))
        miss = jnp.sum(jnp.square(sigma - target[..., None]) * real[None], -1) / real.sum(-1)[None]
        return miss * truth.any(-1) + beta * kl


class PureELBO(_OtherEpistemicLoss):
    """Eq. 19: the least likelihood in the set, and the KL at full weight. It trains both groups."""

    def _value(self, mu: Array, sigma: Array, votes: Array, kl: BySlot, beta: Any) -> BySlot:
        lower, _ = probability_bounds(mu, sigma, where=self.class_mask)
        return kl - jnp.sum(vote_shares(votes) * jnp.log(lower + 1e-12), -1)

    def task_loss(self, params: Params, batch: Batch) -> Scalar:
        alone = batch._replace(weights=batch.weights._replace(concept=0.0))
        return self.likelihood_loss(params, alone)


class UnprojectedMean(Paper):
    """The mean head reads the whole pooled vector, and its label layer has a gain of 4."""

    def _for(self, group: str) -> Paper:
        paper = Paper(**vars(self))
        return dataclasses.replace(paper, projection="none") if group == "mean" else paper

    def initial_variables(self, seed: int, width: int, *groups: str) -> Variables:
        return {g: self._for(g).initial_variables(seed, width, g)[g] for g in groups}

    def apply_head(
        self, group: str, variables: PyTree, inputs: Inputs, rngs: PyTree = None
    ) -> PyTree:
        output = self._for(group).apply_head(group, variables, inputs, rngs)
        if group != "mean":
            return output
        logits = output.logits.at[:, 0].multiply(4)
        return Centre(logits, logits[:, None], logits[:, 0])


def all_at_once(method: Paper) -> RoutedLosses:
    """Returns the three groups' losses for one stage. Each still trains its own group alone."""
    return RoutedLosses(method, **SEPARATE | method.coupled_routes)


class SharedHeads(Pooled):
    """One projection and one hidden layer under all three outputs."""

    bottleneck: bool = False

    @nn.compact
    def __call__(self, inputs: Inputs) -> dict[str, Any]:
        size = max(self.classes)
        raw = self._mlp(inputs, 2 * size + 1)
        logits, positive = raw[..., :size], jax.nn.softplus(raw[..., size:]) + 1e-6
        if self.bottleneck:
            concepts = softmax(logits[:, 1:], class_mask_of(self.classes)[1:])
            logits = logits.at[:, 0].set(TaskHead()(concepts))
        return {
            "mean": Centre(logits, logits[:, None], logits[:, 0]),
            "epistemic": positive[..., :size],
            "aleatoric": Ambiguity(positive[:, None, :, size], None),
        }


@dataclasses.dataclass(frozen=True)
class Summed:
    """The sum of the three losses, on one `network` that gives every group's output."""

    method: Paper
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
        terms = (getattr(self.method, f"{name}_loss")({}, shown) for name in SEPARATE)
        return sum(terms, jnp.zeros(()))
