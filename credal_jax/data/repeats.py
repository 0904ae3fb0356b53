"""Which rows of a long file repeat an earlier row's item, from 17 bytes for each row."""

import array
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from credal_jax.data.columns import Roles
from credal_jax.data.formats.sheet import Sheet
from credal_jax.data.names import SPLITS, split_name
from credal_jax.data.rows import Content, likeness, name_of, word_of

# The bits of a row's traits. The lowest two number its split.
_SPLIT, _NAMED, _GROUPED, _BLANK = 3, 4, 8, 16
_SPLIT_NUMBERS = {None: 0} | {name: number for number, name in enumerate(SPLITS, 1)}
# Sorting takes several times the memory of what is sorted, so a part is sorted at a time.
_PARTS = 16


class Repeats(NamedTuple):
    """`idle` rows add nothing to an earlier row's item.

    `tangled` are all the rows of an id where a later one completes or contradicts the first.
    Hashes cannot settle those.
    """

    idle: Bool[np.ndarray, " rows"]
    tangled: Bool[np.ndarray, " rows"]


class Ledger:
    """Takes every row in order."""

    def __init__(self) -> None:
        self._names, self._contents = array.array("q"), array.array("q")
        self._traits = array.array("B")

    def add(self, sheet: Sheet, roles: Roles, row: int, content: Content) -> None:
        name = name_of(word_of(sheet, roles.id, row), content, roles)
        if not name:
            self._traits.append(0)
            return
        alike = likeness(content)
        split = split_name(word_of(sheet, roles.split_column, row) or sheet.split)
        grouped = bool(word_of(sheet, roles.group, row))
        self._names.append(hash(name))
        self._contents.append(hash(alike))
        self._traits.append(
            _SPLIT_NUMBERS[split] | _NAMED | _GROUPED * grouped | _BLANK * (not alike)
        )

    def repeats(self) -> Repeats:
        traits = np.asarray(self._traits)
        named = traits > 0
        names, contents, traits = np.asarray(self._names), np.asarray(self._contents), traits[named]
        idle, tangled = np.zeros((2, len(names)), bool)
        parts = names.astype(np.uint8) % _PARTS
        for part in range(_PARTS):
            rows = np.flatnonzero(parts == part)
            idle[rows], tangled[rows] = _compare(names[rows], contents[rows], traits[rows])
        found = Repeats(np.zeros_like(named), np.zeros_like(named))
        found.idle[named], found.tangled[named] = idle, tangled
        return found


def _compare(
    names: Int[np.ndarray, " rows"],
    contents: Int[np.ndarray, " rows"],
    traits: Int[np.ndarray, " rows"],
) -> Repeats:
    head = _first_equal(names)
    # Ids may restart in each split, and a row that names no split belongs to its id's first item.
    splits = traits & _SPLIT
    splits = np.where(splits > 0, splits, splits[head])
    first = _first_equal(head * (_SPLIT + 1) + splits)
    brings_split = (splits > 0) & (splits[head] == 0)
    brings_group = (traits & ~traits[first] & _GROUPED) > 0
    brings_text = (contents != contents[first]) & (traits & _BLANK == 0)
    tangled = np.isin(head, head[brings_split | brings_group | brings_text])
    return Repeats(~tangled & (first < np.arange(len(first))), tangled)


def _first_equal(values: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]
