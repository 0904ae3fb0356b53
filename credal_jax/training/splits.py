"""The training, tuning and calibration splits. Rows of one group stay together."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Int

from credal_jax.data.table import group_draws
from credal_jax.encoders.features import Indices
from credal_jax.errors import CredalError

Mask = Bool[np.ndarray, " rows"]

FOLDS = 4
_CROSS_FIT_BELOW = 2500
_ENOUGH_TO_HALVE = 500
ENOUGH_TO_CALIBRATE = 100
_CARVED_SHARE, _MOST_CARVED = 0.2, 10_000
_STOP_SHARE = 0.15


@dataclasses.dataclass(frozen=True, eq=False)
class Splits:
    """`tuning` rows serve early stopping and temperatures, and `calibration` rows the decisions.

    With `folds`, the training rows are held out too: each is scored by a model that was trained
    without its fold.
    """

    train: Indices
    tuning: Indices
    calibration: Indices
    folds: Int[np.ndarray, " train"] | None = None

    @property
    def held_out(self) -> Indices:
        return np.union1d(self.tuning, self.calibration)

    def each_fold(self) -> Iterator[tuple[int, Indices, Bool[np.ndarray, " _held_out"]]]:
        """Yields each fold's number, the rows outside it, and which held-out rows are in it."""
        for fold in range(0 if self.folds is None else FOLDS):
            if (left_out := np.isin(self.held_out, self.train[self.folds == fold])).any():
                yield fold + 1, self.train[self.folds != fold], left_out


def make_splits(groups: Sequence[str], validation: Mask, queued: Mask | None = None) -> Splits:
    """Divides the rows by a hash of their groups, so the seed and the rows' order do not matter.

    `queued` rows were picked for being hard, so they only train. Where rows are carved out, those
    in a queued row's group train with it.
    """
    if queued is None or not queued.any():
        return _splits(groups, validation)
    tied = queued | (np.isin(groups, np.array(groups)[queued]) & ~validation)
    if len(set(np.array(groups)[~tied])) < 2 * FOLDS:
        raise CredalError(
            "Rows from a queue only train, and too few others are left to calibrate on. Give the "
            "earlier data too: credal-jax fit EARLIER QUEUE."
        )
    free = np.flatnonzero(~tied)
    splits = _splits([groups[i] for i in free.tolist()], validation[free])
    train = np.union1d(free[splits.train], np.flatnonzero(tied))
    folds = None if splits.folds is None else fold_numbers([groups[i] for i in train], FOLDS)
    return Splits(train, free[splits.tuning], free[splits.calibration], folds)


def _splits(groups: Sequence[str], validation: Mask) -> Splits:
    if len(set(groups)) < 2 * FOLDS:
        raise CredalError(
            f"There are only {len(set(groups))} different items or groups with votes outside the "
            f"test split. Fitting needs {2 * FOLDS} at the very least, and learns from hundreds."
        )
    if validation.all():
        raise CredalError("All rows with votes are validation rows. Mark most of them as train.")
    rows, given = np.arange(len(groups)), int(validation.sum())
    if given >= _ENOUGH_TO_HALVE and len({groups[i] for i in rows[validation]}) > 1:
        return Splits(rows[~validation], *_divide(groups, rows[validation], 0.5, "choose"))
    # A few validation rows cannot calibrate alone, so they join the rest.
    calibrates = validation & (given >= ENOUGH_TO_CALIBRATE)
    pool = rows[~calibrates]
    if len({groups[i] for i in pool}) < 2 * FOLDS:
        raise CredalError(f"The training rows form fewer than {2 * FOLDS} groups. See --group.")
    if len(pool) < _CROSS_FIT_BELOW:
        tuning, calibration = (
            (pool, rows[calibrates]) if calibrates.any() else _divide(groups, pool, 0.5, "choose")
        )
        return Splits(pool, tuning, calibration, fold_numbers([groups[i] for i in pool], FOLDS))
    share = min(_CARVED_SHARE, _MOST_CARVED / len(pool)) / (2 if calibrates.any() else 1)
    carved, train = _divide(groups, rows[~validation], share, "validation")
    if calibrates.any():
        return Splits(train, carved, rows[calibrates])
    return Splits(train, *_divide(groups, np.union1d(carved, rows[validation]), 0.5, "choose"))


def validation_splits(groups: Sequence[str], validation: Mask) -> Splits | None:
    """Returns splits that hold out the validation rows alone, if those are enough to calibrate."""
    rows = np.arange(len(groups))
    held_out, rest = ({groups[i] for i in rows[part]} for part in (validation, ~validation))
    if validation.sum() < ENOUGH_TO_CALIBRATE or min(len(held_out), len(rest)) < 2 * FOLDS:
        return None
    return Splits(rows[~validation], *_divide(groups, rows[validation], 0.5, "choose"))


def stopping_rows(groups: Sequence[str], train: Indices) -> tuple[Indices, Indices]:
    """Returns `train` less some rows for early stopping, and those rows."""
    stop, rest = _divide(groups, train, _STOP_SHARE, "stop")
    return rest, stop


def fold_numbers(groups: Sequence[str], count: int) -> Int[np.ndarray, " rows"]:
    """Deals the groups out in the order of their hashes."""
    return np.unique(group_draws(groups, "fold"), return_inverse=True)[1] % count


def _divide(
    groups: Sequence[str], rows: Indices, share: float, purpose: str
) -> tuple[Indices, Indices]:
    """Returns about `share` of the groups, and the rest. Each gets two, if there are four."""
    draws = group_draws([groups[i] for i in rows], purpose)
    distinct = np.unique(draws)
    least = min(2, len(distinct) // 2)
    count = np.clip(np.searchsorted(distinct, share), least, len(distinct) - max(least, 1))
    return rows[draws < distinct[count]], rows[draws >= distinct[count]]
