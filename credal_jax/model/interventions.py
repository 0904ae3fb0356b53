"""The path from the concepts to the label: what each adds, and what correcting one would do."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from credal_jax._masking import centre, softmax
from credal_jax.heads import Centre
from credal_jax.heads.attention import OPEN_CONCEPT_WEIGHT, TASK_GAIN
from credal_jax.training.recipe import Recipe, Variables

Corrections = Int[Array, "items slots"]
ByConcept = Float[Array, "items concepts"]

# A lead in logits that leaves the other classes nothing at any temperature.
_CERTAIN = 1e4


class Path(NamedTuple):
    """The linear layer on the concepts' probabilities, and its scale in the label's logits."""

    kernel: Float[Array, "concepts classes labels"]
    bias: Float[Array, " labels"]
    weight: float
    temperature: Float[Array, ""] | float

    @classmethod
    def of(cls, recipe: Recipe, variables: Variables) -> "Path":
        mean, gain = variables["mean"], 1.0 if recipe.paper else TASK_GAIN
        return cls(
            gain * mean["params"]["task"]["kernel"],
            gain * mean["params"]["task"]["bias"],
            1.0 if recipe.strict else OPEN_CONCEPT_WEIGHT,
            1.0 if recipe.paper else mean["constants"]["temperature"][0],
        )

    @property
    def scale(self) -> Float[Array, ""] | float:
        return self.weight / self.temperature


def corrected(
    recipe: Recipe, variables: Variables, outputs: dict[str, PyTree], corrections: Corrections
) -> dict[str, PyTree]:
    """The groups' outputs with some concepts set to a class; -1 leaves a slot as it is."""
    mean: Centre = outputs["mean"]
    certain = _CERTAIN * jax.nn.one_hot(corrections, mean.logits.shape[-1])
    known = corrections[..., None] >= 0
    logits, through = jnp.where(known, certain, mean.logits), mean.through_concepts
    second = outputs["aleatoric"].logits
    if second is not None:
        second = jnp.where(known[:, None], certain[:, None], second)
    if recipe.has_bottleneck:
        path = Path.of(recipe, variables)
        change = known * (softmax(logits, recipe.real) - softmax(mean.logits, recipe.real))
        shift = jnp.einsum("nck,ckj->nj", change[:, 1:], path.kernel)
        logits, through = logits.at[:, 0].add(path.weight * shift), through + shift
        if second is not None:  # The second opinion behind `risk` is told as well.
            temperature = variables["aleatoric"]["constants"]["temperature"][0]
            second = second.at[:, :, 0].add(temperature * path.scale * shift[:, None])
    return outputs | {
        "mean": mean._replace(logits=logits, through_concepts=through),
        "aleatoric": outputs["aleatoric"]._replace(logits=second),
    }


def effects(
    recipe: Recipe, path: Path, mean: Centre, label_logits: Float[Array, "items classes"]
) -> tuple[ByConcept, ByConcept]:
    """Each concept's contribution and influence, as `SlotPrediction` defines them."""
    real, kernel = recipe.real, path.scale * path.kernel
    concepts, label = softmax(mean.logits, real)[:, 1:], softmax(label_logits, real[0])
    own = jnp.einsum("nck,ckj->ncj", concepts, kernel)
    undecided = jnp.einsum("ck,ckj->cj", real[1:] / real[1:].sum(-1, keepdims=True), kernel)
    towards = jax.nn.one_hot(label.argmax(-1), label.shape[-1])[:, None]
    contribution = jnp.sum(centre(own - undecided[None], real[0]) * towards, -1)
    answered = softmax(label_logits[:, None, None] + kernel[None] - own[:, :, None], real[0])
    moved = jnp.abs(answered - label[:, None, None]).sum(-1) / 2
    return contribution, jnp.sum(concepts * moved, -1)
