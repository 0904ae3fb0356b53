"""Running a backbone on all devices: texts are packed into rows, and come out in shards."""

import bisect
import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from credal_jax._runtime import devices
from credal_jax._runtime.threads import two_at_a_time
from credal_jax.encoders.backbone import Backbone, PackedRows, attend
from credal_jax.encoders.cache import KEY, Positions, Shard
from credal_jax.encoders.tokens import Tokens

TOKENS_PER_CALL = 1024
SHORT_ROW, _LONG_ROW = 64, 512
# A call has room for the pooled vectors of one text in this many tokens.
_TOKENS_PER_TEXT = 4
# The pooled vectors leave the device in this many pieces, less those that hold no text.
_PIECES = 16
# A killed run loses at most one shard: at least ten seconds of work on two cores. Each shard that
# is read holds files open, so a large job makes larger ones.
_SHARD_TOKENS, _SHARDS = (2**14, 2**18), 128
# A text's windows wait in memory for its last one, so long texts run this many calls at a time.
_CALLS_PER_GROUP = 64


class Job(NamedTuple):
    """Token states are read after `layer` layers, if at all, and pooled vectors after `stop`.

    `tokens` is about the size of the whole job, and `least_long_row` is as for `pack`.
    """

    layer: int | None
    stop: int
    tokens: int = 0
    least_long_row: int = 0


class Place(NamedTuple):
    """Where the text at `text` in the input lies in a packed call."""

    text: int
    row: int
    span: slice


class _Encoded(NamedTuple):
    """One text's or window's mean and first vector, and its token states if they are kept."""

    pooled: Float[np.ndarray, "2 width"]
    tokens: Float[np.ndarray, "length width"]


def encoded_shards(
    backbone: Backbone, weights: PyTree, job: Job, texts: Sequence[Tokens]
) -> Iterator[tuple[Shard, Positions]]:
    """Encodes texts, and yields shards, each with the positions of its texts."""
    budget, done, held = int(np.clip(job.tokens // _SHARDS, *_SHARD_TOKENS)), {}, 0
    results = _encoded_texts(backbone, weights, job, texts)
    for count, (position, result) in enumerate(results, 1):
        done[position], held = result, held + len(texts[position].ids)
        if held >= budget or count == len(texts):
            keys = np.array([texts[position].key() for position in done], KEY)
            lengths = np.array([len(text.tokens) for text in done.values()], np.int32)
            pooled, tokens = map(np.concatenate, zip(*done.values(), strict=True))
            yield Shard(keys, lengths, pooled, tokens), np.array(list(done))
            done, held = {}, 0


def _encoded_texts(
    backbone: Backbone, weights: PyTree, job: Job, texts: Sequence[Tokens]
) -> Iterator[tuple[int, _Encoded]]:
    """Yields each text's position and states, as soon as all of its windows have been run."""

    def run(call: tuple[PackedRows, list[Place]]) -> PyTree:
        rows, places = call
        starts = np.zeros(rows.ids.size // _TOKENS_PER_TEXT, np.int32)
        starts[: len(places)] = [row * rows.ids.shape[1] + span.start for _, row, span in places]
        placed = devices.place(rows, 0), devices.place(starts)
        inner, pooled = states(backbone, job.layer, job.stop, weights, *placed)
        return inner, pooled[: -(-len(places) // len(pooled[0]))]

    size = TOKENS_PER_CALL * devices.capacity()
    long_tokens = np.cumsum([len(text.ids) if text.breaks else 0 for text in texts])
    groups = (long_tokens // (_CALLS_PER_GROUP * size)).tolist()
    for _, group in itertools.groupby(range(len(texts)), groups.__getitem__):
        own = [(position, window) for position in group for window in texts[position].windows()]
        calls = pack([window for _, window in own], size, jax.device_count(), job.least_long_row)
        (ours, theirs), waiting = itertools.tee(calls), dict[int, dict[int, _Encoded]]()
        for (inner, pieces), (_, places) in zip(two_at_a_time(run, theirs), ours, strict=True):
            for (index, row, span), pooled in zip(places, np.concatenate(pieces), strict=False):
                position = own[index][0]
                waiting.setdefault(position, {})[index] = _Encoded(pooled, inner[row, span])
                if len(waiting[position]) > len(texts[position].breaks):
                    windows = [window for _, window in sorted(waiting.pop(position).items())]
                    yield position, _joined(windows, texts[position])


def _joined(windows: Sequence[_Encoded], text: Tokens) -> _Encoded:
    """Concatenates the windows' token states, and averages their pooled vectors by length."""
    if len(windows) == 1:
        return windows[0]
    pooled, tokens = zip(*windows, strict=True)
    lengths = np.diff([0, *text.breaks, len(text.ids)])
    return _Encoded(np.average(pooled, 0, lengths).astype(np.float32), np.concatenate(tokens))


def row_length(tokens: int, least: int = 16) -> int:
    """Returns the power of two that holds this many tokens."""
    return max(least, 1 << (int(tokens) - 1).bit_length())


def pack(
    texts: Sequence[Tokens],
    tokens_per_call: int = TOKENS_PER_CALL,
    device_count: int = 1,
    least_long_row: int = 0,
) -> Iterator[tuple[PackedRows, list[Place]]]:
    """Packs windows into the rows of the encoder's calls, and yields where each window lies.

    Attention costs less in short rows, and each shape has to be compiled. So there are short rows,
    long rows that hold all other windows up to 512 tokens, and powers of two beyond that. If there
    are only short windows, or very few, the last calls have one row for each device. With
    `least_long_row`, all the parts of a large job have the same shapes.
    """
    waiting = collections.defaultdict(list)
    for index, text in enumerate(texts):
        waiting[len(text.ids)].append(index)
    sizes, left = sorted(waiting), sum(len(text.ids) for text in texts)
    short = min(row_length(left), SHORT_ROW)
    long = row_length(min(max([*sizes, least_long_row]), _LONG_ROW), short)
    may_shrink = long == short or (left <= TOKENS_PER_CALL // 2 and not least_long_row)
    while sizes:
        length = row_length(sizes[-1], long) if sizes[-1] > short else short
        count = device_count * max(1, tokens_per_call // device_count // length)
        if may_shrink and left <= TOKENS_PER_CALL // 2:
            count = device_count
        ids, types, positions = np.zeros((3, count, length), np.int32)
        segments = np.full((count, length), -1, np.int32)
        places, steps, most = list[Place](), np.arange(length), ids.size // _TOKENS_PER_TEXT
        for row in range(count):
            used = 0
            # Each time, take the longest text that still fits.
            while len(places) < most and (fitting := bisect.bisect(sizes, length - used)):
                size = sizes[fitting - 1]
                index, span = waiting[size].pop(), slice(used, used + size)
                if not waiting[size]:
                    del sizes[fitting - 1]
                ids[row, span], types[row, span] = texts[index].ids, texts[index].types
                positions[row, span], segments[row, span] = steps[:size], index
                places.append(Place(index, row, span))
                used += size
            left -= used
        yield PackedRows(ids, types, positions, segments), places  # type: ignore[arg-type]


def as_stored(states: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Rounds token states to float16, as the cache holds them."""
    limit = np.finfo(np.float16).max.item()
    return jnp.clip(states, -limit, limit).astype(jnp.float16)


@devices.compiled_with(static=3, keep_trace=True)
def states(
    backbone: Backbone,
    layer: int | None,
    stop: int,
    weights: PyTree,
    rows: PackedRows,
    starts: Int[Array, " texts"],
) -> tuple[Float[Array, "rows _kept width"], list[Float[Array, "_texts 2 width"]]]:
    """Returns the states after `layer`, and the mean and first vector of the text at each start."""
    rows = devices.divided(rows)
    inner = backbone.apply(weights, rows, stop=layer or 0)
    last = backbone.apply(weights, rows, inner, start=layer or 0, stop=stop)
    equal = jnp.zeros_like(last[..., None, :1])  # With equal scores, attention takes the mean.
    means = attend(equal, equal, last[:, :, None], rows, "float32")
    pooled = jnp.stack([x.reshape(rows.ids.size, -1)[starts] for x in (means, last)], 1)
    pieces = jnp.array_split(pooled, min(_PIECES, max(1, len(starts) // 16)))
    return tuple(devices.gathered((as_stored(inner[:, :0] if layer is None else inner), pieces)))
