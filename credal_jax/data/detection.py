"""Finding the label when no flag names it. Two likely answers are an error, never a guess."""

import collections
import re

from credal_jax.data import vocabulary
from credal_jax.data.columns import is_inside, leaf
from credal_jax.data.formats.sheet import Sheet
from credal_jax.data.names import as_text
from credal_jax.data.numbers import Numbers, without_total
from credal_jax.data.question import Form, Question, of_family, unclear
from credal_jax.data.table import LABEL
from credal_jax.errors import CredalError


def detect_label(sheet: Sheet, free: list[str], *, by_content: bool) -> list[Question]:
    """The label among the `free` columns, if there is one: by name, or else by content."""
    found = _by_name(sheet, free)
    if sheet.questions and len(free) > 1 and len(found) != 1:
        found = [Question(LABEL, (name,)) for name in free]
    if not found and by_content:
        found = _by_content(sheet, [name for name in free if sheet.filled(name)])
    if len(found) > 1:
        raise CredalError(
            f"{sheet.name} has more than one likely label. Choose with "
            f"{' or '.join(question.flag() for question in found[:6])}. Columns that are one per "
            "annotator go into --label together, and other questions into --concepts."
        )
    return found


def _by_name(sheet: Sheet, free: list[str]) -> list[Question]:
    single = _single_columns(sheet, free)
    families = collections.defaultdict(list)
    for name in free:
        if name not in single and not is_inside(name, single) and (kin := _family_of(leaf(name))):
            families[kin].append(name)
    kinds = {kind for kind, _ in families}
    found = [Question(LABEL, (name,)) for name in single if sheet.filled(name)]
    for (kind, _), columns in families.items():
        if kind == "numbered":
            digits = all(name[-1].isdigit() for name in columns)
            found.append(
                of_family(sheet, LABEL, columns) if digits else Question(LABEL, (*columns,))
            )
        # Beside `label_1`, `annotator_1` says who voted. Beside `mood_1`, it may.
        elif kind == "people" and "numbered" not in kinds and len(columns) > 1:
            found += [Question(LABEL, tuple(columns)), *_twins(columns, free)]
    plain = bool(found)
    for (kind, _), columns in families.items():
        if kind in ("counts", "shares", "named") and len(columns) > 1:
            found += _per_class(sheet, kind, columns, [n for n in free if n not in columns], plain)
    return found


def _single_columns(sheet: Sheet, free: list[str]) -> list[str]:
    single = [name for name in free if re.fullmatch(vocabulary.LABEL, leaf(name))]
    # A list of annotations is not itself the label, but one of its fields is.
    for name in list(single):
        cells = sheet.filled(name)[:100]
        if any(isinstance(cell, list) and cell and isinstance(cell[0], dict) for cell in cells):
            single.remove(name)
            single += [n for n in free if n == f"{name}.value"]
    return [name for name in single if not is_inside(name, single)]


def _twins(people: list[str], free: list[str]) -> list[Question]:
    """Other families that are numbered just as `people` are."""
    stems: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for name in free:
        if match := re.fullmatch(vocabulary.NUMBERED, leaf(name)):
            stems[match["stem"]][match["member"]] = name
    own = next((set(members) for members in stems.values() if people[0] in members.values()), None)
    alike = [tuple(members.values()) for members in stems.values() if set(members) == own]
    return [Question(LABEL, columns) for columns in alike if people[0] not in columns]


def _per_class(
    sheet: Sheet, kind: str, columns: list[str], others: list[str], has_rival: bool
) -> list[Question]:
    """`count_good` is a class, but `like_count` and `n_words` are not, and only sums can tell."""
    classes = without_total(sheet, columns)
    numbers = Numbers.of(sheet, classes)
    if has_rival and not (numbers and numbers.even):
        return []
    if numbers is None or (kind == "named" and not numbers.form):
        raise unclear(sheet, LABEL, columns)
    named_form: Form = "shares" if kind == "shares" else "counts"
    question = Question(LABEL, classes, numbers.form or named_form)
    return [question] if numbers.even else [question, *_categorical(sheet, others)]


def _family_of(key: str) -> tuple[str, str] | None:
    """A column's kind of family, and the stem that its members share."""
    pattern = rf"({vocabulary.PERSON})(_?\d+|_(?P<name>.+?))(?P<label>_({vocabulary.LABEL}))?"
    if person := re.fullmatch(pattern, key):
        if re.search(rf"(^|_)({vocabulary.NOT_A_PERSON})$", person["name"] or ""):
            return None
        return ("numbered" if person["label"] else "people"), person[1]
    for kind, affix in (("counts", vocabulary.COUNT), ("shares", vocabulary.SHARE)):
        match = re.fullmatch(rf"({affix})_(.+)|(.+)_({affix})", key)
        if match and not re.fullmatch(r"votes?_\d+", key):
            return kind, match[1] or f"_{match[4]}"
    for pattern in (vocabulary.NUMBERED, vocabulary.LETTERED):
        match = re.fullmatch(pattern, key)
        if match and re.fullmatch(vocabulary.LABEL, match["stem"].strip("_")):
            return "numbered", match["stem"].strip("_")
    return ("named", "") if re.fullmatch(r"label_.+|.+_label", key) else None


def _by_content(sheet: Sheet, free: list[str]) -> list[Question]:
    """With no telling name: counts for each class, or any column of a few repeated values."""
    free = [name for name in free if not name.startswith(("unnamed column", "Unnamed:"))]
    numeric = without_total(sheet, [name for name in free if Numbers.of(sheet, [name])])
    numbers = Numbers.of(sheet, numeric) if len(numeric) > 1 else None
    if numbers and numbers.form:
        rivals = [] if numbers.even else [name for name in free if name not in numeric]
        return [Question(LABEL, numeric, numbers.form), *_categorical(sheet, rivals)]
    found = _categorical(sheet, free)
    if numbers and all(question.columns[0] in numeric for question in found) and len(found) != 1:
        raise unclear(sheet, LABEL, numeric)
    return found


def _categorical(sheet: Sheet, free: list[str]) -> list[Question]:
    found = []
    for name in free:
        values = [as_text(cell) for cell in sheet.filled(name)]
        few = 1 < len(set(values)) <= min(30, max(2, len(values) // 2))
        if (few or name in sheet.questions) and not is_inside(name, free):
            found.append(Question(LABEL, (name,)))
    return found
