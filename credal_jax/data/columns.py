"""Finding columns by name, and the columns that say which item a row is about."""

import dataclasses
import fnmatch
import re
from collections.abc import Iterable, Sequence

from credal_jax.data import vocabulary
from credal_jax.data.formats.sheet import Sheet
from credal_jax.data.names import column_key, listed
from credal_jax.data.options import ReadOptions
from credal_jax.errors import CredalError

# As a flag's value, it turns detection off.
NONE = "none"


def leaf(column: str) -> str:
    """The key of a nested column's last part."""
    return column_key(column.rpartition(".")[2])


def matching(sheet: Sheet, pattern: str) -> list[str]:
    """The columns that a name or a pattern stands for. A nested one answers to its last part."""
    if pattern in sheet.columns:
        return [pattern]
    wanted = column_key(pattern)
    if "*" in pattern:
        return [name for name in sheet.columns if fnmatch.fnmatchcase(column_key(name), wanted)]
    whole = [name for name in sheet.columns if column_key(name) == wanted]
    return whole or [name for name in sheet.columns if leaf(name) == wanted][:1]


def required(sheet: Sheet, patterns: Iterable[str], flag: str) -> list[str]:
    found = []
    for pattern in patterns:
        if not (columns := matching(sheet, pattern)):
            raise CredalError(
                f"--{flag}: {sheet.name} has no column {pattern!r}. "
                f"Its columns are {listed(sheet.columns, 30)}."
            )
        found += columns
    return list(dict.fromkeys(found))


def is_inside(column: str, others: Iterable[str]) -> bool:
    return any(column.startswith(f"{other}.") for other in others)


@dataclasses.dataclass(frozen=True)
class Roles:
    """The column that plays each part, if any does."""

    text: str | None
    text_pair: str | None
    features: tuple[str, ...]
    id: str | None
    group: str | None
    split_column: str | None
    annotator: str | None
    vote_count: str | None
    slot_column: str | None
    meta: tuple[str, ...]

    def columns(self) -> set[str]:
        single = [value for value in vars(self).values() if isinstance(value, str)]
        return {*single, *self.features, *self.meta}


def find_roles(sheet: Sheet, options: ReadOptions) -> Roles:
    """Takes each role from the options, or else from the column names that are known for it."""
    # The text may be the id or the group as well, and the other three name no column.
    shared = ("id", "group", "meta", "separator", "sheet", "encoding")
    named = [x for n, value in options.given().items() if n not in shared for x in _entries(value)]
    taken = {column for entry in named for column in matching(sheet, entry.rpartition("=")[2])}
    hidden = [name for name in sheet.columns if column_key(name) in ("concepts", "meta")]
    hidden += [name for name in sheet.columns if re.fullmatch(vocabulary.LABEL, column_key(name))]
    free = [
        name
        for name in sheet.columns
        if name not in taken and name not in sheet.questions and not is_inside(name, hidden)
    ]

    def one(role: str, tiers: Sequence[str], nested: bool = False) -> str | None:
        if given := getattr(options, role):
            return None if given == NONE else required(sheet, _entries(given), role)[0]
        for key in (column_key, leaf) if nested else (column_key,):
            for tier in tiers:
                found = [name for name in free if re.fullmatch(tier, key(name))]
                if len(found) > 1:
                    raise CredalError(
                        f"{sheet.name}: {listed(found)} could each be the {role}. "
                        f"Choose one with --{role}."
                    )
                if found:
                    return found[0]
        return None

    features = required(sheet, options.features, "features")
    text = None if features else one("text", vocabulary.TEXT, nested=True)
    if not features and not options.text:
        # A vector beside the text is there to be used, but only under the name that we document.
        vector = one("features", vocabulary.FEATURES[: 1 if text else None], nested=True)
        features, text = ([vector], None) if vector else ([], text)
    if not features and not text:
        raise CredalError(
            f"{sheet.name} has no column of texts; its columns are {listed(sheet.columns, 30)}. "
            "Name one with --text (or vectors with --features), or add a header row."
        )
    annotator = one("annotator", vocabulary.ANNOTATOR)
    # In a file of annotations, `id` beside `item_id` numbers the rows.
    first, second, *rest = vocabulary.ID
    item = one("id", (second, first, *rest) if annotator else vocabulary.ID)
    counted = [] if options.vote_count else _vote_counts(sheet, free)
    return Roles(
        text=text,
        text_pair=one("text_pair", vocabulary.TEXT_PAIR, nested=True) if text else None,
        features=tuple(features),
        id=item,
        group=one("group", vocabulary.GROUP, nested=True),
        split_column=one("split_column", vocabulary.SPLIT, nested=True),
        annotator=annotator,
        vote_count=one("vote_count", ()) or next(iter(counted), None),
        slot_column=one(
            "slot_column", vocabulary.SLOT if annotator or has_repeats(sheet, item) else ()
        ),
        meta=tuple(required(sheet, options.meta, "meta") or matching(sheet, "meta")),
    )


def has_repeats(sheet: Sheet, column: str | None) -> bool:
    """Whether a good part of the rows repeat an earlier row's value."""
    cells = sheet.filled(column) if column else []
    return len(set(map(str, cells))) < 0.8 * len(cells)


def _entries(value: str | tuple[str, ...]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value


def _vote_counts(sheet: Sheet, free: list[str]) -> list[str]:
    """`votes` may be the votes themselves and `n` a class, so look at what the columns hold."""

    def whole(name: str) -> bool:
        return all(re.fullmatch(r"\d+([.,]0+)?", str(x).strip()) for x in sheet.filled(name))

    def has_shares(name: str) -> bool:
        return any(re.fullmatch(r"0?[.,]\d+|[\d.,]+%", str(x)) for x in sheet.columns[name][:1000])

    found = [n for n in free if re.fullmatch(vocabulary.VOTE_COUNT, column_key(n)) and whole(n)]
    return [n for n in found if column_key(n) != "n" or any(map(has_shares, sheet.columns))]
