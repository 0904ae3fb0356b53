"""Texts to token ids, with a flag on each text that the encoder will not see whole."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from tokenizers import Encoding, Tokenizer

from credal_jax.data.table import Text
from credal_jax.encoders.source import Source
from credal_jax.errors import CredalError

_UNKNOWN_SHARE = 0.3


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
        if file := source.find("tokenizer.json"):
            return str(Tokenizer.from_file(str(file)).to_str())
        if not (source.find("vocab.txt") or source.find("vocab.json")):
            source.require("tokenizer.json")
        # Only older checkpoints need Transformers, which takes seconds to import.
        from transformers import AutoTokenizer

        converted = AutoTokenizer.from_pretrained(source.name, revision=source.revision)
        return str(converted.backend_tokenizer.to_str())
    except CredalError:
        raise
    except Exception as error:  # `tokenizers` raises the base class.
        raise CredalError(f"Cannot read the tokenizer of {source.name}: {error}") from error


def make_tokenizer(definition: str, max_length: int) -> Tokenizer:
    tokenizer = Tokenizer.from_str(definition)
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_length)
    return tokenizer


def tokenize(tokenizer: Tokenizer, texts: Sequence[Text]) -> list[Tokens]:
    unknown = {tokenizer.token_to_id(name) for name in ("[UNK]", "<unk>")}
    return [
        Tokens(np.array(one.ids, np.int32), np.array(one.type_ids, np.int32), _flags(one, unknown))
        for start in range(0, len(texts), 1024)
        for one in tokenizer.encode_batch(list(texts[start : start + 1024]))
    ]


def _flags(encoding: Encoding, unknown: set[int | None]) -> tuple[str, ...]:
    characters = lost = 0
    previous = (-1, 0)
    for token, part, (start, end) in zip(
        encoding.ids, encoding.sequence_ids, encoding.offsets, strict=True
    ):
        if part is None or start == end:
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
