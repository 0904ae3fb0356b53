"""The default preset's epistemic head, which is fitted in closed form and not by steps."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float, Int

from credal_jax.heads.signals import real_classes

Variables = dict[str, Any]

_RIDGE = 10.0
_DIRECTIONS = 256
_ROWS_AT_ONCE = 16_384
_LEVELS = np.linspace(0, 1, 65)
# Below the first quantile of held-out leverage nothing counts as novel; the second counts as 1.
_NOVEL = (0.8, 0.95)
_STEEPEST = 5.0
_SPREAD = 0.5
_MOST_GROWTH = 3.0


@dataclasses.dataclass(frozen=True)
class Ignorance:
    """Sizes each ellipsoid by three signs that the model lacks knowledge.

    The typical size is the uncertainty that a Bayesian linear model would have after these
    training rows. An item's ellipsoid is larger by its *novelty*, how far its leverage lies in the
    held-out rows' upper tail, and by its *excess doubt*, how much less sure the prediction is than
    that of other items which look as ambiguous.
    """

    classes: tuple[int, ...]

    def init(
        self,
        key: Array,
        train: Float[np.ndarray, "rows width"] | Any,
        counts: Float[np.ndarray, "slots classes"],
    ) -> Variables:
        """Fits the leverage, and each class's share of an ellipsoid. `tune` must follow.

        Args:
          key: Decides the random features that extend narrow inputs.
          train: The training rows' pooled features, standardised. It is read a slice at a time,
            so it may be a mapped file.
          counts: The number of training rows in each slot and class.
        """
        width = train[:1].shape[1]
        # A linear model cannot see a gap inside the data. Random waves make it a Gaussian process;
        # an encoder's features have directions enough already.
        waves = jax.random.normal(key, (width, max(1, (_DIRECTIONS - width) // 2))) * 2 / width**0.5
        starts = range(0, len(train), _ROWS_AT_ONCE)
        parts = (np.asarray(_basis(train[i : i + _ROWS_AT_ONCE], waves), float) for i in starts)
        real = real_classes(self.classes)
        rarity = np.where(real, -0.25 * np.log(counts + 1), 0)
        rarity -= (rarity.sum(-1) / real.sum(-1))[:, None]
        scarcity = 0.5 * np.log(max(len(train), 1) / np.maximum(counts.sum(-1), 1))
        return _single(
            {
                "waves": waves,
                "whitening": _whitening(sum(part.T @ part for part in parts)),
                "offset": rarity + scarcity[:, None],
            }
        )

    def leverage(
        self, variables: Variables, pooled: Float[Array, "items width"]
    ) -> Float[Array, " items"]:
        """`x' (X'X + 10 I)^-1 x`, where X holds the training rows."""
        whitened = jnp.matmul(
            _basis(pooled, variables["waves"]), variables["whitening"], precision="highest"
        )
        return jnp.sum(whitened**2, axis=-1)

    def tune(
        self,
        variables: Variables,
        leverage: Float[np.ndarray, " rows"],
        doubt: Float[np.ndarray, "rows slots"],
        aleatoric: Float[np.ndarray, "rows slots"],
    ) -> Variables:
        """Sets the reference values from held-out rows. It needs none of their votes.

        Args:
          variables: From `init`.
          leverage: Each row's, from `leverage`.
          doubt: For each row and slot, 1 less the largest predicted probability.
          aleatoric: For each row and slot, the aleatoric score.
        """
        logs = np.log(np.maximum(leverage, 1e-12))
        start, one = np.quantile(logs, _NOVEL)
        typical = np.exp(np.median(logs))
        tuned = variables | _single(
            {
                "size": 0.5 * np.log(typical / (1 + typical)),
                "novel_from": start,
                "novel_unit": max(one - start, 0.1),
                "doubt_quantiles": np.quantile(doubt, _LEVELS, axis=0).T,
                "aleatoric_quantiles": np.quantile(aleatoric, _LEVELS, axis=0).T,
            }
        )
        signs, ambiguity = map(np.asarray, _signs(tuned, leverage, doubt, aleatoric))
        lines = [_unrelated_line(x - 0.5, y) for x, y in zip(ambiguity.T, signs.T, strict=True)]
        return tuned | _single({"expected": np.array(lines).T})

    def apply(
        self,
        variables: Variables,
        leverage: Float[Array, " items"],
        doubt: Float[Array, "items slots"],
        aleatoric: Float[Array, "items slots"],
    ) -> Float[Array, "items slots classes"]:
        """Each slot's `sigma`. No gradient reaches the groups behind `doubt` and `aleatoric`."""
        signs, ambiguity = _signs(variables, leverage, *jax.lax.stop_gradient((doubt, aleatoric)))
        level, slope = variables["expected"]
        growth = _SPREAD * (signs - level[None] - slope[None] * (ambiguity - 0.5))
        # Strictly increasing, so far items still rank, and bounded, so sigma stays finite.
        growth = _MOST_GROWTH * growth / (_MOST_GROWTH + jnp.abs(growth))
        return jnp.exp(variables["size"] + growth[..., None] + variables["offset"][None])


def leverage_out_of_fold(
    variables: Variables,
    train: Float[np.ndarray, "rows width"],
    folds: Int[np.ndarray, " rows"],
) -> Float[np.ndarray, " rows"]:
    """What each training row's leverage would be had its fold been left out."""
    whitened = np.asarray(_basis(train, variables["waves"]), np.float64) @ variables["whitening"]
    result = np.zeros(len(train))
    for fold in np.unique(folds):
        hat = whitened[folds == fold] @ whitened[folds == fold].T
        # By Woodbury's identity, H (I - H)^-1 on the fold's own block of the hat matrix.
        values, vectors = np.linalg.eigh(hat)
        result[folds == fold] = vectors**2 @ (values / np.maximum(1 - values, 1e-6))
    return result


def _single(values: Variables) -> Variables:
    return {name: np.asarray(value, np.float32) for name, value in values.items()}


@jax.jit
def _basis(pooled: Any, waves: Any) -> Float[Array, "items directions"]:
    phase = jnp.matmul(pooled, waves, precision="highest")
    return jnp.concatenate([pooled, jnp.cos(phase), jnp.sin(phase)], axis=-1)


def _whitening(
    gram: Float[np.ndarray, "directions directions"] | Any,
) -> Float[np.ndarray, "directions directions"]:
    return np.linalg.inv(np.linalg.cholesky(gram + _RIDGE * np.eye(len(gram)))).T


@jax.jit
def _signs(
    variables: Variables, leverage: Any, doubt: Any, aleatoric: Any
) -> tuple[Float[Array, "items slots"], Float[Array, "items slots"]]:
    """Doubt's rank plus novelty, and the rank of `aleatoric`."""
    ranks = jax.vmap(lambda x, quantiles: jnp.interp(x, quantiles, _LEVELS), (1, 0), 1)
    beyond = jnp.log(jnp.maximum(leverage, 1e-12)) - variables["novel_from"]
    novelty = jnp.maximum(beyond / variables["novel_unit"], 0)
    signs = ranks(doubt, variables["doubt_quantiles"]) + novelty[:, None]
    return signs, ranks(aleatoric, variables["aleatoric_quantiles"])


def _unrelated_line(
    x: Float[np.ndarray, " rows"], y: Float[np.ndarray, " rows"]
) -> tuple[float, float]:
    """The level and slope whose residuals have median 0, and no rank correlation with x."""
    centred = scipy.stats.rankdata(x) - (len(x) + 1) / 2

    def relation(slope: float) -> float:
        return float(centred @ scipy.stats.rankdata(y - slope * x))

    crosses = relation(-_STEEPEST) > 0 > relation(_STEEPEST)
    slope = scipy.optimize.brentq(relation, -_STEEPEST, _STEEPEST, xtol=1e-4) if crosses else 0.0
    return float(np.median(y - slope * x)), slope
