"""Whether a machine agrees with people as often as they agree with each other."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from credal_jax.data.table import Slot, plurality
from credal_jax.evaluation.intervals import Figure, Rate, estimate, paired_difference

# The machine is as good as a person if its agreement cannot be lower by more than this.
_NEGLIGIBLE = 0.03


class MachineAudit(NamedTuple):
    """A machine's labels against people's votes on one slot. Print it for sentences.

    Attributes:
      slot: The slot's name.
      agreement: How often the machine agrees with an annotator who is drawn at random.
      among_people: How often another annotator of the item agrees with that one. It is undefined
        where items have single votes. Otherwise all figures are of the items with several.
      difference: The first less the second.
      leaning: For each class, the machine's share of it less the annotators'.
    """

    slot: str
    agreement: Figure
    among_people: Figure
    difference: Figure
    leaning: dict[str, Figure]

    @property
    def verdict(self) -> str:
        """`as good as a person`, `worse than a person` or `too few to say`."""
        _, low, high, *_ = self.difference
        if low is not None and low > -_NEGLIGIBLE:
            return "as good as a person"
        return "worse than a person" if high is not None and high < 0 else "too few to say"

    def __str__(self) -> str:
        text = (
            f"{self.slot}, {self.agreement.n:,} model-labelled items with votes. The machine "
            f"agrees with an annotator {self.agreement} of the time"
        )
        if self.difference.value is None:
            text += ". To compare that with people, some items need two votes."
        else:
            text += (
                f", and annotators agree with each other {self.among_people}. The difference is "
                f"{self.difference}: {self.verdict}."
            )
        leans = [
            (x.value, name) for name, x in self.leaning.items() if (x.low or 0) * (x.high or 0) > 0
        ]
        for value, name in sorted(leans, key=lambda lean: -abs(lean[0] or 0))[:5]:
            more = "more" if (value or 0) > 0 else "less"
            text += f" It says {name!r} {more} often than they do ({self.leaning[name]})."
        return text


def audit_machine(
    slot: Slot,
    votes: Float[np.ndarray, "items classes"],
    machine: Float[np.ndarray, "items classes"],
    units: Int[np.ndarray, " items"],
) -> MachineAudit | None:
    """Holds out each annotator in turn. Returns None if no item has both kinds of label."""
    totals, both = votes.sum(-1), votes.any(-1) & machine.any(-1)
    if not both.any():
        return None
    several = both & (totals > 1.5)
    items = (several if several.any() else both).astype(float)
    shares = votes / np.maximum(totals, 1e-9)[:, None]
    answers = plurality(machine)
    pairs = np.sum(shares * (votes - 1), -1) / np.maximum(totals - 1, 1)
    ours = Rate(items * np.sum(shares * answers, -1), items)
    theirs = Rate(several * pairs, 1.0 * several, "no item has two votes")
    figures = estimate({"machine": ours, "people": theirs}, units, 2)
    leaning = {
        name: paired_difference(
            Rate(items * shares[:, k], items), Rate(items * answers[:, k], items), units
        )
        for k, name in enumerate(slot.classes)
    }
    difference = paired_difference(theirs, ours, units)
    return MachineAudit(slot.name, figures["machine"], figures["people"], difference, leaning)
