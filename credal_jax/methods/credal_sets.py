"""Each slot's probability bounds, and the per-class decomposition of its credal set."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from credal_jax import perclass
from credal_jax._core.extremes import FEW_CLASSES
from credal_jax._masking import softmax
from credal_jax.ellipsoid import probability_bounds
from credal_jax.heads.bottleneck import label_bounds
from credal_jax.methods.bottleneck import Bottleneck, Logits
from credal_jax.methods.task import Task

# Each slot's `sigma`, or its `scale_tril` with one more axis of classes.
Scale = Float[Array, "items slots classes ..."]
Points = Float[Array | np.ndarray, "draws slots classes"]


class CredalSets(NamedTuple):
    lower: Float[Array, "items slots classes"]
    upper: Float[Array, "items slots classes"]
    by_class: Float[Array, "items slots classes"]
    skewed: Bool[Array, "items slots"]


def scale_keywords(scale: Scale) -> dict[str, PyTree]:
    """Returns an epistemic group's output as the keywords of the pure functions."""
    return {"sigma": None, "scale_tril": scale} if scale.ndim == 4 else {"sigma": scale}


def size_groups(task: Task) -> list[tuple[Int[np.ndarray, " _slots"], int]]:
    """Returns slots that are solved together, with their most classes.

    Small slots are kept apart from a large one, so that they are not padded to its size.
    """
    classes = np.array(task.classes)
    kinds = np.digitize(classes, [3, FEW_CLASSES + 1]) * (classes.max() > FEW_CLASSES)
    groups = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
    return [(slots, int(classes[slots].max())) for slots in groups]


def slots_by_size(
    task: Task, logits: Logits, scale: Scale, widened: Scale, points: Points
) -> CredalSets:
    """The bounds are those of the `widened` ellipsoids."""
    groups, parts = size_groups(task), []
    for slots, size in groups:
        mask, padding = (
            task.class_mask[slots, :size],
            ((0, 0), (0, 0), (0, logits.shape[-1] - size)),
        )
        centres, own, wide, draws = (
            jnp.asarray(x)[:, slots, *[slice(size)] * (x.ndim - 2)]
            for x in (logits, scale, widened, points)
        )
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
