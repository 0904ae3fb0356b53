"""Reading the votes out of a question's columns, row by row."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from credal_jax.data import vocabulary
from credal_jax.data.cells import (
    Tally,
    label_of,
    tally_of_counts,
    tally_of_mapping,
    tally_of_shares,
    unpacked,
)
from credal_jax.data.columns import Roles, leaf
from credal_jax.data.formats.sheet import Sheet
from credal_jax.data.layout import Question
from credal_jax.data.names import as_text, class_key, column_key, is_blank, quoted
from credal_jax.errors import CredalError, warn


class Choices(NamedTuple):
    """One annotator's set of labels, which may be empty. `partial` sets add up over rows."""

    labels: frozenset[str]
    partial: bool = False


Vote = str | Tally | Choices
# Who voted (None if that is not known), and how.
Answer = tuple[str | None, Vote]
Reader = Callable[[int], Iterator[Answer]]


def make_reader(sheet: Sheet, roles: Roles, question: Question, separator: str | None) -> Reader:
    """A function from a row's position to its answers."""
    nothing = [None] * len(sheet)
    totals = sheet.columns[roles.vote_count] if roles.vote_count else nothing
    columns = [sheet.columns[name] for name in question.columns]
    if question.form in ("counts", "shares"):
        classes = _class_names(question.columns)
        tally = tally_of_counts if question.form == "counts" else tally_of_shares
        return lambda row: iter(
            [
                (
                    None,
                    tally(
                        zip(classes, (cells[row] for cells in columns), strict=True), totals[row]
                    ),
                )
            ]
        )
    sets = question.form == "sets"
    parsers = [_parser(sheet, name, separator, sets) for name in question.columns]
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
            else:
                yield from _votes(parse(cell), who[row], totals[row])

    return read


def _person(cell: Any) -> str | None:
    return as_text(cell).strip().casefold() or None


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


def _sets(value: Any, who: Any, parse: Callable[[Any], Any]) -> Iterator[Answer]:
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
                yield from _sets(parse(chosen), one, parse)
    else:
        labels = value if isinstance(value, list) else [value]
        chosen = frozenset(label_of(label) for label in labels if not is_blank(label))
        yield _person(who), Choices(chosen, partial=not isinstance(value, list))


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
    if wide:
        return [f"{POSITIONAL * bool(number)}{column_key(column)}"] * len(sheet)
    return sheet.columns[roles.annotator] if roles.annotator else None


# Marks an annotator who is only a position, as in `label_2`: another row's may be someone else.
POSITIONAL = "#"


def _class_names(columns: Sequence[str]) -> list[str]:
    """The columns' names without the words that all of them begin or end with."""
    if len(columns) < 2:
        raise CredalError(f"Counts and shares need a column for each class; got {columns[0]!r}.")
    words = [re.split(r"([\s_.:]+)", column) for column in columns]

    def shared(names: list[list[str]]) -> int:
        """Whole words with their separators, leaving each name at least one."""
        alike = [len({word.casefold() for word in same}) == 1 for same in zip(*names, strict=False)]
        return [*alike[:-1], False].index(False) // 2 * 2

    start = shared(words)
    end = shared([name[start:][::-1] for name in words])
    return ["".join(name[start : len(name) - end]) for name in words]


def _parser(sheet: Sheet, column: str, separator: str | None, sets: bool) -> Callable[[Any], Any]:
    """Turns a column's text cells into lists or mappings, where that is what they are."""
    cells = sheet.columns[column]
    texts = {cell for cell in cells if isinstance(cell, str) and unpacked(cell) is cell}
    commas = [text for text in texts if "," in text]
    if separator is None and commas and sheet.decimal_comma:
        if all(re.fullmatch(r"\s*-?\d+,0+\s*", text) for text in commas):
            return lambda cell: cell.replace(",", ".") if isinstance(cell, str) else cell
        if all(re.fullmatch(r"\s*-?\d+,\d+\s*", text) for text in commas):
            raise CredalError(
                f"{sheet.name}, column {column!r}: {quoted(min(commas))} could be a decimal or "
                "two votes. Pass --separator=none for a decimal, or --separator=, for votes."
            )
    divider = separator or _find_separator(sheet, column, texts, sets)
    lists = [cell for cell in map(unpacked, cells[:2000]) if isinstance(cell, list) and cell[1:]]
    if not sets and len(lists) >= 10 and not any(map(_repeats, lists)):
        warn(
            f"{sheet.name}: no list in {column!r} repeats a label. They were read as the votes of "
            f"annotators who never agree. If they are sets of labels, pass --multi_label={column}."
        )

    @functools.lru_cache(4096)
    def parse_text(text: str) -> Any:
        value = unpacked(text)
        if value is text and divider not in (None, "none") and divider in text:  # type: ignore[operator]
            return text.split(divider)
        return value

    return lambda cell: parse_text(cell) if isinstance(cell, str) else unpacked(cell)


def _repeats(votes: list[Any]) -> bool:
    return len({class_key(str(vote)) for vote in votes}) < len(votes)


def _find_separator(sheet: Sheet, column: str, texts: set[str], sets: bool) -> str | None:
    """`a,b,a` is votes, since a label repeats. `Yes, sure` is one class. `a,b` may be a set."""
    for separator in ",;|":
        lists = [text.split(separator) for text in sorted(texts) if separator in text]
        if lists and (sets or any(map(_repeats, lists))):
            return separator
        wholes = [[class_key(part) for part in text.split(separator)] for text in texts]
        uses: dict[str, set[tuple[str, ...]]] = {}
        for parts in wholes:
            for part in parts:
                uses.setdefault(part, set()).add(tuple(parts))
        for parts in lists:
            if all(len(uses[class_key(part)]) > 1 for part in parts):
                raise CredalError(
                    f"{sheet.name}, column {column!r}: {quoted(separator.join(parts))} could be a "
                    f"set of labels (pass --multi_label={column}), several annotators' votes "
                    f"(--separator='{separator}') or the name of one class (--separator=none)."
                )
    return None
