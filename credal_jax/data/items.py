"""Gathering rows into items, so that each annotator's vote on an item counts once."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

from credal_jax.data import limits
from credal_jax.data.answers import POSITIONAL, Answer, Choices, Vote, make_reader
from credal_jax.data.cells import Tally
from credal_jax.data.columns import Roles
from credal_jax.data.formats.sheet import Sheet
from credal_jax.data.names import as_text, column_key, is_blank, listed, quoted, split_name
from credal_jax.data.options import ReadOptions
from credal_jax.data.question import Question
from credal_jax.data.rows import Content, content_of, likeness, meta_of, name_of, word_of
from credal_jax.data.table import LABEL
from credal_jax.errors import CredalError


@dataclasses.dataclass(slots=True)
class Item:
    """`votes` is by slot and annotator. A number stands for an annotator who is not known."""

    id: str
    content: Content
    split: str
    group: str
    meta: Any
    origin: tuple[Sheet, int]
    votes: dict[str, dict[str | int, Vote]]


def new_item(sheet: Sheet, roles: Roles, row: int, position: int, content: Content) -> Item:
    """The item that a row begins. `position` counts the rows of all sheets."""
    item_id = word_of(sheet, roles.id, row) or f"{'row-' * bool(roles.id)}{position}"
    split = split_name(word_of(sheet, roles.split_column, row) or sheet.split) or ""
    group, meta = word_of(sheet, roles.group, row), meta_of(sheet, roles, row)
    return Item(item_id, content, split, group, meta, (sheet, row), {})


class Gatherer:
    """Takes sheets one after another. With `votes=False`, no row is left out for its split."""

    def __init__(self, *, votes: bool) -> None:
        self.items: list[Item] = []
        self.slots: dict[str, str] = {}
        self._wants_votes = votes
        self._by_name: dict[Any, dict[str, Item]] = {}
        self._other_splits: collections.Counter[str] = collections.Counter()
        self._rows_before = self._cast = self._repeated = self._changed = 0

    def add(
        self, sheet: Sheet, roles: Roles, questions: Sequence[Question], options: ReadOptions
    ) -> None:
        readers = [
            (q.slot, f", column {listed(q.columns, 3)}", make_reader(sheet, roles, q, options))
            for q in questions
        ]
        slot_cells = sheet.columns[roles.slot_column] if roles.slot_column else None
        for question in questions:
            if not slot_cells or question.slot != LABEL:
                self._slot(question.slot)
        for row in range(len(sheet)):
            column = ""
            try:
                item = self.item(sheet, roles, row, self._rows_before + row)
                for slot, columns, read in readers if item else ():
                    column = columns
                    answers = list(read(row))
                    if answers and slot_cells and slot == LABEL:
                        slot = as_text(slot_cells[row]).strip() or LABEL
                    if item and answers:
                        self._record(item.votes.setdefault(self._slot(slot), {}), answers)
            except CredalError as error:
                raise CredalError(f"{sheet.place(row)}{column}: {error}") from None
        self._rows_before += len(sheet)
        if self._changed > 10 and self._changed > 0.2 * self._cast:
            raise CredalError(
                f"{sheet.name}: {self._changed} votes contradict the same annotator's vote on the "
                "same item. If a column says which question a row answers, name it with "
                "--slot_column. If annotators choose several labels, use --multi_label."
            )

    def notes(self) -> list[str]:
        skipped = ", ".join(f"{n} of {quoted(s)}" for s, n in self._other_splits.most_common(5))
        found = {
            f"skipped rows whose split is not train, validation or test: {skipped}": skipped,
            f"{self._repeated} repeated votes were counted once": self._repeated,
            f"{self._changed} votes replaced the same annotator's earlier vote": self._changed,
        }
        return [note for note, applies in found.items() if applies]

    def _slot(self, name: str) -> str:
        key = column_key(name)
        if key not in self.slots and len(self.slots) > limits.CONCEPTS:
            raise CredalError(f"There are more than {limits.CONCEPTS} concepts. Choose fewer.")
        return self.slots.setdefault(key, LABEL if key == LABEL else name)

    def item(self, sheet: Sheet, roles: Roles, row: int, position: int) -> Item | None:
        """The row's item: a new one, or the one that an earlier row began."""
        written = word_of(sheet, roles.split_column, row) or sheet.split
        split = split_name(written) or ""
        if written and not split and self._wants_votes:
            self._other_splits[written] += 1
            return None
        content, given_id = content_of(sheet, roles, row), word_of(sheet, roles.id, row)
        name = name_of(given_id, content, roles)
        # Ids may restart in each split; a row that names no split belongs to any.
        known = self._by_name.setdefault(name, {}) if name else {}
        item = known.get(split) or next((known[s] for s in known if not s or not split), None)
        if item is None:
            item = new_item(sheet, roles, row, position, content)
            self.items.append(item)
            known[split] = item
            return item
        if item.content is not content and likeness(item.content) != likeness(content):
            if isinstance(item.content, str) and is_blank(item.content):
                item.content = content
            elif not (isinstance(content, str) and is_blank(content)):
                raise CredalError(
                    f"id {quoted(given_id)} has another text at {Sheet.place(*item.origin)}. Give "
                    "each text its own id, or match rows by their texts with "
                    f"--id={roles.text or roles.features[0]}."
                )
        if split and not item.split:
            item.split, known[split] = split, known.pop("")
        item.group = item.group or word_of(sheet, roles.group, row)
        return item

    def _record(self, votes: dict[str | int, Vote], answers: list[Answer]) -> None:
        positional = [(who, vote) for who, vote in answers if who and who.startswith(POSITIONAL)]
        # A row that contradicts an earlier one is not that row again, but other people's votes.
        if any(votes.get(who, vote) != vote for who, vote in positional):
            answers = [(None, vote) for _, vote in answers]
        for who, vote in answers:
            self._cast += 1
            if isinstance(vote, Tally) and votes:
                total = sum(count for _, count in vote.counts)
                if vote in votes.values() and (vote.exact or total > 1):
                    self._repeated += round(total)
                    continue
            earlier = votes.get(who) if who else None
            if isinstance(vote, Choices) and isinstance(earlier, Choices) and vote.partial:
                vote = Choices(vote.labels | earlier.labels, partial=True)
            elif earlier is not None:
                same = str(earlier).casefold() == str(vote).casefold()
                self._repeated += same
                self._changed += not same
            votes[who or len(votes)] = vote
