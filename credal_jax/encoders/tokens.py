"""Texts to token ids, with a flag on each text that the encoder will not see whole."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int
from tokenizers import Encoding, Tokenizer
from tokenizers.normalizers import BertNormalizer
from tokenizers.pre_tokenizers import BertPreTokenizer, ByteLevel
from tokenizers.processors import BertProcessing, RobertaProcessing

from credal_jax.data.table import Text
from credal_jax.encoders.source import Source
from credal_jax.errors import CredalError

_UNKNOWN_SHARE = 0.3
_BATCH = 1024

_SETTINGS = "tokenizer_config.json"
# A setting's name in that file, and in the normalizer.
_NORMALIZING = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


class Tokens(NamedTuple):
    ids: Int[np.ndarray, " length"]
    types: Int[np.ndarray, " length"]
    flags: tuple[str, ...]

    def key(self) -> bytes:
        """Names all that the encoder sees, so it covers the text, the tokenizer and the cut."""
        return hashlib.blake2b(self.ids.tobytes() + self.types.tobytes(), digest_size=16).digest()


def read_tokenizer(source: Source) -> str:
    """The encoder's tokenizer, as the contents of a `tokenizer.json`."""
    try:
        convertible = bool(source.at_hand("vocab.txt") or source.at_hand("vocab.json"))
        settings = source.find(_SETTINGS, dispensable=True)
        file = source.find("tokenizer.json", dispensable=convertible)
        if file is None:
            return _converted(source)
        tokenizer = Tokenizer.from_file(str(file))
        if settings:
            _apply(json.loads(settings.read_text(encoding="utf-8")), tokenizer)
        if not tokenizer.num_special_tokens_to_add(False):
            _add_markers(tokenizer)
        return str(tokenizer.to_str())
    except CredalError:
        raise
    except Exception as error:  # `tokenizers` raises the base class.
        raise CredalError(f"Cannot read the tokenizer of {source.name}: {error}") from error


def _apply(settings: dict[str, Any], tokenizer: Tokenizer) -> None:
    """Where the two files disagree, Transformers goes by the settings, and so did training."""
    if settings.get("tokenizer_class") in ("PreTrainedTokenizerFast", "TokenizersBackend"):
        return
    if isinstance(tokenizer.normalizer, BertNormalizer):
        for setting, attribute in _NORMALIZING.items():
            if settings.get(setting) is not None:
                setattr(tokenizer.normalizer, attribute, bool(settings[setting]))
    if isinstance(tokenizer.pre_tokenizer, ByteLevel) and "add_prefix_space" in settings:
        tokenizer.pre_tokenizer.add_prefix_space = bool(settings["add_prefix_space"])


def _add_markers(tokenizer: Tokenizer) -> None:
    """A freshly trained tokenizer marks no start or end. Transformers adds them on loading."""
    for processor, end, start in (
        (BertProcessing, "[SEP]", "[CLS]"),
        (RobertaProcessing, "</s>", "<s>"),
    ):
        end_id, start_id = tokenizer.token_to_id(end), tokenizer.token_to_id(start)
        if end_id is not None and start_id is not None:
            tokenizer.post_processor = processor((end, end_id), (start, start_id))
            return
    raise ValueError("it has no tokens for the start and the end of a text.")


def _converted(source: Source) -> str:
    """The tokenizer of a checkpoint from before `tokenizer.json`."""
    vocabulary = source.at_hand("vocab.json") or source.find("vocab.txt")
    vocabulary = vocabulary or source.find("vocab.json") or source.require("tokenizer.json")
    if vocabulary.suffix == ".json":
        source.require("merges.txt")
    for name in ("special_tokens_map.json", "added_tokens.json"):
        source.find(name, dispensable=True)
    # Only these checkpoints need Transformers, which takes seconds to import.
    from transformers import AutoTokenizer

    # Given a folder, it makes no requests of its own. Unless told, it offers to run a model's code.
    converted = AutoTokenizer.from_pretrained(vocabulary.parent, trust_remote_code=False)
    return str(converted.backend_tokenizer.to_str())


def make_tokenizer(definition: str, max_length: int) -> Tokenizer:
    tokenizer = Tokenizer.from_str(definition)
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_length)
    return tokenizer


def tokenize(tokenizer: Tokenizer, texts: Sequence[Text]) -> list[Tokens]:
    unknown = {tokenizer.token_to_id(name) for name in ("[UNK]", "<unk>")}
    plain = _keeps_ascii_whole(tokenizer)
    tokens = []
    for start in range(0, len(texts), _BATCH):
        batch = [
            text if isinstance(text, str) else _shortened(tokenizer, text)
            for text in texts[start : start + _BATCH]
        ]
        for text, encoding in zip(batch, tokenizer.encode_batch(batch), strict=True):
            ids = encoding.ids
            # Most texts can lose nothing, and need no walk over their tokens.
            if plain and _is_ascii(text) and unknown.isdisjoint(ids) and _has_content(encoding):
                flags: tuple[str, ...] = ("truncated",) if encoding.overflowing else ()
            else:
                flags = _flags(encoding, unknown)
            types = np.array(encoding.type_ids, np.int32)
            tokens.append(Tokens(np.array(ids, np.int32), types, flags))
    return tokens


def _shortened(tokenizer: Tokenizer, pair: tuple[str, str]) -> tuple[str, str]:
    """A pair of two long texts, without most of what the cut will drop.

    `tokenizers` joins each dropped window of one text with each of the other. For two texts of
    20,000 words that takes gigabytes.
    """
    limit = tokenizer.truncation
    if limit is None or min(map(len, pair)) < 8 * limit["max_length"]:
        return pair
    first, second = (tokenizer.encode(text, add_special_tokens=False).overflowing for text in pair)
    if min(len(first), len(second)) < 4:
        return pair
    # The longer text gets the odd token, so it has to stay the longer.
    kept = (2, 0) if sum(map(len, first)) > sum(map(len, second)) else (0, 2)
    return pair[0][: first[kept[0]].offsets[-1][1]], pair[1][: second[kept[1]].offsets[-1][1]]


def _keeps_ascii_whole(tokenizer: Tokenizer) -> bool:
    """Whether no two tokens share an ASCII character, as they do where a space is put in front."""
    splitter = tokenizer.pre_tokenizer
    return isinstance(tokenizer.normalizer, BertNormalizer | None) and (
        isinstance(splitter, BertPreTokenizer)
        or (isinstance(splitter, ByteLevel) and not splitter.add_prefix_space)
    )


def _is_ascii(text: Text) -> bool:
    return text.isascii() if isinstance(text, str) else text[0].isascii() and text[1].isascii()


def _has_content(encoding: Encoding) -> bool:
    """Whether the token after the opening marker stands for some characters."""
    span = encoding.token_to_chars(1)
    return span is not None and span[0] < span[1]


def _flags(encoding: Encoding, unknown: set[int | None]) -> tuple[str, ...]:
    characters = lost = 0
    previous = (-1, 0)
    for token, piece, part, (start, end) in zip(
        encoding.ids, encoding.tokens, encoding.sequence_ids, encoding.offsets, strict=True
    ):
        # SentencePiece's mark for the start of a word takes the place of that word's first letter.
        if part is None or start == end or piece == "\u2581":
            continue
        # A byte-level tokenizer has no unknown token: it spells one character in several pieces.
        if part == previous[0] and start < previous[1]:
            lost += 1
            characters += end - previous[1]
        else:
            lost += (end - start) * (token in unknown)
            characters += end - start
        previous = (part, end)
    found = {
        "empty": characters == 0,
        "truncated": bool(encoding.overflowing),
        "unknown_tokens": characters > 0 and lost >= _UNKNOWN_SHARE * characters,
    }
    return tuple(flag for flag, raised in found.items() if raised)
