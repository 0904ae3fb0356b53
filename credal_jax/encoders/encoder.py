"""The frozen encoder, which turns texts into cached features, and `embed`."""

import contextlib
import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal

import numpy as np
from jaxtyping import Float, PyTree

from credal_jax._runtime import devices, hosts
from credal_jax._runtime.caches import keep_compiled_code
from credal_jax._runtime.progress import progress, say, size_in_words
from credal_jax._runtime.threads import prefetched
from credal_jax.config import DEFAULT_ENCODER, ENCODING, Config
from credal_jax.data.table import Text
from credal_jax.encoders.backbone import Backbone, split_weights
from credal_jax.encoders.cache import KEY, Cache, Positions, Shard, bytes_needed, spill
from credal_jax.encoders.families import read_backbone
from credal_jax.encoders.features import Features, Flags, Ragged
from credal_jax.encoders.running import Job, encoded_shards
from credal_jax.encoders.source import Source, locate
from credal_jax.encoders.spec import EncoderSpec
from credal_jax.encoders.tokens import Limits, Tokens, language_warnings, make_tokenizer, tokenize
from credal_jax.errors import CredalError, warn

Storing = Literal["always", "never"]
# A shard, and the positions of its texts among those that were run.
_Done = tuple[Shard, Positions]

# In the order of a text's two vectors in a shard.
POOLINGS = ("mean", "cls")
# How many tokens of a text are read, in windows.
MAX_TOKENS = 8192

_HOW_TO_MOVE = "CREDAL_JAX_CACHE moves the cache."
# One block of texts is tokenised while the one before it is encoded.
_BLOCK = 8192
_FEWEST_FOR_PROGRESS = 32
# Token states that are not stored stay in memory up to this many bytes.
_MOST_IN_MEMORY = 2**29
# A pair's cosine gets many columns, so that it is not lost among the others or in feature dropout.
_COSINE_STEPS = np.linspace(-0.1, 1, 64, dtype=np.float32)


def embed(
    texts: Sequence[Text],
    encoder: str | os.PathLike[str] = DEFAULT_ENCODER,
    pooling: Literal["mean", "cls"] | None = None,
    **settings: int | str,
) -> Float[np.ndarray, "texts width"]:
    """Computes one float32 vector for each text, from the last layer of a frozen encoder.

    Args:
      texts: Strings, or pairs of strings. Each is encoded once, and then read from the cache.
      encoder: The hub id or the folder of a model of one of the supported families.
      pooling: The mean over a text's tokens, or the state of its first token. By default it is a
        sentence-transformers model's own pooling, and the mean for any other encoder.
      **settings: `max_length`, `prefix`, `precision` or `states`, as in `Config`. With
        `states="pooled"`, the cache does not also keep the token states that `fit` would read.

    Returns:
      An array of the shape (texts, width), such as (1, 768) for `embed(["Cold soup."])`.
    """
    if pooling not in (*POOLINGS, None):
        raise CredalError(f"pooling must be 'mean' or 'cls'; got {pooling!r}.")
    if unknown := sorted(settings.keys() - set(ENCODING)):
        raise CredalError(f"embed has no setting {unknown[0]!r}, only {', '.join(ENCODING)}.")
    if isinstance(texts, str):
        raise CredalError("embed takes a list of texts. For one text, pass [text].")
    items = [tuple(text) if isinstance(text, list) else text for text in texts]
    for index, item in enumerate(items):
        parts = item if isinstance(item, tuple) and len(item) == 2 else (item,)
        if not all(isinstance(part, str) for part in parts):
            raise CredalError(f"texts[{index}] is {item!r}, not a string or a pair of strings.")
    keep_compiled_code()
    config = Config.of("default", encoder=os.fspath(encoder), **settings)
    return Encoder.of(config, settings, pooled=True, pooling=pooling).encode(items).pooled.joined()


class Encoder:
    """Encodes texts. It loads its weights only when a text is not in the cache.

    `tokenizer` is the text of a `tokenizer.json`. A tuned model brings its own frozen `weights`.
    """

    def __init__(self, spec: EncoderSpec, tokenizer: str, weights: PyTree | None = None) -> None:
        self.spec, self.tokenizer, self._weights = spec, tokenizer, weights
        self._tokenizer = make_tokenizer(tokenizer)
        # The pooled vectors of the lower layers alone must not pass for the whole encoder's.
        kind = f"{spec.precision}-lower" if spec.architecture else spec.precision
        self._cache = Cache(spec.revision, spec.layer, kind)
        self._keeps_tokens = spec.states == "tokens"
        # The settings that `of` took from a sentence-transformers model, in place of defaults.
        self.own_settings: dict[str, int | str] = {}
        second = spec.sentence_encoder
        self.sentence_encoder: Encoder | None = Encoder(second, tokenizer) if second else None

    @classmethod
    def of(
        cls,
        config: Config,
        given: Collection[str] | None = None,
        *,
        pairs: bool = False,
        tuned: bool = False,
        pooled: bool = False,
        pooling: str | None = None,
    ) -> "Encoder":
        """Opens the encoder that the configuration's hub id or folder holds now.

        Args:
          config: The settings of the fit.
          given: The names of the settings that the user set; by default, those that differ from
            their defaults. With `max_length` among them, texts are cut to one window.
          pairs: Whether a sentence encoder also compares the two texts of each pair.
          tuned: Whether the top layers will be fine-tuned, which needs one window.
          pooled: Whether the pooled vectors will be read, even if token states are kept.
          pooling: What to use in place of the encoder's own pooling.
        """
        if given is None:
            given = [name for name in ENCODING if getattr(config, name) != getattr(Config, name)]
        source = locate(config.encoder)
        backbone, own = source.backbone(), source.sentence_settings()
        if config.tune_layers > backbone.layers:
            raise CredalError(f"--tune_layers: {source.name} has only {backbone.layers} layers.")
        pooling = pooling or own.pooling or "mean"
        if pooling not in POOLINGS and (pooled or pairs or config.states == "pooled"):
            raise CredalError(
                f"Encoder {source.name} pools by {pooling}, which is not supported. Choose another "
                "--encoder, or call `embed` with pooling='mean' or pooling='cls'."
            )
        stated = {"max_length": own.max_length, "prefix": own.prefix}
        taken: Any = {name: value for name, value in stated.items() if value and name not in given}
        config, tokenizer = dataclasses.replace(config, **taken), source.tokenizer()
        side = source.settings("tokenizer_config.json").get("truncation_side")
        side = side or (tokenizer.truncation or {}).get("direction")
        # The last layers are specialised to pre-training, so their states transfer worse.
        inner_layer = max(1, round(backbone.layers * 5 / 6))
        spec = EncoderSpec(
            name=source.name,
            revision=source.revision,
            digest=source.digest(),
            max_length=min(config.max_length, backbone.max_length),
            layer=-config.tune_layers % backbone.layers if tuned else inner_layer,
            width=backbone.width,
            precision=config.precision,
            states=config.states,
            prefix=config.prefix,
            pair_pooling=pooling if pairs and own.pooling else "",
            architecture=source.architecture() if tuned else "",
            pooling=pooling if pooling in POOLINGS else "mean",
            truncation_side="left" if side == "left" else "right",
            max_tokens=0 if tuned or "max_length" in given else MAX_TOKENS,
        )
        encoder = cls(spec, tokenizer.to_str())
        encoder.own_settings = taken
        return encoder

    def with_sentence_encoder(self, other: "Encoder | None") -> "Encoder":
        """Returns a copy that takes its pooled vectors from `other`, or with None from itself."""
        if other and other._tokenizer.get_vocab() != self._tokenizer.get_vocab():
            raise CredalError(
                f"{self.spec.name} and {other.spec.name} have different vocabularies."
            )
        spec = dataclasses.replace(other.spec, states="pooled", pair_pooling="") if other else None
        encoder = copy.copy(self)
        encoder.spec = dataclasses.replace(self.spec, sentence_encoder=spec)
        encoder.sentence_encoder = Encoder(spec, self.tokenizer) if spec else None
        return encoder

    def tokenize(self, texts: Sequence[Text], *, windows: bool = False) -> list[Tokens]:
        """Tokenises each text as one window, as an export reads it, or else as `encode` does."""
        spec = self.spec
        limits = Limits(spec.max_length, spec.truncation_side, spec.max_tokens if windows else 0)
        return tokenize(self._tokenizer, texts, limits, spec.prefix)

    def language_warnings(self, texts: Sequence[Text]) -> list[str]:
        return language_warnings(self._tokenizer, self.spec.name, texts)

    def encode(
        self,
        texts: Sequence[Text],
        store: Storing = "always",
        *,
        quiet: bool = False,
        show: bool = True,
        pooled: bool = True,
    ) -> Features:
        """Reads the texts' features from the cache, and computes those that it lacks.

        Args:
          texts: Strings, or pairs of strings.
          store: Whether new features are written to the cache.
          quiet: Whether to leave out the warning about truncated texts.
          show: Whether to report the progress of a long job.
          pooled: Whether the pooled vectors will be read. If not, the last layers may be skipped.
        """
        second = self.sentence_encoder if pooled else None
        own_pooled = pooled and not second
        numbers: dict[bytes, int] = {}  # Of the distinct texts, by their keys.
        copies, flags = list[int](), list[tuple[str, ...]]()
        found = list[tuple[Shard, Positions, Positions]]()  # Texts' numbers, and their rows in it.
        starts, run, advance = range(0, len(texts), _BLOCK), None, None
        blocks = (self.tokenize(texts[i : i + _BLOCK], windows=True) for i in starts)
        with contextlib.ExitStack() as stack:
            for block in prefetched(blocks) if len(texts) > _BLOCK else blocks:
                first, keys = len(numbers), [text.key() for text in block]
                new = {k: text for k, text in zip(keys, block, strict=True) if k not in numbers}
                numbers |= {key: number for number, key in enumerate(new, first)}
                missing, distinct = np.ones(len(new), bool), list(new.values())
                cached = self._cache.find(np.array(list(new), KEY), self._keeps_tokens)
                for shard, served, rows in cached:
                    found.append((shard, first + served, rows))
                    missing[served] = False
                wanted = np.flatnonzero(hosts.anywhere(missing))
                waiting, left = [distinct[i] for i in wanted.tolist()], len(texts) - len(copies)
                if waiting and not run:
                    shown = show and left * len(waiting) >= _FEWEST_FOR_PROGRESS * len(block)
                    run = self._runner(waiting, left / len(block), store, shown, own_pooled)
                    title = f"Encoding texts with {os.path.basename(self.spec.name)}"
                    advance = stack.enter_context(progress(title, left, show=shown))
                if run and advance:
                    advance(len(block) - len(waiting))
                    for shard, done in run(waiting):
                        found.append((shard, first + wanted[done], np.arange(len(done))))
                        advance(len(done))
                copies += map(numbers.__getitem__, keys)
                flags += (text.flags for text in block)
        features = self._features(found, len(numbers), np.array(copies, int), flags)
        if self.spec.pair_pooling and len(texts):
            tokens = dataclasses.replace(features.tokens, shared=self._compared(texts, store, show))
            features = dataclasses.replace(features, tokens=tokens)
        if second:
            vectors = second.encode(texts, store, quiet=True, show=show).pooled
            features = dataclasses.replace(features, pooled=vectors)
        if not quiet:
            self.warn_of_truncation(features.truncated, len(texts))
        return features

    def warn_of_truncation(self, cut: int, texts: int) -> None:
        if cut:
            limit = self.spec.max_tokens or self.spec.max_length
            warn(f"{cut} of {texts} texts were cut to {limit} tokens.")

    def pretrained(self) -> PyTree:
        """Reads all the original weights from the encoder's files, in single precision."""
        source = self._source()
        return source.backbone().load(source.weight_files(), source.name)

    @property
    def frozen_weights(self) -> PyTree:
        """The weights that a tuned model still runs as they were, and stores; or else None."""
        if self.spec.architecture and self._weights is None:
            whole = self.pretrained()
            lower, _ = split_weights(whole, self.spec.layer)
            self._weights = whole if self.spec.pair_pooling else lower
        return self._weights

    @functools.cached_property
    def network(self) -> tuple[Backbone, PyTree]:
        """The backbone, and its weights on the devices."""
        spec = self.spec
        if not spec.architecture:
            return _network(self._source(), spec.precision)
        backbone = read_backbone(spec.architecture, spec.name, spec.precision)
        return backbone, devices.place(self.frozen_weights)

    def _source(self) -> Source:
        spec = self.spec
        # A model that was fitted from a folder knows no commit of the hub's.
        source = locate(spec.name, None if spec.revision == spec.digest else spec.revision)
        if source.revision != spec.revision and source.digest() != spec.digest:
            raise CredalError(
                f"The encoder in {source.name} is not the one that this model was fitted with. "
                "Restore that encoder, or fit again."
            )
        return source

    def _compared(
        self, texts: Sequence[Text], store: Storing, show: bool
    ) -> Float[np.ndarray, "texts columns"]:
        """Computes `|u - v|`, `u * v` and smooth steps in the cosine of each pair's two vectors.

        All are about 1 in size. A single text among pairs is compared with the empty text.
        """
        sides = [side for text in texts for side in ((text, "") if isinstance(text, str) else text)]
        vectors = self._side_encoder.encode(sides, store, quiet=True, show=show).pooled.joined()
        vectors = vectors / np.sqrt(np.mean(vectors**2, -1, keepdims=True) + 1e-12)
        u, v = vectors[::2], vectors[1::2]
        steps = np.tanh(4 * (np.mean(u * v, -1, keepdims=True) - _COSINE_STEPS))
        return np.concatenate([np.abs(u - v), u * v, steps], -1, dtype=np.float16)

    @functools.cached_property
    def _side_encoder(self) -> "Encoder":
        """This encoder's own network, set to pool each text of a pair alone."""
        spec = dataclasses.replace(self.spec, states="pooled", pooling=self.spec.pair_pooling)
        spec = dataclasses.replace(spec, pair_pooling="", architecture="", sentence_encoder=None)
        encoder = Encoder(spec, self.tokenizer)
        vars(encoder)["network"] = self.network
        return encoder

    def _runner(
        self, sample: Sequence[Tokens], times: float, store: Storing, show: bool, pooled: bool
    ) -> Callable[[Sequence[Tokens]], Iterator[_Done]]:
        """Prepares a job that is about `times` as large as `sample`, its first texts."""
        spec, tokens = self.spec, round(times * sum(len(text.ids) for text in sample))
        kept = tokens if self._keeps_tokens else 0
        with hosts.together():
            if store == "always":
                self._check_room(round(times * len(sample)), kept, show)
            backbone, weights = self.network
        stops_early = spec.architecture or (kept and not pooled and store == "never")
        job = Job(
            layer=spec.layer if kept else None,
            stop=spec.layer if stops_early else backbone.layers,
            tokens=tokens,
            least_long_row=spec.max_length if times > 1 else 0,
        )

        def keep(shard: Shard, done: Positions) -> _Done:
            if not np.isfinite(shard.pooled).all():
                raise CredalError(
                    f"Encoder {spec.name} gave values that are not finite. "
                    "Its weights are damaged, or its tokenizer belongs to another model."
                )
            if store == "never":
                too_large = bytes_needed(0, kept, spec.width) > _MOST_IN_MEMORY
                return spill(shard) if too_large else shard, done
            try:
                return self._cache.put(shard), done
            except CredalError as error:
                raise CredalError(f"{error} {_HOW_TO_MOVE}") from error

        def run(texts: Sequence[Tokens]) -> Iterator[_Done]:
            with ThreadPoolExecutor(1) as writer:  # It writes a shard while the next is computed.
                pending: list[Future[_Done]] = []
                for shard, done in encoded_shards(backbone, weights, job, texts) if texts else ():
                    yield from (future.result() for future in pending)
                    pending = [writer.submit(keep, shard, done)]
                yield from (future.result() for future in pending)

        return run

    def _check_room(self, texts: int, tokens: int, show: bool) -> None:
        """Says how much disk the new features need, and refuses a job that would fill it."""
        need, pooled = (bytes_needed(texts, n, self.spec.width) for n in (tokens, 0))
        free = self._cache.free_bytes()
        message = (
            f"The features of {texts} new texts need {size_in_words(need)} in "
            f"{self._cache.folder}, where {size_in_words(free)} are free."
        )
        if need > free / 2 and tokens and not self.spec.architecture:
            message += f" With --states=pooled they need {size_in_words(pooled)}."
        if need >= free:
            raise CredalError(f"{message} {_HOW_TO_MOVE}")
        if show:
            say(message)

    def _features(
        self,
        found: Sequence[tuple[Shard, Positions, Positions]],
        count: int,
        copies: Positions,
        flags: Flags,
    ) -> Features:
        """Points each text at its place in a shard. `copies` numbers the `count` distinct ones."""
        if not found:
            return Features.of_vectors(np.zeros((0, self.spec.width), np.float32))
        places = np.zeros((4, count), int)
        for number, (shard, served, rows) in enumerate(found):
            places[:, served] = 0 * rows + number, rows, shard.starts[rows], shard.lengths[rows]
        block, rows, starts, lengths = places[:, copies]
        chosen = 2 * rows + POOLINGS.index(self.spec.pooling)
        pooled = Ragged([shard.pooled for shard, _, _ in found], block, chosen, np.ones_like(rows))
        tokens = Ragged([shard.tokens for shard, _, _ in found], block, starts, lengths)
        return Features(pooled, tokens if self._keeps_tokens else pooled, flags)


@functools.lru_cache(2)
def _network(source: Source, precision: str) -> tuple[Backbone, PyTree]:
    """Loads an encoder and keeps the last two, so that `embed` in a loop reads its weights once."""
    backbone = source.backbone(precision)
    return backbone, devices.place(backbone.load(source.weight_files(), source.name))
