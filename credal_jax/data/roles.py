"""Decides what each column holds, once for all the files, from options, names and simple types."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Any

from credal_jax.data import vocabulary
from credal_jax.data.cells import number_or_nan, unpacked
from credal_jax.data.columns import (
    is_inside,
    leaf,
    matching,
    parents,
    refuse_duplicates,
    required,
    with_samples,
    with_stem,
)
from credal_jax.data.joining import in_feature_order
from credal_jax.data.names import as_text, column_key, flag
from credal_jax.data.options import NONE, ReadOptions, Request
from credal_jax.data.raw import RawTable
from credal_jax.data.slot_columns import (
    SlotColumns,
    label_by_name,
    named_slots,
    original_name,
    unclear_label,
    with_voters,
)
from credal_jax.data.table import LABEL
from credal_jax.errors import CredalError

_LABELS = ("label", "counts", "shares", "multi_label")


@dataclasses.dataclass
class Roles:
    """The column that plays each part in one table.

    `predicted` maps each of its columns to the class that the user named for it, if any. The
    columns of `machine_label` are also among those of `meta`, in which their cells travel.
    """

    options: ReadOptions
    text: str | None = None
    text_pair: str | None = None
    features: tuple[str, ...] = ()
    predicted: dict[str, str] = dataclasses.field(default_factory=dict)
    id: str | None = None
    group: str | None = None
    split_column: str | None = None
    annotator: str | None = None
    vote_count: str | None = None
    slot_column: str | None = None
    meta: tuple[str, ...] = ()
    machine_label: tuple[str, ...] = ()
    slots: list[SlotColumns] = dataclasses.field(default_factory=list)

    def by_role(self) -> dict[str, list[str]]:
        """Returns the columns of each role that has any, apart from the votes."""
        others = ("options", "slots", "machine_label")
        found = {role: x for role, x in vars(self).items() if x and role not in others}
        return {role: [x] if isinstance(x, str) else list(x) for role, x in found.items()}

    def used(self) -> set[str]:
        of_slots = (slot.columns + slot.voters for slot in self.slots)
        return {name for names in (*self.by_role().values(), *of_slots) for name in names if name}


# Each raw table of a source, with the roles of its columns.
Files = list[tuple[RawTable, Roles]]


def decide_roles(tables: Sequence[RawTable], request: Request) -> Files:
    """Gives each column its role."""
    given, remembered, votes = request.given, request.remembered, request.votes
    files = [(table, Roles(_options_for(table, tables, given, remembered))) for table in tables]
    # The second round leaves out a name that lost to a better one in any of the files.
    passed_over = collections.defaultdict[str, set[str]](set)
    for table, roles in (*files, *files):
        _assign_item_roles(table, roles, passed_over, request.needs_text)
    order = remembered.features
    for table, roles in files:
        _check_text(table, roles, request)
        roles.features = in_feature_order(roles.features, order, table.name, given.features)
        order = order if len(order) > 1 and "*" not in "".join(order) else roles.features
        kept = matching(table, request.keep) if request.keep else []
        meta = [*required(table, roles.options.meta, "meta"), *kept] or matching(table, "meta")
        machine = [entry.rpartition("=")[2] for entry in roles.options.machine_label]
        roles.machine_label = tuple(required(table, machine if votes else (), "machine_label"))
        roles.meta = tuple(dict.fromkeys([*meta, *roles.machine_label]))
    if votes:
        for table, roles in files:
            _assign_slots(table, roles)
        _assign_remaining_label(files, request.partly_labelled)
    for table, roles in files:
        roles.slots = [with_voters(table, x, roles.annotator, roles.options) for x in roles.slots]
        refuse_duplicates(table, roles.used())
    return files


def _assign_item_roles(
    table: RawTable, roles: Roles, passed_over: dict[str, set[str]], needs_text: bool
) -> None:
    """Finds the text or the features, and the columns that say which item a row is about."""
    options, free = roles.options, _free_columns(table, roles.options)

    def find(role: str, patterns: Sequence[str] = ()) -> str | None:
        return _find(table, options, free, role, patterns, passed_over[role])

    roles.features = tuple(required(table, options.features, "features"))
    roles.text = None if roles.features else find("text")
    # A vector beside the text is there to be used, but only under the documented name.
    vectors = vocabulary.ROLES["features"][: 1 if roles.text else 2]
    if not (roles.features or options.text) and (vector := find("features", vectors)):
        roles.features, roles.text = (vector,), None
    roles.predicted = _predicted_columns(table, options.predicted, free)
    roles.annotator = find("annotator")
    if not options.annotator and sum(original_name(x) == roles.annotator for x in free) > 1:
        roles.annotator = None  # Each vote in the row has such a column.
    # In a file of annotations, `id` beside `item_id` numbers the rows.
    plain_id, item_id, other_id = vocabulary.ROLES["id"]
    roles.id = find("id", (item_id, plain_id, other_id) if roles.annotator else ())
    if not (needs_text or options.text) and column_key(roles.text or "") == "question":
        roles.text = roles.text if _has_words(table, [roles.text or ""]) else None
    if not (roles.text or roles.features or roles.id) and roles.annotator:
        roles.id = find("id", [vocabulary.TASK])
    roles.text_pair = find("text_pair") if roles.text else None
    roles.group, roles.split_column = find("group"), find("split_column")


def _assign_slots(table: RawTable, roles: Roles) -> None:
    """Finds the columns of votes that the options or their own names point to."""
    options, free = roles.options, _free_columns(table, roles.options)
    counts = [x for x in free if re.fullmatch(vocabulary.VOTE_COUNT, column_key(x))]
    # A column named `votes` may hold their number, or the votes themselves.
    counts = [x for x in counts if all(number_or_nan(n) % 1 == 0 for n in table.filled(x, 999))]
    roles.vote_count = _find(table, options, counts[:1], "vote_count", [".*"], set())
    free = free if roles.annotator or has_repeats(table, roles.id) else []
    roles.slot_column = _find(table, options, free, "slot_column", [vocabulary.SLOT], set())
    roles.slots = named_slots(table, options, roles.used())
    if not options.label and all(slot.slot != LABEL for slot in roles.slots):
        others = [x for x in unused_columns(table, roles) if x in (table.answers or (x,))]
        roles.slots[:0] = label_by_name(table, others, roles.vote_count)


def _assign_remaining_label(files: Files, partly_labelled: bool) -> None:
    """Takes the one column that all files without votes have left, and no other leaves unused."""
    if partly_labelled and any(roles.slots for _, roles in files):
        return
    unlabelled, left_unused = [], set[str]()
    for table, roles in files:
        if roles.slots or roles.options.label:
            left_unused.update(_remaining_columns(table, roles))
        elif remaining := _remaining_columns(table, roles):
            unlabelled.append((table, roles, remaining))
    for table, roles, remaining in unlabelled:
        common = [x for x in remaining.keys() - left_unused if all(x in y for *_, y in unlabelled)]
        if len(common) == 1:
            roles.slots = [SlotColumns(LABEL, tuple(remaining[common[0]]))]
        elif table.split != "test":
            raise unclear_label(table, [name for names in remaining.values() for name in names])


def _options_for(
    table: RawTable, tables: Sequence[RawTable], given: ReadOptions, remembered: ReadOptions
) -> ReadOptions:
    """Takes the given options first, then the model's, then those that the sources imply."""

    def has(table: RawTable, entry: str, option: str) -> bool:
        pattern = entry if entry in table.columns else entry.rpartition("=")[2]
        is_stem = option in ("label", "concepts", "multi_label") and with_stem(table, pattern)[1:]
        return option == "separator" or entry == NONE or bool(is_stem or matching(table, pattern))

    implied = {name: value for other in tables for name, value in other.implied.items()}
    # Prodigy asks a yes/no question for each label, and a single one is the task's label.
    asked = tuple(dict.fromkeys(x for other in tables for x in other.implied.get("concepts", ())))
    implied |= {"concepts": asked} if asked[1:] else {"concepts": (), "label": asked}
    overruled = {*_LABELS} if given.names_slots else set()
    overruled |= {"text", "features"} if given.text or given.features else set()
    if given.names_slots or remembered.concepts:
        implied |= {"concepts": (), "label": ()}
    chosen: dict[str, Any] = {}
    for name, value in (*implied.items(), *remembered.given().items()):
        entries = _rejoined(table, value) if isinstance(value, tuple) else (value,)
        found = tuple(entry for entry in entries if has(table, entry, name))
        if found and name not in overruled:
            # Of the features, all are needed or none.
            chosen[name] = found if isinstance(value, tuple) and name != "features" else value
    for name, value in given.given().items():
        chosen[name] = _rejoined(table, value) if isinstance(value, tuple) else value
        if name in (*_LABELS, "concepts", "predicted", "machine_label"):  # A file may lack these.
            elsewhere = {x for x in chosen[name] if any(has(other, x, name) for other in tables)}
            found = tuple(x for x in chosen[name] if has(table, x, name) or x not in elsewhere)
            chosen[name] = found or ((NONE,) if name == "label" else ())
    return ReadOptions(**chosen)


def _rejoined(table: RawTable, entries: tuple[str, ...]) -> tuple[str, ...]:
    """Puts a column's name together again, where a flag's list was divided at its commas."""
    joined = "\0".join(entries)
    for name in (name for name in table.columns if "," in name):
        joined = joined.replace("\0".join(part.strip() for part in name.split(",")), name)
    return tuple(filter(None, joined.split("\0")))


def _free_columns(table: RawTable, options: ReadOptions) -> list[str]:
    """Returns the columns that may get a role by their name. The text may also be the id."""
    named = [x for role, x in options.column_entries() if role not in ("id", "group", "meta")]
    taken = {column for entry in named for column in matching(table, entry.rpartition("=")[2])}
    taken |= set(table.answers)
    opaque = re.compile(f"concepts|meta|predicted|{vocabulary.LABEL}")
    hidden = {name for name in table.columns if opaque.fullmatch(column_key(name))}
    return [name for name in table.columns if name not in taken and not is_inside(name, hidden)]


def _find(
    table: RawTable,
    options: ReadOptions,
    free: list[str],
    role: str,
    patterns: Sequence[str],
    passed_over: set[str],
) -> str | None:
    """Returns the role's column, and adds the other columns that could have it to `passed_over`."""
    if given := getattr(options, role):
        return None if given == NONE else required(table, [given], role)[0]
    keys = (column_key,) if role in ("id", "annotator") else (column_key, leaf)
    ranks = [
        found
        for key in keys
        for pattern in map(re.compile, patterns or vocabulary.ROLES[role])
        if (found := [name for name in free if pattern.fullmatch(key(name))])
    ]
    if not ranks:
        return None
    if len(best := ranks[0]) > 1:
        raise CredalError(
            f"{table.name}: {with_samples(table, best)} could each be the {role}. "
            f"Choose one with {' or '.join(flag(role, name) for name in best[:6])}."
        )
    passed_over.update(column_key(name) for found in ranks for name in found if name != best[0])
    return None if column_key(best[0]) in passed_over else best[0]


def _predicted_columns(table: RawTable, entries: Sequence[str], free: list[str]) -> dict[str, str]:
    """Takes the named columns, or `predicted`, or a numeric `predicted_CLASS` for each class."""
    if entries:
        pairs = (entry.rpartition("=") for entry in entries if entry != NONE)
        return {c: name for name, _, x in pairs for c in required(table, [x], "predicted")}
    by_class = [name for name in free if re.fullmatch(r"predicted[._].+", column_key(name))]
    cells = (as_text(cell) for name in by_class for cell in table.filled(name, 1))
    is_numeric = len(by_class) > 1 and all(re.match(r"\s*[-+]?[.,]?\d", cell) for cell in cells)
    whole = [name for name in free if column_key(name) == "predicted"]
    return dict.fromkeys(whole or (by_class if is_numeric else ()), "")


def _check_text(table: RawTable, roles: Roles, request: Request) -> None:
    """Refuses a missing text, unless there are predictions, or only ids and their votes."""
    for role, column in (("text", roles.text), ("text_pair", roles.text_pair)):
        cell = [*table.filled(column, 1), ""][0] if column else ""
        first = value[0] if isinstance(value := unpacked(cell), list) and value else value
        if isinstance(first, dict) and first:
            flags = " or ".join(flag(role, f"{column}.{field}") for field in list(first)[:8])
            if not isinstance(cell, str):
                raise CredalError(f"{table.name}: {column!r} holds objects. Pass {flags}.")
            table.warnings.append(
                f"{column!r} holds JSON, read as text. For a field, pass {flags}."
            )
    if roles.text or roles.features or roles.predicted:
        return
    if request.needs_text and roles.options.text != NONE:
        others = [x for x in unused_columns(table, roles) if not vocabulary.is_known(x)]
        if not (request.votes and roles.id) or _has_words(table, others):
            raise CredalError(
                f"{table.name} has no column of texts. Name one with --text (or vectors with "
                f"--features), or add a header row. It has {with_samples(table, table.columns)}."
            )
    if roles.annotator and not roles.id:
        raise CredalError(
            f"{table.name} has no column that says which item a vote is on. Name one with --id or "
            f"--text. It has {with_samples(table, table.columns)}."
        )


def _has_words(table: RawTable, columns: Iterable[str]) -> bool:
    cells = (as_text(cell) for name in columns for cell in table.filled(name, 100))
    return any(re.search(r"[^\W\d] [^\W\d]|[^\x00-\x7f]{5}", cell) for cell in cells)


def _remaining_columns(table: RawTable, roles: Roles) -> dict[str, list[str]]:
    """Groups the unused columns that could hold the label by the name that they first had."""
    found = collections.defaultdict(list)
    for name in unused_columns(table, roles):
        is_aside = re.fullmatch(vocabulary.NOT_A_LABEL, column_key(name))
        if name in (table.answers or (name,)) and not is_aside and table.filled(name, 1):
            found[column_key(original_name(name))].append(name)
    return found


def unused_columns(table: RawTable, roles: Roles) -> list[str]:
    """Returns the columns with no role. A nested object stands for its fields."""
    used = roles.used() | set(table.item_columns)
    opened = {parent for name in used & table.nested for parent in parents(name)}
    whole = used | {parent for name in used if "*" in name for parent in parents(name)}
    whole |= table.columns.keys() - opened
    return [
        name
        for name in table.columns
        if name not in used and name not in opened
        if not (name in table.nested and is_inside(name, whole))
    ]


def has_repeats(table: RawTable, column: str | None) -> bool:
    """Tells whether more than a fifth of the rows repeat an earlier row's value."""
    cells = table.filled(column) if column else []
    return len(set(map(str, cells))) < 0.8 * len(cells)


def resolved_options(given: ReadOptions, files: Files) -> ReadOptions:
    """Adds the roles that a model must keep for later files to the given options.

    Columns such as `count_*` and `label_*` are not added, since a later file may have more.
    """
    first, slots = files[0][1], [slot for _, roles in files for slot in roles.slots]
    labels = [x.columns for x in slots if x.slot == LABEL and not x.columns[1:]]
    label = labels[0] if labels and column_key(labels[0][0]) != LABEL else ()
    return dataclasses.replace(
        given,
        text=given.text or first.text,
        text_pair=given.text_pair or first.text_pair,
        features=first.features,
        label=given.label or (() if given.counts or given.shares else label),
        multi_label=given.multi_label or first.options.multi_label,
        machine_label=given.machine_label
        or max((x.options.machine_label for _, x in files), key=len),
    )
