"""Gathering rows into items, so that each annotator's vote on an item counts once."""

import collections
import dataclasses
import json
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from credal_jax.data import limits
from credal_jax.data.answers import POSITIONAL, Answer, Choices, Vote, make_reader
from credal_jax.data.cells import Tally, unpacked, vector_of
from credal_jax.data.columns import Roles
from credal_jax.data.formats.sheet import Sheet
from credal_jax.data.names import as_text, column_key, is_blank, listed, quoted, split_name
from credal_jax.data.options import ReadOptions
from credal_jax.data.question import Question
from credal_jax.data.table import LABEL, Text
from credal_jax.errors import CredalError

Content = Text | Float[np.ndarray, " width"]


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
                item = self._item(sheet, roles, row)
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

    def _item(self, sheet: Sheet, roles: Roles, row: int) -> Item | None:
        """The row's item: a new one, or the one that an earlier row began."""

        def cell(column: str | None) -> str:
            return as_text(sheet.columns[column][row]).strip() if column else ""

        written = cell(roles.split_column) or sheet.split
        split = split_name(written) or ""
        if written and not split and self._wants_votes:
            self._other_splits[written] += 1
            return None
        content, given_id = _content(sheet, roles, row), cell(roles.id)
        # With no id, rows that name their annotators are one item if their texts are the same.
        name: Any = given_id.removesuffix(".0")
        if not name and roles.annotator and identity(content):
            name = (identity(content),)
        # Ids may restart in each split; a row that names no split belongs to any.
        known = self._by_name.setdefault(name, {}) if name else {}
        item = known.get(split) or next((known[s] for s in known if not s or not split), None)
        if item is None:
            meta = _meta(sheet, roles, row)
            item_id = given_id or f"{'row-' * bool(roles.id)}{self._rows_before + row}"
            item = Item(item_id, content, split, cell(roles.group), meta, (sheet, row), {})
            self.items.append(item)
            known[split] = item
            return item
        if item.content is not content and not _same(item.content, content):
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
        item.group = item.group or cell(roles.group)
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


def _content(sheet: Sheet, roles: Roles, row: int) -> Content:
    if roles.text is None:
        cells = [sheet.columns[column][row] for column in roles.features]
        return vector_of(cells if len(cells) > 1 else cells[0], sheet.decimal_comma)
    first = _text(sheet.columns[roles.text][row])
    second = _text(sheet.columns[roles.text_pair][row]) if roles.text_pair else ""
    return (first, second) if second else first


def _text(cell: Any) -> str:
    if isinstance(cell, list) and all(isinstance(token, str) for token in cell):
        cell = " ".join(cell)
    if isinstance(cell, list | dict | bytes | np.ndarray):
        raise CredalError(f"the text is {quoted(cell)}. Name a column of texts with --text.")
    text = as_text(cell)
    if len(text) > limits.ROW_CHARACTERS:
        raise CredalError(f"the text has more than {limits.ROW_CHARACTERS} characters. Shorten it.")
    # JSON can hold half of a surrogate pair, as when an emoji was cut; UTF-8 cannot.
    return text if text.isascii() else text.encode(errors="replace").decode()


def _same(a: Content, b: Content) -> bool:
    """Some systems store an accent apart from its letter."""
    if isinstance(a, str) and isinstance(b, str):
        a, b = (unicodedata.normalize("NFC", text) for text in (a, b))
    return identity(a) == identity(b)


def identity(content: Content) -> bytes:
    """The same for two texts that differ only in spacing."""
    if isinstance(content, np.ndarray):
        return content.tobytes()
    parts = [content] if isinstance(content, str) else content
    return "\0".join(" ".join(part.split()) for part in parts).encode()


def _meta(sheet: Sheet, roles: Roles, row: int) -> Any:
    if not roles.meta:
        return None
    cells: Any = {column: sheet.columns[column][row] for column in roles.meta}
    if [column_key(column) for column in roles.meta] == ["meta"]:
        (cell,) = cells.values()
        cells = None if is_blank(cell) else unpacked(cell)
    as_json = json.dumps(cells, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))
    return json.loads(as_json, parse_constant=lambda _: None)
