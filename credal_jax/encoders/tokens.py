"""Tokenising texts: cutting them into windows, and flagging those that are not read whole."""

import hashlib
import re
import string
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from tokenizers import Encoding, Tokenizer
from tokenizers.normalizers import BertNormalizer
from tokenizers.pre_tokenizers import BertPreTokenizer, ByteLevel

from credal_jax.data.table import Text

UNKNOWN_TOKENS = ("[UNK]", "<unk>")
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_UNKNOWN_SHARE = 0.3
# `tokenizers` needs about 150 bytes for each character. So a call gets a limited number of them,
# and of a long text it gets only as many as hold the tokens that are read.
_CHARACTERS_PER_CALL, _LONG_TEXT = 2**17, 2**14
# Cutting a text in the middle of a word changes fewer than this many tokens.
_MARGIN = 128

_LANGUAGE_SAMPLE = 300
# A smaller vocabulary splits every word, and a larger one is shared by many languages.
_ONE_LANGUAGE = range(10_000, 100_000)
# Chinese, Japanese and Thai put no spaces between words, so a split there means nothing.
_NOT_A_WORD = re.compile(r"[\d@#/_'\u2019.\u0e00-\u0eff\u3000-\u9fff-]")
_PUNCTUATION = string.punctuation.translate(str.maketrans("", "", "@#"))


class Tokens(NamedTuple):
    """A text's windows, end to end. Each window after the first starts at one of the `breaks`."""

    ids: Int[np.ndarray, " length"]
    types: Int[np.ndarray, " length"]
    flags: tuple[str, ...] = ()
    breaks: tuple[int, ...] = ()

    def key(self) -> bytes:
        """Hashes all that the encoder sees, which covers the text, the tokenizer and the cut."""
        seen = self.ids.tobytes() + self.types.tobytes() + np.array(self.breaks, np.int32).tobytes()
        return hashlib.blake2b(seen, digest_size=16).digest()

    def windows(self) -> list["Tokens"]:
        if not self.breaks:
            return [self]
        return list(map(Tokens, np.split(self.ids, self.breaks), np.split(self.types, self.breaks)))


class Limits(NamedTuple):
    """How much of a text is read, and from which `side` the rest is cut.

    A window holds `max_length` tokens, special ones included. With `max_tokens`, that many of each
    text are read, in as many windows as they need. Without it there is one window.
    """

    max_length: int
    side: str = "right"
    max_tokens: int = 0


def make_tokenizer(definition: str, max_length: int = 0, side: str = "right") -> Tokenizer:
    """Builds a tokenizer from its JSON. With `max_length`, it cuts texts to one window itself."""
    tokenizer = Tokenizer.from_str(definition)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if max_length:
        tokenizer.enable_truncation(max_length, direction=side)
    return tokenizer


def tokenize(
    tokenizer: Tokenizer, texts: Sequence[Text], limits: Limits, prefix: str = ""
) -> list[Tokens]:
    """Tokenises texts or pairs of texts, with a tokenizer that does not truncate."""
    if prefix:  # It must not hide that a text is empty or unreadable.
        whole = [prefix + t if isinstance(t, str) else (prefix + t[0], t[1]) for t in texts]
        both = zip(*(tokenize(tokenizer, x, limits) for x in (whole, texts)), strict=True)
        return [one._replace(flags=tuple(sorted({*one.flags, *bare.flags}))) for one, bare in both]
    unknown = {tokenizer.token_to_id(name) for name in UNKNOWN_TOKENS}
    plain, tokens = _keeps_ascii_whole(tokenizer), []
    for text, encoding in zip(texts, _encodings(tokenizer, texts, limits), strict=True):
        ids, types = np.array(encoding.ids, np.int32), np.array(encoding.type_ids, np.int32)
        if len(ids) > limits.max_length:
            windows = _windows(encoding, text, limits)
            read, ends = np.concatenate(windows), np.cumsum([len(w) for w in windows]).tolist()
            flags = _flags(encoding, np.unique(read).tolist(), unknown)
            tokens.append(Tokens(ids[read], types[read], flags, tuple(ends[:-1])))
        elif plain and _is_plain(text, encoding, unknown):  # Most texts need no walk over tokens.
            tokens.append(Tokens(ids, types))
        else:
            tokens.append(Tokens(ids, types, _flags(encoding, range(len(ids)), unknown)))
    return tokens


def _encodings(tokenizer: Tokenizer, texts: Sequence[Text], limits: Limits) -> Iterator[Encoding]:
    """Encodes each text, or just enough of a long one to show that it exceeds the limits."""
    enough = max(limits.max_length, limits.max_tokens) + _MARGIN

    def shorten(text: str) -> str:
        size = _LONG_TEXT
        while size < len(text):
            part = text[:size] if limits.side == "right" else text[-size:]
            if len(tokenizer.encode(part)) > enough:
                return part
            size *= 2
        return text

    batch, characters = list[str | tuple[str, ...]](), 0
    for text in texts:
        batch.append(short := shorten(text) if isinstance(text, str) else tuple(map(shorten, text)))
        characters += len("".join(short)) if isinstance(short, tuple) else len(short)
        if characters >= _CHARACTERS_PER_CALL:
            yield from tokenizer.encode_batch(batch)
            batch, characters = [], 0
    yield from tokenizer.encode_batch(batch)


def _windows(encoding: Encoding, text: Text, limits: Limits) -> list[Int[np.ndarray, " _length"]]:
    """Returns the positions in `encoding` of each window's tokens, special tokens included.

    A pair shares a window as in Transformers: the shorter text gets up to half. When that text has
    been read to its end it starts again, so a question accompanies every part of a long passage.
    """
    owners = np.array([-1 if owner is None else owner for owner in encoding.sequence_ids])
    special, first, second = (np.flatnonzero(owners == owner) for owner in (-1, 0, 1))
    room = limits.max_length - len(special)
    share = min(len(first), len(second), room // 2)
    shortened = share == room // 2 and max(map(len, text)) > _LONG_TEXT
    first_is_longer = len(text[0]) > len(text[1]) if shortened else len(first) > len(second)
    sizes, pieces = (room - share, share) if first_is_longer else (share, room - share), []
    for positions, size in zip((first, second), sizes, strict=True):
        most = max(size, limits.max_tokens)
        read = positions[:most] if limits.side == "right" else positions[::-1][:most][::-1]
        pieces.append(np.split(read, range(size, len(read), max(size, 1))))
    return [
        np.sort(np.concatenate([special, *(own[index % len(own)] for own in pieces)]))
        for index in range(max(map(len, pieces)))
    ]


def _keeps_ascii_whole(tokenizer: Tokenizer) -> bool:
    """Tests that no two tokens share an ASCII character, as they do if a space is put in front."""
    splitter = tokenizer.pre_tokenizer
    return isinstance(tokenizer.normalizer, BertNormalizer | None) and (
        isinstance(splitter, BertPreTokenizer)
        or (isinstance(splitter, ByteLevel) and not splitter.add_prefix_space)
    )


def _is_plain(text: Text, encoding: Encoding, unknown: set[int | None]) -> bool:
    """Tests for ASCII with no unknown token, whose first real token stands for some characters."""
    start, end = encoding.token_to_chars(1) or (0, 0)
    is_ascii = text.isascii() if isinstance(text, str) else all(map(str.isascii, text))
    return start < end and is_ascii and unknown.isdisjoint(encoding.ids)


def _flags(encoding: Encoding, read: Sequence[int], unknown: set[int | None]) -> tuple[str, ...]:
    """Returns the flags of a text of which the tokens at the positions `read` are encoded."""
    characters = lost = 0
    previous = (-1, 0)
    columns = encoding.ids, encoding.tokens, encoding.sequence_ids, encoding.offsets
    tokens = list(zip(*columns, strict=True))
    for token, piece, part, (start, end) in map(tokens.__getitem__, read):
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
        "truncated": len(read) < len(tokens),
        "unknown_tokens": characters > 0 and lost >= _UNKNOWN_SHARE * characters,
    }
    return tuple(flag for flag, raised in found.items() if raised)


def language_warnings(tokenizer: Tokenizer, name: str, texts: Sequence[Text]) -> list[str]:
    """Warns if most texts are foreign: largely unknown, or with most words broken into pieces."""
    sample = texts[:: len(texts) // _LANGUAGE_SAMPLE + 1]
    starts = [(text if isinstance(text, str) else " ".join(text))[:2000] for text in sample]
    foreign = sum(
        "unknown_tokens" in tokens.flags or _mostly_split(tokenizer, text)
        for text, tokens in zip(starts, tokenize(tokenizer, starts, Limits(256)), strict=True)
    )
    if foreign <= len(sample) / 2:
        return []
    multilingual = tokenizer.get_vocab_size() >= _ONE_LANGUAGE.stop
    remedy = "an encoder that was trained on it" if multilingual else f"--encoder={MULTILINGUAL}"
    return [
        f"About {foreign / len(sample):.0%} of the texts seem to be in a language or script that "
        f"{name} does not know. Try {remedy}."
    ]


def _mostly_split(tokenizer: Tokenizer, text: str) -> bool:
    def is_split(word: str) -> bool:
        forms = (f" {form}" for form in (word, word.lower(), word.title()))
        return all(len(tokenizer.encode(form, add_special_tokens=False)) > 1 for form in forms)

    words = (word.strip(_PUNCTUATION) for word in text.split()[:40])
    split = [is_split(w) for w in words if len(w) > 3 and not _NOT_A_WORD.search(w)]
    return tokenizer.get_vocab_size() in _ONE_LANGUAGE and sum(split) > max(1, len(split) / 2)
