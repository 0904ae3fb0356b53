"""Defines the baselines' networks, and the families of losses that train them.

The networks are the presets' heads with a plain output layer. Each gives `per_class` numbers for
every class, or with `per_class=0` one number for each slot.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from credal_jax import losses
from credal_jax._core.arrays import softmax
from credal_jax.baselines.estimate import Estimate, entropy
from credal_jax.heads import Inputs
from credal_jax.heads.attention import Attention
from credal_jax.heads.pooled import Pooled
from credal_jax.routing import Loss, Params, Routes
from credal_jax.task import class_mask_of
from credal_jax.training.step import Batch

ClassMask = Bool[np.ndarray, "slots classes"]
NetworkOutput = Float[Array, "items members slots numbers classes"]
MeanOutput = Float[np.ndarray, "rows slots numbers classes"]  # Averaged over the members.
# The loss of each item, member and slot, and a mask of the items' slots that have a target.
MaskedLoss = tuple[Float[Array, "items members slots"], Bool[Array, "items slots"]]


class TokenNetwork(Attention):
    per_class: int = 1

    @nn.compact
    def __call__(self, inputs: Inputs) -> NetworkOutput:
        numbers, classes = (self.per_class, max(self.classes)) if self.per_class else (1, 1)
        outputs = self._read(inputs, numbers * classes)
        return outputs.reshape(*outputs.shape[:-1], numbers, classes)


class PooledNetwork(Pooled):
    per_class: int = 1

    @nn.compact
    def __call__(self, inputs: Inputs) -> NetworkOutput:
        numbers, classes = (self.per_class, max(self.classes)) if self.per_class else (1, 1)
        return self._mlp(inputs, numbers, classes)[:, None]


class Family(NamedTuple):
    """A loss, and the function that turns the outputs of a network trained on it into scores.

    If it is `penalised`, the loss has a penalty, which it scales by `batch.weights.beta`.
    """

    name: str
    per_class: int
    loss: Callable[[NetworkOutput, Batch, ClassMask], MaskedLoss]
    read: Callable[[MeanOutput, ClassMask], Estimate]
    penalised: bool = False


@dataclasses.dataclass(frozen=True)
class FamilyObjective:
    """A family's loss on a network, in the form that the training loop takes."""

    family: Family
    network: nn.Module

    @property
    def routes(self) -> Routes:
        return {self.family.name: "mean"}

    @property
    def losses(self) -> Mapping[str, Loss]:
        return {self.family.name: self._loss}

    def _loss(self, params: Params, batch: Batch) -> Float[Array, ""]:
        rngs = {} if batch.key is None else {"dropout": batch.key}
        raw: Any = self.network.apply({"params": params["mean"]}, batch.inputs, rngs=rngs)
        values, known = self.family.loss(raw, batch, class_mask_of(self.network.classes))
        return losses.masked_mean(values.mean(1), where=known & (batch.inputs.lengths[:, None] > 0))


def _cross_entropy(raw: NetworkOutput, batch: Batch, class_mask: ClassMask) -> MaskedLoss:
    votes = batch.given["votes"]
    return losses.concept_loss(raw[..., 0, :], votes[:, None], where=class_mask), votes.any(-1)


def _read_classifier(outputs: MeanOutput, class_mask: ClassMask) -> Estimate:
    p = np.asarray(softmax(outputs[..., 0, :], class_mask))
    return Estimate(p, 1 - p.max(-1), entropy(p))


def _squared_error(raw: Float[Array, "*batch 1 1"], batch: Batch, _: ClassMask) -> MaskedLoss:
    target = batch.given["entropy"]
    return jnp.square(raw[..., 0, 0] - target[:, None]), target >= 0


def _read_regressor(outputs: Float[np.ndarray, "*batch 1 1"], class_mask: ClassMask) -> Estimate:
    expected = outputs[..., 0, 0]
    return Estimate(np.zeros((len(outputs), *class_mask.shape)), np.zeros_like(expected), expected)


CLASSIFIER = Family("classifier", 1, _cross_entropy, _read_classifier)
REGRESSOR = Family("regressor", 0, _squared_error, _read_regressor)
