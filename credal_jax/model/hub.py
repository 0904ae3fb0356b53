"""Sending a model to the Hugging Face hub, and fetching one from it."""

import contextlib
import dataclasses
import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from credal_jax.encoders.encoder import Encoder
from credal_jax.errors import CredalError, warn
from credal_jax.model import storage
from credal_jax.model.card import model_card
from credal_jax.model.contents import Contents
from credal_jax.model.description import hub_encoder

if TYPE_CHECKING:
    from credal_jax.evaluation.result import Evaluation

SCHEME = "hf://"

_CARD, _DESCRIPTION, _TOKENIZER = "README.md", "model.json", "tokenizer.json"
# What a repository may hold when it has just been created on the hub's website.
_STARTER_FILES = {".gitattributes", _CARD, "LICENSE"}
# Orbax names these files at random, so a push does not replace an earlier model's.
_DATA_FILE = re.compile(r"checkpoint/(ocdbt\.process_\d+/)?d/[0-9a-f]{32}")
# Stands for a folder of the author's. As it is absolute, it is never looked for on the hub.
_LOCAL_ENCODER = "/encoder-that-was-not-uploaded"


def push(
    contents: Contents,
    repo_id: str,
    private: bool,
    evaluation: "Evaluation | None",
    token: str | None,
    training_ids: bool = False,
) -> str:
    """Replaces the repository's model and updates its card in one commit, and returns that."""
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

    if contents.encoder and not (hub_encoder(contents) or contents.encoder.spec.architecture):
        warn(
            "The model's encoder is a local folder, which is not uploaded. Whoever loads the model "
            "needs a copy of it, as `encoder=`."
        )
    contents = _shareable(contents, training_ids)
    api, repo_id = HfApi(token=token), repo_id.removeprefix(SCHEME)
    with _explained(f"Cannot push to {repo_id}"), tempfile.TemporaryDirectory() as scratch:
        storage.save(contents, new := Path(scratch, "model"), overwrite=False)
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        repo = api.model_info(repo_id)
        if private and not repo.private:
            raise CredalError(
                f"{repo_id} exists and is public, so nothing was sent. Pass private=False to "
                "publish the model there, or choose another name."
            )

        def read(name: str) -> str:
            file = api.hf_hub_download(repo_id, name, revision=repo.sha, cache_dir=scratch)
            return Path(file).read_text("utf-8-sig", errors="replace")

        there = {file.rfilename for file in repo.siblings or ()}
        ours = _own_files(there, read(_DESCRIPTION) if _DESCRIPTION in there else "")
        card = model_card(contents, repo_id, evaluation, read(_CARD) if _CARD in there else "")
        (new / _CARD).write_bytes(card.encode(errors="replace"))
        files = {f.relative_to(new).as_posix(): f for f in new.rglob("*") if f.is_file()}
        others = there - ours - _STARTER_FILES
        if others and (not ours or _TOKENIZER in others & files.keys()):
            raise CredalError(
                f"{repo_id} holds other files, which credal_jax did not write, so it is left "
                "alone. Choose a new name."
            )
        changes: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationDelete(name) for name in sorted(ours - files.keys())),
            *(CommitOperationAdd(name, file) for name, file in sorted(files.items())),
        ]
        # With a parent, the hub refuses the commit if someone has changed the repository meanwhile.
        return api.create_commit(
            repo_id, changes, commit_message=f"Add model {contents.id}", parent_commit=repo.sha
        ).oid


def _shareable(contents: Contents, training_ids: bool) -> Contents:
    """Returns the model under its own id, without local paths and, unless asked, training ids."""
    contents = dataclasses.replace(
        contents,
        id=storage.model_id(contents),
        indexed_ids=contents.indexed_ids if training_ids else (),
        config=dataclasses.replace(
            contents.config, encoder=hub_encoder(contents) or _LOCAL_ENCODER
        ),
    )
    if not (encoder := contents.encoder):
        return contents
    name = contents.config.encoder
    # Transformers records in an encoder's config.json the folder that it was loaded from.
    architecture = json.loads(encoder.spec.architecture or "{}").items()
    kept = {k: x for k, x in architecture if "name_or_path" not in k and not os.path.isabs(str(x))}
    spec = dataclasses.replace(encoder.spec, name=name, architecture=json.dumps(kept) * bool(kept))
    return dataclasses.replace(
        contents,
        encoder=Encoder(spec, encoder.tokenizer, encoder.frozen_weights),
        notes=tuple(note.replace(encoder.spec.name, name) for note in contents.notes),
    )


def _own_files(files: set[str], description: str) -> set[str]:
    """Returns the files that a push may have to delete, or none if the model is not ours."""
    if '"format": "credal_jax model"' not in description:
        return set()
    tokenizer = () if '"encoder": null' in description else (_TOKENIZER,)
    return {x for x in files if x in (_DESCRIPTION, *tokenizer) or _DATA_FILE.fullmatch(x)}


def fetch(address: str, revision: str | None, token: str | None) -> Path:
    """Returns the folder of `hf://owner/name[@revision]` in the hub client's cache."""
    from huggingface_hub import snapshot_download

    repo_id, _, named = address.removeprefix(SCHEME).partition("@")
    if named and revision and named != revision:
        raise CredalError(f"{address} names a revision, and revision={revision!r} is another.")
    wanted = [_DESCRIPTION, _TOKENIZER, "checkpoint/*"]
    with _explained(f"Cannot load {address}"):
        folder = snapshot_download(
            repo_id.rstrip("/"), revision=named or revision, token=token, allow_patterns=wanted
        )
    if not Path(folder, _DESCRIPTION).is_file():
        raise CredalError(f"{address} holds no model of credal_jax: it has no model.json.")
    return Path(folder)


@contextlib.contextmanager
def _explained(failure: str) -> Iterator[None]:
    """Turns the hub client's errors into a message with the cause."""
    from huggingface_hub import errors

    try:
        yield
    except (CredalError, Warning):
        raise
    except Exception as error:  # The client lets its HTTP library's own errors through.
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        if isinstance(error, errors.RevisionNotFoundError):
            cause = "it has no such revision"
        elif isinstance(error, errors.HFValidationError):
            cause = "the name must have the form owner/name"
        elif isinstance(error, errors.RepositoryNotFoundError):
            cause = "there is no such repository, or it is private. Check the name and HF_TOKEN"
        elif getattr(getattr(error, "response", None), "status_code", None) in (401, 403):
            cause = "access was refused. Set HF_TOKEN to a token with that right"
        raise CredalError(f"{failure}: {cause}.") from error
