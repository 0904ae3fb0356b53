"""Fitting a model again on more data, with nothing else changed."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from credal_jax._runtime.progress import say
from credal_jax.config import DECIDING
from credal_jax.data.names import column_key, listed
from credal_jax.data.options import ReadOptions
from credal_jax.data.table import LABEL, VoteTable, regroup_classes
from credal_jax.decisions.units import item_hashes
from credal_jax.errors import warn
from credal_jax.model.contents import Contents
from credal_jax.model.description import facts
from credal_jax.model.fitting import fit
from credal_jax.model.model import Model
from credal_jax.training.splits import ENOUGH_TO_CALIBRATE

# An error target can be shown on rows among which it allows about this many errors.
_ERRORS = 20


def update(old: Model, table: VoteTable, changes: Mapping[str, Any]) -> Model:
    """Fits on the table, under the old model's slots followed by any new ones."""
    contents, known = old._contents, {column_key(slot.name) for slot in old.slots}
    slots = [*old.slots, *(slot for slot in table.slots if column_key(slot.name) not in known)]
    table = dataclasses.replace(
        regroup_classes(table, sorted(slots, key=lambda slot: slot.name != LABEL)),
        options=ReadOptions(**contents.options.given() | table.options.given()),
    )
    present = np.r_[item_hashes(table), item_hashes(table, exact=True)]
    if missing := np.sum(~np.isin(contents.trained_on, present)):
        warn(
            f"{missing:,} of the {len(contents.trained_on):,} rows that trained model {old.id} are "
            "missing from this data, so the new model does not learn from them. To keep them, "
            "give the old data too."
        )

    table = _with_newest_sample(contents, table, changes.get("max_error", old.config.max_error))

    # The other settings were derived from the encoder or from the data, and are derived again.
    chosen = {*contents.given, *(old.config.changes.keys() & DECIDING), "preset", "seed"}
    settings = {name: getattr(old.config, name) for name in chosen}
    if "encoder" in settings and contents.encoder:
        settings["encoder"] = contents.encoder.spec.name  # Its folder may have moved.
    new = fit(table, **settings | dict(changes))
    say("\n".join([f"Changes from model {old.id} to model {new.id}:", *_changes(old, new)]))
    return new


def _with_newest_sample(contents: Contents, table: VoteTable, max_error: float) -> VoteTable:
    """Decides which validation rows calibrate, and trains on the others.

    Newer ones replace the earlier ones, once they are enough to. An error target is then about
    today's items, and a class that only a sample has shown is learnt.
    """
    trained, tuned, calibrated = contents.has_seen(table)
    splits = np.array(table.splits, object)
    validation = (splits == "validation") & table.annotated.any(-1)
    splits[validation & trained] = "train"
    earlier = validation & (tuned | calibrated) & ~trained
    newer = validation & ~(trained | earlier)
    enough = max(ENOUGH_TO_CALIBRATE, round(_ERRORS / max_error))
    if earlier.any() and newer.sum() >= max(enough, 0.8 * earlier.sum()):
        say(f"{newer.sum():,} new validation rows calibrate, and the earlier ones now train.")
        splits[earlier] = "train"
    elif 0 < newer.sum() < enough and contents.calibration.outcomes.cross_fitted.all():
        say(
            f"{newer.sum():,} validation rows are too few to calibrate alone, which takes "
            f"{enough:,.0f}. They are cross-fitted with the old rows, so any promise is about both."
        )
        splits[newer] = "train"
    return dataclasses.replace(table, splits=splits.tolist())


def _changes(old: Model, new: Model) -> list[str]:
    before, after = ({slot.name: slot.classes for slot in x.slots} for x in (old, new))
    lines = [f"{name} is no longer predicted." for name in before if name not in after]
    for name, classes in after.items():
        if gained := [x for x in classes if x not in before.get(name, ())]:
            lines.append(f"{name} gains {listed(gained)}.")
        if lost := [x for x in before.get(name, ()) if x not in classes]:
            lines.append(f"{name} loses {listed(lost)}.")
    was = dict(facts(old._contents))
    for title, value in facts(new._contents):
        if was.get(title, value) != value and not title.startswith("Classes"):
            lines.append(f"{title}: from {was[title]} to {value}.")
    lines.append("To judge both on the same rows, run `compare`.")
    return [f"  {line}" for line in lines]
