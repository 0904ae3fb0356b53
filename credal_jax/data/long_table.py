"""The long table, which every layout becomes: item, annotator, slot, class and weight."""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Hashable, Sequence
from pathlib import PurePath

import numpy as np
from jaxtyping import Bool, Float, Int

from credal_jax.data import limits
from credal_jax.data.answers import Vote, answers_by_row
from credal_jax.data.names import as_text, class_key, column_key, listed, split_name
from credal_jax.data.raw import RawTable
from credal_jax.data.roles import Roles
from credal_jax.data.slot_columns import Form, SlotColumns
from credal_jax.data.table import LABEL
from credal_jax.errors import CredalError

# Each set of labels has one entry under this label, which counts the annotators who were asked.
ASKED = ""
# Named voters are numbered from 0, and unnamed ones from half of this.
_VOTERS = 2**32


@dataclasses.dataclass
class SlotVotes:
    """One slot's votes while they are collected, under the key `item * _VOTERS + voter`.

    `classes` are those that the column's type declares, and `ordered` says if they are a scale.
    """

    name: str
    form: Form
    classes: tuple[str, ...] = ()
    ordered: bool = False
    votes: dict[int, Vote] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class LongTable:
    """An entry for each vote, or for each class of a count. Unknown annotators are -1.

    `annotator`, `slot` and `label` are positions in the lists `annotators`, `slots` and `labels`.
    Labels are as the file spells them, and `exact` marks weights that are given probabilities.
    """

    item: Int[np.ndarray, " entries"]
    annotator: Int[np.ndarray, " entries"]
    slot: Int[np.ndarray, " entries"]
    label: Int[np.ndarray, " entries"]
    weight: Float[np.ndarray, " entries"]
    exact: Bool[np.ndarray, " entries"]
    annotators: list[str]
    slots: list[SlotVotes]
    labels: list[str]


class VoteCollector:
    """Takes the votes of one table after another, and counts each annotator's once."""

    def __init__(self) -> None:
        self._slots: dict[str, SlotVotes] = {}
        self._tally = collections.Counter[str]()
        self._names: list[str] = []
        self._numbers: dict[Hashable, int] = {}
        self._unnamed = itertools.count(_VOTERS // 2)
        self._number_of = functools.cache(self._number)

    def _number(self, name: str) -> int:
        """Numbers an annotator, who keeps the first spelling of her name."""
        if (number := self._numbers.setdefault(class_key(name), len(self._names))) == len(
            self._names
        ):
            self._names.append(name)
        return number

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
        has_names = roles.slot_column and columns.slot == LABEL
        names = table.columns[roles.slot_column] if roles.slot_column and has_names else None
        votes = {} if names else slot_named(columns.slot).votes
        # `label_2` is only a position, so another row's may be someone else.
        is_numbered = columns.columns[1:] and re.search(r"\d\)?$", columns.columns[-1])
        by_position = is_numbered and not columns.voters[0]
        for row, item in enumerate(items):
            try:
                answers = read(row) if item >= 0 else []
            except CredalError as error:
                place = f"{table.locate(row)}, column {listed(columns.columns, 3)}"
                raise CredalError(f"{place}: {error}") from None
            if names and answers:
                votes = slot_named(as_text(names[row]).strip() or LABEL).votes
            first = item * _VOTERS
            if by_position and any(
                votes.get(first + self._number_of(k), x) != x for k, x in answers
            ):
                answers = [("", vote) for _, vote in answers]
            for name, vote in answers:
                key = first + (self._number_of(name) if name else self._stand_in(vote))
                votes[key] = self._merged(votes[key], vote, name) if key in votes else vote
            n_answers += len(answers)
        return n_answers

    def _slot(self, name: str, table: RawTable, columns: SlotColumns) -> SlotVotes:
        key, first = column_key(name), columns.columns[0]
        if key not in self._slots and len(self._slots) > limits.CONCEPTS:
            raise CredalError(f"There are more than {limits.CONCEPTS} concepts. Choose fewer.")
        slot = self._slots.setdefault(key, SlotVotes(LABEL if key == LABEL else name, columns.form))
        if (slot.form == "sets") != (columns.form == "sets"):
            raise CredalError(f"{name} holds sets of labels in some files only. See --multi_label.")
        slot.classes = slot.classes or table.class_names.get(first, ())
        slot.ordered |= first in table.ordered
        return slot

    def _stand_in(self, vote: Vote) -> int:
        """Numbers an unnamed voter. Copies of a row of counts are one, and so are a set's parts."""
        if vote.kind in ("one", "set"):
            return next(self._unnamed)
        return self._numbers.setdefault(None if vote.kind == "part" else vote, next(self._unnamed))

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

    def long_table(self) -> LongTable:
        """Lists the collected votes, with an entry for each of their labels."""
        slots, labels = list(self._slots.values()), dict[str, int]()
        parts = [np.zeros((0, 6))]
        for index, slot in enumerate(slots):
            distinct = {vote: code for code, vote in enumerate(dict.fromkeys(slot.votes.values()))}
            asked = ((ASKED, 1.0),) if slot.form == "sets" else ()
            entries = [
                (index, labels.setdefault(label, len(labels)), weight, vote.kind == "exact")
                for vote in distinct
                for label, weight in asked + vote.weights
            ]
            codes = np.fromiter(map(distinct.get, slot.votes.values()), int)
            sizes = np.array([len(asked + vote.weights) for vote in distinct], int)
            keys, n = np.fromiter(slot.votes, int), sizes[codes]
            # Each vote takes the run of entries that belongs to its code.
            chosen = np.arange(n.sum()) + np.repeat(sizes.cumsum()[codes] - n.cumsum(), n)
            voters = np.divmod(np.repeat(keys, n), _VOTERS)
            parts.append(np.column_stack([*voters, np.reshape(entries, (-1, 4))[chosen]]))
            slot.votes.clear()
        table = np.concatenate(parts).T
        item, voter, slot_index, label = table[:4].astype(int)
        voter[voter >= len(self._names)] = -1
        names = self._names, slots, list(labels)
        return LongTable(item, voter, slot_index, label, table[4].copy(), table[5] > 0, *names)


def name_file_annotators(
    tables: Sequence[RawTable], all_roles: Sequence[Roles], items: Sequence[Sequence[int]]
) -> None:
    """Names an annotator after each file that has a row per item, and shares items with another."""
    distinct = [set(rows) - {-1} for rows in items] if len(tables) > 1 else [set()]
    files = [
        (table, found)
        for table, roles, rows, found in zip(tables, all_roles, items, distinct, strict=True)
        if not (roles.annotator or roles.options.annotator)
        # A few rows may have been pasted twice. Many repeats are several people's votes.
        if len(rows) - rows.count(-1) - len(found) <= round(len(rows) / 5)
    ]
    uses = collections.Counter(item for _, found in files for item in found)
    shared = [table for table, found in files if any(uses[item] > 1 for item in found)]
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
