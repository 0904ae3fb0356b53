"""From gathered items to the vote table: finding each slot's classes, and counting."""

import array
import collections
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from credal_jax.data import limits
from credal_jax.data.answers import UNNAMED, LabelSet, Vote
from credal_jax.data.cells import label_of
from credal_jax.data.items import Item
from credal_jax.data.names import class_key, class_name, class_order, column_key, listed, quoted
from credal_jax.data.options import Classes
from credal_jax.data.rows import identity
from credal_jax.data.table import BINARY, LABEL, Slot, VoteTable, class_mask, regroup_classes
from credal_jax.data.voters import POSITIONAL
from credal_jax.errors import CredalError

_TEXT = frozenset({str})


class _SlotVotes:
    """One slot's votes as parallel arrays, under each spelling of a label."""

    def __init__(self, name: str, in_set: bool = False) -> None:
        self.name, self.in_set = name, in_set
        self.spellings: dict[str, int] = {}
        self.items, self.labels = array.array("i"), array.array("i")
        self.counts, self.exact = array.array("f"), array.array("i")

    def add(self, item: int, label: str, count: float) -> None:
        self.items.append(item)
        self.labels.append(self.spellings.setdefault(label, len(self.spellings)))
        self.counts.append(count)

    def extend(self, items: list[int], labels: list[str], counts: list[float]) -> None:
        self.items.extend(items)
        for label in dict.fromkeys(labels):
            self.spellings.setdefault(label, len(self.spellings))
        self.labels.extend(map(self.spellings.__getitem__, labels))
        self.counts.extend(counts)

    def classes(self, declared: Sequence[str] = ()) -> tuple[tuple[str, ...], list[int]]:
        """Returns each class under its commonest spelling, and the class of each spelling.

        The `declared` classes come first, in their order, whether or not they have votes.
        """
        totals = np.bincount(self.labels, self.counts, len(self.spellings))
        names = {class_key(name): class_name(name) for name in declared}
        first = list(names.values())
        by_use = sorted(self.spellings, key=lambda s: (-totals[self.spellings[s]], s.swapcase()))
        for spelling in by_use:
            names.setdefault(class_key(spelling), spelling)
        if not declared or len(names) > limits.CLASSES:
            _refuse_free_text(self.name, list(names.values()), int(np.count_nonzero(self.counts)))
        classes = (*first, *sorted(list(names.values())[len(first) :], key=class_order))
        return classes, [classes.index(names[class_key(s)]) for s in self.spellings]


def _refuse_free_text(slot: str, classes: Sequence[str], votes: int) -> None:
    wordy = len(classes) > 10 and np.median([len(name.split()) for name in classes]) >= 4
    if len(classes) > limits.CLASSES or ((len(classes) > 30 or wordy) and len(classes) > votes / 2):
        raise CredalError(
            f"{slot} has {len(classes)} different values in {votes} votes, such as "
            f"{listed(classes[:2])}. That is free text, an id or a measurement, not classes (the "
            f"limit is {limits.CLASSES}). Choose another column with --label or --concepts."
        )


def count_votes(items: Sequence[Item], slots_classes: Mapping[str, Sequence[str]]) -> VoteTable:
    """Builds the vote table. Slots with no vote at all are left out.

    Args:
      items: With their votes.
      slots_classes: Each slot's name, with the classes that its source declares, if any.
    """
    columns = [
        c for slot in slots_classes.items() for c in _slot_votes(items, *slot) if any(c.counts)
    ]
    columns.sort(key=lambda column: column.name != LABEL)
    names = collections.Counter(column_key(column.name) for column in columns)
    if twice := [name for name, count in names.items() if count > 1]:
        raise CredalError(f"Two slots are named {listed(twice)}. Rename one of them.")
    if len(columns) > limits.CONCEPTS + 1:
        raise CredalError(f"There are more than {limits.CONCEPTS} concepts. Choose fewer.")
    classes = [column.classes(slots_classes.get(column.name, ())) for column in columns]
    slots = tuple(
        Slot(column.name, found[0], in_set=column.in_set)
        for column, found in zip(columns, classes, strict=True)
    )
    shape = (len(items), *class_mask(slots).shape)
    if np.prod(shape) > limits.TABLE_CELLS:
        raise CredalError(
            f"Items, slots and classes {shape} multiply to more than {limits.TABLE_CELLS}. "
            "Merge classes or choose fewer concepts."
        )
    votes, exact = np.zeros(shape, np.float32), np.zeros(shape[:2], bool)
    for s, (column, (_, class_of)) in enumerate(zip(columns, classes, strict=True)):
        places = np.asarray(column.items), np.array(class_of)[column.labels]
        np.add.at(votes[:, s], places, column.counts)
        exact[column.exact, s] = True
    features, predicted = _features(items), [item.predicted for item in items]
    is_bare = features is not None and not features.shape[1]
    return VoteTable(
        ids=[item.id for item in items],
        texts=[item.content for item in items] if features is None else None,  # type: ignore[misc]
        features=features,
        groups=[x.group or content_digest(x.id if is_bare else x.content) for x in items],
        splits=[item.split for item in items],
        meta=[item.meta for item in items],
        annotators=[_annotators(item) if item.votes else {} for item in items],
        slots=slots,
        votes=votes,
        exact=exact,
        _predicted=predicted if is_bare or any(x is not None for x in predicted) else None,
    )


def content_digest(content: str | tuple[str, str] | Float[np.ndarray, " width"]) -> str:
    """Returns the group of an item that names none, so that copies of a text stay together."""
    return hashlib.blake2b(identity(content), digest_size=8).hexdigest()


def _slot_votes(items: Sequence[Item], name: str, declared: Sequence[str]) -> list[_SlotVotes]:
    """Returns the slot's votes; or, for sets of labels, a binary concept's for each label."""
    column = _SlotVotes(name)
    sets: list[tuple[int, frozenset[str]]] = []
    labels: list[Any] = []
    n_labels = [0] * len(items)
    for index, item in enumerate(items):
        votes = item.votes.get(name, {})
        if _are_texts(votes.values()):  # As most are; this spares a call for each.
            labels += votes.values()
            n_labels[index] = len(votes)
            continue
        for vote in votes.values():
            if isinstance(vote, str):
                column.add(index, vote, 1.0)
            elif isinstance(vote, LabelSet):
                sets.append((index, vote.labels))
            else:
                if vote.exact and len(votes) > 1:
                    raise CredalError(
                        f"{item.locate()}: {name} has exact shares and other votes, which cannot "
                        "be added. Give the shares a number of votes (--vote_count)."
                    )
                if vote.exact:
                    column.exact.append(index)
                for label, count in vote.counts:
                    column.add(index, label, count)
    column.extend(np.repeat(np.arange(len(items)), n_labels).tolist(), labels, [1.0] * len(labels))
    if not sets:
        return [column]
    for index, chosen_labels in sets:
        for label in chosen_labels:
            column.add(index, label, 1.0)
    concepts, concept_of = column.classes(declared)
    chosen = np.zeros((len(items), len(concepts)), np.float32)
    for index, chosen_labels in sets:
        chosen[index, [concept_of[column.spellings[label]] for label in chosen_labels]] += 1
    asked = np.bincount([index for index, _ in sets], minlength=len(items))
    binary = [_SlotVotes(concept_of_label(name, label), in_set=True) for label in concepts]
    rows = np.flatnonzero(asked).tolist()
    for concept, yes in zip(binary, chosen[rows].T, strict=True):
        concept.extend(rows, [BINARY[0]] * len(rows), (asked[rows] - yes).tolist())
        concept.extend(rows, [BINARY[1]] * len(rows), yes.tolist())
    return [concept for concept, used in zip(binary, chosen.sum(axis=0), strict=True) if used]


def _are_texts(values: Iterable[object]) -> bool:
    return _TEXT.issuperset(map(type, values))


def concept_of_label(slot: str, label: str) -> str:
    """Returns the name of the binary concept for one label of a multi-label column."""
    return f"{slot}.{label}" if column_key(label) == LABEL else label


def _features(items: Sequence[Item]) -> Float[np.ndarray, "items width"] | None:
    def width(item: Item) -> int | None:
        return len(item.content) if isinstance(item.content, np.ndarray) else None

    def kind(item: Item) -> str:
        return "a text" if width(item) is None else f"{width(item)} features"

    usual = collections.Counter(map(width, items)).most_common(1)[0][0]
    if odd := next((item for item in items if width(item) != usual), None):
        other = next(item for item in items if width(item) == usual)
        raise CredalError(
            f"{odd.locate()} has {kind(odd)}, but {other.locate()} has "
            f"{kind(other)}. All rows need texts, or features of one width."
        )
    return None if usual is None else np.stack([item.content for item in items])


def _annotators(item: Item) -> dict[str, dict[str, str]]:
    """Returns each named annotator's vote as text, by slot."""
    found = {}
    for slot, votes in item.votes.items():
        if named := {
            who.removeprefix(POSITIONAL): vote if type(vote) is str else _written(vote)
            for who, vote in votes.items()
            if type(who) is str and who != UNNAMED
        }:
            found[slot] = named
    return found


def _written(vote: Vote) -> str:
    if isinstance(vote, LabelSet):
        return ",".join(sorted(vote.labels))
    return vote if isinstance(vote, str) else vote.single_vote() or ""


def declare_classes(table: VoteTable, declared: Mapping[str, Classes]) -> VoteTable:
    """Orders, merges, renames and drops classes. Every label in the file must be accounted for."""
    slots = {column_key(slot.name): slot for slot in table.slots}
    for name, classes in declared.items():
        slot = slots.get(column_key(name))
        if slot is None:
            known = listed(slot.name for slot in table.slots)
            raise CredalError(f"--classes: there is no slot {name!r}. The slots are {known}.")
        mapping = _mapping(classes)
        covered = {class_key(label) for label in mapping}
        if missed := [label for label in slot.classes if class_key(label) not in covered]:
            raise CredalError(
                f"--classes does not say what becomes of {listed(missed)} in {slot.name}. "
                "List each, merge it (LABEL=CLASS) or drop its votes (LABEL=). Put a backslash "
                "before a comma, = or : in a name."
            )
        names = tuple(dict.fromkeys(value for value in mapping.values() if value is not None))
        slots[column_key(name)] = Slot(
            slot.name, names, tuple(mapping.items()), slot.in_set and names == BINARY
        )
    return regroup_classes(table, list(slots.values()))


def _mapping(classes: Classes) -> dict[str, str | None]:
    if isinstance(classes, str):
        raise CredalError(
            f"classes takes a list or a mapping for each slot; got {quoted(classes)}."
        )
    pairs = classes.items() if isinstance(classes, Mapping) else zip(classes, classes, strict=True)
    mapping: dict[str, str | None] = {}
    spelled: dict[str, str] = {}
    for label, becomes in pairs:
        # A class may list its labels, as in {"low": [1, 2]}.
        grouped = isinstance(becomes, list | tuple | set)
        for raw, name in [(raw, label) for raw in becomes] if grouped else [(label, becomes)]:
            name = label_of(name)
            mapping[label_of(raw)] = spelled.setdefault(class_key(name), name) or None
    return mapping
