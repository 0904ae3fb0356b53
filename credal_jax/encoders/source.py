"""Finding an encoder's files, in a folder or on the Hugging Face hub."""

import dataclasses
import hashlib
import json
import os
from pathlib import Path

from credal_jax.errors import CredalError

_CONFIG = "config.json"
_WEIGHTS = "model.safetensors"
_INDEX = f"{_WEIGHTS}.index.json"
_BRANCH = "main"

_REMEDIES = {
    _CONFIG: "Check the name. It must be a model in Transformers' format.",
    _WEIGHTS: (
        "Weights in pytorch_model.bin are not read: load them with Transformers, write them with "
        "`save_pretrained`, and give that folder as --encoder."
    ),
}


@dataclasses.dataclass(frozen=True)
class Source:
    """A hub id with a commit, or a folder with a digest of its configuration and weights."""

    name: str
    revision: str

    def at_hand(self, filename: str) -> Path | None:
        """The file, if it is in the folder or was downloaded before. Makes no request."""
        folder = Path(self.name) if os.path.isdir(self.name) else self._cache("snapshots")
        return folder / filename if os.path.isfile(folder / filename) else None

    def find(self, filename: str, *, dispensable: bool = False) -> Path | None:
        """The local path of one of the encoder's files, or None if it has no such file.

        A `dispensable` file also counts as missing if the hub cannot be asked about it.
        """
        if (file := self.at_hand(filename)) or os.path.isdir(self.name):
            return file
        # What a commit lacks it lacks for good, so there is no need to ask the hub again.
        if os.path.isfile(self._cache(".no_exist") / filename):
            return None
        if dispensable and not _hub_answers(self.name, filename, self.revision):
            return None
        return _download(self.name, filename, self.revision)

    def require(self, filename: str) -> Path:
        file = self.find(filename)
        if file is None:
            remedy = _REMEDIES.get(filename, "Name a complete model, as `save_pretrained` writes.")
            raise CredalError(f"Encoder {self.name} has no {filename}. {remedy}")
        return file

    def weight_files(self) -> list[Path]:
        # A cache that holds the shards need not know that there is no single file.
        whole = self.at_hand(_WEIGHTS) if self.at_hand(_INDEX) else self.find(_WEIGHTS)
        index = None if whole else self.find(_INDEX)
        if index is None:
            return [whole or self.require(_WEIGHTS)]
        try:
            shards = json.loads(index.read_text(encoding="utf-8"))["weight_map"].values()
            names = sorted(set(map(os.fspath, shards)))
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise CredalError(
                f"The {_INDEX} of encoder {self.name} is damaged ({error!r}). Download it again."
            ) from error
        return [self.require(name) for name in names]

    def digest(self) -> str:
        """Of the configuration and the weights, so it is the same for a copy in another place."""
        if self.revision and os.path.isdir(self.name):
            return self.revision
        state = hashlib.sha256()
        for file in [self.require(_CONFIG), *self.weight_files()]:
            try:
                with file.open("rb") as handle:
                    state.update(hashlib.file_digest(handle, "sha256").digest())
            except OSError as error:
                raise CredalError(f"Cannot read {file}: {error.strerror}.") from error
        return state.hexdigest()[:40]

    def _cache(self, part: str) -> Path:
        # The cache's layout is documented, and the client's own look-up imports its HTTP stack.
        from huggingface_hub import constants

        repository = "--".join(["models", *self.name.split("/")])
        return Path(constants.HF_HUB_CACHE, repository, part, self.revision)


def locate(name: str, revision: str | None = None) -> Source:
    """Pins a hub id to `revision`, or to what it holds now. A folder is taken as it is."""
    name = os.path.expanduser(name)
    if os.path.isdir(name):
        return Source(os.path.abspath(name), Source(name, "").digest())
    if os.path.isabs(name) or name.startswith(".") or os.path.exists(name):
        raise CredalError(f"There is no encoder folder {name}. Say where it is with --encoder.")
    # The hub's cache keeps a file in a folder named after its commit.
    return Source(name, Source(name, revision or _BRANCH).require(_CONFIG).parent.name)


def _hub_answers(name: str, filename: str, revision: str) -> bool:
    """Asks once. With no network, a download would go on trying for half a minute."""
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(name, filename, revision=revision))
    except Exception as error:  # The client lets its HTTP library's own errors through.
        # That the file is missing is an answer too, and a download records it in the cache.
        return isinstance(error, errors.RemoteEntryNotFoundError)
    return True


def _download(name: str, filename: str, revision: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        return Path(hf_hub_download(name, filename, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # The client lets its HTTP library's own errors through.
        if isinstance(error, errors.LocalEntryNotFoundError):
            # A mirror's 404 lacks the hub's header, and the client takes it for an outage.
            if getattr(getattr(error.__cause__, "response", None), "status_code", None) == 404:
                return None
        elif not isinstance(error, errors.HfHubHTTPError | errors.HFValidationError):
            # The client falls back on its cache for most failures, but not for a proxy's.
            cached = try_to_load_from_cache(name, filename, revision=revision)
            if isinstance(cached, str):
                return Path(cached)
        raise CredalError(
            f"Cannot download {filename} of encoder {name}: {_explained(error, revision)}"
        ) from error


def _explained(error: Exception, revision: str) -> str:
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
            f"it has no revision {revision}. Give the folder or the id that the model was fitted "
            "with as --encoder."
        )
    if isinstance(error.__cause__, errors.OfflineModeIsEnabled):
        return (
            "it is not in the cache, and HF_HUB_OFFLINE is set. Run once without that, or give a "
            "local folder as --encoder."
        )
    # The client's own message for an outage is the same whatever caused it.
    inner = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None
    cause = str(inner or error).strip().partition("\n")[0].rstrip(".")
    return f"{cause}. Check the network, or give a local folder as --encoder."
