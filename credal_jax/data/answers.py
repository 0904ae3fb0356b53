"""Reading the votes out of a question's columns, row by row."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from credal_jax.data import vocabulary
from credal_jax.data.cells import (
    Tally,
    label_of,
    number_of,
    tally_of_counts,
    tally_of_mapping,
    tally_of_shares,
    unpacked,
)
from credal_jax.data.columns import NONE, Roles, has_repeats, leaf
from credal_jax.data.formats.sheet import Sheet
from credal_jax.data.names import as_text, class_key, column_key, is_blank, quoted
from credal_jax.data.options import ReadOptions
from credal_jax.data.parsing import make_parser
from credal_jax.data.question import Question
from credal_jax.data.table import BINARY
from credal_jax.errors import CredalError


class Choices(NamedTuple):
    """One annotator's set of labels, which may be empty. `partial` sets add up over rows."""

    labels: frozenset[str]
    partial: bool = False


Vote = str | Tally | Choices
# Who voted (None if that is not known), and how.
Answer = tuple[str | None, Vote]
Reader = Callable[[int], Iterator[Answer]]


def make_reader(sheet: Sheet, roles: Roles, question: Question, options: ReadOptions) -> Reader:
    """A function from a row's position to its answers."""
    nothing = [None] * len(sheet)
    totals = sheet.columns[roles.vote_count] if roles.vote_count else nothing
    columns = [sheet.columns[name] for name in question.columns]
    if question.form in ("counts", "shares"):
        tally = tally_of_counts if question.form == "counts" else tally_of_shares
        by_class = _by_class(question, columns)
        return lambda row: iter([(None, tally(by_class(row), totals[row]))])
    weighted = _is_weighted(sheet, roles, question, options)
    sets = question.form == "sets"
    parsers = [make_parser(sheet, name, options.separator, sets) for name in question.columns]
    voters = [_voters(sheet, roles, name, len(columns) > 1) or nothing for name in question.columns]
    # Only where a row is one annotator's does an empty cell show that she was asked.
    asked = sets and roles.annotator is not None and len(columns) == 1

    def read(row: int) -> Iterator[Answer]:
        for cells, parse, who in zip(columns, parsers, voters, strict=True):
            cell = cells[row]
            if is_blank(cell):
                if asked and isinstance(cell, str) and not is_blank(who[row]):
                    yield _person(who[row]), Choices(frozenset())
            elif sets:
                yield from _sets(parse(cell), who[row], parse)
            elif weighted and not isinstance(value := parse(cell), list | dict):
                yield None, tally_of_counts([(value, totals[row])])
            else:
                yield from _votes(parse(cell), who[row], totals[row])

    return read


def _by_class(
    question: Question, columns: list[list[Any]]
) -> Callable[[int], Iterable[tuple[Any, Any]]]:
    """A row's classes with their numbers: from a column each, from a list, or from one share."""
    if len(columns) > 1:
        classes = _class_names(question.columns)
        return lambda row: zip(classes, (cells[row] for cells in columns), strict=True)

    def read(row: int) -> Iterable[tuple[Any, Any]]:
        cell = unpacked(columns[0][row])
        if isinstance(cell, list | dict):
            return cell.items() if isinstance(cell, dict) else enumerate(cell)
        if is_blank(cell):
            return ()
        if question.form == "counts" or number_of(cell) > 1:
            raise CredalError(f"{quoted(cell)} is not a list of counts, or one share from 0 to 1.")
        return zip(BINARY, (1 - number_of(cell), number_of(cell)), strict=True)

    return read


def _is_weighted(sheet: Sheet, roles: Roles, question: Question, options: ReadOptions) -> bool:
    """Whether `vote_count` says how many annotators chose each row's label."""
    if not roles.vote_count or roles.annotator or len(question.columns) > 1:
        return False
    if not options.vote_count and has_repeats(sheet, roles.id or roles.text):
        raise CredalError(
            f"{sheet.name}: items have several rows. If {roles.vote_count!r} counts the votes for "
            f"each row's label, pass --vote_count={roles.vote_count}; if not, --vote_count={NONE}."
        )
    return bool(options.vote_count)


def _person(cell: Any) -> str | None:
    return class_key(as_text(cell)) or None


def _votes(value: Any, who: Any, total: Any) -> Iterator[Answer]:
    if isinstance(value, dict):
        if _is_by_annotator(value):
            yield from ((_person(k), label_of(v)) for k, v in value.items() if not is_blank(v))
        else:
            yield None, tally_of_mapping(value, total)
    elif not isinstance(value, list) or (isinstance(who, str | int | float) and value):
        yield _person(who), label_of(value)
    elif isinstance(who, list) and len(who) == len(value):
        pairs = zip(who, value, strict=True)
        yield from ((_person(one), label_of(vote)) for one, vote in pairs if not is_blank(vote))
    else:
        yield None, Tally(tuple((label_of(vote), 1.0) for vote in value if not is_blank(vote)))


def _is_by_annotator(cell: dict[str, Any]) -> bool:
    """`{"ann": "good"}`, as against counts such as `{"good": 3}`."""
    values = [value for value in cell.values() if value is not None]
    if not values or not all(isinstance(value, str | bool) for value in values):
        return False
    return not all(re.fullmatch(r"\s*-?\d+(\.\d*)?\s*", str(value)) for value in values)


def _sets(
    value: Any, who: Any, parse: Callable[[Any], Any], alone: bool = True
) -> Iterator[Answer]:
    if isinstance(value, dict):
        if not all(isinstance(x, list | str | None) for x in value.values()):
            raise CredalError(
                f"{quoted(value)} does not say how many annotators were asked. "
                "Give each annotator's list of labels, or yes and no counts under `concepts`."
            )
        who, value = list(value), [[x] if isinstance(x, str) else x for x in value.values()]
    if isinstance(value, list) and (
        isinstance(who, list) or any(isinstance(x, list) for x in value)
    ):
        people = who if isinstance(who, list) and len(who) == len(value) else [None] * len(value)
        for one, chosen in zip(people, value, strict=True):
            if chosen is not None:
                yield from _sets(parse(chosen), one, parse, alone=False)
    else:
        labels = value if isinstance(value, list) else [value]
        chosen = frozenset(label_of(label) for label in labels if not is_blank(label))
        # Rows of one label each, from nobody in particular, add up to one set.
        partial = not isinstance(value, list)
        yield _person(who) or ("?" if partial and alone else None), Choices(chosen, partial)


def _voters(sheet: Sheet, roles: Roles, column: str, wide: bool) -> Sequence[Any] | None:
    """Who cast each cell of a column: from a column beside it, or from its own name."""
    people = "|".join(vocabulary.ANNOTATOR)
    parent, number = column.rpartition(".")[0], re.search(r"\d+$", column)
    for name, cells in sheet.columns.items():
        sibling = parent and name.rpartition(".")[0] == parent
        if sibling and re.fullmatch(f"{people}|user_id", leaf(name)):
            return cells
        paired = wide and number and re.fullmatch(f"({people})_?{number[0]}", column_key(name))
        if paired and not re.match(people, column_key(column)):
            return cells
    if wide and roles.annotator:
        raise CredalError(
            f"{sheet.name}: each row is one annotator's, so {column!r} and the columns like it are "
            "separate questions. Choose one with --label and name the others in --concepts, or "
            f"pass --annotator={NONE}."
        )
    if wide:
        return [f"{POSITIONAL * bool(number)}{column_key(column)}"] * len(sheet)
    return sheet.columns[roles.annotator] if roles.annotator else None


# Marks an annotator who is only a position, as in `label_2`: another row's may be someone else.
POSITIONAL = "#"


def _class_names(columns: Sequence[str]) -> list[str]:
    """The columns' names without the words that all of them begin or end with."""
    words = [re.split(r"([\s_:]+|\.(?!\d))", column) for column in columns]

    def shared(names: list[list[str]]) -> int:
        """Whole words with their separators, leaving each name at least one."""
        alike = [len({word.casefold() for word in same}) == 1 for same in zip(*names, strict=False)]
        return [*alike[:-1], False].index(False) // 2 * 2

    start = shared(words)
    end = shared([name[start:][::-1] for name in words])
    # `very_good` and `not_good` end alike, and that is part of their names.
    affix = re.fullmatch(f"{vocabulary.COUNT}|{vocabulary.SHARE}|label", words[0][-1].casefold())
    end = end if affix else 0
    return ["".join(name[start : len(name) - end]) for name in words]
