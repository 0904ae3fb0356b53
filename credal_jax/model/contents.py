"""Everything that a fitted model consists of."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, UInt64

from credal_jax.config import Config
from credal_jax.data.options import ReadOptions
from credal_jax.data.table import Slot, VoteTable, content_digest
from credal_jax.decisions.calibrators import CalibrationSet
from credal_jax.decisions.policy import Policy
from credal_jax.decisions.units import item_hashes
from credal_jax.encoders.encoder import Encoder
from credal_jax.encoders.features import Indices
from credal_jax.presets import Preset
from credal_jax.presets.outputs import State

_LONGEST_ID = 200


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Contents:
    """`encoder` is None for given features, and `id` until the model has been saved and loaded.

    The three `_on` arrays are hashes of items, by which rows that the model has seen are known.
    `machine_labelled` are those of `trained_on` that no person had labelled. `given` names the
    settings that the user chose. `indexed_ids` name the items that `Scores.nearest` points to.
    """

    config: Config
    given: tuple[str, ...]
    preset: Preset
    state: State
    slots: tuple[Slot, ...]
    options: ReadOptions
    encoder: Encoder | None
    calibration: CalibrationSet
    policy: Policy
    trained_on: UInt64[np.ndarray, " train"]
    machine_labelled: UInt64[np.ndarray, " _machine"]
    tuned_on: UInt64[np.ndarray, " tuning"]
    calibrated_on: UInt64[np.ndarray, " calibration"]
    indexed_ids: Sequence[str]
    label_type: str
    notes: tuple[str, ...]
    id: str | None = None

    @property
    def calibrated_state(self) -> State:
        radius = self.policy.radius
        return self.state._replace(radius=None if radius is None else np.array(radius, np.float32))

    def has_seen(self, table: VoteTable) -> tuple[Bool[np.ndarray, " items"], ...]:
        """Returns three masks: the items that trained, tuned and calibrated the model."""
        # Models from before release 0.3 hold exact hashes.
        hashes = np.array([item_hashes(table, exact=exact) for exact in (False, True)])
        parts = self.trained_on, self.tuned_on, self.calibrated_on
        return tuple(np.asarray(np.isin(hashes, part).any(0)) for part in parts)

    def learnt_votes_of(self, table: VoteTable) -> Bool[np.ndarray, " items"]:
        """Marks the items on which people's votes trained the model."""
        trained = self.has_seen(table)[0]
        if self.machine_labelled.size:
            trained &= ~np.isin(item_hashes(table), self.machine_labelled)
        return trained


def stored_ids(table: VoteTable, rows: Indices) -> list[str]:
    """Returns the rows' ids. One that holds its item's text, or is very long, becomes a digest."""
    ids = []
    for row in rows.tolist():
        name, text = table.ids[row], table.texts[row] if table.texts else ()
        parts = (text,) if isinstance(text, str) else text
        telling = len(name) > _LONGEST_ID or any(_quotes(name, part) for part in parts)
        ids.append(content_digest(name) if telling else name)
    return ids


def _quotes(name: str, text: str) -> bool:
    name, text = name.strip().casefold(), text.strip().casefold()
    return name == text or (" " in name and (name in text or (" " in text and text in name)))
