"""A family is one way to train a network: its loss, its read-out, and its tuning trials."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree

from credal_jax import losses
from credal_jax._core.arrays import softmax
from credal_jax.baselines.estimate import Estimate, entropy
from credal_jax.baselines.networks import NetworkOutput
from credal_jax.routing import Loss, Params, Routes
from credal_jax.task import class_mask_of
from credal_jax.training.step import Batch

ClassMask = Bool[np.ndarray, "slots classes"]
# A multiple of a family's penalty.
Penalty = Float[ArrayLike, ""]
Outputs = Float[np.ndarray, "rows slots numbers classes"]


class Trial(NamedTuple):
    """Multiples of the preset's learning rate and of the family's penalty, and a weight decay."""

    rate: float = 1.0
    decay: float | None = None
    penalty: float = 1.0


class Family(NamedTuple):
    """`loss` takes the network's output, the targets, the class mask and the penalty's multiple.

    It returns a value for each item, member and slot, and where that value counts.
    """

    name: str
    per_class: int
    loss: Callable[[NetworkOutput, Mapping[str, PyTree], ClassMask, Penalty], tuple[Array, Array]]
    read: Callable[[Outputs, ClassMask], Estimate]
    penalised: bool = False

    def trials(self, decay: float) -> list[Trial]:
        """Four for each: two learning rates, and two penalties or else two weight decays."""
        other = Trial(penalty=0.1) if self.penalised else Trial(decay=0.01 if decay > 0.1 else 0.3)
        return [one._replace(rate=rate) for rate in (1.0, 1 / 3) for one in (Trial(), other)]


@dataclasses.dataclass(frozen=True)
class FamilyObjective:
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
        class_mask = class_mask_of(self.network.classes)
        values, known = self.family.loss(raw, batch.given, class_mask, batch.weights.beta)
        return losses.masked_mean(values.mean(1), where=known & (batch.inputs.lengths[:, None] > 0))


def _cross_entropy(
    raw: NetworkOutput, given: Mapping[str, PyTree], class_mask: ClassMask, _: Penalty
) -> tuple[Array, Array]:
    votes = given["votes"]
    return losses.concept_loss(raw[..., 0, :], votes[:, None], where=class_mask), votes.any(-1)


def _read_classifier(outputs: Outputs, class_mask: ClassMask) -> Estimate:
    p = np.asarray(softmax(outputs[..., 0, :], class_mask))
    return Estimate(p, 1 - p.max(-1), entropy(p))


def _squared_error(
    raw: Float[Array, "items members slots 1 1"],
    given: Mapping[str, PyTree],
    _: ClassMask,
    __: Penalty,
) -> tuple[Array, Array]:
    target = given["entropy"]
    return jnp.square(raw[..., 0, 0] - target[:, None]), target >= 0


def _read_regressor(
    outputs: Float[np.ndarray, "rows slots 1 1"], class_mask: ClassMask
) -> Estimate:
    expected = outputs[..., 0, 0]
    return Estimate(np.zeros((len(outputs), *class_mask.shape)), np.zeros_like(expected), expected)


CLASSIFIER = Family("classifier", 1, _cross_entropy, _read_classifier)
REGRESSOR = Family("regressor", 0, _squared_error, _read_regressor)
