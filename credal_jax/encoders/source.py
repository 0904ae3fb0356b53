"""Finding an encoder's files, in a folder or on the Hugging Face hub, and reading its settings."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from tokenizers import Tokenizer, normalizers

from credal_jax._runtime.caches import cache_root, make_private, writing_privately
from credal_jax.encoders.backbone import Backbone
from credal_jax.encoders.families import read_backbone
from credal_jax.errors import CredalError

_CONFIG, _INDEX = "config.json", "model.safetensors.index.json"
_TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.txt", "vocab.json", "merges.txt", "sentencepiece.bpe.model"),
)
_SENTENCE_FILES = (
    *("sentence_bert_config.json", "config_sentence_transformers.json", "1_Pooling/config.json"),
)
_DOWNLOADED = [
    *(_CONFIG, "model.safetensors", "model-*-of-*.safetensors", _INDEX),
    *(*_TOKENIZER_FILES, *_SENTENCE_FILES),
]


class SentenceSettings(NamedTuple):
    """What a sentence-transformers model states about itself. Other encoders get the defaults."""

    max_length: int = 0
    prefix: str = ""
    lower_case: bool = False
    pooling: str = ""


@dataclasses.dataclass(frozen=True)
class Source:
    """A hub id with a commit, or a folder with a digest of its configuration and weights."""

    name: str
    revision: str
    folder: Path

    def architecture(self) -> str:
        """Returns the text of its `config.json`."""
        if not (self.folder / _CONFIG).is_file():
            raise CredalError(
                f"Encoder {self.name} has no {_CONFIG}. Check the name. It must be a model in "
                "Transformers' format."
            )
        return (self.folder / _CONFIG).read_text(encoding="utf-8", errors="replace")

    def backbone(self, precision: str = "float32") -> Backbone:
        return read_backbone(self.architecture(), self.name, precision)

    def settings(self, filename: str) -> dict[str, Any]:
        """Returns what an optional JSON file holds."""
        file = self.folder / filename
        try:
            return dict(json.loads(file.read_bytes())) if file.is_file() else {}
        except (ValueError, TypeError) as error:
            raise CredalError(
                f"The {filename} of encoder {self.name} is damaged: {error}"
            ) from None

    def weight_files(self) -> list[Path]:
        """Returns its safetensors file, or its shards after checking that all of them are there."""
        if (whole := self.folder / "model.safetensors").is_file():
            return [whole]
        shards = sorted(set(map(str, self.settings(_INDEX).get("weight_map", {}).values())))
        if not shards:
            raise CredalError(
                f"Encoder {self.name} has no model.safetensors. Weights in pytorch_model.bin are "
                "not read: load them with Transformers, write them with `save_pretrained`, and "
                "give that folder as --encoder."
            )
        if missing := [name for name in shards if not (self.folder / name).is_file()]:
            raise CredalError(f"Encoder {self.name} lacks {missing[0]}. Download it again.")
        return [self.folder / name for name in shards]

    def digest(self) -> str:
        """Hashes the configuration and the weights, so a copy elsewhere has the same digest."""
        self.backbone()
        return _files_digest([self.folder / _CONFIG, *self.weight_files()])

    def sentence_settings(self) -> SentenceSettings:
        """Reads the files of sentence-transformers, in the layouts before and since version 5.4."""
        module, model, pooling = map(self.settings, _SENTENCE_FILES)
        if not (module or model or pooling):
            return SentenceSettings()
        most = min(self.backbone().max_length, 8192)
        stated = self.settings("tokenizer_config.json").get("model_max_length")
        prefix = (model.get("prompts") or {}).get(model.get("default_prompt_name")) or ""
        switches = [key for key, on in pooling.items() if on and key.startswith("pooling_mode_")]
        modes = pooling.get("pooling_mode") or [key.split("_", 2)[2] for key in switches] or "mean"
        mode = modes if isinstance(modes, str) else " and ".join(modes)
        mode = {"cls_token": "cls", "mean_tokens": "mean"}.get(mode, mode)
        if prefix and not pooling.get("include_prompt", True):
            mode += " without the prompt"
        max_length = int(min(module.get("max_seq_length") or stated or most, most))
        return SentenceSettings(max_length, prefix, bool(module.get("do_lower_case")), mode)

    def tokenizer(self) -> Tokenizer:
        """Returns the tokenizer that Transformers builds, which is cached since that is slow."""
        files = [self.folder / name for name in _TOKENIZER_FILES if (self.folder / name).is_file()]
        if not any(file.stem in ("tokenizer", "vocab", "sentencepiece.bpe") for file in files):
            raise CredalError(
                f"Encoder {self.name} has no tokenizer.json. Name a complete model, as "
                "`save_pretrained` writes."
            )
        digest = _files_digest([self.folder / _CONFIG, *files])
        version = importlib.metadata.version("transformers")
        cached = cache_root() / "tokenizers" / f"{digest}-{version}"
        make_private(cached.parent)
        try:
            tokenizer = Tokenizer.from_file(str(cached))
        except Exception:  # `tokenizers` raises the base class.
            tokenizer = _build_tokenizer(self)
            with contextlib.suppress(CredalError), writing_privately(cached) as file:
                file.write(tokenizer.to_str().encode())
        if self.sentence_settings().lower_case:
            steps = [normalizers.Lowercase(), *filter(None, [tokenizer.normalizer])]
            tokenizer.normalizer = normalizers.Sequence(steps)
        return tokenizer


def _build_tokenizer(source: Source) -> Tokenizer:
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


def _files_digest(files: Iterable[Path]) -> str:
    state = hashlib.sha256()
    for file in files:
        try:
            status = file.stat()
            state.update(_file_digest(file, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError as error:
            raise CredalError(f"Cannot read {file}: {error.strerror}.") from error
    return state.hexdigest()[:40]


@functools.lru_cache(64)
def _file_digest(file: Path, *_version: int) -> bytes:
    with file.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").digest()


def locate(name: str, revision: str | None = None) -> Source:
    """Pins a hub id to `revision`, or to what it holds now. A folder is taken as it is."""
    name = os.path.expanduser(name)
    if os.path.isdir(name):
        folder = Path(os.path.abspath(name))
        return Source(str(folder), Source(name, "", folder).digest(), folder)
    if os.path.isabs(name) or name.startswith(".") or os.path.exists(name):
        raise CredalError(f"There is no encoder folder {name}. Say where it is with --encoder.")
    folder = _download(name, revision)
    return Source(name, folder.name, folder)  # The hub's cache names the folder by its commit.


def _download(name: str, revision: str | None) -> Path:
    """Completes the hub's cached copy, once `config.json` has shown that we can run the model."""
    from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache, utils

    try:
        config = try_to_load_from_cache(name, _CONFIG, revision=revision)
        if not isinstance(config, str):
            config = hf_hub_download(name, _CONFIG, revision=revision)
        source, complete = Source(name, "", Path(config).parent), False
        source.backbone()
        with contextlib.suppress(CredalError):
            complete = bool(source.weight_files())
        if complete and revision:  # A saved model names its commit, and then makes no request.
            return source.folder
        with utils.disable_progress_bars() if complete else contextlib.nullcontext():
            return Path(snapshot_download(name, revision=revision, allow_patterns=_DOWNLOADED))
    except CredalError:
        raise
    except Exception as error:  # The client lets its HTTP library's own errors through.
        raise CredalError(f"Cannot download encoder {name}: {_explained(error)}") from error


def _explained(error: Exception) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return "it is gated. Ask for access on its page, and set HF_TOKEN."
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return (
            "there is no such folder, and no such model on the hub. Check --encoder; for a private "
            "model, set HF_TOKEN."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return (
            "it lacks the model's revision. Give the folder or the id that the model was fitted "
            "with as --encoder."
        )
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return f"it has no {_CONFIG}. It must be a model in Transformers' format."
    if isinstance(error.__cause__, errors.OfflineModeIsEnabled):
        return (
            "it is not in the cache, and HF_HUB_OFFLINE is set. Run once without that, or give a "
            "local folder as --encoder."
        )
    # The client's own message for an outage is the same whatever caused it.
    inner = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None
    cause = str(inner or error).strip().partition("\n")[0].rstrip(".")
    return f"{cause}. Check the name and the network, or give a local folder as --encoder."
