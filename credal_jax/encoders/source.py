"""Finding an encoder's files, in a folder or on the Hugging Face hub."""

import dataclasses
import hashlib
import json
import os
from pathlib import Path

from credal_jax.errors import CredalError

_WEIGHTS = "model.safetensors"


@dataclasses.dataclass(frozen=True)
class Source:
    """A hub id with a commit, or a folder with a digest of its configuration and weights."""

    name: str
    revision: str

    def find(self, filename: str) -> Path | None:
        """The local path of one of the encoder's files, or None if it has no such file."""
        if os.path.isdir(self.name):
            file = Path(self.name, filename)
            return file if file.is_file() else None
        return _download(self.name, filename, self.revision)

    def require(self, filename: str) -> Path:
        file = self.find(filename)
        if file is None:
            raise CredalError(
                f"Encoder {self.name} has no {filename}. Name a model with safetensors weights, "
                "or a folder written by Transformers' `save_pretrained`."
            )
        return file

    def weight_files(self) -> list[Path]:
        index = None if self.find(_WEIGHTS) else self.find(f"{_WEIGHTS}.index.json")
        if index is None:
            return [self.require(_WEIGHTS)]
        shards = json.loads(index.read_text(encoding="utf-8"))["weight_map"].values()
        return [self.require(shard) for shard in sorted(set(shards))]

    def digest(self) -> str:
        """Of the configuration and the weights, so it is the same for a copy in another place."""
        state = hashlib.sha256()
        for file in [self.require("config.json"), *self.weight_files()]:
            with file.open("rb") as handle:
                state.update(hashlib.file_digest(handle, "sha256").digest())
        return state.hexdigest()[:40]


def locate(name: str, revision: str | None = None) -> Source:
    """Pins a hub id to `revision`, or to what it holds now. A folder is taken as it is."""
    name = os.path.expanduser(name)
    if os.path.isdir(name):
        return Source(os.path.abspath(name), Source(name, "").digest())
    if os.path.isabs(name) or name.startswith("."):
        raise CredalError(f"There is no encoder folder {name}. Say where it is with --encoder.")
    # The hub's cache keeps a file in a folder named after its commit.
    return Source(name, Source(name, revision or "main").require("config.json").parent.name)


def _download(name: str, filename: str, revision: str) -> Path | None:
    from huggingface_hub import _CACHED_NO_EXIST, errors, hf_hub_download, try_to_load_from_cache

    try:
        # What a commit lacks it lacks for good, so there is no need to ask the hub again.
        if (
            revision != "main"
            and try_to_load_from_cache(name, filename, revision=revision) is _CACHED_NO_EXIST
        ):
            return None
        return Path(hf_hub_download(name, filename, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # The client lets its HTTP library's own errors through.
        cause = str(error).strip().partition("\n")[0]
        raise CredalError(
            f"Cannot download {filename} of encoder {name} ({cause}). "
            "Check the id and the network, or give a local folder as --encoder."
        ) from error
