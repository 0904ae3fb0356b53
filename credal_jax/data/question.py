"""One slot's columns, and the form of the votes in them."""

import dataclasses
import re
import shlex
from collections.abc import Sequence
from typing import Literal

from credal_jax.data.formats.sheet import Sheet
from credal_jax.data.names import listed
from credal_jax.data.numbers import TELLING, Numbers, without_total
from credal_jax.data.table import LABEL
from credal_jax.errors import CredalError

Form = Literal["votes", "counts", "shares", "sets"]


@dataclasses.dataclass(frozen=True)
class Question:
    """Several columns of votes are one per annotator.

    Counts and shares have a column per class. `sets` become one binary concept per label.
    """

    slot: str
    columns: tuple[str, ...]
    form: Form = "votes"

    def __str__(self) -> str:
        several = len(self.columns) > 1
        form = {"votes": " (one per annotator)" * several, "sets": " (sets of labels)"}
        return f"{self.slot} from {listed(self.columns, 6)}{form.get(self.form, f' ({self.form})')}"

    def flag(self) -> str:
        """What a user would type to ask for this."""
        name = {"votes": "label" if self.slot == LABEL else "concepts"}.get(self.form, self.form)
        prefix = "" if self.slot == LABEL else f"{self.slot}="
        return f"--{name}={shlex.quote(','.join(prefix + c for c in self.columns[:30]))}"


def of_family(sheet: Sheet, slot: str, columns: Sequence[str]) -> Question:
    """Columns that share a stem: annotators if they hold words, and else what the numbers show."""
    numbers = Numbers.of(sheet, columns)
    if all(re.search(r"\d$", name) for name in columns):
        # `label_0, label_1` are annotators, unless they add up like the counts of classes 0 and 1.
        if numbers and len(numbers.values) >= TELLING and len(columns) > 1 and numbers.even:
            raise unclear(sheet, slot, columns)
    elif numbers:
        classes = without_total(sheet, columns)
        form = (Numbers.of(sheet, classes) or numbers).form
        if form is None:
            raise unclear(sheet, slot, columns)
        return Question(slot, classes, form)
    return Question(slot, tuple(columns))


def unclear(sheet: Sheet, slot: str, columns: Sequence[str]) -> CredalError:
    votes, counts = Question(slot, tuple(columns)), Question(slot, tuple(columns), "counts")
    return CredalError(
        f"{sheet.name}: say what the columns {listed(columns, 8)} are. One per annotator: "
        f"{votes.flag()}. A count per class: {counts.flag()}. Separate questions, or multi-label: "
        f"--concepts={shlex.quote(','.join(columns[:30]))}. If none of these, choose with --label."
    )
