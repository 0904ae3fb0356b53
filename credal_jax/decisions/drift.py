"""Whether new rows score as the calibration rows did."""

from collections.abc import Mapping

import numpy as np
import scipy
from jaxtyping import Float

Scores = Mapping[str, Float[np.ndarray, " rows"]]

_FEWEST_ROWS = 30
_CHANCE = 1e-3
# With many rows any difference is significant, so it must also be large.
_LEAST_GAP = 0.15
_TAIL, _HEAVY_TAIL = 0.01, 0.07


def drift(reference: Scores, new: Scores) -> list[str]:
    """A phrase for each score whose distribution has moved, or whose upper tail has filled."""
    found = []
    for name, scores in new.items():
        known = reference[name]
        if min(len(scores), len(known)) < _FEWEST_ROWS:
            continue
        test = scipy.stats.ks_2samp(known, scores, method="asymp")
        top = np.quantile(known, 1 - _TAIL, method="higher")
        above = [[int((x > top).sum()), int((x <= top).sum())] for x in (scores, known)]
        share = above[0][0] / len(scores)
        if test.statistic > _LEAST_GAP and test.pvalue < _CHANCE:
            found.append(
                f"{name} is {'higher' if test.statistic_sign > 0 else 'lower'} (median "
                f"{np.median(scores):.2f} against {np.median(known):.2f})"
            )
        elif share > _HEAVY_TAIL and scipy.stats.fisher_exact(above, "greater").pvalue < _CHANCE:
            found.append(f"{share:.0%} of the rows are in what was the top 1% of {name}")
    return found
