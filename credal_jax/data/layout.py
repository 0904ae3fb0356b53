"""Which columns hold the votes of which slot, and in what form."""

import collections
import dataclasses
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
from jaxtyping import Float

from credal_jax.data import vocabulary
from credal_jax.data.cells import number_of
from credal_jax.data.columns import Roles, is_inside, leaf, matching, required
from credal_jax.data.formats.sheet import Sheet
from credal_jax.data.names import as_text, column_key, is_blank, listed
from credal_jax.data.options import ReadOptions
from credal_jax.data.table import LABEL
from credal_jax.errors import CredalError

Form = Literal["votes", "counts", "shares", "sets"]


@dataclasses.dataclass(frozen=True)
class Question:
    """One slot's columns. Several columns of votes are one per annotator.

    Counts and shares have a column per class. `sets` become one binary concept per label.
    """

    slot: str
    columns: tuple[str, ...]
    form: Form = "votes"

    def __str__(self) -> str:
        several = len(self.columns) > 1
        form = {"votes": " (one per annotator)" * several, "sets": " (sets of labels)"}
        return f"{self.slot} from {listed(self.columns, 6)}{form.get(self.form, f' ({self.form})')}"


def find_questions(sheet: Sheet, roles: Roles, options: ReadOptions) -> list[Question]:
    """The slots that the options name, and the label and `concepts` if they are plain to see."""
    questions = _named_questions(sheet, options)
    claimed = roles.columns() | {column for question in questions for column in question.columns}
    holders = [name for name in sheet.columns if column_key(name).partition(".")[0] == "concepts"]
    if not options.concepts:
        nested = [name for name in holders if "." in name and name not in claimed]
        questions += [
            Question(_concept_name(name.partition(".")[2]), (name,))
            for name in nested
            if not is_inside(name, nested)
        ]
        flat = [name for name in holders if "." not in name and name not in claimed]
        if flat and not all(isinstance(cell, dict) for cell in sheet.filled(flat[0])):
            raise CredalError(
                f"{sheet.name}: {flat[0]!r} must map each concept's name to its votes."
            )
    if not options.label and all(question.slot != LABEL for question in questions):
        free = [
            name
            for name in sheet.questions or sheet.columns
            if name not in claimed and name not in holders and not is_inside(name, claimed)
        ]
        questions = _detect_label(sheet, free, by_content=not questions) + questions
    return questions


def _concept_name(name: str) -> str:
    if column_key(name) == LABEL:
        raise CredalError("A concept cannot be named 'label'. Rename it: --concepts=NAME=label.")
    return name.strip()


def _named_questions(sheet: Sheet, options: ReadOptions) -> list[Question]:
    questions = []
    if options.label and options.label != ("none",):
        questions.append(_question(sheet, LABEL, options.label, "label"))
    concepts: dict[str, list[str]] = collections.defaultdict(list)
    for entry in options.concepts:
        name, _, pattern = entry.rpartition("=")
        for one in (
            [pattern] if name or "*" not in pattern else required(sheet, [entry], "concepts")
        ):
            concepts[_concept_name(name or one)].append(one)
    questions += [_question(sheet, name, found, "concepts") for name, found in concepts.items()]
    forms: tuple[Form, Form] = ("counts", "shares")
    for form in forms:
        slots: dict[str, list[str]] = collections.defaultdict(list)
        for entry in getattr(options, form):
            name, _, pattern = entry.rpartition("=")
            slots[name or LABEL] += required(sheet, [pattern], form)
        questions += [Question(name, tuple(columns), form) for name, columns in slots.items()]
    for entry in options.multi_label:
        columns = matching(sheet, entry) or family(sheet, entry) or [entry]
        columns = required(sheet, columns, "multi_label")
        if _is_indicator(sheet, columns) and ("*" in entry or len(options.multi_label) > 1):
            questions += [Question(_concept_name(column), (column,)) for column in columns]
        else:
            questions = [q for q in questions if not set(q.columns) & set(columns)]
            questions.append(Question(entry, tuple(columns), "sets"))
    return questions


def family(sheet: Sheet, stem: str) -> list[str]:
    """The columns whose names go on from `stem`."""
    start = re.escape(column_key(stem))
    return [name for name in sheet.columns if re.fullmatch(rf"{start}(_.+|\d+)", column_key(name))]


def _question(sheet: Sheet, slot: str, patterns: Sequence[str], flag: str) -> Question:
    """A name that is no column may be the stem of several, as `food` is of `food_1`."""
    if len(patterns) == 1 and not matching(sheet, patterns[0]):
        members = family(sheet, patterns[0])
        if members and all(re.search(r"\d$", name) for name in members):
            return Question(slot, tuple(members))
        if members:
            table = _numbers(sheet, members)
            form = "votes" if table is None else _numeric_form(table)
            if form is None:
                raise _unclear(sheet, members, slot)
            return Question(slot, tuple(members), form)
    return Question(slot, tuple(required(sheet, patterns, flag)))


def _detect_label(sheet: Sheet, free: list[str], *, by_content: bool) -> list[Question]:
    found = _label_candidates(sheet, free)
    if sheet.questions and len(free) > 1 and len(found) != 1:
        found = [Question(LABEL, (name,)) for name in free]
    if not found and by_content:
        found = _unnamed_candidates(sheet, [name for name in free if sheet.filled(name)])
    if len(found) > 1:
        choices = " or ".join(
            f"--{'label' if q.form == 'votes' else q.form}={','.join(q.columns)}" for q in found[:6]
        )
        raise CredalError(
            f"{sheet.name} has more than one likely label. Choose with {choices}. Columns that "
            "are one per annotator go into --label together, and other questions into --concepts."
        )
    return found


def _label_candidates(sheet: Sheet, free: list[str]) -> list[Question]:
    """Columns, or families of them, whose names say that they hold the label."""
    single, families = [], collections.defaultdict(list)
    for name in free:
        key = leaf(name)
        if re.fullmatch(vocabulary.LABEL, key):
            single.append(name)
        elif kin := _family_of(key):
            families[kin].append(name)
    # A list of annotations is not itself the label, if one of its fields is.
    lists = [n for n in single if any(isinstance(cell, list) for cell in sheet.columns[n])]
    single = [n for n in single if not (n in lists and any(is_inside(m, [n]) for m in single))]
    single = [name for name in single if not is_inside(name, single)]
    found = [Question(LABEL, (name,)) for name in single if sheet.filled(name)]
    # Beside `label_1`, `annotator_1` says who voted.
    labelled = any(kind == "numbered" for kind, _ in families)
    named = bool(found) or any(kind in ("numbered", "people") for kind, _ in families)
    for (kind, _), members in families.items():
        columns = [name for name in members if not is_inside(name, single)]
        if not columns or (kind == "people" and labelled):
            continue
        if kind in ("numbered", "people"):
            found.append(Question(LABEL, tuple(columns)))
        elif len(columns) > 1:
            table = _numbers(sheet, columns)
            form = None if table is None else _numeric_form(table)
            # Beside a label, `like_count` and `reply_count` are not votes unless they add up so.
            if named and not (table is not None and _has_even_totals(table)):
                continue
            if table is not None and kind != "named":
                form = "shares" if kind == "shares" else "counts"
            if form is None:
                raise _unclear(sheet, columns, LABEL)
            found.append(Question(LABEL, tuple(columns), form))
    return found


def _family_of(key: str) -> tuple[str, str] | None:
    """A column's kind of family, and the stem that its members share."""
    person = re.fullmatch(rf"({vocabulary.PERSON})(_?\d+|_(?P<name>[^_]+))(_(?P<label>.+))?", key)
    about_person = person and re.fullmatch(vocabulary.NOT_A_PERSON, person["name"] or "")
    if person and not about_person and re.fullmatch(vocabulary.LABEL, person["label"] or LABEL):
        return ("numbered" if person["label"] else "people"), person[1]
    for kind, affix in (("counts", vocabulary.COUNT), ("shares", vocabulary.SHARE)):
        match = re.fullmatch(rf"({affix})_(.+)|(.+)_({affix})", key)
        if match and not re.fullmatch(r"votes?_\d+", key):
            return kind, match[1] or f"_{match[4]}"
    for pattern in (vocabulary.NUMBERED, vocabulary.LETTERED):
        match = re.fullmatch(pattern, key)
        if match and re.fullmatch(vocabulary.LABEL, match["stem"].strip("_")):
            return "numbered", match["stem"].strip("_")
    match = re.fullmatch(r"label_.+|.+_label", key)
    return ("named", "") if match else None


def _unnamed_candidates(sheet: Sheet, free: list[str]) -> list[Question]:
    """With no telling name: counts for each class, or any column of a few repeated values."""
    numeric = [name for name in free if _numbers(sheet, [name]) is not None]
    numeric = [name for name in numeric if not name.startswith(("unnamed column", "Unnamed:"))]
    if len(numeric) > 1 and (table := _numbers(sheet, numeric)) is not None:
        if form := _numeric_form(table):
            return [Question(LABEL, tuple(numeric), form)]
        if _is_indicator(sheet, numeric):
            raise _unclear(sheet, numeric, LABEL)
    found = []
    for name in free:
        values = [as_text(cell) for cell in sheet.filled(name)]
        few = 1 < len(set(values)) <= min(30, max(2, len(values) // 2))
        if (few or name in sheet.questions) and not is_inside(name, free):
            found.append(Question(LABEL, (name,)))
    return found


def _numbers(sheet: Sheet, columns: Sequence[str]) -> Float[np.ndarray, "rows columns"] | None:
    """The first rows as numbers, if most are. A bad count is reported later, with its line."""

    def number(cell: object) -> float:
        try:
            return 0.0 if is_blank(cell) else number_of(cell)
        except CredalError:
            return np.nan

    table = np.array([[number(cell) for cell in sheet.columns[name][:1000]] for name in columns]).T
    sound = table[~np.isnan(table).any(axis=1) & table.any(axis=1)]
    return sound if len(sound) and np.isnan(table).any(axis=1).mean() <= 0.5 else None


def _numeric_form(table: Float[np.ndarray, "rows columns"]) -> Form | None:
    """Counts and shares have even totals or many zeros; numeric ratings by annotators do not."""
    totals = table.sum(axis=1)
    if (table != table.round()).any() or (abs(totals - 100) <= 1).all():
        return (
            "shares" if (np.minimum(abs(totals - 1), abs(totals / 100 - 1)) < 0.05).all() else None
        )
    lopsided = (np.count_nonzero(table, axis=1) == 1).mean() >= 0.25 and table.max() > 1
    return "counts" if (_has_even_totals(table) or lopsided) and (table == 0).any() else None


def _has_even_totals(table: Float[np.ndarray, "rows columns"]) -> bool:
    totals = table.sum(axis=1).round(1)
    return bool(np.unique(totals, return_counts=True)[1].max() >= 0.9 * len(totals))


def _is_indicator(sheet: Sheet, columns: Sequence[str]) -> bool:
    table = _numbers(sheet, columns)
    return table is not None and bool(np.isin(table, (0, 1)).all())


def _unclear(sheet: Sheet, columns: Sequence[str], slot: str) -> CredalError:
    def flag(name: str, prefix: str = "" if slot == LABEL else f"{slot}=") -> str:
        return f"--{name}={','.join(prefix + column for column in columns[:8])}"

    return CredalError(
        f"{sheet.name}: say what the columns {listed(columns, 8)} are. One per annotator: "
        f"{flag('label' if slot == LABEL else 'concepts')}. A count per class: {flag('counts')}. "
        f"Separate questions, or multi-label: {flag('concepts', '')}."
    )
