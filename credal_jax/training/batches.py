"""Cutting items into batches of one shape, and stacking batches into chunks to scan over."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int, PyTree

from credal_jax._runtime import devices
from credal_jax.encoders.features import Indices, Ragged
from credal_jax.encoders.running import SHORT_ROW, row_length
from credal_jax.heads import Inputs

Lengths = Int[np.ndarray, " items"]

# Pooling a batch costs its items times its tokens.
_MOST_INFERENCE_BATCHES = 32


class BatchShape(NamedTuple):
    """A batch takes items until it has no room for the next one's tokens, or no place for it.

    For a network with self-attention, the tokens form rows of length `row`, which no item crosses.
    The batch's `owners` then have the shape (rows, row).
    """

    tokens: int
    items: int
    row: int = 0

    @classmethod
    def of(cls, lengths: Lengths, batch_size: int, packed: bool = False) -> "BatchShape":
        if packed:
            row = 32 * -(-max(int(lengths.max()), SHORT_ROW) // 32)
            rows = round(min(batch_size, len(lengths)) * lengths.mean() / row + 0.25)
            return cls(row * max(rows, 1), 2 * batch_size, row)
        most = 512 * max(batch_size, 32)
        if lengths.min() == lengths.max() <= 512:
            return cls(batch_size * int(lengths[0]), batch_size)
        room = min(max(batch_size * lengths.mean(), min(lengths.max(), 512)), most)
        return cls(128 * int(np.ceil(room / 128)), 2 * batch_size)

    @classmethod
    def for_inference(cls, lengths: Lengths, packed: bool = False) -> "BatchShape":
        """Returns a shape that is the same for nearly all inputs, so that it compiles once."""
        longest, times = int(lengths.max()), min(devices.capacity(), _MOST_INFERENCE_BATCHES)
        if longest == 1 and not packed:
            return cls(128 * times, 128 * times)
        row = row_length(longest, SHORT_ROW)
        return cls(max(1024 * times, row), 64 * times, row if packed else 0)

    @classmethod
    def for_one(cls, length: int, packed: bool) -> "BatchShape":
        """Returns a small shape for a lone item, whose latency matters."""
        if packed:
            return cls(row_length(length), 1, row_length(length))
        return cls(1 if length == 1 else row_length(length, 2 * SHORT_ROW), 1)

    def of_vectors(self) -> "BatchShape":
        """Returns the shape that holds as many items, with one vector each."""
        return BatchShape(self.items, self.items)


def cut(lengths: Lengths, rows: Indices, shape: BatchShape) -> list[Indices]:
    """Returns `rows` divided into batches: in order, or nearly so if they are packed."""
    if shape.row:
        return list(_packed(lengths, rows, shape))
    ends = np.cumsum(lengths[rows])
    batches, start = [], 0
    while start < len(rows):
        used = ends[start - 1] if start else 0
        end = min(int(ends.searchsorted(used + shape.tokens, "right")), start + shape.items)
        batches.append(rows[start:end])
        start = end
    return batches


def _packed(lengths: Lengths, rows: Indices, shape: BatchShape) -> Iterator[Indices]:
    """Best-fit bin packing. An item that does not fit waits, and later ones fill the gaps."""
    stream = zip(rows.tolist(), lengths[rows].tolist(), strict=True)
    waiting: list[tuple[int, int]] = []
    while waiting := waiting + list(itertools.islice(stream, 2 * shape.items - len(waiting))):
        rooms = [(shape.row, row) for row in range(shape.tokens // shape.row)]
        placed, passed = list[tuple[int, int]](), []
        for item, length in waiting:
            if len(placed) == shape.items or length > rooms[-1][0]:
                passed.append((item, length))
                continue
            room, row = rooms.pop(bisect.bisect_left(rooms, (length, 0)))
            bisect.insort(rooms, (room - length, row))
            placed.append((row, item))
        assert placed, "An item is longer than a row."
        yield np.array([item for _, item in sorted(placed)])
        waiting = passed


def token_places(lengths: Lengths, shape: BatchShape) -> Int[np.ndarray, " tokens"]:
    """Returns where each token of a batch's items lies in it."""
    places = np.arange(lengths.sum())
    if shape.row:
        gaps, end = np.zeros(len(lengths), int), 0
        for item, length in enumerate(lengths.tolist()):
            gaps[item] = -end % shape.row if end % shape.row + length > shape.row else 0
            end += gaps[item] + length
        places += gaps.cumsum().repeat(lengths)
    return places


def chunks(
    tokens: Ragged, batches: Sequence[Indices], shape: BatchShape, size: int
) -> Iterator[tuple[Inputs, Int[np.ndarray, "size items"]]]:
    """Yields `size` batches at a time, with each position's row. Padding has length 0."""
    one_each = shape.tokens == shape.items and not shape.row and tokens.lengths.max() == 1
    for first in range(0, len(batches), size):
        states = np.zeros((size, shape.tokens, tokens.width), tokens.blocks[0].dtype)
        owners = np.full((size, shape.tokens), -1, np.int32)
        lengths, rows = np.zeros((2, size, shape.items), np.int32)
        for step, batch in enumerate(batches[first : first + size]):
            own = tokens.take(batch)
            places = token_places(own.lengths, shape)
            if shape.row:
                states[step, places] = own.joined()
            else:
                own.joined(states[step, : len(places)])
            owners[step, places] = np.arange(len(batch)).repeat(own.lengths)
            lengths[step, : len(batch)], rows[step, : len(batch)] = own.lengths, batch
        by_row = owners.reshape(size, -1, shape.row) if shape.row else owners
        yield Inputs(states, None if one_each else by_row, lengths), rows  # type: ignore[arg-type]


def on_devices(chunk: Inputs) -> Inputs:
    """Gives each device a part of every batch's tokens."""
    return chunk._replace(tokens=devices.place(chunk.tokens, 1))


def batch_at(chunk: PyTree, step: jax.Array | int) -> PyTree:
    return jax.tree.map(lambda x: x[step], chunk)
