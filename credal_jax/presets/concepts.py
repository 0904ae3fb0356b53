"""The mean group's output: corrections applied, and what each concept does to the label."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from credal_jax._core.arrays import centre, divide, softmax
from credal_jax.heads import Centre
from credal_jax.presets.outputs import Corrections, Logits
from credal_jax.task import Task

# A lead in logits that leaves the other classes no probability at any temperature.
_CERTAIN = 1e4


class Bottleneck(NamedTuple):
    """The linear layer from the concepts' probabilities to the label, and its weight there.

    A person's answers reach the label through the `answers` kernel, or else through the layer.
    """

    kernel: Float[Array, "concepts classes labels"]
    bias: Float[Array, " labels"]
    weight: float = 1.0
    temperature: Float[Array, ""] | float = 1.0
    answers: Float[Array, "concepts classes labels"] | None = None

    @property
    def for_answers(self) -> Float[Array, "concepts classes labels"]:
        """Maps an answer's departure from the prediction to temperature-scaled label logits."""
        return self.gain * self.kernel if self.answers is None else self.answers

    @property
    def gain(self) -> Float[Array, ""] | float:
        """The factor on the layer's output in the label's temperature-scaled logits."""
        return self.weight / self.temperature


class MeanOutput(NamedTuple):
    """`logits` are temperature-scaled, and `shift` is what corrections added to the label's.

    The other fields are those of `Prediction` and `SlotPrediction`.
    """

    logits: Logits
    shift: Float[Array, "items classes"]
    through_concepts: Float[Array, "items classes"]
    concept_share: Float[Array, " items"]
    contribution: Float[Array, "items slots"]
    influence: Float[Array, "items slots"]

    @classmethod
    def of(cls, logits: Logits) -> "MeanOutput":
        """Returns the output of a model whose label does not go through its concepts."""
        by_class, by_slot = jnp.zeros_like(logits[:, 0]), jnp.zeros_like(logits[..., 0])
        return cls(logits, by_class, by_class, by_slot[:, 0], by_slot, by_slot)


def with_corrections(logits: Logits, corrections: Corrections) -> Logits:
    """Returns logits that are certain of each corrected class."""
    certain = _CERTAIN * jax.nn.one_hot(corrections, logits.shape[-1])
    return jnp.where(corrections[..., None] >= 0, certain, logits)


def mean_output(
    task: Task,
    raw: Centre,
    corrections: Corrections,
    layer: Bottleneck | None,
    temperature: Float[Array, " slots"],
    stacked: Logits | float = 0.0,
) -> MeanOutput:
    """Applies the corrections and the temperatures, and adds another head's `stacked` logits."""
    mask, logits = task.class_mask, with_corrections(raw.logits, corrections)
    if layer is None:
        return MeanOutput.of(logits / temperature[None, :, None] + stacked)
    concepts = softmax(logits, mask)[:, 1:]
    change = (corrections[:, 1:, None] >= 0) * (concepts - softmax(raw.logits, mask)[:, 1:])
    shift = jnp.einsum("nck,ckj->nj", change, layer.for_answers)
    through = raw.through_concepts + jnp.einsum("nck,ckj->nj", change, layer.kernel)
    logits = (logits / temperature[None, :, None] + stacked).at[:, 0].add(shift)
    indirect = centre(layer.gain * raw.through_concepts + shift, mask[0])
    direct = centre(logits[:, 0], mask[0]) - indirect
    lengths = [jnp.linalg.norm(part, axis=-1) for part in (indirect, direct)]
    contribution, influence = _effects(task, layer, concepts, logits[:, 0])
    return MeanOutput(
        logits=logits,
        shift=shift,
        through_concepts=softmax(centre(through, mask[0]), mask[0]),
        concept_share=divide(lengths[0], lengths[0] + lengths[1]),
        contribution=jnp.pad(contribution, ((0, 0), (1, 0))),
        influence=jnp.pad(influence, ((0, 0), (1, 0))),
    )


def _effects(
    task: Task,
    layer: Bottleneck,
    concepts: Float[Array, "items concepts classes"],
    label_logits: Float[Array, "items classes"],
) -> tuple[Float[Array, "items concepts"], Float[Array, "items concepts"]]:
    """Returns each concept's contribution and influence, as `SlotPrediction` defines them."""
    mask, size = task.class_mask, max(task.classes[1:])
    kernel, concepts, own = (
        layer.for_answers[:, :size],
        concepts[..., :size],
        mask[1:, :size],
    )
    label = softmax(label_logits, mask[0])
    added = jnp.einsum("nck,ckj->ncj", concepts, kernel)
    uniform = jnp.einsum("ck,ckj->cj", own / own.sum(-1, keepdims=True), kernel)
    predicted = jax.nn.one_hot(label.argmax(-1), label.shape[-1])[:, None]
    contribution = jnp.sum(centre(added - uniform[None], mask[0]) * predicted, -1)
    answered = softmax(label_logits[:, None, None] + kernel[None] - added[:, :, None], mask[0])
    moved = jnp.abs(answered - label[:, None, None]).sum(-1) / 2
    return contribution, jnp.sum(concepts * moved, -1)
