"""Units of evidence: rows that share a group or a text are not independent observations."""

import dataclasses
import unicodedata
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int, UInt64

from credal_jax.data.table import VoteTable, content_digest


def item_hashes(table: VoteTable, *, exact: bool = False) -> UInt64[np.ndarray, " items"]:
    """Hashes each item's content. Unless `exact`, case and final punctuation make no difference."""

    def plain(text: str) -> str:
        return unicodedata.normalize("NFKC", text).casefold().rstrip(".!? \t\r\n") or text

    contents = table.contents
    if table.texts is not None and not exact:
        contents = [plain(x) if isinstance(x, str) else tuple(map(plain, x)) for x in contents]
    return np.array([int(content_digest(content), 16) for content in contents], np.uint64)


def evidence_units(table: VoteTable) -> Int[np.ndarray, " items"]:
    """Numbers the connected components of the items that share a group or have equal contents.

    Units are numbered from 0 in the order of their groups' names, whatever the rows' order.
    """
    names, groups = np.unique(np.array(table.groups, object), return_inverse=True)
    _, first, copies = np.unique(item_hashes(table), return_index=True, return_inverse=True)
    edges = np.ones(len(groups)), (groups, groups[first[copies]])
    graph = scipy.sparse.coo_array(edges, shape=(len(names), len(names)))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1][groups].astype(int)


def with_units_as_groups(table: VoteTable) -> VoteTable:
    """Joins the groups of each unit, and trains on any validation row whose unit has training rows.

    A model has as good as seen such a row, so the row must neither tune nor calibrate it.
    """
    units, names = evidence_units(table), dict[int, str]()
    for name, unit in sorted(zip(table.groups, units.tolist(), strict=True)):
        names.setdefault(unit, name)
    splits = np.array(table.splits, object)
    splits[(splits == "validation") & np.isin(units, units[splits != "validation"])] = "train"
    groups = [names[unit] for unit in units.tolist()]
    return dataclasses.replace(table, groups=groups, splits=splits.tolist())


class Copies(NamedTuple):
    """`first` is the first row of each distinct item, and `item` each row's position in `first`."""

    first: Int[np.ndarray, " distinct"]
    item: Int[np.ndarray, " rows"]

    @classmethod
    def of(cls, table: VoteTable) -> "Copies":
        _, first, copies = np.unique(item_hashes(table, exact=True), True, True)
        return cls(*np.unique(first[copies], return_inverse=True))

    def mean(
        self, values: Float[np.ndarray, "rows slots *more"], known: Bool[np.ndarray, "rows slots"]
    ) -> Float[np.ndarray, "distinct slots *more"]:
        """Averages over each item's copies, where the values are `known`; 0 where none is."""
        weights = known.reshape(*known.shape, *[1] * (values.ndim - 2)).astype(np.float32)
        total, count = (np.zeros((len(self.first), *x.shape[1:])) for x in (values, weights))
        np.add.at(total, self.item, values * weights)
        np.add.at(count, self.item, weights)
        return (total / np.maximum(count, 1)).astype(np.float32)

    def merged(self, table: VoteTable) -> VoteTable:
        """Returns each item once, with its copies' mean votes. Copies are not more annotators."""
        if len(self.first) == len(table):
            return table
        return dataclasses.replace(
            table.take(self.first),
            votes=self.mean(table.votes, table.annotated),
            exact=self.mean(table.exact.astype(float), table.annotated) > 0,
            _queued=(np.bincount(self.item, table.is_queued) > 0).tolist(),
        )


def typical_unit_size(units: Int[np.ndarray, " rows"]) -> float:
    """Returns the mean size of a random row's unit, `sum(size^2) / sum(size)`; 1 with no rows.

    >>> typical_unit_size(np.array([0, 0, 0, 1]))
    2.5
    """
    sizes = np.unique(units, return_counts=True)[1]
    return float(sizes @ sizes / len(units)) if len(units) else 1.0


def effective_size(units: Int[np.ndarray, " rows"]) -> float:
    """Returns Kish's effective sample size if the rows of each unit are perfectly correlated."""
    return len(units) / typical_unit_size(units)
