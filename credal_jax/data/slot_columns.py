"""Finds the columns that hold each slot's votes, and the columns that say who cast them."""

import collections
import dataclasses
import re
from collections.abc import Container, Sequence
from typing import Literal

import numpy as np

from credal_jax.data import vocabulary
from credal_jax.data.cells import Cell, number_or_nan
from credal_jax.data.columns import (
    is_inside,
    leaf,
    matching,
    parents,
    required,
    with_samples,
    with_stem,
)
from credal_jax.data.names import column_key, flag, is_blank, listed
from credal_jax.data.options import NONE, ReadOptions
from credal_jax.data.raw import RawTable
from credal_jax.data.table import LABEL
from credal_jax.errors import CredalError

Form = Literal["votes", "counts", "shares", "sets", "indicator"]

# pandas, R, polars and spreadsheets add one of these to a column's name if it is taken.
_RENAMED = re.compile(r"(?<=[^.\s])(\.\d+|\.\.\.\d+|\s?\(\d+\)|_duplicated_\d+)$")
_PERSON, _LABEL = f"(?:{vocabulary.PERSON})s?", f"(?:{vocabulary.LABEL})"
_ANNOTATOR = "|".join(vocabulary.ROLES["annotator"])
# Each kind of family of columns, with a pattern whose first group is what its members share.
_FAMILIES = (
    ("single", _LABEL),
    ("annotators", rf"({_LABEL})(?:_?\d+|_[a-z])"),
    ("", rf"{_PERSON}\w*_(?:{vocabulary.ABOUT_A_PERSON})"),
    ("annotators", rf"({_PERSON})(?:_?\d+|_.+)_{_LABEL}"),
    ("people", rf"({_PERSON})(?:_?\d+|_.+)"),
    ("counts", r"(counts?|votes?)_.+"),
    ("shares", rf"({vocabulary.SHARE})_.+"),
    ("shares", rf".+_({vocabulary.SHARE})"),
    # These may be statistics of the text as well, as `n_words` and `like_count` are.
    ("tallies", r"(n|num|label)_.+"),
    ("tallies", rf".+_({vocabulary.COUNT})"),
)
# Fewer rows of ratings than this can have one sum by chance.
FEWEST_ROWS = 8


class NoLabelError(CredalError):
    """No column is clearly the label."""


@dataclasses.dataclass(frozen=True)
class SlotColumns:
    """The columns of one slot.

    Attributes:
      slot: The slot's name.
      columns: One per annotator for votes and sets, and one per class for counts and shares.
      form: Sets become a yes/no concept for each label. An indicator marks one label of a set.
      voters: For each of the columns, the column that names its annotators, if there is one.
    """

    slot: str
    columns: tuple[str, ...]
    form: Form = "votes"
    voters: tuple[str | None, ...] = ()

    def __str__(self) -> str:
        columns = listed(self.columns, 6)
        if self.form == "sets":
            return f"a concept for each label in {columns} (sets of labels, as with --multi_label)"
        if self.form != "votes":
            return f"{self.slot} from {columns} ({self.form})"
        return f"{self.slot} from {columns}{' (one per annotator)' if self.columns[1:] else ''}"

    def flag(self) -> str:
        """Returns what a user would type to ask for these columns."""
        of_votes = "label" if self.slot == LABEL else "concepts"
        option = of_votes if self.form == "votes" else self.form
        return flag(option, [x if self.slot == LABEL else f"{self.slot}={x}" for x in self.columns])


def named_slots(table: RawTable, options: ReadOptions, used: Container[str]) -> list[SlotColumns]:
    """Returns the slots that the options name, and else those under `concepts`."""
    entries = collections.defaultdict[str, list[str]](list)
    for entry in () if options.label == (NONE,) else options.label:
        entries[LABEL].append(entry)
    for entry in options.concepts:
        name, _, pattern = entry.rpartition("=")
        is_several = not name and "*" in pattern
        for column in required(table, [entry], "concepts") if is_several else [pattern]:
            entries[_concept_name(name or column)].append(column)
    slots = [_slot(table, name, patterns) for name, patterns in entries.items()]
    # These flags say more about a column than --label and --concepts do, and so overrule them.
    special = [*_per_class(table, options, "counts"), *_per_class(table, options, "shares")]
    special += _multi_label(table, options.multi_label)
    voted = {column for slot in special for column in slot.columns}
    slots = [slot for slot in slots if voted.isdisjoint(slot.columns)] + special
    if options.concepts:
        return slots
    voted = {x for slot in slots for column in slot.columns for x in (column, *parents(column))}
    found = dict.fromkeys(x for x in table.columns if column_key(x).startswith("concepts."))
    for name in (name for name in table.columns if column_key(name) == "concepts"):
        if not (found or name in used or name in voted or table.filled(name, 1) in ([], [{}])):
            raise CredalError(f"{table.name}: {name!r} must map each concept's name to its votes.")
    return slots + [
        SlotColumns(_concept_name(name.partition(".")[2]), (name,))
        for name in found
        if not (is_inside(name, found) or name in used or name in voted)
    ]


def _concept_name(name: str) -> str:
    if column_key(name) == LABEL:
        raise CredalError("A concept cannot be named 'label'. Rename it: --concepts=NAME=label.")
    return name.strip()


def _slot(table: RawTable, slot: str, patterns: Sequence[str]) -> SlotColumns:
    """Finds a slot's columns. A name that is no column may be the stem of several."""
    members = [] if patterns[1:] or matching(table, patterns[0]) else with_stem(table, patterns[0])
    if len(numbered := [name for name in members if name[-1].isdigit()]) > 1:
        return _by_annotator(table, slot, numbered)
    if len(members) > 1 and all(_is_numeric(table, name) for name in members):
        if not _hold_counts(table, classes := _without_total(members)):
            raise _ratings_or_counts(table, slot, classes)
        return SlotColumns(slot, classes, "counts")
    option = "label" if slot == LABEL else "concepts"
    return SlotColumns(slot, tuple(members or required(table, patterns, option)))


def _per_class(table: RawTable, options: ReadOptions, form: Form) -> list[SlotColumns]:
    slots = collections.defaultdict[str, list[str]](list)
    for entry in getattr(options, form):
        name, _, pattern = entry.rpartition("=")
        slots[name or LABEL] += required(table, [pattern], form)
    return [SlotColumns(name, tuple(columns), form) for name, columns in slots.items()]


def _multi_label(table: RawTable, entries: Sequence[str]) -> list[SlotColumns]:
    """Takes columns of sets, or several columns of 0 and 1 that each mark one label."""
    indicators, sets = [], collections.defaultdict[str, list[str]](list)
    for entry in entries:
        found = matching(table, entry) or with_stem(table, entry) or [entry]
        columns = required(table, found, "multi_label")
        is_binary = all(number_or_nan(x) in (0, 1) for row in _rows(table, columns) for x in row)
        if is_binary and ("*" in entry or len(entries) > 1):
            indicators += [SlotColumns(_concept_name(x), (x,), "indicator") for x in columns]
        else:
            sets[re.sub(r"(?<=\D)[\s_]*\d+$", "", entry)] += columns
    return indicators + [SlotColumns(name, tuple(found), "sets") for name, found in sets.items()]


def label_by_name(table: RawTable, unused: list[str], total: str | None) -> list[SlotColumns]:
    """Returns the label, if the names of the unused columns point to one. Two are an error."""
    found, doubtful = list[SlotColumns](), tuple[str, ...]()
    numbers = collections.Counter(re.sub(r".*\D", "", name) for name in unused)
    for (kind, _), columns in _families(table, unused).items():
        # Beside `label_1` or `mood_1`, the column `annotator_1` says who voted.
        is_beside = (number := re.search(r"\d+$", columns[0])) and numbers[number[0]] > 1
        if kind in ("single", "annotators") or (kind == "people" and columns[1:] and not is_beside):
            found.append(_by_annotator(table, LABEL, columns))
        elif kind != "people" and len(classes := _without_total(columns)) > 1:
            if kind == "shares":
                found.append(SlotColumns(LABEL, classes, "shares"))
            elif kind == "counts" or look_like_counts(_rows(table, classes)):
                found.append(SlotColumns(LABEL, classes, "counts"))
            else:
                doubtful += classes
    found = [x for x in found if any(table.filled(name, 1) for name in x.columns)] or found[:1]
    if doubtful and not found:  # This is no `NoLabelError`, since there may well be votes.
        advice = f"If {listed(doubtful)} count votes, pass {flag('counts', doubtful)}."
        raise CredalError(f"{unclear_label(table, unused)} {advice}")
    if found and found[0].form == "votes" and total:
        # Further numbers that add up to the number of votes are counts, and the label their winner.
        rest = [x for x in unused if x not in found[0].columns and _is_numeric(table, x)]
        rows = (list(map(number_or_nan, row)) for row in _rows(table, [total, *rest]))
        if len(rest) > 1 and all(n == sum(counts) for n, *counts in rows):
            found.append(SlotColumns(LABEL, tuple(rest), "counts"))
    if len(found) > 1:
        raise NoLabelError(
            f"{table.name} has more than one likely label: "
            f"{with_samples(table, (x for slot in found for x in slot.columns))}. Choose with "
            f"{' or '.join(slot.flag() for slot in found[:6])}, and name others in --concepts."
        )
    return found


def _families(table: RawTable, unused: list[str]) -> dict[tuple[str, str], list[str]]:
    """Groups the unused columns and their fields by the kind of their names and by their stems."""
    families, outer, labels = collections.defaultdict(list), set(unused), set[str]()
    for name in (*unused, *(x for x in table.columns if x in table.nested and is_inside(x, outer))):
        cells = table.filled(name, 20)
        # A list of annotations is not the label, though one of its fields is.
        is_list = any(isinstance(x, list) and x and isinstance(x[0], dict) for x in cells)
        if is_list or (name in table.nested and is_inside(name, labels)):
            continue
        whole = name.removesuffix(".value") if name in table.nested else original_name(name)
        matches = ((kind, re.fullmatch(pattern, leaf(whole))) for kind, pattern in _FAMILIES)
        kind, match = next((pair for pair in matches if pair[1]), ("", None))
        if kind == "single":
            # `label` and `label.1` are a label and its code, if only one of them holds numbers.
            families[kind, f"{whole} {_is_numeric(table, name)}"].append(name)
            labels.add(name)
        elif kind and match:
            families[kind, match[1]].append(name)
    return families


def _by_annotator(table: RawTable, slot: str, columns: Sequence[str]) -> SlotColumns:
    """Takes a column per annotator, unless `label_0, label_1` add up as counts of classes do."""
    if len(columns) > 1 and look_like_counts(_rows(table, columns)):
        raise _ratings_or_counts(table, slot, columns)
    return SlotColumns(slot, tuple(columns))


def with_voters(
    table: RawTable, slot: SlotColumns, annotator: str | None, options: ReadOptions
) -> SlotColumns:
    """Pairs `votes.label` with `votes.annotator`, `label_2` with `annotator_2`, and so on."""
    columns = slot.columns
    if slot.form in ("counts", "shares"):
        return dataclasses.replace(slot, voters=(annotator,))
    if len(columns) == 1:
        others = [name for name in table.columns if name != columns[0]]
        parent, sibling = columns[0].rpartition(".")[0], f"{_ANNOTATOR}|user(_id|name)?"
        siblings = [x for x in others if parent and x.rpartition(".")[0] == parent]
        plurals = [x for x in others if re.fullmatch(vocabulary.ANNOTATORS, column_key(x))]
        found: list[str | None] = [x for x in siblings if re.fullmatch(sibling, leaf(x))]
        if annotator or options.annotator:
            found.append(annotator)
        found += [name for name in plurals if _holds_names(table, name)]
        return dataclasses.replace(slot, voters=(found[0] if found else None,))
    numbered = re.compile(rf"({_ANNOTATOR})_?\d*")
    people = [x for x in table.columns if numbered.fullmatch(column_key(original_name(x)))]
    if len(people) == len(columns) and not set(people) & set(columns):
        by_number = (sorted(names, key=lambda x: (len(x), x)) for names in (columns, people))
        pairs = dict(zip(*by_number, strict=True))
        return dataclasses.replace(slot, voters=tuple(map(pairs.get, columns)))
    if annotator:
        raise CredalError(
            f"{table.name}: each row is one annotator's, so {listed(columns, 4)} are separate "
            "questions. Choose one with --label and name the others in --concepts, or pass "
            f"--annotator={NONE}."
        )
    return dataclasses.replace(slot, voters=(None,) * len(columns))


def _holds_names(table: RawTable, column: str) -> bool:
    """Tells lists of names in a column such as `annotators` from their number, and from objects."""
    return any(re.fullmatch(r"[^{]*[,;| \[][^{]*", str(x)[:99]) for x in table.filled(column, 99))


def original_name(column: str) -> str:
    """Returns `label` for `label.1`, which had that name until it was saved beside another."""
    return _RENAMED.sub("", column)


def unclear_label(table: RawTable, columns: Sequence[str]) -> CredalError:
    return NoLabelError(
        f"{table.name}: it is unclear which of these columns holds the label: "
        f"{with_samples(table, columns)}. Name it, or one column per annotator, with --label. Use "
        "--counts or --shares for a column per class, --multi_label for sets of labels, --concepts "
        "for other questions, and --label=none if there is no label."
    )


def _ratings_or_counts(table: RawTable, slot: str, columns: Sequence[str]) -> CredalError:
    return CredalError(
        f"{table.name}: say what {with_samples(table, columns)} are. One per annotator: "
        f"{SlotColumns(slot, tuple(columns)).flag()}. A count per class: "
        f"{SlotColumns(slot, tuple(columns), 'counts').flag()}. For percentages, use --shares."
    )


def look_like_counts(rows: Sequence[Sequence[Cell]]) -> bool:
    """Tells whether rows of numbers have one sum, as counts and shares do and ratings do not."""
    full = [tuple(map(number_or_nan, row)) for row in rows if not any(map(is_blank, row))]
    n_distinct, has_fractions = len(set(full)), any(x % 1 > 0 for row in full for x in row)
    if _have_one_sum([*rows, [1]]):
        return n_distinct > 1 or has_fractions
    return n_distinct > 1 and len(rows) >= FEWEST_ROWS and _have_one_sum(rows)


def _hold_counts(table: RawTable, columns: Sequence[str]) -> bool:
    """Tells counts from ratings and percentages: they have one sum, or zeros where all agree."""
    rows = _rows(table, columns)
    numbers = ([number_or_nan(x) for x in row] for row in rows if not any(map(is_blank, row)))
    are_counts = _have_one_sum(rows) or any(sum(row) == max(row) > 1 for row in numbers)
    return are_counts and not _have_one_sum([*rows, [100]])


def _have_one_sum(rows: Sequence[Sequence[Cell]]) -> bool:
    """Tells whether rows of numbers all add up to one total, as counts and shares do."""
    sums = np.array([sum(map(number_or_nan, row)) for row in rows if not all(map(is_blank, row))])
    return bool(len(sums) and sums.min() > 0 and np.ptp(sums) <= 0.021 * min(sums.max(), 47))


def _rows(table: RawTable, columns: Sequence[str]) -> list[tuple[Cell, ...]]:
    return list(zip(*(table.columns[name][:1000] for name in columns), strict=True))


def _is_numeric(table: RawTable, column: str) -> bool:
    return any(number_or_nan(cell) >= 0 for cell in table.filled(column, 100))


def _without_total(columns: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name in columns if "total" not in column_key(name).split("_"))
