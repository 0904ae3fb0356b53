"""Which rows may calibrate a model, and whether they are enough for its settings."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from credal_jax.config import Config
from credal_jax.data.names import class_positions, listed
from credal_jax.data.scales import within
from credal_jax.data.table import Slot, VoteTable
from credal_jax.decisions.calibrators import CalibrationSet, Outcomes
from credal_jax.decisions.confidence import fewest_trials
from credal_jax.decisions.label_sets import allowed_misses, rows_needed
from credal_jax.decisions.policy import Policy
from credal_jax.decisions.units import effective_size
from credal_jax.errors import CredalError, warn
from credal_jax.model.contents import Contents
from credal_jax.presets import Preset

# A class with fewer than this many times the least number of rows gets a very noisy threshold.
_COMFORTABLE = 3
_ROWS_PER_CLASS = 10


def calibrated_policy(
    preset: Preset, rows: CalibrationSet, config: Config, slots: Sequence[Slot]
) -> Policy:
    """Fits the preset's decisions, and warns of whatever the rows are too few for."""
    critical = critical_classes(preset, config, slots)
    near = [within(scale, config.tolerance) for scale in preset.primary_scales if scale]
    if config.tolerance and all(pairs.all() for pairs in near):
        warn(f"--tolerance={config.tolerance:g} spans the whole scale, so any answer is right.")
    elif config.tolerance and all(pairs.sum() == len(pairs) for pairs in near):
        warn(
            f"--tolerance={config.tolerance:g} is less than any step of the scale, so only the "
            "exact class is right. It is in the classes' own units."
        )
    rows = rows.take(_rows_to_use(rows.outcomes, config, slots[0], critical))
    if preset.has_label:
        _warn_of_few_rows(rows.outcomes, config, slots[0], critical)
    policy = preset.calibrate(rows, config, critical)
    for promise in policy.promises:
        if not promise.met:
            warn(str(promise))
    if names := [slots[0].classes[k] for k in policy.uncalibrated]:
        warn(
            f"No randomly drawn held-out row is of {listed(names)}, so --max_error cannot cover "
            f"{'them' if names[1:] else 'it'}, and no such prediction is trusted. About "
            f"{_ROWS_PER_CLASS * preset.classes[0]:,} labels on a random sample of today's items "
            "would mend that, if the classes are about equally common. See `monitor --sample`."
        )
    return policy


def critical_classes(preset: Preset, config: Config, slots: Sequence[Slot]) -> list[int]:
    """Returns the critical classes' positions. Refuses settings that these slots cannot have."""
    if config.critical and not preset.has_label:
        raise CredalError("--critical names classes of the label, and this data has no label.")
    if config.tolerance and not preset.primary_scales:
        about, remedy = ("the label", "label") if preset.has_label else ("the concepts", "CONCEPT")
        raise CredalError(
            f"--tolerance is a distance on the ordered scale of {about}, and this model has none. "
            f"Fit it with --ordered={remedy}."
        )
    return class_positions(config.critical, slots[0].classes, "--critical")


def unbiased_rows(contents: Contents, table: VoteTable) -> VoteTable:
    """Returns the rows of newer data that can calibrate: not queued, and not fitted on."""
    if table.is_queued.any():
        if table.is_queued.all():
            raise CredalError("Rows from a queue would bias calibration. Label a random sample.")
        warn(f"{table.is_queued.sum()} rows from a queue were left out of calibration.")
        table = table.take(~table.is_queued)
    splits = np.array(table.splits)
    held_out = np.isin(splits, ("validation", "")) & ("validation" in splits)
    wanted = next((rows for rows in (held_out, splits != "test") if rows.any()), True)
    wanted &= table.annotated[:, np.flatnonzero(contents.preset.primary_slots)].any(-1)
    trained, tuned, _ = contents.has_seen(table)
    # A row in the group of a training row is as good as seen.
    seen = wanted & (np.isin(table.groups, np.array(table.groups)[trained]) | tuned)
    if not (wanted & ~seen).any():
        raise CredalError("Calibration needs rows with votes that the model was not fitted on.")
    if seen.any():
        warn(f"{seen.sum()} rows that the model was fitted on were left out of calibration.")
    for known, found in zip(contents.slots, table.slots, strict=False):
        if added := found.classes[len(known.classes) :]:
            warn(f"The model has no class {listed(added)} of {known.name}: those rows are errors.")
    return table.take(wanted & ~seen)


def _rows_to_use(
    outcomes: Outcomes, config: Config, label: Slot, critical: list[int]
) -> Bool[np.ndarray, " items"]:
    """Cross-fitted rows make a guarantee approximate, so they join others only for a rare class."""
    exact = ~outcomes.cross_fitted
    counts = outcomes.plurality[exact, 0, : len(label.classes)].sum(0)
    enough = _COMFORTABLE * rows_needed(config.coverage)
    scarce = config.per_class and counts.min() < enough
    if critical:
        if config.max_missed < 1:
            enough = _COMFORTABLE * fewest_trials(config.max_missed, config.confidence)
        scarce |= counts[critical].sum() < enough
    if scarce and exact.any() and not exact.all():
        warn(
            f"A class is rare, so {(~exact).sum()} cross-fitted training rows calibrate it. The "
            "coverage of label_set and any error target are then approximate."
        )
    return np.ones_like(exact) if scarce or not exact.any() else exact


def _warn_of_few_rows(outcomes: Outcomes, config: Config, label: Slot, critical: list[int]) -> None:
    plurality, units = outcomes.plurality[:, 0], outcomes.units
    need = (
        f"A coverage of {config.coverage:g} needs {rows_needed(config.coverage)} calibration rows"
    )

    def too_few(rows: Float[np.ndarray, " items"]) -> bool:
        return allowed_misses(rows, units, config.coverage) < 0

    def count(rows: Float[np.ndarray, " items"]) -> str:
        size = int(effective_size(units[rows > 0]))
        return str(size) if size == np.sum(rows > 0) else f"{size}, counting each group once"

    if too_few(voted := outcomes.voted[:, 0].astype(float)):
        warn(f"{need}, and there are {count(voted)}. Every label_set will hold all classes.")
    elif config.per_class and (
        few := [c for c, rows in zip(label.classes, plurality.T, strict=False) if too_few(rows)]
    ):
        warn(f"{need} of each class. Every label_set will hold {listed(few)}, for lack of them.")
    if critical and config.max_missed == 1 and too_few(rows := plurality[:, critical].sum(-1)):
        warn(
            f"{need} of a critical class, and there are {count(rows)}. No other label will be "
            "trusted."
        )
