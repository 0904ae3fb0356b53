"""Naming a fit's progress by all that decides its parameters, so that it serves that fit alone.

The names are part of the stored format. They leave out the version and the unchanged settings, so
that a later release with more settings finds the same folder.
"""

import dataclasses
import hashlib
import json

import numpy as np
from jaxtyping import UInt64

from credal_jax.config import DECIDING, Config
from credal_jax.data.table import VoteTable
from credal_jax.encoders.encoder import Encoder
from credal_jax.training.recipe import Recipe


def job_digest(
    table: VoteTable, hashes: UInt64[np.ndarray, " items"], encoder: Encoder | None
) -> str:
    """Of the rows and the encoder's weights. `hashes` are those of the items."""
    words = encoder and encoder.spec.digest, list(table.groups), list(table.splits)
    state = hashlib.sha256(json.dumps(words).encode())
    for array in (hashes, table.votes, table.exact, table.is_queued):
        state.update(array.tobytes())
    return state.hexdigest()


def progress_name(job: str, recipe: Recipe) -> str:
    plain = dataclasses.asdict(Config())
    changed = {
        name: value
        for name, value in dataclasses.asdict(recipe.config).items()
        if value != plain[name] and name not in (*DECIDING, "encoder")
    }
    words = json.dumps([job, changed, recipe.classes, recipe.has_label], sort_keys=True)
    return hashlib.sha256(words.encode()).hexdigest()[:16]
