"""Which columns hold the votes of which slot."""

import collections
import re
from collections.abc import Sequence

from credal_jax.data.columns import NONE, Roles, is_inside, matching, required
from credal_jax.data.detection import detect_label
from credal_jax.data.formats.sheet import Sheet
from credal_jax.data.names import column_key
from credal_jax.data.numbers import Numbers
from credal_jax.data.options import ReadOptions
from credal_jax.data.question import Form, Question, of_family
from credal_jax.data.table import LABEL
from credal_jax.errors import CredalError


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
        questions = detect_label(sheet, free, by_content=not questions) + questions
    return questions


def _concept_name(name: str) -> str:
    if column_key(name) == LABEL:
        raise CredalError("A concept cannot be named 'label'. Rename it: --concepts=NAME=label.")
    return name.strip()


def _named_questions(sheet: Sheet, options: ReadOptions) -> list[Question]:
    questions = []
    if options.label and options.label != (NONE,):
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
    sets: dict[str, list[str]] = collections.defaultdict(list)
    for entry in options.multi_label:
        columns = required(
            sheet, matching(sheet, entry) or family(sheet, entry) or [entry], "multi_label"
        )
        numbers = Numbers.of(sheet, columns)
        if numbers and numbers.indicators and ("*" in entry or len(options.multi_label) > 1):
            questions += [Question(_concept_name(column), (column,)) for column in columns]
        else:
            questions = [q for q in questions if not set(q.columns) & set(columns)]
            sets[re.sub(r"(?<=\D)[\s_]*\d+$", "", entry)] += columns
    return questions + [Question(name, tuple(columns), "sets") for name, columns in sets.items()]


def family(sheet: Sheet, stem: str) -> list[str]:
    """The columns whose names go on from `stem`."""
    start = re.escape(column_key(stem))
    return [name for name in sheet.columns if re.fullmatch(rf"{start}(_.+|\d+)", column_key(name))]


def _question(sheet: Sheet, slot: str, patterns: Sequence[str], flag: str) -> Question:
    """A name that is no column may be the stem of several, as `food` is of `food_1`."""
    if len(patterns) == 1 and not matching(sheet, patterns[0]):
        members = family(sheet, patterns[0])
        numbered = [name for name in members if re.search(r"\d$", name)]
        if members:
            return of_family(sheet, slot, numbered if len(numbered) > 1 else members)
    return Question(slot, tuple(required(sheet, patterns, flag)))
