"""An epistemic head from ridge leverage and low confidence, for tasks with candidate answers."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float, PyTree

from credal_jax.heads.signals import RowSource
from credal_jax.presets.ellipsoid_scales import class_offsets
from credal_jax.task import class_mask_of

Variables = dict[str, PyTree]
AnyArray = Array | np.ndarray

_ROWS_AT_ONCE = 16_384


@dataclasses.dataclass(frozen=True)
class IgnoranceSizes:
    """The constants of `Ignorance`."""

    ridge: float = 10.0
    # Narrower inputs are extended to this width with random Fourier features.
    directions: int = 256
    quantiles: int = 65
    # Held-out leverage counts as novel from the first quantile on, and as 1 at the second.
    novel_from: float = 0.8
    novel_unit: float = 0.95
    steepest_slope: float = 5.0
    spread: float = 0.5
    most_growth: float = 3.0


@dataclasses.dataclass(frozen=True)
class Ignorance:
    """Sizes each ellipsoid by three signs that the model lacks knowledge.

    The typical size is the uncertainty that a Bayesian linear model would have after these
    training rows. An item's ellipsoid is larger by its *novelty*, how far its leverage lies in the
    held-out rows' upper tail, and by its *excess doubt*, how much less sure the prediction is than
    that of other items which look as ambiguous.
    """

    classes: tuple[int, ...]
    sizes: IgnoranceSizes = IgnoranceSizes()

    def init(
        self,
        key: Array,
        train: Float[np.ndarray, "rows width"] | RowSource,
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
        count = max(1, (self.sizes.directions - width) // 2)
        waves = jax.random.normal(key, (width, count)) * 2 / width**0.5
        starts = range(0, len(train), _ROWS_AT_ONCE)
        parts = (np.asarray(_basis(train[i : i + _ROWS_AT_ONCE], waves), float) for i in starts)
        offset = class_offsets(counts, len(train), class_mask_of(self.classes))
        return _float32(
            {
                "waves": waves,
                "whitening": _whitening(
                    functools.reduce(np.add, (part.T @ part for part in parts)), self.sizes.ridge
                ),
                "offset": offset,
            }
        )

    def leverage(
        self, variables: Variables, pooled: Float[AnyArray, "items width"]
    ) -> Float[Array, " items"]:
        """Returns the ridge leverage `x' (X'X + 10 I)^-1 x`, where X holds the training rows."""
        whitened = jnp.matmul(
            _basis(pooled, variables["waves"]), variables["whitening"], precision="highest"
        )
        return jnp.sum(whitened**2, axis=-1)

    def tune(
        self,
        variables: Variables,
        leverage: Float[AnyArray, " rows"],
        doubt: Float[AnyArray, "rows slots"],
        aleatoric: Float[AnyArray, "rows slots"],
    ) -> Variables:
        """Sets the reference values from held-out rows. It needs none of their votes.

        Args:
          variables: From `init`.
          leverage: Each row's, from `leverage`.
          doubt: For each row and slot, 1 less the largest predicted probability.
          aleatoric: For each row and slot, the aleatoric score.
        """
        logs = np.log(np.maximum(leverage, 1e-12))
        start, one = np.quantile(logs, [self.sizes.novel_from, self.sizes.novel_unit])
        levels = np.linspace(0, 1, self.sizes.quantiles)
        typical = np.exp(np.median(logs))
        tuned = variables | _float32(
            {
                "size": 0.5 * np.log(typical / (1 + typical)),
                "novel_from": start,
                "novel_unit": max(one - start, 0.1),
                "doubt_quantiles": np.quantile(doubt, levels, axis=0).T,
                "aleatoric_quantiles": np.quantile(aleatoric, levels, axis=0).T,
            }
        )
        signs, ambiguity = map(np.asarray, _signs(tuned, leverage, doubt, aleatoric))
        lines = [
            _uncorrelated_line(x - 0.5, y, self.sizes.steepest_slope)
            for x, y in zip(ambiguity.T, signs.T, strict=True)
        ]
        return tuned | _float32({"expected": np.array(lines).T})

    def apply(
        self,
        variables: Variables,
        leverage: Float[AnyArray, " items"],
        doubt: Float[AnyArray, "items slots"],
        aleatoric: Float[AnyArray, "items slots"],
    ) -> Float[Array, "items slots classes"]:
        """Returns each slot's `sigma`. No gradient flows back through `doubt` or `aleatoric`."""
        signs, ambiguity = _signs(variables, leverage, *jax.lax.stop_gradient((doubt, aleatoric)))
        level, slope = variables["expected"]
        growth = self.sizes.spread * (signs - level[None] - slope[None] * (ambiguity - 0.5))
        # Strictly increasing, so far items still rank, and bounded, so sigma stays finite.
        most = self.sizes.most_growth
        growth = most * growth / (most + jnp.abs(growth))
        return jnp.exp(variables["size"] + growth[..., None] + variables["offset"][None])


def _float32(values: Variables) -> Variables:
    return {name: np.asarray(value, np.float32) for name, value in values.items()}


@jax.jit
def _basis(
    pooled: Float[AnyArray, "items width"], waves: Float[AnyArray, "width waves"]
) -> Float[Array, "items directions"]:
    phase = jnp.matmul(pooled, waves, precision="highest")
    return jnp.concatenate([pooled, jnp.cos(phase), jnp.sin(phase)], axis=-1)


def _whitening(
    gram: Float[np.ndarray, "directions directions"], ridge: float
) -> Float[np.ndarray, "directions directions"]:
    return np.linalg.inv(np.linalg.cholesky(gram + ridge * np.eye(len(gram)))).T


@jax.jit
def _signs(
    variables: Variables,
    leverage: Float[AnyArray, " items"],
    doubt: Float[AnyArray, "items slots"],
    aleatoric: Float[AnyArray, "items slots"],
) -> tuple[Float[Array, "items slots"], Float[Array, "items slots"]]:
    """Returns doubt's rank plus novelty, and the rank of `aleatoric`."""
    levels = np.linspace(0, 1, variables["doubt_quantiles"].shape[-1])
    ranks = jax.vmap(lambda x, quantiles: jnp.interp(x, quantiles, levels), (1, 0), 1)
    beyond = jnp.log(jnp.maximum(leverage, 1e-12)) - variables["novel_from"]
    novelty = jnp.maximum(beyond / variables["novel_unit"], 0)
    signs = ranks(doubt, variables["doubt_quantiles"]) + novelty[:, None]
    return signs, ranks(aleatoric, variables["aleatoric_quantiles"])


def _uncorrelated_line(
    x: Float[np.ndarray, " rows"], y: Float[np.ndarray, " rows"], steepest: float
) -> tuple[float, float]:
    """Returns the line whose residuals have median 0, and no rank correlation with x."""
    centred = scipy.stats.rankdata(x) - (len(x) + 1) / 2

    def relation(slope: float) -> float:
        return float(centred @ scipy.stats.rankdata(y - slope * x))

    crosses = relation(-steepest) > 0 > relation(steepest)
    slope = scipy.optimize.brentq(relation, -steepest, steepest, xtol=1e-4) if crosses else 0.0
    return float(np.median(y - slope * x)), slope
