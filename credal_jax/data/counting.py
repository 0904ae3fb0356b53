"""Groups the long table by item, slot and class, which gives the vote table."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from credal_jax.data import limits
from credal_jax.data.classes import Changes, find_classes
from credal_jax.data.items import Item
from credal_jax.data.long_table import ASKED, LongTable, SlotVotes
from credal_jax.data.names import column_key, listed
from credal_jax.data.table import BINARY, LABEL, Slot, VoteTable, class_mask
from credal_jax.data.table import content_digest as content_digest
from credal_jax.errors import CredalError


def table_of_items(items: Sequence[Item]) -> VoteTable:
    """Builds a vote table that has no slots."""
    widths = [len(x.content) if isinstance(x.content, np.ndarray) else None for x in items]
    if len(found := collections.Counter(widths).most_common()) > 1:
        odd, usual = (
            f"{items[widths.index(width)].locate()} has "
            + ("a text" if width is None else f"{width} features")
            for width, _ in (found[-1], found[0])
        )
        raise CredalError(f"{odd}, but {usual}. All rows need texts, or features of one width.")
    width = widths[0] if items else None
    contents, predicted = [item.content for item in items], [item.predicted for item in items]
    return VoteTable(
        ids=[item.id for item in items],
        texts=contents if width is None else None,  # type: ignore[arg-type]
        features=None if width is None else np.stack(contents),
        groups=[x.group or content_digest(x.id if width == 0 else x.content) for x in items],
        splits=[item.split for item in items],
        meta=[item.meta for item in items],
        annotators=[{} for _ in items],
        slots=(),
        votes=np.zeros((len(items), 0, 1), np.float32),
        exact=np.zeros((len(items), 0), bool),
        _predicted=predicted if width == 0 or any(x is not None for x in predicted) else None,
    )


def count_votes(
    items: Sequence[Item], long: LongTable, declared: Sequence[str]
) -> tuple[VoteTable, list[str]]:
    """Builds the vote table. A slot with no votes is left out.

    Args:
      items: The items that the long table refers to.
      long: The votes.
      declared: The slots whose classes the user declares, and whose labels are not tidied.

    Returns:
      The table, and warnings about how labels are spelled.
    """
    table, slots, blocks, exact, warnings = table_of_items(items), [], [], [], []
    order = np.lexsort((long.item, long.slot))
    by_slot = np.split(order, np.searchsorted(long.slot[order], range(1, len(long.slots))))
    pairs = zip(long.slots, by_slot, strict=False)
    for source, entries in sorted(pairs, key=lambda pair: pair[0].name != LABEL):
        item, label, weight = long.item[entries], long.label[entries], long.weight[entries]
        totals = np.bincount(label, weight)
        spellings = {long.labels[k]: totals[k] for k in np.unique(label).tolist()}
        spellings.pop(ASKED, None)
        if not any(spellings.values()):
            continue
        tidy = source.form != "sets" and column_key(source.name) not in map(column_key, declared)
        known = BINARY if source.form == "indicator" else source.classes
        classes, becomes, remarks = find_classes(
            source.name, spellings, known, int(np.count_nonzero(weight)), tidy
        )
        _check_size(len(items), 1, len(classes))
        # The last column takes the votes that are dropped, or the annotators who were asked.
        positions = {name: position for position, name in enumerate(classes)}
        columns = np.array([positions.get(becomes.get(x) or "", -1) for x in long.labels])
        counts = np.zeros((len(items), len(classes) + 1), np.float32)
        np.add.at(counts, (item, columns[label]), weight)
        is_exact = np.isin(np.arange(len(items)), item[long.exact[entries]])
        if (mixed := is_exact & (counts.sum(-1) > 1.001)).any():
            raise CredalError(
                f"{items[mixed.argmax()].locate()}: {source.name} has exact shares and other "
                "votes, which cannot be added. Give the shares a number of votes (--vote_count)."
            )
        for slot, block in _slots_of(source, classes, counts):
            slots.append(slot)
            blocks.append(block)
            exact.append(is_exact)
        _name_annotators(table, long, entries, source, becomes)
        warnings += remarks
    names = collections.Counter(column_key(slot.name) for slot in slots)
    if twice := [name for name, count in names.items() if count > 1]:
        raise CredalError(f"Two slots are named {listed(twice)}. Rename one of them.")
    _check_size(len(items), *class_mask(slots).shape)
    votes = np.zeros((len(items), *class_mask(slots).shape), np.float32)
    for index, block in enumerate(blocks):
        votes[:, index, : block.shape[1]] = block
    marks = np.array(exact, bool).reshape(len(slots), len(items)).T.copy()
    return dataclasses.replace(table, slots=tuple(slots), votes=votes, exact=marks), warnings


def _slots_of(
    source: SlotVotes, classes: tuple[str, ...], counts: Float[np.ndarray, "items columns"]
) -> list[tuple[Slot, Float[np.ndarray, "items classes"]]]:
    """Returns the slot with its counts or, for sets, a yes/no concept for each chosen label."""
    if source.form != "sets":
        mapping = tuple((name, name) for name in source.classes) if source.ordered else ()
        return [(Slot(source.name, classes, mapping, source.form == "indicator"), counts[:, :-1])]
    names = [f"{source.name}.{x}" if column_key(x) == LABEL else x for x in classes]
    return [
        (Slot(name, BINARY, in_set=True), np.stack([counts[:, -1] - yes, yes], -1))
        for name, yes in zip(names, np.minimum(counts, counts[:, -1:]).T, strict=False)
        if yes.any()
    ]


def _check_size(*shape: int) -> None:
    if shape[1] > limits.CONCEPTS + 1:
        raise CredalError(f"There are more than {limits.CONCEPTS} concepts. Choose fewer.")
    if np.prod(shape, dtype=float) > limits.TABLE_CELLS:
        raise CredalError(
            f"Items, slots and classes {shape} multiply to more than {limits.TABLE_CELLS}. "
            "Merge classes or choose fewer concepts."
        )


def _name_annotators(
    table: VoteTable,
    long: LongTable,
    entries: Int[np.ndarray, " entries"],
    slot: SlotVotes,
    becomes: Changes,
) -> None:
    """Writes each named annotator's vote on one slot into the table's `annotators`."""
    entries = entries[(long.annotator[entries] >= 0) & (long.weight[entries] > 0)]
    classes = [becomes.get(label, label) for label in long.labels]
    columns = (memoryview(x[entries]) for x in (long.item, long.annotator, long.label))
    for item, annotator, label in zip(*columns, strict=True):
        if (vote := classes[label]) is not None:
            cast = table.annotators[item].setdefault(slot.name, {})
            name = long.annotators[annotator]
            cast[name] = f"{cast[name]},{vote}" if cast.get(name) else vote
