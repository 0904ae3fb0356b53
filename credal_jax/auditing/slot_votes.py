"""Lists one slot's votes, including those whose annotator is unknown."""

import dataclasses
import functools

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from credal_jax.data.long_table import annotator_votes
from credal_jax.data.table import VoteTable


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
        slot = table.slots[index]
        named = annotator_votes(table, slot)
        rest = table.votes[:, index, : len(slot.classes)] * ~table.exact[:, index, None]
        np.subtract.at(rest, (named.items, named.classes), 1)
        items, labels = np.nonzero(rest > 1e-3)
        return cls(
            np.r_[named.items, items],
            np.r_[named.annotators, np.full(len(items), len(named.names))],
            np.r_[named.classes, labels],
            np.r_[np.ones(len(named.items)), rest[items, labels]],
            named.names,
            *rest.shape,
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


def _summing(index: Int[np.ndarray, " votes"], size: int) -> "scipy.sparse.csr_array":
    entries = np.ones(len(index), np.float32), (index, np.arange(len(index)))
    return scipy.sparse.csr_array(entries, shape=(size, len(index)))
