"""`fit`: votes, then features, then parameters, then calibration."""

import dataclasses
import hashlib
import operator
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

import credal_jax
from credal_jax.config import DEFAULT_ENCODER, Config
from credal_jax.data.given import as_table
from credal_jax.data.names import listed
from credal_jax.data.table import LABEL, VoteTable, regroup_classes
from credal_jax.encoders.encoder import Encoder
from credal_jax.errors import CredalError, warn
from credal_jax.model.calibration import Calibration, critical_classes, outcomes_of
from credal_jax.model.contents import Contents, item_hashes
from credal_jax.model.diagnostics import diagnose
from credal_jax.model.groups import fit_groups
from credal_jax.model.model import Model, features_of
from credal_jax.training.objectives import targets_of
from credal_jax.training.plan import make_plan
from credal_jax.training.recipe import Recipe


def fit(
    data: Any,
    preset: str = "default",
    seed: int = 0,
    *,
    encoder: str | os.PathLike[str] = DEFAULT_ENCODER,
    checkpoints: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Model:
    """Trains and calibrates a model. It never reads the test rows.

    Args:
      data: A vote table, a benchmark's name, or anything that `read_votes` takes.
      preset: `"default"`, the model to deploy, or `"paper"`, the published method.
      seed: The same data, settings and seed give the same parameters on one machine.
      encoder: The hub id or folder of the frozen encoder. Not used if the data has `features`.
      checkpoints: A folder to keep progress in. A killed fit that is run again resumes from it.
      **settings: Any other field of `Config`, such as `coverage=0.95` or `bottleneck="strict"`.
    """
    config = Config.of(preset, seed=seed, encoder=os.fspath(encoder), **settings)
    table = _learnable(as_table(data))
    recipe = Recipe.of(config, table.slots)
    if config.bottleneck == "strict" and not recipe.paper and not recipe.has_bottleneck:
        raise CredalError("--bottleneck=strict needs a label and concepts. See --concepts.")
    critical_classes(config, table.slots)  # A mistyped class should not cost a whole fit.
    plan = make_plan(table.groups, np.array(table.splits) == "validation", table.is_queued)
    frozen = None if table.texts is None else Encoder.open(config.encoder, config.max_length)
    features = features_of(table, frozen, always_store=True)
    folder = (
        Path(checkpoints, _fingerprint(recipe, table, frozen)).expanduser() if checkpoints else None
    )
    scorer, outputs = fit_groups(
        recipe, features, targets_of(table), list(table.groups), plan, folder
    )

    held_out = np.union1d(plan.choose, plan.calibrate)
    scores = scorer.scores(jax.tree.map(operator.itemgetter(held_out), outputs))
    own = np.searchsorted(held_out, plan.calibrate)
    evidence = scorer.evidence(
        jax.tree.map(operator.itemgetter(own), scores), features.take(plan.calibrate).flags
    )
    outcomes = outcomes_of(recipe, table.votes[plan.calibrate])
    calibration = Calibration.fit(evidence, outcomes, config, table.slots)
    notes = tuple(diagnose(scorer, table, plan, scores))
    for note in notes:
        warn(note)
    hashes = item_hashes(table)
    parts = plan.train, plan.choose, plan.calibrate
    trained, chose, calibrated = (np.unique(hashes[rows]) for rows in parts)
    return Model(
        Contents(
            table.slots,
            table.options,
            frozen,
            scorer,
            calibration,
            trained,
            chose,
            calibrated,
            notes,
        )
    )


def _learnable(table: VoteTable) -> VoteTable:
    """The rows outside the test split that have votes, with the classes that are seen in them."""
    if not table.slots:
        raise CredalError("The data has no votes. Name their column with --label or --concepts.")
    table = table.take((np.array(table.splits) != "test") & table.annotated.any(-1))
    if not len(table):
        raise CredalError(
            "All rows with votes are test rows, which fit never reads. See --split_column."
        )
    slots = []
    for index, slot in enumerate(table.slots):
        seen = tuple(name for k, name in enumerate(slot.classes) if table.votes[:, index, k].any())
        if len(seen) > 1:
            slots.append(slot if slot.mapping else dataclasses.replace(slot, classes=seen))
            continue
        fault = (
            f"{f'only one class, {listed(seen)},' if seen else 'no votes'} outside the test split"
        )
        if slot.name == LABEL or (index == len(table.slots) - 1 and not slots):
            raise CredalError(
                f"{slot.name} has {fault}, so there is nothing to learn. Add rows of another class."
            )
        warn(f"The concept {slot.name} has {fault}: too few examples to learn, so it is left out.")
    table = regroup_classes(table, slots)
    return table.take(np.flatnonzero(table.annotated.any(-1)))


def _fingerprint(recipe: Recipe, table: VoteTable, encoder: Encoder | None) -> str:
    """Names all that decides the parameters, so that a checkpoint serves only its own fit."""
    words = credal_jax.__version__, recipe, encoder and encoder.spec, table.groups, table.splits
    state = hashlib.sha256(repr(words).encode())
    for array in (item_hashes(table), table.votes, table.exact, table.is_queued):
        state.update(array.tobytes())
    return state.hexdigest()[:16]
