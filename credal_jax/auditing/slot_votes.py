"""Lists one slot's votes, including those whose annotator is unknown."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from credal_jax.data.names import class_key, column_key
from credal_jax.data.table import BINARY, LABEL, Slot, VoteTable


@dataclasses.dataclass(frozen=True, eq=False)
class SlotVotes:
    """Annotator `len(names)` stands for all who are unknown, and only its `counts` can pass 1."""

    items: Int[np.ndarray, " votes"]
    annotators: Int[np.ndarray, " votes"]
    labels: Int[np.ndarray, " votes"]
    counts: Float[np.ndarray, " votes"]
    names: tuple[str, ...]
    n_items: int
    n_classes: int

    @classmethod
    def of(cls, table: VoteTable, index: int) -> "SlotVotes":
        """Given probabilities are not votes, and are left out."""
        slot, numbers = table.slots[index], dict[str, int]()
        entries = [
            (item, numbers.setdefault(who, len(numbers)), label)
            for item, who, label in _named_votes(table, slot)
            if label is not None
        ]
        items, annotators, labels = np.array(entries, int).reshape(-1, 3).T
        unnamed = table.votes[:, index, : len(slot.classes)] * ~table.exact[:, index, None]
        np.subtract.at(unnamed, (items, labels), 1)
        other_items, other_labels = np.nonzero(unnamed > 1e-3)
        return cls(
            np.r_[items, other_items],
            np.r_[annotators, np.full(len(other_items), len(numbers))],
            np.r_[labels, other_labels],
            np.r_[np.ones(len(items)), unnamed[other_items, other_labels]],
            tuple(numbers),
            *unnamed.shape,
        )

    def take(self, kept: Bool[np.ndarray, " votes"]) -> "SlotVotes":
        """Items and annotators keep their numbers."""
        columns = ("items", "annotators", "labels", "counts")
        return dataclasses.replace(self, **{name: getattr(self, name)[kept] for name in columns})

    def by_item(
        self, weights: Float[np.ndarray, " annotators"] | None = None
    ) -> Float[np.ndarray, "items classes"]:
        """Counts each item's votes, each at its annotator's weight."""
        counts = self.counts if weights is None else self.counts * weights[self.annotators]
        totals = np.bincount(
            self.items * self.n_classes + self.labels, counts, self.n_items * self.n_classes
        )
        return totals.astype(float).reshape(-1, self.n_classes)

    def sum_by_annotator(
        self, values: Float[np.ndarray, "votes *rest"]
    ) -> Float[np.ndarray, "annotators *rest"]:
        return np.asarray(self._by_annotator @ values)

    def sum_by_item(
        self, values: Float[np.ndarray, "votes *rest"]
    ) -> Float[np.ndarray, "items *rest"]:
        return np.asarray(self._by_item @ values)

    @functools.cached_property
    def totals(self) -> Float[np.ndarray, " items"]:
        return self.sum_by_item(self.counts)

    @property
    def shared(self) -> Bool[np.ndarray, " votes"]:
        """Marks the votes on items that have another."""
        return self.totals[self.items] > 1.5

    @functools.cached_property
    def teams(self) -> Int[np.ndarray, " annotators"]:
        """Numbers the sets of annotators who are linked by shared items."""
        links = self._by_annotator @ self._by_item.T
        graph = scipy.sparse.block_array([[None, links], [links.T, None]])
        return np.asarray(scipy.sparse.csgraph.connected_components(graph)[1][: links.shape[0]])

    @property
    def peers(self) -> Int[np.ndarray, " annotators"]:
        """How many others each is linked with. The unknown annotators count as two."""
        sizes = np.bincount(self.teams)
        sizes[self.teams[-1]] += 1
        return np.asarray(sizes[self.teams] - 1)

    @functools.cached_property
    def _by_annotator(self) -> "scipy.sparse.csr_array":
        return _summing(self.annotators, len(self.names) + 1)

    @functools.cached_property
    def _by_item(self) -> "scipy.sparse.csr_array":
        return _summing(self.items, self.n_items)


def _named_votes(table: VoteTable, slot: Slot) -> Iterator[tuple[int, str, int | None]]:
    """Yields each named vote's item, annotator and final class, which is None if it is dropped."""
    position = {class_key(name): k for k, name in enumerate(slot.classes)}
    becomes = position | {class_key(x): position.get(class_key(y or "")) for x, y in slot.mapping}
    written = {(key, x) for item in table.annotators for key in item for x in item[key].values()}
    keys = {key for key, _ in written if column_key(key) == column_key(slot.name)}
    classes = {(key, x): becomes.get(class_key(x)) for key, x in written if key in keys}
    if not keys:  # The votes on one label of a set are under the name of the sets' column.
        label = LABEL if slot.name.casefold().endswith(f".{LABEL}") else class_key(slot.name)
        holds = {(key, x): f",{label}," in f",{class_key(x)}," for key, x in written}
        keys = {key for key, x in holds if holds[key, x]} - {other.name for other in table.slots}
        classes = {vote: becomes.get(BINARY[is_chosen]) for vote, is_chosen in holds.items()}
    for item, by_key in enumerate(table.annotators):
        for key in keys & by_key.keys():
            yield from ((item, who, classes[key, vote]) for who, vote in by_key[key].items())


def _summing(index: Int[np.ndarray, " votes"], size: int) -> "scipy.sparse.csr_array":
    entries = np.ones(len(index), np.float32), (index, np.arange(len(index)))
    return scipy.sparse.csr_array(entries, shape=(size, len(index)))
