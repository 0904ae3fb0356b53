"""A nearest-neighbour index of the training items, in a space that is whitened within classes."""

import dataclasses
import functools
from collections.abc import Iterator
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from credal_jax.heads.signals import RowSource

_ROWS_AT_ONCE = 16_384


class Distances(NamedTuple):
    """How far each item lies from the training items.

    Attributes:
      neighbour: The mean cosine distance to its nearest neighbours. It sees gaps between classes.
      mahalanobis: Its squared Mahalanobis distance from their mean. It sees foreign text.
      nearest: The positions of its nearest neighbours in the index.
    """

    neighbour: Float[Array, " items"]
    mahalanobis: Float[Array, " items"]
    nearest: Int[Array, "items similar"]


@dataclasses.dataclass(frozen=True)
class NeighbourIndex:
    """Fitted in closed form. Its size does not grow beyond `capacity` training items."""

    capacity: int = 16_384
    neighbours: int = 5
    # Of the space in which neighbours are found. Narrower inputs get random Fourier features.
    dimensions: int = 256
    # The share of the mean variance that is added to each, so that the covariance can be inverted.
    shrinkage: float = 0.1

    def fit(
        self, seed: int, train: RowSource, shares: Float[np.ndarray, "rows classes"]
    ) -> dict[str, PyTree]:
        """Returns the index's variables. `shares` are the rows' vote shares.

        `rows` holds the position in `train` of each indexed item, or -1 for padding.
        """
        width = train[:1].shape[1]
        # Distances in a few raw features cannot show a gap inside the data. A kernel's can.
        count = max(1, (self.dimensions - width) // 2)
        generator = np.random.default_rng(seed)
        waves = np.float32(generator.normal(size=(width, count)) * 2 / width**0.5)

        def parts() -> Iterator[Float[np.ndarray, "_rows columns"]]:
            for start in range(0, len(train), _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                x = train[rows]
                yield np.c_[np.ones(len(x)), x, np.cos(x @ waves), np.sin(x @ waves), shares[rows]]

        moments = functools.reduce(np.add, (part.T @ part for part in parts())) / len(train)
        mean = moments[0, 1:]
        whitening, basis = self._axes(moments[1:, 1:] - np.outer(mean, mean), width + 2 * count)
        variables = {
            "waves": waves,
            "mean": np.float32(mean[: len(whitening)]),
            "whitening": np.float32(whitening),
            "basis": np.float32(basis),
        }
        rows = balanced_sample(generator, shares, self.capacity)
        # Padded to a power of two, so that fits of similar size share their compiled code.
        padding = 0, max(1024, 1 << (len(rows) - 1).bit_length()) - len(rows)
        return variables | {
            "vectors": np.pad(np.float16(embedded(variables, train[rows], np)), (padding, (0, 0))),
            "rows": np.pad(rows, padding, constant_values=-1),
        }

    def apply(self, variables: PyTree, pooled: Float[Array, "items width"]) -> Distances:
        similarity = embedded(variables, pooled) @ variables["vectors"].astype(jnp.float32).T
        similarity = jnp.where(variables["rows"][None] >= 0, similarity, -1)
        # Slicing one of these would make XLA sort the whole index, which takes 7 ms a row.
        best, nearest = jax.lax.top_k(similarity, self.neighbours)
        mahalanobis = jnp.sum(_whitened(variables, pooled) ** 2, -1)
        return Distances(1 - best.mean(-1), mahalanobis, nearest)

    def _axes(
        self, covariance: Float[np.ndarray, "columns columns"], width: int
    ) -> tuple[Float[np.ndarray, "width width"], Float[np.ndarray, "width dimensions"]]:
        """Returns the whitening by the covariance within classes, and the directions to keep.

        Those are the span of the class means, then the leading principal components.
        `covariance` is that of the features, followed by the vote shares.
        """
        total, cross = covariance[:width, :width], covariance[:width, width:]
        values, vectors = np.linalg.eigh(covariance[width:, width:])
        # The features' regression on the shares. Its product with itself lies between classes.
        between = cross @ vectors[:, values > 1e-9] / np.sqrt(values[values > 1e-9])
        variances = np.diag(total)
        scale = 1 / np.sqrt(np.where(variances > 1e-10, variances, 1))
        values, vectors = np.linalg.eigh((total - between @ between.T) * np.outer(scale, scale))
        values = np.maximum(values[::-1], 0)
        floor = self.shrinkage * max(values.mean(), 1e-3)
        whitening = scale[:, None] * vectors[:, ::-1] / np.sqrt(values + floor)
        span = np.linalg.svd(whitening.T @ between, full_matrices=False)[0]
        span = span[:, : self.dimensions * 3 // 4]
        return whitening, np.linalg.qr(np.c_[span, np.eye(width)][:, : self.dimensions])[0]


def balanced_sample(
    generator: np.random.Generator, shares: Float[np.ndarray, "rows classes"], capacity: int
) -> Int[np.ndarray, " indexed"]:
    """Returns all rows, or a sample in which each class keeps up to an equal part."""
    order = generator.permutation(len(shares))
    # With several slots, a row counts towards the rarest class that it has votes for.
    classes = np.argmax(shares / np.sqrt(shares.sum(0) + 1), -1)[order]
    by_class = np.argsort(classes, kind="stable")
    turns = np.arange(len(order)) - np.searchsorted(classes[by_class], classes[by_class])
    taken = by_class[np.argsort(turns, kind="stable")[:capacity]]
    return np.sort(order[taken]).astype(np.int32)


def _whitened(
    variables: PyTree, pooled: Float[Array | np.ndarray, "items width"], xp: ModuleType = jnp
) -> Float[Array, "items axes"]:
    """Returns the centred features, with about unit variance within the training classes."""
    phase = pooled @ variables["waves"]
    x = xp.concatenate([pooled, xp.cos(phase), xp.sin(phase)], -1) - variables["mean"][None]
    return x @ variables["whitening"]


def embedded(
    variables: PyTree, pooled: Float[Array | np.ndarray, "items width"], xp: ModuleType = jnp
) -> Float[Array, "items dimensions"]:
    """Returns the unit vectors among which neighbours are found, with JAX or with NumPy."""
    x = _whitened(variables, pooled, xp) @ variables["basis"]
    return x / xp.sqrt(xp.sum(x**2, -1, keepdims=True) + 1e-12)
