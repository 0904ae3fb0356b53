"""How an encoder wants its input: its tokenizer, and a sentence-transformers model's settings."""

import contextlib
import importlib.metadata
import logging
from typing import NamedTuple

from tokenizers import Tokenizer, normalizers

from credal_jax._runtime.atomic import replacing
from credal_jax._runtime.caches import cache_root
from credal_jax.encoders.source import TOKENIZER_FILES, Source, files_digest
from credal_jax.errors import CredalError


class SentenceSettings(NamedTuple):
    """`pooling` is `"mean"` or `"cls"`; or empty if the encoder was not trained for similarity."""

    max_length: int | None
    prefix: str
    lower_case: bool
    pooling: str

    @classmethod
    def of(cls, source: Source) -> "SentenceSettings":
        module = source.settings("sentence_bert_config.json")
        model = source.settings("config_sentence_transformers.json")
        pooling = source.settings("1_Pooling/config.json")
        by_first = pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls"
        return cls(
            max_length=module.get("max_seq_length"),
            prefix=(model.get("prompts") or {}).get(model.get("default_prompt_name")) or "",
            lower_case=bool(module.get("do_lower_case")),
            pooling="cls" if by_first else "mean" if module or model or pooling else "",
        )


def read_tokenizer(source: Source, lower_case: bool = False) -> str:
    """Returns the tokenizer that Transformers builds, as the contents of a `tokenizer.json`.

    Transformers takes seconds to import, so its result is kept in the cache.
    """
    files = [source.folder / name for name in TOKENIZER_FILES if (source.folder / name).is_file()]
    if not any(file.stem in ("tokenizer", "vocab", "sentencepiece.bpe") for file in files):
        raise CredalError(
            f"Encoder {source.name} has no tokenizer.json. Name a complete model, as "
            "`save_pretrained` writes."
        )
    digest = files_digest([source.folder / "config.json", *files])
    kept = cache_root() / "tokenizers" / f"{digest}-{importlib.metadata.version('transformers')}"
    try:
        tokenizer = Tokenizer.from_file(str(kept))
    except Exception:  # `tokenizers` raises the base class.
        tokenizer = _built(source)
        with contextlib.suppress(CredalError), replacing(kept) as draft:
            draft.write_text(tokenizer.to_str(), encoding="utf-8")
    if lower_case:
        steps = [normalizers.Lowercase(), *filter(None, [tokenizer.normalizer])]
        tokenizer.normalizer = normalizers.Sequence(steps)
    return str(tokenizer.to_str())


def _built(source: Source) -> Tokenizer:
    logging.getLogger("transformers").addFilter(_is_not_about_pytorch)
    from transformers import AutoTokenizer

    try:
        # Given a folder, it makes no request. Unless told, it offers to run a model's own code.
        built = AutoTokenizer.from_pretrained(source.folder, trust_remote_code=False)
        return built.backend_tokenizer
    except Exception as error:
        raise CredalError(f"Cannot read the tokenizer of {source.name}: {error}") from error


def _is_not_about_pytorch(record: logging.LogRecord) -> bool:
    """Drops the notice that importing Transformers prints without PyTorch, which we do not need."""
    return "PyTorch was not found" not in str(record.msg)
