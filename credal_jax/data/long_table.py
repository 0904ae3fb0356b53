"""The long table of votes, which every layout becomes, and the group-by that counts them.

The counts lose who voted, so that is kept in `VoteTable.annotators`.
"""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Hashable, Sequence
from pathlib import PurePath

import numpy as np
from jaxtyping import Bool, Float

from credal_jax.data import limits
from credal_jax.data.answers import Vote, answers_by_row
from credal_jax.data.classes import Changes, find_classes
from credal_jax.data.items import Item, table_of_items
from credal_jax.data.names import as_text, class_key, column_key, listed, split_name
from credal_jax.data.raw import RawTable
from credal_jax.data.roles import Files, Roles
from credal_jax.data.slot_columns import Form, SlotColumns
from credal_jax.data.table import BINARY, LABEL, Slot, VoteTable, padded_votes
from credal_jax.errors import CredalError

Counts = Float[np.ndarray, "items classes"]


@dataclasses.dataclass
class SlotEntries:
    """One slot's part of the long table.

    Attributes:
      name: The slot's name.
      form: How its columns hold the votes.
      classes: The classes that the column's type declares, if any.
      ordered: Whether that type also says that they are a scale.
      votes: The labels and weights under each item's index and voter. A voter is a string only if
        it is an annotator's name.
    """

    name: str
    form: Form
    classes: tuple[str, ...] = ()
    ordered: bool = False
    votes: dict[tuple[int, Hashable], Vote] = dataclasses.field(default_factory=dict)


class LongTable:
    """Holds the votes of one raw table after another, and each annotator's only once."""

    def __init__(self) -> None:
        self.slots: dict[str, SlotEntries] = {}
        self._tally = collections.Counter[str]()
        self._unnamed = itertools.count()
        spellings: dict[str, str] = {}
        self._first_spelling = functools.cache(lambda x: spellings.setdefault(class_key(x), x))

    def add_table(self, table: RawTable, roles: Roles, items: Sequence[int]) -> int:
        """Adds the votes of each row to its item, and returns how many answers there were."""
        n_answers = sum(self._add_slot(table, roles, slot, items) for slot in roles.slots)
        self._tally["all"] += n_answers
        if (n_changed := self._tally["changed"]) > max(10, 0.2 * self._tally["all"]):
            raise CredalError(
                f"{table.name}: {n_changed} votes contradict the same annotator's vote on the same "
                "item. Name the column that tells those rows apart: an item's id with --id, or the "
                "question with --slot_column. If annotators choose several, use --multi_label."
            )
        return n_answers

    def _add_slot(
        self, table: RawTable, roles: Roles, columns: SlotColumns, items: Sequence[int]
    ) -> int:
        read, n_answers = answers_by_row(table, roles, columns), 0
        slot_named = functools.cache(lambda name: self._slot(name, table, columns))
        slot_column = roles.slot_column if columns.slot == LABEL else None
        votes = {} if slot_column else slot_named(columns.slot).votes
        # `label_2` is only a position, so another row's may be someone else.
        is_numbered = columns.columns[1:] and re.search(r"\d\)?$", columns.columns[-1])
        by_position = is_numbered and not columns.voters[0]
        for row, item in enumerate(items):
            try:
                answers = read(row) if item >= 0 else []
            except CredalError as error:
                place = f"{table.locate(row)}, column {listed(columns.columns, 3)}"
                raise CredalError(f"{place}: {error}") from None
            if slot_column and answers:
                votes = slot_named(as_text(table.columns[slot_column][row]).strip() or LABEL).votes
            if by_position and any(
                votes.get((item, self._first_spelling(name)), vote) != vote
                for name, vote in answers
            ):
                answers = [("", vote) for _, vote in answers]
            for name, vote in answers:
                key = item, self._first_spelling(name) if name else self._unnamed_voter(vote)
                votes[key] = self._merged(votes[key], vote, name) if key in votes else vote
            n_answers += len(answers)
        return n_answers

    def _slot(self, name: str, table: RawTable, columns: SlotColumns) -> SlotEntries:
        key, first = column_key(name), columns.columns[0]
        slot = self.slots.setdefault(
            key, SlotEntries(LABEL if key == LABEL else name, columns.form)
        )
        _check_size(0, len(self.slots), 0)
        if (slot.form == "sets") != (columns.form == "sets"):
            raise CredalError(f"{name} holds sets of labels in some files only. See --multi_label.")
        slot.classes = slot.classes or table.class_names.get(first, ())
        slot.ordered |= first in table.ordered
        return slot

    def _unnamed_voter(self, vote: Vote) -> Hashable:
        """Returns a new voter. Copies of a row of counts share one, and so do a set's parts."""
        if vote.kind in ("one", "set"):
            return next(self._unnamed)
        return None if vote.kind == "part" else vote

    def _merged(self, earlier: Vote, vote: Vote, name: str) -> Vote:
        """Adds a label to a voter's set, or else replaces her earlier vote."""
        if vote.kind == "part":
            return Vote(tuple(sorted({*earlier.weights, *vote.weights})), "part")
        first, second = ({class_key(k) for k, n in x.weights if n} for x in (earlier, vote))
        self._tally["changed" if first != second else "repeated" if name else "copied"] += 1
        return vote

    def notes(self) -> list[str]:
        n_repeated = self._tally["repeated"]
        return [f"{n_repeated} repeated votes were counted once"] if n_repeated else []

    def warnings(self) -> list[str]:
        messages = {
            "changed": "votes replaced the same annotator's earlier vote.",
            "copied": "rows repeat an earlier row's id and all its votes, and were taken for "
            "copies of it. If they are other people's, name the annotators.",
        }
        return [f"{self._tally[key]} {text}" for key, text in messages.items() if self._tally[key]]


def count_votes(
    items: Sequence[Item], long: LongTable, declared: Sequence[str]
) -> tuple[VoteTable, list[str]]:
    """Groups the long table by item, slot and class. A slot with no votes is left out.

    Args:
      items: The items that the long table refers to.
      long: The votes.
      declared: The slots whose classes the user declares, and whose labels are not tidied.

    Returns:
      The vote table, and warnings about how labels are spelled.
    """
    table, slots, blocks, exact, warnings = table_of_items(items), [], [], [], []
    for source in sorted(long.slots.values(), key=lambda slot: slot.name != LABEL):
        spellings, n_entries = _spellings(source)
        if not any(spellings.values()):
            continue
        tidy = source.form != "sets" and column_key(source.name) not in map(column_key, declared)
        known = BINARY if source.form == "indicator" else source.classes
        classes, becomes, remarks = find_classes(source.name, spellings, known, n_entries, tidy)
        counts, is_exact = _group_by_item_and_class(source, items, classes, becomes)
        for slot, block in _slots_of(source, classes, counts):
            slots.append(slot)
            blocks.append(block)
            exact.append(is_exact)
        _name_annotators(table, source, becomes)
        warnings += remarks
    names = collections.Counter(column_key(slot.name) for slot in slots)
    if twice := [name for name, count in names.items() if count > 1]:
        raise CredalError(f"Two slots are named {listed(twice)}. Rename one of them.")
    _check_size(len(items), len(slots), max((len(slot.classes) for slot in slots), default=0))
    votes = padded_votes(len(items), blocks)
    marks = np.array(exact, bool).reshape(len(slots), len(items)).T.copy()
    return dataclasses.replace(table, slots=tuple(slots), votes=votes, exact=marks), warnings


def _spellings(source: SlotEntries) -> tuple[dict[str, float], int]:
    """Returns the total weight of each label as it is spelled, and the number of entries."""
    totals = collections.defaultdict[str, float](float)
    n_entries = len(source.votes) if source.form == "sets" else 0  # An empty set is one too.
    for vote, n_times in collections.Counter(source.votes.values()).items():
        for label, weight in vote.weights:
            totals[label] += n_times * weight
            n_entries += n_times if weight else 0
    totals.pop("", None)
    return totals, n_entries


def _group_by_item_and_class(
    source: SlotEntries, items: Sequence[Item], classes: Sequence[str], becomes: Changes
) -> tuple[Counts, Bool[np.ndarray, " items"]]:
    """Returns the sums of one slot's weights, and which items have given probabilities."""
    _check_size(len(items), 1, len(classes))
    columns = {label: classes.index(name) for label, name in becomes.items() if name}
    votes, item = source.votes.values(), np.array([item for item, _ in source.votes])
    rows = np.repeat(item, [len(vote.weights) for vote in votes])
    entries = [entry for vote in votes for entry in vote.weights]
    counts = np.zeros((len(items), len(classes) + 1), np.float32)  # The last are dropped votes.
    column = np.array([columns.get(label, -1) for label, _ in entries])
    np.add.at(counts, (rows, column), [weight for _, weight in entries])
    is_exact = np.isin(np.arange(len(items)), item[[vote.kind == "exact" for vote in votes]])
    if (mixed := is_exact & (counts.sum(-1) > 1.001)).any():
        raise CredalError(
            f"{items[mixed.argmax()].locate()}: {source.name} has exact shares and other "
            "votes, which cannot be added. Give the shares a number of votes (--vote_count)."
        )
    return counts[:, :-1], is_exact


def _slots_of(
    source: SlotEntries, classes: tuple[str, ...], counts: Counts
) -> list[tuple[Slot, Counts]]:
    """Returns the slot with its counts or, for sets, a yes/no concept for each chosen label."""
    if source.form != "sets":
        mapping = tuple((name, name) for name in source.classes) if source.ordered else ()
        return [(Slot(source.name, classes, mapping, source.form == "indicator"), counts)]
    asked = np.bincount([item for item, _ in source.votes], minlength=len(counts)).astype("f4")
    names = [f"{source.name}.{x}" if column_key(x) == LABEL else x for x in classes]
    return [
        (Slot(name, BINARY, in_set=True), np.stack([asked - yes, yes], -1))
        for name, yes in zip(names, np.minimum(counts.T, asked), strict=True)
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


def name_file_annotators(files: Files, items: Sequence[Sequence[int]]) -> None:
    """Names an annotator after each file that has a row per item, and shares items with another."""
    candidates = []
    for (table, roles), rows in zip(files, items, strict=True):
        if len(files) > 1 and not (roles.annotator or roles.options.annotator):
            distinct = set(rows) - {-1}
            # A few rows may have been pasted twice. Many repeats are several people's votes.
            if len(rows) - rows.count(-1) - len(distinct) <= round(len(rows) / 5):
                candidates.append((table, distinct))
    uses = collections.Counter(item for _, distinct in candidates for item in distinct)
    shared = [table for table, distinct in candidates if any(uses[item] > 1 for item in distinct)]
    # The first of these ways to name the files that tells them all apart is taken.
    for names in (
        list(map(_stem, shared)),
        [PurePath(table.name).parent.name for table in shared],
        [f"{table.name} {number}" for number, table in enumerate(shared, 1)],
    ):
        pairs = list(zip(shared, names, strict=True))
        if len({(table.split, class_key(name)) for table, name in pairs}) == len(shared):
            break
    for table, name in pairs:
        table.annotator = name


def _stem(table: RawTable) -> str:
    """Returns a worksheet's title, or a file's name without its suffixes and its split."""
    if worksheet := re.search(r" \[(.+)\]$", table.name):
        return worksheet[1] if not table.split else PurePath(table.name).name.partition(".")[0]
    stem = re.sub(r"(\.\w+)?(\.gz)?$", "", PurePath(table.name).name, count=1)
    words = [word for word in re.split(r"(?=[-_. ])", stem) if not split_name(word.strip("-_. "))]
    return "".join(words).strip("-_. ") if table.split else stem


def _name_annotators(table: VoteTable, source: SlotEntries, becomes: Changes) -> None:
    """Writes each named annotator's vote on one slot into the table's `annotators`."""

    @functools.cache
    def as_written(vote: Vote) -> str:
        return ",".join(filter(None, (becomes.get(label) for label, n in vote.weights if n)))

    for (item, voter), vote in source.votes.items():
        if isinstance(voter, str) and ((written := as_written(vote)) or source.form == "sets"):
            table.annotators[item].setdefault(source.name, {})[voter] = written  # type: ignore[attr-defined]
