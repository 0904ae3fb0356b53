"""Finds columns by name or pattern, and gives the fields of nested objects columns of their own."""

import fnmatch
import re
from collections.abc import Container, Iterable, Iterator, Sequence

from credal_jax.data import limits, vocabulary
from credal_jax.data.cells import Cell, unpacked
from credal_jax.data.names import column_key, listed, quoted
from credal_jax.data.options import ReadOptions
from credal_jax.data.raw import SCALARS, RawTable
from credal_jax.errors import CredalError

# An object with more keys than this is keyed by annotator or by class, and is mostly empty.
_MANY_KEYS = 64


def leaf(column: str) -> str:
    """Returns the key of a nested column's last part."""
    return column_key(column.rpartition(".")[2])


def parents(column: str) -> Iterator[str]:
    """Yields `a` and `a.b` for `a.b.c`."""
    return (column[: dot.start()] for dot in re.finditer(r"\.", column))


def is_inside(column: str, others: Container[str]) -> bool:
    return any(parent in others for parent in parents(column))


def matching(table: RawTable, pattern: str) -> list[str]:
    """Returns the columns for a name or a pattern. A nested column answers to its last part."""
    if pattern in table.columns:
        return [pattern]
    wanted = column_key(pattern)
    if "*" in pattern:
        return [name for name in table.columns if fnmatch.fnmatchcase(column_key(name), wanted)]
    whole = [name for name in table.columns if column_key(name) == wanted]
    return whole or [name for name in table.columns if leaf(name) == wanted][:1]


def with_stem(table: RawTable, stem: str) -> list[str]:
    """Returns the columns whose names go on from `stem`, as `food_1` does from `food`."""
    pattern = re.compile(rf"{re.escape(column_key(stem))}(_.+|\d+|\.\.\.\d+)")
    return [name for name in table.columns if pattern.fullmatch(column_key(name))]


def required(table: RawTable, patterns: Iterable[str], option: str) -> list[str]:
    """Returns the columns for all the patterns, each of which must match one."""
    found = []
    for pattern in patterns:
        if not (columns := matching(table, pattern)):
            raise CredalError(
                f"--{option}: {table.name} has no column {pattern!r}. "
                f"Its columns are {with_samples(table, table.columns)}."
            )
        found += columns
    return list(dict.fromkeys(found))


def with_samples(table: RawTable, columns: Iterable[str], most: int = 30) -> str:
    """Lists columns for a message, each with its first value."""
    names = list(columns)
    samples = ((name, [*table.filled(name, 1), ""][0]) for name in names[:most])
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(f"{quoted(name)} ({quoted(cell, 30)})" for name, cell in samples) + more


def refuse_duplicates(table: RawTable, used: Iterable[str]) -> None:
    """Refuses a column whose name stands twice. Such a name is harmless until it is used."""
    if twice := sorted(table.duplicates & {x for name in used for x in (name, *parents(name))}):
        raise CredalError(
            f"{table.name} has two columns named {listed(twice)}. Rename one; "
            "for a column per annotator, number them (label_1, label_2)."
        )


def class_names(columns: Sequence[str]) -> list[str]:
    """Returns the columns' names without the words that all of them begin or end with."""
    words = [re.split(r"([\s_:]+|\.(?!\d))", column) for column in columns]

    def n_shared(names: list[list[str]]) -> int:
        """Counts whole words with their separators, leaving each name at least one."""
        alike = [len({word.casefold() for word in same}) == 1 for same in zip(*names, strict=False)]
        return [*alike[:-1], False].index(False) // 2 * 2

    start = n_shared(words)
    # `very_good` and `not_good` end alike, and that is part of their names.
    affix = re.fullmatch(f"{vocabulary.COUNT}|{vocabulary.SHARE}|label", words[0][-1].casefold())
    end = n_shared([name[start:][::-1] for name in words]) if affix else 0
    return ["".join(name[start : len(name) - end]) for name in words]


def unnest(table: RawTable, *options: ReadOptions) -> None:
    """Adds a column `a.b` for each field b in a column a of objects, or of lists of objects.

    Objects with very many keys, and objects saved as text, are opened only if an option asks.
    """
    entries = [pair for chosen in options for pair in chosen.column_entries() if "." in pair[1]]
    waiting = [name for name in table.columns if column_key(name) != "meta"]
    for name in waiting:
        cells, key = table.columns[name], column_key(name)
        asked = [x for x in entries if column_key(x[1].rpartition("=")[2]).startswith(f"{key}.")]
        if asked or key == "concepts":
            cells = list(map(unpacked, cells))
        elif key == "predicted" or SCALARS.issuperset(map(type, cells)):
            continue
        is_asked = [not _add_by_annotator(table, name, cells, *pair) for pair in asked]
        objects = (x for cell in cells for x in _objects(cell))
        fields = list(dict.fromkeys(field for x in objects for field in x))
        if len(fields) > _MANY_KEYS and not (any(is_asked) or key == "concepts"):
            continue
        if len(table.columns) + len(fields) > limits.COLUMNS:
            raise CredalError(f"{table.name} has more than {limits.COLUMNS} nested fields.")
        for field in fields:
            if (child := f"{name}.{field}") not in table.columns:
                table.columns[child] = [_field(cell, field) for cell in cells]
                table.nested.add(child)
                waiting.append(child)


def _objects(cell: Cell) -> list[dict[str, Cell]]:
    if isinstance(cell, list) and dict in set(map(type, cell)):
        return [value for value in cell if isinstance(value, dict)]
    return [cell] if isinstance(cell, dict) else []


def _field(cell: Cell, key: str) -> Cell:
    if isinstance(cell, list):
        return [_field(value, key) for value in cell]
    return cell.get(key) if isinstance(cell, dict) else None


def _add_by_annotator(
    table: RawTable, name: str, cells: list[Cell], option: str, entry: str
) -> bool:
    """Answers `a.*` or `a.*.b` with one column of mappings, however many annotators there are."""
    slot, _, pattern = entry.rpartition("=")
    who, *path = pattern.split(".")[name.count(".") + 1 :]
    takes_votes = option in ("label", "multi_label") or (option == "concepts" and slot)
    if not takes_votes or "*" not in who or "*" in "".join(path):
        return False
    is_wanted = re.compile(fnmatch.translate(column_key(who))).match
    objects = (cell if isinstance(cell, dict) else {} for cell in cells)
    rows = [{k: x for k, x in row.items() if is_wanted(column_key(str(k)))} for row in objects]
    for key in path:
        rows = [{person: _field(vote, key) for person, vote in row.items()} for row in rows]
    votes = [vote for row in rows for vote in row.values() if vote is not None]
    # For sets of labels, numbers by key are a column of 0 and 1 for each label.
    if not votes or (option == "multi_label" and all(isinstance(x, int | float) for x in votes)):
        return False
    table.columns[pattern] = rows
    table.nested.add(pattern)
    return True
