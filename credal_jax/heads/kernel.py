"""Kernel ridge regression on the vote shares, with exact leave-one-out predictions."""

import dataclasses
from typing import NamedTuple, TypeVar

import numpy as np
import scipy
from jaxtyping import Array, Float, Int, PyTree

from credal_jax.heads.neighbours import balanced_sample
from credal_jax.heads.signals import RowSource

AnyArray = TypeVar("AnyArray", Array, np.ndarray)

_ROWS_AT_ONCE = 4096
# Keeps the kernel matrix invertible where two items coincide.
_JITTER = 1e-4


class KernelOutput(NamedTuple):
    """What the kernel head gives for each item.

    Attributes:
      shares: The predicted vote shares, which may stray outside [0, 1].
      variance: The Gaussian process's posterior variance, from 0 to 1 far from all training items.
      similarity: The kernel between the item and each anchor.
    """

    shares: Float[Array, "items columns"]
    variance: Float[Array, " items"]
    similarity: Float[Array, "items anchors"]


@dataclasses.dataclass(frozen=True)
class KernelRidge:
    """Fitted in closed form, with the kernel `exp(-sharpness |x - z|^2 / mean |x - x'|^2)`.

    Up to `capacity` training items are the anchors `z`. More items still shape the weights, by the
    Nystrom method, so the time is linear in the rows and the size is bounded. The sharpness and
    the penalty were chosen on validation rows of BANKING77 and CEBaB, and are never tuned.
    """

    capacity: int = 2048
    sharpness: float = 2.0
    penalty: float = 0.2

    def fit(
        self,
        train: RowSource,
        shares: Float[np.ndarray, "rows columns"],
        groups: Int[np.ndarray, " rows"],
        importance: Float[np.ndarray, " rows"] | None = None,
    ) -> tuple[
        dict[str, PyTree], Float[np.ndarray, "_left_out columns"], Float[np.ndarray, " _left_out"]
    ]:
        """Fits the head, and predicts some rows as a head fitted without their group would.

        Args:
          train: The training items' vectors.
          shares: Their targets.
          groups: Numbers the groups that are to be left out; -1 for the other rows.
          importance: Each row's weight in the squared error. By default 1.
        Returns:
          The variables, in which `rows` holds each anchor's position in `train` or -1 for padding;
          and the shares and the variance of the rows that were left out.
        """
        rows = balanced_sample(np.random.default_rng(0), shares, self.capacity)
        importance = np.ones(len(shares)) if importance is None else importance
        anchors, prior = train[rows], np.average(shares, 0, importance + 1e-12)
        centre = anchors.mean(0)
        scale = np.sqrt(self.sharpness / max(2 * anchors.var(0).sum(), 1e-12))
        anchors = ((anchors - centre) * scale).astype(np.float16)

        def kernel(some: slice | Int[np.ndarray, " _some"]) -> Float[np.ndarray, "_some anchors"]:
            return _gaussian((train[some] - centre) * float(scale), anchors.astype(float))

        # In these features the regression is linear: their inner products give the kernel.
        identity = np.eye(len(rows))
        whitening = _inverse_root(_gaussian(*[anchors.astype(float)] * 2) + _JITTER * identity)
        gram, moments = self.penalty * identity, np.zeros((len(rows), shares.shape[1]))
        for start in range(0, len(train), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            features = kernel(part) @ whitening
            features *= (root_weights := np.sqrt(importance[part, None]))
            gram += features.T @ features
            moments += features.T @ (root_weights * (shares[part] - prior))
        root = _inverse_root(gram)
        weights = whitening @ (root @ (root.T @ moments))
        explained = (1 + 1e-9) * identity - self.penalty * (root @ root.T)

        left_out = np.flatnonzero(groups >= 0)
        features = (similarity := kernel(left_out)) @ whitening
        leverage, variance = features @ root, 1 - np.sum(features**2, -1)
        residuals = shares[left_out] - prior - similarity @ weights
        order = np.argsort(groups[left_out], kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(groups[left_out][order])) + 1):
            # Leaving out a group turns its residuals r into (I - H)^-1 r, for its hat matrix H.
            hat = leverage[group] @ leverage[group].T
            inflation = np.linalg.inv(np.eye(len(group)) - hat * importance[left_out[group]])
            residuals[group] = inflation @ residuals[group]
            variance[group] += self.penalty * np.diag(inflation @ hat)

        # Padded to a power of two, so that fits of similar size share their compiled code.
        padding = 0, max(128, 1 << (len(rows) - 1).bit_length()) - len(rows)
        variables = {
            "centre": np.float32(centre),
            "scale": np.float32(scale),
            "prior": np.float32(prior),
            "anchors": np.pad(anchors, (padding, (0, 0))),
            "weights": np.pad(np.float32(weights), (padding, (0, 0))),
            "explained": np.pad(np.float32(whitening @ np.linalg.cholesky(explained)), padding),
            "rows": np.pad(rows, padding, constant_values=-1),
        }
        return (
            variables,
            (shares[left_out] - residuals).astype(np.float32),
            variance.astype(np.float32),
        )

    def apply(self, variables: PyTree, vectors: Float[Array, "items width"]) -> KernelOutput:
        """Runs on JAX or on NumPy arrays."""
        scaled = (vectors - variables["centre"][None]) * variables["scale"]
        similarity = _gaussian(scaled, variables["anchors"].astype(np.float32))
        return KernelOutput(
            shares=variables["prior"][None] + similarity @ variables["weights"],
            variance=1 - ((similarity @ variables["explained"]) ** 2).sum(-1),
            similarity=similarity,
        )


def _gaussian(
    x: Float[AnyArray, "x width"], z: Float[AnyArray, "z width"]
) -> Float[AnyArray, "x z"]:
    xp, distances = x.__array_namespace__(), (x**2).sum(-1)[:, None] + (z**2).sum(-1)[None]
    return xp.exp(xp.minimum(2 * x @ z.T - distances, 0))


def _inverse_root(matrix: Float[np.ndarray, "size size"]) -> Float[np.ndarray, "size size"]:
    """Returns R with `R R' = matrix^-1`."""
    return scipy.linalg.lapack.dtrtri(scipy.linalg.cholesky(matrix))[0]
