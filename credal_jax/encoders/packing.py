"""Packing texts into rows of a few fixed shapes, so that little is padding and little compiles."""

import bisect
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from credal_jax.encoders.bert import Rows
from credal_jax.encoders.tokens import Tokens

_SHORTEST_ROW = 128
_TOKENS_PER_CALL = 1024


class Place(NamedTuple):
    """Where the text at `text` in the input lies in a packed call."""

    text: int
    row: int
    span: slice


def pack(texts: Sequence[Tokens]) -> Iterator[tuple[Rows, list[Place]]]:
    """Yields the encoder's calls. A row's length is a power of two; a call is full or one row."""
    waiting = sorted((len(text.ids), index) for index, text in enumerate(texts))
    while waiting:
        length = max(_SHORTEST_ROW, 1 << (waiting[-1][0] - 1).bit_length())
        count = max(1, _TOKENS_PER_CALL // length)
        if sum(size for size, _ in waiting[-_TOKENS_PER_CALL:]) <= _TOKENS_PER_CALL // 2:
            count = 1
        ids, types, positions = np.zeros((3, count, length), np.int32)
        segments = np.full((count, length), -1, np.int32)
        places = []
        for row in range(count):
            used = 0
            # Each time, take the longest text that still fits.
            while fitting := bisect.bisect(waiting, (length - used, len(texts))):
                size, index = waiting.pop(fitting - 1)
                span = slice(used, used + size)
                ids[row, span], types[row, span] = texts[index].ids, texts[index].types
                positions[row, span], segments[row, span] = np.arange(size), index
                places.append(Place(index, row, span))
                used += size
        yield Rows(*map(jnp.asarray, (ids, types, positions, segments))), places
