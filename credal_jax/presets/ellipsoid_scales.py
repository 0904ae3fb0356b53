"""The default preset's epistemic head, which sizes the ellipsoids in closed form.

Signs of ignorance are standardised on held-out rows and added up. The kernel head gives two: its
variance, and how small its predicted shares are. The networks give four: the distance to nearby
training items, the Mahalanobis distance, low confidence, and the divergence between two heads. The
sum is regressed on the predicted vote entropy, and the residual sets log sigma. The weights were
chosen on validation rows of BANKING77 and CEBaB.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from credal_jax._core.arrays import entropy
from credal_jax.heads.neighbours import Distances
from credal_jax.presets.outputs import BySlot, HeadOutputs
from credal_jax.training.inference import map_rows

Probabilities = Float[Array, "items slots classes"]

_DOUBT_WEIGHT = 1.5
# With few classes, these two signs add more noise than they find unseen classes. So their weights
# rise from the first value, for two classes, to the second, for `_MANY_CLASSES`.
_NEIGHBOUR_WEIGHTS, _DIVERGENCE_WEIGHTS, _MANY_CLASSES = (0.5, 1.0), (0.0, 0.5), 9
# The Mahalanobis distance is noise among familiar items, so only its upper tail counts.
_OUTLIER_WEIGHT, _OUTLIER_FROM = 2.0, 1.6
# With many classes, the kernel head's signs find unseen ones best, and so outweigh the others.
_KERNEL_WEIGHTS = (0.0, 4.0)
_QUANTILES = 257
# log sigma grows by `_SPREAD` for each standard deviation of the sum, towards `_MOST_GROWTH`.
_SPREAD, _MOST_GROWTH = 0.35, 5.0


class Signs(NamedTuple):
    """The raw signs of ignorance, and the ambiguity that may explain them.

    A sign is None if the model lacks the head that gives it.
    """

    aleatoric: BySlot
    neighbour: Float[Array, " items"] | None = None
    log_mahalanobis: Float[Array, " items"] | None = None
    doubt: BySlot | None = None
    log_divergence: BySlot | None = None
    variance: Float[Array, " items"] | None = None
    share_norm: BySlot | None = None

    @classmethod
    def of(
        cls, outputs: HeadOutputs, first: Probabilities, second: Probabilities, aleatoric: BySlot
    ) -> "Signs":
        """Takes two heads' probabilities. No gradient flows back through the result."""
        signs = cls(aleatoric)
        if isinstance(distances := outputs.epistemic, Distances):
            mixture = (first + second) / 2
            others = jnp.arange(mixture.shape[-1])[None, None] != mixture.argmax(-1)[..., None]
            jensen_shannon = entropy(mixture) - (entropy(first) + entropy(second)) / 2
            signs = signs._replace(
                neighbour=distances.neighbour,
                log_mahalanobis=jnp.log(distances.mahalanobis + 1e-12),
                doubt=mixture.sum(-1, where=others),
                # The floor is far above rounding, so that the score is the same on every device.
                log_divergence=jnp.log(jnp.maximum(jensen_shannon, 0) + 1e-4),
            )
        if kernel := outputs.kernel:
            norm = jnp.sqrt(jnp.sum(kernel.shares**2, -1) + 1e-12)
            signs = signs._replace(variance=kernel.variance, share_norm=norm)
        return cls(*jax.lax.stop_gradient(signs))


def ellipsoid_scales(
    classes: tuple[int, ...], variables: PyTree, signs: Signs
) -> tuple[Float[Array, "items slots classes"], Float[Array, " items"]]:
    """Returns each slot's `sigma`, and each item's novelty from 0 to 1."""
    distance, total = _weighted_sum(classes, variables, signs)
    level, slope, deviation = variables["line"][:, None]
    growth = _SPREAD * (total - slope * signs.aleatoric - level) / deviation
    # Strictly increasing, so far items still rank, and bounded, so sigma stays finite.
    growth = _MOST_GROWTH * growth / (_MOST_GROWTH + jnp.abs(growth))
    sigma = jnp.exp(variables["size"] + growth[..., None] + variables["offset"][None])
    return sigma, _rank(distance, variables["distance_quantiles"])


def fit_scales(classes: tuple[int, ...], signs: Signs, training_rows: float) -> dict[str, PyTree]:
    """Returns each sign's scale, from the signs of held-out rows. It reads none of their votes."""
    levels = np.linspace(0, 1, _QUANTILES)
    scales = {
        name: np.array([values.mean(0), np.maximum(values.std(0), 1e-2)], np.float32)
        for name, values in signs._asdict().items()
        if values is not None and name not in ("aleatoric", "doubt")
    }
    if signs.doubt is not None:
        scales["doubt_quantiles"] = np.quantile(signs.doubt, levels, axis=0).astype(np.float32)
    distance, total = map_rows(_weighted_sum, classes, (scales,), signs, 256, light=True)
    centred = signs.aleatoric - signs.aleatoric.mean(0)
    slope = np.mean(centred * total, 0) / (centred.var(0) + 1e-5)
    excess = total - slope * signs.aleatoric
    # The typical size is a Bayesian linear model's uncertainty, which falls as data grows.
    if signs.log_mahalanobis is None:
        leverage = max(np.median(np.asarray(signs.variance)), 1e-4)
    else:
        leverage = (1 + np.exp(np.median(signs.log_mahalanobis))) / training_rows
    return scales | {
        "line": np.array([np.median(excess, 0), slope, np.maximum(excess.std(0), 1)], np.float32),
        "distance_quantiles": np.float32(np.quantile(distance, levels)),
        "size": np.asarray(0.5 * np.log(leverage / (1 + leverage)), np.float32),
    }


def class_offsets(
    counts: Float[np.ndarray, "slots classes"], rows: int, mask: Bool[np.ndarray, "slots classes"]
) -> Float[np.ndarray, "slots classes"]:
    """Returns what log sigma gains for rare classes, and for slots with few annotated rows."""
    rarity = np.where(mask, -0.25 * np.log(counts + 1), 0)
    rarity -= (rarity.sum(-1) / mask.sum(-1))[:, None]
    scarcity = 0.5 * np.log(max(rows, 1) / np.maximum(counts.sum(-1), 1))
    return np.asarray(rarity + scarcity[:, None], np.float32)


def _weighted_sum(
    classes: tuple[int, ...], scales: PyTree, signs: Signs
) -> tuple[Float[Array, " items"], BySlot]:
    """Returns the sum of the signs about the input alone, and that of all signs for each slot."""

    def z_score(name: str) -> Array:
        mean, deviation = scales[name]
        return (getattr(signs, name) - mean[None]) / deviation[None]

    def by_classes(ends: tuple[float, float]) -> Float[np.ndarray, "1 slots"]:
        return np.interp([classes], (2, _MANY_CLASSES), ends).astype(np.float32)

    of_kernel: PyTree = 0.0
    if signs.variance is not None:
        of_kernel = z_score("variance")[:, None] - z_score("share_norm")
    if signs.doubt is None:
        return z_score("variance"), of_kernel
    neighbour = z_score("neighbour")
    outlier = _OUTLIER_WEIGHT * jnp.maximum(z_score("log_mahalanobis") - _OUTLIER_FROM, 0)
    rank = jax.vmap(_rank, (1, 1), 1)(signs.doubt, scales["doubt_quantiles"])
    total = (
        by_classes(_NEIGHBOUR_WEIGHTS) * neighbour[:, None]
        + outlier[:, None]
        + _DOUBT_WEIGHT * (rank - 0.5) * 12**0.5
        + by_classes(_DIVERGENCE_WEIGHTS) * z_score("log_divergence")
        + by_classes(_KERNEL_WEIGHTS) * of_kernel
    )
    return neighbour + outlier, total


def _rank(
    values: Float[Array, " items"], quantiles: Float[Array, " quantiles"]
) -> Float[Array, " items"]:
    """Returns the share of the held-out rows below each value. Ties within rounding count half."""
    levels, rounding = jnp.linspace(0, 1, len(quantiles)), 1e-3 * jnp.abs(values) + 1e-6
    below, above = (jnp.interp(values + x, quantiles, levels) for x in (-rounding, rounding))
    return (below + above) / 2
