"""What the frozen encoder made of each item."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int


@dataclasses.dataclass(frozen=True, eq=False)
class Features:
    """Pooled vectors of the last layer, and each item's token states.

    `tokens` are views of the cache's files, so they take no memory until they are read.
    """

    mean: Float[np.ndarray, "items width"]
    cls: Float[np.ndarray, "items width"]
    tokens: Sequence[Float[np.ndarray, "length width"]]
    flags: Sequence[tuple[str, ...]]

    @classmethod
    def of_vectors(cls, vectors: Float[np.ndarray, "items width"]) -> "Features":
        """Given vectors, each treated as a text of one token."""
        return cls(vectors, vectors, list(vectors[:, None]), [()] * len(vectors))

    def __len__(self) -> int:
        return len(self.mean)

    def pooled(self) -> "Features":
        """The same items with the mean vector as their only token."""
        return dataclasses.replace(self, tokens=list(self.mean[:, None]))

    def take(self, rows: Int[np.ndarray, " chosen"]) -> "Features":
        tokens, flags = [self.tokens[i] for i in rows], [self.flags[i] for i in rows]
        return Features(self.mean[rows], self.cls[rows], tokens, flags)
