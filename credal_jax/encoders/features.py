"""The encoder's states for each item."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float, Int, Real

Indices = Int[np.ndarray, " _rows"]
# What a head reads: `"tokens"`, an inner layer's state of each token; `"pooled"`, the last layer's
# pooled vector; or `"predicted"`, the logits of the user's own model.
View = str
# For each item, why the encoder did not see it whole.
Flags = Sequence[tuple[str, ...]]


@dataclasses.dataclass(frozen=True, eq=False)
class Ragged:
    """Each item's vectors, as a run of rows in one of a few large arrays.

    The arrays may be the cache's mapped files, which take no memory until they are read. An item's
    `shared` columns follow each of its vectors.
    """

    blocks: Sequence[Real[np.ndarray, "_vectors width"]]
    block: Int[np.ndarray, " items"]
    starts: Int[np.ndarray, " items"]
    lengths: Int[np.ndarray, " items"]
    shared: Float[np.ndarray, "items _columns"] | None = None

    @classmethod
    def of(cls, items: Sequence[Float[np.ndarray, "_length width"]]) -> "Ragged":
        lengths = np.array([len(item) for item in items])
        return cls([np.concatenate(items)], 0 * lengths, lengths.cumsum() - lengths, lengths)

    @classmethod
    def of_vectors(cls, vectors: Float[np.ndarray, "items width"]) -> "Ragged":
        """Wraps an array that has one vector for each item."""
        rows = np.arange(len(vectors))
        return cls([vectors], 0 * rows, rows, np.ones_like(rows))

    @property
    def width(self) -> int:
        return self.blocks[0].shape[1] + (0 if self.shared is None else self.shared.shape[1])

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, item: int) -> Float[np.ndarray, "length width"]:
        return next(iter(self.take(np.array([item]))))

    def __iter__(self) -> Iterator[Float[np.ndarray, "_length width"]]:
        ends = self.starts + self.lengths
        places = zip(self.block.tolist(), self.starts.tolist(), ends.tolist(), strict=True)
        own = (self.blocks[block][start:end] for block, start, end in places)
        if self.shared is None:
            return own
        both = zip(own, self.shared[:, None], strict=True)
        return (np.hstack([x, shared.repeat(len(x), 0)]) for x, shared in both)

    def take(self, rows: Indices | slice) -> "Ragged":
        shared = None if self.shared is None else self.shared[rows]
        return Ragged(self.blocks, self.block[rows], self.starts[rows], self.lengths[rows], shared)

    def joined(
        self, out: Real[np.ndarray, "vectors width"] | None = None
    ) -> Real[np.ndarray, "vectors width"]:
        """Copies all vectors into one array, end to end."""
        plain = len(self.blocks) == 1 and self.shared is None
        if not len(self) or (plain and self.lengths.max() == 1):
            return self.blocks[0].take(self.starts, axis=0, out=out, mode="clip")
        return np.concatenate(list(self), out=out)

    def means(self) -> Float[np.ndarray, "items width"]:
        if not len(self) or self.lengths.max() == 1:
            return self.joined().astype(np.float32, copy=False)
        return np.array([item.mean(0, np.float32) for item in self])


@dataclasses.dataclass(frozen=True, eq=False)
class Features:
    """Each item's pooled vector from the last layer, and its token states from an inner one.

    Where no token states are kept, the pooled vector is an item's only token.
    """

    pooled: Ragged
    tokens: Ragged
    flags: Flags
    predicted: Ragged | None = None
    of_texts: bool = True

    @classmethod
    def of_vectors(cls, vectors: Float[np.ndarray, "items width"]) -> "Features":
        """Wraps the user's own vectors, each as a text of one token."""
        each = Ragged.of_vectors(vectors)
        return cls(each, each, [()] * len(vectors), of_texts=False)

    def __len__(self) -> int:
        return len(self.flags)

    def view(self, name: View) -> Ragged:
        if name == "predicted":
            assert self.predicted is not None
            return self.predicted
        return self.tokens if name == "tokens" else self.pooled

    def with_predicted(self, logits: Float[np.ndarray, "items classes"]) -> "Features":
        return dataclasses.replace(self, predicted=Ragged.of_vectors(logits))

    def take(self, rows: Indices) -> "Features":
        flags = [self.flags[row] for row in rows.tolist()]
        predicted = None if self.predicted is None else self.predicted.take(rows)
        pooled, tokens = self.pooled.take(rows), self.tokens.take(rows)
        return Features(pooled, tokens, flags, predicted, self.of_texts)

    @property
    def truncated(self) -> int:
        return sum("truncated" in flags for flags in self.flags)

    @functools.cached_property
    def mean(self) -> Float[np.ndarray, "items width"]:
        """The pooled vectors, in memory."""
        return self.pooled.joined()
