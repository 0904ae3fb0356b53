"""Checks on the predictions that the `external` preset is given."""

import dataclasses

import numpy as np
import scipy
from jaxtyping import Bool, Float

from credal_jax.data.names import class_key, flag, listed
from credal_jax.data.predicted import class_positions_of, named_classes
from credal_jax.data.table import Slot, VoteTable, has_label, leading, regroup_classes
from credal_jax.errors import CredalError, warn

Logits = Float[np.ndarray, "items classes"]

OUT_OF_SAMPLE = "This rests on your model not having been trained on those rows."
_SIGNIFICANT = 1e-3
# In-sample predictions are right nearly always, or far more often than they say.
_NEAR_PERFECT, _FEWEST_ROWS, _OF_STATED_ERRORS = 0.005, 100, 0.3
_LEAST_GAP, _LEAST_GAIN = 0.03, 0.2


def with_predicted_classes(table: VoteTable) -> VoteTable:
    """Keeps the label alone, with every class that the user's model can answer."""
    if not has_label(table.slots):
        raise CredalError("The external preset needs votes on a label. Name them with --label.")
    label, *concepts = table.slots
    if concepts:
        warn(
            f"The external preset is about the label alone, so {listed(c.name for c in concepts)} "
            "are left out."
        )
    named, known = named_classes(table), class_positions_of(label)
    added = [name for name in named if class_key(name) not in known]
    stated = {known.get(class_key(name)) for name in named}
    lacking = [name for k, name in enumerate(label.classes) if k not in stated]
    if added and lacking:
        raise CredalError(
            f"`predicted` has {listed(added)}, which no vote has, and lacks {listed(lacking)}. If "
            "they are the same classes, map them with --classes, as in "
            f"{flag('classes', [*label.classes, f'{added[0]}={lacking[0]}'])}. If not, list all "
            "of the classes there."
        )
    if added:
        warn(f"`predicted` has {listed(added)}, which no vote has. That answer counts as wrong.")
    if named and lacking and len(label.classes) > 2:
        warn(f"`predicted` never has {listed(lacking)}, so your model errs on those items.")
    table = regroup_classes(table, [dataclasses.replace(label, classes=(*label.classes, *added))])
    return table.take(table.annotated[:, 0])


def check_order(table: VoteTable, logits: Logits) -> None:
    """Refuses predictions that fit the votes far better under other names."""
    label: Slot = table.slots[0]
    answers, right = logits.argmax(-1), leading(table.votes[:, 0])
    matches = np.eye(len(label.classes))[answers].T @ right
    # The bonus keeps a class in its place unless the votes speak against it.
    favoured = matches + np.eye(len(matches)) / 2
    _, order = scipy.optimize.linear_sum_assignment(favoured, maximize=True)
    now, then = (right[np.arange(len(table)), x] for x in (answers, order[answers]))
    gained, lost = int((then & ~now).sum()), int((now & ~then).sum())
    beats_constant = then.mean() > right.mean(0).max() + _LEAST_GAP
    clear = scipy.stats.binom.sf(gained - 1, gained + lost, 0.5) < _SIGNIFICANT / len(order)
    if beats_constant and clear and then.mean() - now.mean() > min(_LEAST_GAIN, then.mean() / 2):
        moved = [
            f"{label.classes[k]!r} is {label.classes[j]!r}" for k, j in enumerate(order) if k != j
        ]
        raise CredalError(
            f"`predicted` is right on {now.mean():.0%} of the items, and would be on "
            f"{then.mean():.0%} if its classes were in another order: {', '.join(moved[:6])}. "
            "Check their names. A plain list must be in the order of --classes, which is now "
            f"{listed(label.classes)}."
        )


def check_held_out(table: VoteTable, logits: Logits) -> str:
    """Refuses predictions that look in-sample, unless the user has marked them as held out.

    Returns what a promise from these rows assumes; nothing if they are so marked and look it.
    """
    items, answers, votes = np.arange(len(table)), logits.argmax(-1), table.votes[:, 0]
    wrong = ~leading(votes)[items, answers]
    dissent = 1 - votes[items, answers] / votes.sum(-1)
    # Against the runner-up alone, since a regularised model spreads much over unlikely classes.
    stated = scipy.special.expit(-np.ptp(np.sort(logits)[:, -2:], axis=-1))

    def too_good(rows: Bool[np.ndarray, " items"]) -> bool:
        counted, errors, expected = (
            rows & ~table.exact[:, 0],
            dissent[rows].sum(),
            stated[rows].sum(),
        )
        perfect = counted.sum() >= _FEWEST_ROWS and wrong[counted].mean() <= _NEAR_PERFECT
        modest = scipy.stats.poisson.cdf(errors, expected) < _SIGNIFICANT
        return bool(perfect or (modest and errors < _OF_STATED_ERRORS * expected))

    def better(rows: Bool[np.ndarray, " items"], than: Bool[np.ndarray, " items"]) -> bool:
        counts = [[(wrong & x).sum(), (~wrong & x).sum()] for x in (rows, than)]
        clear = scipy.stats.fisher_exact(counts, alternative="less").pvalue < _SIGNIFICANT
        return bool(clear and wrong[than].mean() - wrong[rows].mean() > _LEAST_GAP)

    marked = np.isin(table.splits, ("validation", "test"))
    if too_good(~marked) or better(~marked, marked):
        raise CredalError(
            f"The predictions look in-sample: they are right on {1 - wrong[~marked].mean():.1%} of "
            "the items, so `risk` and `trust` would be too hopeful. Give out-of-fold predictions, "
            "as from `cross_val_predict`, or mark 100 or more rows that your model has not seen as "
            "split=validation."
        )
    return OUT_OF_SAMPLE if too_good(marked) or not marked.all() else ""
