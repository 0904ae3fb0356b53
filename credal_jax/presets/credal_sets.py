"""Each slot's probability bounds, and the per-class decomposition of its credal set."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from credal_jax import perclass
from credal_jax._core.arrays import softmax
from credal_jax._core.extremes import FEW_CLASSES
from credal_jax.ellipsoid import probability_bounds
from credal_jax.heads.bottleneck import label_bounds
from credal_jax.presets.concepts import Bottleneck, MeanOutput
from credal_jax.presets.outputs import BySlot, Logits, Scores, State, choose_classes, margin_risk
from credal_jax.task import Task

# Each slot's `sigma`, or its `scale_tril` with one more axis of classes.
Scale = Float[Array, "items slots classes ..."]
Points = Float[Array | np.ndarray, "draws slots classes"]


class CredalSets(NamedTuple):
    lower: Float[Array, "items slots classes"]
    upper: Float[Array, "items slots classes"]
    by_class: Float[Array, "items slots classes"]
    skewed: Bool[Array, "items slots"]


def ball_points(task: Task) -> Float[np.ndarray, "draws slots classes"]:
    """Returns points spread evenly through each slot's unit ball, in antithetic pairs."""
    generator = np.random.default_rng(0)
    half = max(64, 2 * max(task.classes))
    points = np.zeros((half, *task.class_mask.shape), np.float32)
    for slot, classes in enumerate(task.classes):
        radii = generator.permutation((np.arange(half) + 0.5) / half)[:, None] ** (1 / classes)
        x = generator.normal(size=(half, classes))
        # Whitened, since a fixed random sample would favour some classes in every prediction.
        for _ in range(20):
            left, _, right = np.linalg.svd(x, full_matrices=False)
            x = left @ right
            x *= radii / np.linalg.norm(x, axis=-1, keepdims=True)
        points[:, slot, :classes] = x
    return np.concatenate([points, -points])


def scale_keywords(scale: Scale) -> dict[str, PyTree]:
    """Returns an epistemic group's output as the keywords of the pure functions."""
    return {"sigma": None, "scale_tril": scale} if scale.ndim == 4 else {"sigma": scale}


def credal_scores(
    task: Task,
    state: State,
    mean: MeanOutput,
    scale: Scale,
    *,
    epistemic: BySlot,
    aleatoric: BySlot,
    aleatoric_slots: Bool[Array | np.ndarray, " slots"],
    corrected: Bool[Array, "items slots"],
    for_risk: Float[Array, "items slots classes"] | None = None,
    margin: float = 0.0,
    strict: Bottleneck | None = None,
) -> Scores:
    """Returns the scores of the credal sets `softmax(mean.logits + scale u)`, for `|u| <= radius`.

    Args:
      task: The slots.
      state: Has the radius, and the points that the per-class scores are computed from.
      mean: The centres of the ellipsoids.
      scale: Their shapes.
      epistemic: Their sizes.
      aleatoric: Each slot's expected vote entropy.
      aleatoric_slots: The slots that a row's `aleatoric` averages, if there are any.
      corrected: The concepts that a person has set.
      for_risk: The probabilities that the raw risk is computed from. By default the predicted ones.
      margin: How far `lower` and `upper` reach beyond the ellipsoid's bounds.
      strict: The layer through which the label's set follows from the concepts', if it does.
    """
    mask, logits, radius = task.class_mask, mean.logits, state.radius
    widened = scale if radius is None else scale * radius.reshape(1, -1, *[1] * (scale.ndim - 2))
    if strict:
        sets = through_bottleneck(mask, strict, logits, scale, widened, state.points)
        epistemic = epistemic.at[:, 0].set(epistemic[:, 1:].mean(-1))
    else:
        sets = slots_by_size(
            task, logits, scale, None if state.without_bounds else widened, state.points
        )
    p, margins = softmax(logits, mask), margin * (mask[None] & ~corrected[..., None])
    choices, aleatoric = choose_classes(task, p), jnp.where(corrected, 0, aleatoric)
    averaged = jnp.where(jnp.any(aleatoric_slots), aleatoric_slots, task.primary_slots)
    fields: dict[str, PyTree] = {
        "probabilities": p,
        "choices": choices,
        "lower": jnp.clip(sets.lower - margins, 0, p),
        "upper": jnp.clip(sets.upper + margins, p, 1),
        "by_class": sets.by_class,
        "skewed": sets.skewed,
        "epistemic": epistemic,
        "aleatoric": aleatoric,
        "raw_risk": margin_risk(p if for_risk is None else for_risk, choices),
        "row_epistemic": epistemic[:, task.primary_slots].mean(-1),
        "row_aleatoric": aleatoric.mean(-1, where=averaged[None]),
        "through_concepts": mean.through_concepts,
        "concept_share": mean.concept_share,
        "contribution": mean.contribution,
        "influence": mean.influence,
        "corrected": corrected,
    }
    return Scores(**fields)


def size_groups(task: Task) -> list[tuple[Int[np.ndarray, " _slots"], int]]:
    """Returns slots that are solved together, with their most classes.

    Small slots are kept apart from a large one, so that they are not padded to its size.
    """
    classes = np.array(task.classes)
    kinds = np.digitize(classes, [3, FEW_CLASSES + 1]) * (classes.max() > FEW_CLASSES)
    groups = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
    return [(slots, int(classes[slots].max())) for slots in groups]


def slots_by_size(
    task: Task, logits: Logits, scale: Scale, widened: Scale | None, points: Points
) -> CredalSets:
    """The bounds are those of the `widened` ellipsoids. With None, they are the probabilities."""
    groups, parts = size_groups(task), []
    for slots, size in groups:
        mask, padding = (
            task.class_mask[slots, :size],
            ((0, 0), (0, 0), (0, logits.shape[-1] - size)),
        )
        centres, own, wide, draws = (
            jnp.asarray(x)[:, slots, *[slice(size)] * (x.ndim - 2)]
            for x in (logits, scale, scale if widened is None else widened, points)
        )
        if widened is None:
            bounds = (softmax(centres, mask),) * 2
        else:
            bounds = probability_bounds(centres, **scale_keywords(wide), where=mask)
        found = perclass.decompose(_draws(mask, centres, own, draws), where=mask)
        parts.append([*(jnp.pad(x, padding) for x in (*bounds, found.contribution)), found.skewed])
    order = np.argsort(np.concatenate([slots for slots, _ in groups]))
    return CredalSets(*(jnp.concatenate(xs, 1)[:, order] for xs in zip(*parts, strict=True)))


def through_bottleneck(
    mask: Bool[np.ndarray, "slots classes"],
    layer: Bottleneck,
    logits: Logits,
    scale: Scale,
    widened: Scale,
    points: Points,
) -> CredalSets:
    """The label has no ellipsoid of its own: its set is propagated from the concepts'."""
    kernel, bias, shape = (
        layer.gain * layer.kernel,
        layer.gain * layer.bias,
        scale_keywords(widened),
    )
    lower, upper = probability_bounds(logits, **shape, where=mask)
    low, high = probability_bounds(logits, **shape, where=mask, certified=True)
    propagate = jax.vmap(label_bounds, (None, None, 0, 0, None))
    least, most = propagate(kernel, bias, low[:, 1:], high[:, 1:], jnp.asarray(mask[0]))
    draws = _draws(mask, logits, scale, points)
    through = jnp.einsum("dnck,ckj->dnj", draws[:, :, 1:], kernel) + bias[None, None]
    found = perclass.decompose(draws.at[:, :, 0].set(softmax(through, mask[0])), where=mask)
    return CredalSets(
        lower.at[:, 0].set(least), upper.at[:, 0].set(most), found.contribution, found.skewed
    )


def _draws(
    mask: Bool[np.ndarray, "slots classes"], logits: Logits, scale: Scale, points: Points
) -> Float[Array, "draws items slots classes"]:
    if scale.ndim == 4:
        return softmax(logits[None] + jnp.einsum("nskj,dsj->dnsk", scale, points), mask)
    return softmax(logits[None] + scale[None] * points[:, None], mask)
