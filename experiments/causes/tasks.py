"""Tasks in which the cause of each scored item's doubt is known."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Shaped

import credal_jax as cj
from credal_jax.data.table import group_draws

UNSEEN_INTENTS = 19
# Shares of BANKING77's training texts: those that validate, and those scored while developing.
_VALIDATION, _DEVELOPMENT = 0.12, 0.15
_MESSAGES = {"train": 4500, "validation": 800, "scored": 1000, "unseen": 300}
_AMBIGUOUS_SHARE, _VOTES = 0.25, 5


class Task(NamedTuple):
    """`kinds` says of each `scored` item whether it is `clear`, `ambiguous` or `unseen`.

    Where ambiguity is not known, the items that are not unseen are `familiar`.
    """

    fitted: cj.VoteTable
    scored: cj.VoteTable
    kinds: Shaped[np.ndarray, " scored"]


class Intents(NamedTuple):
    """BANKING77's rows, each with its intent and its part: train, validation, scored or none."""

    table: cj.VoteTable
    intents: Shaped[np.ndarray, " rows"]
    parts: Shaped[np.ndarray, " rows"]

    @classmethod
    def of(cls, split: str) -> "Intents":
        """The official test rows are scored only if `split` is `"test"`."""
        table = cj.load_benchmark("banking77")
        intents = np.array(table.slots[0].classes)[table.votes[:, 0].argmax(-1)]
        draws, test = group_draws(table.groups, "causes"), np.array(table.splits) == "test"
        scored = test if split == "test" else ~test & (draws > 1 - _DEVELOPMENT)
        conditions = [scored, test, draws < _VALIDATION]
        return cls(table, intents, np.select(conditions, ["scored", "", "validation"], "train"))

    def drawn(self, count: int, draw: int) -> Bool[np.ndarray, " rows"]:
        """Returns the rows of `count` intents: the first of the sorted names, once shuffled."""
        names = np.random.default_rng(draw).permutation(np.unique(self.intents))
        return np.isin(self.intents, names[:count])


def unseen_intents(split: str, draw: int) -> Task:
    """BANKING77, with one vote an item and 19 intents left out of fitting."""
    data = Intents.of(split)
    unseen, scored = data.drawn(UNSEEN_INTENTS, draw), data.parts == "scored"
    rows = [
        {"text": data.table.contents[i], "label": data.intents[i], "split": data.parts[i]}
        for i in np.flatnonzero(np.isin(data.parts, ("train", "validation")) & ~unseen).tolist()
    ]
    kinds = np.where(unseen[scored], "unseen", "familiar")
    return Task(cj.read_votes(rows), data.table.take(scored), kinds)


def two_requests(split: str, draw: int) -> Task:
    """Messages that join two of BANKING77's texts, with synthetic votes.

    Two texts of one intent are clear, two of different intents ambiguous, and two of an intent that
    is left out of fitting unseen.
    """
    data, generator = Intents.of(split), np.random.default_rng([draw, 1])
    unseen = data.drawn(UNSEEN_INTENTS, draw)

    def messages(name: str, pool: Bool[np.ndarray, " rows"], share: float) -> list[dict[str, Any]]:
        names, counts = np.unique(data.intents[pool], return_counts=True)
        by_intent = [np.flatnonzero(pool & (data.intents == name)) for name in names[counts > 1]]
        made: dict[str, dict[str, Any]] = {}
        while len(made) < _MESSAGES[name]:
            first, second = (by_intent[i] for i in generator.choice(len(by_intent), 2, False))
            if ambiguous := generator.random() < share:
                pair = np.array([generator.choice(first), generator.choice(second)])
            else:
                pair = generator.choice(first, 2, replace=False)
            text = " ".join(data.table.contents[i].strip() for i in pair)
            made[text] = {
                "text": text,
                "label": generator.choice(data.intents[pair], _VOTES).tolist(),
                "split": name if name in ("train", "validation") else "test",
                "meta": "unseen" if name == "unseen" else "ambiguous" if ambiguous else "clear",
            }
        return list(made.values())

    train, validation, seen = (
        messages(part, (data.parts == part) & ~unseen, _AMBIGUOUS_SHARE)
        for part in ("train", "validation", "scored")
    )
    scored = cj.read_votes(seen + messages("unseen", (data.parts == "scored") & unseen, 0))
    return Task(cj.read_votes(train + validation), scored, np.array(scored.meta))


TASKS: dict[str, Callable[[str, int], Task]] = {
    "two_requests": two_requests,
    "unseen_intents": unseen_intents,
}
