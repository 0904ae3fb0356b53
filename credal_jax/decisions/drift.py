"""Drift detection: whether new rows are held back or unfamiliar more often than before."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float, Integer

_FEWEST_ROWS = 30
_SIGNIFICANCE = 1e-3
# With many rows any difference is significant, so a share must also have grown by this much.
_LEAST_GROWTH = 0.04
_FAR = 0.01


class Traffic(NamedTuple):
    """What the test reads of each row. Rows with the same `content`, or `group`, count once."""

    epistemic: Float[np.ndarray, " rows"]
    trusted: Bool[np.ndarray, " rows"]
    content: Integer[np.ndarray, " rows"]
    group: Integer[np.ndarray, " rows"]

    def independent(self) -> "Traffic":
        rows = np.sort(np.unique(self.content, return_index=True)[1])
        rows = rows[np.unique(self.group[rows], return_index=True)[1]]
        return Traffic(*(x[rows] for x in self))


def drift(reference: Traffic, new: Traffic, unfamiliar_above: float) -> list[str]:
    """Describes each harmful share that has grown, by Fisher's one-sided exact test."""
    reference, new = reference.independent(), new.independent()
    if min(len(reference.trusted), len(new.trusted)) < _FEWEST_ROWS:
        return []
    # Scores differ by rounding from one batch to the next, which must not break a tie.
    far, unfamiliar = (
        x + 1e-4 * abs(x)
        for x in (np.quantile(reference.epistemic, 1 - _FAR, method="higher"), unfamiliar_above)
    )
    harms = {
        "are held back": [~rows.trusted for rows in (new, reference)],
        "are unfamiliar": [rows.epistemic > unfamiliar for rows in (new, reference)],
        "are very unfamiliar": [rows.epistemic > far for rows in (new, reference)],
    }
    found = []
    for harm, (now, before) in harms.items():
        counts = [[rows.sum(), (~rows).sum()] for rows in (now, before)]
        if (
            now.mean() - before.mean() > _LEAST_GROWTH
            and scipy.stats.fisher_exact(counts, "greater").pvalue < _SIGNIFICANCE
        ):
            found.append(f"{now.mean():.0%} {harm}, against {before.mean():.0%}")
    return found
