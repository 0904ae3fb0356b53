"""Cutting items into batches of one shape, and stacking batches into chunks to scan over."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from credal_jax.heads import Inputs

TokenStates = Sequence[Float[np.ndarray, "length width"]]
Rows = Int[np.ndarray, " rows"]

_STATISTICS_ITEMS = 4096
# A wild value then still reads as novel, and cannot overflow.
_FARTHEST = 1e3


class Statistics(NamedTuple):
    """The training tokens' mean and standard deviation, which every head's input is scaled by."""

    mean: Float[np.ndarray, " width"]
    scale: Float[np.ndarray, " width"]

    @classmethod
    def of(cls, tokens: TokenStates, rows: Rows) -> "Statistics":
        sample = rows[:: max(1, len(rows) // _STATISTICS_ITEMS)]
        count = sum(len(tokens[i]) for i in sample)
        mean = np.sum([tokens[i].sum(0, np.float64) for i in sample], axis=0) / count
        squares = np.sum([((tokens[i] - mean) ** 2).sum(0) for i in sample], axis=0)
        scale = np.sqrt(squares / count)
        varies = scale > 1e-6 * np.abs(mean) + 1e-20
        return cls(mean.astype(np.float32), np.where(varies, scale, 1).astype(np.float32))

    def standardise(self, inputs: Inputs) -> Inputs:
        tokens = (inputs.tokens.astype(jnp.float32) - self.mean[None]) * (1 / self.scale[None])
        return inputs._replace(tokens=jnp.clip(tokens, -_FARTHEST, _FARTHEST))


class Shape(NamedTuple):
    """A batch takes items until it has no room for the next one's tokens, or no place for it."""

    tokens: int
    items: int

    @classmethod
    def of(cls, tokens: TokenStates, batch_size: int) -> "Shape":
        lengths = np.array([len(item) for item in tokens])
        if lengths.min() == lengths.max():
            return cls(batch_size * int(lengths[0]), batch_size)
        room = max(batch_size * lengths.mean(), lengths.max())
        return cls(128 * int(np.ceil(room / 128)), 2 * batch_size)

    @classmethod
    def for_inference(cls, tokens: TokenStates) -> "Shape":
        """The same for nearly all inputs, so that it compiles once."""
        longest = max(len(item) for item in tokens)
        return cls(128, 128) if longest == 1 else cls(max(1024, 1 << longest.bit_length()), 64)


def cut(tokens: TokenStates, rows: Rows, shape: Shape) -> list[Rows]:
    """`rows` in order, divided into batches."""
    ends = np.cumsum([len(tokens[i]) for i in rows])
    batches, start = [], 0
    while start < len(rows):
        used = ends[start - 1] if start else 0
        end = min(int(np.searchsorted(ends, used + shape.tokens, "right")), start + shape.items)
        batches.append(rows[start:end])
        start = end
    return batches


def chunks(
    tokens: TokenStates, batches: Sequence[Rows], shape: Shape, size: int
) -> Iterator[tuple[Inputs, Int[np.ndarray, "size items"]]]:
    """`size` batches at a time, with each place's row. Spare places and batches have length 0."""
    for first in range(0, len(batches), size):
        states = np.zeros((size, shape.tokens, tokens[0].shape[1]), tokens[0].dtype)
        owners = np.full((size, shape.tokens), -1, np.int32)
        lengths, rows = np.zeros((2, size, shape.items), np.int32)
        for step, batch in enumerate(batches[first : first + size]):
            sizes = [len(tokens[i]) for i in batch]
            np.concatenate([tokens[i] for i in batch], out=states[step, : sum(sizes)])
            owners[step, : sum(sizes)] = np.repeat(np.arange(len(batch)), sizes)
            lengths[step, : len(batch)], rows[step, : len(batch)] = sizes, batch
        arrays: list[Any] = [states, owners, lengths]
        yield Inputs(*arrays), rows
