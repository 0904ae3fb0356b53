"""Parses the cells of a slot's columns as answers: who voted, and for what."""

import collections
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from credal_jax.data import vocabulary
from credal_jax.data.cells import Cell, label_of, number_or_nan, parse_number, unpacked
from credal_jax.data.columns import class_names
from credal_jax.data.names import as_text, class_key, column_key, flag, is_blank, quoted
from credal_jax.data.options import NONE
from credal_jax.data.raw import SCALARS, RawTable
from credal_jax.data.roles import Roles, has_repeats
from credal_jax.data.slot_columns import FEWEST_ROWS, SlotColumns, look_like_counts
from credal_jax.data.table import BINARY
from credal_jax.errors import CredalError

# `good:2;bad:1`
_COUNT = re.compile(r"\s*([^,;|]+?)\s*[:=]\s*(\d+)\s*(?:[,;|]|$)")


class Vote(NamedTuple):
    """A weight for each label.

    `kind` is "one" for one person's label, "counts" for several people's, and "exact" for given
    probabilities. A "set" is one person's labels, and a "part" is one label of such a set.
    """

    weights: tuple[tuple[str, float], ...]
    kind: Literal["one", "counts", "exact", "set", "part"]


# The annotator's name is empty if it is not known.
Answer = tuple[str, Vote]
Parser = Callable[[Cell], Cell]


def answers_by_row(
    table: RawTable, roles: Roles, slot: SlotColumns
) -> Callable[[int], list[Answer]]:
    """Returns a function that gives a row's answers on one slot."""
    totals = table.columns[roles.vote_count] if roles.vote_count else [None] * len(table)
    if slot.form in ("counts", "shares"):
        return functools.partial(_per_class_answers, table, slot, class_names(slot.columns), totals)
    readers = [
        _column_reader(table, roles, slot, column, voter, totals)
        for column, voter in zip(slot.columns, slot.voters, strict=True)
    ]
    return readers[0] if len(readers) == 1 else lambda row: [x for f in readers for x in f(row)]


def _per_class_answers(
    table: RawTable, slot: SlotColumns, classes: list[str], totals: Sequence[Cell], row: int
) -> list[Answer]:
    """Reads a number for each class: from a column each, from a list, or from one share."""
    cells = [table.columns[name][row] for name in slot.columns]
    pairs: Iterable[tuple[Cell, Cell]] = zip(classes, cells, strict=True)
    if len(cells) == 1 and not is_blank(cell := unpacked(cells[0])):
        if isinstance(cell, list | dict):
            pairs = cell.items() if isinstance(cell, dict) else enumerate(cell)
        elif slot.form == "shares" and (share := parse_number(cell)) <= 1:
            pairs = zip(BINARY, (1 - share, share), strict=True)
        else:
            raise CredalError(f"{quoted(cell)} is not a list of counts, or one share from 0 to 1.")
    who = table.columns[slot.voters[0]][row] if slot.voters[0] else table.annotator
    return _answer(who, (_counts if slot.form == "counts" else _shares)(pairs, totals[row]))


def _column_reader(
    table: RawTable,
    roles: Roles,
    slot: SlotColumns,
    column: str,
    voter: str | None,
    totals: Sequence[Cell],
) -> Callable[[int], list[Answer]]:
    """Returns a function that gives a row's answers in one column."""
    cells, is_wide = table.columns[column], len(slot.columns) > 1
    owner, separator = column if is_wide else table.annotator, roles.options.separator
    voters = table.columns[voter] if voter else [owner] * len(table)
    if voter and (lists := _parallel_lists(table, column, voter, separator)):
        cells, voters = lists
    by_annotator = "*" in column and column in table.nested
    is_named = bool(lists if voter else by_annotator)
    if not (is_named or separator or column in table.class_names):
        _check_containers(table, slot, column)
    parse = _parser(table, column, cells, separator, slot.form == "sets", is_named)
    is_weighted = _is_weighted(table, roles, slot)

    def answers(cell: Cell, who: Cell, total: Cell) -> list[Answer]:
        if slot.form == "sets":
            # Only where a row is one annotator's does an empty cell show that she was asked.
            was_asked = isinstance(cell, str) and roles.annotator and not (is_wide or is_blank(who))
            return list(_sets(cell, who, parse)) if was_asked or not is_blank(cell) else []
        if is_blank(cell):
            return []
        if slot.form == "indicator":
            return _answer(who, _counted([(BINARY[parse_number(cell) > 0], 1.0)]))
        value = parse(cell)
        if is_weighted and not isinstance(value, list | dict):
            return _answer("", _counts([(value, total)], None))
        # A file may be one annotator's by its name, and still hold several people's votes.
        is_pooled = not (voter or is_wide) and isinstance(value, list) and len(value) > 1
        return _votes(value, None if is_pooled else who, total, by_annotator)

    # A million rows have only as many different answers as there are annotators and classes.
    is_hashable = SCALARS.issuperset(map(type, itertools.chain(cells, voters, totals)))
    read = functools.lru_cache(2**17, typed=True)(answers) if is_hashable else answers
    return lambda row: read(cells[row], voters[row], totals[row])


def _votes(value: Cell, who: Cell, total: Cell, by_annotator: bool) -> list[Answer]:
    """Reads a label, a list of votes, counts, shares, or votes by annotator."""
    pairs: Iterable[tuple[Cell, Cell]] = [(who, value)]
    if isinstance(value, dict):
        if isinstance(value.get("shares"), dict) and not by_annotator:
            return _answer("", _shares(value["shares"].items(), value.get("votes", total)))
        given = [x for x in value.values() if x is not None]
        are_words = given and all(isinstance(x, str | bool | list) for x in given)
        if not by_annotator and (not are_words or all(map(_is_digits, given))):
            if any(count != count for count in given):
                raise CredalError(f"{quoted(value)} holds NaN, which is not a count.")
            return _answer("" if isinstance(who, list) else who, _counts(value.items(), total))
        pairs = value.items()
    elif isinstance(who, list):
        value = value if isinstance(value, list) else [value]
        pairs = zip(who, value, strict=True) if len(who) == len(value) else [("", x) for x in value]
    elif isinstance(value, list) and is_blank(who):
        return _answer("", _counted((label_of(x), 1.0) for x in value if not is_blank(x)))
    return [
        (as_text(person).strip(), Vote(((label_of(vote), 1.0),), "one"))
        for person, vote in pairs
        if not is_blank(vote) and vote != []
    ]


def _sets(cell: Cell, who: Cell, parse: Parser, alone: bool = True) -> Iterator[Answer]:
    """Reads one set of labels, a list of sets, or sets by annotator."""
    if isinstance(value := parse(cell), dict):
        if not all(isinstance(x, list | str | None) for x in value.values()):
            raise CredalError(
                f"{quoted(value)} does not say how many annotators were asked. "
                "Give each annotator's list of labels, or yes and no counts under `concepts`."
            )
        who, value = list(value), list(value.values())
    if isinstance(value, list) and (isinstance(who, list) or list in map(type, value)):
        people = who if isinstance(who, list) and len(who) == len(value) else [None] * len(value)
        for person, chosen in zip(people, value, strict=True):
            yield from () if chosen is None else _sets(chosen, person, parse, alone=False)
        return
    labels = value if isinstance(value, list) else [value]
    chosen = {class_key(label_of(x)): label_of(x) for x in labels if not is_blank(x)}
    weights = tuple((label, 1.0) for label in sorted(chosen.values()))
    is_part = alone and not isinstance(value, list)
    name = as_text(who[0] if isinstance(who, list) and who else who).strip()
    yield name, Vote(weights, "part" if is_part else "set")


def _answer(who: Cell, vote: Vote) -> list[Answer]:
    """Keeps the annotator's name only for a single vote."""
    return [(as_text(who).strip() if vote.kind == "one" else "", vote)] if vote.weights else []


def _counts(cells: Iterable[tuple[Cell, Cell]], n_votes: Cell) -> Vote:
    """Reads whole numbers as counts, and fractions that sum to one as shares."""
    pairs = _numbers(cells, are_counts=True)
    are_whole = all(abs(count - round(count)) < 1e-6 for _, count in pairs)
    if are_whole and (sum(count for _, count in pairs) != 1 or is_blank(n_votes)):
        return _counted((name, float(round(count))) for name, count in pairs)
    if not _sums_to(1, pairs):
        raise CredalError(
            f"{quoted(dict(pairs))} is neither whole counts nor shares that sum to 1."
        )
    return _shares(pairs, n_votes)


def _shares(cells: Iterable[tuple[Cell, Cell]], n_votes: Cell) -> Vote:
    """Reads shares or percentages: as counts if the number of votes is known, and else as exact."""
    pairs = _numbers(cells, are_counts=False)
    if not (total := sum(share for _, share in pairs)):
        return _counted(pairs)
    if not (_sums_to(1, pairs) or _sums_to(100, pairs)):
        raise CredalError(f"the shares sum to {total:.4g}, not to 1 or 100.")
    if is_blank(n_votes):
        return Vote(tuple((name, share / total) for name, share in pairs), "exact")
    if (votes := parse_number(n_votes, is_count=True)) < 1 or not votes.is_integer():
        raise CredalError(f"{quoted(n_votes)} is not a number of votes.")
    counts = [share / total * votes for _, share in pairs]
    rounded = [float(round(count)) for count in counts]
    if sum(rounded) == votes and all(abs(x - round(x)) <= 0.0101 * votes for x in counts):
        counts = rounded
    return _counted(zip((name for name, _ in pairs), counts, strict=True))


def _counted(pairs: Iterable[tuple[str, float]]) -> Vote:
    weights = tuple(pairs)
    return Vote(weights, "one" if [n for _, n in weights if n] == [1] else "counts")


def _numbers(cells: Iterable[tuple[Cell, Cell]], are_counts: bool) -> list[tuple[str, float]]:
    """Reads empty cells as zeros. NaN is refused, unless the whole row is missing."""
    pairs = list(cells)
    if all(is_blank(cell) for _, cell in pairs):
        return []
    filled = ((name, 0 if is_blank(cell) and cell == cell else cell) for name, cell in pairs)
    return [(label_of(name), parse_number(cell, are_counts)) for name, cell in filled]


def _sums_to(whole: int, pairs: list[tuple[str, float]]) -> bool:
    """Allows for each share's rounding to two digits."""
    used = sum(share > 0 for _, share in pairs)
    return abs(sum(share for _, share in pairs) / whole - 1) <= min(0.1, 0.0051 * max(used, 2))


def _is_digits(cell: Cell) -> bool:
    return isinstance(cell, str) and bool(re.fullmatch(r"\s*-?\d+(\.\d*)?\s*", cell))


def _parallel_lists(
    table: RawTable, column: str, voter: str, separator: str | None
) -> tuple[list[Cell], list[Cell]] | None:
    """Reads `ann,bo` beside `1,0`, or two lists, if most such rows have as many names as votes."""
    # Under a name in the singular, `Lee, Ann` beside `Yes, sure` is one person and one vote.
    is_singular = re.fullmatch("|".join(vocabulary.ROLES["annotator"]), column_key(voter))
    is_plural = re.fullmatch(vocabulary.ANNOTATORS, column_key(voter))
    dividers = (",", ";", "|", " ") if is_plural or separator == " " else (",", ";", "|")

    def as_list(cell: Cell, may_split: bool = True) -> list[Cell]:
        if isinstance(cell := unpacked(cell), list):
            return cell
        found = [x for x in dividers if may_split and type(cell) is str and x in cell.strip()]
        return [part.strip() for part in cell.strip().split(found[0])] if found else [cell]

    if not any(as_list(cell, not is_singular)[1:] for cell in table.filled(voter, 1000)):
        return None
    cells = [x if is_blank(x) or type(x) is dict else as_list(x) for x in table.columns[column]]
    voters = list(map(as_list, table.columns[voter]))
    rows = [row for row, x in enumerate(cells) if type(x) is list and (x[1:] or voters[row][1:])]
    misfits = [row for row in rows if len(cells[row]) != len(set(map(str, voters[row])))]
    if len(misfits) > len(rows) * (0.5 if is_plural else 0.1):
        return None
    for row in misfits:
        voters[row] = []
    if misfits:
        table.warnings.append(
            f"in {len(misfits)} rows, as on {table.unit} {table.row_numbers[misfits[0]]}, "
            f"{voter!r} does not name one annotator for each vote. Those votes have no annotator."
        )
    return cells, voters


def _parser(
    table: RawTable,
    column: str,
    cells: list[Cell],
    separator: str | None,
    is_sets: bool,
    named: bool,
) -> Parser:
    """Returns a function that turns a text cell into the list or mapping that it stands for.

    With `named`, each part of a list or a mapping is one annotator's.
    """
    if column in table.class_names:
        return unpacked
    place = f"{table.name}, column {column!r}"
    distinct = {cell for cell in cells if type(cell) is str}
    values = [*map(unpacked, distinct), *(x for x in cells if type(x) not in SCALARS)]
    texts = {value for value in values if type(value) is str}
    if is_sets:  # Each annotator's set may be text within a mapping or a parallel list.
        inner = [x.values() for x in values if type(x) is dict]
        inner += [x for x in values if named and type(x) is list]  # type: ignore[misc]
        texts |= {x for part in inner for x in part if type(x) is str}
    commas = [text for text in texts if "," in text]
    if not separator and commas and table.delimiter not in (None, "", ","):
        if all(re.fullmatch(r"\s*-?\d+,0+\s*", text) for text in commas):
            return lambda cell: unpacked(cell.replace(",", ".") if cell in commas else cell)
        if all(re.fullmatch(r"\s*-?\d+,\d+\s*", text) for text in commas):
            raise CredalError(
                f"{place}: {quoted(min(commas))} could be a decimal or two votes. Pass "
                f"--separator={NONE} for a decimal, or --separator=',' for votes."
            )
    are_counts = not separator and any(len(_COUNT.findall(text)) > 1 for text in texts)
    divider = separator or (NONE if are_counts else _separator(place, sorted(texts), is_sets))

    def parse(cell: Cell) -> Cell:
        if is_sets and separator not in (None, NONE) and type(cell) is list and not named:
            return [y for x in cell for y in (x.split(separator) if type(x) is str else [x])]
        if type(value := unpacked(cell)) is not str:
            return value
        if are_counts and not _COUNT.sub("", value):
            return {name: int(count) for name, count in _COUNT.findall(value)}
        return value.split(divider) if divider != NONE and divider in value else value

    return parse


def _separator(place: str, texts: list[str], is_sets: bool) -> str:
    """Finds what divides a column's cells. `a,b,a` is three votes, and `Yes, sure` is one class."""
    whole = set(map(class_key, texts))
    for mark in "\n;|,#/ ":
        split = {text: tuple(map(class_key, text.strip().split(mark))) for text in texts}
        divided = {text: parts for text, parts in split.items() if parts[1:] and any(parts)}
        n_repeating = sum(len(set(parts)) < len(parts) for parts in divided.values())
        if mark in "/ ":  # These are common within one label, so most cells must repeat a part.
            if n_repeating > max(1, len(texts) / 2):
                return mark
            continue
        if mark != "#" and (n_repeating or (is_sets and divided)):
            return mark
        uses = collections.Counter(part for parts in set(split.values()) for part in set(parts))
        for text, parts in divided.items():
            # `FOOD#PRICE` and `FOOD#QUALITY` are labels with names of two parts.
            stands_alone = all(parts) and (whole & {*parts} or "#".join(parts[::-1]) in whole)
            if stands_alone if mark == "#" else all(uses[part] > 1 for part in parts):
                if is_sets:
                    return mark
                raise CredalError(
                    f"{place}: {quoted(text)} could be a set of labels (name the column in "
                    f"--multi_label), several annotators' votes ({flag('separator', mark)}) or "
                    f"the name of one class (--separator={NONE})."
                )
    return NONE


def _is_weighted(table: RawTable, roles: Roles, slot: SlotColumns) -> bool:
    """Tells whether `vote_count` says how many annotators chose each row's label."""
    if not roles.vote_count or roles.annotator or len(slot.columns) > 1:
        return False
    if not roles.options.vote_count and has_repeats(table, roles.id or roles.text):
        raise CredalError(
            f"{table.name}: items have several rows. If {roles.vote_count!r} counts the votes for "
            f"each row's label, pass {flag('vote_count', roles.vote_count)}; if not, "
            f"--vote_count={NONE}."
        )
    return bool(roles.options.vote_count)


def _check_containers(table: RawTable, slot: SlotColumns, column: str) -> None:
    """Catches lists that are counts, one-hot vectors or sets, and mappings that are ratings."""
    values = [unpacked(cell) for cell in table.columns[column][:1000]]
    lists = [x for x in values if isinstance(x, list) and x[1:]]
    repeats = any(len(set(map(str, x))) < len(x) for x in lists)
    if slot.form == "sets":
        if repeats and all(number_or_nan(x) in (0, 1) for cell in lists for x in cell):
            raise CredalError(
                f"{table.name}, column {column!r}: {quoted(lists[0])} marks labels by position. "
                "List their names, or give each label a column of 0 and 1."
            )
        return
    if look_like_counts(lists):
        counts = SlotColumns(slot.slot, (column,), "counts").flag()
        raise CredalError(
            f"{table.name}, column {column!r}: lists such as {quoted(lists[0])} all have one sum. "
            f"For a number per class, pass {counts} (or --shares); for votes, --separator=','."
        )
    if len(lists) >= (1 if table.annotator else FEWEST_ROWS) and not repeats:
        table.warnings.append(
            f"no list in {column!r} repeats a label. They were read as the votes of annotators who "
            f"never agree. If they are sets of labels, pass {flag('multi_label', column)}."
        )
    pairs = [pair for x in values if isinstance(x, dict) for pair in x.items()]
    person = re.compile(rf"({vocabulary.PERSON}|ann|user|expert|[aurw])_?\d+")
    by_person = all(person.fullmatch(column_key(str(k))) and type(x) is int for k, x in pairs)
    if pairs and (by_person or all(_is_digits(x) for _, x in pairs)):
        table.warnings.append(
            f"the numbers in {column!r} were read as counts of classes. If they are ratings by "
            f"annotator, pass {SlotColumns(slot.slot, (f'{column}.*',)).flag()}."
        )
