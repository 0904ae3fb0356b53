"""The frozen encoder: texts in, cached features out."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import Array, Float

from credal_jax._progress import progress
from credal_jax.config import DEFAULT_ENCODER, DEFAULT_MAX_LENGTH
from credal_jax.data.table import Text
from credal_jax.encoders.bert import Architecture, Bert, Rows
from credal_jax.encoders.cache import Cache, Entry
from credal_jax.encoders.features import Features
from credal_jax.encoders.packing import pack
from credal_jax.encoders.source import Source, locate
from credal_jax.encoders.tokens import Tokens, make_tokenizer, read_tokenizer, tokenize
from credal_jax.encoders.weights import read_architecture, read_weights
from credal_jax.errors import CredalError, warn

# A killed run loses at most one shard: about ten seconds of work on two cores.
_SHARD_TOKENS = 16_384
# A service that predicts a few texts at a time would otherwise leave a file for each request.
_FEWEST_WORTH_STORING = 32


@dataclasses.dataclass(frozen=True)
class EncoderSpec:
    """All that decides a text's features. `layer` is where the token states are read."""

    name: str
    revision: str
    digest: str
    max_length: int
    layer: int
    width: int


class Encoder:
    """Loads its weights only when a text is not in the cache."""

    def __init__(self, spec: EncoderSpec, tokenizer: str) -> None:
        self.spec = spec
        self.tokenizer = tokenizer
        self._tokenizer = make_tokenizer(tokenizer, spec.max_length)
        self._cache = Cache(spec.revision, spec.layer)

    @classmethod
    def open(cls, name: str, max_length: int = DEFAULT_MAX_LENGTH) -> "Encoder":
        """The encoder that a hub id or a folder holds now."""
        source = locate(str(name))
        shape = _architecture(source)
        if max_length < 8:
            raise CredalError(f"max_length must be at least 8 tokens; got {max_length}.")
        # The last layers are specialised to pre-training, and their token states transfer worse.
        layer = max(1, round(shape.layers * 5 / 6))
        longest = min(max_length, shape.max_length)
        spec = EncoderSpec(
            source.name, source.revision, source.digest(), longest, layer, shape.width
        )
        return cls(spec, read_tokenizer(source))

    def tokenize(self, texts: Sequence[Text]) -> list[Tokens]:
        return tokenize(self._tokenizer, texts)

    def encode(self, texts: Sequence[Text], *, always_store: bool = True) -> Features:
        tokens = self.tokenize(texts)
        if cut := sum("truncated" in text.flags for text in tokens):
            warn(f"{cut} of {len(texts)} texts were cut to {self.spec.max_length} tokens.")
        keys = [text.key() for text in tokens]
        entries = self._cache.get(keys)
        missing = {key: text for key, text in zip(keys, tokens, strict=True) if key not in entries}
        many = len(missing) >= _FEWEST_WORTH_STORING
        with progress("Encoding texts", len(missing), show=many) as advance:
            for shard in _shards(missing):
                fresh = self._run(shard)
                entries.update(self._stored(fresh, always_store) if many or always_store else fresh)
                advance(len(shard))
        pooled = np.array([entries[key].pooled for key in keys], np.float32)
        mean, first = pooled.reshape(len(keys), 2, self.spec.width).swapaxes(0, 1)
        states = [entries[key].tokens for key in keys]
        return Features(mean, first, states, [text.flags for text in tokens])

    def _stored(self, fresh: dict[bytes, Entry], required: bool) -> dict[bytes, Entry]:
        try:
            return self._cache.put(fresh)
        except CredalError as error:
            advice = "CREDAL_JAX_CACHE moves the cache."
            if required:
                raise CredalError(f"{error} {advice}") from error
            warn(f"The features could not be stored in {self._cache.folder}. {advice}")
            return fresh

    @functools.cached_property
    def network(self) -> tuple[Architecture, dict[str, Any]]:
        source = locate(self.spec.name, self.spec.revision)
        if source.revision not in (self.spec.revision, self.spec.digest):
            raise CredalError(
                f"The encoder in {source.name} is not the one that this model was fitted with. "
                "Restore that encoder, or fit again."
            )
        shape = _architecture(source)
        return shape, read_weights(source.weight_files(), shape, source.name)

    def _run(self, texts: Mapping[bytes, Tokens]) -> dict[bytes, Entry]:
        keys, entries = list(texts), {}
        shape, weights = self.network
        limit = np.finfo(np.float16).max
        for rows, places in pack(list(texts.values())):
            inner, last = map(np.asarray, _states(shape, self.spec.layer, weights, rows))
            if not np.isfinite(last).all():
                raise CredalError(
                    f"Encoder {self.spec.name} gave values that are not finite. "
                    "Its weights are damaged, or its tokenizer belongs to another model."
                )
            for text, row, span in places:
                pooled = np.stack([last[row, span].mean(axis=0), last[row, span.start]])
                states = inner[row, span].clip(-limit, limit).astype(np.float16)
                entries[keys[text]] = Entry(pooled, states)
        return entries


def _architecture(source: Source) -> Architecture:
    return read_architecture(source.require("config.json"), source.name)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _states(
    shape: Architecture, layer: int, weights: dict[str, Any], rows: Rows
) -> tuple[Float[Array, "rows length width"], Float[Array, "rows length width"]]:
    # A cache may be filled on one kind of device and read on another.
    with jax.default_matmul_precision("highest"):
        states: Any = Bert(shape).apply(weights, rows)
    return states[layer], states[-1]


def _shards(texts: Mapping[bytes, Tokens]) -> Iterator[dict[bytes, Tokens]]:
    # Each shard that is read holds a file open, so a large job makes larger shards.
    budget = max(_SHARD_TOKENS, sum(len(text.ids) for text in texts.values()) // 128)
    shard, size = {}, 0
    for key, text in texts.items():
        shard[key] = text
        size += len(text.ids)
        if size >= budget:
            yield shard
            shard, size = {}, 0
    if shard:
        yield shard


def embed(
    texts: Sequence[Text],
    encoder: str = DEFAULT_ENCODER,
    pooling: Literal["mean", "cls"] = "mean",
    *,
    max_length: int = DEFAULT_MAX_LENGTH,
) -> Float[np.ndarray, "texts width"]:
    """One float32 vector for each text, from the last layer of a frozen encoder.

    Args:
      texts: Strings, or pairs of strings. Each is encoded once, and then read from the cache.
      encoder: The hub id or the folder of a DistilBERT, BERT or RoBERTa model.
      pooling: The mean over a text's tokens, or the state of its first token.
      max_length: Longer texts are cut to this many tokens, with a warning.
    """
    if pooling not in ("mean", "cls"):
        raise CredalError(f"pooling must be 'mean' or 'cls'; got {pooling!r}.")
    if isinstance(texts, str):
        raise CredalError("embed takes a list of texts. For one text, pass [text].")
    items = [tuple(text) if isinstance(text, list) else text for text in texts]
    for index, item in enumerate(items):
        parts = item if isinstance(item, tuple) and len(item) == 2 else (item,)
        if not all(isinstance(part, str) for part in parts):
            raise CredalError(f"texts[{index}] is {item!r}, not a string or a pair of strings.")
    features = Encoder.open(encoder, max_length).encode(items)
    return np.ascontiguousarray(features.mean if pooling == "mean" else features.cls)
