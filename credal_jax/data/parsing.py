"""Deciding, from a whole column, whether its cells are single labels, lists or mappings."""

import collections
import functools
import re
from collections.abc import Callable
from typing import Any

from credal_jax.data.cells import unpacked
from credal_jax.data.columns import NONE
from credal_jax.data.formats.sheet import Sheet
from credal_jax.data.names import class_key, quoted
from credal_jax.data.numbers import SAMPLE, TELLING, Numbers
from credal_jax.errors import CredalError, warn


def make_parser(
    sheet: Sheet, column: str, separator: str | None, sets: bool
) -> Callable[[Any], Any]:
    """Turns a column's text cells into lists or mappings, where that is what they are."""
    cells, place = sheet.columns[column], f"{sheet.name}, column {column!r}"
    distinct = {cell for cell in cells if isinstance(cell, str)}
    texts = sorted(text for text in distinct if unpacked(text) is text)
    commas = [text for text in texts if "," in text]
    if separator is None and commas and sheet.decimal_comma:
        if all(re.fullmatch(r"\s*-?\d+,0+\s*", text) for text in commas):
            return lambda cell: cell.replace(",", ".") if isinstance(cell, str) else cell
        if all(re.fullmatch(r"\s*-?\d+,\d+\s*", text) for text in commas):
            raise CredalError(
                f"{place}: {quoted(commas[0])} could be a decimal or two votes. "
                f"Pass --separator={NONE} for a decimal, or --separator=, for votes."
            )
    divider = separator or _find_separator(place, column, texts, sets) or NONE
    sample = [unpacked(cell) for cell in cells[:SAMPLE]]
    _check_lists(place, column, [x for x in sample if isinstance(x, list) and x[1:]], sets)
    _check_mappings(place, column, [x for x in sample if isinstance(x, dict)])
    counted = r"\s*([^,;|]+?)\s*[:=]\s*(\d+)\s*(?:[,;|]|$)"
    are_counts = not separator and any(len(re.findall(counted, text)) > 1 for text in texts)

    @functools.lru_cache(4096)
    def parse_text(text: str) -> Any:
        if (value := unpacked(text)) is not text:
            return value
        if are_counts and not re.sub(counted, "", text):
            return {name: int(count) for name, count in re.findall(counted, text)}
        return text.split(divider) if divider != NONE and divider in text else text

    return lambda cell: parse_text(cell) if isinstance(cell, str) else unpacked(cell)


def _repeats(votes: list[Any]) -> bool:
    return len({class_key(str(vote)) for vote in votes}) < len(votes)


def _check_lists(place: str, column: str, lists: list[list[Any]], sets: bool) -> None:
    """A list is votes, but people also keep vectors and sets in one."""
    numbers = Numbers.of_rows(lists)
    if numbers and sets and numbers.indicators and any(map(_repeats, lists)):
        raise CredalError(
            f"{place}: {quoted(lists[0])} marks labels by position. List their names, or give each "
            "a column of 0 and 1 and name those in --concepts."
        )
    if (
        numbers
        and not sets
        and (numbers.form == "shares" or (numbers.even and len(lists) >= TELLING))
    ):
        raise CredalError(
            f"{place}: lists such as {quoted(lists[0])} all have one sum, so they are not votes. "
            f"For a number per class, pass --{numbers.form or 'counts'}={column}."
        )
    if not sets and len(lists) >= TELLING and not any(map(_repeats, lists)):
        warn(
            f"{place}: no list repeats a label. They were read as the votes of annotators who "
            f"never agree. If they are sets of labels, pass --multi_label={column}."
        )


def _check_mappings(place: str, column: str, mappings: list[dict[str, Any]]) -> None:
    """Numbers by name are counts by class, but ratings by annotator look the same."""
    names = list(dict.fromkeys(name for mapping in mappings for name in mapping))[:SAMPLE]
    numbers = Numbers.of_rows([[mapping.get(name, 0) for name in names] for mapping in mappings])
    if numbers is None or len(numbers.values) < TELLING or numbers.form or len(names) < 2:
        return
    unanimous = ((numbers.values > 0).sum(axis=1) == 1) & (numbers.values.max(axis=1) > 1)
    totals = numbers.values.sum(axis=1)
    if not unanimous.any() and totals.min() < totals.max():
        warn(
            f"{place}: {quoted(mappings[0])} was read as counts of classes, but no item is "
            f"unanimous. If these are ratings by annotator, pass --label='{column}.*'."
        )


def _find_separator(place: str, column: str, texts: list[str], sets: bool) -> str | None:
    """`a,b,a` is votes, since a label repeats. `Yes, sure` is one class. `a,b` may be a set."""
    for separator in ";|,":
        split = [tuple(map(class_key, text.split(separator))) for text in texts]
        lists = {text: parts for text, parts in zip(texts, split, strict=True) if len(parts) > 1}
        if lists and (sets or any(len(set(parts)) < len(parts) for parts in lists.values())):
            return separator
        uses = collections.Counter(part for parts in set(split) for part in set(parts))
        for text, parts in lists.items():
            if all(uses[part] > 1 for part in parts):
                raise CredalError(
                    f"{place}: {quoted(text)} could be a set of labels (pass "
                    f"--multi_label={column}), several annotators' votes "
                    f"(--separator='{separator}') or the name of one class (--separator={NONE})."
                )
    # These are common inside one label, so most cells must repeat a part.
    for separator in "/ ":
        if sum(_repeats(text.strip().split(separator)) for text in texts) > max(1, len(texts) / 2):
            return separator
    return None
